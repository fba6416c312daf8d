"""Groupings whose sds the data hardly fix. The false-alarm level is that of `laws`."""

import numpy as np
import pytest
from laws import Quadrature, assert_uniform
from regressions import fitted
from scipy import special, stats

import fastprox as fp
from fastprox.regression.reparameterisation import factored
from fastprox.targets.prepared import prepare

MOST_GRADIENTS = 150_000  # a fit whose map suits it takes some 30,000, and one with a funnel millions


def sites(count, people, rows, seed=0):
    """People are nested in sites, of which `z` describes each. `near` differs from it only a little within a site."""
    rng = np.random.default_rng(seed)
    person = np.arange(rows) % people
    site = np.append(np.arange(count), rng.integers(count, size=people - count))[person]
    x, noise, jitter = rng.normal(size=(3, rows))
    z = rng.normal(size=count)[site]
    y = x + z + rng.normal(0, 0.3, count)[site] + 0.05 * noise
    data = {"site": site, "person": person, "day": rng.integers(6, size=rows), "x": x, "z": z}
    return data | {"near": z + 0.002 * jitter, "y": y, "count": rng.poisson(20 * np.exp(y / 2))}


@pytest.mark.parametrize(
    ("formula", "family", "shape"),
    [
        ("y ~ x + near + (1 | site)", "gaussian", (2, 2, 300)),
        ("y ~ x + near + (1 | site) + (1 | person)", "gaussian", (3, 600, 1500)),
        ("y ~ x * z + (x | site)", "gaussian", (5, 5, 1000)),
        ("y ~ x + z + (x | site) + (1 | day)", "gaussian", (5, 5, 140)),
        ("y ~ x + (x | day) + (1 | person)", "gaussian", (1, 30, 140)),
        ("count ~ x * z + (x | site) + (1 | day)", "poisson", (3, 3, 200)),
    ],
)
def test_few_sites_leave_no_funnel(formula, family, shape):
    fit = fitted(fp.Regression(formula, sites(*shape), family=family))
    assert fit.converged
    assert fit.stats.gradients < MOST_GRADIENTS


@pytest.mark.parametrize("site", range(3))
def test_effects_that_no_row_tells_of_leave_no_funnel(site):
    data = sites(4, 600, 1500, site)
    elsewhere = data["site"] != site
    data["treated"] = 1.0 * (data["x"] > 0) * elsewhere
    left_out = fp.Regression("count ~ x + z + (x | site) + (1 | person)", data, family="poisson", weights=elsewhere)
    untreated = fp.Regression("y ~ x + near + (treated | site) + (1 | person)", data, priors={"sd": stats.expon()})
    for model in (left_out, untreated):
        assert factored.map_errors(model._joint, prepare(model).form.smooth.pilot)[-1] < 30  # a funnel has thousands


@pytest.mark.parametrize("shape", [(3, 8, 16), (14, 15, 30)])
def test_the_sds_of_sites_and_their_people_follow_quadrature(shape):
    data = sites(*shape)
    priors = {"coefficients": stats.norm(0, 5), "sd": stats.expon()}
    model = fp.Regression("y ~ x + near + (1 | site) + (1 | person)", data, noise_scale=0.05, priors=priors)
    assert fitted(model).stats.gradients < MOST_GRADIENTS
    draws = fitted(model, chains=4096, draws=8).draws[:, -1, 3:5]
    design = np.column_stack([np.ones(len(data["y"])), data["x"], data["near"]])
    fixed = 25 * design @ design.T + 0.05**2 * np.eye(len(design))
    by_site, by_person = (1.0 * (data[name] == data[name][:, None]) for name in ("site", "person"))

    def law(jacobian):
        def potential(logs):
            """The outcomes are normal given the sds. Along each row of the grid, their covariance has fixed axes."""
            inverse = np.linalg.inv(np.linalg.cholesky(fixed + np.exp(2 * logs[:, :1, :1]) * by_site))
            values, axes = np.linalg.eigh(inverse @ by_person @ inverse.mT)
            variances = 1 + np.exp(2 * logs[..., 1:]) * values[:, None]
            terms = ((inverse @ data["y"])[:, None] @ axes) ** 2 / variances + np.log(variances)
            volume = np.linalg.slogdet(inverse)[1][:, None]
            return terms.sum(axis=-1) / 2 - volume + (np.exp(logs) - jacobian * logs).sum(axis=-1)

        return Quadrature(potential, [-18, -18], [3, 3])

    law(1).assert_fits(np.log(draws))
    with pytest.raises(AssertionError):
        law(0).assert_fits(np.log(draws))


