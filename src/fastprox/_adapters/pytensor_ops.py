"""The trace of each of PyTensor's operations on arrays.

A rule takes the graph's node and its inputs' values, of which at least one is traced, and gives the output or a list of
outputs. It is found by the name of the operation's class, or of a class that this derives from.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastprox._adapters import pytensor_scalars
from fastprox._tracing import linalg, reductions
from fastprox._tracing.array import Traced, apply, depends_on_input, plain, traced, ufunc
from fastprox._tracing.elementwise import polygamma
from fastprox._tracing.errors import refuse

Rule = Callable[..., Any]


def perform(node: Any, *values: Any) -> list[Any]:
    """The operation's own Python code, on numbers."""
    storage = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), storage)
    return [cell[0] for cell in storage]


def _moving(arrays: slice) -> Rule:
    """For an operation that only moves the entries of these inputs. Its own code moves their slots."""

    def rule(node: Any, *values: Any) -> list[Traced]:
        inputs = list(values)
        inputs[arrays] = [traced(each).slots for each in values[arrays]]
        return [Traced(slots) for slots in perform(node, *plain(inputs))]

    return rule


def _take(node: Any, x: Any, *indices: Any) -> Any:
    """An index that depends on the input, as in an interpolation, is compared with every row's."""
    has_slice = any(isinstance(entry, slice) for entry in getattr(node.op, "idx_list", ()))
    if has_slice or len(indices) > 1 or not depends_on_input(indices) or indices[0].is_bool:
        return _moving(slice(1))(node, x, *indices)
    index = indices[0].reshape(indices[0].shape + (1,) * (x.ndim - 1))
    index = np.where(index < 0, index + len(x), index)
    found: Any = np.nan
    for row, entries in enumerate(x):
        found = np.where(index == row, entries, found)
    return found


def _search(node: Any, knots: Any, x: Any, *order: Any) -> Traced:
    """The order of the knots does not change how many lie before x."""
    x = traced(x)[..., None]
    return reductions.total(x > knots if node.op.side == "left" else x >= knots, -1)


def _set_or_add(node: Any, x: Any, y: Any, *indices: Any) -> Any:
    if node.op.set_instead_of_inc:
        return _moving(slice(2))(node, x, y, *indices)
    x = traced(x)
    places = _places(node, x, plain(indices))
    if getattr(node.op, "ignore_duplicates", False):
        entries = x.flatten()
        entries[places] += y
        return entries.reshape(x.shape)
    return reductions.added_at(x, places, y)


def _places(node: Any, x: Traced, indices: tuple[Any, ...]) -> Any:
    """The flat places in x that an increment reaches."""
    from pytensor.tensor.subtensor import indices_from_subtensor

    idx_list = getattr(node.op, "idx_list", None)
    key = indices if idx_list is None else indices_from_subtensor(indices, idx_list)
    return np.asarray(np.arange(x.size).reshape(x.shape)[key])


def scalar_function(op: Any, dtype: str, *values: Any) -> Any:
    """A scalar operation whose result has this dtype, on arrays."""
    name = type(op).__name__
    if dtype == "bool" and name in pytensor_scalars.ON_TRUTH_VALUES:
        return apply(pytensor_scalars.ON_TRUTH_VALUES[name], *values)
    if name in pytensor_scalars.FUNCTIONS:
        return apply(pytensor_scalars.FUNCTIONS[name], *values)
    if name in _SCALAR_RULES:
        return _SCALAR_RULES[name](dtype, *values)
    return ufunc(getattr(op, "nfunc_spec", [name])[0].rpartition(".")[2], *values, on_constants=lacking)


def lacking(*values: Any) -> Any:
    refuse("It has no rule.")


def switch(condition: Any, yes: Any, no: Any) -> Any:
    """A condition on data only chooses among slots, so each branch can later be left out of the other's rows."""
    if depends_on_input(condition):
        return np.where(condition, yes, no)
    return Traced(np.where(plain(condition), traced(yes).slots, traced(no).slots))


def _cast(dtype: str, x: Traced) -> Traced:
    return x if x.is_bool and dtype != "bool" else x.astype(dtype)


def _second(dtype: str, like: Any, x: Any) -> Any:
    return np.broadcast_to(x, np.broadcast_shapes(np.shape(like), np.shape(x)))


_SCALAR_RULES: dict[str, Rule] = {
    "Switch": lambda dtype, condition, yes, no: switch(condition, yes, no),
    "Cast": _cast,
    "Second": _second,
    "Identity": lambda dtype, x: x,
    "PolyGamma": lambda dtype, order, x: apply(lambda node: polygamma(np.asarray(plain(order)).item(), node), x),
}


def holds_everywhere(condition: Any, axis: Any) -> Any:
    """Failures are counted, since a sum runs in the same loop as the rest of the rows' work."""
    return reductions.total(~traced(condition).astype(bool), axis) == 0


def _reduce(node: Any, x: Traced) -> Any:
    name = type(node.op.scalar_op).__name__
    axis = node.op.axis
    if name == "Add":
        return reductions.total(x, axis)
    if name == "AND":
        return holds_everywhere(x, axis)
    if name == "OR":
        return ~holds_everywhere(x == 0, axis)
    return reductions.pairwise(node.op.scalar_op.nfunc_spec[0], x, axis)


