"""The bins of a histogram of outcomes. Neither rounding nor a tail may show in them as a bump."""

from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array

PER_VALUE = "for each value"
_MOST_BINS = 40
# The axis is logarithmic if the 99th percentile lies this many times as far from the median as the first does.
SKEWED = 8
_FENCE = 2  # a linear axis ends at most this many widths of the data's central 96% beyond that
_REPEATED = 0.7  # outcomes count as rounded if this share of them repeats another
_OFF_LATTICE = 0.05  # in steps; thirds that are written as 0.33 and 0.67 still lie on a lattice
_EMPTY_STRETCH = 2.5  # a gap this many times as wide as those beside it is not the rounding's
_OFTEN = 10  # a long tail seldom repeats its greatest value this many times
_FINE = 10  # positive outcomes that are nearly all this many steps from zero are drawn as continuous ones


class Bins(NamedTuple):
    """A bin's height is the share of rows in it divided by its size, and `unit` says what that is."""

    edges: Array
    sizes: Array
    is_log: bool = False
    unit: str = ""

    @classmethod
    def of_levels(cls, count: int) -> "Bins":
        return cls(np.linspace(-0.5, count - 0.5, count + 1), np.ones(count))

    def shares(self, outcomes: Array, weights: Array) -> Array:
        """(data sets, bins) shares of the rows. Those that lie beyond the edges are in no bin."""
        places = (np.searchsorted(self.edges, each, "right") for each in outcomes)
        return np.array([np.bincount(each, weights, len(self.edges) + 1)[1:-1] for each in places]) / weights.sum()


def is_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def bins_for(observed: Array, simulated: Array, measured: Array) -> Bins:
    """Bins for most of the observed and simulated outcomes. The uncensored, `measured` ones show any rounding."""
    simulated = simulated[np.isfinite(simulated)]
    is_count = is_whole(simulated) and is_whole(observed)
    low, high, is_log = _extent(observed, simulated, is_count)
    count = int(np.clip(2 * len(observed) ** (1 / 3), 5, _MOST_BINS))
    heaps = _heaps(measured)
    step = _step(heaps)
    origin = heaps[0] if step else 0
    if not step and (is_count or (len(measured) and is_whole(measured))):
        step = 1
    if step:
        is_fine = observed.min() > step / 2 and np.quantile(observed, 0.02) > _FINE * step
        low = max(low, min(step, observed.min())) if is_log and is_fine else low
        # An outcome that is often reached and never passed, such as a full set of successes, ends the last bin.
        most = simulated.max(initial=high)
        bound = most if np.count_nonzero(np.append(observed, simulated) == most) >= _OFTEN else np.inf
        first, last, top = np.floor((np.array([low, high, bound]) - origin) / step + 0.5)
        low = origin + first * step
        cuts = _cuts(max(low / step, 1), last - first + 1, count, is_log).clip(max=top - first + 1)
        edges = low + step * (cuts - 0.5)
        if not is_log or len(cuts) > cuts[-1]:
            return _scaled(edges, np.diff(cuts), False)
        if is_fine and edges[0] > 0:
            return _scaled(edges, np.diff(np.log(edges)), True)
        return Bins(edges, np.diff(cuts), True, PER_VALUE)
    edges = (np.geomspace if is_log else np.linspace)(low, high, count + 1)
    edges[-1] = np.nextafter(high, np.inf)
    edges = np.unique(_between(heaps, edges, is_log) if len(heaps) else edges)
    return _scaled(edges, np.diff(np.log(edges) if is_log else edges), is_log)


def _extent(observed: Array, simulated: Array, is_count: bool) -> tuple[float, float, bool]:
    """The least and greatest outcome to show, and whether they suit a logarithmic axis."""
    ends = np.quantile(simulated if len(simulated) else observed, [0.002, 0.998], method="nearest")
    low = min(observed.min(), ends[0])
    high = max(observed.max(), ends[1])
    if is_count and high - low < _MOST_BINS:
        return low, high, False
    # A heap of zeros is no sign of a long tail.
    first, median, last = np.quantile(observed[observed != 0] if observed.any() else observed, [0.01, 0.5, 0.99])
    if last - median > SKEWED * (median - first) and (low > 0 or (is_count and low == 0)):
        return low, high, True
    lower, upper = np.quantile(observed, [0.02, 0.98])
    reach = _FENCE * (upper - lower) or np.inf
    return max(low, lower - reach), min(high, upper + reach), False


def _heaps(values: Array) -> Array:
    """The values that repeat, if the outcomes seem rounded. The commonest is no evidence, since it may be a zero."""
    if len(values) < 2 or not np.ptp(values):
        return np.empty(0)
    # Single precision joins values such as 0.1 + 0.2 and 0.3.
    keys = ((values - values.min()) / np.ptp(values) + 1).astype(np.float32)
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    repeats = counts > 1
    others = len(values) - counts.max()
    is_rounded = repeats.sum() > 2 and counts[repeats].sum() - counts.max() >= _REPEATED * others
    return values[first[repeats]] if is_rounded else np.empty(0)


def _step(heaps: Array) -> float:
    """That of the lattice on which the heaps lie, or zero."""
    if not len(heaps):
        return 0
    gaps = np.diff(heaps)
    step = np.ptp(heaps) / np.round(gaps / gaps.min()).sum()
    steps = (heaps - heaps[0]) / step
    return step if abs(steps - steps.round()).max() < _OFF_LATTICE else 0


def _cuts(start: float, points: float, count: int, is_log: bool) -> Array:
    """The number of a lattice's points below each edge. The first point is about `start` steps from zero."""
    if points <= _MOST_BINS:
        return np.arange(points + 1)
    if is_log:
        return np.unique((np.geomspace(start, start + points, count + 1) - start).round())
    width = np.ceil(points / count)
    return np.arange(0, points + width, width)


def _between(heaps: Array, edges: Array, is_log: bool) -> Array:
    """Move each edge to midway between the heaps on its two sides, as for the logarithms of rounded values."""
    gaps = np.pad(np.diff(heaps), 1, "edge")
    marks = np.concatenate([[heaps[0] - gaps[0]], heaps, [heaps[-1] + gaps[-1]]])
    if is_log:
        marks[0] = max(marks[0], 0)
    beside = np.pad(gaps, 1)
    is_rounding = np.pad(gaps < _EMPTY_STRETCH * np.maximum(beside[:-2], beside[2:]), 1)
    gap = np.searchsorted(marks, edges)
    gap[0] = np.searchsorted(marks, edges[0] - gaps[0] * 1e-6)  # the first edge must stay below a heap that is on it
    return np.where(is_rounding[gap], np.pad(marks[:-1] + np.diff(marks) / 2, 1)[gap], edges)


def _scaled(edges: Array, widths: Array, is_log: bool) -> Bins:
    """Bins whose heights are shares where their widths are the usual one."""
    sizes = widths / np.median(widths)
    return Bins(edges, sizes, is_log, "" if np.allclose(sizes, 1, atol=0.01) else "for equal widths")
