"""The traced families, censoring and formulas for parameters, against SciPy's laws."""

import numpy as np
import pandas as pd
import pytest
from laws import Quadrature, assert_means, assert_uniform
from scipy import integrate, sparse, special, stats

import fastprox as fp
from fastprox._native.points import evaluate_points
from fastprox.regression import programs
from fastprox.regression.plots import predictive


class ExtraZeros:
    """Zero with some chance, and otherwise a count: any, or with a hurdle a positive one."""

    def __init__(self, count, zero, has_hurdle):
        self.count = count
        self.share = (1 - zero) / (count.sf(0) if has_hurdle else 1)

    def sf(self, y):
        return np.where(y < 0, 1, self.share * self.count.sf(y))

    def cdf(self, y):
        return 1 - self.sf(y)

    def logpmf(self, y):
        return np.log(np.where(y == 0, self.cdf(0), self.share * self.count.pmf(y)))

    def mean(self):
        return self.share * self.count.mean()

    def rvs(self, random_state):
        return np.sum(self.sf(np.arange(500)[:, None]) > random_state.random(len(self.mean())), axis=0)


def poisson(eta):
    return stats.poisson(np.exp(eta))


def negative_binomial(eta, shape):
    return stats.nbinom(shape, shape / (shape + np.exp(eta)))


LAWS = {
    "gaussian": lambda eta, sigma: stats.norm(eta, sigma),
    "student": lambda eta, sigma, nu: stats.t(nu, eta, sigma),
    "lognormal": lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta)),
    "weibull": lambda eta, shape: stats.weibull_min(shape, scale=np.exp(eta)),
    "gamma": lambda eta, shape: stats.gamma(shape, scale=np.exp(eta) / shape),
    "beta": lambda eta, precision: stats.beta(precision * special.expit(eta), precision * special.expit(-eta)),
    "cloglog": lambda eta: stats.bernoulli(-np.expm1(-np.exp(eta))),
    "poisson": poisson,
    "negative_binomial": negative_binomial,
    "zero_inflated_poisson": lambda eta, zero: ExtraZeros(poisson(eta), zero, False),
    "zero_inflated_negative_binomial": lambda eta, shape, zero: ExtraZeros(negative_binomial(eta, shape), zero, False),
    "hurdle_poisson": lambda eta, zero: ExtraZeros(poisson(eta), zero, True),
    "hurdle_negative_binomial": lambda eta, shape, zero: ExtraZeros(negative_binomial(eta, shape), zero, True),
}
VALUES = {"sigma": 0.7, "nu": 5.0, "shape": 1.6, "precision": 6.0, "zero": 0.3}
OWN = {family: law.__code__.co_varnames[1 : law.__code__.co_argcount] for family, law in LAWS.items()}
FORMULA = "y ~ x + offset(o) + (1 | g)"
# Each family without a formula for any parameter, and with one for each in turn.
CASES = [(family, name) for family in LAWS for name in (None, *OWN[family])]


