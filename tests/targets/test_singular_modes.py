"""A potential that is infinitely stiff at its mode, on a wall, is still proper."""

import numpy as np
from laws import assert_uniform
from scipy import special, stats

import fastprox as fp


def test_the_perspective_of_a_square_is_sampled():
    """V = s + x^2 / 2s makes s a gamma variable of shape 3/2, and x normal with variance s."""

    def gradient(v):
        return np.array([1 - v[1] ** 2 / (2 * v[0] ** 2), v[1] / v[0]])

    smooth = fp.Potential(lambda v: v[0] + v[1] ** 2 / (2 * v[0]), gradient, dim=2)
    fit = fp.sample(fp.Composite(smooth, lower=[0, -np.inf]), rng=0, progress=False)
    s, x = fit.draws[:, :: fit.draws.shape[1] // 25].reshape(-1, 2).T
    assert fit.converged
    assert_uniform(stats.gamma(1.5).cdf(s))
    assert_uniform(special.ndtr(x / np.sqrt(s)))
