"""The Krylov helpers against matrices whose eigenvectors are known."""

import numpy as np
import pytest

from fastprox._numerics.krylov import conjugate_gradients, lanczos, softest_direction

DIM = 60
AXES = np.linalg.qr(np.random.default_rng(0).standard_normal((DIM, DIM)))[0]
VALUES = np.append(1e-4, np.linspace(1, 2, DIM - 1))
MATRIX = AXES * VALUES @ AXES.T


@pytest.mark.parametrize("size", [1e-150, 1, 1e150])
def test_lanczos_steps_find_an_eigenvalue_that_stands_apart(size):
    basis, projected = lanczos(lambda block: size * block @ MATRIX, (4, DIM), 8)
    values, vectors = np.linalg.eigh(projected / size)
    assert values[0] == pytest.approx(VALUES[0], rel=1e-3)
    assert abs(vectors[:, 0] @ basis @ AXES[:, 0]) == pytest.approx(1)


def test_lanczos_steps_go_on_past_an_invariant_subspace_of_each_matrix():
    multiples = np.array([0, 1, 1e30])[:, None, None]
    basis, projected = lanczos(lambda block: multiples * block, (3, 1, 5), 5)
    assert np.allclose(basis @ basis.mT, np.eye(5))
    assert np.allclose(projected / multiples.clip(1), np.sign(multiples) * np.eye(5))


def test_lanczos_steps_end_at_a_product_that_is_not_finite():
    basis, projected = lanczos(lambda block: block * np.inf, (2, DIM), 5)
    assert len(basis) == 2 and not np.isfinite(projected).any()


def test_the_softest_direction_does_not_depend_on_units():
    unit = np.logspace(-50, 50, DIM)
    direction, value = softest_direction(lambda b: np.linalg.solve(MATRIX, b / unit) / unit, unit, 3)
    assert value == pytest.approx(VALUES[0])
    assert abs(direction * unit @ AXES[:, 0]) == pytest.approx(1)


def test_conjugate_gradients_solve_each_column():
    solution = np.column_stack([np.zeros(DIM), np.arange(DIM)])
    assert np.allclose(conjugate_gradients(MATRIX.__matmul__, np.copy, MATRIX @ solution), solution, atol=1e-2)
