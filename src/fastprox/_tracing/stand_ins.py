"""What a traced function sees in place of the builtins and objects that would turn a traced array into numbers."""

import operator
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastprox._tracing.array import Traced, depends_on_input, holds_traced, joined, plain, traced

_SEQUENCES = frozenset([list, tuple, np.ndarray])


class Data(np.ndarray):
    """An array whose `dot` dispatches, as `np.dot` does."""

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, traced(other) if holds_traced(other) else other, *([] if out is None else [out]))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(Data) if array.ndim else array[()]


class Ufunc:
    """A ufunc that also takes lists with traced arrays in them."""

    def __init__(self, function: Any) -> None:
        self.__function = function

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not _SEQUENCES.isdisjoint(map(type, args)):
            args = tuple(traced(each) if holds_traced(each) else each for each in args)
        return self.__function(*args, **options)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__function, name)
        return Ufunc(value) if callable(value) else value


def for_object(value: Any) -> Any:
    """The object itself, unless it has a stand-in."""
    if value is np.r_ or value is np.c_:
        return _Joiner(value)
    pandas = sys.modules.get("pandas")
    if pandas and type(value) in (pandas.DataFrame, pandas.Series):
        return _tables(pandas)[value.ndim - 1](value.copy())
    return value


@cache
def _tables(pandas: Any) -> tuple[type, type]:
    """A series and a data frame whose products dispatch. What is selected from one is of these classes too."""

    def dispatching(base: Any) -> Any:
        def dot(self: Any, other: Any) -> Any:
            return self.to_numpy(float) @ other if isinstance(other, Traced) else base.dot(self, other)

        return type(base.__name__, (base,), {"dot": dot})

    series = dispatching(pandas.Series)
    frame = dispatching(pandas.DataFrame)
    series._constructor = frame._constructor_sliced = property(lambda self: series)
    frame._constructor = series._constructor_expanddim = property(lambda self: frame)
    return series, frame


class _Joiner:
    """Stands for `np.r_` or `np.c_`."""

    def __init__(self, joiner: Any) -> None:
        self.joiner = joiner

    def __getitem__(self, key: Any) -> Any:
        if not holds_traced(key):
            return self.joiner[key]
        parts = [np.r_[each] if isinstance(each, slice) else each for each in (key if type(key) is tuple else [key])]
        directives = [each for each in parts if isinstance(each, str)]
        return joined(lambda slots: self.joiner[*directives, *slots], parts[len(directives) :])


class _LikeFloat(type):
    def __call__(cls, value: Any = 0.0) -> Any:
        return traced(value).reshape(()).astype(float) if depends_on_input(value) else float(plain(value))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float)

    def __getattr__(cls, name: str) -> Any:
        return getattr(float, name)


class _Float(metaclass=_LikeFloat):
    """Stands for `float`, so that `float(total)` leaves a traced number as it is."""

    dtype = np.dtype(float)


def _isinstance(value: Any, kinds: Any) -> bool:
    """A traced array answers as the array or the number that it stands for."""
    if isinstance(value, Traced):
        value = np.empty(0) if value.ndim else value.dtype.type()
    return isinstance(value, kinds)


def _extreme(builtin: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Stands for `max` or `min`."""

    def extreme(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Traced) and not options:
            return getattr(args[0], builtin.__name__)(0)
        terms = list(args[0] if len(args) == 1 else args)
        if options or not depends_on_input(terms):
            return builtin(terms, **options)
        best = terms[0]
        for term in terms[1:]:
            best = np.where(beats(term, best), term, best)
        return best

    return extreme


def _sorted(terms: Any, **options: Any) -> Any:
    terms = list(terms)
    is_of_numbers = depends_on_input(terms) and not options and traced(terms).ndim == 1
    return list(np.sort(traced(terms))) if is_of_numbers else sorted(terms, **options)


BUILTINS = {
    "sorted": _sorted,
    "float": _Float,
    "isinstance": _isinstance,
    "max": _extreme(max, operator.gt),
    "min": _extreme(min, operator.lt),
    "sum": lambda terms, start=0: start + terms.sum(0) if isinstance(terms, Traced) else sum(terms, start),
}
