"""JAX's primitives and library functions, by name, written in NumPy. They take plain arrays and traced ones alike.

Each gets an equation's operands, and those of its parameters that it names. Plain floats are float64.
"""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

from fastprox._tracing import elementwise, linalg, reductions, stable
from fastprox._tracing._instructions import Op
from fastprox._tracing.array import Traced, apply, joined, plain, traced
from fastprox._tracing.errors import check_entries, refuse
from fastprox._tracing.graph import Node

_LONGEST_SEARCH = 256  # entries that an index which depends on x may choose among; each costs an instruction
_FIXED_INDEX = "It indexes by a value that depends on x. Write jnp.where(condition, a, b)."


def _slotwise(function: Callable[..., Any], *arrays: Any) -> Any:
    """A function that only moves entries."""
    if not any(isinstance(array, Traced) for array in arrays):
        return function(*arrays)
    return joined(lambda slots: function(*slots), arrays)


def _stable(on_numbers: Callable[..., Any], on_nodes: Callable[..., Node]) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if any(isinstance(operand, Traced) for operand in operands):
            return apply(on_nodes, *operands)
        return on_numbers(*operands)

    return function


def _convert(x: Any, *, new_dtype: Any) -> Any:
    return x.astype(float if np.dtype(new_dtype).kind in "fV" else new_dtype)  # NumPy does not know bfloat16's kind


def _select(which: Any, *cases: Any) -> Any:
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        is_chosen = which if which.dtype == bool else which == number
        if isinstance(is_chosen, Traced) or 0 < np.count_nonzero(is_chosen) < is_chosen.size:
            result = np.where(is_chosen, case, result)
        elif is_chosen.any():
            result = case
    return result


def _stop_gradient(x: Any) -> Any:
    return apply(lambda node: node.apply(Op.COPY), x, is_bool=x.is_bool) if isinstance(x, Traced) else x


def _broadcast(x: Any, *, shape: tuple[int, ...], broadcast_dimensions: Sequence[int]) -> Any:
    check_entries(math.prod(shape))
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _iota(*, shape: tuple[int, ...], dimension: int) -> Any:
    return _broadcast(np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension])


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _pad(x: Any, filler: Any, *, padding_config: Any) -> Any:
    """A negative amount at an end cuts entries off."""
    sources = np.arange(x.size).reshape(x.shape)
    for axis, (low, high, gap) in enumerate(padding_config):
        length = x.shape[axis]
        at, between = np.divmod(np.arange(-low, max(0, length + (length - 1) * gap) + high), gap + 1)
        at = np.where((between == 0) & (at >= 0) & (at < length), at, length)
        sources = np.insert(sources, length, x.size, axis).take(at, axis)
    return _slotwise(lambda entries, other: np.append(entries, other)[sources], x, filler)


def _windows(shape: Any, indices: Any, sizes: Any, numbers: Any) -> tuple[Any, Any]:
    """The flat places that a gather reads or a scatter writes, and whether each one's window was within the array.

    `indices` has a corner in each row, which is moved inside. `sizes` are those of the windows' axes in the result.
    """
    window_axes, collapsed, indexed, batched, batched_in_indices = numbers
    kept = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batched)]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    batch = indices.shape[:-1]
    corners = np.zeros(batch, np.int64)
    is_inside = np.ones(batch, bool)
    for at, axis in enumerate(indexed):
        start = indices[..., at].astype(np.int64)
        last = shape[axis] - (sizes[kept.index(axis)] if axis in kept else 1)
        corners = corners + strides[axis] * np.minimum(np.maximum(start, 0), last)
        is_inside = is_inside & (start >= 0) & (start <= last)
    for axis, other in zip(batched, batched_in_indices, strict=True):
        corners = corners + strides[axis] * _iota(shape=batch, dimension=other)
    offsets = sum(strides[axis] * steps for axis, steps in zip(kept, np.indices(sizes, sparse=True), strict=True))
    check_entries(math.prod([*batch, *sizes]))
    column = (*batch, *[1] * len(sizes))
    arrays = corners.reshape(column) + offsets, np.broadcast_to(is_inside.reshape(column), (*batch, *sizes))
    places, is_inside = (np.moveaxis(array, range(-len(sizes), 0), window_axes) for array in arrays)
    return places, is_inside


def _take(x: Any, places: Any) -> Any:
    entries = x.reshape(-1)
    if isinstance(places, Traced) and len(entries) <= _LONGEST_SEARCH:
        return np.broadcast_to(_select(places, *entries), places.shape)
    return entries[plain(places, _FIXED_INDEX)]


