"""The centre and the mode of a target whose kinks or walls act through a matrix, by Newton's method on a barrier.

A wall is replaced by -mu log(slack), and l1 |r| by the least over s of l1 s - mu log(s^2 - r^2). As mu falls to
zero the minimiser tends to the mode. At mu = 1 it is a typical point of the target, with a curvature near the
target's precision: for an exponential law they are exactly its mean and one over its variance.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastprox._native.points import evaluate_points
from fastprox._numerics.hessian import Hessian
from fastprox._numerics.limits import DENSE_LIMIT
from fastprox._numerics.operators import Dense, Diagonal, Operator
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.targets.mode.curvature import hessian_of
from fastprox.targets.mode.propriety import improper
from fastprox.targets.objective import Objective
from fastprox.targets.quadratic import Quadratic
from fastprox.targets.terms.coordinate import CoordinateTerms
from fastprox.targets.terms.rows import RowTerms

_ITERATIONS = 400  # a step can do no more than double the distance from a wall, so a start in a corner needs many
_CENTRED = 1e-2  # the Newton decrement, in units of mu, at which a point is on the path
_WEIGHTS = 10.0 ** -np.arange(1, 11)  # mu on the way to the mode; any smaller, and slacks are mostly rounding
_SHORT_OF_WALL = 0.99
_OVERFLOWING = 1e20  # a potential this high is far up an exponential, which Newton's method descends slowly
# Standard deviations, over which a proper potential must rise. A polytope may reach one further for each wall.
_FAR = 100


class Centre(NamedTuple):
    x: Array
    curvature: Operator


class _Point(NamedTuple):
    x: Array
    value: float
    gradient: Array
    smooth_gradient: Array
    stiffness: Array  # the curvature that each height of the `RowTerms` adds


class Barrier:
    """`estimate` stands in for the smooth part's Hessian, where that is unknown."""

    def __init__(self, form: Objective) -> None:
        self.form, self.terms = form, RowTerms.of(form)
        self.density = form.smooth.compile()
        self.estimate: Operator | None = None

    def centre(self, start: Array) -> Centre:
        """From a point strictly inside the walls. Raises `ConvergenceError` if the target is improper."""
        with np.errstate(all="ignore"):
            first = self._first_point(start)
            point = self._minimise(first, 1.0)
            curvature = self._curvature(point)
            self._check_proper(point, curvature, point.x - first.x)
        return Centre(point.x, curvature.rough())

    def approach(self, start: Array, gives_up: Callable[[Array], bool]) -> Centre:
        """The same with no check of propriety, or else the first point on the way for which `gives_up` is true."""
        with np.errstate(all="ignore"):
            point = self._minimise(self._first_point(start), 1.0, gives_up)
            return Centre(point.x, self._curvature(point).rough())

    def _first_point(self, start: Array) -> _Point:
        point = self._at(start, 1.0)
        smooth = self.form.smooth
        if not point.value < _OVERFLOWING and smooth.has_hessian and (safe := smooth.fallback_start()) is not None:
            point = self._at(self._nearest(safe, start), 1.0)
        if not np.isfinite(point.value):
            raise ConvergenceError(
                "The potential or its gradient is NaN or infinite at a point strictly inside the constraints. "
                "State its whole support with lower, upper and constraints."
            )
        return point

    def _nearest(self, x: Array, start: Array) -> Array:
        """A point inside the walls that is near x in the smooth part's own units, which `start` knew nothing of."""
        distance = Quadratic(x, Diagonal(self.form.smooth.hessian(x).diagonal().copy()))
        barrier = Barrier(replace(self.form, smooth=distance))
        return barrier._minimise(barrier._at(start, 1.0), 1.0).x

    def mode(self, centre: Centre) -> Array:
        self.form.require_piecewise_linear("The search for the mode", "sample and evolve need no mode.")
        with np.errstate(all="ignore"):
            point = self._at(centre.x, 1.0)
            for mu in _WEIGHTS:
                # With the curvature of the last mu, the first step follows the path's tangent.
                point = self._at(point.x, mu)._replace(stiffness=point.stiffness)
                point = self._minimise(point, mu)
        return point.x

    def _at(self, x: Array, mu: float) -> _Point:
        terms, heights = self.terms, self.terms.heights(x)
        below, above = heights - terms.lower, terms.upper - heights
        if not (below.min() > 0 and above.min() > 0):
            return _Point(x, np.inf, x, x, heights)
        values, gradients = evaluate_points(self.density, x[None], True, True)
        slacks = np.append(below, above)
        pull = terms.l1 * (heights - terms.kink)
        size = np.hypot(mu, pull)
        value = values[0] + np.sum(size - mu - mu * np.log((mu + size) / (2 * mu)))
        value -= mu * np.log(slacks[np.isfinite(slacks)]).sum()
        gradient = gradients[0] + terms.pull_back(terms.l1 * pull / (mu + size) - mu / below + mu / above)
        stiffness = mu * (terms.l1**2 / (size * (mu + size)) + below**-2 + above**-2)
        return _Point(x, value if np.isfinite(gradient).all() else np.inf, gradient, gradients[0], stiffness)

    def _minimise(self, point: _Point, mu: float, gives_up: Callable[[Array], bool] | None = None) -> _Point:
        for _ in range(_ITERATIONS):
            if gives_up is not None and gives_up(point.x):
                break
            step = -self._curvature(point).solver(point.gradient)(point.gradient)
            decrement = float(-point.gradient @ step)
            if abs(point.x).max() > 1e100 or not np.isfinite(decrement):
                break
            moved = self._line_search(point, step, decrement, mu)
            if moved is None:
                break
            self._learn(moved.x - point.x, moved.smooth_gradient - point.smooth_gradient)
            point = moved
            if decrement < _CENTRED * mu:
                break
        return point

    def _line_search(self, point: _Point, step: Array, decrement: float, mu: float) -> _Point | None:
        limit = _SHORT_OF_WALL * float(self.terms.room(point.x, step))
        length = min(1.0, limit)
        for _ in range(60):
            trial = self._at(point.x + length * step, mu)
            # V is convex, so a slope that is still downhill proves a gain that its values may be too coarse to show.
            if np.isfinite(trial.value) and (trial.gradient @ step < 0 or trial.value < point.value):
                break
            length /= 2
        else:
            return None
        # Newton's steps away from a wall, or along a flat stretch, fall far short.
        while trial.gradient @ step < -0.25 * decrement * min(1, 1 / length) and 2 * length < min(limit, 1e20):
            length *= 2
            further = self._at(point.x + length * step, mu)
            if not further.value < trial.value:
                break
            trial = further
        return None if np.array_equal(trial.x, point.x) else trial

    def _curvature(self, point: _Point) -> Hessian:
        dim, matrix, parts = self.form.dim, self.terms.matrix, self.form.smooth.parts()
        smooth = self._smooth_curvature(point.x) if parts is None else parts.precision
        total = Hessian.of(smooth.plus(Diagonal(point.stiffness[:dim])))
        if parts is not None and parts.design is not None and parts.likelihood is not None:
            total = total.plus_rows(parts.design, parts.likelihood.curvature(parts.design.apply(point.x)))
        return total if matrix is None else total.plus_rows(matrix, point.stiffness[dim:])

    def _smooth_curvature(self, x: Array) -> Operator:
        if self.form.smooth.has_hessian:
            return self.form.smooth.hessian(x).finite()
        if self.estimate is None:
            self.estimate = hessian_of(replace(self.form, terms=self._within_reach(x), penalties=()), x).finite()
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

    def _learn(self, move: Array, change: Array) -> None:
        """Correct an estimated curvature by a move and its change of gradient: BFGS, or a rescaling of a diagonal."""
        if self.estimate is None:
            return
        expected = self.estimate.apply(move)
        found, bend = max(float(move @ change), 0.0), float(move @ expected)
        if not bend > 0:
            self.estimate = None if found > 0 else self.estimate
        elif isinstance(self.estimate, Dense):
            gain = np.outer(change, change) / found if found > 1e-8 * bend else 0
            self.estimate = Dense(self.estimate.array - np.outer(expected, expected) / bend + gain)
        else:
            self.estimate = Diagonal(self.estimate.array * max(found / bend, 0.1))

    def _check_proper(self, point: _Point, curvature: Hessian, travelled: Array) -> None:
        """Look along the way that the search went, and along the flattest direction."""
        diagonal = curvature.diagonal()
        if not (diagonal > 0).all():
            raise improper(self.form, (~(diagonal > 0)).astype(float), "is flat")
        solve = curvature.solver(point.gradient)
        flattest = np.random.default_rng(0).standard_normal(self.form.dim) / np.sqrt(diagonal)
        for _ in range(3):
            flattest = solve(flattest * diagonal / abs(flattest * np.sqrt(diagonal)).max())
        level = self.form.evaluate(point.x[None])[0][0]
        for direction in (travelled, -solve(point.gradient), flattest, -flattest):
            bend = curvature.bend(direction)
            far = point.x + (_FAR + 4 * len(self.terms.l1)) * direction / np.sqrt(bend)
            if abs(point.x).max() > 1e100 or (bend > 0 and self.form.evaluate(far[None])[0][0] < level + 1e-2):
                raise improper(self.form, direction, "does not rise")
