"""What a file keeps of a user's own family: no code, but enough to know the family when it is passed again."""

import warnings
from typing import Any, NoReturn

import numpy as np

from fastprox._storage.record import Record
from fastprox._validation.checks import Array
from fastprox.regression.families.definition import Family, Parameter

# The functions are probed at these outcomes and predictors, which suit counts, shares and measurements in turn.
_OUTCOMES = (0, 1, 2, 7, 0.2, 0.9, 3.6, -1.4, 130)
_PREDICTORS = (0.3, -0.8, 0.6, 2.1, -1.7, 0.9, 1.4, -0.2, 4.5)
_DRAWS = 8  # at each point, so that two laws of counts seldom give the same ones
_MOST_TRIES = 200  # a draw by rejection may never end at a point that was made up
_AGREEMENT = 1e-8  # another processor or version of NumPy rounds a value by far less than this share


class Absent(Family):
    """It stands in for a family that was not passed again. That is enough for linear predictors."""

    def __init__(self, saved: Record) -> None:
        self._name = saved.get("name", str)
        self._functions = {}
        self._support = None
        # Only a parameter's range is known. Asking for its prior raises, as calling a function does.
        self._parameters = {
            str(name): Parameter(self._call, float(lower), float(upper))
            for name, lower, upper in saved.get("parameters", list)
        }

    def _call(self, *arguments: Any, **parameters: Any) -> NoReturn:
        raise ValueError(
            f"This needs the functions of your own {self!r}, which no file or pickle holds; open the saved fit with "
            "load(path, family=...), or ask for kind='link'."
        )

    _traceable = _call


class _LimitedGenerator(np.random.Generator):
    """It raises once its methods have been asked for `_MOST_TRIES` times."""

    def __init__(self, seed: int) -> None:
        super().__init__(np.random.PCG64(seed))
        self._tries = iter(range(_MOST_TRIES))

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_"):
            next(self._tries)
        return super().__getattribute__(name)


def family_fields(family: Family) -> dict[str, Any]:
    """The probe points are saved too, so that a later version may choose others."""
    lower, upper = family._support if isinstance(family._support, tuple) else (-np.inf, np.inf)
    points = []
    for at, (y, eta) in enumerate(zip(_OUTCOMES, _PREDICTORS, strict=True)):
        if not lower <= y <= upper:
            y = lower + abs(y) % (upper - lower) if lower > -np.inf else upper - abs(y)
        lines = np.sin(at + np.arange(len(family._parameters)) + 1)
        parameters = [
            float(each.from_line(line)) for each, line in zip(family._parameters.values(), lines, strict=True)
        ]
        points.append([float(y), eta, *parameters])
    values = {name: _probed(family, name, list(family._parameters), points) for name in family._functions}
    if "draw" in values and not _agree(values["draw"], _probed(family, "draw", list(family._parameters), points)):
        del values["draw"]  # it has a generator of its own
    return {
        "name": str(family._name),
        "parameters": [[name, each.lower, each.upper] for name, each in family._parameters.items()],
        "points": points,
        "values": {name: each.tolist() for name, each in values.items()},
        "numpy": np.__version__,
    }


def difference(family: Family, saved: Record) -> str | None:
    """How a family differs from the saved one, if it does. It may have further functions, but may lack none."""
    known = Absent(saved)._parameters
    if list(family._parameters) != list(known):
        return f"its parameters are {list(family._parameters)}, not {list(known)}"
    for name, each in family._parameters.items():
        if each[1:] != known[name][1:]:
            return f"the prior of its {name!r} has the range {each[1:]}, not {known[name][1:]}"
    points = np.array(saved.get("points", list), float).reshape(-1, 2 + len(known))
    for name, values in saved.get("values", dict).items():
        if name not in family._functions:
            return f"it has no {name:.40}"
        if name == "draw" and saved.get("numpy", str) != np.__version__:  # NumPy may change how it draws from a law
            continue
        if not _agree(_probed(family, name, list(known), points), np.array(values, float).reshape(len(points))):
            return f"its {name} gives other values"
    return None


def _probed(family: Family, function: str, names: list[str], points: Any) -> Array:
    """A value for each point, or NaN where the function fails. Of draws, it is their mean."""
    values = np.full(len(points), np.nan)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for at, (y, eta, *parameters) in enumerate(points):
            leading = {"mean": [eta], "draw": [_LimitedGenerator(at), np.full(_DRAWS, eta)]}
            arguments = leading.get(function, [y, eta])
            try:
                values[at] = family._call(function, *arguments, **dict(zip(names, parameters, strict=True))).mean()
            except Exception:  # the point may be outside the family's domain
                continue
    return values


def _agree(found: Array, known: Array) -> bool:
    return np.allclose(found, known, _AGREEMENT, _AGREEMENT, equal_nan=True)
