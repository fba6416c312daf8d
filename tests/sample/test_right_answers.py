"""With default settings, `sample` has the target's moments. Each check errs with probability 1e-6."""

import numpy as np
import pytest
from laws import Quadrature, assert_means
from posteriors import assert_moments, from_statsmodels, importance_moments, raw_breast_cancer, vectorized, with_ones
from scipy import sparse, stats
from sklearn import datasets

import fastprox as fp

EXACT = [None, fp.MALA(), fp.Langevin(), fp.Proximal(), fp.Proximal(oracle="metropolis")]
CORRELATED = np.array([[1, 90], [90, 1e4]])


def test_the_check_rejects_a_biased_sampler():
    fit = fp.sample(fp.Gaussian([0, 0]), fp.LMC(0.5), rng=0)
    assert fit.biased
    assert "biased" in repr(fit) and "biased" in str(fit.summary())
    assert_moments(fit, 0, np.sqrt(4 / 3))
    with pytest.raises(AssertionError):
        assert_moments(fit, 0, 1)


@pytest.mark.parametrize(
    ("data", "family", "prior_scale"),
    [
        (lambda: raw_breast_cancer(slice(10)), "logistic", 2.5),
        (lambda: raw_breast_cancer([0, 2, 3, 4]), "probit", np.inf),
        (lambda: from_statsmodels("spector"), "logistic", np.inf),
        (lambda: from_statsmodels("cpunish"), "poisson", np.inf),
        (lambda: from_statsmodels("randhie", slice(None, None, 40)), "poisson", 10),
    ],
)
def test_raw_columns_agree_with_importance_sampling(data, family, prior_scale):
    X, y = data()
    fit = fp.sample(fp.GLM(X, y, family=family, prior_scale=prior_scale), rng=0)
    mean, sd, size = importance_moments(X, y, family, prior_scale, fit)
    assert size > 10_000
    assert_moments(fit, mean, sd, kurtosis=4, reference_ess=size)


@pytest.mark.parametrize("data", [lambda: from_statsmodels("longley"), lambda: from_statsmodels("engel")])
def test_collinear_linear_regression_has_its_closed_form(data):
    X, y = data()
    size = np.linalg.norm(X, axis=0)
    inverse = np.linalg.pinv(X / size) / size[:, None]
    fit = fp.sample(fp.GLM(X, y, family="gaussian", noise_scale=300, prior_scale=None), rng=0)
    assert_moments(fit, inverse @ y, 300 * np.linalg.norm(inverse, axis=1))


def linear_posterior(X, y, prior_scale):
    cov = np.linalg.inv(X.T @ X + np.diag(np.broadcast_to(prior_scale, X.shape[1]) ** -2.0))
    return cov @ X.T @ y, cov


@pytest.mark.parametrize("first_scale", [2.0, np.inf])
@pytest.mark.parametrize("sampler", [None, fp.Proximal()])
def test_more_columns_than_rows(first_scale, sampler):
    rng = np.random.default_rng(0)
    X, y, scale = with_ones(rng.normal(size=(8, 39))), 3 * rng.normal(size=8), np.r_[first_scale, rng.uniform(1, 3, 39)]
    fit = fp.sample(fp.GLM(X, y, family="gaussian", noise_scale=1, prior_scale=scale), sampler, rng=0)
    mean, cov = linear_posterior(X, y, scale)
    assert fit.tuning.kind == "low-rank"
    assert_moments(fit, mean, np.sqrt(np.diag(cov)))
    fitted = (fit.draws @ X.T).reshape(-1, 8)  # the coordinates alone would hardly notice a wrong row space
    np.testing.assert_allclose(fitted.std(axis=0), np.sqrt(np.diag(X @ cov @ X.T)), rtol=0.09)


def test_sparse_indicator_columns_learn_a_low_rank_preconditioner():
    rng = np.random.default_rng(0)
    blocks = [sparse.eye_array(210, format="csr")[rng.integers(210, size=1000)] for _ in range(2)]
    X, y = sparse.hstack([np.ones((1000, 1)), *blocks]), rng.normal(size=1000)
    fit = fp.sample(fp.GLM(X, y, family="gaussian", noise_scale=1, prior_scale=1), ess=2000, rng=0)
    mean, cov = linear_posterior(X.toarray(), y, 1)
    assert fit.tuning.kind == "low-rank"
    assert_moments(fit, mean, np.sqrt(np.diag(cov)), ess=2000)


