import numpy as np
import pytest
from laws import assert_normal, assert_uniform
from scipy import stats
from scipy.optimize import LinearConstraint
from specimens import COV

import fastprox as fp

POINTS = np.random.default_rng(0).uniform(0.2, 1.5, (7, 2))


def assert_log_density(target, expected, points=POINTS):
    assert np.ptp(target.potential(points) + expected) < 1e-10


@pytest.mark.parametrize(
    ("options", "cov"),
    [
        ({}, np.eye(2)),
        ({"cov": 3}, 3 * np.eye(2)),
        ({"cov": [1, 4]}, np.diag([1, 4])),
        ({"cov": COV}, COV),
        ({"precision": 4}, np.eye(2) / 4),
        ({"precision": [1, 4]}, np.diag([1, 0.25])),
        ({"precision": COV}, np.linalg.inv(COV)),
    ],
)
def test_a_gaussian_is_scipys(options, cov):
    target = fp.Gaussian([1, -1], **options)
    assert_log_density(target, stats.multivariate_normal([1, -1], cov).logpdf(POINTS))
    assert_normal(target.exact_draws(20_000, rng=0), [1, -1], cov)


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("logistic", stats.logistic),
        ("laplace", stats.laplace),
        ("uniform", stats.uniform),
        ("exponential", stats.expon),
    ],
)
def test_named_marginals_are_scipys(name, law):
    place = {"loc": [0.1, -0.5], "scale": [2, 3]}
    target = fp.Product(name, 2, **place)
    assert_log_density(target, law.logpdf(POINTS, **place).sum(axis=1))
    np.testing.assert_array_equal([target.lower, target.upper], law.support(**place))
    assert_uniform(law.cdf(target.exact_draws(20_000, rng=0), **place))


@pytest.mark.simd
def test_a_long_logistic_product_does_not_overflow():
    x = np.random.default_rng(0).normal(0, 0.1, (3, 2501))
    np.testing.assert_allclose(fp.Product("logistic", 2501).potential(x), -stats.logistic.logpdf(x).sum(1), rtol=1e-13)


def test_any_target_on_the_line_is_a_marginal():
    marginal = fp.Composite(fp.Gaussian([1], 4), l1=2, lower=-1)
    z = (POINTS - [1, 0]) / [2, 3]
    assert_log_density(fp.Product(marginal, 2, loc=[1, 0], scale=[2, 3]), -((z - 1) ** 2 / 8 + 2 * abs(z)).sum(1))


def test_a_composite_adds_its_l1_term_and_is_infinite_outside_its_box():
    smooth = fp.Gaussian([1, -1], COV)
    target = fp.Composite(smooth, l1=[2, 0.5], lower=[-2, 0], upper=2)
    points = POINTS * [-1, 1]
    np.testing.assert_allclose(target.potential(points), smooth.potential(points) + abs(points) @ [2, 0.5])
    assert np.isfinite(target.potential([[-2, 0], [2, 2], [0, -1e-300], [2.1, 1]])).tolist() == [1, 1, 0, 0]


PLANE = fp.Gaussian([0, 0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fp.Gaussian(0), r"mean has shape \(\).*vector"),
        (lambda: fp.Gaussian([0, np.nan]), "mean is NaN at index 1"),
        (lambda: fp.Gaussian([0, 0], [1, 2, 3]), r"cov has shape \(3,\).*2 entries"),
        (lambda: fp.Gaussian([0, 0], [1, -2]), "cov is -2 at index 1.*positive definite"),
        (lambda: fp.Gaussian([0, 0], [[1, 2], [2, 1]]), "cov is not positive definite.*-1"),
        (lambda: fp.Gaussian([0, 0], [[1, 0.5], [0, 1]]), "cov is 0.5 in row 0, column 1.*symmetric"),
        (lambda: fp.Gaussian([0, 0], precision=np.ones((2, 2))), "precision is not positive definite"),
        (lambda: fp.Gaussian([0, 0], 1, precision=1), "only one"),
        (lambda: fp.evolve(fp.Gaussian([0, 0], [1, 0]), fp.MALA(), steps=1), "singular.*can be a start"),
        (lambda: fp.evolve(fp.Gaussian([0, 0], np.ones((2, 2))), fp.LMC(1), steps=1), "not positive definite"),
        (lambda: fp.Product("cauchy", 2), "marginal is 'cauchy'.*'logistic'"),
        (lambda: fp.Product(PLANE, 2), "marginal has dimension 2"),
        (lambda: fp.Product(fp.Composite(fp.Gaussian([0]), lower=1, upper=1), 2), "which is fixed"),
        (lambda: fp.Product("laplace", 0), "dim is 0"),
        (lambda: fp.Product("laplace", 2.5), "dim is 2.5"),
        (lambda: fp.Product("laplace", 10**13), "GB of memory"),
        (lambda: fp.Product("laplace", 2, scale=[1, 0]), "scale is 0 at index 1"),
        (lambda: fp.Composite(PLANE, l1=[1, -1]), "l1 is -1 at index 1.*l1 >= 0"),
        (lambda: fp.Composite(PLANE, l1=np.inf), "l1 is inf"),
        (lambda: fp.Composite(PLANE, lower=[0, 2], upper=1), "lower is 2 but upper is 1 at index 1"),
        (lambda: fp.Composite(PLANE, lower=np.nan), "lower is NaN"),
        (lambda: fp.Composite(PLANE, upper=[1, 2, 3]), r"upper has shape \(3,\)"),
        (lambda: fp.Composite(fp.Product("laplace", 2), lower=0), "already has a penalty"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_product_is_sampled_where_its_marginal_overflows_at_the_origin():
    log_exponential = fp.Potential(lambda x: np.exp(x[:, 0]) - x[:, 0], lambda x: np.expm1(x), dim=1, vectorized=True)
    with np.errstate(over="ignore"):
        fit = fp.sample(fp.Product(log_exponential, 3, loc=[-1e4, 0, 1e4]), rng=0)
    # The sd is 1.28, so this is five Monte Carlo errors, with a false-alarm level of 2e-6.
    np.testing.assert_allclose(fit.mean - [-1e4, 0, 1e4], -np.euler_gamma, atol=0.102)


def test_a_logistic_product_under_constraints_is_found_from_far_in_its_linear_tails():
    rng = np.random.default_rng(0)
    loc = rng.normal(0, 1e3, 6)
    rows = rng.normal(size=(2, 6))
    near = LinearConstraint(rows, rows @ loc - [np.inf, 0.3], rows @ loc + [1, 0.3])
    fit = fp.sample(fp.Composite(fp.Product("logistic", 6, loc=loc), constraints=near), rng=0)
    assert abs(fit.mean - loc).max() < 2