def _gather(x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any) -> Any:
    dropped = (*dimension_numbers.collapsed_slice_dims, *dimension_numbers.operand_batching_dims)
    sizes = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    places, is_inside = _windows(x.shape, indices, sizes, dimension_numbers)
    if mode.name != "FILL_OR_DROP":
        return _take(x, places)
    return _select(~is_inside, _take(x, places), np.full(places.shape, fill_value, x.dtype))


def _block(shape: tuple[int, ...], starts: Sequence[Any], sizes: Sequence[int]) -> Any:
    axes = range(len(shape))
    return _windows(shape, np.stack(starts) if starts else np.empty(0), sizes, (axes, (), axes, (), ()))[0]


def _put(x: Any, places: Any, updates: Any) -> Any:
    def put(entries: Any, new: Any) -> Any:
        entries = np.array(entries, order="C")
        entries.put(plain(places, _FIXED_INDEX), new)
        return entries

    return _slotwise(put, x, updates)


def _add_at(x: Any, places: Any, updates: Any) -> Any:
    if isinstance(x, Traced) or isinstance(updates, Traced):
        return reductions.added_at(traced(x), places, updates)
    return _in_rounds(np.add)(x, places, updates)


def _in_rounds(combine: Callable[..., Any]) -> Callable[..., Any]:
    """Each round takes one of the updates that are left for each place."""

    def update(x: Any, places: Any, updates: Any) -> Any:
        if not isinstance(x, Traced) and not isinstance(updates, Traced):
            entries = x.flatten()
            combine.at(entries, places, updates)  # type: ignore[attr-defined]
            return entries.reshape(x.shape)
        while len(places):
            distinct, firsts = np.unique(places, return_index=True)
            x = _put(x, distinct, combine(x.reshape(-1)[distinct], updates[firsts]))
            places = np.delete(places, firsts)
            updates = np.delete(updates, firsts)
        return x

    return update


def _scatter(update: Callable[..., Any]) -> Callable[..., Any]:
    def scatter(x: Any, indices: Any, updates: Any, *, dimension_numbers: Any, mode: Any) -> Any:
        sizes = [updates.shape[axis] for axis in dimension_numbers.update_window_dims]
        places, is_inside = _windows(x.shape, plain(indices, _FIXED_INDEX), sizes, dimension_numbers)
        is_kept = is_inside.ravel() | (mode.name == "CLIP")
        return update(x, places.ravel()[is_kept], updates.reshape(-1)[is_kept])

    return scatter


def _reduction(function: np.ufunc) -> Callable[..., Any]:
    return lambda x, *, axes: function.reduce(x, tuple(axes))


def _cumulative(function: np.ufunc) -> Callable[..., Any]:
    def accumulate(x: Any, *, axis: int, reverse: bool) -> Any:
        return np.flip(function.accumulate(np.flip(x, axis), axis), axis) if reverse else function.accumulate(x, axis)

    return accumulate


def _place_of(extreme: np.ufunc) -> Callable[..., Any]:
    def place(x: Any, *, axes: Sequence[int]) -> Any:
        is_found = (x == extreme.reduce(x, axes[0], keepdims=True)) | (x != x)
        return np.min(np.where(is_found, _iota(shape=x.shape, dimension=axes[0]), x.size), axes[0])

    return place


def _dot(a: Any, b: Any, *, dimension_numbers: Any) -> Any:
    summed, batched = dimension_numbers
    ours = string.ascii_lowercase[: a.ndim]
    theirs = list(string.ascii_uppercase[: b.ndim])
    for mine, other in [*zip(*summed, strict=True), *zip(*batched, strict=True)]:
        theirs[other] = ours[mine]
    result = [ours[axis] for axis in batched[0]] + [each for each in ours if each not in theirs]
    result += [each for each in theirs if each not in ours]
    return np.einsum(f"{ours},{''.join(theirs)}->{''.join(result)}", a, b, optimize=True)


def _sparse_dot(entries: Any, indices: Any, b: Any, *, dimension_numbers: Any, lhs_spinfo: Any) -> Any:
    """JAX pads a sparse matrix with indices that are past its end."""
    (ours, theirs), batched = dimension_numbers
    shape = lhs_spinfo.shape
    if len(shape) != 2 or entries.ndim != 1 or len(ours) != 1 or batched[0]:
        refuse("A sparse array has a trace only as a matrix with no batch. Convert it with todense().")
    indices = plain(indices, _FIXED_INDEX)
    is_real = (indices < shape).all(axis=1)
    rows, columns = indices[is_real].T[:: 1 if ours[0] else -1]
    b = np.moveaxis(b, theirs[0], 0)
    matrix = b.reshape(len(b), math.prod(b.shape[1:]))
    return linalg.sparse_product(rows, columns, entries[is_real], shape[1 - ours[0]], matrix).reshape(-1, *b.shape[1:])


