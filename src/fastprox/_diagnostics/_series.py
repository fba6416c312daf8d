"""Draws as the estimators see them: batches of series, shaped (quantity, chain, draw)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._diagnostics import _passes
from fastprox._native.threads import parallel_map

Floats = NDArray[np.float64]

_BATCH_VALUES = 1 << 16  # a batch's few working arrays fit in the second-level cache
# A chain that stood still while the average chain moved this often is stuck, not unlucky.
_STUCK_MOVES = 50
_WORKING_ARRAYS = ("scaled", "sorted", "scores", "distances", "places", "folded_scores")


class _once:
    """A `functools.cached_property` without the lock, which before Python 3.12 lets one thread compute at a time."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, series: Any, owner: type) -> Any:
        return self if series is None else vars(series).setdefault(self.compute.__name__, self.compute(series))


class Series:
    """A batch of quantities, and whatever several estimators need of it. Each of those is computed once."""

    def __init__(self, values: Floats, score_table: Callable[[int], Floats] = _passes.score_table) -> None:
        self.values = values
        self.score_table = score_table
        self.flat = values.reshape(len(values), -1)
        # The working arrays are one block, which the allocator hands on to the next batch. Separate arrays would go
        # back to the system after each batch, and faulting them in again nearly doubles the time of a summary.
        self._work = dict(zip(_WORKING_ARRAYS, np.empty((len(_WORKING_ARRAYS), *self.flat.shape)), strict=True))

    @_once
    def extremes(self) -> tuple[Floats, Floats]:
        return self.flat.min(axis=1), self.flat.max(axis=1)

    @_once
    def verdicts(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which quantities can be judged, and which have stuck chains. The rest are constant or not finite."""
        least, greatest = self.extremes
        varied = np.isfinite(least) & np.isfinite(greatest) & (least < greatest)
        if self.values.shape[2] == 1:
            return varied, np.zeros_like(varied)
        moved = self.values[..., 1:] != self.values[..., :-1]
        has_moved = moved.any(axis=2)
        stuck = varied & ~has_moved.all(axis=1)
        stuck[stuck] = ~has_moved[stuck].any(axis=1) | (moved[stuck].sum(axis=2).mean(axis=1) >= _STUCK_MOVES)
        return varied & ~stuck, stuck

    def judged(self, estimate: Floats, frozen: float = np.nan) -> Floats:
        """With NaN for quantities that are constant or not finite, and `frozen` for those with stuck chains."""
        usable, stuck = self.verdicts
        return np.where(usable, estimate, np.where(stuck, frozen, np.nan))

    @_once
    def _units(self) -> tuple[Floats, Floats]:
        """A power of two that brings the values near 1, and the first value in that unit."""
        factor = np.ldexp(1.0, -np.frexp(np.abs(self.extremes).max(axis=0))[1].clip(-1000, 1000))
        return factor, np.nan_to_num(self.flat[:, 0] * factor, posinf=0, neginf=0)

    @_once
    def scaled(self) -> Floats:
        """The values, shifted and scaled so that their squares cannot overflow, underflow or cancel."""
        factor, origin = self._units
        scaled = np.multiply(self.flat, factor[:, None], out=self._work["scaled"])
        scaled -= origin[:, None]
        return scaled.reshape(self.values.shape)

    @_once
    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the standard deviation."""
        (factor, origin), count = self._units, self.flat.shape[1]
        mean, squares = _passes.chain_moments(self.scaled.reshape(-1, 1, count))
        mean = np.where(np.isfinite(mean[:, 0]), (origin + mean[:, 0]) / factor, np.add(*self.extremes))
        return mean, np.sqrt(squares[:, 0] / (count - 1)) / factor

    @_once
    def _sorted(self) -> tuple[Floats, NDArray[np.intp]]:
        """Each quantity's values in order, and the place that each came from."""
        order = self.flat.argsort(axis=1)
        row_starts = np.arange(0, order.size, order.shape[1])[:, None]
        # Under its default mode, `take` would fill a temporary array first.
        return self.flat.take(order + row_starts, out=self._work["sorted"], mode="clip"), order

    def quantiles(self, levels: ArrayLike) -> Floats:
        """(level, quantity), as `numpy.quantile` rounds them."""
        ordered, last = self._sorted[0].T, self.flat.shape[1] - 1
        share, whole = np.modf(last * np.asarray(levels))
        low, high = ordered[whole.astype(int)], ordered[np.minimum(whole.astype(int) + 1, last)]
        share = share[:, None]
        found = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
        return np.where(np.isnan(ordered[last]), np.nan, found)

    @_once
    def scores(self) -> Floats:
        """Each value replaced by the normal quantile of its rank in its series."""
        ordered, order = self._sorted
        return self._scored(ordered, order, out=self._work["scores"])

    @_once
    def folded_scores(self) -> Floats:
        """The scores of the distances from the median."""
        distances = self._work["distances"]
        places = self._work["places"].view(np.intp)
        ordered, order = self._sorted
        _passes.fold(ordered, order, distances, places)
        return self._scored(distances, places, out=self._work["folded_scores"])

    def _scored(self, ordered: Floats, order: NDArray[np.intp], out: Floats) -> Floats:
        _passes.scores(ordered, order, self.score_table(order.shape[1]), out)
        return out.reshape(self.values.shape)

    def without_middle(self) -> "Series":
        """With the draws that `halves` keeps."""
        chains, length = self.values.shape[1:]
        if length % 2 == 0 or length == 1:
            return self
        return Series(halves(self.values).reshape(-1, chains, length - 1), self.score_table)


def halves(values: Floats) -> Floats:
    """Twice as many chains: the first half of each, and then its second. A middle draw is left out."""
    count, chains, length = values.shape
    if length % 2:
        values = np.concatenate([values[..., : length // 2], values[..., length // 2 + 1 :]], axis=2)
    return values.reshape(count, 2 * chains, length // 2)


def per_quantity(estimator: Callable[[Series], ArrayLike], draws: NDArray) -> Floats:
    """Apply an estimator to (chain, draw, ...) draws, a few quantities at a time on each thread.

    The last axis of what it returns is for the quantities, and takes on their shape.
    """
    shape, table = draws.shape[2:], functools.cache(_passes.score_table)
    count, width = math.prod(shape), max(1, _BATCH_VALUES // (draws.shape[0] * draws.shape[1]))
    draws = np.atleast_3d(draws)

    def estimate(first: int) -> ArrayLike:
        last = min(first + width, count)
        where = (slice(first, last),) if draws.ndim == 3 else np.unravel_index(np.arange(first, last), shape)
        with np.errstate(all="ignore"):  # whatever meets an error is then `judged`
            return estimator(Series(_passes.series_of(np.require(draws[:, :, *where], float, ["A"])), table))

    found = np.concatenate(parallel_map(estimate, range(0, count, width), None), axis=-1)
    return found.reshape(found.shape[:-1] + shape)[()]


def normal_scores(values: Floats) -> Floats:
    return Series(np.ascontiguousarray(values)).scores
