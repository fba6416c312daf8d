"""Where chains begin."""

from typing import Any

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.frame import Frame
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets import Gaussian, Target


def check_start(target: Target, start: Any, chains: int | None, default: int) -> tuple[Gaussian | Array | None, int]:
    """The start as None, a Gaussian or rows of points inside the box, and the number of chains."""
    count = None if chains is None else checks.count("chains", chains)
    dim = target.dim
    if isinstance(start, Gaussian) and start.dim != dim:
        raise ValueError(f"start has dimension {start.dim} but the target has {dim}; make them equal.")
    if start is None or isinstance(start, Gaussian):
        return start, count or default
    if isinstance(start, Target):
        raise TypeError(f"start is a {type(start).__name__}; pass a point, one point per chain, or a Gaussian.")
    points = checks.floats("start", checks.by_name("start", start, target._names), copy=False)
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


def _check_inside(target: Target, points: Array) -> None:
    if target._terms is not None:
        inside = (points >= target._terms.lower) & (points <= target._terms.upper)
        checks.require("start", points, inside, "that is outside the box, so pass a point between lower and upper")


def begin(frame: Frame, start: Gaussian | Array | None, count: int, rng: np.random.Generator) -> Chains:
    """`count` chains at a checked start, in the frame's coordinates."""
    chains = Chains.begin(np.broadcast_to(0.0, (count, 0)), rng)  # first, so the key ignores the start
    if isinstance(start, Gaussian):
        start = start.exact_draws(count, rng)
        _check_inside(frame.original, start)
    points = frame.enter(frame.original._mode[None] if start is None else start)
    positions = np.broadcast_to(points, (count, frame.target.dim))
    if start is not None or not frame.target.is_smooth:
        positions = _checked(frame, (positions if frame.target._batched else points).copy(), positions.shape)
    return chains.moved_to(positions)


def _checked(frame: Frame, points: Array, shape: tuple[int, ...]) -> Array:
    value, gradient = frame.target._evaluate(points)
    if frame.map is not None and not frame.target.is_smooth and not np.isfinite(value).all():
        # A point on a wall can land a rounding error outside it in other coordinates.
        points[~np.isfinite(value)] += 1e-9 * (frame.enter(_interior(frame)) - points[~np.isfinite(value)])
        value, gradient = frame.target._evaluate(points)
    good = np.isfinite(value) & np.isfinite(gradient).all(axis=1)
    if not good.all():
        row = int(np.argmin(good))
        found = "a gradient that is not finite" if np.isfinite(value[row]) else f"potential {value[row]}"
        raise ValueError(
            f"start{f' (row {row})' if good.any() else ''} has {found}; "
            "pass a point where the potential and its gradient are finite, or None for the mode."
        )
    return np.broadcast_to(points, shape)


def _interior(frame: Frame) -> Array:
    """A point well inside the box, on the scale of the frame."""
    assert frame.map is not None
    lower, upper = frame.original.lower, frame.original.upper
    margin = np.minimum(frame.map.widths, (upper - lower) / 2)
    return np.clip(frame.map.centre, lower + margin, upper - margin)
