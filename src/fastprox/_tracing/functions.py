"""NumPy's functions that make, rearrange or choose among arrays. Most are NumPy's own, applied to slots."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from fastprox._tracing import elementwise
from fastprox._tracing.array import (
    HANDLERS,
    Traced,
    apply,
    fillable,
    handles,
    holds_traced,
    joined,
    plain,
    traced,
    ufunc,
)
from fastprox._tracing.errors import check_entries, refuse

# The first argument of these is an array, whose entries they only move.
_MOVING = """
    array_split broadcast_to copy delete diagonal dsplit expand_dims flip fliplr flipud hsplit matrix_transpose
    moveaxis ravel repeat reshape resize roll rollaxis rot90 split squeeze swapaxes take take_along_axis tile transpose
    unstack vsplit
""".split()  # noqa: SIM905
_JOINING = ["concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"]  # of a list of arrays
_OF_SEVERAL = ["atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "meshgrid"]
_ZERO_FILLING = ["diag", "diagflat", "tril", "triu"]
_OF_SHAPE = ["shape", "ndim", "size", "tril_indices_from", "triu_indices_from", "diag_indices_from"]


def _wrapped(slots: Any, is_bool: bool) -> Any:
    if isinstance(slots, list | tuple):
        return type(slots)(_wrapped(each, is_bool) for each in slots)
    check_entries(slots.size)
    return Traced(slots, is_bool)


def _moving(function: Callable[..., Any]) -> Callable[..., Any]:
    def handler(a: Any, *args: Any, **options: Any) -> Any:
        a = traced(a)
        if function in (np.tile, np.repeat):  # checked before any memory is taken
            counts = plain([*args, options.get("reps", options.get("repeats"))][0])
            growth = np.prod(counts, dtype=float) if function is np.tile else np.mean(counts)
            check_entries(a.size * growth)
        return _wrapped(function(a.slots, *plain(args), **{key: plain(options[key]) for key in options}), a.is_bool)

    return handler


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    def handler(arrays: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
        return asarray(joined(lambda slots: function(slots, *args, **options), arrays), dtype)

    return handler


def _of_several(function: Callable[..., Any]) -> Callable[..., Any]:
    def handler(*arrays: Any, **options: Any) -> Any:
        parts = [traced(each) for each in arrays]
        slots = function(*[part.slots for part in parts], **options)
        return parts[0].like(slots) if isinstance(slots, np.ndarray) else tuple(map(Traced.like, parts, slots))

    return handler


def _zero_filling(function: Callable[..., Any]) -> Callable[..., Any]:
    """Slots are measured from that of the constant zero, so that NumPy's own zeros stand for it."""

    def handler(a: Any, *args: Any, **options: Any) -> Traced:
        zero = traced(0.0).slots
        if function is np.diagflat or np.ndim(a) == 1:
            check_entries(np.size(a) ** 2)
        return traced(a).like(function(traced(a).slots - zero, *args, **options) + zero)

    return handler


def _of_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *args, **options: function(traced(a).slots, *args, **options)


for _names, _kind in [
    (_MOVING, _moving),
    (_JOINING, _joining),
    (_OF_SEVERAL, _of_several),
    (_ZERO_FILLING, _zero_filling),
    (_OF_SHAPE, _of_shape),
]:
    HANDLERS.update({("numpy", name): _kind(getattr(np, name)) for name in _names if hasattr(np, name)})
handles("numpy.lib.stride_tricks", "sliding_window_view")(_moving(np.lib.stride_tricks.sliding_window_view))


@handles("numpy", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "asarray_chkfinite")
def asarray(a: Any, dtype: Any = None, **options: Any) -> Any:
    return traced(a) if dtype is None or np.dtype(dtype) in (traced(a).dtype, object) else traced(a).astype(dtype)


@handles("numpy", "array")
def array(a: Any, dtype: Any = None, *, ndmin: int = 0, **options: Any) -> Any:
    result = asarray(a, dtype).copy() if options.get("copy", True) else asarray(a, dtype)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape)


