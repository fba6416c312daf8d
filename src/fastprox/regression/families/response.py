"""A regression's outcomes, with all else that is known of each row but its columns."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastprox._validation.checks import Array

LEFT, UNCENSORED, RIGHT = -1, 0, 1  # the side of its outcome on which a row's truth lies


@dataclass(frozen=True, eq=False)
class Response:
    """One entry per row. Those that may be None are so unless they were given.

    If `levels` is not zero, y is the position of each outcome among that many. `further_offsets` has a column for
    the formula of each parameter that has one.
    """

    y: Array
    weights: Array
    offset: Array | None = None
    trials: Array | None = None
    noise_scale: Array | None = None
    levels: int = 0
    censored: Array | None = None
    further_offsets: Array | None = None

    def take(self, rows: Any) -> Self:
        return type(self)(*(each[rows] if isinstance(each, np.ndarray) else each for each in vars(self).values()))

    def merged(self, cell: Any, averages: bool) -> Self:
        """One row for each cell, with its rows' total weight. They must share all else that it does not average.

        With `averages`, it has their mean outcome and trials.
        """
        weights: Any = np.bincount(cell, self.weights)
        member = np.empty(cell.max() + 1, np.intp)
        member[cell] = np.arange(len(cell))
        merged = replace(self.take(member), weights=weights)
        if not averages:
            return merged
        trials = None if self.trials is None else np.bincount(cell, self.weights * self.trials) / weights
        return replace(merged, y=np.bincount(cell, self.weights * self.y) / weights, trials=trials)

    @property
    def counts(self) -> Array:
        """The weights, with a row of several trials counted as several rows."""
        return self.weights if self.trials is None else self.weights * self.trials

    @property
    def row_weights(self) -> Array:
        """How many times each row counts as a whole. A row with no trials does not count."""
        return self.weights * (1 if self.trials is None else self.trials > 0)

    def share_without(self, side: int) -> float:
        """The share of the rows that are not censored on that side. Where all are, half a row stands in."""
        return 1.0 if self.censored is None else self._share(self.censored != side)

    @property
    def uncensored_share(self) -> float:
        return 1.0 if self.censored is None else self._share(self.censored == UNCENSORED)

    def _share(self, rows: Any) -> float:
        return float(self.average(rows)) or 0.5 / max(self.counts.sum(), 1)

    def offset_of(self, formula: int) -> Array | None:
        """That of the outcome's formula, which is number 0, or of a parameter's."""
        if formula == 0:
            return self.offset
        return None if self.further_offsets is None else self.further_offsets[:, formula - 1]

    def average(self, values: Array) -> Any:
        counts = self.counts
        return counts @ values / max(counts.sum(), 1e-300)


def log_mean_exp(response: Response, values: Array | None) -> float:
    counted = response.weights > 0
    if values is None or not counted.any():
        return 0.0
    largest = values[counted].max()
    return float(largest + np.log(response.average(np.exp((values - largest).clip(max=0)))))


def is_count(values: Array) -> Any:
    return (values >= 0) & (values == np.floor(values))
