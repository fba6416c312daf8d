"""Regressions' draws against quadrature, their own priors and statsmodels. The false-alarm level is that of `laws`."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from laws import Quadrature, assert_means, assert_uniform
from regressions import OUTCOMES, fitted, model_of, table
from scipy import sparse, special, stats

import fastprox as fp


def independent_draws(model):
    """The last draw of each of many chains."""
    return fitted(model, chains=4096, draws=4).draws[:, -1]


SMALL = table(9, 3)
TWO_QUANTITIES = {
    "gaussian": (stats.norm(1, 2), stats.halfcauchy(0, 1), lambda eta, sigma: stats.norm(eta, sigma).logpdf),
    "gamma": (stats.laplace(0, 1), stats.expon(0, 3), lambda eta, a: stats.gamma(a, scale=np.exp(eta) / a).logpdf),
    "negative_binomial": (
        stats.halfnorm(0, 2),
        stats.norm(1, 2),
        lambda eta, a: stats.nbinom(a, a / (a + np.exp(eta))).logpmf,
    ),
}


@pytest.mark.parametrize("family", TWO_QUANTITIES)
def test_a_mean_and_a_dispersion_follow_quadrature(family):
    first, second, likelihood = TWO_QUANTITIES[family]
    name = "sigma" if family == "gaussian" else "shape"
    draws = independent_draws(model_of(family, "1", SMALL, priors={"Intercept": first, name: second}))

    def law(jacobian):
        def potential(x):
            eta, own = x[..., 0], np.exp(x[..., 1])
            terms = sum(map(likelihood(eta, own), SMALL[OUTCOMES[family]]))
            return -(terms + first.logpdf(eta) + second.logpdf(own) + jacobian * x[..., 1])

        return Quadrature(potential, [max(-12, first.support()[0]), -8], [12, 6])

    points = np.column_stack([draws[:, 0], np.log(draws[:, 1])])
    law(1).assert_fits(points)
    with pytest.raises(AssertionError):
        law(0).assert_fits(points)


def test_the_scales_of_a_small_grouping_follow_quadrature():
    data = table(12, 4, seed=3)
    priors = {"Intercept": stats.norm(0, 3), "sigma": stats.expon(), "sd": stats.halfcauchy()}
    draws = independent_draws(fp.Regression("y ~ (1 | g)", data, priors=priors))
    means, within = data.groupby("g").y.mean().values, data.groupby("g").y.var().sum() * 2

    def potential(x):
        """The intercept and the effects are integrated out."""
        sigma, sd = np.exp(x[..., 0]), np.exp(x[..., 1])
        between = sd**2 + sigma**2 / 3
        overall = between / 4 + 9
        spread = 1.5 * np.log(between) + 4 * means.var() / (2 * between)
        level = np.log(overall) / 2 + means.mean() ** 2 / (2 * overall)
        return 8 * x[..., 0] + within / (2 * sigma**2) + spread + level + sigma + np.log1p(sd**2) - x.sum(axis=-1)

    Quadrature(potential, [-4, -16], [4, 8]).assert_fits(np.log(draws[:, 1:3]))


def assert_follows_weighted_prior(model, draws):
    """The population's quantities against 100,000 draws of the prior, weighted by their likelihoods."""
    prior = model.prior_draws(100_000, rng=1)
    weights = special.softmax(model.log_likelihood(prior).sum(axis=1))
    assert 1 / (weights @ weights) > 10 * len(draws)  # so that the reference's own error is negligible
    for at in range(model._model.population):
        order = np.argsort(prior[:, at])
        assert_uniform(np.interp(draws[:, at], prior[order, at], np.cumsum(weights[order])))


AWKWARD_PRIORS = {
    "coefficients on a kink": ("x + dose + (x || g)", {"coefficients": stats.laplace(0, 0.6)}),
    "a scale on a kink": ("x + (1 | g)", {"sd": stats.laplace(0.5, 0.2), "sigma": stats.laplace(2, 0.3)}),
    "a spike with heavy tails": ("x + (1 | g)", {"sd": stats.cauchy(0.5, 0.01), "sigma": stats.t(0.7, 2, 0.01)}),
    "a pole at zero": ("x + (I(x + 3) | g)", {"sd": stats.gamma(0.1, scale=0.5)}),
}


@pytest.mark.parametrize("name", AWKWARD_PRIORS)
def test_scales_keep_their_tails_under_awkward_priors(name):
    terms, priors = AWKWARD_PRIORS[name]
    usual = {"coefficients": stats.norm(0, 0.3), "sd": stats.expon(0, 0.4), "sigma": stats.gamma(100, scale=0.02)}
    model = model_of("gaussian", terms, SMALL, priors=usual | priors, weights=0.5)
    assert_follows_weighted_prior(model, independent_draws(model))


