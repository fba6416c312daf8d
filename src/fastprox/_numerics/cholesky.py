"""Factors of a sparse positive definite matrix, whose memory follows its non-zeros and their fill."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from fastprox._numerics.krylov import softest_direction

_INVERSE_ITERATIONS = 30  # they cost less than the one more factorisation that a poor estimate takes


def sparse_cholesky(matrix: Any) -> Any:
    """SuperLU's factors with symmetric pivoting: `U` is diag(D) L^T, and D is positive if the matrix is definite."""
    return splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def definite_factors(matrix: Any, least_pivot: float = 0.0) -> Any:
    """`sparse_cholesky`, or None unless every pivot is above `least_pivot`."""
    try:
        factors = sparse_cholesky(matrix)
    except RuntimeError:  # a pivot is exactly zero
        return None
    is_symmetric = np.array_equal(factors.perm_r, factors.perm_c)
    return factors if is_symmetric and factors.U.diagonal().min() > least_pivot else None


def least_eigenvalue(matrix: Any) -> float:
    """A lower bound, within a factor of two if the matrix is definite.

    Inverse iteration gives a value that is too high. It is lowered until a factorisation proves the bound.
    """
    factors = definite_factors(matrix)
    if factors is None:
        return 0.0
    bound = 0.9 * softest_direction(factors.solve, np.ones(matrix.shape[0]), _INVERSE_ITERATIONS)[1]
    while definite_factors(matrix - bound * sparse.eye_array(matrix.shape[0])) is None:
        bound /= 2
    return bound