@pytest.mark.parametrize("sampler", EXACT)
@pytest.mark.parametrize("terms", [{"l1": [0.5, 3]}, {"lower": [1, -np.inf], "upper": [np.inf, 0.2]}])
def test_lasso_and_bounds_agree_with_quadrature(terms, sampler):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    X, y = X[:40, [2, 3]] - X[:40, [2, 3]].mean(axis=0), y[:40] - y[:40].mean()
    target = fp.Composite(fp.GLM(X, y, family="gaussian", noise_scale=60, prior_scale=None), **terms)
    exact = Quadrature.of(target).draw(400_000, np.random.default_rng(0))
    fit = fp.sample(target, sampler, ess=2000, rng=0)
    assert (fit.draws >= target.lower).all() and (fit.draws <= target.upper).all()
    assert_moments(fit, exact.mean(axis=0), exact.std(axis=0), kurtosis=9, ess=2000, reference_ess=len(exact))


@pytest.mark.parametrize("sampler", [*EXACT, fp.Proximal(oracle="rejection"), fp.Hamiltonian(0.3, leaps=4)])
def test_every_exact_sampler_on_a_correlated_gaussian(sampler):
    assert_moments(fp.sample(fp.Gaussian([3, -4], CORRELATED), sampler, rng=0), [3, -4], [1, 100])


@pytest.mark.parametrize("scale", [[1.0, 100.0], np.linalg.cholesky(CORRELATED)])
def test_a_given_tuning_is_used_as_it_is(scale):
    tuning = fp.Tuning(0.4, centre=[0, 0], scale=scale)
    fit = fp.sample(fp.Gaussian([0, 0], CORRELATED), tuning=tuning, rng=0)
    assert fit.sampler.step_size == 0.4
    np.testing.assert_array_equal(fit.tuning.scale, scale)
    assert_moments(fit, 0, [1, 100])


@pytest.mark.parametrize("sds", [[1e-12], [1e12], [1e-6, 1e6], np.geomspace(1e-6, 1e6, 450)])
@pytest.mark.parametrize("built_in", [True, False])
def test_any_scale(sds, built_in):
    sds = np.array(sds)
    own = vectorized(lambda x: 0.5 * np.sum((x / sds) ** 2, axis=1), lambda x: x / sds**2, len(sds))
    assert_moments(fp.sample(fp.Gaussian(0 * sds, sds**2) if built_in else own, rng=0), 0, sds)


def slope(rate):
    return vectorized(lambda x: rate * x[:, 0], lambda x: rate + 0 * x, 1)


@pytest.mark.parametrize(
    ("target", "mean", "sd"),
    [
        (fp.Composite(slope(0), lower=-1, upper=1), 0, 0.57735),
        (fp.Composite(slope(3), lower=0, upper=1), 0.28094, 0.23658),
        (fp.Composite(fp.Gaussian([0]), lower=40), 40.024969, 0.024953),
        (fp.GLM(np.ones((10, 1)), np.full(10, 1e6), family="poisson", prior_scale=None), 13.815511, 3.1623e-4),
        (fp.Product("exponential", 20, loc=1, scale=2), 3, 2),
        (fp.Product("laplace", 20), 0, np.sqrt(2)),
        (vectorized(lambda x: np.where(x[:, 0] >= 0, x[:, 0], np.inf), np.ones_like, 1), 1, 1),
        (vectorized(lambda x: np.where(abs(x).max(1) <= 0.01, 0, np.inf), np.zeros_like, 2), 0, 0.0057735),
    ],
)
def test_bounds_kinks_and_tails(target, mean, sd):
    assert_moments(fp.sample(target, rng=0), mean, sd, kurtosis=9)


