"""Starting points for every route through warm-up.

They come from the target's curvature, so they are apart in every direction whatever move is to be judged on them.
"""

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._form.form import NormalForm
from fastprox._form.quadratic import NormalPotential
from fastprox._inference.frame import Frame
from fastprox._inference.start import begin
from fastprox._inference.warmup.agreement import spread_over
from fastprox._inference.warmup.dispersal import NEAR, dispersed_starts, proper_mode, scouted
from fastprox._inference.warmup.exploration import OWN_CHAINS, WARMUP_CHAINS, Starts
from fastprox._inference.warmup.request import Request
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Diagonal
from fastprox._prepare import geometry
from fastprox._prepare.convexity import is_refuted_about, is_refuted_at
from fastprox._prepare.precision import check_gradient, check_precision
from fastprox._prepare.propriety import is_plainly_proper
from fastprox._prepare.search import first_point
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError

_BEHIND_A_WALL = 100  # a point is behind a wall if V has risen this much per coordinate; a typical rise is at most 1
_HIGHEST = 1e20  # a point with a higher V is far up an exponential, where the curvature may overflow
_OFF_THE_WALLS = 0.01  # a user's start moves this share of the way to the centre, since a corner can trap every line
_RIDGE = 1e-14  # this times the dimension is ten times the rounding at which a precision counts as singular
# Three rounds of mirroring bring points inside 15 walls at right angles. The thin cone that separated outcomes leave
# takes hundreds.
_MIRRORINGS = 500


def given_points(frame: Frame, request: Request) -> Array | None:
    """The user's starts in the frame's coordinates. Only a target known to be log-concave has them thinned."""
    start = request.start
    if isinstance(start, np.ndarray) and frame.form.smooth.log_concave:
        start = spread_over(start, WARMUP_CHAINS - OWN_CHAINS)
    count = len(start) if isinstance(start, np.ndarray) else WARMUP_CHAINS - OWN_CHAINS
    return None if start is None else np.array(begin(frame, start, count, request.rng).positions)


def spread_points(form: NormalForm, given: Array | None, rng: np.random.Generator, count: int = WARMUP_CHAINS) -> Array:
    """Starts on a log-concave target, for a route that has no use for a whitening map."""
    centre = _inside(form)
    curvature = geometry.curvature_at(form, centre)
    diagonal = curvature.diagonal()
    with np.errstate(all="ignore"):  # the ridge leaves a flat direction long, and its points are then pulled in
        ridge = Diagonal(np.where(diagonal > 0, _RIDGE * form.dim * diagonal, 1))
    return _with_given(form, NormalPotential.of(centre, curvature.plus(ridge)).draws(count, rng), given, centre)


def _inside(form: NormalForm) -> Array:
    """The anchor, or a cheaper point where the target is known to be proper without a search for its mode."""
    parts = form.parts
    if parts is None or geometry.has_oblique_terms(form) or form.is_smooth or not is_plainly_proper(form):
        return geometry.anchor(form)
    if parts.design is None:
        return np.clip(parts.centre, form.lower, form.upper)
    point = geometry.inner_point(form)
    return point if form.values(point[None])[0] < _HIGHEST else geometry.anchor(form)


def choose_starts(form: NormalForm, given: Array | None, request: Request) -> Starts:
    """About the mode, unless a user's potential proves not to be convex. Chain i is from any given point i."""
    if not form.smooth.is_callback:
        laplace = geometry.laplace_map(form, geometry.anchor(form))
        check_precision(form, laplace)
        starts = _about_mode(form, laplace, given, request.rng)
        return starts._replace(candidates=scouted(form, starts, given, request))
    plain = AffineMap(first_point(form, None if given is None else given[0]).x, Diagonal(np.ones(form.dim)))
    nearby = form.reflected(plain.leave(np.random.default_rng(0).uniform(-NEAR, NEAR, (WARMUP_CHAINS, form.dim))))
    if is_refuted_at(form, nearby, plain):  # which spares the long search for a mode that is not there
        check_gradient(form, plain)
        return dispersed_starts(form, given, proper_mode(form, plain.centre), request)
    try:
        laplace = geometry.laplace_map(form, geometry.anchor(form, None if given is None else given[0]))
        rounding = check_precision(form, laplace)
        check_gradient(form, laplace, rounding)
    except ConvergenceError:
        check_gradient(form, plain)
        if not is_refuted_about(form, plain, 0, nearby):
            raise
        return dispersed_starts(form, given, None, request)
    if is_refuted_about(form, laplace, rounding, nearby if given is None else np.concatenate([nearby, given])):
        return dispersed_starts(form, given, laplace, request)
    return _about_mode(form, laplace, given, request.rng)


def _about_mode(form: NormalForm, laplace: AffineMap, given: Array | None, rng: np.random.Generator) -> Starts:
    points = laplace.leave(rng.standard_normal((WARMUP_CHAINS, form.dim)))
    return Starts(laplace, Chains.begin(laplace.enter(_with_given(form, points, given, laplace.centre, laplace)), rng))


def _with_given(
    form: NormalForm, own: Array, given: Array | None, centre: Array, whitening: AffineMap | None = None
) -> Array:
    """The user's points first, and then our own, since chains that all began at one point would agree too easily."""
    own = form.reflected(own)
    if given is None:
        return _pulled_in(form, own, centre, whitening)
    if geometry.has_oblique_terms(form):
        given = given + _OFF_THE_WALLS * (centre - given)
    own = own[: max(len(own) - len(given), OWN_CHAINS)]
    return np.concatenate([_pulled_in(form, given, centre), _pulled_in(form, own, centre, whitening)])


def _pulled_in(form: NormalForm, points: Array, mode: Array, whitening: AffineMap | None = None) -> Array:
    """Shrink each point towards the mode until its V is typical. An exponential tail would trap it.

    With a `whitening`, points behind a steep wall are first mirrored. Groups with no events put the mode in a
    corner of such walls, which chains that were shrunk into it could not leave.
    """
    points = np.array(points)
    least = form.evaluate(mode[None])[0][0]
    # On a log-concave law, V exceeds its least value by at most dim on average, with sd at most sqrt(dim).
    ceiling = least + form.dim + 3 * np.sqrt(form.dim)
    mirrorings = 0 if whitening is None else _MIRRORINGS
    shrinkings = 0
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
