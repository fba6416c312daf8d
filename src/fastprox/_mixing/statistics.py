"""Test statistics, whose Kolmogorov distances bound total variation from below."""

from collections.abc import Iterable

import numpy as np

from fastprox._diagnostics.total_variation import Statistic, dkw_margin, kolmogorov_distance
from fastprox._engine.chains import Chains
from fastprox._inference.frame import Frame
from fastprox._native.threads import serial_blas
from fastprox._validation.checks import Array


class TestStatistics:
    """Compares chains with reference draws at up to `looks` times, and errs with probability `risk`.

    The statistics are chosen from `design`, draws that must not be among the `reference` batches, and
    from the centre of the start, `origin`. All of these are in the frame's coordinates.

    If the chains start `from_points`, the share that has not moved is a lower bound too, since the target
    gives those points no mass. The first look must then be at time 0.
    """

    def __init__(
        self,
        frame: Frame,
        origin: Array,
        design: Array,
        reference: Iterable[Chains],
        statistics: dict[str, Statistic],
        looks: int,
        risk: float,
        from_points: bool,
    ) -> None:
        self.frame, self.statistics = frame, statistics
        self.centre = design.mean(axis=0)
        with serial_blas():
            widest = np.linalg.svd(design - self.centre, full_matrices=False)[2][0]
        # The gradient points along a shift at first, and the widest axis keeps it longest.
        directions = [widest, origin - frame.inner.mode(), frame.inner.gradient(origin)]
        self.directions = np.array([row for row in directions if row.any() and np.isfinite(row).all()])
        self.reference = np.sort(np.hstack([self._values(batch) for batch in reference]), axis=1)
        self.share, self.looks = risk / (2 * len(self.reference) + 1), looks
        self.found: list[float] = []
        self.unmoved: list[float] = []
        self.from_points = from_points

    def look(self, chains: Chains) -> bool:
        """Record a lower bound on the chains' distance from the reference law, and say if it is positive."""
        distance = max(map(kolmogorov_distance, self._values(chains), self.reference))
        margin = dkw_margin(len(chains), self.share / self.looks) + dkw_margin(self.reference.shape[1], self.share)
        self.found.append(max(0.0, distance - margin))
        self.unmoved.append(self._unmoved(chains) if self.from_points else 0.0)
        return distance > margin or self.unmoved[-1] > 0

    def _unmoved(self, chains: Chains) -> float:
        if not self.unmoved:
            self.starts = chains.positions
            return 1.0
        return max(0.0, (chains.positions == self.starts).all(axis=1).mean() - dkw_margin(len(chains), self.share))

    def _values(self, chains: Chains) -> Array:
        u = chains.positions
        offsets = u - self.centre
        rows = [self.frame.inner.potential(u), np.einsum("ij,ij->i", offsets, offsets)]
        rows.extend(np.einsum("kj,ij->ki", self.directions, offsets))
        if self.statistics:
            x = self.frame.leave(chains)
            rows.extend(np.asarray(function(x)) for function in self.statistics.values())
        return np.array(rows)
