"""Exact laws of the three processes on a Gaussian target, from a point or a Gaussian start."""

import math

import numpy as np

from fastprox.theory._laws import ExactLaws, Measures, Process

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_TOLERANCE = 1e-11  # the error allowed in total variation, relative to Le Cam's bound on it
# The 16 nodes of a piece integrate this many radians of the transform's phase with only rounding error.
_TURN_PER_PIECE = 8.0
_SERIES_RADIUS = 0.2  # within this radius, a power series of `_SERIES_TERMS` terms has an error of 1e-14
_SERIES_TERMS = 20
_CHUNK = 1 << 20  # entries per temporary


class GaussianPair:
    """N(m, diag(ratio)) against N(0, I), where coordinate i stands for ``counts[i]`` equal ones.

    `shift` is the sum of m squared over them. `excess` is ``ratio - 1``; both are given because each loses its digits
    where the other matters.
    """

    def __init__(self, counts: np.ndarray, ratio: np.ndarray, excess: np.ndarray, shift: np.ndarray) -> None:
        self.counts = counts
        self.excess = excess
        self.shift = shift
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
        """Total variation, as 1 / pi times the integral over u > 0 of (1 - Re M(u)) / (u^2 + 1/4).

        `_log_transform` defines M.
        """
        if self.singular or self.log_affinity < -37:
            return 1.0
        scale = self.tv_bound()
        if scale < 1e-100 or not self.excess.any():
            return math.erf(math.sqrt(abs(self.log_affinity)))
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
        """Total variation in one dimension: the densities cross twice, so compare the masses between the crossings."""
        e = float(self.excess[0])
        mean = math.sqrt(self.shift[0])
        log_ratio = float(self.log_ratio[0])
        sd = math.exp(log_ratio / 2)
        # The crossings are in standard units of the first law. This form of a quadratic's roots does not cancel.
        far = -(mean * sd + math.sqrt(mean * mean + e * log_ratio))
        first = far / e
        second = (mean * mean - log_ratio) / far

        def gap(z: float) -> float:
            return (math.erf(z / math.sqrt(2)) - math.erf((mean + sd * z) / math.sqrt(2))) / 2

        return abs(gap(first) - gap(second))

    def _pieces(self, tolerance: float) -> np.ndarray:
        """Ends of the quadrature pieces, out to where the rest of the transform is below `tolerance`."""
        edges = np.zeros(1)
        logs = np.array([complex(self.log_affinity)])
        while math.exp(logs[-1].real) > tolerance * edges[-1]:
            further = max(edges[-1], 0.25) * 2.0 ** np.arange(1, 5)
            edges = np.append(edges, further)
            logs = np.append(logs, self._log_transform(further))
        turns = np.abs(np.diff(logs.imag))
        # |M| decreases, and a panel over which the phase turns many times mostly cancels.
        sizes = np.exp(logs.real[:-1]) / np.maximum(edges[:-1], 0.25) * 4 / np.maximum(turns, 4)
        last = np.flatnonzero(sizes > tolerance).max(initial=0) + 1
        pieces = np.append(0, turns[:last] // _TURN_PER_PIECE + 1).cumsum()
        return np.interp(np.arange(pieces[-1] + 1), pieces, edges[: last + 1])

    def _log_transform(self, u: np.ndarray) -> np.ndarray:
        """log M(u), where M(u) is the integral of mu^(1/2 + iu) pi^(1/2 - iu)."""
        counts = self.counts
        tilt = self.tilt
        pull = self.pull
        weight = u * u + 0.25
        total = self.level - 1j * self.frequency * u
        if tilt.size > 2 * _SERIES_TERMS:
            # Power sums serve every u at once, so a million distinct variances cost a few passes.
            reach = u.max()
            small = np.abs(tilt) * reach < _SERIES_RADIUS
            base = tilt[small] * reach
            few = counts[small]
            pulls = pull[small]
            power = np.ones_like(base)
            z = 1j * u / reach
            for order in range(_SERIES_TERMS):
                total -= weight * z**order * (pulls @ power)
                power *= base
                total += z ** (order + 1) * (few @ power) / (2 * (order + 1))
            counts = counts[~small]
            tilt = tilt[~small]
            pull = pull[~small]
        width = max(1, _CHUNK // u.size)
        for first in range(0, tilt.size, width):
            part = slice(first, first + width)
            r = u[:, None] * tilt[part]
            damped = 1 / (1 + r * r)
            total -= np.log1p(r * r) @ counts[part] / 4 + weight * (damped @ pull[part])
            total += 1j * (np.arctan(r) @ counts[part] / 2 - weight * ((damped * r) @ pull[part]))
        return total


class GaussianLaws(ExactLaws):
    """The laws in the eigenbasis of the centred target.

    `spread` is the covariance of the start in that basis: a vector if it is diagonal, else a matrix. An entry
    stands for `counts` coordinates, and `mean` is the length of the start's mean in them.
    """

    basis = "the Gaussian law of the process, in closed form"

    def __init__(
        self,
        process: Process,
        step_size: float,
        variances: np.ndarray,
        mean: np.ndarray,
        spread: np.ndarray,
        counts: np.ndarray | None = None,
    ) -> None:
        self.process = process
        self.step_size = step_size
        self.variances = variances
        self.mean = mean
        self.spread = spread
        self.counts = np.ones(len(mean)) if counts is None else counts
        self.bias = np.zeros_like(variances)
        relative = step_size / variances
        if process == "langevin":
            self.rate = 1 / variances
        elif process == "proximal":
            self.rate = np.log1p(relative)
        else:
            self.bias = step_size / (2 - relative)
            with np.errstate(divide="ignore"):
                self.rate = -np.log1p(np.where(relative <= 1, -relative, relative - 2))
        self.alternates = (relative > 1) & (process == "lmc")
        self.time_scale = float(1 / self.rate.min())

    def tv(self, time: float, other: float | None = None) -> float:
        return self._pair(time, other).tv()

    def speed(self, step: int) -> float:
        return self._pair(step, step + 1).tv_bound()

    def measures(self, time: float) -> Measures:
        pair = self._pair(time, None)
        spread = self._law(time)[1]
        poincare = spread.max() if spread.ndim == 1 else np.linalg.eigvalsh(spread)[-1]
        return Measures(pair.tv(), pair.kl(), self.wasserstein(time), pair.chi2(), float(poincare))

    def wasserstein(self, time: float, other: float | None = None) -> float:
        """The distance to the target, or to the stationary law if `other` is ``inf``."""
        mean, spread, excess = self._law(time)
        offset = 0 if other is None else self.bias
        root = np.sqrt(self.variances + offset)
        if spread.ndim == 1:
            return math.sqrt(mean @ mean + self.counts @ ((excess - offset) / (np.sqrt(spread) + root)) ** 2)
        # The Bures distance is computed as the residual of the best rotation, since the usual trace formula cancels
        # near zero.
        values, axes = np.linalg.eigh(spread)
        factor = axes * np.sqrt(np.maximum(values, 0))
        left, _, right = np.linalg.svd(factor.T * root)
        return math.sqrt(mean @ mean + np.sum((factor @ left @ right - np.diag(root)) ** 2))

    def _law(self, time: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mean, covariance, and the covariance less the target's, each free of cancellation."""

        def shape(diagonal: np.ndarray) -> np.ndarray:
            return diagonal if self.spread.ndim == 1 else np.diag(diagonal)

        if time is None or time == math.inf:
            excess = 0 * self.bias if time is None else self.bias
            return 0 * self.mean, shape(self.variances + excess), shape(excess)
        exponent = -time * self.rate if time else 0 * self.variances
        decay = np.exp(exponent)
        if self.process == "lmc" and time % 2:
            decay = np.where(self.alternates, -decay, decay)
        filled = -np.expm1(2 * exponent)
        kept = self.spread * (decay**2 if self.spread.ndim == 1 else np.outer(decay, decay))
        spread = kept + shape(filled * (self.variances + self.bias))
        return decay * self.mean, spread, kept + shape(filled * self.bias - decay**2 * self.variances)

    def _pair(self, time: float, other: float | None) -> GaussianPair:
        mean, spread, excess = self._law(time)
        base_mean, base, base_excess = self._law(other)
        if spread.ndim == 1:
            return GaussianPair(
                self.counts, spread / base, (excess - base_excess) / base, (mean - base_mean) ** 2 / base
            )
        whiten = np.linalg.inv(np.linalg.cholesky(base))
        values, axes = np.linalg.eigh(whiten @ (excess - base_excess) @ whiten.T)
        ratio = 1 + values
        # A start with zero variances is singular, whatever rounding makes of its eigenvalues.
        if time == 0 and ratio.min() < 1e-14 * len(ratio) * max(1.0, ratio.max()):
            ratio = 0 * ratio
        return GaussianPair(self.counts, ratio, values, (axes.T @ whiten @ (mean - base_mean)) ** 2)
