"""The centre and the mode of a target whose kinks or walls act through a matrix, by Newton's method on a barrier.

A wall is replaced by -mu log(slack), and l1 |r| by the least over s of l1 s - mu log(s^2 - r^2). As mu falls to
zero the minimiser tends to the mode. At mu = 1 it is a typical point of the target, with a curvature near the
target's precision: for an exponential law they are exactly its mean and one over its variance.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Quadratic
from fastprox._form.smooth import Mapped, Smooth, Wrapper
from fastprox._form.terms.coordinate import CoordinateTerms
from fastprox._form.terms.rows import RowTerms
from fastprox._native.points import evaluate_points
from fastprox._numerics.hessian import Hessian
from fastprox._numerics.limits import DENSE_LIMIT
from fastprox._numerics.newton import RUNAWAY, Newton, Path, Point, missing_curvature
from fastprox._numerics.operators import Dense, Diagonal, Operator
from fastprox._prepare.curvature import REFRESH, hessian_of
from fastprox._prepare.propriety import check_by_curvature, improper
from fastprox._prepare.search import find_mode
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError

_ITERATIONS = 400  # a step can do no more than double the distance from a wall, so a start in a corner needs many
_CENTRED = 1e-2  # the Newton decrement, in units of mu, at which a point is on the path
_WEIGHTS = 10.0 ** -np.arange(1, 11)  # mu on the way to the mode; any smaller, and slacks are mostly rounding
_SHORT_OF_WALL = 0.99  # the share of the way to a wall that a step may go, as usual in interior-point methods
_OVERFLOWING = 1e20  # a potential this high is far up an exponential, which Newton's method descends slowly
_STALE = 100  # a fall in V per coordinate, beyond which an estimate of the curvature belongs to another place


class Centre(NamedTuple):
    x: Array
    curvature: Operator


class Barrier(Newton):
    """The searches on one form. The one for its centre ends at the first point for which `gives_up` is true."""

    is_convex = True

    def __init__(self, form: NormalForm, gives_up: Callable[[Array], bool] = lambda x: False) -> None:
        self.form = form
        self.gives_up = gives_up
        self.terms = RowTerms.of(form)
        self.density = form.smooth.compile()
        self.is_centred = False
        self.mu = 1.0
        # The first step for a new mu uses the curvature of the last one, so that it follows the path's tangent.
        self.last_mu = 1.0
        self.estimate: Operator | None = None  # stands in for the smooth part's Hessian, where that is unknown
        self.age = 0  # the steps since that estimate was measured
        self.fall = 0.0  # of V in those steps

    def centre(self, start: Array, *, checks_propriety: bool = True) -> Centre:
        """From a point strictly inside the walls. Raises `ConvergenceError` if the target is improper."""
        with np.errstate(all="ignore"):
            first = self._first_point(start)
            point = self.minimise(first, _ITERATIONS, self.gives_up)
            if self.estimate is not None and not self.is_centred:
                point = self._from_smooth_mode(point)
            curvature = self._curvature(point.x)
            if checks_propriety:
                self._check_proper(point, curvature, point.x - first.x)
            return Centre(point.x, curvature.rough())

    def mode(self, centre: Centre) -> Array:
        self.form.require_piecewise_linear("The search for the mode", "sample and evolve need no mode.")
        x = centre.x
        with np.errstate(all="ignore"):
            for mu in _WEIGHTS:
                self.last_mu = self.mu
                self.mu = mu
                x = self.minimise(self.at(x), _ITERATIONS).x
        return x

    def at(self, x: Array) -> Point:
        terms = self.terms
        mu = self.mu
        below, above, pull = self._slacks(x)
        if not (below.min() > 0 and above.min() > 0):
            return Point(x, np.inf, x, x)
        (value,), (smooth_gradient,) = evaluate_points(self.density, x[None], True, True)
        slacks = np.concatenate([below, above])
        size = np.hypot(mu, pull)
        value += (size - mu - mu * np.log((mu + size) / (2 * mu))).sum()
        value -= mu * np.log(slacks[np.isfinite(slacks)]).sum()
        gradient = smooth_gradient + terms.pull_back(terms.l1 * pull / (mu + size) - mu / below + mu / above)
        return Point(x, value if np.isfinite(gradient).all() else np.inf, gradient, smooth_gradient)

    def step_from(self, point: Point) -> Array:
        curvature = self._curvature(point.x)
        return -curvature.plus_diagonal(missing_curvature(point, curvature.diagonal)).solve(point.gradient)

    def path(self, point: Point, step: Array) -> Path:
        room = float(self.terms.room(point.x, step))
        return super().path(point, step)._replace(limit=min(_SHORT_OF_WALL * room, RUNAWAY))

    def goes_on(self, point: Point, moved: Point, decrement: float) -> bool:
        self.last_mu = self.mu
        self.fall += point.value - moved.value
        self._correct_estimate(moved.x - point.x, moved.smooth_gradient - point.smooth_gradient)
        self.age += 1
        self.is_centred = decrement < _CENTRED * self.mu
        is_renewed = (self.is_centred or self.age >= REFRESH) and self.tries_again(moved, decrement)
        return is_renewed or not self.is_centred

    def tries_again(self, point: Point, decrement: float) -> bool:
        is_stale = self.estimate is not None and self.fall > _STALE * self.form.dim
        if is_stale:
            self.estimate = None
        return is_stale

    def _first_point(self, start: Array) -> Point:
        """`start`, or a lower point near the smooth part's own fallback, since V may overflow at `start`."""
        point = self.at(start)
        if self.form.smooth.parts() is None or not point.value < _OVERFLOWING:
            distance = _distance_from_fallback(self.form.smooth)
            if distance is not None:
                nearest = self._nearest(distance, start)
                point = point if point.value < nearest.value else nearest
        if not np.isfinite(point.value):
            raise ConvergenceError(
                "The potential or its gradient is NaN or infinite at a point strictly inside the constraints. "
                "State its whole support with lower, upper and constraints."
            )
        return point

    def _from_smooth_mode(self, point: Point) -> Point:
        """Search again from near the smooth part's own mode, which L-BFGS finds from much further away."""
        try:
            x = find_mode(NormalForm(self.form.smooth, self.form.terms), point.x)
        except ConvergenceError:  # only the walls or the penalties make it proper
            return point
        self.estimate = None
        nearest = self._nearest(_distance_from(self.form.smooth, x), point.x)
        return self.minimise(nearest if nearest.value < point.value else point, _ITERATIONS, self.gives_up)

    def _nearest(self, distance: Quadratic, start: Array) -> Point:
        """The point well inside the walls at which a distance is least."""
        barrier = Barrier(replace(self.form, smooth=distance))
        return self.at(barrier.minimise(barrier.at(start), _ITERATIONS).x)

    def _slacks(self, x: Array) -> tuple[Array, Array, Array]:
        """For each height, how far it is above its lower wall and below its upper one, and its signed l1 term."""
        terms = self.terms
        heights = terms.heights(x)
        return heights - terms.lower, terms.upper - heights, terms.l1 * (heights - terms.kink)

    def _curvature(self, x: Array) -> Hessian:
        dim = self.form.dim
        mu = self.last_mu
        below, above, pull = self._slacks(x)
        size = np.hypot(mu, pull)
        stiffness = mu * (self.terms.l1**2 / (size * (mu + size)) + below**-2 + above**-2)
        parts = self.form.smooth.parts()
        smooth = self._smooth_curvature(x) if parts is None else parts.precision
        total = Hessian.of(smooth.plus(Diagonal(stiffness[:dim])))
        if parts is not None and parts.design is not None and parts.likelihood is not None:
            total = total.plus_rows(parts.design, parts.likelihood.curvature(parts.design.apply(x)))
        return total if self.terms.matrix is None else total.plus_rows(self.terms.matrix, stiffness[dim:])

    def _smooth_curvature(self, x: Array) -> Operator:
        if self.form.smooth.has_hessian:
            return self.form.smooth.hessian(x).finite()
        if self.estimate is None:
            self.estimate = hessian_of(replace(self.form, terms=self._within_reach(x), penalties=()), x).finite()
            self.age = 0
            self.fall = 0.0
        return self.estimate

    def _within_reach(self, x: Array) -> CoordinateTerms | None:
        """The coordinate terms, on a box that ends each axis through x just short of its walls.

        Probes that cross a wall would report its steepness as the smooth part's own, in every direction at once.
        """
        dim = self.form.dim
        if not self.form.constraints or dim > DENSE_LIMIT:
            return self.form.terms
        behind, ahead = (_SHORT_OF_WALL * self.terms.room(x, sign * np.eye(dim)) for sign in (-1, 1))
        return replace(self.terms.box(dim), lower=x - behind, upper=x + ahead)

    def _correct_estimate(self, move: Array, change: Array) -> None:
        """Correct an estimated curvature by a move and its change of gradient: BFGS, or a rescaling of a diagonal."""
        if self.estimate is None:
            return
        expected = self.estimate.apply(move)
        found = max(float(move @ change), 0.0)
        bend = float(move @ expected)
        if not bend > 0:
            self.estimate = None if found > 0 else self.estimate
        elif self.estimate.is_dense:
            gain = np.outer(change, change) / found if found > 1e-8 * bend else 0
            self.estimate = Dense(self.estimate.array - np.outer(expected, expected) / bend + gain)
        else:
            self.estimate = Diagonal(self.estimate.array * max(found / bend, 0.1))

    def _check_proper(self, point: Point, curvature: Hessian, travelled: Array) -> None:
        if abs(point.x).max() > RUNAWAY:
            raise improper(self.form, np.nan_to_num(travelled), "does not rise")
        suspects = [travelled, -curvature.solve(point.gradient)]
        check_by_curvature(self.form, point.x, curvature, curvature.solve, suspects, len(self.terms.l1))


def _distance_from(smooth: Smooth, x: Array) -> Quadratic:
    """Half the squared distance from x, in V's own widths there."""
    return Quadratic(x, Diagonal(hessian_of(NormalForm(smooth), x).diagonal().copy()))


def _distance_from_fallback(smooth: Smooth) -> Quadratic | None:
    """The distance from a point at which V is known not to overflow, if V or a part that it wraps has one."""
    x = smooth.fallback_start()
    if x is not None:
        return _distance_from(smooth, x)
    inner = _distance_from_fallback(smooth.inner) if isinstance(smooth, Wrapper) else None
    if inner is not None and isinstance(smooth, Mapped):
        return inner.substituted(smooth.map)
    return inner
