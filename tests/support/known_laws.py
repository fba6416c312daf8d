"""Checks of a fit's chains against known moments, at the false-alarm level of `laws`."""

import numpy as np
from laws import FALSE_ALARM, Quadrature, assert_means
from scipy import stats


def assert_moments(draws, mean, sd):
    """Each chain's own mean and mean square are independent estimates, so Student's t needs no effective size."""
    z = (draws - mean) / sd
    estimates = np.concatenate([z.mean(axis=1), (z**2).mean(axis=1) - 1], axis=1)
    scores = estimates.mean(axis=0) / estimates.std(axis=0, ddof=1) * np.sqrt(len(z))
    limit = stats.t.isf(FALSE_ALARM / (2 * scores.size), len(z) - 1)
    assert abs(scores).max() < limit, f"{abs(scores).max():.3g} standard errors off"


def by_rejection(potential, count, rng, reach=30):
    """Exact draws in two dimensions, from uniform proposals. A grid's cells would straddle a slanted wall."""
    grid = Quadrature(potential, [-reach] * 2, [reach] * 2)
    occupied = np.argwhere(grid.mass > 1e-7 * grid.mass.max())
    corners = grid.lower + grid.width * np.array([occupied.min(axis=0) - 3, occupied.max(axis=0) + 4])
    kept, floor = [], potential(rng.uniform(*corners, (200_000, 2))).min() - 0.3
    while sum(map(len, kept)) < count:
        points = rng.uniform(*corners, (100_000, 2))
        excess = potential(points) - floor
        assert excess.min() > 0
        kept.append(points[rng.exponential(size=len(points)) > excess])
    return np.concatenate(kept)[:count]


def assert_same_law(x, reference):
    """Two independent samples of one size agree along six directions, in distribution and in two moments."""
    angles = np.arange(6) * np.pi / 6
    x, reference = ((points - reference.mean(axis=0)) @ [np.cos(angles), np.sin(angles)] for points in (x, reference))
    least = stats.ks_2samp(x, reference, method="asymp").pvalue.min()
    assert least > FALSE_ALARM / len(angles), f"Kolmogorov's p-value is {least:.2g}"
    assert_means(np.hstack([x - reference, x**2 - reference**2]), 0)
