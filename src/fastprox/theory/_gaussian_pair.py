"""Divergences between two Gaussian laws, in coordinates that diagonalise both."""

import math
from itertools import pairwise

import numpy as np

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_TOLERANCE = 1e-11  # relative to Le Cam's bound
_TURN_PER_PIECE = 8.0  # radians of phase that the 16 nodes integrate to rounding
_SERIES_RADIUS = 0.2  # within which the terms below leave an error of 1e-14
_SERIES_TERMS = 20
_CHUNK = 1 << 20  # entries per temporary


class GaussianPair:
    """N(m, diag(ratio)) against N(0, I), where coordinate i stands for ``counts[i]`` equal ones.

    `shift` is the sum of m squared over them. `excess` is ``ratio - 1``; both are given because each loses its digits
    where the other matters.
    """

    def __init__(self, counts: np.ndarray, ratio: np.ndarray, excess: np.ndarray, shift: np.ndarray) -> None:
        self.counts, self.excess, self.shift = counts, excess, shift
        self.singular = not bool(np.all((ratio > 0) & np.isfinite(ratio)))
        if self.singular:
            return
        close = np.abs(excess) < 0.5
        self.log_ratio = np.where(close, np.log1p(np.where(close, excess, 0)), np.log(ratio))
        middle = 1 + excess / 2
        self.tilt = excess / middle
        self.pull = shift / (2 * middle)
        spread = np.where(
            close, np.log1p(-(np.where(close, self.tilt, 0) ** 2) / 4), self.log_ratio - 2 * np.log(middle)
        )
        self.level = float(counts @ spread) / 4
        self.frequency = float(counts @ self.log_ratio) / 2
        self.log_affinity = self.level - float(self.pull.sum()) / 4

    def kl(self) -> float:
        if self.singular:
            return math.inf
        e = self.excess
        spread = np.where(np.abs(e) < 1e-4, e * e * (1 / 2 - e * (1 / 3 - e / 4)), e - self.log_ratio)
        return float(self.counts @ spread + self.shift.sum()) / 2

    def chi2(self) -> float:
        e = self.excess
        if self.singular or np.any(e >= 1):
            return math.inf
        logs = np.where(np.abs(e) < 0.5, np.log1p(-np.minimum(e * e, 0.25)), self.log_ratio + np.log1p(-e))
        exponent = float(np.sum(self.shift / (1 - e)) - self.counts @ logs / 2)
        return math.expm1(exponent) if exponent < 709 else math.inf

    def tv_bound(self) -> float:
        """Le Cam's upper bound, which costs no integral."""
        return 1.0 if self.singular else math.sqrt(-math.expm1(2 * self.log_affinity))

    def tv(self) -> float:
        """(1/pi) times the integral over u > 0 of (1 - Re M(u)) / (u^2 + 1/4)."""
        if self.singular or self.log_affinity < -37:
            return 1.0
        scale = self.tv_bound()
        if scale < 1e-100 or not self.excess.any():
            return math.erf(math.sqrt(-self.log_affinity))
        if self.counts.tolist() == [1]:
            single = self._tv_on_the_line()
            if single > 1e-4:
                return single
        edges = self._pieces(_TOLERANCE * scale)
        half = np.diff(edges)[:, None] / 2
        u = (edges[:-1, None] + half * (1 + _NODES)).ravel()
        body = (half * _WEIGHTS).ravel() @ (-np.expm1(self._log_transform(u)).real / (u * u + 0.25))
        return min(1.0, max(0.0, (float(body) + 2 * math.atan(0.5 / edges[-1])) / math.pi))

    def _tv_on_the_line(self) -> float:
        """The two densities cross twice; compare the masses between the crossings."""
        e, mean, log_ratio = float(self.excess[0]), math.sqrt(self.shift[0]), float(self.log_ratio[0])
        sd = math.exp(log_ratio / 2)
        # The crossings in standard units of the first law, by the form of the roots that does not cancel.
        far = -(mean * sd + math.sqrt(mean * mean + e * log_ratio))
        first, second = far / e, (mean * mean - log_ratio) / far

        def gap(z: float) -> float:
            return (math.erf(z / math.sqrt(2)) - math.erf((mean + sd * z) / math.sqrt(2))) / 2

        return abs(gap(first) - gap(second))

    def _pieces(self, tolerance: float) -> np.ndarray:
        """Ends of the quadrature pieces, out to where the rest of the transform is below `tolerance`."""
        edges, logs = np.zeros(1), np.array([complex(self.log_affinity)])
        while math.exp(logs[-1].real) > tolerance * edges[-1]:
            further = max(edges[-1], 0.25) * 2.0 ** np.arange(1, 5)
            edges, logs = np.append(edges, further), np.append(logs, self._log_transform(further))
        turns = np.abs(np.diff(logs.imag))
        # |M| decreases, and a panel over which the phase turns many times mostly cancels.
        sizes = np.exp(logs.real[:-1]) / np.maximum(edges[:-1], 0.25) * 4 / np.maximum(turns, 4)
        last = np.flatnonzero(sizes > tolerance).max(initial=0) + 1
        cuts = [
            np.linspace(left, right, int(turn / _TURN_PER_PIECE) + 2)[1:]
            for (left, right), turn in zip(pairwise(edges[: last + 1]), turns, strict=False)
        ]
        return np.concatenate([[0.0], *cuts])

    def _log_transform(self, u: np.ndarray) -> np.ndarray:
        """log M(u), where M(u) is the integral of mu^(1/2 + iu) pi^(1/2 - iu)."""
        counts, tilt, pull = self.counts, self.tilt, self.pull
        weight = u * u + 0.25
        total = self.level - 1j * self.frequency * u
        if tilt.size > 2 * _SERIES_TERMS:
            # Power sums serve every u at once, so a million distinct variances cost a few passes.
            reach = u.max()
            small = np.abs(tilt) * reach < _SERIES_RADIUS
            base, few, pulls = tilt[small] * reach, counts[small], pull[small]
            power, z = np.ones_like(base), 1j * u / reach
            for order in range(_SERIES_TERMS):
                total -= weight * z**order * (pulls @ power)
                power *= base
                total += z ** (order + 1) * (few @ power) / (2 * (order + 1))
            counts, tilt, pull = counts[~small], tilt[~small], pull[~small]
        width = max(1, _CHUNK // u.size)
        for first in range(0, tilt.size, width):
            part = slice(first, first + width)
            r = u[:, None] * tilt[part]
            damped = 1 / (1 + r * r)
            total -= np.log1p(r * r) @ counts[part] / 4 + weight * (damped @ pull[part])
            total += 1j * (np.arctan(r) @ counts[part] / 2 - weight * ((damped * r) @ pull[part]))
        return total
