import mpmath
import numpy as np
import pytest
from scipy import special
from ulps import both_signs, log_ndtr, mills, spread, worst_ulps

import fastprox as fp
from fastprox._native import probe
from fastprox._native.points import evaluate_points

pytestmark = pytest.mark.simd

NORMAL_RANGE = np.concatenate([both_signs(1e-10, 37), -spread(37, 1e8, 50)])
FUNCTIONS = {
    "exp": (mpmath.exp, np.concatenate([both_signs(1e-300, 709.78), -spread(700, 745)]), 2),
    "expm1": (mpmath.expm1, both_signs(1e-300, 709.78), 3),
    "log": (mpmath.log, np.concatenate([spread(5e-324, 1e308), spread(0.5, 2), 1 + both_signs(1e-16, 0.1) / 4]), 2),
    "log1p": (mpmath.log1p, np.concatenate([spread(1e-300, 1e300), -spread(1e-300, 1 - 1e-16), spread(0.01, 3)]), 3),
    "log_ndtr": (log_ndtr, NORMAL_RANGE, 8),
    "mills": (mills, NORMAL_RANGE, 8),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_a_few_ulp(name):
    reference, points, limit = FUNCTIONS[name]
    assert worst_ulps(probe.apply(name, points), reference, points) <= limit


@pytest.mark.parametrize("weight", [1, 2.5])
@pytest.mark.parametrize("outcome", [0, 1])
def test_a_logistic_row_keeps_its_relative_accuracy_in_both_tails(outcome, weight):
    density = fp.GLM([[1.0]], [outcome], family="logistic", weights=[weight], prior_scale=None).form.compile()
    eta = np.concatenate([both_signs(1e-10, 700), np.linspace(-3, 3, 101)])[:, None]
    sign = 1 - 2 * outcome
    tolerance = 8 * 2.0**-52
    value, slope = evaluate_points(density, eta, True, True)
    for each in (value, evaluate_points(density, eta, True, False)[0]):
        assert (abs(each[:, None] / (weight * np.logaddexp(0, sign * eta)) - 1) < tolerance).all()
    for each in (slope, evaluate_points(density, eta, False, True)[1]):
        assert (abs(each / (weight * sign * special.expit(sign * eta)) - 1) < tolerance).all()


def test_the_ulp_count_sees_a_small_error():
    points = spread(0.1, 10, 5)
    assert worst_ulps(np.exp(points) * (1 + 4e-15), mpmath.exp, points) > 16


def test_the_normal_quantile_is_within_a_few_ulp():
    def quantile(level):
        t = mpmath.mpf(float(special.ndtri_exp(float(level))))
        return t - (log_ndtr(t) - level) / mills(t)

    levels = -np.concatenate([spread(1e-299, 1e12), spread(0.01, 10)])
    # The quantile passes through zero, where only its absolute error means anything.
    assert worst_ulps(probe.apply("ndtri_exp", levels), quantile, levels, floor=1) <= 16


def test_sine_and_cosine_hold_over_a_half_turn_each_way():
    angles = np.linspace(-np.pi, np.pi, 1001)
    np.testing.assert_allclose(probe.apply("sin", angles), np.sin(angles), rtol=0, atol=2e-15)
    np.testing.assert_allclose(probe.apply("cos", angles), np.cos(angles), rtol=0, atol=2e-15)


@pytest.mark.parametrize("name", ["exp", "expm1", "log"])
def test_the_ends_of_the_range_match_numpy(name):
    points = np.array([-np.inf, -1e308, -746, 0, np.inf, np.nan] + ([] if name == "log" else [710, 1e308]))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(probe.apply(name, points), getattr(np, name)(points))


def softplus(t):
    return mpmath.log1p(mpmath.exp(t))


def capped(slope):
    """A Poisson slope stops at 1e280, so that a sum of them cannot overflow."""
    return lambda t: min(slope(t), mpmath.mpf(1e280))


LOGISTIC_RANGE = np.concatenate([both_signs(1e-10, 700), -spread(700, 1e300, 20)])
# Per family and response: V and its slope as functions of the linear predictor, where, and the limit in ulp.
LINKS = {
    ("logistic", 1): (lambda t: softplus(-t), lambda t: -1 / (1 + mpmath.exp(t)), LOGISTIC_RANGE, 4),
    ("logistic", 0): (softplus, lambda t: 1 / (1 + mpmath.exp(-t)), -LOGISTIC_RANGE, 4),
    ("probit", 1): (lambda t: -log_ndtr(t), lambda t: -mills(t), NORMAL_RANGE, 8),
    ("probit", 0): (lambda t: -log_ndtr(-t), lambda t: mills(-t), -NORMAL_RANGE, 8),
    ("poisson", 0): (mpmath.exp, capped(mpmath.exp), both_signs(1e-10, 709), 2),
    ("poisson", 1): (lambda t: mpmath.exp(t) - t, capped(mpmath.expm1), both_signs(1e-10, 709), 4),
}


@pytest.mark.parametrize(("family", "y"), LINKS)
def test_links_are_within_a_few_ulp(family, y):
    value, slope, points, limit = LINKS[family, y]
    row = fp.GLM([[1]], [y], family=family, prior_scale=None)
    assert worst_ulps(row.potential(points[:, None]), value, points) <= limit
    assert worst_ulps(row.gradient(points[:, None])[:, 0], slope, points) <= limit


def test_a_weighted_logistic_row_is_as_accurate():
    value, _, points, limit = LINKS["logistic", 1]
    row = fp.GLM([[1]], [1], family="logistic", prior_scale=None, weights=[2])
    assert worst_ulps(row.potential(points[:, None]) / 2, value, points) <= limit
