"""Where chains begin."""

from typing import Any, TypeAlias

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._form.form import NormalForm
from fastprox._inference.frame import Frame
from fastprox._prepare import geometry
from fastprox._validation import checks, tables
from fastprox._validation.checks import Array
from fastprox.targets import Gaussian, Target

Start: TypeAlias = Gaussian | Array | None  # a law, rows of points, or the mode
_PULLS = tuple(10.0 ** np.arange(-9, 1))  # shares of the way to the centre, from a rounding error to all of it


def check_start(target: Target, start: Any, chains: int | None, default: int) -> tuple[Start, int]:
    """The start as None, a Gaussian or rows of points inside the box, and the number of chains."""
    count = None if chains is None else checks.count("chains", chains)
    dim = target.dim
    if isinstance(start, Gaussian) and start.dim != dim:
        raise ValueError(f"start has dimension {start.dim} but the target has {dim}; make them equal.")
    if start is None or isinstance(start, Gaussian):
        return start and _in_order(start, target.labels), count or default
    if isinstance(start, Target):
        raise TypeError(f"start is a {type(start).__name__}; pass a point, one point per chain, or a Gaussian.")
    points = checks.floats("start", checks.by_name("start", start, target.labels), copy=False)
    if points.ndim == 0 and dim == 1:
        points = points.reshape(1)
    if points.ndim not in (1, 2) or points.shape[-1] != dim or not points.size:
        raise ValueError(
            f"start has shape {points.shape} but the target has dimension {dim}; "
            f"pass shape ({dim},) or (chains, {dim})."
        )
    if points.ndim == 2 and count is not None and len(points) not in (1, count):
        raise ValueError(f"start has {len(points)} rows but chains is {count}; pass one row per chain, or one point.")
    _check_inside(target, checks.finite("start", points))
    return np.atleast_2d(points), count or (len(points) if points.ndim == 2 else default)


def points_of(start: Start) -> Array | None:
    """Rows of points at which a checked start says that V is defined."""
    return start.mean[None] if isinstance(start, Gaussian) else start


def _in_order(start: Gaussian, names: tuple[str, ...] | None) -> Gaussian:
    """The same law, with its named coordinates in the order of `names`."""
    order = checks.by_name("start", tables.Labelled(start.names, np.arange(start.dim)), names).columns
    if (order == np.arange(start.dim)).all():
        return start
    if start.axes is None:
        return Gaussian(start.mean[order], start.variances[order])
    return Gaussian(start.mean[order], np.einsum("ik,k,jk->ij", start.axes[order], start.variances, start.axes[order]))


def _check_inside(target: Target, points: Array) -> None:
    if target.form.has_walls or target.is_reparameterised:
        inside = (points >= target.lower) & (points <= target.upper)
        checks.require("start", points, inside, "that is outside the box, so pass a point between lower and upper")
    target.check_feasible("start", points)


def begin(frame: Frame, start: Start, count: int, rng: np.random.Generator) -> Chains:
    """`count` chains at a checked start, in the frame's coordinates."""
    chains = Chains.begin(np.broadcast_to(0.0, (count, 0)), rng)  # first, so the key ignores the start
    if isinstance(start, Gaussian):
        start = start.normal.draws(count, rng)
        _check_inside(frame.target, start)
    form = frame.form
    points = geometry.anchor(form)[None] if start is None else frame.enter(start)
    positions = np.broadcast_to(points, (count, form.dim))
    if start is not None or not form.is_smooth:
        positions = _checked(form, (positions if form.smooth.batched else points).copy(), positions.shape)
    return chains.moved_to(positions)


def _checked(form: NormalForm, points: Array, shape: tuple[int, ...]) -> Array:
    value, gradient = form.evaluate(points)
    if form.constraints and not np.isfinite(value).all():
        # Only rounding is forgiven. A start that is further outside is the user's slip.
        points = within_walls(form, points, _interior(form), _PULLS[:1])
        value, gradient = form.evaluate(points)
    good = np.isfinite(value) & np.isfinite(gradient).all(axis=1)
    if not good.all():
        row = int(np.argmin(good))
        found = "a gradient that is not finite" if np.isfinite(value[row]) else f"potential {value[row]}"
        raise ValueError(
            f"start{f' (row {row})' if good.any() else ''} has {found}; "
            "pass a point where the potential and its gradient are finite, or None for the mode."
        )
    return np.broadcast_to(points, shape)


def within_walls(form: NormalForm, points: Array, centre: Array, shares: tuple[float, ...] = _PULLS) -> Array:
    """A change of coordinates can round a point beside a wall to its far side. Such points move towards `centre`."""
    for share in shares:
        is_outside = ~form.is_finite_at(points)
        if not is_outside.any():
            break
        points = np.where(is_outside[:, None], points + share * (centre - points), points)
    return points


def _interior(inner: NormalForm) -> Array:
    """A point well inside the walls."""
    if geometry.has_oblique_terms(inner) or inner.origin is None:
        return geometry.anchor(inner)
    form, map = inner.origin
    margin = np.minimum(map.widths, (form.upper - form.lower) / 2)
    return map.enter(np.clip(map.centre, form.lower + margin, form.upper - margin))
