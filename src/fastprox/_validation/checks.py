"""Turn what users pass into clean values, or say what is wrong with it."""

import decimal
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox.errors import TooLargeError

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def column_labels(value: Any) -> list[Any] | None:
    """Those of a pandas, Polars or Arrow table."""
    found = getattr(value, "column_names", None) if not hasattr(value, "iloc") else None
    found = getattr(value, "columns", None) if found is None and getattr(value, "ndim", 2) == 2 else found
    return None if found is None else list(found)


def floats(name: str, value: Any, *, copy: bool = True) -> Array:
    """A C-ordered float64 array. Missing values become NaN; text, dates and complex numbers are refused."""
    if (columns := column_labels(value)) is not None:
        table = np.empty(value.shape)
        for index, label in enumerate(columns):
            column = value.iloc[:, index] if hasattr(value, "iloc") else value[label]
            table[:, index] = floats(f"column {label!r} of {name}", column, copy=False)
        return table
    if getattr(getattr(value, "dtype", None), "name", "") == "category":
        raise ValueError(f"{name} is categorical, not numeric; encode it as 0/1 columns first.")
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
    if array.shape not in ((), (dim,), (dim, 1)):
        raise ValueError(f"{name} has shape {array.shape}; pass a number or shape ({dim},).")
    if array.ndim:
        array = array.reshape(dim)
    if infinite:
        require(name, array, ~np.isnan(array), "pass a number, or inf or -inf for none", item=item)
    else:
        finite(name, array, item=item)
    return frozen(array if array.ndim else np.full(dim, array))


def by_name(name: str, value: Any, names: Sequence[str] | None, *, extra: bool = False) -> Any:
    """Put a Series or table that is labelled with the coordinates' names in their order.

    With `extra`, further columns are dropped.
    """
    given = names_of(value)
    if names is None or given is None or not set(given) & set(names):
        return value
    wanted = set(names)
    if sorted(label for label in given if not extra or label in wanted) != sorted(names):
        odd = sorted(set(names) - set(given)) or sorted(set(given) - set(names)) or given
        raise ValueError(f"{name} and the target disagree on the name {odd[0]!r}; label every coordinate once.")
    place = {label: index for index, label in enumerate(given)}
    if hasattr(value, "iloc"):
        return value.take([place[label] for label in names], axis=value.ndim - 1)
    return value.select(list(names))


def names_of(value: Any) -> tuple[str, ...] | None:
    """The labels along the last axis of a Series or table."""
    found = value.axes[-1] if hasattr(value, "iloc") else column_labels(value)
    return None if found is None else tuple(map(str, found))


def number(name: str, value: Any) -> float:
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
    """A whole number; 1e4 is one."""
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


def available_memory() -> int:
    import psutil

    return psutil.virtual_memory().available


def fits_in_memory(what: str, doubles: float, cure: str) -> None:
    if doubles > 1e7 and 8 * doubles > (available := available_memory()):
        raise TooLargeError(
            f"{what} would take {8 * doubles / 1e9:.3g} GB of memory, but {available / 1e9:.3g} GB "
            f"is available; {cure}."
        )
