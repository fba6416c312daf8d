"""Minimise a potential whose kinks and walls, if it has any, each act on one coordinate."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._native.points import evaluate_points
from fastprox._numerics.hessian import Hessian
from fastprox._numerics.limits import DENSE_LIMIT
from fastprox._numerics.newton import RUNAWAY, Newton, Path, Point, missing_curvature
from fastprox._numerics.operators import RIDGE, Diagonal, Operator
from fastprox._prepare.curvature import REFRESH, has_hessian, hessian_of, measured_curvature
from fastprox._prepare.propriety import check_by_curvature, check_by_restarts, improper, is_plainly_proper
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError

_ITERATIONS = 2000  # besides two per coordinate, since each may have to land on a wall or kink
_LOCAL_ITERATIONS = 100  # for a V that is not convex, which down a funnel's neck falls for ever
_LAST = 1e-7  # a decrement that one more Newton step squares to rounding
_SETTLED = 1e-10  # a decrement that a new Hessian would hardly improve on
_REMOTE = 1e8  # a decrement after which the curvature belongs to another place
_FAR_UP = 1e12  # no mode has a V this large, since rounding would then forbid sampling
_STEEP_GAIN = 0.9  # steepest descent goes on while each step leaves less than this share of such a V
_PAIRS = 20  # that L-BFGS keeps, at the top of the usual range since gradients cost more than its products
_UPPER = np.tri(_PAIRS).T


def find_mode(form: NormalForm, guess: Array | None) -> Array:
    """A minimiser of V. Raises `ConvergenceError` if the target is improper."""
    with np.errstate(all="ignore"):
        try:
            search = _Search(form)
            x = search.run(guess, _ITERATIONS + 2 * form.dim)
            if form.smooth.convexity == 0 and not is_plainly_proper(form):
                search.check_proper(x)
        except np.linalg.LinAlgError:
            raise ConvergenceError(
                "The potential has no mode: its curvature became singular, as it does at the end of a funnel. "
                "sample needs none unless the potential is convex, and then needs a start near the mass. Give evolve a "
                "start and a sampler with no setting left None."
            ) from None
    return x


def local_mode(form: NormalForm, guess: Array, until: Callable[[Array], bool]) -> Array:
    """Where a short search from `guess` ends. It may be no minimum. Raises if V falls all the way to infinity."""
    return _Search(form).run(guess, _LOCAL_ITERATIONS, until)


def low_point(form: NormalForm, guess: Array | None) -> Array:
    """The first point or, if that is far up an exponential, where a long search from it ends."""
    point = first_point(form, guess)
    if point.value > _FAR_UP:
        with suppress(np.linalg.LinAlgError):
            return _Search(form).run(point.x, _ITERATIONS)
    return point.x


def first_point(form: NormalForm, guess: Array | None = None) -> Point:
    """A point of the box at which V and its gradient are finite."""
    return _Search(form).first_point(guess)


def _candidates(form: NormalForm, guess: Array | None) -> Iterator[Array]:
    """The points at which a search may begin, the best first."""
    yield from (x for x in (guess, form.interior) if x is not None)
    lower = form.lower
    upper = form.upper
    fallback = form.smooth.fallback_start()
    nearest = (np.zeros(form.dim) if fallback is None else fallback).clip(lower, upper)
    # A user's potential often has a barrier at a wall, which is a poor place to begin.
    if not form.smooth.is_callback:
        yield nearest
    margin = np.minimum(1, (upper - lower) / 2)
    yield from np.array([[0], [1], [-1], [0.5 / form.dim]]).clip(lower + margin, upper - margin)
    if form.smooth.is_callback:
        yield nearest
        # It may also need its coordinates in order, and perhaps positive, or with a sum below 1.
        ramp = np.arange(1, form.dim + 1) / (form.dim + 1)
        yield from np.clip([ramp, ramp[::-1], ramp / form.dim, ramp[::-1] / form.dim], lower, upper)


class _Search(Newton):
    """Newton's steps where the Hessian is known, and L-BFGS on an estimate of it elsewhere.

    With an l1 term or a box, each step stays in a cell on which those terms are linear.
    """

    curvature: Operator

    def __init__(self, form: NormalForm) -> None:
        self.form = form
        self.terms = form.terms
        self.density = form.compile(terms=False)
        self.has_hessian = has_hessian(form)
        self.has_whole_hessian = False  # whether the curvature is that Hessian, and not just its diagonal
        self.pairs: deque[tuple[Array, Array]] = deque(maxlen=_PAIRS)  # the last moves and changes of gradient
        self.age = REFRESH  # the steps since the curvature was found
        self.last_move = np.zeros(form.dim)
        self.last_decrement = 0.0
        self.is_steepest = False  # whether the next step ignores the curvature

    def first_point(self, guess: Array | None) -> Point:
        for x in _candidates(self.form, guess):
            point = self.at(x)
            if np.isfinite(point.value):
                return point
        raise ConvergenceError(
            "The potential or its gradient is NaN or infinite at the origin and the other points tried, so the "
            "search for its mode cannot begin. State the support with Composite. Otherwise sample needs start=, "
            "and evolve needs start= and a sampler with no setting left None."
        )

    def run(self, guess: Array | None, iterations: int, until: Callable[[Array], bool] = lambda x: False) -> Array:
        point = self.first_point(guess)
        self.is_steepest = self._is_far_up(point)
        x = self.minimise(point, iterations, until).x
        if abs(x).max() > RUNAWAY:
            raise improper(self.form, np.nan_to_num(self.last_move) / abs(x).max(), "falls without end")
        return x

    def check_proper(self, x: Array) -> None:
        """Raise unless V rises in every direction from x, where this search ended."""
        form = self.form
        curvature = measured_curvature(form, x).finite()
        if self.has_whole_hessian:
            # This solver imports no SciPy, which a small GLM would notice. Its ridge is for a singular curvature.
            ridged = curvature.plus(Diagonal(100 * RIDGE * curvature.diagonal()))
            solve = partial(ridged.solve_among, np.ones(form.dim, bool))
            check_by_curvature(form, x, Hessian.of(curvature), solve, [self.last_move])
        else:
            check_by_restarts(form, x, curvature, partial(local_mode, form))

    def at(self, x: Array) -> Point:
        (value,), (gradient,) = evaluate_points(self.density, x[None], True, True)
        if np.isnan(value) or not np.isfinite(gradient).all():
            return Point(x, np.inf, gradient, gradient)
        if self.terms is None:
            return Point(x, value, gradient, gradient)
        value += self.terms.l1 @ abs(x - self.terms.kink)
        return Point(x, value, self.terms.steepest_slope(x, gradient), gradient)

    def step_from(self, point: Point) -> Array:
        if self.is_steepest:  # where V is one exponential, this step divides it by e
            size = abs(point.gradient).max()
            return -point.gradient / size * (point.value / size) / np.sum((point.gradient / size) ** 2)
        if self.age >= REFRESH:
            self.curvature = self._definite_curvature(point)
            self.has_whole_hessian = self.has_hessian and self.curvature.is_dense
            self.age = 0
            self.pairs.clear()
        try:
            return self._step_within_cell(point)
        except np.linalg.LinAlgError:
            if not self._is_far_up(point):
                raise
            return np.zeros(self.form.dim)

    def path(self, point: Point, step: Array) -> Path:
        """Each coordinate stops at the end of its cell."""
        # Steepest steps stop where an exponential would be spent, since any point far down a linear tail is lower too.
        limit = np.log(point.value) if self.is_steepest else RUNAWAY
        if self.terms is None:
            return Path(lambda length: point.x + length * step, limit)
        lower, upper = self.terms.cell(point.x, point.gradient)
        end = np.where(step > 0, upper, lower)
        room = np.where(step == 0, np.inf, (end - point.x) / step)
        return Path(lambda length: np.where(length >= room, end, point.x + length * step), limit, room.min())

    def goes_on(self, point: Point, moved: Point, decrement: float) -> bool:
        """The search ends here only once Newton's steps converge quadratically. Otherwise a failed step ends it."""
        self.last_move = moved.x - point.x
        self.pairs.append((self.last_move, moved.smooth_gradient - point.smooth_gradient))
        if self.is_steepest:
            self.is_steepest = self._is_far_up(moved) and moved.value < _STEEP_GAIN * point.value
            self.age = REFRESH
            return True
        is_newton = self.has_whole_hessian and not self._reuses_hessian()
        is_quadratic = is_newton and self.terms is None and decrement < 1e-3 * self.last_decrement
        self.last_decrement = decrement
        self.age += REFRESH if is_newton or (self.has_hessian and decrement > _REMOTE) else 1
        return not (is_quadratic and decrement < _LAST)

    def tries_again(self, point: Point, decrement: float) -> bool:
        """A failed step is tried again with a fresh curvature, and then, far up an exponential, by steepest descent."""
        if self.is_steepest:
            self.is_steepest = False
            return self.age > 0
        if self.age == 0:
            self.is_steepest = self._is_far_up(point)
            return self.is_steepest
        self.age = REFRESH
        return not (self._reuses_hessian() and decrement < _SETTLED)

    def _is_far_up(self, point: Point) -> bool:
        """Whether V may be an exponential there. Secants across one say nothing of its curvature."""
        return point.value > _FAR_UP and not self.has_hessian

    def _reuses_hessian(self) -> bool:
        """A large Hessian costs dozens of gradients. But without a prior, only a fresh one shows an endless slope."""
        is_large = self.has_whole_hessian and self.form.dim > DENSE_LIMIT
        return is_large and self.terms is None and self.form.smooth.convexity > 0

    def _definite_curvature(self, point: Point) -> Operator:
        """The curvature, with a share of the terms' own and a trace of ridge."""
        curvature = hessian_of(self.form, point.x).finite()
        diagonal = curvature.diagonal()
        extra = 1e-13 * diagonal + missing_curvature(point, diagonal)
        if self.terms is not None:
            extra += 1e-6 * np.minimum(self.terms.stiffness(point.x, point.smooth_gradient), diagonal)
        return curvature.plus(Diagonal(extra))

    def _step_within_cell(self, point: Point) -> Array:
        """The quasi-Newton step on the coordinates that no end of the cell holds."""
        if self.terms is None:
            return self._step_among(np.ones(self.form.dim, bool), point)
        lower, upper = self.terms.cell(point.x, point.gradient)
        at_lower = point.x <= lower
        at_upper = point.x >= upper
        free = ~((at_lower | at_upper) & (point.gradient == 0))
        while True:
            step = np.zeros_like(point.x)
            if free.any():
                step[free] = self._step_among(free, point)
            blocked = (at_lower & (step < 0)) | (at_upper & (step > 0))
            if not blocked.any():
                return step
            free &= ~blocked

    def _step_among(self, free: Mask, point: Point) -> Array:
        if not self.pairs:
            return -self.curvature.solve_among(free, point.gradient[free])
        # A matrix that serves many steps is inverted once.
        is_inverted = free.all() and self.curvature.is_dense
        solve = self.curvature.solve if is_inverted else partial(self.curvature.solve_among, free)
        return -_quasi_newton(solve, np.array(self.pairs).swapaxes(0, 1)[:, :, free], point.gradient[free])


def _quasi_newton(solve: Callable[[Array], Array], pairs: Array, slope: Array) -> Array:
    """L-BFGS: `solve`, corrected by the (2, pair, dim) moves and their changes of gradient.

    Its two loops over the pairs are written as triangular systems (Byrd, Nocedal and Schnabel, 1994).
    """
    moves, changes = pairs
    sizes = np.einsum("ij,ij->i", moves, changes)
    is_curved = (sizes > 0) & (sizes < np.inf)
    if not is_curved.any():
        return solve(slope)
    units = np.sqrt(sizes[is_curved, None])
    moves = moves[is_curved] / units
    changes = changes[is_curved] / units
    inverse = np.linalg.inv(moves @ changes.T * _UPPER[: len(moves), : len(moves)])
    weights = inverse @ (moves @ slope)
    step = solve(slope - weights @ changes) / (changes[-1] @ solve(changes[-1]))
    return step + (weights - changes @ step) @ inverse @ moves
