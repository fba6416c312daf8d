"""Checks of single arguments: numbers, arrays and names."""

import decimal
import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._validation import tables
from fastprox._validation.memory import fits_in_memory as fits_in_memory

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def floats(name: str, value: Any, *, copy: bool = True) -> Array:
    """A C-ordered float64 array. Missing values become NaN; text, dates and complex numbers are refused."""
    if copy and type(value) is np.ndarray and value.dtype.kind in "biuf":
        return np.array(value, dtype=float, order="C")
    if tables.categories(value) is not None:
        raise ValueError(f"{name} is categorical, not numeric; encode it as 0/1 columns first.")
    labelled = tables.read(value)
    if labelled is not None:
        if isinstance(labelled.columns, list):
            return _side_by_side(name, labelled)
        value = np.moveaxis(labelled.columns, 0, -1)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length; pass a rectangular array.") from None
    if array.dtype.kind == "O":
        array = np.array([_number(name, item) for item in array.flat]).reshape(array.shape)
    elif array.dtype.kind not in "biuf":
        raise ValueError(f"{name} has dtype {array.dtype}, which is not numeric; convert it to real numbers.")
    if np.ma.is_masked(value):
        array = np.where(value.mask, np.nan, array)
    return np.array(array, dtype=float, order="C") if copy else np.require(array, float, ["C", "A"])


def _side_by_side(name: str, table: tables.Labelled) -> Array:
    """The columns along a last axis. A single number is repeated down its column."""
    pairs = zip(table.labels, table.columns, strict=True)
    columns = [floats(f"column {label!r} of {name}", column, copy=False) for label, column in pairs]
    shapes = {column.shape for column in columns} - {()}
    if len(shapes) > 1:
        raise ValueError(f"{name} has columns of shapes {sorted(shapes)}; give them all the same length.")
    array = np.empty((*next(iter(shapes), ()), len(columns)))
    for index, column in enumerate(columns):
        array[..., index] = column
    return array


def _number(name: str, item: Any) -> float:
    if isinstance(item, numbers.Real | np.bool_ | decimal.Decimal):
        return float(item)
    if item is None or type(item).__name__ == "NAType":
        return math.nan
    raise ValueError(f"{name} holds {item!r:.40}, which is not numeric; convert it to real numbers.")


def require(name: str, array: Array, good: NDArray[np.bool_], cure: str, *, item: str = "index") -> None:
    """Raise about the first entry of `array` that is not `good`."""
    if good.all():
        return
    where = np.unravel_index(np.argmin(good), good.shape)
    place = {0: "", 1: f" at {item} {{}}", 2: " in row {}, column {}"}.get(good.ndim, " at " + "[{}]" * good.ndim)
    found = "NaN" if np.isnan(array[where]) else f"{array[where]:.10g}"
    raise ValueError(f"{name} is {found}{place.format(*where)}; {cure}.")


def finite(name: str, array: Array, *, item: str = "index") -> Array:
    require(name, array, np.isfinite(array), "every value must be finite", item=item)
    return array


def vector(name: str, value: ArrayLike, dim: int, *, infinite: bool = False, item: str = "index") -> Array:
    """One number per coordinate (or row); a single number stands for all."""
    array = floats(name, value)
    if array.shape not in ((), (dim,), (dim, 1), (1, dim)):
        raise ValueError(f"{name} has shape {array.shape}; pass a number or shape ({dim},).")
    if array.ndim:
        array = array.reshape(dim)
    if infinite:
        require(name, array, ~np.isnan(array), "pass a number, or inf or -inf for none", item=item)
    else:
        finite(name, array, item=item)
    return frozen(array if array.ndim else np.full(dim, array))


def by_name(
    name: str, value: Any, names: Sequence[str] | None, *, extra: bool = False, default: float | None = None
) -> Any:
    """Put the labelled coordinates of `value` in the order of `names`, ready for `floats` or `vector`.

    Coordinates are matched by position only if the two sides share no label, and one is unlabelled or just numbered.
    With `extra`, further labels are dropped. With a `default`, a dict may leave names out, or give them None.
    """
    labelled = tables.read(value, names or ())
    if labelled is None:
        return value
    given = labelled.names
    if names is None:
        names = default_names(len(given))
    if not set(given) & set(names) and not isinstance(value, Mapping) and (is_numbering(given) or is_numbering(names)):
        return labelled
    if default is not None and isinstance(value, Mapping):
        stated = {str(label): default if item is None else item for label, item in value.items()}
        return by_name(name, dict.fromkeys(names, default) | stated, names)
    wanted = set(names)
    if sorted(label for label in given if not extra or label in wanted) != sorted(names):
        raise _disagreement(name, given, names, extra)
    place = {label: index for index, label in enumerate(given)}
    return labelled if given == tuple(names) else labelled.take([place[label] for label in names])