def _solve_triangular(a: Any, b: Any, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool) -> Any:
    if not left_side:
        options = {"lower": lower, "transpose_a": not transpose_a, "unit_diagonal": unit_diagonal}
        return _solve_triangular(a, b.swapaxes(-1, -2), left_side=True, **options).swapaxes(-1, -2)
    return linalg.solve_triangular(_unrepeated(a), b, int(transpose_a), lower, unit_diagonal)


def _solve(a: Any, b: Any) -> Any:
    """After `vmap`, b may be a stack of vectors."""
    is_of_vectors = b.ndim == a.ndim - 1 or b.shape[-2:-1] != a.shape[-1:]
    return linalg.solve(a, b[..., None])[..., 0] if is_of_vectors else linalg.solve(a, b)


def _unrepeated(stack: Any) -> Any:
    """A stack of matrices that are all the same, as JAX's broadcasting makes them, is cut to its first."""
    entries = stack.slots if isinstance(stack, Traced) else stack
    first = (slice(1),) * (stack.ndim - 2)
    return stack[first] if (entries == entries[first]).all() else stack


def _convolve(
    x: Any,
    kernel: Any,
    *,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any,
    rhs_dilation: Any,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
) -> Any:
    if feature_group_count * batch_group_count > 1:
        refuse("A convolution in groups has no trace. Convolve each group by itself.")
    x = x.transpose(dimension_numbers.lhs_spec)  # batch, channel, space
    kernel = kernel.transpose(dimension_numbers.rhs_spec)  # new channel, channel, space
    ends = [(low, high, gap - 1) for (low, high), gap in zip(padding, lhs_dilation, strict=True)]
    padded = _pad(x, np.zeros((), x.dtype), padding_config=[(0, 0, 0), (0, 0, 0), *ends])
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape[2:], rhs_dilation, strict=True)]
    windows: Any = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    windows = windows[..., *[slice(None, None, step) for step in (*window_strides, *rhs_dilation)]]
    sums = np.tensordot(windows, kernel, ([1, *range(x.ndim, windows.ndim)], list(range(1, x.ndim))))
    return np.moveaxis(sums, -1, 1).transpose(np.argsort(dimension_numbers.out_spec))


def _sort(*arrays: Any, dimension: int, num_keys: int) -> Any:
    if len(arrays) == 1:
        return np.sort(arrays[0], dimension)
    keys = plain(arrays[:num_keys], "It orders an array by values that depend on x. Use jnp.sort, and not argsort.")
    order = np.lexsort(keys[::-1], dimension)
    return [np.take_along_axis(array, order, dimension) for array in arrays]


def _polygamma(order: Any, x: Any) -> Any:
    if not isinstance(x, Traced):
        return special.polygamma(plain(order), x)
    orders, which = np.unique(plain(order), return_inverse=True)
    return _select(which, *[apply(partial(elementwise.polygamma, int(each)), x) for each in orders])


def _quotient(a: Node, b: Node) -> Node:
    """An exponential is often needed only as a divisor, and its reciprocal is another."""
    return a * elementwise.exp(-b.args[0]) if b.op is Op.EXP and b.size > 1 else elementwise.divide(a, b)


def _round(x: Any, *, rounding_method: Any) -> Any:
    return np.rint(x) if rounding_method.name == "TO_NEAREST_EVEN" else np.sign(x) * np.floor(abs(x) + 0.5)


def _polynomial(x: Any, *coefficients: Any) -> Any:
    """The constant term comes first."""
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients[::-1])


_SAME_NAME = "abs cbrt ceil cos cosh exp exp2 expm1 floor log2 sign sin sinh sqrt square tan tanh"

PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{"a" + name: getattr(np, "arc" + name) for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]},
    **dict.fromkeys(["add", "add_any"], _stable(np.add, stable.add)),
    "sub": _stable(np.subtract, stable.subtract),
    "log": _stable(np.log, stable.log),
    "log1p": _stable(np.log1p, stable.log1p),
    "mul": np.multiply,
    **dict.fromkeys(["fma", "fmuladd"], lambda a, b, c: a * b + c),
    "polynomial": _polynomial,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "exp2m1": lambda x: np.expm1(x * math.log(2)),
    "log2p1": lambda x: np.log1p(x) / math.log(2),
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "tanpi": lambda x: np.tan(np.pi * x),
    "asinpi": lambda x: np.arcsin(x) / np.pi,
    "acospi": lambda x: np.arccos(x) / np.pi,
    "atanpi": lambda x: np.arctan(x) / np.pi,
    "atan2pi": lambda a, b: np.arctan2(a, b) / np.pi,
    "div": _stable(np.divide, _quotient),
    "integer_div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "neg": np.negative,
    "pow": _stable(np.power, stable.power),
    "integer_pow": lambda x, *, y: x**y,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "round": _round,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt_to": lambda a, b: (a < b) | (np.isnan(b) & ~np.isnan(a)),
    "le_to": lambda a, b: (a <= b) | np.isnan(b),
    "is_finite": np.isfinite,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_right_arithmetic": lambda a, b: a // 2**b,
    "select_n": _select,
    "stop_gradient": _stop_gradient,
    "logistic": special.expit,
    "lgamma": special.gammaln,
    "digamma": special.psi,
    "polygamma": _polygamma,
    "erf": special.erf,
    "erfc": special.erfc,
    "erf_inv": special.erfinv,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "regularized_incomplete_beta": special.betainc,
    "bessel_i0e": special.i0e,
    "bessel_i1e": special.i1e,
    **dict.fromkeys(["copy", "copy_p", "name", "sharding_constraint"], lambda x: x),
    **dict.fromkeys(["device_put", "optimization_barrier"], lambda *arrays: arrays),
    "convert_element_type": _convert,
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    "reshape": lambda x, *, new_sizes, dimensions: (x.transpose(dimensions) if dimensions else x).reshape(new_sizes),
    "squeeze": lambda x, *, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "tile": lambda x, *, reps: np.tile(x, reps),
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "slice": _slice,
    "pad": _pad,
    "gather": _gather,
    "dynamic_slice": lambda x, *starts, slice_sizes: _take(x, _block(x.shape, starts, slice_sizes)),
    "dynamic_update_slice": lambda x, new, *starts: _put(x, _block(x.shape, starts, new.shape), new),
    "scatter": _scatter(_put),
    "scatter-add": _scatter(_add_at),
    "scatter-sub": _scatter(lambda x, places, updates: _add_at(x, places, -updates)),
    "scatter-mul": _scatter(_in_rounds(np.multiply)),
    "scatter-max": _scatter(_in_rounds(np.maximum)),
    "scatter-min": _scatter(_in_rounds(np.minimum)),
    "reduce_sum": _reduction(np.add),
    "reduce_prod": _reduction(np.multiply),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "reduce_and": _reduction(np.logical_and),
    "reduce_or": _reduction(np.logical_or),
    "argmax": _place_of(np.maximum),
    "argmin": _place_of(np.minimum),
    "cumsum": _cumulative(np.add),
    "cumprod": _cumulative(np.multiply),
    "cummax": _cumulative(np.maximum),
    "cummin": _cumulative(np.minimum),
    "cumlogsumexp": _cumulative(np.logaddexp),
    "sort": _sort,
    "conv_general_dilated": _convolve,
    "dot_general": _dot,
    "bcoo_dot_general": _sparse_dot,
    "cholesky": lambda a: np.broadcast_to(np.linalg.cholesky(_unrepeated(a)), a.shape),
    "triangular_solve": _solve_triangular,
}

# JAX's own functions whose bodies are slower than the tracer's, read a float's bits, or have wrong derivatives at ties.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "logaddexp": np.logaddexp,
    "logaddexp2": np.logaddexp2,
    "log_sigmoid": special.log_expit,
    "logit": special.logit,
    "xlogy": _stable(special.xlogy, lambda x, y: elementwise.times(x, stable.log(y))),
    "xlog1py": _stable(special.xlog1py, lambda x, y: elementwise.times(x, stable.log1p(y))),
    "_xlogx": lambda x: special.xlogy(x, x),
    "log_ndtr": special.log_ndtr,
    "_erfcx": special.erfcx,
    "_ndtr": special.ndtr,
    "_ndtri": special.ndtri,
    "_erfcinv": special.erfcinv,
    "_betaln": special.betaln,
    "gamma_real": special.gamma,
    "hypot": np.hypot,
    "copysign": np.copysign,
    "signbit": np.signbit,
    "relu": lambda x: np.where(x <= 0, 0.0, x),
}

# These pivot, and the table has no such primitive.
FACTORISING: dict[str, Callable[..., Any]] = {
    "solve": _solve,
    "_solve": _solve,
    "slogdet": np.linalg.slogdet,
    "det": np.linalg.det,
}
