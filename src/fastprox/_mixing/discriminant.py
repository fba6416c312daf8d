"""An estimate of total variation and a lower bound on it, from a statistic learned to tell two samples apart."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastprox._validation.checks import Array

# Each fold is counted with a set learned on all the folds before it, so that seven eighths of the draws count.
_EDGES = (0, 1 / 8, 1 / 4, 1 / 2, 1)
FEWEST = 8  # a sample needs this many draws to have one in its first fold
FEWEST_GIVEN = 16  # a user's sample needs this many, since some are set aside to choose the features
# Features are clipped at this many of the reference's standard deviations. One that is further out tells no more, and
# would swamp the others.
_CLIP = 12.0
_RIDGE = 1e-3  # features are often collinear, as V and |z|^2 are on a Gaussian
# Hoeffding's bound gets this share of the risk. The rest goes to exact binomial limits, which are tighter near 0 and 1.
_HOEFFDING_SHARE = 0.8

# This share of the risk goes to the times at which the design chains still differ from the reference.
_EARLY_SHARE = 0.9
# Below the first level the learned set is mostly noise, and the estimate falls short. Between the two the
# distance already decays at about its final rate.
_TAIL = 0.05, 0.3


class Gap(NamedTuple):
    """An estimate of total variation, its standard error, and a lower confidence limit."""

    estimate: float
    error: float
    lower: float


class Sample:
    """Rows of features, with the sums that a discriminant needs for each fold."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        self.edges = [round(edge * len(rows)) for edge in _EDGES]
        folds = [rows[first:end] for first, end in pairwise(self.edges)]
        self.sums = np.array([fold.sum(axis=0) for fold in folds])
        self.products = np.array([fold.T @ fold for fold in folds])

    def part(self, folds: slice) -> Array:
        return self.rows[self.edges[folds.start] : self.edges[folds.stop]]

    def moments(self, folds: slice) -> tuple[Array, Array]:
        count = len(self.part(folds))
        mean = self.sums[folds].sum(axis=0) / count
        return mean, self.products[folds].sum(axis=0) / count - np.outer(mean, mean)


class Discriminant:
    """Compares samples with the `reference`. Features are scaled by `design`, draws from the same law."""

    def __init__(self, design: Array, reference: Array) -> None:
        design = np.clip(np.nan_to_num(design), -1e100, 1e100)
        self.centre = design.mean(axis=0)
        sd = design.std(axis=0)
        self.sd = np.where(sd > 1e-12 * np.abs(self.centre), sd, np.maximum(1e-6 * np.abs(self.centre), 1e-3))
        self.reference = Sample(self.standardised(reference))

    def gap(self, features: Array, risk: float) -> Gap:
        """Compare (count, feature) rows with the reference. The lower limit errs with probability at most `risk`."""
        sample = Sample(self.standardised(features))
        last = len(_EDGES) - 2
        counts = np.array([self._count(sample, np.s_[0:fold], np.s_[fold : fold + 1]) for fold in range(1, last + 1)])
        hits = counts[:, 0]
        sizes = counts[:, 1]
        gaps = (hits / sizes) @ [1, -1]

        # Given the folds before it, a fold's gap has a mean of at most the distance. So Azuma's inequality applies.
        precisions = 1 / (1 / sizes).sum(axis=1)
        margin = math.sqrt(-math.log(_HOEFFDING_SHARE * risk) / (2 * precisions.sum()))
        lower = max(
            precisions @ gaps / precisions.sum() - margin,
            _binomial_gap(hits[-1], sizes[-1], (1 - _HOEFFDING_SHARE) * risk),
        )

        hits, sizes = counts[-1] + self._count(sample, np.s_[last : last + 1], np.s_[0:last])
        shares = hits / sizes
        return Gap(shares[0] - shares[1], math.sqrt(np.sum(shares * (1 - shares) / sizes)), max(0.0, float(lower)))

    def standardised(self, features: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.clip(np.nan_to_num((features - self.centre) / self.sd, nan=_CLIP), -_CLIP, _CLIP)

    def _count(self, sample: Sample, learned: slice, counted: slice) -> Array:
        """How many of each sample's `counted` folds lie in the set `learned` on others, and out of how many."""
        mean, covariance = sample.moments(learned)
        other_mean, other_covariance = self.reference.moments(learned)
        weights = np.linalg.solve(covariance + other_covariance + _RIDGE * np.eye(len(mean)), mean - other_mean)
        cut = _best_cut(sample.part(learned) @ weights, self.reference.part(learned) @ weights)
        scores = [rows.part(counted) @ weights for rows in (sample, self.reference)]
        return np.array([[np.count_nonzero(score > cut) for score in scores], [len(score) for score in scores]])


def _best_cut(scores: Array, others: Array) -> float:
    """A level that the first scores exceed more often than the others do, by about as much as any."""
    scores = np.sort(scores)
    others = np.sort(others)
    below = np.searchsorted(others, scores)
    shares = np.searchsorted(scores, scores) / len(scores)
    gaps = below / len(others) - shares
    # The very best level fits the noise. The middle of those that are about as good does not.
    best = int(gaps.argmax())
    good = np.flatnonzero(gaps >= gaps[best] - math.sqrt(shares[best] * (1 - shares[best]) / len(scores)))
    chosen = good[len(good) // 2]
    return (scores[chosen] + others[max(below[chosen] - 1, 0)]) / 2


def _binomial_gap(hits: Array, sizes: Array, risk: float) -> float:
    """Clopper and Pearson's lower limit on the first share, less their upper limit on the second."""
    from scipy.special import betainccinv, betaincinv

    if hits[0] == 0 or hits[1] == sizes[1]:
        return 0.0
    least = betaincinv(hits[0], sizes[0] - hits[0] + 1, risk / 2)
    return float(least - betainccinv(hits[1] + 1, sizes[1] - hits[1], risk / 2))


def share_risk(risk: float, looks: int, early: int) -> Array:
    """Each look's chance of error. Most goes to the first `early` ones."""
    shares = np.full(looks, (1 - _EARLY_SHARE) / looks)
    shares[:early] += _EARLY_SHARE / min(early, looks)
    return risk * shares


def never_rising(lower: Array) -> Array:
    """If the distance never increases, a lower bound holds at every earlier time too."""
    return np.maximum.accumulate(lower[::-1])[::-1]


def falling_estimate(times: np.ndarray, gaps: Sequence[Gap]) -> Array:
    """The nearest curve that never rises, with an exponential tail. `gaps` may stop short of the last of `times`."""
    from scipy.optimize import isotonic_regression

    unexamined = (0, len(times) - len(gaps))
    estimate = np.pad(isotonic_regression([gap.estimate for gap in gaps], increasing=False).x, unexamined)
    errors = np.pad([gap.error for gap in gaps], unexamined)
    fitted = np.flatnonzero((_TAIL[0] <= estimate) & (estimate <= _TAIL[1]))
    if len(fitted) >= 3 and fitted[-1] + 1 < len(gaps):
        last = fitted[-1]
        rate = min(np.polyfit(times[fitted], np.log(estimate[fitted]), 1, w=estimate[fitted])[0], 0)
        tail = estimate[last] * np.exp(rate * (times[last:] - times[last]))
        estimate[last:] = np.minimum.accumulate(np.maximum(tail, estimate[last:] - 2 * errors[last:]))
    return np.clip(estimate, 0, 1)