def test_a_wall_of_infinite_potential_is_a_rejection():
    target = fp.Potential(lambda x: x[0] ** 2 / 2 if x[0] >= 0 else np.inf, lambda x: x, dim=1)
    fit = fp.sample(target, start=[1], ess=2000, rng=0)
    assert_moments(fit, 0.7979, 0.6028, kurtosis=4, ess=2000)
    assert fit.stats.divergences > 0 and "diverged" in str(fit.summary())


def test_a_poisson_group_of_zeros_under_a_wide_prior():
    target = fp.GLM(np.ones((4, 1)), np.zeros(4), family="poisson", prior_scale=100)
    exact = Quadrature.of(target, 1000).draw(400_000, np.random.default_rng(0))
    assert_moments(fp.sample(target, rng=0), exact.mean(), exact.std(), kurtosis=4, reference_ess=len(exact))


def test_a_start_deep_in_an_exponential_tail_is_pulled_in():
    target = fp.GLM(np.ones((1, 1)), [5], family="poisson", prior_scale=None)
    law = stats.loggamma(5)
    assert_moments(fp.sample(target, start=[300], rng=0), law.mean(), law.std(), kurtosis=4)


def test_a_users_oracle_runs_in_the_users_coordinates():
    def oracle(y, h, rng):
        return (4 * y + np.sqrt(4 * h * (4 + h)) * rng.standard_normal(y.shape)) / (4 + h)

    assert_moments(fp.sample(fp.Gaussian([0, 0], 4), fp.Proximal(8.0, oracle=oracle), rng=0), 0, 2)


@pytest.mark.parametrize(("dim", "softness"), [(500, 1e-2), (500, 1e-4), (1000, 1e-8), (500, 1e4)])
def test_one_direction_far_from_the_rest_in_many_dimensions(dim, softness):
    def gradient(x):
        return x - (1 - softness) * x.mean(axis=1, keepdims=True)

    fit = fp.sample(vectorized(lambda x: (x * gradient(x)).sum(1) / 2, gradient, dim), ess=1000, rng=0)
    assert fit.tuning.kind == "low-rank" and fit.thin == 1
    assert_moments(fit, 0, np.sqrt(1 + (1 / softness - 1) / dim))


def test_many_chains_without_warm_up_run_until_their_start_is_lost():
    target = fp.Gaussian([3, -3])
    fit = fp.sample(target, tuning=fp.sample(target, rng=0).tuning, warmup=0, chains=256, start=[0, 0], rng=0)
    assert fit.draws.shape[1] > 16
    np.testing.assert_allclose(fit.variance, 1, atol=0.11)  # five standard errors at ess=4000


def test_a_start_finds_a_support_that_misses_the_origin():
    def value(x):
        return np.where(x[:, 0] > 5, x[:, 0] - 9 * np.log(abs(x[:, 0] - 5)), np.nan)

    target = vectorized(value, lambda x: 1 - 9 / (x - 5), 1)
    tuning = fp.sample(target, start=[7], rng=0).tuning
    assert_moments(fp.sample(target, start=[7], tuning=tuning, rng=1), 15, np.sqrt(10), kurtosis=3.6)


def test_many_kinks_are_crossed_in_few_leaps():
    fit = fp.sample(fp.Product("laplace", 300), ess=1000, rng=0)
    assert fit.sampler.leaps < 30  # bare kinks take about 60
    assert_moments(fit, 0, np.sqrt(2), kurtosis=6)


@pytest.mark.parametrize("sampler", [fp.MALA(), fp.Proximal(oracle="metropolis")], ids=repr)
def test_a_tuned_gradient_step_reaches_a_light_tail(sampler):
    """Each fit's share of the outer 1% is one observation. A step that acceptance alone would choose fails."""
    target = fp.Potential(lambda x: np.sum(x**6), dim=1)
    edge = stats.gennorm(6).isf(0.005)
    shares = [np.mean(abs(fp.sample(target, sampler, rng=seed).draws) > edge) for seed in range(40)]
    assert_means(np.array(shares), 0.01)
    too_long = fp.evolve(target, fp.MALA(0.7), steps=300, chains=4000, start=[0], rng=0).positions
    with pytest.raises(AssertionError), np.errstate(divide="ignore"):
        assert_means(abs(too_long) > edge, 0.01)
