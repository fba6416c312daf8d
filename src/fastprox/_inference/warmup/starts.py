"""Starting points for warm-up: spread like the target, and never deep in a tail."""

import numpy as np

from fastprox._validation.checks import Array
from fastprox.targets import Target


def reflect_into_box(target: Target, x: Array) -> Array:
    lower, upper = target.lower, target.upper
    with np.errstate(invalid="ignore"):
        x = np.where(x < lower, 2 * lower - x, np.where(x > upper, 2 * upper - x, x))
    return np.clip(x, lower, upper)


def pull_in(target: Target, points: Array, mode: Array) -> Array:
    """Shrink each point towards the mode until its V is typical. An exponential tail would trap it."""
    ceiling = target._evaluate(mode[None])[0][0] + target.dim + 3 * np.sqrt(target.dim)
    points = np.array(points)
    for attempt in range(60):
        value, gradient = target._evaluate(points)
        far = ~((value <= ceiling) & np.isfinite(gradient).all(axis=1))
        if not far.any():
            return points
        points[far] = mode + 0.7 ** (1 + attempt // 4) * (points[far] - mode)
    points[far] = mode
    return points
