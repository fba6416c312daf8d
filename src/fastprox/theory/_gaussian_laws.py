"""Exact laws of the three processes on a Gaussian target, from a point or a Gaussian start."""

import math

import numpy as np

from fastprox.theory._gaussian_pair import GaussianPair
from fastprox.theory._laws import Measures, Process


class GaussianLaws:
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
        self.process, self.step_size = process, step_size
        self.variances, self.mean, self.spread = variances, mean, spread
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
        # The Bures distance as the residual of the best rotation: the trace formula cancels near zero.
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
