"""What the bounds take and return: numbers, arrays, and brackets read at the end that keeps a bound true."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.theory.bracket import Bracket

Values: TypeAlias = ArrayLike | Bracket
End: TypeAlias = Literal["low", "high"]
_Parameters = ParamSpec("_Parameters")
_OPTIONS = ("process", "step_size", "smoothness", "sharp")  # every other argument of a bound may be an array


def elementwise(function: Callable[_Parameters, Any]) -> Callable[_Parameters, Any]:
    """Check that the arguments broadcast, and return a number if none is an array.

    Infinity times zero bounds nothing, so NaN becomes infinity.
    """
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def bound(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        given: dict[str, Any] = dict(zip(names, args, strict=False)) | kwargs
        _check_shapes({name: given[name] for name in names if name not in _OPTIONS and given.get(name) is not None})
        with np.errstate(all="ignore"):
            result = np.asarray(function(*args, **kwargs))
        if result.dtype.kind == "f":
            result = np.where(np.isnan(result), math.inf, result)
        return result if result.ndim else result.item()

    return bound


def amounts(name: str, value: Values, end: End, *, zero: bool = True, infinite: bool = False) -> Array:
    """Numbers from 0 up. A bracket's `end` may always be 0 or infinite, since that only says that little is known."""
    array, is_end = _at_end(name, value, end)
    in_range = ((array > 0) | zero) & ((array < math.inf) | infinite)
    cure = f"pass a {'non-negative' if zero else 'positive'}{'' if infinite else ', finite'} number"
    checks.require(name, array, (array >= 0) & (in_range | is_end), cure)
    return array


def levels(eps: Values, *, window: bool = False) -> Array:
    """Levels of total variation. A lower level takes longer to reach."""
    array, _ = _at_end("eps", eps, "low")
    checks.require("eps", array, (array > 0) & (array < 1), "pass a number strictly between 0 and 1")
    if window:
        checks.require("eps", array, array < 0.5, "a window runs from level 1 - eps to eps, so pass eps below 0.5")
    return array


def overlapping(tv: Values) -> Array:
    array, is_end = _at_end("tv", tv, "high")
    good = (array >= 0) & ((array < 1) | (is_end & (array == 1)))
    checks.require("tv", array, good, "the inequality needs laws that overlap, so pass a value from 0 to below 1")
    return array


def _check_shapes(values: dict[str, Values]) -> None:
    arrays = {name: _at_end(name, value, "low")[0] for name, value in values.items()}
    try:
        np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = " and ".join(f"{name} has shape {array.shape}" for name, array in arrays.items() if array.ndim)
        raise ValueError(f"{shapes}; pass arrays of one shape, or add axes with [:, None] for a table.") from None


def _at_end(name: str, value: Any, end: End) -> tuple[Array, np.ndarray]:
    """The values, with each bracket replaced by one end, and which of them were brackets."""
    if value is None or isinstance(value, bool):
        raise ValueError(f"{name} is {value}; pass a number, an array or a Bracket.")
    if isinstance(value, Bracket):
        return checks.floats(name, getattr(value, end)), np.array(True)
    if not holds_brackets(value):
        return checks.floats(name, value), np.array(False)
    items = [_at_end(name, item, end) for item in value]
    array = checks.floats(name, [item for item, _ in items])
    return array, np.array([np.broadcast_to(is_end, item.shape) for item, is_end in items])


def holds_brackets(value: Any) -> bool:
    """NumPy would read a bracket in a list or a column as a row of two numbers."""
    is_collection = isinstance(value, list | tuple) or (getattr(value, "dtype", None) == "O" and value.ndim > 0)
    return is_collection and any(isinstance(item, Bracket) or holds_brackets(item) for item in value)