@handles("numpy", "full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    """An array of floats may be filled with traced values later, so it is traced from the start."""
    if not holds_traced(fill_value) and np.asarray(fill_value, dtype).dtype != np.float64:
        return np.full(shape, fill_value, dtype)
    return np.broadcast_to(asarray(fill_value, dtype), shape).copy()


@handles("numpy", "full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = traced(a) if holds_traced(a) else np.asarray(a)
    return full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


def _filled_with(name: str, number: int) -> None:
    handles("numpy", name)(lambda shape, dtype=float, order="C": full(shape, number, dtype or float))
    handles("numpy", name + "_like")(lambda a, dtype=None, *, shape=None: _full_like(a, number, dtype, shape=shape))


_filled_with("zeros", 0)
_filled_with("empty", 0)
_filled_with("ones", 1)


handles("numpy", "compress")(lambda condition, a, axis=None: traced(a).take(np.flatnonzero(plain(condition)), axis))


@handles("numpy", "where")
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(plain(condition))
    yes, no = map(traced, choices)
    return apply(elementwise.where, traced(condition).astype(bool), yes, no, is_bool=yes.is_bool and no.is_bool)


@handles("numpy", "select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = where(condition, choice, default)
    return default


@handles("numpy", "clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a = traced(a).copy()
    for bound, limited in [(a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)]:
        a = a if bound is None else limited(a, bound)
    return a


@handles("numpy", "round", "around")
def _round(a: Any, decimals: int = 0) -> Any:
    return np.rint(a * 10.0**decimals) / 10.0**decimals


@handles("numpy", "nan_to_num")
def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    most = np.finfo(float).max
    x = where(x == np.inf, most if posinf is None else posinf, where(np.isnan(x), nan, x))
    return where(x == -np.inf, -most if neginf is None else neginf, x)


@handles("numpy", "append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Traced:
    return joined(lambda slots: np.append(slots[0], slots[1], axis), [arr, values])


@handles("numpy", "insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Traced:
    arr = traced(arr)
    return arr.like(np.insert(arr.slots, plain(obj), asarray(values, arr.dtype).slots, axis))


@handles("numpy", "block")
def _block(arrays: Any) -> Traced:
    def slots(nested: Any) -> Any:
        return [slots(each) for each in nested] if isinstance(nested, list) else traced(nested).slots

    def is_bool(nested: Any) -> bool:
        return all(map(is_bool, nested)) if isinstance(nested, list) else traced(nested).is_bool

    return Traced(np.block(slots(arrays)), is_bool(arrays))


@handles("numpy", "pad")
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Traced:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse(f"np.pad has no trace with mode={mode!r}. Use np.concatenate.")
    array = traced(array)
    options = {"constant_values": asarray(constant_values, array.dtype).slots} if mode == "constant" else {}
    return array.like(np.pad(array.slots, pad_width, mode, **options))  # type: ignore[call-overload]


@handles("numpy", "fill_diagonal")
def _fill_diagonal(a: Any, val: Any) -> None:
    np.fill_diagonal(fillable(a).slots, traced(val).slots)


@handles("numpy", "polyval")
def _polyval(p: Any, x: Any) -> Traced:
    value = traced(np.zeros(np.shape(x)))
    for coefficient in p:
        value = value * x + coefficient
    return value


@handles("scipy.special", "polygamma")
def _polygamma(n: int, x: Any) -> Traced:
    return apply(lambda node: elementwise.polygamma(plain(n), node), x)


@handles("scipy.special", "multigammaln")
def _multigammaln(a: Any, d: int) -> Traced:
    return sum(ufunc("gammaln", a - j / 2) for j in range(d)) + d * (d - 1) / 4 * np.log(np.pi)


@handles("numpy", "sinc")
def _sinc(x: Any) -> Any:
    angle = np.pi * traced(x)
    return np.where(abs(angle) < 1e-4, 1 - angle**2 / 6, np.sin(angle) / angle)


@handles("numpy", "isclose")
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Traced:
    a, b = traced(a), traced(b)
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


@handles("numpy", "piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any) -> Traced:
    """Each function is applied to all of x. The last condition that holds wins."""
    condlist = condlist if isinstance(condlist, list | tuple) or np.ndim(condlist) > np.ndim(x) else [condlist]
    pieces = [piece(x) if callable(piece) else piece for piece in funclist]
    count = len(condlist)
    return _select(condlist[::-1], pieces[:count][::-1], pieces[count] if len(pieces) > count else 0.0)


@handles("numpy", "apply_along_axis")
def _apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **options: Any) -> Traced:
    results: list[Traced] = []

    def on_slots(slots: Any) -> Any:
        results.append(traced(func1d(traced(arr).like(slots), *args, **options)))
        return results[-1].slots

    return Traced(np.apply_along_axis(on_slots, axis, traced(arr).slots), results[0].is_bool)


@handles("numpy", "vander")
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    powers = np.column_stack([traced(x) ** power for power in range(len(x) if N is None else N)])
    return powers if increasing else powers[:, ::-1]


@handles("numpy", "copyto")
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    fillable(dst).assign(np.where(where, src, dst))


@handles("numpy", "fromiter")
def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    entries = list(islice(iter, None if count < 0 else count))
    return asarray(entries, dtype) if holds_traced(entries) else np.fromiter(entries, dtype)


@handles("numpy", "linspace")
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    return start + np.multiply.outer(np.linspace(0, 1, num, endpoint), traced(stop) - start)


@handles("numpy", "choose")
def _choose(a: Any, choices: Any) -> Traced:
    return joined(lambda slots: np.choose(plain(a), slots), choices)


handles("numpy", "i0")(lambda x: ufunc("i0", x))
handles("numpy", "real")(lambda val: val)
handles("numpy", "iscomplexobj")(lambda x: False)
handles("numpy", "result_type")(lambda *arrays: np.result_type(*[getattr(each, "dtype", each) for each in arrays]))
handles("numpy", "isscalar")(lambda element: isinstance(element, Traced) and not element.ndim)
handles("numpy.polynomial.polynomial", "polyval")(lambda x, c: _polyval(traced(c)[::-1], x))
handles("scipy.special", "softplus")(lambda x: np.logaddexp(0.0, traced(x)))
