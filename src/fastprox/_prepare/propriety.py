"""Tell whether a potential rises in every direction from the point where a search for its minimum ended."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import NormalPotential
from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._numerics.hessian import Hessian
from fastprox._numerics.krylov import softest_direction
from fastprox._numerics.limits import FACTOR_LIMIT
from fastprox._numerics.operators import RIDGE, Operator, Solver
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError

_FAR = 100  # standard deviations, over which a proper potential must rise
_LEAST_RISE = 1e-2  # over that distance; a normal law's is 5000, and this is still above V's rounding
_INVERSE_ITERATIONS = 3  # which are enough where one direction has no curvature
# How many widths away a search begins again, and within how many it has come back. Each takes the direction that the
# one before it left, in which a valley has a larger part.
_RESTARTS = ((3, 1e-3), (1e3, 0.1), (1e6, 1e5))
# A user's potential may hide a vague prior. One that does not show even from here is too vague to be sampled.
_LAST_RESTART = (1e10, 1e9)
_SOFT = 0.05  # an eigenvalue of secants, on a unit diagonal, that may be their error along a level valley
_MOST_NAMED = 8  # coordinates in a message


def is_plainly_proper(form: NormalForm) -> bool:
    """Whether V is a normal law's, or else each coordinate is held by its own prior, bounds or l1 term."""
    return isinstance(form.smooth, NormalPotential) or (form.parts is not None and bool(_is_held(form).all()))


def check_by_curvature(
    form: NormalForm, x: Array, curvature: Hessian, solve: Solver, suspects: list[Array], walls: int = 0
) -> None:
    """Raise if V stays level from x along one of the `suspects`, or either way along its least curved direction.

    `solve` multiplies by the inverse of the curvature, and `walls` counts the terms of any barrier in it.
    """
    unit = _inverse_widths(form, curvature.diagonal)
    softest = softest_direction(solve, unit, _INVERSE_ITERATIONS)[0]
    directions = np.array([*suspects, softest, -softest])
    if form.smooth.convexity == 0:  # however vague, a prior ends any direction
        directions[:, _has_prior(form)] = 0
    density = form.compile()
    for direction in directions:
        if not direction.any():
            continue
        direction = direction / abs(direction * unit).max()
        # A polytope may reach a few standard deviations further for each wall.
        far = x + (_FAR + 4 * walls) * direction / np.sqrt(max(curvature.bend(direction), RIDGE**2))
        # What sticks out of the box is rounding, or else the box itself makes this direction proper.
        inside = far.clip(form.lower, form.upper)
        if abs((far - inside) * unit).max() < 1 and stays_level(density, x, inside):
            raise improper(form, direction * unit, "does not rise")


def check_by_restarts(form: NormalForm, x: Array, curvature: Operator, descend: Callable[..., Array]) -> None:
    """Raise if searches that begin ever further from x do not come back, and end no higher than it.

    This is for a `curvature` that is too rough to point along an endless valley.
    `descend(start, until)` minimises V, and so finds the valley's floor, but stops at a point where `until` is true.
    """
    unit = _inverse_widths(form, curvature.diagonal())
    is_free = ~_is_held(form)

    def is_within(radius: float, point: Array) -> bool:
        return not abs((point - x) * unit * is_free).max() > radius

    if not is_free.any():
        return
    if curvature.is_dense:
        suspects = _suspects_of_secants(form, x, curvature, is_free)
    else:
        noise = np.random.default_rng(0).standard_normal(form.dim) * is_free
        suspects = [*_softest_among_flat_columns(form, x), noise, -noise]
    restarts = [*_RESTARTS, _LAST_RESTART] if form.smooth.is_callback else _RESTARTS
    for direction in suspects:
        for distance, radius in restarts:
            start = np.clip(x + distance * direction / abs(direction).max() / unit, form.lower, form.upper)
            end = start if stays_level(form.compile(), x, start) else descend(start, partial(is_within, radius))
            if is_within(radius, end) or not stays_level(form.compile(), x, end):
                break
            direction = (end - x) * unit * is_free
        else:
            raise improper(form, direction, "does not rise")


