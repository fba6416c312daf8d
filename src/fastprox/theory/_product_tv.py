"""Total variation between two product laws, from the log-likelihood ratio of each factor.

With L the log ratio and nu the geometric mean of the two laws, 1 - TV is the nu-integral of
exp(-|L|/2). L is a sum over factors, so its Fourier transform under nu is a product.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastprox.theory._laws import OutOfReach

_PERIOD = 64.0  # of the log ratio, at half of which exp(-|L|/2) is 1e-7
_TERMS = 8  # of the Taylor series in an atom's offset from the lattice


class FactorPair(NamedTuple):
    """`copies` equal factors, each a law with ``exp(log_first)`` on some atoms against ``exp(log_second)``."""

    copies: float
    log_first: np.ndarray
    log_second: np.ndarray


def product_tv(factors: Sequence[FactorPair]) -> float:
    if len(factors) == 1 and factors[0].copies == 1:
        return max(0.0, 1 - float(np.exp(np.minimum(*factors[0][1:])).sum()))
    log_affinity = sum(n * np.logaddexp.reduce((a + b) / 2) for n, a, b in factors)
    if log_affinity < -25:
        return 1.0
    distance = math.sqrt(sum(n * np.sum((np.exp(a / 2) - np.exp(b / 2)) ** 2) for n, a, b in factors))
    if distance < 1e-9 and log_affinity > -1e-9:
        return distance / math.sqrt(math.pi / 2)

    # When the laws are close, a factor far out in its tail settles the sign of L alone. Its excess
    # mass then adds to the distance directly, and the rest fits a short period at fine resolution.
    cap = 100 * distance if 600 * distance < _PERIOD and log_affinity > -1 else math.inf
    period = min(_PERIOD, 6 * cap)
    atoms, log_mass, excess = [], 0.0, 0.0
    for copies, log_first, log_second in factors:
        ratio = np.clip(log_first - log_second, -cap, cap)
        moved = np.exp(log_second + ratio) - np.exp(log_first)
        log_mass += copies * math.log1p(moved.sum())
        excess += copies * float(np.abs(moved).sum())
        weights = np.exp(log_second + ratio / 2)
        kept = weights > 1e-19
        atoms.append((copies, ratio[kept], weights[kept]))

    for size in (1 << 11, 1 << 13, 1 << 15, 1 << 17, 1 << 19):
        terms = _overlap_terms(atoms, period, size)
        partial = np.cumsum(terms[::-1][: size // 4])
        if np.abs(partial).max() < 2e-7:
            return min(1.0, max(0.0, (math.exp(log_mass) + 1 + excess) / 2 - float(terms.sum())))
    raise OutOfReach("the transform of the likelihood ratio does not die out on the grid")


def _overlap_terms(atoms: list[tuple[float, np.ndarray, np.ndarray]], period: float, size: int) -> np.ndarray:
    """The Fourier series of the integral of exp(-|L|/2), with L taken modulo `period`."""
    orders = np.arange(size // 2)
    u, spacing = 2 * math.pi / period * orders, period / size
    transform = np.ones(len(u), dtype=complex)
    for copies, ratio, weights in atoms:
        # Each atom goes to its nearest lattice point, and a Taylor series restores its offset.
        nearest = np.rint(ratio / spacing)
        offset, bins = ratio - nearest * spacing, nearest.astype(np.int64) % size
        moments = np.empty((_TERMS, size))
        for order in range(_TERMS):
            moments[order] = np.bincount(bins, weights, size)
            weights = weights * offset / (order + 1)
        factor = np.zeros_like(transform)
        for spectrum in np.fft.rfft(moments)[::-1, :-1]:
            factor = spectrum - 1j * u * factor
        transform *= factor**copies
    kernel = (1 - (-1.0) ** orders * math.exp(-period / 4)) / (period * (u * u + 0.25))
    kernel[1:] *= 2
    return kernel * transform.real