def _disagreement(name: str, given: Sequence[str], names: Sequence[str], extra: bool) -> ValueError:
    faults = {
        f"{name} lacks": set(names) - set(given),
        "the target lacks": set() if extra else set(given) - set(names),
        f"{name} repeats": {label for label, times in Counter(given).items() if times > 1},
    }
    fault, label = next((fault, min(labels)) for fault, labels in faults.items() if labels)
    return ValueError(
        f"{name} and the target disagree on the name {label!r}, which {fault}: the labels are {given!r:.80}, against "
        f"{tuple(names)!r:.80}. Label every coordinate once, or pass a plain array to match by position."
    )


def default_names(dim: int) -> tuple[str, ...]:
    return tuple(f"x[{index}]" for index in range(dim))


def is_numbering(labels: Sequence[str]) -> bool:
    """Whether these are the labels that pandas, Polars or `default_names` give to columns that nobody named."""
    forms = "{}", "column_{}", "x[{}]"
    return any(all(label == form.format(index) for index, label in enumerate(labels)) for form in forms)


def names_of(*values: Any) -> tuple[str, ...] | None:
    """The labels along the last axis of the first value that gives each coordinate a name of its own."""
    for labelled in map(tables.read, values):
        if labelled is not None and not is_numbering(names := labelled.names) and len(set(names)) == len(names):
            return names
    return None


def names_to_match(names: tuple[str, ...] | None, dim: int, *values: Any) -> tuple[str, ...]:
    """The names that arguments are matched to: the target's, or else those of its first labelled argument."""
    return names or names_of(*(value for value in values if not isinstance(value, Mapping))) or default_names(dim)


def number(name: str, value: Any) -> float:
    # This shortcut matters because warm-up checks a number at every move.
    if isinstance(value, float) or (type(value) is int and abs(value) <= 2**53):
        return float(value)
    array = floats(name, value) if value is not None and not isinstance(value, bool) else None
    if array is None or array.ndim:
        raise ValueError(f"{name} is {value!r:.40}; pass a single number.")
    return float(array)


def positive(name: str, value: Any, *, zero: bool = False) -> float:
    result = number(name, value)
    if not (0 < result < math.inf or (zero and result == 0)):
        raise ValueError(f"{name} is {value}; pass a {'non-negative' if zero else 'positive'}, finite number.")
    return result


def count(name: str, value: Any, *, minimum: int = 1) -> int:
    """A whole number, which may be given as a float such as 1e4."""
    result = number(name, value)
    if not (result.is_integer() and minimum <= result <= 2**53):
        raise ValueError(f"{name} is {value}; pass a whole number from {minimum} to 2**53.")
    return int(result)


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} is {value!r:.40}; pass one of {', '.join(map(repr, options))}.")
    return value


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng is {rng!r:.40}; pass None, an integer >= 0 or a numpy.random.Generator.") from None


def labels(names: Iterable[Any], dim: int) -> tuple[str, ...]:
    result = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(result) != dim:
        raise ValueError(f"names has {len(result)} entries but the dimension is {dim}; pass one for each.")
    if len(set(result)) < dim:
        repeated = next(name for index, name in enumerate(result) if name in result[:index])
        raise ValueError(f"names holds {repeated!r} twice; give every coordinate its own name.")
    return result


def level(name: str, value: Any) -> float:
    result = number(name, value)
    if not 0 < result < 1:
        raise ValueError(f"{name} is {value}; pass a number strictly between 0 and 1.")
    return result


def window_level(eps: Any) -> float:
    result = level("eps", eps)
    if result >= 0.5:
        raise ValueError(f"eps is {eps}, but a window runs from level 1 - eps to eps; pass eps below 0.5.")
    return result


def as_draws(draws: Any) -> NDArray:
    """Return a real (chain, draw, ...) array, without copying one that already is."""
    if {"chain", "draw"} <= set(getattr(draws, "dims", ())):  # xarray's named axes, in any order
        draws = draws.transpose("chain", "draw", ...)
    ready = isinstance(draws, np.ndarray) and draws.dtype.kind in "biuf" and not np.ma.is_masked(draws)
    array = np.asarray(draws) if ready else floats("draws", draws, copy=False)
    if array.ndim < 2:
        raise ValueError(
            f"draws has shape {array.shape}; pass shape (chain, draw, ...), which for a single chain is draws[None]."
        )
    if array.size == 0:
        raise ValueError(f"draws has shape {array.shape}, which holds nothing; pass at least one draw.")
    return array
