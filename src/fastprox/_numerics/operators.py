"""Matrices that know their structure: designs, precisions, preconditioners and the rows of constraints."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from fastprox._native import linear
from fastprox._native.threads import parallel_map, serial_blas, thread_count
from fastprox._numerics.limits import EIGEN_LIMIT
from fastprox._numerics.sparse_rows import csr_from_dense
from fastprox._validation.checks import Array

Solver = Callable[[Array], Array]

RIDGE = 1e-14  # of each diagonal entry, which keeps a singular matrix solvable
_SPARSE_SHARE = 0.125  # of entries, below which a sparse product beats a dense one
_MOST_HELD = 2**22  # entries of the partial sums that wait to be added
_CHUNK = 2**18  # entries per temporary: 2 MB stays in the second-level cache


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """A matrix M, stored in `array`. Vectors are the rows of any array that a method takes.

    The methods here work for every structure, and a subclass replaces those that it can do more cheaply.
    """

    array: Any
    is_dense: ClassVar[bool] = False  # it stores every entry
    is_diagonal: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[-1]

    @property
    def entries(self) -> int:
        """How many numbers a product reads."""
        return int(self.array.size)

    @property
    def row_entries(self) -> Any:
        """How many numbers each row stores."""
        return np.full(self.shape[0], self.shape[1])

    @property
    def column_entries(self) -> Any:
        """How many numbers each column stores."""
        return np.full(self.shape[1], self.shape[0])

    @property
    def is_large(self) -> bool:
        """Whether it is sparse, and must never be made dense."""
        return False

    @abstractmethod
    def compile(self, offset: Array) -> linear.Linear:
        """The map from u to offset + M u, on blocks of chains."""

    def toarray(self) -> Array:
        return self.adjoint(np.eye(self.shape[0]))

    def tocsr(self) -> Any:
        return csr_from_dense(self.toarray())

    def apply(self, x: Array) -> Array:
        """M x."""
        return x @ self.array.T

    def apply_by_row(self, x: Array) -> Array:
        """M x without BLAS, whose bits in one row depend on how many rows there are."""
        return np.einsum("...j,kj->...k", x, self.toarray())

    def adjoint(self, x: Array) -> Array:
        """M^T x."""
        return x @ self.array

    def after(self, other: "Operator") -> "Operator":
        """The product of M and `other`."""
        return Dense(np.ascontiguousarray(other.adjoint(self.toarray())))

    def take(self, rows: Any) -> "Operator":
        """The rows that a boolean mask marks."""
        if rows.all():
            return self
        picks = np.zeros((rows.sum(), len(rows)))
        picks[np.arange(len(picks)), rows] = 1
        return Dense(self.adjoint(picks))

    def take_columns(self, columns: Any) -> "Operator":
        return Dense(self.toarray()[:, columns])

    def with_column(self, column: Array) -> "Operator":
        return Dense(np.column_stack([self.toarray(), column]))

    def columns(self) -> Iterable[tuple[Any, Array]]:
        """For each column, an index of the rows that it stores, and its values there. The other rows hold zero."""
        return ((slice(None), column) for column in self.toarray().T)

    def nonzero_rows(self) -> Any:
        matrix = self.toarray()
        found = matrix[:, 0] != 0  # the first column seldom leaves many rows in doubt
        doubtful = np.flatnonzero(~found)
        for part in chunks(matrix[: len(doubtful)]):
            found[doubtful[part]] = matrix[doubtful[part]].any(axis=1)
        return found

    def row_gram(self) -> "Operator":
        """M M^T."""
        matrix = self.toarray()
        return Dense(matrix @ matrix.T)

    @cached_property
    def row_norms(self) -> Array:
        return np.sqrt(np.square(self.toarray()).sum(axis=1))

    def gram(self, weight: Array) -> "Dense":
        """M^T diag(weight) M, without a temporary the size of M."""
        matrix = self.toarray()

        def of_rows(part: slice) -> Array:
            scaled = matrix[part] * np.sqrt(weight[part, None])
            return scaled.T @ scaled

        parts = chunks(matrix, 1)
        if len(parts) == 1:
            with serial_blas():
                return Dense(of_rows(parts[0]))
        total = np.zeros((self.shape[1],) * 2)
        at_once = max(thread_count(None), _MOST_HELD // max(total.size, 1))
        for first in range(0, len(parts), at_once):
            total = sum(parallel_map(of_rows, parts[first : first + at_once], None), total)
        return Dense(total)

    def own_gram(self, weight: Array) -> "Operator":
        """The same product, but sparse if M is."""
        return self.gram(weight)

    def gram_diagonal(self, weight: Array) -> "Diagonal":
        return Diagonal(np.einsum("i,ij,ij->j", weight, self.toarray(), self.toarray()))

    # The rest are for square matrices.

    def diagonal(self) -> Array:
        return self.toarray().diagonal()

    def finite(self) -> "Operator":
        """With NaN as zero, and infinity as the largest number."""
        return self if np.isfinite(self.array).all() else replace(self, array=np.nan_to_num(self.array))

    def simplified(self) -> "Operator":
        """A `Diagonal`, if that is all there is."""
        diagonal = self.diagonal()
        return Diagonal(diagonal.copy()) if np.count_nonzero(self.toarray()) == np.count_nonzero(diagonal) else self

    def plus(self, other: "Operator") -> "Operator":
        return Dense(self.toarray() + other.toarray())

    def congruent(self, other: "Operator") -> "Operator":
        """A^T M A for a symmetric M: a precision in the coordinates u of x = A u."""
        product = other.adjoint(self.after(other).toarray().T)
        return Dense(np.ascontiguousarray(product + product.T) / 2)

    def eigenvalues(self) -> Any:
        """Of a symmetric M."""
        return np.linalg.eigvalsh(self.toarray())

    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.toarray())[1])

    def root(self) -> Array:
        """Rows F with F^T F = M, up to a ridge, for a positive semi-definite M."""
        unit, values, vectors = self._scaled_eigen()
        return np.sqrt(values.clip(RIDGE))[:, None] * vectors.T * unit

    def whitener(self) -> "Operator":
        """A map A with A^T M A near the identity, for a precision M."""
        if self.is_large:
            return Diagonal(self.diagonal()).whitener()
        unit, values, vectors = self._scaled_eigen()
        return Dense(vectors / np.sqrt(values.clip(1e-15)) / unit[:, None])

    def _scaled_eigen(self) -> tuple[Array, Array, Array]:
        """The roots of the diagonal, and the eigenvalues and vectors on a unit diagonal, where rounding hurts least."""
        unit = np.sqrt(self.diagonal())
        values, vectors = np.linalg.eigh(self.toarray() / unit / unit[:, None])
        return unit, values, vectors

    def solver(self) -> Solver:
        """Factor a positive definite M once, to solve many times for a vector, or for each column of a matrix."""
        from scipy.linalg.lapack import dpotrf, dpotrs

        unit = np.sqrt(self.diagonal())
        factor, failure = dpotrf(self.toarray() / unit / unit[:, None], clean=False)
        if not failure:
            return lambda b: (dpotrs(factor, (b.T / unit).T)[0].T / unit).T
        _, values, vectors = self._scaled_eigen()  # rounding made it indefinite
        inverse = vectors / np.maximum(abs(values), RIDGE) @ vectors.T
        return lambda b: ((inverse @ (b.T / unit).T).T / unit).T

    def solve_among(self, free: Any, b: Array) -> Any:
        """Solve with the marked rows and columns of a positive definite M, whatever their units."""
        unit = np.sqrt(self.diagonal()[free])
        matrix = self.toarray() if free.all() else self.toarray()[np.ix_(free, free)]
        return np.linalg.solve(matrix / unit / unit[:, None], b / unit) / unit

    def solve(self, x: Array) -> Array:
        """M^-1 x, by row."""
        return Dense(self._inverse).apply_by_row(x)

    @cached_property
    def _inverse(self) -> Array:
        return np.asarray(np.linalg.inv(self.toarray() / self.row_norms[:, None]) / self.row_norms, float)

    @cached_property
    def singular_range(self) -> tuple[float, float]:
        """A lower and an upper bound on the singular values."""
        values = np.linalg.svd(self.toarray(), compute_uv=False)
        return float(values.min()), float(values.max())

    def diagonal_in(self, rows: Any) -> Array | None:
        """The diagonal (1 in unmarked rows), if it is positive and is all that the marked rows hold."""
        block = self.take(rows).toarray()
        diagonal = np.ones(len(rows))
        diagonal[rows] = block[np.arange(len(block)), rows]
        return diagonal if np.count_nonzero(block) == len(block) and (diagonal > 0).all() else None


class Diagonal(Operator):
    """`array` is the diagonal."""

    is_diagonal = True

    def compile(self, offset: Array) -> linear.Linear:
        return linear.Diagonal(offset, self.array)

    def toarray(self) -> Array:
        matrix = np.zeros(self.shape)
        matrix.flat[:: len(matrix) + 1] = self.array
        return matrix

    def tocsr(self) -> Any:
        from scipy import sparse

        return sparse.diags_array(self.array, format="csr")

    def apply(self, x: Array) -> Array:
        return x * self.array

    adjoint = apply_by_row = apply

    def after(self, other: Operator) -> Operator:
        if isinstance(other, Diagonal):
            return Diagonal(self.array * other.array)
        if isinstance(other, Sparse):
            return operator_of(other.array * self.array[:, None])
        return Dense(self.array[:, None] * other.toarray())

    def take(self, rows: Any) -> Operator:
        return self if rows.all() else as_operator(self.tocsr()[rows])

    @cached_property
    def row_norms(self) -> Array:
        return abs(self.array)

    def diagonal(self) -> Array:
        return self.array

    eigenvalues = diagonal

    def simplified(self) -> Operator:
        return self

    def plus(self, other: Operator) -> Operator:
        return Diagonal(self.array + other.array) if isinstance(other, Diagonal) else other.plus(self)

    def congruent(self, other: Operator) -> Operator:
        if isinstance(other, Sparse):
            return other.own_gram(self.array)
        return Diagonal(self.array * other.array**2) if isinstance(other, Diagonal) else super().congruent(other)

    def log_determinant(self) -> float:
        return float(np.log(abs(self.array)).sum())

    def root(self) -> Array:
        return np.diag(np.sqrt(self.array))

    def whitener(self) -> Operator:
        return Diagonal(self.array**-0.5)

    def solver(self) -> Solver:
        return self.solve

    def solve_among(self, free: Any, b: Array) -> Array:
        return b / self.array[free]

    def solve(self, x: Array) -> Array:
        return x / self.array

    @cached_property
    def singular_range(self) -> tuple[float, float]:
        return float(self.row_norms.min()), float(self.row_norms.max())

    def diagonal_in(self, rows: Any) -> Array | None:
        return np.where(rows, self.array, 1)


class Dense(Operator):
    """`array` is a C-ordered matrix."""

    is_dense = True

    def compile(self, offset: Array) -> linear.Linear:
        return linear.Dense(offset, np.ascontiguousarray(self.array))

    def toarray(self) -> Array:
        return self.array

    def take(self, rows: Any) -> Operator:
        return self if rows.all() else Dense(self.array[rows])


@dataclass(frozen=True, eq=False)
class Factored(Dense):
    """`array` is factor^T factor, but so ill-conditioned that only `factor` still has its soft directions."""

    factor: Array

    def congruent(self, other: Operator) -> Operator:
        factor = other.adjoint(self.factor)
        return Factored(factor.T @ factor, factor)

    def eigenvalues(self) -> Any:
        return np.linalg.svd(self.factor, compute_uv=False)[::-1] ** 2

    def whitener(self) -> Operator:
        unit = np.sqrt(self.diagonal())
        _, roots, rows = np.linalg.svd(self.factor / unit)
        return Dense(np.ascontiguousarray(rows.T / roots / unit[:, None]))


class Sparse(Operator):
    """`array` is a `scipy.sparse.csr_array`, which is given the 64-bit indices that the kernels read."""

    def __init__(self, matrix: Any) -> None:
        matrix.indices = matrix.indices.astype(np.int64, copy=False)
        matrix.indptr = matrix.indptr.astype(np.int64, copy=False)
        super().__init__(matrix)

    def compile(self, offset: Array) -> linear.Linear:
        return linear.Sparse(offset, self.array)

    def toarray(self) -> Array:
        return self.array.toarray()

    def tocsr(self) -> Any:
        return self.array

    @property
    def row_entries(self) -> Any:
        return np.diff(self.array.indptr)

    @property
    def column_entries(self) -> Any:
        return np.bincount(self.array.indices, minlength=self.shape[1])

    def take(self, rows: Any) -> Operator:
        return Sparse(self.array[rows])

    def take_columns(self, columns: Any) -> Operator:
        return Sparse(self.array[:, columns])

    def with_column(self, column: Array) -> Operator:
        from scipy import sparse

        return Sparse(sparse.hstack([self.array, column[:, None]], "csr"))

    def columns(self) -> Iterable[tuple[Any, Array]]:
        matrix = self.array.tocsc()
        return ((matrix.indices[first:end], matrix.data[first:end]) for first, end in pairwise(matrix.indptr))

    def nonzero_rows(self) -> Any:
        return (self.array != 0).sum(axis=1) > 0

    def row_gram(self) -> Operator:
        return as_operator(self.array @ self.array.T)

    def gram(self, weight: Array) -> Dense:
        return Dense(np.ascontiguousarray((self.array.T @ self.array.multiply(weight[:, None])).toarray()))

    def gram_diagonal(self, weight: Array) -> Diagonal:
        return Diagonal(weight @ self.array.power(2))

    def own_gram(self, weight: Array) -> Operator:
        return as_operator(self.array.T @ (self.array * weight[:, None]))

    def apply_by_row(self, x: Array) -> Array:
        return np.ascontiguousarray(self.apply(x))

    def after(self, other: Operator) -> Operator:
        if isinstance(other, Diagonal | Sparse):
            return operator_of(self.array @ other.tocsr())
        return Dense(np.ascontiguousarray(self.array @ other.toarray()))

    @cached_property
    def row_norms(self) -> Array:
        return np.sqrt(self.array.power(2).sum(axis=1))

    def diagonal(self) -> Array:
        return self.array.diagonal()

    def finite(self) -> Operator:
        return self

    def simplified(self) -> Operator:
        diagonal = self.diagonal()
        return Diagonal(diagonal) if self.array.count_nonzero() == np.count_nonzero(diagonal) else self

    def plus(self, other: Operator) -> Operator:
        return operator_of(self.array + other.tocsr()) if isinstance(other, Diagonal | Sparse) else other.plus(self)

    def congruent(self, other: Operator) -> Operator:
        if not isinstance(other, Diagonal | Sparse):
            return super().congruent(other)
        product = other.tocsr().T @ self.array @ other.tocsr()
        return operator_of((product + product.T) / 2)

    @property
    def is_large(self) -> bool:
        return self.shape[1] > EIGEN_LIMIT

    def eigenvalues(self) -> Array:
        """For a large matrix, stand-ins: the diagonal, with estimates of the two extremes at its ends."""
        if not self.is_large:
            return super().eigenvalues()
        from fastprox._numerics.cholesky import least_eigenvalue

        values = np.sort(self.diagonal())
        values[0] = least_eigenvalue(self.array)
        values[-1] = abs(self.array).sum(axis=1).max()
        return values

    def solver(self) -> Solver:
        from fastprox._numerics.cholesky import sparse_cholesky

        return sparse_cholesky(self.array).solve

    def solve_among(self, free: Any, b: Array) -> Array:
        return self.take(free).take_columns(free).solver()(b)


@dataclass(frozen=True, eq=False)
class LowRank(Operator):
    """diag(array) (I + Q (stretch - I) Q^T), where Q, the `directions`, has orthonormal columns."""

    directions: Array
    stretch: Array

    def _left(self, stretch: Any) -> Array:
        return self.directions @ (stretch - np.eye(len(stretch)))

    @property
    def entries(self) -> int:
        return self.array.size + 2 * self.directions.size

    def compile(self, offset: Array) -> linear.Linear:
        return linear.LowRank(offset, self.array, self._left(self.stretch), self.directions)

    def apply(self, x: Array) -> Array:
        return self.array * (x + x @ self.directions @ self._left(self.stretch).T)

    def adjoint(self, x: Array) -> Array:
        return x * self.array + (x * self.array) @ self._left(self.stretch) @ self.directions.T

    @cached_property
    def row_norms(self) -> Array:
        across = np.maximum(1 - np.sum(self.directions**2, axis=1), 0)
        return self.array * np.sqrt(across + np.sum((self.directions @ self.stretch) ** 2, axis=1))

    def log_determinant(self) -> float:
        return float(np.log(self.array).sum() + np.linalg.slogdet(self.stretch)[1])

    def solve(self, x: Array) -> Array:
        along = np.einsum("...j,jk->...k", x / self.array, self.directions)
        return x / self.array + np.einsum("...j,kj->...k", along, self._inverse)

    @cached_property
    def _inverse(self) -> Array:
        return self._left(np.linalg.inv(self.stretch))

    @cached_property
    def singular_range(self) -> tuple[float, float]:
        inner = np.append(np.linalg.svd(self.stretch, compute_uv=False), 1)
        return float(self.array.min() * inner.min()), float(self.array.max() * inner.max())

    def diagonal_in(self, rows: Any) -> Array | None:
        return None if self.directions[rows].any() else np.where(rows, self.array, 1)


def operator_of(matrix: Any) -> Operator:
    """A NumPy or SciPy matrix, in the structure that it has."""
    return Dense(np.ascontiguousarray(matrix)) if isinstance(matrix, np.ndarray) else Sparse(matrix.tocsr())


def as_operator(matrix: Any) -> Operator:
    """A NumPy or SciPy matrix, in whichever structure multiplies faster."""
    is_dense = isinstance(matrix, np.ndarray)
    if (np.count_nonzero(matrix) if is_dense else matrix.nnz) > _SPARSE_SHARE * math.prod(matrix.shape):
        return operator_of(matrix if is_dense else matrix.toarray())
    return operator_of(Dense(matrix).tocsr() if is_dense else matrix)


def stacked(parts: list[Operator]) -> Operator:
    """Their rows, one under another."""
    if len(parts) == 1 and isinstance(parts[0], Dense | Sparse):
        return parts[0]
    if not any(isinstance(part, Diagonal | Sparse) for part in parts):
        return Dense(np.vstack([part.toarray() for part in parts]))
    from scipy import sparse

    return as_operator(sparse.vstack([part.tocsr() for part in parts], format="csr"))


def chunks(matrix: Array, tallness: int = 4) -> list[slice]:
    """Runs of rows: small enough for a temporary, and with at least `tallness` rows to a column."""
    rows = max(_CHUNK // matrix.shape[1], tallness * matrix.shape[1])
    return [slice(first, first + rows) for first in range(0, len(matrix), rows)]
