"""Far from its mass, a potential's rounding errors can make it lower than at its mode. No chain must stay there."""

import numpy as np
import pytest
from scipy.special import betaln, gammaln

import fastprox as fp
from fastprox._prepare.precision import is_past_precision

_rng = np.random.default_rng(5)
SUCCESSES = _rng.binomial(20, _rng.beta(3, 5, 60))
LOADINGS = np.array([[1, 0], [0.5, 1], [0.8, -0.5], [0.3, 0.7], [-0.6, 0.4], [0.9, 0.2]])
SCORES = _rng.normal(size=(200, 2)) @ LOADINGS.T + 0.5 * _rng.normal(size=(200, 6))


def beta_binomial(x):
    """Beyond exp(37) the counts vanish from the shapes, and leave a smooth V that is only the prior's."""
    a, b = np.exp(x)
    return -np.sum(betaln(SUCCESSES + a, 20 - SUCCESSES + b) - betaln(a, b)) + x @ x / 18


def beta_binomial_by_gammas(x):
    a, b = np.exp(x)
    above = gammaln(SUCCESSES + a) + gammaln(20 - SUCCESSES + b) + gammaln(a + b)
    return -np.sum(above - gammaln(20 + a + b) - gammaln(a) - gammaln(b)) + x @ x / 18


def factor_model(x):
    """Where the covariance is singular to working precision, the trace may be hugely negative."""
    loadings = np.zeros((6, 2))
    loadings[np.tril_indices(6, -1, 2)] = x[:9]
    np.fill_diagonal(loadings, np.exp(x[9:11]))
    covariance = loadings @ loadings.T + np.diag(np.exp(2 * x[11:]))
    misfit = np.trace(np.linalg.solve(covariance, SCORES.T @ SCORES)) / 2
    return 100 * np.linalg.slogdet(covariance)[1] + misfit + x[:11] @ x[:11] / 2 + 2 * np.sum((x[11:] + 0.7) ** 2)


@pytest.mark.parametrize("potential", [beta_binomial, beta_binomial_by_gammas])
def test_shapes_that_swallow_their_counts_make_no_second_mode(potential):
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 5, 61)] * 2), axis=-1).reshape(-1, 2)
    values = np.array([potential(point) for point in grid])
    mean = np.average(grid, axis=0, weights=np.exp(values.min() - values))
    target = fp.Potential(potential, dim=2)
    for seed in range(12):
        fit = fp.sample(target, rng=seed)
        assert fit.converged
        # A fifth of an sd is over six standard errors, so the chance of a false alarm is under one in a million.
        assert (abs(fit.mean - mean) < 0.2 * fit.draws.std(axis=(0, 1))).all()


def test_a_covariance_that_is_singular_far_away_does_not_stop_a_factor_model():
    target = fp.Potential(factor_model, dim=17)
    for seed in range(4):
        fit = fp.sample(target, rng=seed)
        assert fit.converged
        assert abs(fit.mean[:9] - LOADINGS[np.tril_indices(6, -1, 2)]).max() < 0.3  # four posterior sds


def test_a_potential_that_rounding_takes_to_minus_infinity_is_past_its_precision():
    """Beyond 10, a determinant is zero or not as the last bits of x fall."""

    def value(x):
        is_singular = (x[:, 0] > 10) & (np.sin(1e12 * x[:, 0]) > 0)
        return np.where(is_singular, -np.inf, x[:, 0] ** 2)

    form = fp.Potential(value, lambda x: 2 * x, dim=1, vectorized=True).form
    assert is_past_precision(form, np.zeros(1), np.array([20.0]))
    assert not is_past_precision(form, np.zeros(1), np.array([9.0]))
