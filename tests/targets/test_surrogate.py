"""The cheap gradient that steers Hamiltonian leaps on a GLM."""

import numpy as np
import pytest
from specimens import regression, regression_data

import fastprox as fp
from fastprox._inference.plan import make_plan
from fastprox._native.points import evaluate_points
from fastprox.regression.glm import surrogate as guide
from fastprox.targets.prepared import prepare

pytestmark = pytest.mark.simd


def heavy_logistic():
    X, y = regression_data("logistic", 30, 4)
    return fp.GLM(X, 10**8 * (1 + 3 * y), trials=5 * 10**8, family="logistic", prior_scale=2)


MODELS = {
    **{family: regression(family, rows=101, dim=7) for family in ("logistic", "probit", "poisson", "gaussian")},
    "wide": regression("logistic", rows=9, dim=40, prior_scale=10),
    "weighted probit": regression("probit", rows=450, dim=5, weights=np.arange(450) % 4 * 0.7),
    "offset probit": regression("probit", rows=101, dim=3, offset=np.linspace(-15, 15, 101)),
    "heavy": heavy_logistic(),
}


def guided(name):
    tuning = fp.sample(MODELS[name], ess=200, rng=0).tuning
    plan = make_plan(prepare(MODELS[name]), fp.Hamiltonian(), tuning)
    return plan.frame.form, plan.frame.form.compile(guided=True), tuning


def gradient_error(name):
    """The root mean square error over that of the gradient itself. The value must be exact."""
    target, density, _ = guided(name)
    u = np.random.default_rng(0).standard_normal((999, target.dim))
    (value, gradient), (exact_value, exact_gradient) = evaluate_points(density, u, True, True), target.evaluate(u)
    np.testing.assert_array_equal(value, exact_value)
    return np.linalg.norm(gradient - exact_gradient) / np.linalg.norm(exact_gradient)


@pytest.mark.parametrize("name", MODELS)
def test_with_every_row_kept_the_gradient_holds_to_four_digits(name, monkeypatch):
    monkeypatch.setattr(guide, "_TOLERABLE", 0)
    assert 0 < gradient_error(name) < (1e-2 if name == "heavy" else 2e-4)  # weights of 1e9 magnify rounding


@pytest.mark.parametrize("name", MODELS)
def test_merged_rows_leave_the_gradient_close(name):
    assert gradient_error(name) < 0.1


@pytest.mark.parametrize("name", ["logistic", "poisson", "wide"])
def test_a_guided_chain_does_not_depend_on_its_neighbours(name):
    tuning = guided(name)[2]
    runs = {
        chains: fp.evolve(MODELS[name], fp.Hamiltonian(), tuning=tuning, steps=9, chains=chains, rng=0).positions
        for chains in (1, 5, 11, 67)
    }
    for chains, positions in runs.items():
        np.testing.assert_array_equal(positions, runs[67][:chains])


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_units_beyond_single_precision_do_no_harm(unit):
    X, y = regression_data("gaussian", 40, 3)
    target = fp.GLM(X, y * unit, family="gaussian", noise_scale=unit, prior_scale=None)
    fit, exact = fp.sample(target, rng=0), target.as_gaussian()
    assert fit.stats.acceptance > 0.9
    np.testing.assert_allclose(fit.mean, exact.mean, atol=0.1 * np.sqrt(fit.variance.max()))  # over 6 standard errors
