"""Draws as the estimators see them: batches of series, shaped (quantity, chain, draw)."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_BATCH_VALUES = 1 << 20
# A chain that stood still while the average chain moved this often is stuck, not unlucky.
_STUCK_MOVES = 50


def per_quantity(estimator: Callable[[Floats], Floats], draws: NDArray, *, frozen: float = np.nan) -> Floats:
    """Apply an estimator to each quantity of (chain, draw, ...) draws that can be judged.

    Quantities that are constant or not finite get NaN, and those with stuck chains get `frozen`.
    """
    result = np.full(draws.shape[2:], np.nan)
    flat = result.reshape(-1)
    for where, series in batches(draws):
        varied = np.isfinite(series).all(axis=(1, 2)) & (series != series[:, :1, :1]).any(axis=(1, 2))
        stuck = varied & _stuck(series)
        flat[where[stuck]] = frozen
        if (usable := varied & ~stuck).any():
            flat[where[usable]] = estimator(series[usable])
    return result[()]


def batches(draws: NDArray) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """Yield flat indices of a few quantities with their series, so that no full copy is made."""
    draws = np.atleast_3d(draws)
    shape = draws.shape[2:]
    count = math.prod(shape)
    width = max(1, _BATCH_VALUES // (draws.shape[0] * draws.shape[1]))
    for first in range(0, count, width):
        where = np.arange(first, min(first + width, count))
        series = np.moveaxis(draws, (0, 1), (-2, -1))[np.unravel_index(where, shape)]
        yield where, np.ascontiguousarray(series, dtype=np.float64)


def _stuck(series: Floats) -> NDArray[np.bool_]:
    moves = (series[..., 1:] != series[..., :-1]).sum(axis=2)
    none_moved = (moves.max(axis=1) == 0) & (series.shape[2] > 1)
    return none_moved | ((moves.min(axis=1) == 0) & (moves.mean(axis=1) >= _STUCK_MOVES))


def moments(series: Floats) -> tuple[Floats, Floats]:
    """Return each series' mean and standard deviation, with no overflow or underflow in the squares."""
    _, exponent = np.frexp(np.abs(series).max(axis=(1, 2)))
    values = np.ldexp(series, -exponent[:, None, None]).reshape(len(series), -1)
    with np.errstate(invalid="ignore"):
        mean = values.mean(axis=1)
        variance = np.square(values - mean[:, None]).sum(axis=1) / (values.shape[1] - 1)
    return np.ldexp(mean, exponent), np.ldexp(np.sqrt(variance), exponent)


def standardized(series: Floats) -> Floats:
    """Shift and scale each series to mean 0 and standard deviation 1."""
    mean, sd = moments(series)
    return (series - mean[:, None, None]) / sd[:, None, None]


def normal_scores(series: Floats) -> Floats:
    """Replace each value by the normal quantile of its rank in its series (Blom's offsets)."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    ranks = rankdata(series.reshape(len(series), -1), axis=1)
    return ndtri((ranks - 0.375) / (ranks.shape[1] + 0.25)).reshape(series.shape)
