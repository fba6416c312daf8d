"""Newton's method and its line search. A subclass supplies the potential and solves for the steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array

RUNAWAY = 1e150  # a coordinate beyond this has no square in float64, so a search ends there
_NEGLIGIBLE = 1e-14  # a decrement, or a share of V, that rounding hides
_ARMIJO = 1e-4  # the share of the gain that the slope promises which a step must make, as usual
# The factors by which a step is shortened in turn. They halve it at first, and together they span all of float64.
_SHORTENINGS = [0.5] * 8 + [0.1] * 22 + [1e-4] * 90
_MOST_GAIN = 1e6  # times the size of V: no step along one coordinate is trusted to gain more


class Point(NamedTuple):
    """`value` is infinite wherever V or its gradient is not finite. At a kink, `gradient` is the steepest slope."""

    x: Array
    value: float
    gradient: Array
    smooth_gradient: Array  # without the kinks and walls


class Path(NamedTuple):
    """The points along a step, by the multiple of it that is taken."""

    at: Callable[[float], Array]
    limit: float = RUNAWAY  # the longest multiple that may be tried
    corner: float = 0.0  # the multiple at which it first bends, which is always worth a try


class Newton(ABC):
    """One search for a minimum.

    A step's decrement, minus its product with the gradient, is twice the gain that it promises. That is in units of
    V whatever the units of x, so every tolerance is on it.
    """

    tolerance = 0.0  # a step with a smaller decrement is the last
    is_convex = False  # if so, a slope that is still downhill proves a gain that V is too coarse to show

    @abstractmethod
    def at(self, x: Array) -> Point: ...

    @abstractmethod
    def step_from(self, point: Point) -> Array: ...

    def path(self, point: Point, step: Array) -> Path:
        return Path(lambda length: point.x + length * step)

    def goes_on(self, point: Point, moved: Point, decrement: float) -> bool:
        """Take note of a move, and say whether another is needed."""
        return decrement >= self.tolerance

    def tries_again(self, point: Point, decrement: float) -> bool:
        """After a step that gained nothing, whether the next one from this point would be better."""
        return False

    def minimise(self, point: Point, iterations: int, until: Callable[[Array], bool] = lambda x: False) -> Point:
        """Where the search from `point` ends. It stops early at the first x for which `until` is true."""
        with np.errstate(all="ignore"):
            for _ in range(iterations):
                if until(point.x):
                    break
                step = self.step_from(point)
                if not np.isfinite(step).all():
                    step = np.nan_to_num(step)
                decrement = float(-point.gradient @ step)
                moved = self._line_search(point, step, decrement) if decrement > _NEGLIGIBLE else None
                if moved is None:
                    goes_on = self.tries_again(point, decrement)
                else:
                    goes_on = self.goes_on(point, moved, decrement)
                    point = moved
                if not goes_on or abs(point.x).max() > RUNAWAY:
                    break
        return point

    def _line_search(self, point: Point, step: Array, decrement: float) -> Point | None:
        """A lower point along the step, or None if rounding hides any."""
        path = self.path(point, step)
        length = min(1.0, path.limit)
        for shortening in _SHORTENINGS:
            trial = self.at(path.at(length))
            if (trial.x == point.x).all():
                return None
            promised = max(float(point.gradient @ (point.x - trial.x)), 0)
            if trial.value < point.value - _ARMIJO * promised:
                break
            slope = float(trial.gradient @ step) if np.isfinite(trial.value) else np.inf
            if self.is_convex and slope < 0:
                break
            if not self.is_convex and length * decrement < _NEGLIGIBLE * abs(point.value):
                # V cannot resolve so small a gain, but a slope that has all but vanished shows it.
                has_landed = length == 1 and abs(slope) < 0.1 * decrement and decrement > 100 * _NEGLIGIBLE
                return trial if has_landed else None
            corner = path.corner if length > path.corner else 0.0
            length = max(shortening * length, corner)
        else:
            return None
        # A quadratic gains half the decrement. Down a slope, an exponential or a barrier, a step falls short.
        while length >= 1 and point.value - trial.value > max(0.6 * decrement, 0.5):
            length *= max(2, length**0.5)
            if length > path.limit:
                break
            further = self.at(path.at(length))
            if not further.value < trial.value:
                break
            trial = further
        return trial


def missing_curvature(point: Point, diagonal: Array) -> Array:
    """What to add to a Hessian's diagonal where it is zero or has underflowed, as it does far out on a linear tail.

    Without it the flattest coordinate would take over the step, and the others would not move.
    """
    least = (point.gradient / np.sqrt(_MOST_GAIN * (1 + abs(point.value)))) ** 2
    return np.maximum(np.maximum(least, 1e-300) - diagonal, 0)
