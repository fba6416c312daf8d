"""Draws in the forms that other libraries read."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprox._validation.checks import Array
from fastprox._validation.variables import Axis, Variable
from fastprox._version import __version__

if TYPE_CHECKING:
    from pandas import DataFrame


def to_dataframe(draws: Array, names: Sequence[str]) -> "DataFrame":
    """Copy (chain, draw, dim) draws into a table whose index is the chain and the draw."""
    import pandas

    levels = []
    for level in ("chain", "draw"):
        while level in names:  # pandas cannot group by a name that is both a column and a level
            level += "_"
        levels.append(level)
    index = pandas.MultiIndex.from_product([range(length) for length in draws.shape[:2]], names=levels)
    return pandas.DataFrame(np.array(draws, order="C").reshape(-1, len(names)), index, list(names), copy=False)


def to_arviz(
    draws: Array,
    names: Sequence[str],
    variables: Sequence[Variable] | None,
    *,
    sample_stats: Mapping[str, Array],
    further: Mapping[str, Any],
    attributes: Mapping[str, Any],
) -> Any:
    """Copy a fit into ArviZ's groups, beside any `further` ones."""
    import xarray

    facts = {"inference_library": "fastprox", "inference_library_version": __version__}
    facts |= {key: json.dumps(value) if isinstance(value, bool) else value for key, value in attributes.items()}
    indices = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}

    statistics = {key: (("chain", "draw"), values.copy()) for key, values in sample_stats.items()}
    groups: dict[str, Any] = {
        "posterior": to_dataset(draws, names, variables).assign_attrs(facts),
        "sample_stats": xarray.Dataset(statistics, indices),
        **further,
    }
    if _has_arviz_before_1():
        import arviz

        return arviz.InferenceData(attrs=facts, **groups)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=facts), **groups})


def to_dataset(draws: Array, names: Sequence[str], variables: Sequence[Variable] | None) -> Any:
    """A copy of (chain, draw, dim) values by variable. Without `variables`, the names label the one variable "x"."""
    import xarray

    variables = variables or [Variable("x", 0, (Axis("coordinate", tuple(names)),))]
    taken: set[str] = set()
    keys = [legal_name(variable.name, taken) for variable in variables]
    dimensions: dict[tuple[Axis, int], str] = {}
    arrays: dict[str, Any] = {}
    for key, variable in zip(keys, variables, strict=True):
        # xarray cannot tell two axes of one name apart, so each repeat within a variable is a dimension of its own.
        axes = [(axis, variable.axes[:at].count(axis)) for at, axis in enumerate(variable.axes)]
        dimensions |= {axis: legal_name(axis[0].name, taken) for axis in axes if axis not in dimensions}
        arrays[key] = ("chain", "draw", *(dimensions[axis] for axis in axes)), variable.of(draws).copy()
    coords = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    return xarray.Dataset(arrays, coords | {name: _index(axis) for (axis, _), name in dimensions.items()})


def _index(axis: Axis) -> Any:
    return list(axis.labels) if axis.coords is None else axis.coords.for_xarray()


def legal_name(name: str, taken: set[str]) -> str:
    """A name that a tree allows and that is not yet `taken`, to which it is added. A slash would begin a group."""
    name = name.replace("/", "\N{DIVISION SIGN}")
    while name in taken or name in ("chain", "draw", "sample"):
        name += "_"
    taken.add(name)
    return name


def _has_arviz_before_1() -> bool:
    """Those releases, the last for Python 3.11, cannot read a DataTree."""
    from importlib.metadata import distributions

    return any(found.version.startswith("0.") for found in distributions(name="arviz"))
