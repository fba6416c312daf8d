"""Newton's systems for a sum of weighted rows, in memory that follows the rows' non-zeros."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fastprox._numerics.krylov import softest_direction
from fastprox._numerics.limits import EIGEN_LIMIT, ENTRY_LIMIT
from fastprox._numerics.operators import RIDGE, Diagonal, Factored, Operator, Solver
from fastprox._validation import checks
from fastprox._validation.checks import Array

_LONG = 64  # a row whose outer product has this many entries per coordinate is kept as a vector
_MARGIN = 1e-10  # of the long rows' diagonal, added to the rest so that it can be solved without them
_LEAST_EIGENVALUE = 1e-11  # on a unit diagonal; below it, the sum has kept under five digits of its softest direction


@dataclass(frozen=True, eq=False)
class Hessian:
    """main + long^T long, which is positive semi-definite. `long` has the rows that would fill a large matrix.

    It is also `base` plus M^T diag(weight) M for each pair in `rows`. A narrow range or a precise observation
    makes that sum lose the soft directions to rounding, and then the rows themselves are factored.
    """

    main: Operator
    long: Array
    base: Operator
    rows: tuple[tuple[Operator, Array], ...] = ()

    @classmethod
    def of(cls, main: Operator) -> "Hessian":
        return cls(main, np.empty((0, main.shape[1])), main)

    def plus_rows(self, matrix: Operator, weight: Array) -> "Hessian":
        """With matrix^T diag(weight) matrix added."""
        dim = matrix.shape[1]
        rows = (*self.rows, (matrix, weight))
        if dim <= EIGEN_LIMIT and len(weight):
            return Hessian(self.main.plus(matrix.own_gram(weight)), self.long, self.base, rows)
        is_long = matrix.row_entries.astype(float) ** 2 > _LONG * dim
        if 4 * is_long.sum() > dim:
            checks.fits_in_memory(f"the curvature of {is_long.sum()} dense rows", 4.0 * dim**2, "pass sparser rows")
            is_long[:] = False
        main = self.main if is_long.all() else self.main.plus(matrix.take(~is_long).own_gram(weight[~is_long]))
        long = self.long
        if is_long.any():
            long = np.vstack([long, matrix.take(is_long).toarray() * np.sqrt(weight[is_long, None])])
        return Hessian(main, long, self.base, rows)

    def plus_diagonal(self, diagonal: Array) -> "Hessian":
        if not diagonal.any():
            return self
        return replace(self, main=self.main.plus(Diagonal(diagonal)), base=self.base.plus(Diagonal(diagonal)))

    def rough(self) -> Operator:
        """As one matrix, in which the long rows count only on the diagonal."""
        if len(self.long):
            return self.main.plus(Diagonal(np.sum(self.long**2, axis=0)))
        return self.main if self._factor is None else Factored(self.main.toarray(), self._factor)

    @cached_property
    def diagonal(self) -> Array:
        return self.main.diagonal() + (self.long**2).sum(axis=0)

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether rounding takes the soft directions from the sum, so that its rows were factored."""
        return self._factor is not None

    def bend(self, direction: Array) -> float:
        """The curvature along a direction. Where rounding hides it, the ridge that an unfactored sum would have."""
        ridge = RIDGE * float(direction**2 @ self.diagonal)
        if self._factor is not None:
            found = float(np.sum((self._factor @ direction) ** 2))
            return found if found > 4 * RIDGE * ridge else ridge
        own = direction @ self.main.apply(direction) + ((self.long @ direction) ** 2).sum()
        return float(own + ridge)

    @cached_property
    def solve(self) -> Solver:
        """Multiplies by the inverse, in which the long rows enter by Woodbury's identity."""
        if self._factor is not None:
            from scipy.linalg import cho_solve

            return partial(cho_solve, (self._factor, False), check_finite=False)
        solve = self._main_solver
        if not len(self.long):
            return solve
        images = np.array([solve(row) for row in self.long])
        correction = np.linalg.pinv(np.eye(len(images)) + images @ self.long.T, hermitian=True) @ images
        return lambda b: solve(b) - (images @ b) @ correction

    @cached_property
    def _main_solver(self) -> Solver:
        diagonal = self.diagonal
        own = self.main.diagonal()
        extra = np.where(own > 0, RIDGE * own, _MARGIN * diagonal)
        return self.main.plus(Diagonal(np.where(diagonal > 0, extra, 1))).solver()

    @cached_property
    def _factor(self) -> Array | None:
        """A triangle R whose R^T R is the whole, if `main` is too ill-conditioned to use and R is affordable."""
        dim = self.main.shape[1]
        count = sum(len(weight) for _, weight in self.rows)
        if not count or dim > EIGEN_LIMIT or count * dim > ENTRY_LIMIT:
            return None
        diagonal = self.diagonal
        if not (np.isfinite(diagonal).all() and (diagonal > 0).all() and self.base.diagonal().min() >= 0):
            return None
        if softest_direction(self._main_solver, np.sqrt(diagonal), 1)[1] > _LEAST_EIGENVALUE:
            return None
        parts = [matrix.toarray() * np.sqrt(weight[:, None]) for matrix, weight in self.rows]
        # A root has twice the digits, so its ridge can be the square of the usual one.
        parts.append(self.base.plus(Diagonal(RIDGE**2 * diagonal)).root())
        return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))
