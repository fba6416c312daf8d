"""How many independent draws a set of chains is worth."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastprox._diagnostics._series import Floats, moments, normal_scores, per_quantity, standardized
from fastprox._validation import checks
from fastprox._validation.draws import as_draws

# Below this length, half a chain is too short for Geyer's sum to take in any autocorrelation.
_LEAST_DRAWS = 10
# The variance of this many chain means is known to about a third.
_MANY_CHAINS = 16
# A chain worth fewer draws than this ends before its autocorrelations have died out.
_SHORT_CHAIN = 10


def ess(draws: ArrayLike, *, method: Literal["bulk", "tail", "mean"] = "bulk") -> Floats:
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
    estimate is ``chains * variance / (variance of the chain means)``, which holds at any length
    and has a relative error of about ``sqrt(2 / chains)``.

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.diagnostics import ess
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> print(3000 < ess(draws) < 5000)
    True
    """
    estimators = {"bulk": _bulk, "tail": _tail, "mean": _mean}
    return per_quantity(estimators[checks.choice("method", method, estimators)], as_draws(draws))


def mcse(draws: ArrayLike) -> Floats:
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
    return per_quantity(lambda series: moments(series)[1] / np.sqrt(_mean(series)), as_draws(draws))


def _bulk(series: Floats) -> Floats:
    return _effective_size(normal_scores(series))


def _mean(series: Floats) -> Floats:
    # ArviZ takes any series that spans less than 1e-15 for a constant.
    return _effective_size(standardized(series))


def _tail(series: Floats) -> Floats:
    low, high = np.quantile(series, [0.05, 0.95], axis=(1, 2), keepdims=True)
    # With ties, a quantile may be the largest or smallest value: that tail is then the values beyond it.
    below = np.where(low < series.max(axis=(1, 2), keepdims=True), series <= low, series < low)
    above = np.where(high < series.max(axis=(1, 2), keepdims=True), series > high, series >= high)
    return np.minimum(_effective_size(below.astype(np.float64)), _effective_size(above.astype(np.float64)))


def _effective_size(series: Floats) -> Floats:
    _, chains, length = series.shape
    size = np.full(len(series), np.nan)
    if length >= _LEAST_DRAWS:
        from arviz_stats.base import array_stats

        size[:] = array_stats.ess(series, method="mean")
    if chains < _MANY_CHAINS:
        return size
    with np.errstate(divide="ignore"):
        across = chains * series.var(axis=(1, 2), ddof=1) / series.mean(axis=2).var(axis=1, ddof=1)
    # ArviZ's own ceiling for antithetic chains.
    ceiling = chains * length * np.log10(chains * length)
    return np.where(size >= _SHORT_CHAIN * chains, size, np.minimum(across, ceiling))
