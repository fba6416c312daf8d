"""KL divergence from two samples: a lower limit from a bounded statistic, and an estimate."""

import math

import numpy as np

from fastprox._mixing.bands import lower_limit_of_mean
from fastprox._validation.checks import Array

_LEARNED = 3 / 8  # this share of each sample fits the statistic, and the rest is held out
_NEWTON_STEPS = 12  # samples that do not overlap gain about 1 in log odds a step, and this passes the largest cap
_RIDGE = 2.0  # a standard normal prior on each coefficient would be 1; features are many, and mostly idle
# The statistic is clipped at one of these. Above the log of the number of draws, a cap costs more than it shows.
_CAPS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12])


def held_out_kl(sample: Array, reference: Array, risk: float, error: float) -> tuple[float, float]:
    """A lower limit on KL(sample's law | target), and an estimate that errs low, from rows of features.

    For any f, KL >= E f(X) - log E exp f(Y) (Donsker and Varadhan), with equality at the log ratio of the two laws.
    The limit is too high with probability at most `risk`, if the reference's law is within `error` of the target.
    """
    learned = [rows[: round(_LEARNED * len(rows))] for rows in (sample, reference)]
    weights, offset = _log_ratio(*learned)
    ours = sample @ weights + offset
    theirs = reference @ weights + offset
    first, second = map(len, learned)
    # The learning draws are repeated to the held-out size, since the best cap depends on that.
    rehearsal = np.resize(ours[:first], len(ours) - first), np.resize(theirs[:second], len(theirs) - second)
    cap = max(_CAPS, key=lambda cap: _limit(*rehearsal, cap, risk, error))
    limit = _limit(ours[first:], theirs[second:], cap, risk, error)
    largest = math.log(len(theirs))
    ours, theirs = (np.clip(scores, -largest, largest) for scores in (ours[first:], theirs[second:]))
    return max(limit, 0.0), float(ours.mean() - math.log(np.exp(theirs).mean()))


def _limit(ours: Array, theirs: Array, cap: float, risk: float, error: float) -> float:
    top = math.exp(cap)
    gain = lower_limit_of_mean(np.clip(ours, -cap, cap) + cap, risk / 2) - cap
    mass = top - lower_limit_of_mean(top - np.exp(np.clip(theirs, -cap, cap)), risk / 2)
    return gain - math.log(mass + error * top)


def _log_ratio(sample: Array, reference: Array) -> tuple[Array, float]:
    """The slopes and the intercept of a logistic regression that tells the two apart, less their prior log odds."""
    rows = np.concatenate([sample, reference])
    rows = np.column_stack([rows, np.ones(len(rows))])
    signs = np.repeat([1.0, -1.0], [len(sample), len(reference)])
    odds = math.log(len(sample) / len(reference))

    def loss(weights: Array) -> float:
        return np.logaddexp(0, -signs * (rows @ weights + odds)).sum() + _RIDGE * weights @ weights / 2

    weights = np.zeros(rows.shape[1])
    for _ in range(_NEWTON_STEPS):
        wrong = (1 - np.tanh(signs * (rows @ weights + odds) / 2)) / 2
        curvature = rows.T * (wrong * (1 - wrong)) @ rows + _RIDGE * np.eye(len(weights))
        step = np.linalg.solve(curvature, rows.T @ (signs * wrong) - _RIDGE * weights)
        weights = min((weights + step, weights + step / 4), key=loss)
    return weights[:-1], float(weights[-1])


def kl_from_moments(rise: float, spreads: Array, target_spreads: Array) -> float:
    """An estimate that is exact for Gaussians with common axes: the `rise` in the mean of V, less that in entropy."""
    varies = target_spreads > 0
    with np.errstate(divide="ignore"):
        return rise - float(np.log(spreads[varies] / target_spreads[varies]).sum())


def kl_from_tv(tv: Array) -> Array:
    """The least KL at this total variation, by Pinsker's inequality and by Bretagnolle and Huber's."""
    with np.errstate(divide="ignore"):
        return np.maximum(2 * tv**2, -np.log1p(-(tv**2)))