def _suspects_of_secants(form: NormalForm, x: Array, curvature: Operator, is_free: Mask) -> list[Array]:
    """Directions, in widths, that are worth a search: the axes along which V is level, and any very soft direction."""
    unit = np.sqrt(curvature.diagonal())
    axes = np.concatenate([np.eye(form.dim)[is_free], -np.eye(form.dim)[is_free]])
    ends = x + _RESTARTS[0][0] * axes / unit
    is_inside = ((form.lower < ends) & (ends < form.upper)).all(axis=1, where=axes != 0)
    values = form.values(np.vstack([x, ends[is_inside]]))
    suspects = list(axes[is_inside][values[1:] < values[0] + _LEAST_RISE])
    eigenvalues, vectors = np.linalg.eigh(curvature.toarray() / unit / unit[:, None])
    softest = vectors[:, 0] * is_free
    return [*suspects, softest, -softest] if eigenvalues[0] < _SOFT and softest.any() else suspects


def _softest_among_flat_columns(form: NormalForm, x: Array) -> list[Array]:
    """Both ways along the least curved direction, in widths, of a design's columns that no prior or term holds.

    A search without the whole Hessian would take thousands of steps to find a valley of collinear columns.
    """
    parts = form.parts
    flat = ~form.restricted & ~_has_prior(form)
    if parts is None or parts.design is None or parts.likelihood is None or not 0 < flat.sum() <= FACTOR_LIMIT:
        return []
    hessian = Hessian.of(parts.design.take_columns(flat).gram(parts.likelihood.curvature(parts.design.apply(x))))
    unit = np.sqrt(hessian.diagonal)
    direction = np.zeros(form.dim)
    direction[flat] = unit * softest_direction(hessian.solve, unit, _INVERSE_ITERATIONS)[0]
    return [direction, -direction]


def stays_level(density: Density, x: Array, far: Array) -> bool:
    """Whether V is no higher at `far` than at x, which is near its minimum."""
    values = evaluate_points(density, np.array([x, far]), True, False)[0]
    return bool(values[1] < values[0] + _LEAST_RISE)


def _inverse_widths(form: NormalForm, diagonal: Array) -> Array:
    """The roots of a curvature's diagonal. Raises if a coordinate has no curvature at all."""
    if not (diagonal > 0).all():
        raise improper(form, np.where(diagonal > 0, 0.0, 1.0), "is flat")
    return np.sqrt(diagonal)


def _is_held(form: NormalForm) -> Mask:
    """The coordinates that cannot run off: by their prior, by two bounds, or by an l1 term steeper than any slope."""
    is_held = _has_prior(form) | np.isfinite(form.upper - form.lower)
    if form.terms is not None and form.parts is not None:
        is_held |= form.terms.l1 > (0 if form.parts.slope is None else abs(form.parts.slope))
    return is_held


def _has_prior(form: NormalForm) -> Mask:
    """The coordinates that have a normal prior of their own."""
    if form.parts is None or not form.parts.precision.is_diagonal:
        return np.zeros(form.dim, bool)
    return form.parts.precision.array > 0


def names_along(names: Sequence[str], direction: Array) -> str:
    """The coordinates that have a noticeable part in a direction, the largest first, for a message."""
    size = abs(direction)
    involved = [repr(names[index]) for index in np.argsort(-size) if size[index] >= 0.02 * size.max()]
    rest = len(involved) - _MOST_NAMED
    return ", ".join(involved[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def improper(form: NormalForm, direction: Array, behaviour: str) -> ConvergenceError:
    """The error for a V that has this behaviour along a direction. If V is known to be proper, rounding is to blame."""
    if form.smooth.convexity > 0:
        return too_wide(form.names, direction)
    return ConvergenceError(
        f"The target is improper: its potential {behaviour} along a direction made of "
        f"{names_along(form.names, direction)}. {form.smooth.cures.improper}."
    )


def too_wide(names: Sequence[str], direction: Array) -> ConvergenceError:
    return ConvergenceError(
        "The target is so much wider in some directions than in others that float64 lacks the precision to sample "
        f"it. Give {names_along(names, direction)} a tighter prior or rescale them. If their columns are "
        "collinear, drop one."
    )