def _solving(solve: Callable[[Any, Any, Any], Any]) -> Rule:
    def rule(node: Any, a: Any, b: Any) -> Any:
        op = getattr(node.op, "core_op", node.op)
        return solve(op, a, b) if op.b_ndim == 2 else solve(op, a, b[..., None])[..., 0]

    return rule


def _solve(op: Any, a: Any, b: Any) -> Any:
    """SciPy reads only one triangle of a matrix that is said to be symmetric, and only three diagonals if told so."""
    if op.assume_a in ("sym", "her", "pos"):
        is_read = np.tri(a.shape[-1], dtype=bool)
        a = switch(is_read if op.lower else is_read.T, a, a.swapaxes(-1, -2))
    elif op.assume_a == "tridiagonal":
        a = np.triu(np.tril(a, 1), -1)
    return linalg.solve(a, b)


def _cholesky(node: Any, a: Traced) -> Traced:
    return linalg.cholesky(a, upper=not getattr(node.op, "core_op", node.op).lower)


def _spline(node: Any, x: Traced) -> Any:
    """PyMC's Interpolated has a spline of straight pieces that is zero beyond its knots."""
    spline = node.op.spline
    knots = spline.get_knots()
    heights = spline.get_coeffs()
    if len(knots) != len(heights) or spline.ext != 1:
        lacking()
    x = x[..., None]
    ends = np.append(knots[1:-1], np.nextafter(knots[-1], np.inf))
    lines = heights[:-1] + (x - knots[:-1]) * (np.diff(heights) / np.diff(knots))
    return np.sum(np.where((x >= knots[:-1]) & (x < ends), lines, 0.0), -1)  # np.interp's trace would lose thin tails


def _dot(node: Any, a: Any, b: Any) -> Any:
    return linalg.matmul(a, b)


def _same(node: Any, x: Any, *others: Any) -> Any:
    return x


# These also serve a stack of matrices, and so a Blockwise of the operation.
ON_STACKS: dict[str, Rule] = {
    "Dot": _dot,
    "Cholesky": _cholesky,
    "SolveTriangular": _solving(lambda op, a, b: linalg.solve_triangular(a, b, 0, op.lower, op.unit_diagonal)),
    "CholeskySolve": _solving(lambda op, a, b: linalg.cho_solve((a, op.lower), b)),
    "Solve": _solving(_solve),
    "MatrixInverse": lambda node, a: linalg.inverse(a),
    "Det": lambda node, a: np.linalg.det(a),
    "SLogDet": lambda node, a: list(linalg.slogdet(a)),
    "LogDet": lambda node, a: linalg.slogdet(a).logabsdet,
    "PosDefMatrix": lambda node, a: holds_everywhere(linalg.cholesky(a, upper=True).diagonal(0, -2, -1) > 0, -1),
}

RULES: dict[str, Rule] = {
    **ON_STACKS,
    **dict.fromkeys(
        ["DimShuffle", "Reshape", "JoinDims", "SplitDims", "Split", "Repeat", "ExtractDiag"], _moving(slice(1))
    ),
    **dict.fromkeys(["Subtensor", "AdvancedSubtensor1", "AdvancedSubtensor"], _take),
    **dict.fromkeys(["FillDiagonal", "FillDiagonalOffset"], _moving(slice(2))),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor1", "AdvancedIncSubtensor"], _set_or_add),
    **dict.fromkeys(["TypeCastingOp", "DeepCopyOp", "SpecifyShape", "CpuContiguous", "Print"], _same),
    **dict.fromkeys(["ScalarFromTensor", "TensorFromScalar"], _same),
    **dict.fromkeys(["StructuredDot", "BatchedDot"], _dot),
    "Shape": lambda node, x: np.array(x.shape, np.int64),
    "Shape_i": lambda node, x: np.array(x.shape[node.op.i]),
    "Alloc": lambda node, x, *shape: np.broadcast_to(x, tuple(map(int, shape))),
    "MakeVector": lambda node, *entries: traced(list(entries)),
    "Join": lambda node, axis, *arrays: np.concatenate(list(map(traced, arrays)), int(axis)),
    "BlockDiagonal": lambda node, *blocks: linalg.block_diag(*blocks),
    "Elemwise": lambda node, *values: scalar_function(node.op.scalar_op, node.outputs[0].dtype, *values),
    "ScalarOp": lambda node, *values: scalar_function(node.op, node.outputs[0].dtype, *values),
    "CAReduce": _reduce,
    "CumOp": lambda node, x: (np.cumsum if node.op.mode == "add" else np.cumprod)(x, node.op.axis),
    "Softmax": lambda node, x: reductions.softmax(x, node.op.axis),
    "LogSoftmax": lambda node, x: reductions.log_softmax(x, node.op.axis),
    "SplineWrapper": _spline,
    "SearchsortedOp": _search,
    "SortOp": lambda node, x, axis: np.sort(x, int(axis)),
    "Convolve1d": lambda node, a, b, is_full: np.convolve(a, b, "full" if is_full else "valid"),
}
