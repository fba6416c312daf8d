"""Starting points for warm-up: spread like the target, and never deep in a tail."""

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import Dense, Diagonal
from fastprox._geometry.whitening import laplace_map
from fastprox._inference.frame import Frame
from fastprox._inference.runner import Runner
from fastprox._inference.start import Start, begin
from fastprox._inference.warmup.convexity import is_refuted_about, is_refuted_at
from fastprox._inference.warmup.dispersal import NEAR, dispersed_starts, proper_mode
from fastprox._inference.warmup.exploration import WARMUP_CHAINS, Starts
from fastprox._inference.warmup.gradient_check import check_gradient
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.targets.form import NormalForm
from fastprox.targets.mode.precision import check_precision
from fastprox.targets.mode.search import first_point

_BEHIND_A_WALL = 100  # V's rise per coordinate; a typical point's is at most 1
_MANY_BOUNDS = 30  # from which the centre is worth the import and the Newton steps that it takes
_MIRRORINGS = 500  # three find a corner of 15 square walls; the thin cone of separated outcomes takes more


def given_points(frame: Frame, start: Start, rng: np.random.Generator) -> Array | None:
    """The user's starts in the frame's coordinates. Only a target known to be log-concave has them thinned."""
    if isinstance(start, np.ndarray) and frame.form.smooth.log_concave and len(start) > WARMUP_CHAINS:
        start = spread_over(start, WARMUP_CHAINS)
    count = len(start) if isinstance(start, np.ndarray) else WARMUP_CHAINS
    return None if start is None else np.array(begin(frame, start, count, rng).positions)


def spread_over(rows: Array, count: int) -> Array:
    """`count` evenly spaced rows, with repeats where there are too few. The first rows come first."""
    return rows[np.arange(count) * len(rows) // count] if len(rows) > count else np.resize(rows, (count, rows.shape[1]))


def choose_starts(form: NormalForm, given: Array | None, rng: np.random.Generator, runner: Runner) -> Starts:
    """About the mode, unless a user's potential proves not to be convex. Chain i is from any given point i."""
    if not form.smooth.is_callback:
        laplace = laplace_map(*form.centre) if _is_cornered(form) else form.laplace_map(form.anchor)
        check_precision(form, laplace)
        return _about_mode(form, laplace, given, rng)
    plain = AffineMap(first_point(form, None if given is None else given[0]).x, Diagonal(np.ones(form.dim)))
    nearby = form.reflected(plain.leave(np.random.default_rng(0).uniform(-NEAR, NEAR, (WARMUP_CHAINS, form.dim))))
    if is_refuted_at(form, nearby, plain):  # which spares the long search for a mode that is not there
        check_gradient(form, plain)
        return dispersed_starts(form, given, proper_mode(form, plain.centre), rng, runner)
    try:
        laplace = form.laplace_map(form.mode_near(None if given is None else given[0]))
        rounding = check_precision(form, laplace)
        check_gradient(form, laplace, rounding)
    except ConvergenceError:
        check_gradient(form, plain)
        if not is_refuted_about(form, plain, 0, nearby):
            raise
        return dispersed_starts(form, given, None, rng, runner)
    if is_refuted_about(form, laplace, rounding, nearby if given is None else np.concatenate([nearby, given])):
        return dispersed_starts(form, given, laplace, rng, runner)
    return _about_mode(form, laplace, given, rng)


def _is_cornered(form: NormalForm) -> bool:
    """Among many bounds the mode is a corner, whose curvature says little about where the mass is."""
    is_dense = form.parts is not None and form.parts.design is None and isinstance(form.parts.precision, Dense)
    return is_dense and form.terms is not None and form.terms.bounded.sum() > _MANY_BOUNDS


def _about_mode(form: NormalForm, laplace: AffineMap, given: Array | None, rng: np.random.Generator) -> Starts:
    if given is None:
        points = form.reflected(laplace.leave(rng.standard_normal((WARMUP_CHAINS, form.dim))))
        points = _pulled_in(form, points, laplace.centre, laplace)
    else:
        points = _pulled_in(form, spread_over(given, max(len(given), WARMUP_CHAINS)), laplace.centre)
    return Starts(laplace, Chains.begin(laplace.enter(points), rng))


def starts_under_tuning(form: NormalForm, given: Array | None, count: int, rng: np.random.Generator) -> Chains:
    """For a `form` that a tuning has whitened, and whose mode can be relied on."""
    if given is None:
        points = form.reflected(form.anchor + rng.standard_normal((count, form.dim)))
    else:
        points = spread_over(given, max(len(given), count))
    return Chains.begin(_pulled_in(form, points, form.anchor), rng)


def _pulled_in(form: NormalForm, points: Array, mode: Array, whitening: AffineMap | None = None) -> Array:
    """Shrink each point towards the mode until its V is typical. An exponential tail would trap it.

    With a `whitening`, points behind a steep wall are first mirrored. Groups with no events put the mode in a
    corner of such walls, which chains that were shrunk into it could not leave.
    """
    least, points = form.evaluate(mode[None])[0][0], np.array(points)
    # On a log-concave law, V exceeds its least value by at most dim on average, with sd at most sqrt(dim).
    ceiling = least + form.dim + 3 * np.sqrt(form.dim)
    shrinkings, mirrorings = 0, 0 if whitening is None else _MIRRORINGS
    while shrinkings < 60:
        value, gradient = form.evaluate(points)
        usable = np.isfinite(gradient).all(axis=1)
        far = ~((value <= ceiling) & usable)
        if not far.any():
            return points
        behind = (value > least + _BEHIND_A_WALL * form.dim) & usable & gradient.any(axis=1)
        if whitening is not None and mirrorings and behind.any():
            points[behind] = form.reflected(_mirrored(whitening, points[behind], gradient[behind]))
            mirrorings -= 1
            continue
        points[far] = mode + 0.7 ** (1 + shrinkings // 4) * (points[far] - mode)
        shrinkings += 1
    points[far] = mode
    return points


def _mirrored(whitening: AffineMap, points: Array, gradient: Array) -> Array:
    """Each point's image in the plane through the map's centre that is normal to its gradient."""
    normal = whitening.matrix.adjoint(gradient / abs(gradient).max(axis=1, keepdims=True))
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    u = whitening.enter(points)
    return whitening.leave(u - 2 * normal * np.sum(normal * u, axis=1, keepdims=True))
