"""Sums, products and extremes along axes, and their running forms."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastprox._tracing import matrices
from fastprox._tracing._instructions import Op
from fastprox._tracing.array import GRAPH, Traced, apply, handles, plain, traced, ufunc
from fastprox._tracing.errors import refuse
from fastprox._tracing.graph import Slots

_FEW = 16  # up to this many terms, or sums, each gets an instruction of its own; beyond it, they are scattered
# A pair of results of these can be combined in any order.
_ASSOCIATIVE = {"multiply", "maximum", "minimum", "fmax", "fmin", "logical_and", "logical_or", "hypot", "logaddexp2"}


def _columns(array: Traced, axis: Any, keepdims: bool) -> tuple[Slots, tuple[int, ...]]:
    """The slots as a matrix whose columns are to be reduced, and the shape of the result."""
    if axis is None:
        return array.slots.reshape(-1, 1), (1,) * array.ndim * keepdims
    axes = normalize_axis_tuple(axis, array.ndim)
    others = [at for at in range(array.ndim) if at not in axes]
    shape = tuple(1 if at in axes else size for at, size in enumerate(array.shape) if keepdims or at in others)
    terms = math.prod(array.shape[at] for at in axes)
    return array.slots.transpose(*axes, *others).reshape(terms, math.prod(shape)), shape


def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Traced:
    graph = GRAPH.get()
    array = traced(a if where is True else np.where(where, a, 0.0))
    columns, shape = _columns(array, axis, keepdims)
    terms, count = columns.shape
    if not columns.size:
        return traced(np.zeros(shape))
    if terms <= min(count + 1, _FEW):
        return Traced.of(sum(map(graph.select, columns[1:]), graph.select(columns[0])), shape)
    if count <= _FEW:
        return Traced(np.reshape([graph.total(graph.select(each), terms).first_slot() for each in columns.T], shape))
    places = np.broadcast_to(np.arange(count).reshape(_columns(array, axis, True)[1]), array.shape)
    return Traced.of(graph.scatter(array.node(), places.ravel(), count), shape)


@handles("numpy", "sum")
def _sum(a: Any, *args: Any, **options: Any) -> Any:
    """A count of the data stays an integer, since it may be used as a size."""
    is_count = isinstance(a, Traced) and a.is_bool and a.is_constant and "where" not in options
    return np.sum(plain(a), *args, **options) if is_count else total(a, *args, **options)


def pairwise(name: str, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Traced:
    """Reduce by a ufunc, which is applied to one half of the terms and the other until a single term is left."""
    array = traced(a)
    columns, shape = _columns(array, axis, keepdims)
    if not len(columns) and initial is None:
        return traced(getattr(np, name).reduce(np.zeros(array.shape), axis, keepdims=keepdims))
    terms = [*map(array.like, columns)] if len(columns) <= _FEW else _halved(name, array.like(columns))
    result = terms.pop() if initial is None else traced(np.broadcast_to(initial, columns.shape[1])).astype(array.dtype)
    while terms:
        result = ufunc(name, terms.pop(), result)
    return result.reshape(shape).copy()


def _halved(name: str, rows: Traced) -> list[Traced]:
    odd: list[Traced] = []
    while len(rows) > 1:
        half = len(rows) // 2
        odd.extend(rows[2 * half :])
        rows = ufunc(name, rows[:half], rows[half : 2 * half])
    return [*odd, *rows]


def _by_pairs(name: str, convert: type) -> Callable[..., Traced]:
    return lambda a, axis=None, dtype=None, **options: pairwise(name, traced(a).astype(convert), axis, **options)


handles("numpy", "prod")(_by_pairs("multiply", float))
handles("numpy", "all")(_by_pairs("logical_and", bool))
handles("numpy", "any")(_by_pairs("logical_or", bool))
handles("numpy", "max", "amax")(partial(pairwise, "maximum"))
handles("numpy", "min", "amin")(partial(pairwise, "minimum"))
handles("numpy", "nanmax")(partial(pairwise, "fmax"))
handles("numpy", "nanmin")(partial(pairwise, "fmin"))


@handles("numpy", "mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return total(a, axis, keepdims=keepdims) / len(_columns(traced(a), axis, False)[0])


@handles("numpy", "var")
def variance(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
    count = len(_columns(traced(a), axis, False)[0])
    return total((traced(a) - mean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims) / (count - ddof)


@handles("numpy", "std")
def _std(*args: Any, **options: Any) -> Traced:
    return np.sqrt(variance(*args, **options))


@handles("numpy", "average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Traced:
    a = traced(a)
    weights = traced(1.0 if weights is None else weights)
    if weights.ndim == 1 < a.ndim:
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    return mean(a * weights, axis, keepdims=keepdims) / mean(np.broadcast_to(weights, a.shape), axis, keepdims=keepdims)


@handles("numpy", "nansum")
def _nansum(a: Any, *args: Any, **options: Any) -> Traced:
    return total(np.where(np.isnan(a), 0.0, a), *args, **options)


@handles("numpy", "nanmean")
def _nanmean(a: Any, *args: Any, **options: Any) -> Traced:
    return _nansum(a, *args, **options) / total(~np.isnan(a), *args, **options)


@handles("numpy", "ptp")
def _ptp(a: Any, *args: Any, **options: Any) -> Traced:
    return pairwise("maximum", a, *args, **options) - pairwise("minimum", a, *args, **options)


@handles("numpy", "count_nonzero")
def _count_nonzero(a: Any, *args: Any, **options: Any) -> Any:
    return _sum(traced(a).astype(bool), *args, **options)


def _peak(a: Traced, axis: Any) -> Any:
    """The largest term, if it is finite. It cancels from the result, so no derivative is taken through it."""
    peak = apply(lambda x: x.apply(Op.COPY), pairwise("maximum", a, axis, keepdims=True))
    return np.where(np.isfinite(peak), peak, 0.0)


@handles("scipy.special", "logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Traced:
    a = traced(a)
    if b is None and len(_columns(a, axis, False)[0]) <= 2:
        return pairwise("logaddexp", a, axis, keepdims=keepdims)
    if b is not None:
        a = np.where(traced(b) == 0, -np.inf, a)
    peak = _peak(a, axis)
    terms = np.exp(a - peak)
    result = np.log(total(terms if b is None else b * terms, axis, keepdims=True)) + peak
    return result.reshape(_columns(a, axis, keepdims)[1])


@handles("scipy.special", "softmax")
def softmax(x: Any, axis: Any = None) -> Traced:
    terms = np.exp(traced(x) - _peak(traced(x), axis))
    return terms / total(terms, axis, keepdims=True)


@handles("scipy.special", "log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Traced:
    return traced(x) - logsumexp(x, axis, keepdims=True)


@handles("ufunc", "reduce")
def _reduce(function: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Traced:
    name = function.__name__
    if name == "multiply":
        return np.prod(a, axis, **options)
    if name in _ASSOCIATIVE:
        return pairwise(name, a, axis, **options)
    if name not in ("add", "logaddexp"):
        refuse(f"np.{name}.reduce has no trace. Write it as a Python loop.")
    return (total if name == "add" else logsumexp)(a, axis, **options)


@handles("numpy", "cumsum")
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Traced:
    return recurrence(a, axis, lambda rows, is_first: (traced(1.0 - is_first), rows))


@handles("numpy", "cumprod")
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Traced:
    def parts(rows: Traced, is_first: Any) -> tuple[Traced, Traced]:
        zero = traced(0.0).slots
        return Traced(np.where(is_first, zero, rows.slots)), Traced(np.where(is_first, rows.slots, zero))

    return recurrence(a, axis, parts)


def recurrence(a: Any, axis: int | None, parts: Callable[[Traced, Any], tuple[Any, Any]]) -> Traced:
    """All series along the axis are laid end to end. `parts` gives the factors and the terms of their recurrence."""
    if axis is None:
        return recurrence(traced(a).ravel(), 0, parts)
    rows = traced(a).swapaxes(axis, -1)
    if not rows.size:
        return traced(a)
    factors, terms = parts(rows, np.broadcast_to(np.arange(rows.shape[-1]) == 0, rows.shape))
    return Traced.of(matrices.recurrence(factors.node(), terms.node(), rows.size), rows.shape).swapaxes(axis, -1)


@handles("ufunc", "accumulate")
def accumulate(function: np.ufunc, a: Any, axis: int = 0, dtype: Any = None) -> Traced:
    """Other than sums and products, each round combines terms twice as far apart as the round before."""
    name = function.__name__
    if name in ("add", "multiply"):
        return (cumsum if name == "add" else cumprod)(a, axis)
    if name not in _ASSOCIATIVE | {"logaddexp"}:
        refuse(f"np.{name}.accumulate has no trace. Write it as a Python loop.")
    rows = traced(a).swapaxes(0, axis).copy()
    for doublings in range((len(rows) - 1).bit_length()):
        gap = 1 << doublings
        rows[gap:] = ufunc(name, rows[:-gap], rows[gap:])
    return rows.swapaxes(0, axis)


def scatter(values: Any, places: Any, size: int) -> Traced:
    """The vector of this size that has, at each place, the sum of the values with that place."""
    places = np.asarray(places, np.int64).ravel()
    if not places.size:
        return traced(np.zeros(size))
    return Traced.of(GRAPH.get().scatter(traced(values).node(), places, size), (size,))


def added_at(a: Traced, places: Any, values: Any) -> Traced:
    """The array with each value added at its flat place. Unless places repeat, no other entry is computed again."""
    values = np.broadcast_to(traced(values), np.shape(places))
    if len(np.unique(places)) < np.size(places):
        return a + scatter(values, places, a.size).reshape(a.shape)
    entries = a.flatten()
    entries[places] = entries[places] + values
    return entries.reshape(a.shape)


@handles("numpy", "bincount")
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(plain(x), minlength=minlength)
    return counts if weights is None else scatter(weights, plain(x), len(counts))


@handles("ufunc", "at")
def _at(function: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    if function.__name__ not in ("add", "subtract") or not isinstance(a, Traced):
        refuse("Only np.add.at has a trace, on an array such as np.zeros(shape, like=x). Or use np.bincount.")
    places = np.arange(a.size).reshape(a.shape)[plain(indices)]
    a.assign(added_at(a, places, function(0.0, traced(b))))


@handles("ufunc", "reduceat")
def _reduceat(function: np.ufunc, a: Any, indices: Any, axis: int = 0) -> Traced:
    rows = traced(a).swapaxes(0, axis)
    starts = list(plain(indices))
    stops = [max(stop, start + 1) for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True)]
    parts = [_reduce(function, rows[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    return traced(parts).swapaxes(0, axis)


@handles("ufunc", "outer")
def _outer(function: np.ufunc, a: Any, b: Any) -> Traced:
    a, b = traced(a), traced(b)
    return function(a.reshape(a.shape + (1,) * b.ndim), b)
