"""Confidence limits: on total variation from meeting times, and on a mean."""

import math

import numpy as np

# `lower_limit_of_mean` tries each of these stakes. The best is near 1 if the values are all equal, and near 0.05 if
# their sd is as large as their mean.
_STAKES = 0.9 / 2.0 ** np.arange(6)


def lower_limit_of_mean(values: np.ndarray, risk: float) -> float:
    """A lower confidence limit on the mean of independent, non-negative values with one law.

    At the true mean m, the product of 1 + s (value / m - 1) has mean 1 for each stake s, so by Markov's
    inequality it is seldom large. Fan's inequality bounds its log from below by a quadratic in 1 / m.
    """
    mean = values.mean()
    square = np.mean(values**2)
    if mean <= 1e-100:
        return 0.0
    penalty = -np.log1p(-_STAKES) - _STAKES
    linear = (_STAKES + 2 * penalty) * mean
    constant = _STAKES + penalty + np.log(len(_STAKES) / risk) / len(values)
    discriminant = linear**2 - 4 * penalty * square * constant
    return float(np.max((linear + np.sqrt(abs(discriminant))) / (2 * constant), where=discriminant >= 0, initial=0))


def deviations(risk: float, count: int) -> float:
    """The one-sided margin, in standard errors, for a mean of `count` values. It is exact only if they are normal."""
    from scipy.special import stdtrit

    return float(-stdtrit(count - 1, risk))


def dkw_margin(count: int, risk: float) -> float:
    """How far the empirical distribution function of `count` draws strays, except with probability `risk`."""
    return math.sqrt(math.log(2 / risk) / (2 * count))


def share_not_met(meetings: np.ndarray, times: np.ndarray, risk: float) -> np.ndarray:
    """Bound the probability that a pair has not met by each time, at all times at once.

    `meetings` is ``inf`` for a pair that has not met. The band fails with probability at most `risk`.
    """
    from scipy.special import betainccinv

    count = len(meetings)
    apart = count - np.searchsorted(np.sort(meetings), times, "right")
    band = apart / count + np.sqrt(np.log(1 / min(0.8 * risk, 0.5)) / (2 * count))
    # The DKW margin would hide every small distance. Exact binomial limits at a few counts do not:
    # the survival function at an order statistic is stochastically below a beta variable.
    counts = np.unique(np.geomspace(1, max(count / 8, 1), 16).astype(int)) - 1
    limits = betainccinv(counts + 1, count - counts, 0.2 * risk / len(counts))
    return np.minimum(band, np.append(limits, 1.0)[np.searchsorted(counts, apart)])


def lagged_upper(meetings: np.ndarray, lag: int, times: np.ndarray, risk: float) -> np.ndarray:
    """Estimate from above the distance to stationarity, E max(0, ceil((N - t) / lag)).

    The summand is unbounded, so the margin on its part beyond 1 is only asymptotic, and one pair that
    has not met leaves nothing to say.
    """
    from scipy.special import ndtri

    if not np.isfinite(meetings).all():
        return np.ones(len(times))
    quantile = -ndtri(risk / 2)
    band = share_not_met(meetings, times, risk / 2)
    for index in np.flatnonzero(times < meetings.max() - lag):
        beyond = np.maximum(0, np.ceil((meetings - times[index]) / lag) - 1)
        band[index] += beyond.mean() + quantile * beyond.std() / np.sqrt(len(meetings))
    return np.minimum.accumulate(np.minimum(band, 1))
