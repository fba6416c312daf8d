"""Catch the faults of a user's potential that chains started near one mode would not reveal."""

import numpy as np

from fastprox._geometry.coordinates import AffineMap
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.targets.form import NormalForm

_PROBES = 32
_RADII = (3, 10, 30, 100)  # in standard deviations
_SEARCHES = 4


def check_gradient(form: NormalForm, map: AffineMap, rounding: float = 0.0) -> None:
    """Compare short differences of V with its gradient, at points spread by `map`."""
    noise = np.random.default_rng(0).standard_normal((2, _PROBES, form.dim))
    a, b = (form.reflected(map.leave(u)) for u in (noise[0], noise[0] + 0.02 * noise[1]))
    (value_a, gradient_a), (value_b, gradient_b) = form.evaluate(a, terms=False), form.evaluate(b, terms=False)
    with np.errstate(all="ignore"):
        rise = value_b - value_a
        slopes = np.sum(np.stack([gradient_a, gradient_b]) * (b - a), axis=2)
        error = abs(rise - slopes.mean(axis=0)) - abs(slopes[0] - slopes[1]) - 1e-6 * abs(value_a) - 4 * rounding
        usable = np.isfinite(error)
    if usable.sum() >= 4 and np.median(error[usable]) > 0.05 * np.median(abs(rise[usable])):
        worst = np.argmax(np.where(usable, error, -np.inf))
        raise ConvergenceError(
            f"The gradient is wrong: over a short move the potential changed by {rise[worst]:.3g}, but its gradient "
            f"predicts {slopes[:, worst].mean():.3g}. It must be the gradient of V, which is minus the log density."
        )


def check_one_mode(form: NormalForm, map: AffineMap) -> None:
    """Where far points disprove convexity, search from them for a second mode behind a barrier."""
    mode = map.centre
    level = form.evaluate(mode[None])[0][0]
    smooth_level = form.evaluate(mode[None], terms=False)[0]
    noise = np.random.default_rng(0).standard_normal((_PROBES // 2, form.dim))
    suspects: list[tuple[float, Array]] = []
    for radius in _RADII:
        points = form.reflected(map.leave(radius * np.concatenate([noise, -noise])))
        with np.errstate(all="ignore"):
            value, gradient = form.evaluate(points, terms=False)
            # Convexity makes the slope away from the mode at least the mean slope on the way there.
            steepening = np.sum(gradient * (points - mode), axis=1) / abs(value - smooth_level)
        suspects += [(steepening[row], points[row]) for row in np.flatnonzero(steepening < 0.9)]
    for _, point in sorted(suspects, key=lambda suspect: suspect[0])[:_SEARCHES]:
        _raise_if_apart(form, mode, level, point)


def _raise_if_apart(form: NormalForm, mode: Array, level: float, guess: Array) -> None:
    try:
        other = form.mode_near(guess)
    except ConvergenceError:
        return
    between = form.evaluate(np.linspace(mode, other, _PROBES))[0]
    if between[-1] < level + 10 + form.dim and between.max() > max(level, between[-1]) + 5:
        raise ConvergenceError(
            "The potential is not convex: it has at least two modes, with a barrier between them that chains "
            "would seldom cross. fastprox samples log-concave targets; restrict it to one mode with Composite."
        )