def table_for(family, rows=150):
    """Its few distinct rows repeat, so that those of counts are merged."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(2, size=rows) - 0.3, "g": rng.integers(3, size=rows)})
    table["o"] = 0.1 * table.g
    table["w"] = rng.choice([0, 0.5, 1, 2], rows)
    table["side"] = rng.choice(["none", "left", "right"], rows, p=[1, 0, 0] if family == "cloglog" else [0.8, 0.1, 0.1])
    values = {name: VALUES[name] for name in OWN[family]}
    table["y"] = LAWS[family](0.3 + 0.5 * table.x.to_numpy(), **values).rvs(random_state=rng)
    return table


def built(family, modelled, table):
    parameters = {modelled: "~ x + offset(-o) + (1 | g)"} if modelled else None
    return fp.Regression(FORMULA, table, family=family, weights="w", censored="side", parameters=parameters)


def point_of(model, seed=0):
    rng = np.random.default_rng(seed)
    return {name: VALUES.get(name, 0.5) * rng.uniform(0.5, 1.5) for name in model.names}


def law_at(point, family, table):
    def predictor(prefix):
        effects = np.array([point[f"{prefix}Intercept|g[{level}]"] for level in table.g])
        return point[f"{prefix}Intercept"] + point[f"{prefix}x"] * table.x.to_numpy() + effects

    def value(name):
        inverse = special.expit if name == "zero" else np.exp
        return point[name] if name in point else inverse(predictor(f"{name}~") - table.o.to_numpy())

    return LAWS[family](predictor("") + table.o.to_numpy(), *map(value, OWN[family]))


def log_likelihood(law, table):
    y = table.y.to_numpy()
    own = law.logpmf(y) if y.dtype.kind == "i" else law.logpdf(y)
    with np.errstate(divide="ignore"):
        logs = np.select([table.side == "left", table.side == "right"], [np.log(law.cdf(y)), np.log(law.sf(y))], own)
    return table.w.to_numpy() * logs


def array(point):
    return np.array(list(point.values()))


def traced_likelihood(model, points):
    parts = [evaluate_points(program.density, points, True, True) for program in model._joint.programs]
    return sum(value for value, _ in parts), sum(gradient for _, gradient in parts)


@pytest.mark.parametrize(("family", "modelled"), CASES)
def test_the_likelihood_its_gradient_and_the_mean_are_the_laws(family, modelled):
    table = table_for(family)
    model = built(family, modelled, table)
    point = point_of(model)
    law = law_at(point, family, table)
    x = array(point)
    expected = log_likelihood(law, table)
    np.testing.assert_allclose(model.log_likelihood(x), expected, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(model.log_likelihood(x, table[:9]), expected[:9], rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(model.predict(x, table[["x", "g", "o"]]), law.mean(), rtol=1e-10)
    value, gradient = traced_likelihood(model, x[None])
    np.testing.assert_allclose(-value, expected.sum(), rtol=1e-10)
    steps = 1e-5 * np.eye(len(x))
    differences = (model.log_likelihood(x - steps) - model.log_likelihood(x + steps)).sum(axis=1) / 2e-5
    np.testing.assert_allclose(gradient[0], differences, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("family", "modelled"), CASES)
def test_simulated_outcomes_have_the_law_and_are_not_censored(family, modelled):
    table = table_for(family)
    model = built(family, modelled, table)
    point = point_of(model)
    law = law_at(point, family, table)
    y = model.simulate(np.tile(array(point), (200, 1)), rng=0)

    def uniforms(law):
        below = law.cdf(y - 1) if table.y.dtype.kind == "i" else law.cdf(y)
        return (below + np.random.default_rng(1).random(y.shape) * (law.cdf(y) - below)).reshape(-1, 1)

    assert_uniform(uniforms(law))
    with pytest.raises(AssertionError):
        assert_uniform(uniforms(law_at(point | {"Intercept": point["Intercept"] - 0.3}, family, table)))


@pytest.mark.parametrize("family", LAWS)
def test_a_fit_has_the_posterior_of_quadrature(family):
    table = table_for(family, 25)
    last = OWN[family][-1:]
    priors = {name: stats.uniform(VALUES[name], 1e-6) for name in OWN[family][:-1]}
    options = {"family": family, "priors": priors, "weights": "w", "censored": "side"}
    model = fp.Regression("y ~ 1" if last else "y ~ x", table, **options)
    fixed = [VALUES[name] + 5e-7 for name in priors]

    def potential(x):
        return model.potential(np.insert(x, [1] * len(fixed), fixed, axis=-1))

    law = Quadrature(potential, [-15, 0 if last else -15], [15, 1 if last == ("zero",) else 200])
    draws = fp.sample(model, rng=0, chains=1500, draws=10).draws[:, -1, [0, -1]]
    law.assert_fits(draws)
    with pytest.raises(AssertionError):
        law.assert_fits(draws + np.array([0.4 * draws[:, 0].std(), 0]))


@pytest.mark.parametrize(("family", "modelled"), [("weibull", "shape"), ("zero_inflated_poisson", "zero")])
def test_a_saved_fit_resumes_and_cross_validates(family, modelled, tmp_path):
    table = table_for(family).assign(w=1)
    model = built(family, modelled, table)
    fit = fp.sample(model, rng=0)
    fit.save(tmp_path / "fit")
    loaded = fp.load(tmp_path / "fit")
    again = built(family, modelled, table)
    np.testing.assert_array_equal(fp.resume(again, loaded, draws=20).draws, fp.resume(model, fit, draws=20).draws)
    logs = model.log_likelihood(fit).reshape(-1, len(table))
    unsmoothed = np.sum(np.log(len(logs)) - special.logsumexp(-logs, axis=0))
    assert loaded.loo(again).elpd == pytest.approx(unsmoothed, abs=0.5)
    with pytest.raises(ValueError, match="another model's"):
        built(family, modelled, table.assign(side="none")).predict(loaded)


def test_scores_under_different_censoring_are_not_compared():
    table = table_for("lognormal")
    fits = [
        fp.sample(fp.Regression("y ~ x", table, family="lognormal", censored=each), rng=0) for each in ("side", None)
    ]
    with pytest.raises(ValueError, match="same censored"):
        fits[0].loo().compare(fits[1].loo())


def test_a_predictive_check_shows_censored_outcomes_beyond_their_limits():
    truth = np.random.default_rng(0).normal(size=2000)
    sides = np.select([truth < -1, truth > 0.5], ["left", "right"], "none")
    model = fp.Regression("y ~ 1", {"y": truth.clip(-1, 0.5)}, censored=sides)
    outcomes = predictive.compare(model._model, np.tile([0.0, 1.0], (400, 1)), np.random.default_rng(1)).outcomes
    predictive._fill_censored(outcomes, model._model.data.response.censored)
    shown = outcomes[0]
    np.testing.assert_array_equal(shown[sides == "none"], truth[sides == "none"])
    assert_uniform(special.ndtr(shown)[:, None])
    with pytest.raises(AssertionError):
        assert_uniform(special.ndtr(model.observed)[:, None])


def far_tail(log_density, y, side):
    """The log of an integral from y outwards, for a density that underflows there."""
    slope = abs(log_density(y * (1 + 1e-6)) - log_density(y)) / abs(y * 1e-6)
    integral = integrate.quad(lambda t: np.exp(log_density(y + side * t / slope) - log_density(y)), 0, 200)[0]
    return log_density(y) + np.log(integral / slope)


@pytest.mark.parametrize(
    ("family", "parameters", "y", "side", "expected"),
    [
        ("gaussian", [1], 500, "right", stats.norm.logsf(500)),
        ("gaussian", [1], -500, "left", stats.norm.logsf(500)),
        ("lognormal", [0.01], np.exp(5), "right", stats.norm.logsf(500)),
        ("weibull", [10], 1e-100, "left", 10 * np.log(1e-100)),
        ("weibull", [10], 100, "right", -1e20),
        ("gamma", [3], 1000, "right", far_tail(stats.gamma(3, scale=1 / 3).logpdf, 1000, 1)),
        ("student", [1, 3000], -60, "left", far_tail(stats.t(3000).logpdf, -60, -1)),
        ("poisson", [], 400, "right", special.logsumexp(stats.poisson.logpmf(np.arange(401, 500), 1))),
    ],
)
def test_tails_stay_accurate_where_their_chance_underflows(family, parameters, y, side, expected):
    model = fp.GLM([[1.0]], [y], family=family, prior_scale=1, censored=[side])
    x = np.array([[0.0, *parameters]])
    value, gradient = traced_likelihood(model, x)
    np.testing.assert_allclose([-value[0], model.log_likelihood(x).item()], expected, rtol=1e-9)
    steps = np.outer([1e-6, -1e-6], np.eye(model.dim)[0])
    np.testing.assert_allclose(gradient[0, 0], np.diff(model.log_likelihood(x + steps)[:, 0]) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("family", ["hurdle_poisson", "hurdle_negative_binomial"])
def test_a_hurdles_count_is_one_where_its_rate_underflows(family):
    model = fp.GLM([[1.0]], [1], family=family, prior_scale=1)
    x = np.array([[-2000.0, *(VALUES[name] for name in OWN[family])]])
    np.testing.assert_allclose(-traced_likelihood(model, x)[0], np.log(0.7))
    np.testing.assert_allclose([model.predict(x).item(), model.log_likelihood(x).item()], [0.7, np.log(0.7)])


def test_cloglog_takes_trials_and_labels():
    X = np.c_[[0.5, -1, 2, 1]]
    chance = -np.expm1(-np.exp(0.7 * X[:, 0]))
    model = fp.GLM(X, [0, 2, 4, 0], trials=[3, 5, 4, 0], family="cloglog", prior_scale=1)
    expected = stats.binom.logpmf([0, 2, 4, 0], [3, 5, 4, 0], chance)
    np.testing.assert_allclose(model.log_likelihood([0.7]), expected, atol=1e-14)
    np.testing.assert_allclose(-traced_likelihood(model, np.array([[0.7]]))[0], expected.sum())
    assert_means(model.simulate(np.full((2000, 1), 0.7), rng=0)[:, :3], [3, 5, 4] * chance[:3])
    assert fp.GLM(X, ["no", "yes", "yes", "no"], family="cloglog", prior_scale=1).success == "yes"


@pytest.mark.parametrize("name", ["binomial", "bernoulli"])
def test_other_names_mean_logistic(name):
    models = [fp.Regression("y ~ x", table_for("cloglog"), family=each) for each in (name, "logistic")]
    assert models[0].potential([0.1, 0.2]) == models[1].potential([0.1, 0.2])


def test_a_sparse_design_in_several_programs_has_the_same_likelihood(monkeypatch):
    table = table_for("weibull")
    X = np.c_[np.ones(len(table)), table.x > 0, table.g == 1]
    options = {"family": "weibull", "prior_scale": 1, "censored": table.side}
    x = np.array([[0.1, 0.2, 0.3, 1.5]])
    value, gradient = traced_likelihood(fp.GLM(X, table.y, **options), x)
    monkeypatch.setattr(programs, "MOST_ROWS", 40)
    model = fp.GLM(sparse.csr_array(X), table.y, **options)
    assert len(model._joint.programs) == 4
    np.testing.assert_allclose(np.append(*traced_likelihood(model, x)), np.append(value, gradient))
    assert fp.sample(model, rng=0).converged


def test_known_noise_can_be_censored():
    model = fp.GLM([[1], [1]], [1, 2], family="gaussian", prior_scale=1, noise_scale=[1, 3], censored=[False, True])
    np.testing.assert_allclose(model.log_likelihood([0.0]), [stats.norm.logpdf(1), stats.norm.logsf(2 / 3)])
    assert model.log_concave


def test_a_new_level_has_separate_effects_in_each_formula():
    model = built("gaussian", "sigma", table_for("gaussian"))
    x = np.tile(array(dict.fromkeys(model.names, 1.0)), (4000, 1))
    y = model.simulate(x, {"x": [0] * 30, "o": [0] * 30, "g": [7] * 30}, rng=0)
    assert_means((np.median(y, axis=1) - 1) * (np.log(y.std(axis=1)) - 1), 0)


@pytest.mark.parametrize("family", ["student", "lognormal", "weibull"])
@pytest.mark.parametrize("modelled", [False, True])
def test_default_priors_do_not_depend_on_units(family, modelled):
    table = table_for(family)
    options = {"family": family, "censored": "side", "parameters": {OWN[family][0]: "~ x"} if modelled else None}
    means = []
    for unit in (1, 1e6):
        scaled = table.assign(y=unit * table.y, x=unit * (table.x + 50))
        model = fp.Regression("y ~ x", scaled, **options)
        y = model.simulate(model.prior_draws(50, rng=0), rng=0)
        means.append(np.median(y, axis=0) / unit)
    np.testing.assert_allclose(*means, rtol=1e-6)


def test_printing_shows_each_formulas_scale_and_priors():
    table = table_for("hurdle_negative_binomial")
    text = str(fp.Regression("y ~ x", table, family="hurdle_negative_binomial", parameters={"zero": "~ x"}))
    assert "logit(zero) ~ x" in text and "zero~Intercept  norm(0, 2.5), at centred predictors" in text
    assert "shape           expon(0, 5)" in text


def test_a_parameters_coefficients_take_priors_by_name_or_class_but_are_no_slopes():
    priors = {"coefficients": stats.norm(0, 7), "slopes": stats.norm(0, 8), "sigma~x": stats.norm(0, 9)}
    model = fp.Regression("y ~ x", table_for("gaussian"), parameters={"sigma": "~ x + o"}, priors=priors)
    assert model.names == ("Intercept", "x", "sigma~Intercept", "sigma~x", "sigma~o")
    assert [law.scale for law in model._model.priors.laws] == [7, 8, 7, 9, 7]


@pytest.mark.parametrize(
    "given", [[True, False, True], ["right", "none", "right"], pd.Series([True, False, True], dtype="boolean")]
)
def test_censoring_is_read_as_users_hold_it(given):
    model = fp.Regression("y ~ 1", {"y": [1, 2, 3], "c": given}, censored="c")
    expected = [stats.norm.logsf(1), stats.norm.logpdf(2), stats.norm.logsf(3)]
    np.testing.assert_allclose(model.log_likelihood([0.0, 1.0]), expected)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0.5, 0, 0.2], {"family": "beta"}, "y is 0 at row 1.*strictly between 0 and 1.*censored"),
        ([1, 2, -3], {"family": "weibull"}, "y is -3 at row 2.*positive"),
        ([0, 2, 3], {"family": "lognormal"}, "y is 0 at row 0.*positive"),
        ([0, 2.5, 3], {"family": "hurdle_poisson"}, "y is 2.5 at row 1.*whole counts"),
        ([0, 2, 1], {"family": "cloglog"}, "y is 2 at row 1.*trials"),
        ([1, 2, 3], {"censored": [0, 1, 1]}, r"the number 0 at row 0.*\['event'\] == 0"),
        ([1, 2, 3], {"censored": ["none", "up", "none"]}, "'up' at row 1"),
        ([1, 2, 3], {"censored": [True, None, True]}, "None at row 1"),
        ([1, 2, 3], {"censored": [True]}, "each of the 3 rows"),
        ([0, 1, 1], {"family": "logistic", "censored": [True] * 3}, "no tails"),
        ([1, 2, 3], {"parameters": {"shape": "~ x"}}, "use 'sigma'"),
        ([1, 2, 3], {"parameters": {"sigma": stats.expon()}}, "A prior belongs in priors"),
        ([1, 2, 3], {"parameters": {"sigma": "~ x + y"}}, r"parameters\['sigma'\] is '~ x \+ y', but its outcome"),
        ([1, 2, 3], {"parameters": {"sigma": "~ x"}, "priors": {"sigma": stats.expon()}}, "'sigma~Intercept'"),
        ([1, 2, 3], {"parameters": {"sigma": "~ x"}, "noise_scale": 1}, "estimates its noise"),
    ],
)
def test_bad_input_is_refused_with_its_cure(y, options, message):
    with pytest.raises(ValueError, match=message):
        fp.Regression("y ~ x", {"y": y, "x": [1, 2, 4]}, **options)


FLAT = {"coefficients": None}
FIRST = np.arange(12) < 4
SPREAD = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 8, 7])


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (SPREAD, {"family": "weibull", "censored": FIRST, "priors": FLAT}),
        (SPREAD * ~FIRST, {"family": "hurdle_poisson", "priors": FLAT}),
        (np.where(FIRST, 1, SPREAD), {"family": "hurdle_negative_binomial", "priors": FLAT}),
        (SPREAD % 3, {"family": "zero_inflated_poisson", "parameters": {"zero": "~ 1"}, "priors": FLAT}),
        (SPREAD, {"family": "student", "parameters": {"nu": "~ 1"}, "priors": FLAT}),
        (SPREAD, {"family": "student", "priors": {"nu": None}}),
        (FIRST, {"family": "cloglog", "priors": FLAT}),
        (1 + FIRST, {"family": "lognormal"}),
    ],
)
def test_an_improper_posterior_is_refused(y, options):
    with pytest.raises(fp.ConvergenceError, match="improper"):
        fp.sample(fp.Regression("y ~ x", {"y": y, "x": FIRST}, **options), rng=0)


@pytest.mark.parametrize(("family", "unit"), [("student", 1e9), ("zero_inflated_poisson", 1), ("weibull", 1e-9)])
def test_flat_priors_are_taken_where_the_data_bound_them(family, unit):
    table = table_for(family)
    assert fp.sample(
        fp.Regression("y ~ x", table.assign(y=unit * table.y), family=family, priors=FLAT), rng=0
    ).converged


def test_students_fit_ignores_outliers_that_least_squares_would_follow():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=40), [30, 30.5, 29.5])
    y = np.where(x < 20, 2 * x, -x) + 0.5 * rng.normal(size=43)
    fit = fp.sample(fp.Regression("y ~ x", {"y": y, "x": x}, family="student"), rng=0)
    assert fit["x"].mean() == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("gap", [20, 200])
@pytest.mark.parametrize("formula", ["y ~ 0 + z", "y ~ z"])
def test_a_level_with_two_equal_clusters_is_flagged(formula, gap):
    rows = np.arange(40)
    y = np.random.default_rng(0).normal(size=40) + gap * (rows < 3)
    with pytest.raises(fp.ConvergenceError, match="two clusters"):
        fp.sample(fp.Regression(formula, {"y": y, "z": rows < 6}, family="student"), rng=0)


def test_groups_that_disagree_on_one_mean_are_flagged_where_either_may_be_noisy():
    noise = np.random.default_rng(0).normal(size=15)
    table = {"y": np.append(noise, 30 - noise), "g": np.repeat(["a", "b"], 15)}
    with pytest.raises(fp.ConvergenceError, match="two clusters"):
        fp.sample(fp.Regression("y ~ 1", table, parameters={"sigma": "~ 0 + g"}), rng=0)


def test_zeros_that_either_slope_explains_are_flagged():
    x = np.repeat([0, -1, 1], 20)
    y = np.where(x == 0, np.random.default_rng(0).poisson(5, 60), 0)
    with pytest.raises(fp.ConvergenceError, match="extra zero"):
        fp.sample(fp.Regression("y ~ x", {"y": y, "x": x}, family="zero_inflated_poisson"), rng=0)


@pytest.mark.parametrize(("rows", "formula"), [(1, "y ~ 1"), (2, "y ~ x")])
def test_a_flat_prior_on_the_noise_of_a_level_that_the_mean_can_fit_is_improper(rows, formula):
    def model(rare):
        rng = np.random.default_rng(0)
        data = {"y": rng.normal(size=40), "x": rng.normal(size=40), "g": np.where(np.arange(40) < rare, "a", "b")}
        return fp.Regression(formula, data, parameters={"sigma": "~ g"}, priors={"coefficients": None})

    with pytest.raises(fp.ConvergenceError, match="improper: row 0 is in a level of the noise's formula"):
        fp.sample(model(rows), rng=0)
    assert fp.sample(model(10), ess=400, rng=0).converged
