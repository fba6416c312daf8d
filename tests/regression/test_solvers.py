"""The pilot's sums and solves for varying effects, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse

import fastprox as fp
from fastprox.regression.reparameterisation import least_squares, solvers

pytestmark = pytest.mark.simd
RNG = np.random.default_rng(0)
ROWS = 150
TABLE = pd.DataFrame(
    {name: RNG.integers(levels, size=ROWS) for name, levels in {"y": 3, "a": 6, "b": 9, "c": 40}.items()}
)
TABLE["x"] = RNG.normal(size=ROWS)
MODELS = {
    "crossed slopes": ("y ~ x + (1 | a) + (x | b) + (x || c)", "poisson"),
    "nested": ("y ~ 0 + (x | a) + (1 | a:b)", "poisson"),
    "two predictors and a curve": ("y ~ s(x) + (1 | a) + (x | b)", "categorical"),
}


def hessian_of(name):
    formula, family = MODELS[name]
    weights = 1.0 * (TABLE.b != 2)  # so one level has no row
    joint = fp.Regression(formula, TABLE, family=family, weights=weights)._joint
    x = 0.1 * np.random.default_rng(1).normal(size=joint.model.dim)
    return joint, least_squares.WeightedLeastSquares(joint).curvature(x[None])


@pytest.mark.parametrize("most_dense", [0, 1000])
@pytest.mark.parametrize("name", MODELS)
def test_the_effects_hessian_is_the_weighted_sum_over_rows(name, most_dense, monkeypatch):
    monkeypatch.setattr(least_squares, "_MOST_DENSE", most_dense)
    joint, hessian = hessian_of(name)
    moves = np.array([joint.products(unit) for unit in np.eye(joint.model.dim)[joint.model.population :]])
    expected = np.einsum("aki,bki->ab", moves, [hessian.weight.apply(move) for move in moves])
    np.testing.assert_allclose(solvers.dense(hessian.by_effects), expected, atol=1e-10)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("structure", "work"), [(np.asarray, 0), (sparse.csr_array, np.inf), (sparse.csr_array, 0)])
@pytest.mark.parametrize("name", ["crossed slopes", "nested"])
def test_dense_factored_and_iterative_solves_agree(name, structure, work, first, monkeypatch):
    monkeypatch.setattr(solvers, "_WORK", work)
    joint, hessian = hessian_of(name)
    blocks = joint.model.blocks[first:]
    starts = [block.effects.start - joint.model.population for block in blocks]
    among = np.arange(starts[0], len(hessian.by_effects))
    priors = [np.eye(block.q) + 0.5 for block in blocks]
    information = [
        solvers.diagonal_blocks(hessian.by_effects, start, start, block.levels, block.q)
        for start, block in zip(starts, blocks, strict=True)
    ]
    whole = linalg.block_diag(
        *(prior for prior, block in zip(priors, blocks, strict=True) for _ in range(block.levels))
    )
    whole += hessian.by_effects[among][:, among]
    expected = np.random.default_rng(2).normal(size=(len(among), 11))
    found = solvers.solve_effects(structure(hessian.by_effects), among, information, priors, whole @ expected)
    np.testing.assert_allclose(found, expected, atol=1e-4)
