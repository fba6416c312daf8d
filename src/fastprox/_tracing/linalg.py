"""Products of vectors and matrices, and `np.linalg`'s and `scipy.linalg`'s factorisations and solves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastprox._tracing import matrices
from fastprox._tracing.array import GRAPH, Traced, depends_on_input, handles, holds_truth_values, numbers, plain, traced
from fastprox._tracing.errors import check_entries, check_size, refuse
from fastprox._tracing.reductions import pairwise, scatter, total

MOST_ORDER = 1000  # of a traced matrix that is factorised; one gradient then takes about a second
_SPARSE = 0.08  # a constant matrix with a smaller share of entries that are not zero is faster as a sparse one
_SHORT = 3  # sums of this many products are written out


def _operand(value: Any) -> Any:
    """A traced array of numbers if it depends on the input, and otherwise a plain or a sparse one."""
    if hasattr(value, "tocoo"):
        return value
    if depends_on_input(value):
        return Traced(traced(value).slots)
    return numbers(plain(value)).astype(float, copy=False)


def _handles_product(name: str, operands: slice = slice(2)) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `handles`. Where the operands are all truth values, NumPy's sum of their products is a logical or."""

    def register(product: Callable[..., Any]) -> Callable[..., Any]:
        @handles("numpy", name)
        @handles("numpy.linalg", name)
        def handler(*args: Any, **options: Any) -> Any:
            result = product(*args, **options)
            is_logical = len(args) > 1 and all(map(holds_truth_values, args[operands]))
            return result.astype(bool) if is_logical else result

        return product

    return register


@_handles_product("matmul")
def matmul(a: Any, b: Any) -> Any:
    a, b = _operand(a), _operand(b)
    if not (isinstance(a, Traced) or isinstance(b, Traced)):
        return traced(a @ b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not match")
    if a.ndim == 1 and b.ndim == 1:
        return total(a * b)
    if b.ndim == 1:
        return matmul(a, b.reshape(-1, 1))[..., 0]
    if a.ndim == 1:
        return matmul(a.reshape(1, -1), b)[..., 0, :]
    if b.ndim == 2:
        rows = a if a.ndim == 2 else a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return _product(rows, b).reshape(*a.shape[:-1], b.shape[1])
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if math.prod(batch) > a.shape[-1]:
        return _summed_products(a, b)
    return _each(_product, a, b)


def _product(a: Any, b: Any) -> Traced:
    """Of two matrices, of which at least one is traced."""
    n, k = a.shape
    m = b.shape[1]
    check_entries(n * m)
    if not n * k * m:
        return traced(np.zeros((n, m)))
    if not isinstance(b, Traced):
        return _product(b.T, a.T).T
    if isinstance(a, Traced):
        is_small = k <= _SHORT or n * m == 1
        return _summed_products(a, b) if is_small else Traced(matrices.product(GRAPH.get(), a.slots, b.slots))
    if not isinstance(a, np.ndarray):
        entries = a.tocoo()
        return sparse_product(entries.row, entries.col, entries.data, n, b)
    if np.count_nonzero(a) < _SPARSE * a.size:
        rows, columns = a.nonzero()
        return sparse_product(rows, columns, a[rows, columns], n, b)
    # A row of NaN, which `where` may drop later, would spoil the sum over rows that is this product's adjoint.
    if k == 1 or m > max(k, n) or not np.isfinite(a).all():
        return _summed_products(a, b)
    return Traced(np.column_stack([matrices.matvec(a, column.node()).slots(n) for column in b.T]))


def _summed_products(a: Any, b: Any) -> Traced:
    k = a.shape[-1]
    if k > max(a.size, b.size) // k:
        return total(a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :], -1)
    return sum((a[..., :, j, None] * b[..., None, j, :] for j in range(1, k)), a[..., :, :1] * b[..., :1, :])


def sparse_product(rows: Any, columns: Any, entries: Any, n: int, b: Any) -> Traced:
    """The entries are taken a diagonal at a time, so that consecutive ones seldom add to the same row or column."""
    order = np.argsort(columns.astype(np.int64) - rows, kind="stable")
    m = b.shape[1]
    places = rows[order, None].astype(np.int64) * m + np.arange(m)
    return scatter(entries[order, None] * b[columns[order]], places, n * m).reshape(n, m)


