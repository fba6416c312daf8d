"""The pilot fit's two searches: for the coefficients and effects given the scales, and for the scales."""

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.reparameterisation import propriety
from fastprox.regression.reparameterisation.approximation import Approximation
from fastprox.regression.reparameterisation.smoothing import Smoothed
from fastprox.regression.reparameterisation.working import Working

_NEWTON_STEPS = 200  # separated outcomes gain one unit of the linear predictor a step
_OUTER_STEPS = 6  # after these, a new approximation is worth more than further steps
_LENGTHS = np.array([4, 2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 32, 1 / 256])  # tried at once, one in each lane
_CLOSE = 0.5  # a squared distance in posterior standard deviations, within which warm-up does the rest
_EXACT = 1e-8  # the same, where the last step must show whether a flat prior leaves a direction endless
_REACH = 1.0  # the longest step in a log scale
_TRUSTED = 2.5  # how far a log scale may move before the approximation is made again
_PROBE = 1e-4  # the step of finite differences


def fit_given_scales(working: Working, x: Array, spread: Array, checks_propriety: bool) -> tuple[Array, Approximation]:
    """The mode of the free coefficients and the effects, and the normal approximation near it."""
    model, potential = working.model, Smoothed(working.by_rows, spread)
    is_quadratic = model.family.is_squares and model.priors.are_normal
    may_be_endless = checks_propriety and not model.family.is_squares and model.priors.flat[working.position].any()
    # With nothing else to fit, the mode is worth having exactly.
    tolerance = _EXACT if may_be_endless or model.population == len(working.position) == model.dim else _CLOSE
    for _ in range(_NEWTON_STEPS):
        (value,), (gradient,) = potential.evaluate(x[None])
        propriety.check_finite(value, gradient)
        approximation = Approximation(working, x, gradient, working.curvature(x + spread))
        step = approximation.step
        decrement = float(-gradient @ step)
        if is_quadratic:
            x = x + step
            break
        if (length := _line_search(potential, x, step, value)) is not None:
            x = x + length * step
        if length is None or decrement < tolerance:
            break
    if may_be_endless:
        propriety.check_direction(working, x, step)
    approximation.move_to(x)
    return x, approximation


def _line_search(potential: Smoothed, x: Array, step: Array, value: float) -> float | None:
    """A multiple of the step at which the potential is lower, if rounding leaves one."""
    for shrink in 1e-3 ** np.arange(8):
        lengths = shrink * _LENGTHS
        values = potential.values(x + lengths[:, None] * step)
        if (lower := values < value).any():
            return float(lengths[np.argmin(np.where(lower, values, np.inf))])
    return None


def fit_scales(potential: Smoothed, start: Array, outer: slice, coefficients: int) -> tuple[Array, Array, bool]:
    """Newton's method in the outer entries of u, of which the first so many are `coefficients`.

    Returns the point, the Hessian in those entries, and whether the start was already near.
    """
    u, count = start, outer.stop - outer.start
    reach = np.full(count, _REACH)
    reach[:coefficients] += abs(start[outer][:coefficients])  # far from any bound, a coefficient is linear in u
    curvature = np.eye(count)
    for _ in range(_OUTER_STEPS if count else 0):
        points = np.tile(u, (count + 1, 1))
        points[1:, outer] += _PROBE * np.eye(count)
        values, gradients = potential.evaluate(points)
        if not np.isfinite(gradients[:, outer]).all():
            break
        slope = gradients[0, outer]
        differences = (gradients[1:, outer] - slope) / _PROBE
        bends, axes = np.linalg.eigh((differences + differences.T) / 2)
        bends = abs(bends).clip(0.05)  # a log scale's standard deviation is seldom over four
        curvature = (axes * bends) @ axes.T
        newton = -axes @ (slope @ axes / bends)
        if -slope @ newton < _CLOSE / 10:
            break
        step = np.zeros(len(u))
        step[outer] = newton / max(1, (abs(newton) / reach).max()) / 2
        if (length := _line_search(potential, u, step, values[0])) is None:
            break
        u = u + length * step
        if (abs(u - start)[outer] > _TRUSTED * reach).any():
            break
    move = (u - start)[outer]
    return u, curvature, bool(move @ curvature @ move < _CLOSE * max(1, count) and (abs(move) < reach).all())
