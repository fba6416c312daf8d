"""Curvature from gradients alone, measured across the width of the distribution."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._numerics.limits import DENSE_LIMIT
from fastprox._numerics.newton import RUNAWAY
from fastprox._numerics.operators import Dense, Diagonal, Operator
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError

REFRESH = 40  # steps of a search between measurements of the curvature, each of which costs many steps' gradients
_PROBES = 16  # random directions beyond DENSE_LIMIT, which give each diagonal entry to about a third
_ROUNDS = 40  # of rescaling the probes; each can change a width by 1e8, so they span all of float64
_TOUCHING = 1e-3  # of a width; a search stops short of a wall at which V is undefined
_CRAMPED = 1e3  # a coordinate that is this many times narrower than another may owe that to a corner
_STEEP = 30  # a normal law's V rises this much over about eight standard deviations
_NARROWINGS = 250  # each by a factor of 4, so that together they undo a width of RUNAWAY


def measured_curvature(form: NormalForm, mode: Array) -> Operator:
    """The precision of a normal law that resembles the target."""
    if form.terms is None:
        return _out_of_corner(form, mode, partial(hessian_of, form))
    gradient = form.evaluate(mode[None], terms=False)[1][0]
    stiffness = Diagonal(form.terms.stiffness(mode, gradient))

    def measure(x: Array) -> Operator:
        curvature = hessian_of(form, x).plus(stiffness)
        inside = x if has_hessian(form) else _off_the_walls(form, x, curvature)
        return curvature if inside is x else hessian_of(form, inside).plus(stiffness)

    return _out_of_corner(form, mode, measure)


def _out_of_corner(form: NormalForm, x: Array, measure: Callable[[Array], Operator]) -> Operator:
    """The curvature at x or, if that is in a corner of a domain that only V's infinities state, further inside.

    In the corner some coordinates have no room either way, until those that have room on one side have moved.
    """
    curvature = measure(x)
    if not (form.smooth.is_callback and curvature.is_dense):
        return curvature
    widths = _widths(curvature)
    inside = _off_the_edges(form, x, curvature) if widths.min() < widths.max() / _CRAMPED else x
    if inside is not x:
        roomier = measure(inside)
        curvature = roomier if (_widths(roomier) > _CRAMPED * widths).any() else curvature
    is_trapped = np.isnan(curvature.diagonal())
    if is_trapped.any():
        raise ConvergenceError(
            f"The potential is not finite on either side of its mode along {form.names[is_trapped.argmax()]!r}, so "
            "its support ends in a sharp corner there, or has no volume. State the support with "
            "Composite(target, constraints=...)."
        )
    return curvature


def _widths(curvature: Operator) -> Array:
    """Each coordinate's standard deviation given the others, or zero where that is unknown."""
    precision = curvature.diagonal()
    with np.errstate(all="ignore"):
        return np.where(precision > 0, precision**-0.5, 0)


def _off_the_walls(form: NormalForm, x: Array, curvature: Operator) -> Array:
    """A point one width inside the walls that x touches, if there are any and V is finite there, and else x itself.

    V may be infinitely stiff along a wall, as s + x^2 / s is at s = 0, though the law is not narrow at all.
    """
    width = np.minimum(_widths(curvature), form.upper / 2 - form.lower / 2)
    side = 1.0 * (x - form.lower < _TOUCHING * width) - (form.upper - x < _TOUCHING * width)
    if not side.any():
        return x
    inside = x + side * width
    value, gradient = form.evaluate(inside[None], terms=False)
    return inside if np.isfinite(value).all() and np.isfinite(gradient).all() else x


def _off_the_edges(form: NormalForm, x: Array, curvature: Operator) -> Array:
    """The mean of the points, one width along an axis, opposite which V is not finite. With none, it is x itself."""
    moves = np.diag(_widths(curvature))
    ends = np.clip(x + np.concatenate([moves, -moves]), form.lower, form.upper)
    is_finite = form.is_finite_at(ends)
    leads_inside = is_finite & ~np.roll(is_finite, form.dim)
    return ends[leads_inside].mean(axis=0) if leads_inside.any() else x


def narrowed(form: NormalForm, mode: Array, curvature: Operator, axes: Array) -> Array:
    """The `axes` that whiten that curvature, each shortened until V no longer rises steeply along it on both sides.

    Where V grows faster than a square, every coordinate's secant sees only the stiffest direction. The other directions
    then look flat, and the axes that whiten those secants can be millions of times too long.
    """
    x = _off_the_edges(form, _off_the_walls(form, mode, curvature), curvature)
    shares = np.ones(form.dim)
    is_steep = np.ones(form.dim, bool)
    has_risen = np.zeros(form.dim, bool)  # an infinite V shows only an edge, which x may be very near
    for _ in range(_NARROWINGS):
        moves = (axes * shares).T[is_steep]
        values = form.values(np.clip(np.vstack([x, x + moves, x - moves]), form.lower, form.upper))
        rises = values[1:].reshape(2, -1).min(axis=0) - values[0]
        has_risen[is_steep] |= (rises > _STEEP) & np.isfinite(rises)
        is_steep[is_steep] = rises > _STEEP
        if not is_steep.any():
            break
        shares[is_steep] /= 4
    return axes * np.where(has_risen, shares, 1)


