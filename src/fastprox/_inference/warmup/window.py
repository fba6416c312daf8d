"""What warm-up remembers of a stretch of moves, in memory that does not grow with its length."""

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._validation.checks import Array

LOOKS = 32  # times per window that the chains are looked at
AGREEMENT = 0.4  # the largest `disagreement` at which warm-up may end


def strides(moves: int) -> list[int]:
    """`moves` in at most LOOKS nearly equal parts."""
    parts = min(moves, LOOKS)
    return [(moves + part) // parts for part in range(parts)]


class Window:
    """The chains at each look, less the first quarter, in which they may still be arriving."""

    def __init__(self) -> None:
        self.looks: list[Chains] = []

    def add(self, chains: Chains) -> None:
        self.looks.append(chains)

    def stacked(self, name: str) -> Array:
        """(look, chain, column)."""
        return np.stack([getattr(chains, name) for chains in self.looks[len(self.looks) // 4 :]])

    def disagreement(self) -> float:
        return float(self._shares().max())

    def dispute(self) -> int | None:
        """The coordinate on which the chains are furthest from agreeing, unless they agree."""
        if not self.looks or self.disagreement() < AGREEMENT:
            return None
        return int(self._shares()[: self.looks[0].positions.shape[1]].argmax())

    def _shares(self) -> Array:
        """For each coordinate, and for V, the share of its variance that lies between chains, or between halves.

        It is about the correlation time over the window's length, and one for chains that are stuck.
        """
        series = self.stacked("positions")
        if self.looks[0].gradient is not None and np.ptp(value := self.stacked("value")) > 1e-6:
            series = np.concatenate([series, value], axis=2)
        with np.errstate(all="ignore"):
            series -= series.mean(axis=(0, 1))
            between = np.mean(series.mean(axis=0) ** 2, axis=0)
            drift = series[: max(1, len(series) // 2)].mean(axis=(0, 1)) ** 2
            share = (between + 4 * drift) / np.mean(series**2, axis=(0, 1))
        return np.nan_to_num(share, nan=1.0)
