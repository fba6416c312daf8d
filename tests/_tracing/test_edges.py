"""Ties, infinities, NaNs in unused branches and far tails, where a simplified graph could part from the formula."""

import operator

import numpy as np
import pytest
from scipy import sparse, special
from traces import value_and_gradient

import fastprox as fp
from fastprox._tracing._instructions import Op

INF, NAN, LOG2 = np.inf, np.nan, np.log(2)
ROWS = np.arange(40.0)
SOME_NAN = np.where(ROWS % 2, ROWS, NAN)
NEIGHBOURS = sparse.csr_array(~np.eye(3, dtype=bool))

# Each has a function, a point, the value there, and the gradient.
CASES = {
    "logaddexp at a tie": (lambda x: np.logaddexp(x[0], x[1]), [1, 1], 1 + LOG2, [0.5, 0.5]),
    "logaddexp of one term twice": (lambda x: np.logaddexp(x[0], x[0]), [1], 1 + LOG2, [1]),
    "softplus at zero": (lambda x: np.log1p(np.exp(x[0])), [0], LOG2, [0.5]),
    "logsumexp at a tie": (special.logsumexp, [0] * 4, 2 * LOG2, [0.25] * 4),
    "softmax at a tie": (lambda x: special.softmax(x)[0], [0, 0], 0.5, [0.25, -0.25]),
    "maximum at a tie": (np.max, [2, 2, 1], 2, [0.5, 0.5, 0]),
    "maximum of many": (np.max, ROWS, 39, ROWS == 39),
    "sorting ties": (lambda x: np.sort(x).sum(), [1, 1, 1], 3, [1, 1, 1]),
    "a kink": (lambda x: abs(x[0]), [0], 0, [0]),
    "a knot": (lambda x: np.interp(x[0], [0, 1, 2], [0, 1, 4]), [1], 1, [2]),
    "a norm at the origin": (lambda x: np.linalg.norm(x) ** 2 + np.linalg.norm(x) ** 3, [0, 0], 0, [0, 0]),
    "a power at zero": (lambda x: np.sum(abs(x) ** 1.5 + x**2 + x**0), [0], 1, [0]),
    "a power of zero": (lambda x: np.sum(np.array([0, 1]) ** x[0]), [2], 1, [0]),
    "a power of a negative": (lambda x: np.sum(x[0] ** np.arange(4)), [-2], -5, [9]),
    "a product with a zero": (np.prod, [0, 2, 3], 0, [6, 0, 0]),
    "a running product with a zero": (lambda x: np.cumprod(x).sum(), [2, 0, 3], 2, [1, 8, 0]),
    "a distance of zero": (lambda x: np.sqrt(np.sum((x[:, None] - x) ** 2 * np.eye(2))) + x[0], [1, 2], 1, [1, 0]),
    "a whole quotient": (lambda x: np.round(x[0]) // 49, [49.2], 1, [0]),
    "a share of a count": (lambda x: 1.0 * (np.mean(x > 0) >= 0.5), [1, -1] * 49, 1, None),
    "a count over a count": (lambda x: np.floor(np.floor(x) / np.floor(x[0])).sum(), [49.2, 98.5], 3, [0, 0]),
    "a rounded decimal": (lambda x: 1.0 * (np.round(x[0], 1) <= 0.3), [0.31], 1, [0]),
    "a whole power": (lambda x: np.floor(2 ** np.floor(x) + np.exp2(np.floor(x)))[0], [3.5], 16, [0]),
    "a power near one": (lambda x: np.log(1 - (1 - 2.0**-44 * (x > 0)) ** 2)[0], [1], -43 * LOG2, [0]),
    "a whole root": (lambda x: np.floor(np.cbrt(np.floor(x))).sum(), ROWS**3 + 0.5, ROWS.sum(), None),
    "a whole logarithm": (lambda x: np.floor(np.log10(np.floor(x))).sum(), 10 ** ROWS[:16] + 0.5, 120, None),
    "a factorial": (lambda x: np.floor(special.gamma(np.ceil(x))).sum(), ROWS[:9] + 0.5, 46234, None),
    "a count of subsets": (lambda x: np.floor(special.binom(20, np.floor(x))).sum(), ROWS[:21] + 0.5, 2**20, None),
    "minus zero": (lambda x: np.exp(-1 / np.where(x[0] > 9, -0.0, 0.0 * x[1] ** 2) + 0.0), [1, 1], 0, None),
    "zero log zero": (lambda x: special.xlogy(np.array([0, 2]), x).sum(), [0, 1], 0, [0, 2]),
    "an unused logarithm": (lambda x: np.where(x > 0, np.log(x), x).sum(), [-1, 0, 1], -1, [1, 1, 1]),
    "an unused root": (lambda x: np.where(x[0] > 0, np.sqrt(x[0]), 0), [-1], 0, [0]),
    "an unused overflow": (lambda x: np.where(x < 1, np.exp(x), x).sum(), [0, 900], 901, [1, 1]),
    "an unused factor of all rows": (lambda x: np.where(x[0] > ROWS, np.log(x[0]) * ROWS, 1).sum(), [-1], 40, [0]),
    "an unused sum": (lambda x: np.where(x[0] > 0, np.log(x[0] * ROWS).sum(), x[0]), [-1], -1, [1]),
    "an unused entry": (lambda x: np.log(x * [1, -1])[0], [1, 1], 0, [1, 0]),
    "an unused running sum": (lambda x: np.cumsum(np.log(x))[0], [1, -1], 0, [1, 0]),
    "unused data": (lambda x: np.where(ROWS % 2, SOME_NAN * x[0], 0).sum(), [2], 800, [400]),
    "an unused row": (lambda x: (np.array([[1, 2], [NAN, 1], [1, 1]]) @ x)[0], [1, 1], 3, [1, 2]),
    "an unused factorisation": (
        lambda x: np.where(x[0] > 0, np.linalg.cholesky(np.diag(x)).sum(), x[1]),
        [-1, 2],
        2,
        [0, 1],
    ),
    "an unused solution": (lambda x: np.where(x[0] > 0, np.linalg.inv(np.outer(x, x)).sum(), x[1]), [0, 2], 2, [0, 1]),
    "an unused triangle": (lambda x: np.where(x[0] > 0, np.linalg.inv(np.diag(x)).sum(), x[1]), [0, 2], 2, [0, 1]),
    "an unused product": (
        lambda x: np.where(x[0] > 0, (np.log(x[0] * np.ones((4, 4))) @ np.resize(x, (4, 4))).sum(), x[1]),
        [-1, 2],
        2,
        [0, 1],
    ),
    "a term that is impossible": (
        lambda x: np.logaddexp(np.logaddexp(x[0] - INF, x[1] - INF), x[0]),
        [1, 2],
        1,
        [1, 0],
    ),
    "impossible terms": (lambda x: special.logsumexp(x + np.array([0, -INF, -INF])), [1, 2, 3], 1, [1, 0, 0]),
    "a weight of zero": (lambda x: special.logsumexp(x, b=[1, 0]), [1, 900], 1, [1, 0]),
    "an infinite cut": (lambda x: special.expit(INF - x[0]) - special.ndtr(-INF - x[0]), [1], 1, [0]),
    "zero times infinity": (lambda x: 0 * np.exp(x[0]), [900], NAN, None),
    "a wall": (lambda x: np.where(x[0] > 0, x[0], INF), [-1], INF, [0]),
    "a root of a negative square": (lambda x: np.sqrt(x[0]) ** 2, [-1], NAN, None),
    "a logarithm undone": (lambda x: np.exp(np.log(x[0])), [-1], NAN, None),
    "far softplus": (lambda x: np.log(1 + np.exp(x)).sum(), [900, -900], 900, [1, 0]),
    "far logistic": (
        lambda x: np.log(1 / (1 + np.exp(-x[0]))) + np.log(1 - special.expit(x[1])),
        [-900, 900],
        -1800,
        [1, -1],
    ),
    "far log cosh": (lambda x: np.log(np.cosh(x[0])), [-900], 900 - LOG2, [-1]),
    "far probit": (lambda x: np.log(special.ndtr(x[0])), [-1e5], special.log_ndtr(-1e5), [1e5 + 1e-5]),
    "far logsumexp": (special.logsumexp, [1e300, 0, -1e300], 1e300, [1, 0, 0]),
    "far expit": (lambda x: special.expit(x).sum(), [-700, 40], 1, np.exp([-700, -40])),
    "scales that cancel": (lambda x: 1e200 * (1e200 * x[0]), [1e-300], 1e100, None),
    "a tiny divisor": (lambda x: np.sum(x * 1e-310 / 1e-310), [1, 2], 3, None),
}


@pytest.mark.simd
@pytest.mark.parametrize("name", CASES)
def test_a_value_and_its_gradient_are_exact(name):
    function, x, value, gradient = CASES[name]
    values, gradients = value_and_gradient(function, x)
    np.testing.assert_allclose(values[0], value, rtol=1e-12)
    if gradient is not None:
        np.testing.assert_allclose(gradients[0], np.array(gradient, float), rtol=1e-12)


def through_a_view(array, update, other):
    update(array[1:], other)
    return array


# Truth values add up to at most one, and integers are cut off. Trial points can miss a trace that forgets either.
TYPED = {
    "append": lambda x: np.append(x > 0, True),
    "insert": lambda x: np.insert(x > 0, 1, 2),
    "pad": lambda x: np.pad(x > 0, 1, constant_values=2),
    "block": lambda x: np.block([x > 0, x > 1]),
    "r_": lambda x: np.r_["0,2", x > 0, x > 1],
    "choose": lambda x: np.choose([0, 1, 0], [x > 0, x > 1]),
    "along an axis": lambda x: np.apply_along_axis(lambda row: row > 0, 0, x),
    "abs": lambda x: abs(x > 0),
    "fmax": lambda x: np.fmax(x > 0, x > 1),
    "nanmin": lambda x: np.nanmin(x > -1),
    "max": lambda x: np.max(x > 0),
    "max from a first value": lambda x: np.max(x > 0, initial=0),
    "a product": lambda x: np.multiply.reduce(x > -1),
    "a sparse product": lambda x: NEIGHBOURS @ (x > 0),
    "multi_dot": lambda x: np.linalg.multi_dot([x > -1, x[:, None] > x - 2, x > 0]),
    "einsum with numbers": lambda x: np.einsum("ij,jk,k", x[:, None] > x - 2, x[:, None] < x + 2, x),
    "matmul": lambda x: (x > 0) @ (x > -1),
    "dot": lambda x: np.dot([True, True, True], x > 0),
    "einsum": lambda x: np.einsum("i,i,i", x > 0, x > -1, x < 9),
    "kron": lambda x: np.kron(x > 0, x > 1),
    "convolve": lambda x: np.convolve(x > 0, x > -1),
    "a count": lambda x: (x > 0) @ np.arange(3),
    "full": lambda x: np.full(2, x[0] > 0),
    "full of integers": lambda x: np.full_like(np.arange(2), x[0]),
    "joined as integers": lambda x: np.concatenate([x, x], dtype=int, casting="unsafe"),
    "^=": lambda x: through_a_view(x > 0, operator.ixor, x[1:] > 1),
    "//=": lambda x: through_a_view(x.copy(), operator.ifloordiv, 2),
    "@=": lambda x: through_a_view(x.copy(), operator.imatmul, np.ones((2, 2))),
    "piecewise": lambda x: np.piecewise(x, x < 0, [np.sin, 2]),
}


@pytest.mark.parametrize("name", TYPED)
def test_a_result_has_numpy_s_type(name):
    def function(x):
        result = TYPED[name](x)
        return np.sum(result + result)

    points = np.random.default_rng(0).normal(0.5, 2, (20, 3))
    np.testing.assert_allclose(value_and_gradient(function, points)[0], [function(x) for x in points])


def test_a_power_of_zero_is_a_constant():
    assert fp.Potential(lambda x: x @ x * int(x[0] ** 0), dim=2).traced


def test_a_stack_of_sides_shares_one_factorisation():
    def function(x):
        return np.sum(np.linalg.solve(x[:4].reshape(1, 1, 2, 2), x.reshape(4, 2, 5)) * ROWS.reshape(1, 4, 2, 5))

    target = fp.Potential(function, dim=40)
    assert target.potential(np.cos(ROWS)) == pytest.approx(function(np.cos(ROWS)))
    assert np.sum(target.form.smooth.program.code[:, 0] == Op.ELIMINATE) == 2  # one of them is the gradient's


@pytest.mark.parametrize("count", [1, 2, 3, 6, 17, 64, 75])
def test_the_sorting_network_sorts(count):
    points = np.random.default_rng(0).normal(size=(50, count))
    values, _ = value_and_gradient(lambda x: np.sort(x) @ np.arange(count), points)
    np.testing.assert_allclose(values, np.sort(points) @ np.arange(count))
