import numpy as np
import pytest
from family_tables import table_for
from scipy import stats

import fastprox as fp
from fastprox.regression.prior_density import log_prior_terms

TABLE = table_for("gaussian").assign(z=np.cos(np.arange(120)), x=lambda table: table.x + 3)


def sampled(target):
    return fp.sample(target, ess=300, rng=0)


def terms(model, x):
    return log_prior_terms(model._model, x, model.lower, model.upper)


def test_the_log_prior_is_scipys_with_each_law_cut_to_its_range():
    priors = {"Intercept": None, "x": stats.t(4, 1, 2), "sigma": stats.norm(-1, 2), "sd": stats.cauchy(0, 3), "cor": 2}
    fit = sampled(fp.Regression("y ~ x + (x | g)", TABLE, priors=priors))
    found = fit.to_arviz(log_prior=True).log_prior
    expected = {
        "Intercept": 0,
        "x": stats.t.logpdf(fit["x"], 4, 1, 2),
        "sigma": stats.truncnorm.logpdf(fit["sigma"], 0.5, np.inf, -1, 2),
        **{name: stats.halfcauchy.logpdf(fit[name], 0, 3) for name in ("sd(Intercept|g)", "sd(x|g)")},
        "cor(Intercept,x|g)": stats.beta.logpdf(fit["cor(Intercept,x|g)"], 2, 2, -1, 2),
    }
    assert list(found.data_vars) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-10)


def test_default_priors_are_those_of_the_centred_sums():
    fit = sampled(fp.Regression("y ~ x + (x | g)", TABLE))
    found = fit.to_arviz(log_prior=True).log_prior
    mean = TABLE.x.mean()
    spread = TABLE.y.std(ddof=0)
    level = stats.norm.logpdf(fit["Intercept"] + mean * fit["x"], TABLE.y.mean(), 2.5 * spread)
    np.testing.assert_allclose(found["Intercept"], level)
    a, b, r = (fit[name] for name in ("sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)"))
    sd = np.sqrt(a**2 + 2 * mean * r * a * b + (mean * b) ** 2)
    np.testing.assert_allclose(found["sd(Intercept|g)"], stats.expon.logpdf(sd, 0, spread))


def test_three_correlations_share_a_normalised_density():
    """Correlation matrices of side three fill pi^2 / 2 of the cube, and their determinant's integral is 3 pi^2 / 16."""
    for shape, volume in ((1, np.pi**2 / 2), (2, 3 * np.pi**2 / 16)):
        model = fp.Regression("y ~ (x + z | g)", TABLE, priors={"cor": shape})
        x = model.prior_draws(5, rng=0)
        places = [at for at, name in enumerate(model.names) if name.startswith("cor(")]
        a, b, c = x[:, places].T
        determinant = 1 - a**2 - b**2 - c**2 + 2 * a * b * c
        np.testing.assert_allclose(terms(model, x)[:, places].sum(axis=1), np.log(determinant ** (shape - 1) / volume))


@pytest.mark.parametrize("shift", [0, 1.5])
def test_cutpoints_have_the_density_of_ordered_ones(shift):
    laws = {"cutpoint[0]": stats.norm(0, 2), "cutpoint[1]": stats.norm(shift, 2)}
    model = fp.Regression("y ~ x", table_for("ordinal"), family="ordinal", priors=laws)
    x = model.prior_draws(5, rng=0)
    expected = stats.norm.logpdf(x[:, 1:], [0, shift], 2).sum(axis=1) - stats.norm.logcdf(shift / 8**0.5)
    np.testing.assert_allclose(terms(model, x)[:, 1:].sum(axis=1), expected, atol=1e-5)


def test_the_prior_has_the_posteriors_variables_and_outcomes_for_the_same_rows():
    table = table_for("poisson").assign(w=np.arange(120) % 3)
    tree = sampled(fp.Regression("y ~ x + (1 | g)", table, family="poisson", weights="w")).to_arviz(prior=True)
    assert list(tree.prior.data_vars) == list(tree.posterior.data_vars)
    assert tree.prior["Intercept|g"].shape == (1, 1000, 6)
    assert tree.prior_predictive["y"].shape == (1, 1000, 80)
    assert tree.observed_data["y"].dtype.kind == "i"


def test_a_composites_bounds_cut_the_prior():
    """The draws' law is tested at a false-alarm level of 1e-6, which the uncut law fails."""
    glm = fp.GLM(TABLE[["x", "z"]], TABLE.y, family="gaussian", noise_scale=1, prior_scale=2)
    fit = sampled(fp.Composite(glm, upper={"z": 1}))
    tree = fit.to_arviz(prior=True, log_prior=True)
    law = stats.truncnorm(-np.inf, 0.5, 0, 2)
    np.testing.assert_allclose(tree.log_prior["x"].sel(coordinate="z"), law.logpdf(fit["z"]))
    draws = tree.prior["x"].values[0, :, 1]
    assert stats.kstest(draws, stats.norm(0, 2).cdf).pvalue < 1e-6 < stats.kstest(draws, law.cdf).pvalue


@pytest.mark.parametrize(
    "options", [{"l1": 1}, {"lower": {"Intercept": -9}}, {"constraints": fp.Constraint([[1, 1]], -9, 9)}]
)
def test_what_else_a_composite_adds_is_never_left_out_silently(options):
    fit = sampled(fp.Composite(fp.Regression("y ~ x", TABLE, noise_scale=1), **options))
    for option in ("prior", "log_prior"):
        with pytest.raises(ValueError, match=f"^{option} cannot include this Composite's"):
            fit.to_arviz(**{option: True})


def test_a_loaded_fit_needs_the_very_target_that_was_sampled(tmp_path):
    model = fp.Regression("y ~ x", TABLE, noise_scale=1)
    sampled(model).save(tmp_path / "fit")
    fit = fp.load(tmp_path / "fit")
    assert set(fit.to_arviz(prior=model, log_prior=True).log_prior.data_vars) == {"Intercept", "x"}
    with pytest.raises(ValueError, match="as log_prior"):
        fit.to_arviz(log_prior=True)
    with pytest.raises(ValueError, match="needs the target that this fit came from"):
        fit.to_arviz(log_prior=fp.Regression("y ~ x", TABLE, noise_scale=1, priors={"x": stats.norm(0, 0.1)}))


def test_a_prior_that_is_flat_or_unknown_is_refused():
    with pytest.raises(ValueError, match="'x' has a flat prior"):
        sampled(fp.Regression("y ~ x", TABLE, priors={"x": None})).to_arviz(prior=True)
    with pytest.raises(ValueError, match="leave out prior and log_prior"):
        sampled(fp.Gaussian([0])).to_arviz(log_prior=True)


def test_a_family_that_cannot_simulate_is_exported_without_simulated_outcomes():
    family = fp.Family(lambda y, eta: -abs(y - eta) - np.log(2))
    fit = sampled(fp.Regression("y ~ x", TABLE, family=family, priors={"coefficients": stats.norm(0, 5)}))
    tree = fit.to_arviz(prior=True)
    assert "x" in tree.prior and not hasattr(tree, "prior_predictive") and not hasattr(tree, "posterior_predictive")
    with pytest.raises(ValueError, match="has no draw"):
        fit.to_arviz(posterior_predictive=True)