@pytest.mark.parametrize("terms", ["dose + x", "dose + (1 | g)"])
def test_a_column_that_separates_outcomes_keeps_its_cauchy_tail(terms):
    data = SMALL.assign(dose=np.arange(9) < 2, success=np.arange(9) % 4 < 2)
    priors = {"coefficients": stats.norm(0, 0.5), "dose": stats.cauchy(0, 2.5)}
    model = model_of("logistic", terms, data, priors=priors)
    fit = fitted(model)
    assert fp.diagnostics.ess(fit["dose"], method="tail") > fit["dose"].size / 6
    assert_follows_weighted_prior(model, independent_draws(model)[:1024])


@pytest.mark.parametrize("scale", [1e15, 1e30])
def test_counts_with_no_overdispersion_leave_a_vague_shape_as_it_was(scale):
    """The likelihood is then Poisson's, so under a flat prior the mean has a gamma law."""
    priors = {"Intercept": None, "shape": stats.expon(0, scale)}
    draws = independent_draws(fp.Regression("y ~ 1", {"y": [4, 5, 6] * 10}, family="negative_binomial", priors=priors))
    assert_uniform(stats.gamma(150, scale=1 / 30).cdf(np.exp(draws[:, 0])))
    assert_uniform(stats.expon(0, scale).cdf(draws[:, 1]))


def test_very_precise_gamma_outcomes_are_not_called_exact():
    data = SMALL.assign(size=np.exp(SMALL.x + 1e-8 * SMALL.y))
    assert 1e15 < np.median(fitted(model_of("gamma", "x", data), ess=400)["shape"]) < 1e17


def test_noise_that_float64_cannot_resolve_is_not_called_improper():
    data = table(30, 3).assign(y=lambda t: 10 * t.g + 1e-9 * t.x)
    with pytest.raises(fp.ConvergenceError, match=r"^The model fits the outcomes so closely.*noise_scale"):
        fitted(model_of("gaussian", "(1 | g)", data))


@pytest.mark.parametrize(
    ("terms", "message"), [("x", "'x' separate"), ("age + I(age + 1)", "collinear"), ("I(0 * x + 3)", "collinear")]
)
def test_an_intercepts_centred_prior_does_not_hold_flat_slopes(terms, message):
    data = table().assign(success=lambda t: t.x > t.x.mean())
    slopes = model_of("logistic", terms, data).names[1:]
    with pytest.raises(fp.ConvergenceError, match=f"improper.*{message}"):
        fitted(model_of("logistic", terms, data, priors=dict.fromkeys(slopes)))


def test_many_categories_take_memory_in_proportion():
    model = fp.Regression("y ~ x", table(3000).assign(y=np.arange(3000) % 60), family="categorical")
    tracemalloc.start()
    model.mode()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 59**2 * 3000 / 3  # a third of one Hessian for each row
    with pytest.raises(ValueError, match="199 effects for each level, and the most is 128"):
        fitted(fp.Regression("y ~ (1 | g)", table(400).assign(y=np.arange(400) % 200), family="categorical"))


def conflicting(rows):
    """Outcomes of mean 100 and sd 1, under the prior N(0, 1). Also the log masses either side of sigma = 10."""
    y = 100 + np.resize([-1.0, 1.0], rows)
    model = fp.Regression("y ~ 1", {"y": y}, priors={"Intercept": stats.norm(), "sigma": stats.halfcauchy()})
    sigma = np.geomspace(0.1, 1000, 20_000)
    spread = stats.norm.logpdf(100, 0, np.sqrt(1 + sigma**2 / rows))
    logs = spread + (2 - rows) * np.log(sigma) - rows / (2 * sigma**2) - np.log1p(sigma**2)
    return model, special.logsumexp(logs[sigma < 10]), special.logsumexp(logs[sigma > 10])


@pytest.mark.parametrize("rows", [600, 1000, 1200, 3000])
def test_a_prior_that_the_data_contradict_gives_the_heavier_mode(rows):
    model, following_data, following_prior = conflicting(rows)
    assert abs(following_data - following_prior) > 20
    assert (fitted(model, ess=400)["sigma"].mean() < 10) == (following_data > following_prior)


def test_two_modes_of_like_mass_are_refused():
    rows = min(range(1080, 1120, 2), key=lambda rows: abs(np.subtract(*conflicting(rows)[1:])))
    with pytest.raises(fp.ConvergenceError, match=r"two separate modes.*'Intercept'.*norm\(0, 1\)"):
        fitted(conflicting(rows)[0])


