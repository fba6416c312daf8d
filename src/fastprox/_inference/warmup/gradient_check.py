"""Catch a user's gradient that is not that of their potential."""

import numpy as np

from fastprox._numerics.coordinates import AffineMap
from fastprox.errors import ConvergenceError
from fastprox.targets.form import NormalForm

_PROBES = 32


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