def hessian_of(form: NormalForm, x: Array) -> Operator:
    """The curvature about x of all of V but its coordinate terms."""
    return form.smooth.hessian(x) if has_hessian(form) else _secant_curvature(form, x)


def has_hessian(form: NormalForm) -> bool:
    return form.smooth.has_hessian and not form.matrix_terms


def _secant_curvature(form: NormalForm, x: Array) -> Operator:
    """Gradient differences over about one standard deviation, whatever the units.

    Unlike the Hessian this is meaningful where V is flat or kinked at x. It is a matrix up to
    DENSE_LIMIT dimensions and a diagonal beyond; zero where V is linear as far as can be seen.
    Each round probes both ways from x, along every axis or along random signs, and then rescales each coordinate's
    width towards the standard deviation that the probes imply.
    """
    dim = form.dim
    dense = dim <= DENSE_LIMIT
    probes = np.eye(dim) if dense else np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, dim))
    # No probe is wider than its box, or than two scales of its l1 term.
    widest = np.full(dim, RUNAWAY)
    if form.terms is not None:
        widest = np.minimum(form.upper - form.lower, 2 / np.maximum(form.terms.l1, 2 / RUNAWAY))
    width = np.minimum(np.maximum(1.0, 1e-8 * abs(x)), widest)
    too_narrow = np.zeros(dim)
    too_wide = np.full(dim, np.inf)
    at_x = form.evaluate(x[None], terms=False)[1]
    for round_ in range(_ROUNDS):
        ends = np.clip(x + np.concatenate([probes, -probes]) * width, form.lower, form.upper)
        value, gradient = form.evaluate(ends, terms=False)
        # An end beyond the potential's domain falls back to x, which leaves a one-sided difference.
        lost = ~(np.isfinite(value) & np.isfinite(gradient).all(axis=1))
        is_cut = lost.reshape(2, -1).any(axis=0)
        ends[lost] = x
        gradient[lost] = at_x
        span = ends[: len(probes)] - ends[len(probes) :]
        change = gradient[: len(probes)] - gradient[len(probes) :]
        with np.errstate(all="ignore"):
            if dense:
                curvature = np.nan_to_num(change / np.diag(span)[:, None], posinf=0, neginf=0)
                diagonal = np.diag(curvature)
                blind = is_cut & (np.diag(span) == 0)
            else:
                curvature = diagonal = np.nan_to_num(np.sqrt((change**2).sum(0) / (span**2).sum(0)))
                blind = np.full(dim, lost.all())
            # Each probe's width in standard deviations. One with no end left but x itself is far too wide.
            excess = np.where(blind, 1e6, np.sqrt(np.maximum(diagonal, 0)) * width)
            settled = (excess < 2) & ((excess > 0.5) | (width >= widest))
            if settled.all() or round_ == _ROUNDS - 1:
                break
            if dense:  # each probe answers for its own coordinate, so a bracket stays valid
                too_narrow = np.where(excess < 1, width, too_narrow)
                too_wide = np.where(excess > 1, width, too_wide)
            guess = np.minimum(width / np.clip(excess, 1e-8, 1e8) ** (1 if dense else 0.7), widest)
            bracketed = (too_narrow > 0) & np.isfinite(too_wide)
            width = np.where(settled, width, np.where(bracketed, np.sqrt(too_narrow * too_wide), guess))
    if not dense:
        return Diagonal(curvature)
    # Where V is linear up to the edge of its domain, the slope or the room between the edges sets the scale.
    edged = (diagonal <= 0) & (is_cut | np.isfinite(too_wide))
    with np.errstate(all="ignore"):  # a coordinate with no room at all gets NaN
        # An edge within one width confines a coordinate by itself, however the others move.
        walls = np.where(edged, at_x[0] ** 2 + 1 / too_wide**2, is_cut * abs(diagonal))
        return Dense(_symmetric(curvature + np.diag(walls)))


def _symmetric(curvature: Array) -> Array:
    """Secants of a convex function need not form a positive semi-definite matrix; make them."""
    unit = np.sqrt(np.maximum(np.diag(curvature), 0))
    inverse = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 0)
    scaled = np.nan_to_num(curvature * inverse * inverse[:, None])
    values, vectors = np.linalg.eigh(np.clip((scaled + scaled.T) / 2, -1, 1))
    return (vectors * abs(values)) @ vectors.T * unit * unit[:, None]