def test_a_grouping_takes_up_what_a_tight_prior_denies():
    data = table(600, 200).assign(y=lambda t: t.y + 50)
    fit = fitted(
        fp.Regression("y ~ (1 | g)", data, priors={"Intercept": stats.norm(), "sd": stats.halfcauchy()}), ess=400
    )
    assert fit["sd(Intercept|g)"].mean() == pytest.approx(46, abs=5)  # following the data would cost 500 nats more


def test_an_empty_level_keeps_its_cutpoints():
    y = pd.Categorical(["low"] * 6 + ["high"] * 4, ["low", "mid", "high"], ordered=True)
    model = fp.Regression("y ~ 1", pd.DataFrame({"y": y}), family="ordinal", priors={"cutpoints": stats.norm(0, 2.5)})
    assert_means(independent_draws(model), [0.245, 0.600])


def test_without_data_the_draws_follow_the_prior():
    """Three correlated effects, at columns far from zero, exercise every Jacobian."""
    priors = {"coefficients": stats.norm(), "sd": stats.expon(), "sigma": stats.expon()}
    model = fp.Regression("y ~ (z + x | g)", SMALL.assign(z=SMALL.age / 50), priors=priors, weights=1e-12)
    draws = dict(zip(model.names, independent_draws(model).T, strict=True))
    prior = dict(zip(model.names, model.prior_draws(4096, rng=0).T, strict=True))
    for sample in (draws, prior):
        for name in model.names[1:8]:  # under LKJ(1) in three dimensions, a correlation is a shifted Beta(1.5, 1.5)
            assert_uniform((stats.beta(1.5, 1.5, -1, 2) if "cor" in name else stats.expon).cdf(sample[name]))
        assert_uniform(special.ndtr(sample["z|g[1]"] / sample["sd(z|g)"]))


def calibration_ranks(family, terms, replicates, believed_scale=1.0):
    """Where the truth that made each data set falls among the draws, for the population and the log likelihood."""

    def build(data, scale):
        priors = {"coefficients": stats.norm(0, scale), "sd": stats.halfnorm(0, scale), "cutpoints": stats.norm(0, 2)}
        own = {"gaussian": "sigma", "gamma": "shape", "negative_binomial": "shape"}.get(family)
        return model_of(family, terms, data, priors=priors | ({own: stats.gamma(4, scale=0.5)} if own else {}))

    rng, data, outcome = np.random.default_rng(0), table(24, 4), OUTCOMES[family]
    generator, ranks = build(data, 1), []
    population = sum("|" not in name or name.endswith(")") for name in generator.names)
    for truth in generator.prior_draws(replicates, rng):
        y = generator.simulate(truth, rng=rng)
        model = build(data.assign(**{outcome: pd.Categorical(y, range(4)) if generator.levels else y}), believed_scale)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", fp.ConvergenceWarning)  # so few draws cannot converge
            points = np.vstack([truth, fitted(model, chains=32, draws=4, rng=rng).draws[:, -1]])
        statistics = np.column_stack([points[:, :population], model.log_likelihood(points).sum(axis=1)])
        ranks.append(((statistics[1:] < statistics[0]).sum(axis=0) + rng.random(population + 1)) / 33)
    return np.transpose(ranks)


@pytest.mark.parametrize("family", OUTCOMES)
def test_simulation_based_calibration(family):
    for ranks in calibration_ranks(family, "x + (x | g)" if family == "gaussian" else "x + (1 | g)", 80):
        assert_uniform(ranks)


def test_calibration_notices_a_wrong_prior():
    with pytest.raises(AssertionError):
        for ranks in calibration_ranks("logistic", "x + (1 | g)", 80, believed_scale=0.3):
            assert_uniform(ranks)


def assert_near(fit, names, estimates, errors):
    """With this many rows and flat priors, the posterior is near the normal law about the maximum likelihood fit."""
    draws = np.stack([fit[name].ravel() for name in names])
    np.testing.assert_allclose((draws.mean(axis=1) - np.ravel(estimates)) / np.ravel(errors), 0, atol=0.3)
    np.testing.assert_allclose(draws.std(axis=1), np.ravel(errors), rtol=0.1)


def test_longleys_collinear_data_give_the_exact_t_law():
    data = sm.datasets.longley.load_pandas()
    model = fp.Regression("TOTEMP ~ .", data.data, priors={"coefficients": None, "sigma": None})
    draws, least = independent_draws(model), sm.OLS(data.endog, sm.add_constant(data.exog)).fit()
    freedom = least.df_resid - 1  # a flat prior on sigma costs one
    for column, estimate, error in zip(draws.T, least.params, least.bse, strict=False):
        assert_uniform(stats.t(freedom, estimate, error * np.sqrt(least.df_resid / freedom)).cdf(column))
    assert_uniform(stats.chi2(freedom).cdf(least.ssr / draws[:, -1] ** 2))


