"""Coordinates in which reference draws have mean zero and unit covariance, and how far other points are from that."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprox._validation.checks import Array

Singles = NDArray[np.float32]  # features only have to be the same function for both samples, so these are enough

_MOST_ROTATED = 512  # dimensions; beyond them a rotation would cost more than the chains do
_REAL_CORRELATION = 0.2  # the share of the squared correlations that must not be noise for a rotation to pay
_FARTHEST = 1e4  # deviations; fourth powers of this still fit in single precision
_NOISE_DEVIATIONS = 4.0  # the reference's error is the same at every time, so a false alarm would never end


class Moments(NamedTuple):
    """The means of z and of (z^2 - 1) / sqrt(2), which for standard normal z are zero.

    `noise` is the squared length that each has by chance. `differ` says that the points are clearly not
    from the reference's law.
    """

    first: Array
    second: Array
    noise: float
    differ: bool


class Standardiser:
    """`scaled` standardises each coordinate, and `rotated` goes on to the principal axes if those are not the same.

    Attributes
    ----------
    variances : (dim,) array
        Along the axes of z. Most samplers are slowest where these are largest.
    widest : (count, dim) array
        The leading principal axes in terms of z, if there were too many dimensions to rotate.
    """

    def __init__(self, draws: Array) -> None:
        self.count, dim = draws.shape
        self.centre, sd = draws.mean(axis=0), draws.std(axis=0)
        self.varies = sd > 0
        self.sd = np.where(self.varies, sd, 1.0)
        self.variances, self.widest = self.sd**2, np.zeros((0, dim))
        self.rotation: Singles | None = None
        self.freedom = float(dim)  # how many independent coordinates they are worth
        scaled = self.scaled(draws)
        squares = np.square(scaled, dtype=float)
        self.square_sds = squares.std(axis=0) + 1e-3  # which a constant coordinate must not make zero
        self.total_sd = squares.sum(axis=1).std() + 1e-3
        if dim > min(_MOST_ROTATED, self.count // 2):
            self.widest = _leading_axes(scaled)
            self.freedom = dim**2 / (dim + np.sum((scaled @ self.widest.T).var(axis=0) ** 2))
            return
        correlation = (scaled.T @ scaled).astype(float) / self.count - np.diag(self.varies)
        # Ledoit and Wolf's shrinkage, with the sampling variance of a small correlation.
        real = 1 - dim * (dim - 1) / self.count / max(np.sum(correlation**2), 1e-300)
        if real > _REAL_CORRELATION:
            self.freedom = dim**2 / (dim + real * np.sum(correlation**2))
            covariance = (real * correlation + np.eye(dim)) * self.sd * self.sd[:, None]
            axes = np.linalg.eigh(covariance)[1] * self.sd[:, None]
            spreads = np.maximum((scaled @ axes).std(axis=0), 1e-4 * np.linalg.norm(axes, axis=0))
            self.variances, self.rotation = spreads**2, (axes / spreads).astype(np.float32)

    def scaled(self, x: Array) -> Singles:
        offsets = x - self.centre
        offsets *= 1 / self.sd
        return np.clip(offsets, -_FARTHEST, _FARTHEST, out=offsets).astype(np.float32)

    def rotated(self, scaled: Singles) -> Singles:
        return scaled if self.rotation is None else np.clip(scaled @ self.rotation, -_FARTHEST, _FARTHEST)

    def along(self, directions: Array) -> Array:
        """The moves of x that shift z by these rows."""
        if self.rotation is not None:
            directions = np.linalg.lstsq(self.rotation.T.astype(float), directions.T)[0].T
        return directions * self.sd

    def moments(self, x: Array) -> Moments:
        scaled, variance = self.scaled(x), 1 / len(x) + 1 / self.count
        # The rotation fits the reference's own noise, so even stationary points would seem to differ after it.
        means, excess = scaled.mean(axis=0, dtype=float), np.square(scaled).mean(axis=0, dtype=float) - self.varies
        length = max(np.mean(means**2), np.mean((excess / self.square_sds) ** 2)) / variance
        chance = (1 + _NOISE_DEVIATIONS / np.sqrt(2 * self.freedom)) ** 2  # that far out for a chi law
        differ = length > chance or abs(excess.sum()) > _NOISE_DEVIATIONS * self.total_sd * np.sqrt(variance)
        if self.rotation is not None:
            z = self.rotated(scaled)
            means, excess = z.mean(axis=0, dtype=float), np.square(z).mean(axis=0, dtype=float) - 1
        return Moments(means, excess / np.sqrt(2), len(means) * variance, bool(differ))


def _leading_axes(scaled: Singles) -> Array:
    """Up to two principal axes whose variance is well above the largest that chance gives, by subspace iteration."""
    count, dim = scaled.shape
    axes = scaled[:2].T
    for _ in range(8):
        axes = np.linalg.qr(scaled.T @ (scaled @ axes))[0]
    return axes.T[(scaled @ axes).var(axis=0) > 2 * (1 + np.sqrt(dim / count)) ** 2].astype(float)