def test_a_factor_of_all_the_groupings_is_a_gaussian_models_conditional_law():
    model = fp.Regression("y ~ x * z + (x | site) + (1 | day)", sites(4, 4, 100), priors={"coefficients": stats.norm()})
    assert factored.map_errors(model._joint, prepare(model).form.smooth.pilot)[-1] < 1e-6


def test_a_factor_that_rounding_blurs_is_not_used():
    data = sites(6, 200, 3000)
    data["y"] = data["x"] + np.sin(data["site"]) + np.cos(data["person"]) + 1e-5 * data["y"] * np.sin(np.arange(3000))
    form = prepare(fp.Regression("y ~ x + z + (x | site) + (1 | person)", data, priors={"x": stats.halfnorm()})).form
    points = 1 + 1e-9 * np.random.default_rng(0).normal(size=(16, form.dim))
    assert np.ptp(form.evaluate(points)[0]) < 0.1


def conditions(subjects, slopes_sd):
    """Each subject has four rows in each of three conditions. In the first condition, the subjects do not differ."""
    rng = np.random.default_rng(0)
    subject, condition = np.divmod(np.arange(12 * subjects) // 4, 3)
    eta = (condition > 0) * rng.normal(0, slopes_sd, (subjects, 3))[subject, condition]
    data = {"subject": subject, "condition": np.array(["a", "b", "c"])[condition]}
    return data | {"y": rng.normal(eta), "success": rng.logistic(eta) > 0}


@pytest.mark.parametrize("slopes_sd", [0, 1])
@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("success", "logistic")])
def test_an_intercept_that_does_not_vary_beside_two_slopes_leaves_no_funnel(outcome, family, slopes_sd):
    formula = f"{outcome} ~ condition + (condition | subject)"
    fit = fitted(fp.Regression(formula, conditions(30, slopes_sd), family=family))
    assert fit.converged
    assert fit.stats.gradients < MOST_GRADIENTS


def test_the_scales_of_an_intercept_and_two_slopes_follow_their_weighted_prior():
    data = conditions(4, 1)
    model = fp.Regression("y ~ 0 + (condition | subject)", data, noise_scale=1)
    draws = fitted(model, chains=2048, draws=8).draws[:, -1]
    prior = model.prior_draws(200_000, rng=1)
    # Given the scales, each subject's three means are normal.
    design = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]])
    covariances = design @ model._model.blocks[0].covariance(prior) @ design.T + np.eye(3) / 4
    means = data["y"].reshape(4, 3, 4).mean(axis=2)
    squares = np.trace(np.linalg.solve(covariances, (means.T @ means)[None]), axis1=1, axis2=2)
    logs = -(squares + len(means) * np.linalg.slogdet(covariances)[1]) / 2

    def assert_follows(weights):
        assert 1 / (weights @ weights) > 10 * len(draws)  # so that the reference's own error is negligible
        for at in range(6):
            order = np.argsort(prior[:, at])
            assert_uniform(np.interp(draws[:, at], prior[order, at], np.cumsum(weights[order])))

    assert_follows(special.softmax(logs))
    with pytest.raises(AssertionError):
        assert_follows(special.softmax(logs / 2))


def test_an_effect_for_each_row_is_named_as_the_cause_and_has_a_cure():
    rng = np.random.default_rng(0)
    person, time = np.divmod(np.arange(600), 3)
    data = {"person": person, "time": time, "y": rng.normal(rng.normal(size=200)[person] * time)}

    def cure(terms):
        return prepare(fp.Regression(f"y ~ time + ({terms} | person)", data)).form.smooth.cures.modes

    assert "as many correlated effects" in cure("C(time)")
    assert "as many correlated effects" not in cure("time")
    assert fitted(fp.Regression("y ~ time + (C(time) || person)", data)).converged