def test_party_identification_agrees_with_statsmodels():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    data = sm.datasets.anes96.load_pandas().data
    flat, columns = {"coefficients": None, "cutpoints": None}, ["selfLR", "age", "educ"]
    fit = fitted(fp.Regression("PID ~ selfLR + age + educ", data, family="ordinal", priors=flat))
    best = OrderedModel(data.PID, data[columns], distr="logit").fit(method="bfgs", disp=False)
    assert_near(fit, [*columns, "cutpoint[0]"], best.params[:4], best.bse[:4])
    fit = fitted(fp.Regression("PID ~ selfLR + age + educ", data, family="categorical", priors=flat))
    best = sm.MNLogit(data.PID, sm.add_constant(data[columns])).fit(disp=False)
    names = [f"{column}[{level}]" for column in ["Intercept", *columns] for level in range(1, 7)]
    assert_near(fit, names, best.params, best.bse)
    assert fit.log_concave is True


def test_doctor_visits_agree_with_statsmodels():
    data = sm.datasets.randhie.load_pandas().data
    X = sm.add_constant(data[["lncoins", "idp", "physlm"]])
    fit = fitted(fp.GLM(sparse.csr_array(X.values), data.mdvis, family="negative_binomial", prior_scale=None), ess=2000)
    best = sm.NegativeBinomial(data.mdvis, X).fit(disp=False)
    alpha, error = best.params.iloc[-1], best.bse.iloc[-1]
    assert_near(fit, fit.names, [*best.params[:-1], 1 / alpha], [*best.bse[:-1], error / alpha**2])


def test_investment_by_firm_agrees_with_a_mixed_model():
    data = sm.datasets.grunfeld.load_pandas().data
    fit = fitted(fp.Regression("invest ~ value + capital + (1 | firm)", data))
    best = sm.MixedLM.from_formula("invest ~ value + capital", data, groups="firm").fit()
    assert_near(fit, ["value", "capital"], best.fe_params[1:], best.bse_fe[1:])
    assert fit["sigma"].mean() == pytest.approx(best.scale**0.5, rel=0.02)


def ticks():
    """Like the counts of ticks on grouse chicks: many zeros, and an effect for each place, brood and chick."""
    rng = np.random.default_rng(0)
    brood = rng.integers(100, size=300)
    eta = 0.5 * rng.standard_normal(50)[brood // 2] + 0.8 * rng.standard_normal(100)[brood] + rng.normal(0, 0.5, 300)
    return pd.DataFrame({"count": rng.poisson(np.exp(eta)), "place": brood // 2, "brood": brood, "chick": range(300)})


HARD = {
    "three nested counts": lambda: model_of("poisson", "(1 | place) + (1 | brood) + (1 | chick)", ticks()),
    "mostly single rows": lambda: model_of("gaussian", "x + (1 | g)", table(300, 297)),
    "two levels": lambda: model_of("gaussian", "x + (1 | g)", table(200, 2)),
    "no variation": lambda: model_of("gaussian", "x + (1 | g) + (x | h)", table(200, 20)),
    "slopes far from zero": lambda: model_of("gaussian", "age + (age | g)", table(200, 40)),
    "crossed and precise": lambda: model_of("gaussian", "x + (1|g) + (1|h) + (1|dose)", table(300, 25, noise=1e-3)),
    "narrow priors on sds": lambda: model_of("gaussian", "(age | g)", SMALL, priors={"sd": stats.norm(0.5, 0.004)}),
    "no events": lambda: model_of("poisson", "x + (1 | g)", table().assign(count=0)),
    "more columns than rows": lambda: fp.GLM(np.cos(np.arange(600.0) ** 2).reshape(15, 40), table(15).y, **WIDE),
}
WIDE = {"family": "gaussian", "prior_scale": 0.3}


@pytest.mark.parametrize("name", HARD)
def test_hard_shapes_converge_cheaply(name):
    fit = fitted(HARD[name](), ess=1000)
    assert fit.converged and fit.log_concave is False and not fit.stats.divergences
    assert fit.stats.gradients < 200 * 1000


def test_a_level_with_no_events_among_a_few_crossed_ones_is_not_too_costly():
    """Without a rotation of the five regions, these fits take 350,000 gradients or more."""
    rng = np.random.default_rng(0)
    region = np.append(rng.integers(4, size=3000), [4] * 12)
    age = rng.integers(16, size=len(region))
    eta = rng.normal(0, 0.3, 5)[region] + rng.normal(0, 0.2, 16)[age]
    data = {"success": (rng.logistic(eta) > 0) & (region < 4), "region": region, "age": age}
    fits = [fitted(model_of("logistic", "(1 | region) + (1 | age)", data), rng=seed) for seed in range(3)]
    assert np.median([fit.stats.gradients for fit in fits]) < 250_000
