"""Refuse a potential that cannot be sampled as it is computed: too coarsely, or with a wrong gradient."""

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._numerics.coordinates import AffineMap
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError

COARSEST_ROUNDING = 0.03  # the sd of V's rounding errors, which is also the relative error of the density
_FEWEST_NUMBERS = 4  # floats within one standard deviation of a coordinate
_LINES = 8  # along which V's noise is measured, at four points each
_GRADIENT_PROBES = 32  # short moves, over which V is compared with its gradient
_SPACING = 0.01  # of those points, in standard deviations; a smooth V's third differences are then about 1e-6
_NUDGE = 2**12  # in last bits of x, which changes every rounding within V and nothing else
_LOST = 1e-5  # errors of this share of V are a hundred times those of float32
_STOPS = 24  # a sum loses its last digits while a logarithm in x grows from 28 to 37, and chains reach about 100


def check_spread(form: NormalForm, mode: Array, widths: Array) -> None:
    """Raise if a coordinate's law covers too few floating-point numbers."""
    blurred = widths < _FEWEST_NUMBERS * np.spacing(abs(mode))
    if blurred.any():
        at = int(blurred.argmax())
        raise ConvergenceError(
            f"{form.names[at]!r} has a spread of about {widths[at]:.2g} around {mode[at]:.6g}, which is beyond "
            "the precision of float64. Shift it, so that it is measured from near that value."
        )


def check_precision(form: NormalForm, map: AffineMap) -> float:
    """The size of V's rounding errors where `map` puts the mass. Raises if they would distort the law."""
    check_spread(form, map.centre, map.widths)
    level = form.values(map.centre[None])[0]
    rounding = float(np.spacing(abs(level)) / np.sqrt(12))
    if form.smooth.is_callback:
        with np.errstate(all="ignore"):
            rounding = max(rounding, _measured_rounding(form, map))
    if rounding > COARSEST_ROUNDING:
        cure = "Shift or rescale the coordinates, so that the potential is small at its mode."
        if form.smooth.is_callback:
            cure = (
                "Compute it in float64, not float32 (in JAX, jax.config.update('jax_enable_x64', True)), "
                "leave out large constant terms, and make sure that it is repeatable."
            )
        raise ConvergenceError(
            f"The potential has too little precision to sample: near its mode it is about {level:.3g}, with rounding "
            f"errors of about {rounding:.2g}. {cure}"
        )
    return rounding


def _measured_rounding(form: NormalForm, map: AffineMap) -> float:
    """Noise shows in third differences along short lines. A coarse grid, which may hide it, shows in the last bits."""
    noise = np.random.default_rng(0).standard_normal((2, _LINES, form.dim))
    first, last = (form.reflected(map.leave(u)) for u in noise)
    shares = np.arange(4)[:, None, None] * _SPACING / np.sqrt(2 * form.dim)
    values = form.evaluate((first + shares * (last - first)).reshape(-1, form.dim), terms=False)[0]
    values = values.reshape(4, _LINES)
    finite = values[:, np.isfinite(values).all(axis=0)]
    typical = finite[:, finite.max(axis=0) < finite.min(initial=np.inf) + 50 + 10 * form.dim]
    if typical.shape[1] < 2:
        return 0.0
    jitter = np.median(abs(np.diff(typical, 3, axis=0))) / 3  # the median is 0.67 sqrt(20) sds
    return max(float(jitter), _grid(typical) / np.sqrt(12))


def _grid(values: Array) -> float:
    """The largest power of two that divides all the values, if that is rounding rather than a plateau of V."""
    bits = np.bitwise_or.reduce(np.ldexp(np.frexp(values)[0], 53).astype(np.int64), axis=None)
    last = int(bits & -bits)
    return float(np.spacing(abs(values).min()) * last) if last <= 2**33 else 0.0  # float32 has 29 bits fewer


def is_past_precision(form: NormalForm, origin: Array, point: Array) -> bool:
    """Whether V is only rounding error anywhere on the way to the point.

    So it is after a solve with a matrix that is singular to working precision, or where huge terms cancel. Further out
    V may be smooth again, and still false, since a sum that has lost a term altogether has no noise left.
    """
    stops = origin + np.linspace(1, 0, _STOPS, endpoint=False)[:, None] * (point - origin)
    nudge = _NUDGE * np.random.default_rng(0).choice([-1, 1], form.dim) * np.spacing(stops)
    with np.errstate(all="ignore"):
        values = form.values(np.concatenate([stops + count * nudge for count in range(4)])).reshape(4, _STOPS)
        values = values.clip(-1e300)  # rounding may take V to minus infinity, which must count as a jump
        return bool((abs(np.diff(values, 3, axis=0)) > 1 + _LOST * abs(values).max(axis=0)).any())


def check_gradient(form: NormalForm, map: AffineMap, rounding: float = 0.0) -> None:
    """Compare short differences of V with its gradient, at points spread by `map`."""
    noise = np.random.default_rng(0).standard_normal((2, _GRADIENT_PROBES, form.dim))
    a, b = (form.reflected(map.leave(u)) for u in (noise[0], noise[0] + 0.02 * noise[1]))
    value_a, gradient_a = form.evaluate(a, terms=False)
    value_b, gradient_b = form.evaluate(b, terms=False)
    with np.errstate(all="ignore"):
        rise = value_b - value_a
        slopes = np.sum(np.stack([gradient_a, gradient_b]) * (b - a), axis=2)
        # The rise should lie between the slopes at the two ends, up to single precision and V's own rounding.
        error = abs(rise - slopes.mean(axis=0)) - abs(slopes[0] - slopes[1]) - 1e-6 * abs(value_a) - 4 * rounding
        usable = np.isfinite(error)
    if usable.sum() >= 4 and np.median(error[usable]) > 0.05 * np.median(abs(rise[usable])):
        worst = np.argmax(np.where(usable, error, -np.inf))
        found = (
            f"over a short move the potential changed by {rise[worst]:.3g}, but its gradient predicts "
            f"{slopes[:, worst].mean():.3g}"
        )
        if form.smooth.gradient_from == "code":
            raise ConvergenceError(
                f"The gradient is wrong: {found}. It must be the gradient of V, which is minus the log density."
            )
        raise ConvergenceError(
            f"The potential has jumps: {found}. Make it continuous, and compute it in float64 without rounding."
        )