def _each(function: Callable[..., Any], *stacks: Any) -> Any:
    """A function of matrices, on each of a stack of them."""
    batch = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
    if not batch:
        return function(*stacks)
    stacks = tuple(np.broadcast_to(stack, batch + stack.shape[-2:]) for stack in stacks)
    results = traced([function(*(stack[at] for stack in stacks)) for at in np.ndindex(batch)])
    return results.reshape(batch + results.shape[1:])


@_handles_product("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _operand(a), _operand(b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    count = len(ours)
    a = np.moveaxis(a, list(ours), range(-count, 0))
    b = np.moveaxis(b, list(theirs), range(count))
    if a.shape[a.ndim - count :] != b.shape[:count]:
        raise ValueError("tensordot: the summed axes differ in length")
    left = a.shape[: a.ndim - count]
    right = b.shape[count:]
    k = math.prod(b.shape[:count])
    return matmul(a.reshape(math.prod(left), k), b.reshape(k, math.prod(right))).reshape(left + right)


@_handles_product("dot")
def _dot(a: Any, b: Any) -> Any:
    a, b = _operand(a), _operand(b)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@_handles_product("einsum", slice(1, None))
def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Any:
    """The operands are multiplied from left to right, and each index is summed as soon as nothing later has it."""
    if not isinstance(subscripts, str):
        refuse("np.einsum has a trace only with a string of subscripts.")
    arrays = [_operand(each) for each in operands]
    inputs, output = _subscripts(subscripts, [array.ndim for array in arrays])
    result, labels = _diagonals(arrays[0], inputs[0])
    for at in range(1, len(arrays)):
        kept = "".join(inputs[at + 1 :]) + output
        result, labels = _contracted(result, labels, *_diagonals(arrays[at], inputs[at]), kept)
    result, labels = _summed_except(result, labels, output)
    return result.transpose([labels.index(label) for label in output])


def _subscripts(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """Each operand's labels and the result's, with digits in place of an ellipsis."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    hidden = [rank - len(each) + 3 if "..." in each else 0 for each, rank in zip(inputs, ranks, strict=True)]
    digits = "0123456789"[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    inputs = [each.replace("...", digits[len(digits) - count :]) for each, count in zip(inputs, hidden, strict=True)]
    return inputs, output.replace("...", digits)


def _diagonals(array: Any, labels: str) -> tuple[Any, str]:
    for label in labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            last = labels.rindex(label)
            array = array.diagonal(0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return array, labels


def _summed_except(array: Any, labels: str, kept: str) -> tuple[Any, str]:
    axes = tuple(at for at, label in enumerate(labels) if label not in kept)
    return array.sum(axes) if axes else array, "".join(label for label in labels if label in kept)


def _contracted(a: Any, ours: str, b: Any, theirs: str, kept: str) -> tuple[Any, str]:
    a, ours = _summed_except(a, ours, theirs + kept)
    b, theirs = _summed_except(b, theirs, ours + kept)
    shared = [label for label in ours if label in theirs]
    axes = [ours.index(label) for label in shared], [theirs.index(label) for label in shared]
    left = "".join(label for label in ours if label not in theirs)
    right = "".join(label for label in theirs if label not in ours)
    if not set(shared) & set(kept) and all(a.shape[i] == b.shape[j] for i, j in zip(*axes, strict=True)):
        return tensordot(a, b, axes), left + right
    labels = ours + right
    b = b.transpose([theirs.index(label) for label in labels if label in theirs])
    b = np.expand_dims(b, [at for at, label in enumerate(labels) if label not in theirs])
    return _summed_except(a.reshape(a.shape + (1,) * len(right)) * b, labels, kept)


@_handles_product("kron")
def _kron(a: Any, b: Any) -> Traced:
    a, b = traced(a), traced(b)
    check_entries(a.size * b.size)
    return Traced(np.kron(a.slots, np.ones_like(b.slots))) * Traced(np.kron(np.ones_like(a.slots), b.slots))


@_handles_product("convolve")
def _convolve(a: Any, v: Any, mode: str = "full") -> Traced:
    longer, shorter = sorted([_operand(a), _operand(v)], key=len, reverse=True)
    reach = len(shorter) - 1
    padding: Any = {"full": reach, "same": ((reach + 1) // 2, reach // 2), "valid": 0}[mode]
    return matmul(np.lib.stride_tricks.sliding_window_view(np.pad(longer, padding), len(shorter)), shorter[::-1])


@_handles_product("correlate")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    return _convolve(a, v[::-1], mode) if len(a) >= len(v) else _convolve(v, a[::-1], mode)[::-1]


@handles("numpy", "cov")
def _cov(m: Any, *, rowvar: bool = True, ddof: int = 1) -> Any:
    rows = np.atleast_2d(traced(m) if rowvar else traced(m).T)
    rows = rows - rows.mean(1, keepdims=True)
    return (rows @ rows.T).squeeze() / (rows.shape[1] - ddof)


@handles("numpy", "cross")
def _cross(a: Any, b: Any) -> Traced:
    a, b = traced(a), traced(b)
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


@handles("scipy.spatial.distance", "cdist")
def _cdist(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        refuse(f"The metric {metric!r} has no trace. Write the distance out with NumPy.")
    gaps = traced(XA)[:, None] - traced(XB)
    sums = total(abs(gaps) if metric == "cityblock" else gaps * gaps, -1)
    return np.sqrt(sums) if metric == "euclidean" else sums


@handles("scipy.spatial.distance", "pdist")
def _pdist(X: Any, metric: str = "euclidean") -> Traced:
    return _cdist(X, X, metric)[np.triu_indices(len(X), 1)]


@handles("scipy.linalg", "toeplitz")
def _toeplitz(c: Any, r: Any = None) -> Traced:
    column = traced(c)
    row = traced(c if r is None else r)
    return np.concatenate([row[:0:-1], column])[np.subtract.outer(range(len(column)), range(len(row))) + len(row) - 1]


@handles("scipy.linalg", "block_diag")
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(traced(each).copy()) for each in arrs]
    return np.block([[a if a is b else np.zeros((len(a), b.shape[1])) for b in blocks] for a in blocks])


_handles_product("inner")(lambda a, b: tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0))
_handles_product("vdot")(lambda a, b: total(traced(a).ravel() * traced(b).ravel()))
handles("numpy", "outer")(lambda a, b: traced(a).reshape(-1, 1) * traced(b).ravel())
_handles_product("vecdot")(lambda a, b, axis=-1: total(traced(a) * b, axis))
_handles_product("matvec")(lambda a, b: matmul(a, traced(b)[..., None])[..., 0])
_handles_product("vecmat")(lambda a, b: matmul(traced(a)[..., None, :], b)[..., 0, :])
handles("numpy", "trace")(lambda a, *args, **options: total(traced(a).diagonal(*args, **options), -1))


@handles("numpy.linalg", "multi_dot")
def _multi_dot(arrays: Any) -> Any:
    return arrays[0] @ _multi_dot(arrays[1:]) if len(arrays) > 1 else traced(arrays[0])


@handles("numpy.linalg", "matrix_power")
def _matrix_power(a: Any, n: int) -> Any:
    if n <= 1:
        return a if n == 1 else _matrix_power(inverse(a), -n) if n else 0 * a + np.eye(a.shape[-1])
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@handles("numpy.linalg", "norm")
@handles("scipy.linalg", "norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = traced(x)
    is_of_vectors = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if is_of_vectors else "fro"):
        return np.sqrt(total(x * x, axis, keepdims=keepdims))
    if not is_of_vectors or ord == 0:
        refuse(f"np.linalg.norm has no trace here with ord={ord!r}. Write it with np.sum or np.max.")
    if abs(ord) == np.inf:
        return pairwise("maximum" if ord > 0 else "minimum", abs(x), axis, keepdims=keepdims)
    return total(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _square(a: Any) -> Traced:
    a = traced(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not a.size:
        raise np.linalg.LinAlgError(f"expected a square matrix, not shape {a.shape}")
    check_size("rows in a matrix that it factorises", a.shape[-1], MOST_ORDER)
    return a


@handles("numpy.linalg", "cholesky")
def cholesky(a: Any, *, upper: bool = False) -> Traced:
    if upper:
        return cholesky(traced(a).mT).mT
    if not depends_on_input(a):
        return traced(np.linalg.cholesky(plain(a)))
    return np.tril(_each(lambda matrix: Traced(matrices.cholesky(GRAPH.get(), matrix.slots)), _square(a)))


def _solved(solver: Callable[..., Any], a: Any, b: Any) -> Traced:
    """With a constant matrix, a product with its inverse is as accurate as a sampler needs, and much faster."""
    b = traced(b)
    if b.ndim == 1:
        return _solved(solver, a, b[:, None])[..., 0]
    if b.ndim > 2 and math.prod(np.shape(a)[:-2]) == 1:  # one matrix serves the stack, so it is one system
        sides = np.moveaxis(b, -2, 0)
        solved = _solved(solver, np.reshape(a, np.shape(a)[-2:]), sides.reshape(len(sides), math.prod(sides.shape[1:])))
        return np.moveaxis(solved.reshape(sides.shape), 0, -2)[(None,) * (np.ndim(a) - b.ndim)]
    if not depends_on_input(a):
        return matmul(np.linalg.inv(plain(a)), b)
    if b.shape[-2] != _square(a).shape[-1]:
        raise ValueError(f"solve: the shapes {traced(a).shape} and {b.shape} do not match")
    return _each(lambda matrix, sides: Traced(solver(GRAPH.get(), matrix.slots, sides.slots)), _square(a), b)


@handles("numpy.linalg", "solve")
def solve(a: Any, b: Any) -> Traced:
    """A matrix that is triangular by construction, such as a Cholesky factor, needs no elimination."""
    if depends_on_input(a):
        is_zero = _square(a).slots == traced(0.0).slots
        above = ~np.tri(is_zero.shape[-1], dtype=bool)
        if is_zero[..., above].all() or is_zero[..., above.T].all():
            return solve_triangular(a, b, lower=is_zero[..., above].all())
    return _solved(lambda *system: matrices.solve(*system)[0], a, b)


@handles("scipy.linalg", "solve_triangular")
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, **hints: Any
) -> Traced:
    a = (np.tril if lower else np.triu)(_operand(a))
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1.0, a)
    if trans not in (0, "N"):
        return solve_triangular(a.swapaxes(-1, -2), b, lower=not lower)
    return _solved(matrices.solve_lower if lower else matrices.solve_upper, a, b)


@handles("numpy.linalg", "inv")
@handles("scipy.linalg", "inv")
def inverse(a: Any, **hints: Any) -> Traced:
    return solve(a, np.eye(_square(a).shape[-1]))


class _LogDeterminant(NamedTuple):
    sign: Traced
    logabsdet: Traced


@handles("numpy.linalg", "slogdet")
def slogdet(a: Any) -> _LogDeterminant:
    pairs = _each(lambda matrix: Traced(matrices.solve(GRAPH.get(), matrix.slots, matrix.slots[:, :0])[1]), _square(a))
    return _LogDeterminant(pairs[..., 1], pairs[..., 0])


@handles("numpy.linalg", "det")
@handles("scipy.linalg", "det")
def _det(a: Any, **hints: Any) -> Traced:
    sign, log_size = slogdet(a)
    return sign * np.exp(log_size)


@handles("scipy.linalg", "cho_solve")
def cho_solve(c_and_lower: Any, b: Any, **hints: Any) -> Traced:
    factor, lower = c_and_lower
    half = solve_triangular(factor, b, int(not lower), lower)
    return solve_triangular(factor, half, int(lower), lower)


handles("scipy.linalg", "cholesky")(lambda a, lower=False, **hints: cholesky(a, upper=not lower))
handles("scipy.linalg", "cho_factor")(lambda a, lower=False, **hints: (cholesky(a, upper=not lower), lower))


@handles("scipy.linalg", "solve")
def _scipy_solve(a: Any, b: Any, lower: bool = False, *, assume_a: str | None = None, check_finite: bool = True) -> Any:
    """Told that the matrix is symmetric, SciPy reads one triangle. Told that it is definite, it refuses others."""
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(traced(a), upper=not lower), lower), b)
    if assume_a in ("sym", "symmetric"):
        half = traced(a) if lower else traced(a).mT
        return solve(np.where(np.tri(half.shape[-1], dtype=bool), half, half.mT), b)
    if assume_a not in (None, "gen", "general"):
        refuse(f"scipy.linalg.solve has no trace with assume_a={assume_a!r}. Leave that out.")
    return solve(a, b)
