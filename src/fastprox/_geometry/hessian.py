"""Newton's systems for a sum of weighted rows, in memory that follows the rows' non-zeros."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastprox._geometry.operators import MOST_DENSE, Diagonal, Operator, Sparse
from fastprox._validation import checks
from fastprox._validation.checks import Array

RIDGE = 1e-14  # of each diagonal entry, which keeps a singular matrix solvable
_LONG = 64  # a row whose outer product has this many entries per coordinate is kept as a vector
_MARGIN = 1e-10  # of the long rows' diagonal, added to the rest so that it can be solved without them


@dataclass(frozen=True, eq=False)
class Hessian:
    """main + long^T long, which is positive semi-definite. `long` has the rows that would fill a large matrix."""

    main: Operator
    long: Array

    @classmethod
    def of(cls, main: Operator) -> "Hessian":
        return cls(main, np.empty((0, main.shape[1])))

    def plus_rows(self, matrix: Operator, weight: Array) -> "Hessian":
        """With matrix^T diag(weight) matrix added."""
        count, dim = matrix.shape
        lengths = np.diff(matrix.array.indptr) if isinstance(matrix, Sparse) else np.full(count, dim)
        is_long = (lengths.astype(float) ** 2 > _LONG * dim) & (dim > MOST_DENSE)
        if 4 * is_long.sum() > dim:
            checks.fits_in_memory(f"the curvature of {is_long.sum()} dense rows", 4.0 * dim**2, "pass sparser rows")
            is_long[:] = False
        main = self.main if is_long.all() else self.main.plus(matrix.take(~is_long).own_gram(weight[~is_long]))
        if not is_long.any():
            return Hessian(main, self.long)
        return Hessian(main, np.vstack([self.long, matrix.take(is_long).toarray() * np.sqrt(weight[is_long, None])]))

    def rough(self) -> Operator:
        """As one matrix, in which the long rows count only on the diagonal."""
        return self.main.plus(Diagonal(np.sum(self.long**2, axis=0))) if len(self.long) else self.main

    def diagonal(self) -> Array:
        return self.main.diagonal() + np.sum(self.long**2, axis=0)

    def apply(self, x: Array) -> Array:
        return self.main.apply(x) + self.long @ x @ self.long

    def solver(self, gradient: Array) -> Callable[[Array], Array]:
        """By Woodbury's identity. Along a flat coordinate, the step for this gradient changes V by about one."""
        diagonal, own = self.diagonal(), self.main.diagonal()
        extra = np.where(own > 0, RIDGE * own, _MARGIN * diagonal)
        solve = _solver(self.main.plus(Diagonal(np.where(diagonal > 0, extra, np.maximum(gradient**2, 1e-200)))))
        if not len(self.long):
            return solve
        images = np.array([solve(row) for row in self.long])
        correction = np.linalg.pinv(np.eye(len(images)) + images @ self.long.T, hermitian=True) @ images
        return lambda b: solve(b) - (images @ b) @ correction


def _solver(matrix: Operator) -> Callable[[Array], Array]:
    if isinstance(matrix, Diagonal):
        return matrix.solve
    from scipy import linalg

    from fastprox._geometry.cholesky import sparse_cholesky

    if isinstance(matrix, Sparse):
        return sparse_cholesky(matrix.array).solve
    unit = np.sqrt(matrix.diagonal())
    scaled = matrix.toarray() / unit / unit[:, None]
    try:
        solve = partial(linalg.cho_solve, linalg.cho_factor(scaled, check_finite=False), check_finite=False)
    except linalg.LinAlgError:  # rounding made it indefinite
        values, vectors = np.linalg.eigh(scaled)
        solve = partial(np.matmul, vectors / np.maximum(abs(values), RIDGE) @ vectors.T)
    return lambda b: solve(b / unit) / unit
