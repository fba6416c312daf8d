"""How many independent draws a set of chains is worth."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastprox._diagnostics._passes import chain_moments, geyer_times
from fastprox._diagnostics._series import Series, halves, per_quantity
from fastprox._validation import checks
from fastprox._validation.checks import Array, as_draws

# Below this length, half a chain is too short for Geyer's sum to take in any autocorrelation.
_LEAST_DRAWS = 10
# The variance of this many chain means is known to about a third.
_MANY_CHAINS = 16
# A chain worth fewer draws than this ends before its autocorrelations have died out.
_SHORT_CHAIN = 10
# One Fourier transform, which gives every lag, costs about as much as summing this many lags directly.
_DIRECT_LAGS = 200


def ess(draws: ArrayLike, *, method: Literal["bulk", "tail", "mean"] = "bulk") -> Array:
    """Estimate the effective sample size of all chains together.

    Parameters
    ----------
    draws : array_like, shape (chain, draw, ...)
        Draws from independent chains.
    method : {"bulk", "tail", "mean"}
        What the size is effective for: the rank-normalised draws, the worse of the 5% and 95%
        quantiles, or the plain mean.

    Returns
    -------
    ndarray, shape (...)
        NaN where the draws are constant or not finite, where chains are stuck, and where there are
        too few to tell (under 16 chains of under 10 draws).

    Notes
    -----
    Long chains get ArviZ's estimate, a sum of autocorrelations. A short chain cuts that sum off
    early, which overstates the size. So with 16 or more chains, each worth under 10 draws, the
    estimate is at most ``chains * variance / (variance of the chain means)``, which holds for
    stationary chains of any length and has a relative error of about ``sqrt(2 / chains)``.

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.diagnostics import ess
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> print(3000 < ess(draws) < 5000)
    True
    """
    estimators = {"bulk": bulk_size, "tail": tail_size, "mean": _mean_size}
    return per_quantity(estimators[checks.choice("method", method, estimators)], as_draws(draws))


def mcse(draws: ArrayLike) -> Array:
    """Estimate the Monte Carlo standard error of the mean over all chains.

    Parameters
    ----------
    draws : array_like, shape (chain, draw, ...)
        Draws from independent chains.

    Returns
    -------
    ndarray, shape (...)
        The standard deviation over the root of ``ess(draws, method="mean")``, and NaN where that is.

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.diagnostics import mcse
    >>> print(f"{mcse(np.random.default_rng(0).normal(size=(4, 2500))):.2f}")
    0.01
    """
    return per_quantity(error_of_mean, as_draws(draws))


def error_of_mean(series: Series) -> Array:
    return series.moments[1] / np.sqrt(_mean_size(series))


def bulk_size(series: Series) -> Array:
    return series.judged(_effective_size(series.scores))


def _mean_size(series: Series) -> Array:
    return series.judged(_effective_size(series.scaled))


def tail_size(series: Series) -> Array:
    ends = series.quantiles([0.05, 0.95])
    greatest = series.extremes[1]
    # With ties, a quantile may be the largest value: that tail is then set against the values below it.
    ends = np.where(ends < greatest, ends, np.nextafter(greatest, -np.inf))
    sizes = [_effective_size((series.values <= end[:, None, None]).astype(np.float64)) for end in ends]
    return series.judged(np.minimum(*sizes))


def _effective_size(values: Array) -> Array:
    count, chains, length = values.shape
    size = _by_autocorrelations(halves(values)) if length >= _LEAST_DRAWS else np.full(count, np.nan)
    is_long = size >= _SHORT_CHAIN * chains
    if chains < _MANY_CHAINS or is_long.all():
        return size
    # Chains that all drift in the same way have similar means, so only an estimate from their halves sees the drift.
    split = _by_means(halves(values)) if 1 < length < _LEAST_DRAWS else size
    return np.where(is_long, size, np.fmin(_by_means(values), split))


def _by_means(values: Array) -> Array:
    _, chains, length = values.shape
    means, squares = chain_moments(values)
    between = means.var(axis=1, ddof=1)
    variance = (squares.sum(axis=1) + length * (chains - 1) * between) / (chains * length - 1)
    return np.minimum(chains * variance / between, _ceiling(chains * length))


def _by_autocorrelations(values: Array) -> Array:
    _, chains, length = values.shape
    means, squares = chain_moments(values)
    within = squares.mean(axis=1) / (length - 1)
    pooled = within * (length - 1) / length + means.var(axis=1, ddof=1)
    times = geyer_times(values, means, within, pooled, _DIRECT_LAGS)
    slow = np.isnan(times)
    if slow.any():
        padded = 1 << (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(values[slow] - means[slow, :, None], padded)
        products = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), padded)
        times[slow] = geyer_times(values[slow], means[slow], within[slow], pooled[slow], length, products)
    draws = chains * length
    # A tail's indicator is constant if only the middle draws, which the halves leave out, were in it.
    return np.where(pooled == 0, draws, draws / np.maximum(times, draws / _ceiling(draws)))


def _ceiling(draws: int) -> float:
    """The most that antithetic chains are taken to be worth, as in Stan and ArviZ."""
    return draws * np.log10(draws)
