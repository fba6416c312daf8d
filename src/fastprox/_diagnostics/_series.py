"""Draws as the estimators see them: batches of series, shaped (quantity, chain, draw)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._diagnostics import _passes
from fastprox._native.threads import parallel_map
from fastprox._validation.checks import Array, Mask

_BATCH_VALUES = 1 << 16  # with this many values, the arrays in use at one time fit in the second-level cache
# A chain that stood still while the average chain moved this often is stuck, not unlucky.
_STUCK_MOVES = 50
_WORKING_ARRAYS = ("scaled", "sorted", "scores", "distances", "places", "folded_scores")


class _once:
    """A `functools.cached_property` without the lock, which before Python 3.12 lets one thread compute at a time."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, series: Any, owner: type) -> Any:
        return self if series is None else vars(series).setdefault(self.compute.__name__, self.compute(series))


class Series:
    """A batch of quantities, and whatever several estimators need of it. Each of those is computed once."""

    def __init__(self, values: Array, score_table: Callable[[int], Array] = _passes.score_table) -> None:
        self.values = values
        self.score_table = score_table
        self.flat = values.reshape(len(values), -1)
        # The working arrays are one block, which the allocator hands on to the next batch. Separate arrays would go
        # back to the system after each batch, and faulting them in again nearly doubles the time of a summary.
        self._work = dict(zip(_WORKING_ARRAYS, np.empty((len(_WORKING_ARRAYS), *self.flat.shape)), strict=True))

    @_once
    def extremes(self) -> tuple[Array, Array]:
        return self.flat.min(axis=1), self.flat.max(axis=1)

    @_once
    def verdicts(self) -> tuple[Mask, Mask]:
        """Which quantities can be judged, and which have stuck chains. The rest are constant or not finite."""
        least, greatest = self.extremes
        varied = np.isfinite(least) & np.isfinite(greatest) & (least < greatest)
        if self.values.shape[2] == 1:
            return varied, np.zeros_like(varied)
        moved = self.values[..., 1:] != self.values[..., :-1]
        has_moved = moved.any(axis=2)
        stuck = varied & ~has_moved.all(axis=1)
        # A chain that stood still is stuck if no chain moved, or if the others moved often.
        stuck[stuck] = ~has_moved[stuck].any(axis=1) | (moved[stuck].sum(axis=2).mean(axis=1) >= _STUCK_MOVES)
        return varied & ~stuck, stuck

    def judged(self, estimate: Array, frozen: float = np.nan) -> Array:
        """The estimate, but NaN for quantities that are constant or not finite, and `frozen` for stuck ones."""
        usable, stuck = self.verdicts
        return np.where(usable, estimate, np.where(stuck, frozen, np.nan))

    @_once
    def _units(self) -> tuple[Array, Array]:
        """A power of two that brings the values near 1, and the first value in that unit."""
        _, exponent = np.frexp(np.abs(self.extremes).max(axis=0))
        factor = np.ldexp(1.0, -exponent.clip(-1000, 1000))
        return factor, np.nan_to_num(self.flat[:, 0] * factor, posinf=0, neginf=0)

    @_once
    def scaled(self) -> Array:
        """The values, shifted and scaled so that their squares cannot overflow, underflow or cancel."""
        factor, origin = self._units
        scaled = np.multiply(self.flat, factor[:, None], out=self._work["scaled"])
        scaled -= origin[:, None]
        return scaled.reshape(self.values.shape)

    @_once
    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation."""
        factor, origin = self._units
        count = self.flat.shape[1]
        mean, squares = _passes.chain_moments(self.scaled.reshape(-1, 1, count))
        mean = np.where(np.isfinite(mean[:, 0]), (origin + mean[:, 0]) / factor, np.add(*self.extremes))
        return mean, np.sqrt(squares[:, 0] / (count - 1)) / factor

    @_once
    def _sorted(self) -> tuple[Array, NDArray[np.intp]]:
        """Each quantity's values in order, and the place that each came from."""
        order = self.flat.argsort(axis=1)
        row_starts = np.arange(0, order.size, order.shape[1])[:, None]
        # Under its default mode, `take` would fill a temporary array first.
        return self.flat.take(order + row_starts, out=self._work["sorted"], mode="clip"), order

    def quantiles(self, levels: ArrayLike) -> Array:
        """The (level, quantity) quantiles. They have the bits of `numpy.quantile`, but reuse the sorted values."""
        ordered = self._sorted[0].T
        last = self.flat.shape[1] - 1
        share, whole = np.modf(last * np.asarray(levels))
        low = ordered[whole.astype(int)]
        high = ordered[np.minimum(whole.astype(int) + 1, last)]
        share = share[:, None]
        found = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
        return np.where(np.isnan(ordered[last]), np.nan, found)

    @_once
    def scores(self) -> Array:
        """Each value replaced by the normal quantile of its rank in its series."""
        ordered, order = self._sorted
        return self._scored(ordered, order, out=self._work["scores"])

    @_once
    def folded_scores(self) -> Array:
        """The scores of the distances from the median."""
        distances = self._work["distances"]
        places = self._work["places"].view(np.intp)
        ordered, order = self._sorted
        _passes.fold(ordered, order, distances, places)
        return self._scored(distances, places, out=self._work["folded_scores"])

    def _scored(self, ordered: Array, order: NDArray[np.intp], out: Array) -> Array:
        _passes.scores(ordered, order, self.score_table(order.shape[1]), out)
        return out.reshape(self.values.shape)

    def without_middle(self) -> "Series":
        """The series without the middle draw of an odd length, which `halves` leaves out too."""
        chains, length = self.values.shape[1:]
        if length % 2 == 0 or length == 1:
            return self
        return Series(halves(self.values).reshape(-1, chains, length - 1), self.score_table)


def halves(values: Array) -> Array:
    """Twice as many chains: the first half of each, and then its second. A middle draw is left out."""
    count, chains, length = values.shape
    if length % 2:
        values = np.concatenate([values[..., : length // 2], values[..., length // 2 + 1 :]], axis=2)
    return values.reshape(count, 2 * chains, length // 2)


def per_quantity(estimator: Callable[[Series], ArrayLike], draws: NDArray) -> Array:
    """Apply an estimator to (chain, draw, ...) draws, a few quantities at a time on each thread.

    The last axis of what it returns is for the quantities, and takes on their shape.
    """
    shape = draws.shape[2:]
    table = functools.cache(_passes.score_table)
    count = math.prod(shape)
    width = max(1, _BATCH_VALUES // (draws.shape[0] * draws.shape[1]))
    draws = np.atleast_3d(draws)

    def estimate(first: int) -> ArrayLike:
        last = min(first + width, count)
        where = (slice(first, last),) if draws.ndim == 3 else np.unravel_index(np.arange(first, last), shape)
        with np.errstate(all="ignore"):  # `judged` replaces the results for constant or infinite draws
            return estimator(Series(_passes.series_of(np.require(draws[:, :, *where], float, ["A"])), table))

    found = np.concatenate(parallel_map(estimate, range(0, count, width), None), axis=-1)
    return found.reshape(found.shape[:-1] + shape)[()]


def normal_scores(values: Array) -> Array:
    return Series(np.ascontiguousarray(values)).scores
