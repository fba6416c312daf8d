"""Starting points for warm-up: spread like the target, and never deep in a tail."""

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import Diagonal
from fastprox._inference.frame import Frame
from fastprox._inference.start import Start, begin
from fastprox._inference.warmup import screening
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.targets.form import NormalForm
from fastprox.targets.mode.precision import check_precision

WARMUP_CHAINS = 32  # however many will be kept: two threads of two vector groups, and enough to judge agreement
_BEHIND_A_WALL = 100  # V's rise per coordinate; a typical point's is at most 1
_MIRRORINGS = 10  # three are enough for the corner of 15 walls


def starts_about_mode(frame: Frame, start: Start, rng: np.random.Generator) -> tuple[AffineMap, Chains]:
    """A first preconditioner, and chains in its coordinates."""
    form = frame.form
    points = None if start is None else begin(frame, thinned(start), WARMUP_CHAINS, rng).positions
    map = _first_map(form, None if points is None else np.array(points[0]))
    if points is None:
        points = _mirrored(form, map, rng.standard_normal((WARMUP_CHAINS, form.dim)))
    return map, Chains.begin(map.enter(_pulled_in(form, points, map.centre)), rng)


def starts_under_tuning(frame: Frame, start: Start, count: int, moves: int | None, rng: np.random.Generator) -> Chains:
    """Chains in the coordinates of a given tuning. With no warm-up, the user's starts are taken as they are."""
    form = frame.form
    if start is None:
        points = form.reflected(form.anchor + rng.standard_normal((count, form.dim)))
        return Chains.begin(_pulled_in(form, points, form.anchor), rng)
    if moves == 0:
        return begin(frame, start, count, rng)
    points = begin(frame, thinned(start), count, rng).positions
    return Chains.begin(_pulled_in(form, points, form.mode_near(np.array(points[0]))), rng)


def thinned(start: Start) -> Start:
    return start[np.arange(WARMUP_CHAINS) * len(start) // WARMUP_CHAINS] if isinstance(start, np.ndarray) else start


def _first_map(form: NormalForm, guess: Array | None) -> AffineMap:
    try:
        mode = form.mode_near(guess)
    except ConvergenceError:
        if form.smooth.is_callback:  # a wrong gradient is the likelier cause
            origin = np.zeros(form.dim) if guess is None else guess
            screening.check_gradient(form, AffineMap(origin, Diagonal(np.ones(form.dim))))
        raise
    map = form.laplace_map(mode)
    rounding = check_precision(form, map)
    if form.smooth.is_callback:
        screening.check_gradient(form, map, rounding)
        screening.check_one_mode(form, map)
    return map


def _mirrored(form: NormalForm, map: AffineMap, u: Array) -> Array:
    """The points at u, those behind a steep wall mirrored in a parallel plane through the mode.

    Groups with no events put the mode in a corner of such walls, which chains that began there could not leave.
    """
    ceiling = form.evaluate(map.centre[None])[0][0] + _BEHIND_A_WALL * form.dim
    for _ in range(_MIRRORINGS):
        value, gradient = form.evaluate(form.reflected(map.leave(u)))
        far = (value > ceiling) & np.isfinite(gradient).all(axis=1) & gradient.any(axis=1)
        if not far.any():
            break
        normal = map.matrix.adjoint(gradient[far] / abs(gradient[far]).max(axis=1, keepdims=True))
        normal /= np.linalg.norm(normal, axis=1, keepdims=True)
        u[far] -= 2 * normal * np.sum(normal * u[far], axis=1, keepdims=True)
    return form.reflected(map.leave(u))


def _pulled_in(form: NormalForm, points: Array, mode: Array) -> Array:
    """Shrink each point towards the mode until its V is typical. An exponential tail would trap it."""
    # On a log-concave law, V exceeds its least value by at most dim on average, with sd at most sqrt(dim).
    ceiling = form.evaluate(mode[None])[0][0] + form.dim + 3 * np.sqrt(form.dim)
    points = np.array(points)
    for attempt in range(60):
        value, gradient = form.evaluate(points)
        far = ~((value <= ceiling) & np.isfinite(gradient).all(axis=1))
        if not far.any():
            return points
        points[far] = mode + 0.7 ** (1 + attempt // 4) * (points[far] - mode)
    points[far] = mode
    return points
