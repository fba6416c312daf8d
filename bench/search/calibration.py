"""Fits' errors, in units of the Monte Carlo errors that the fits themselves give."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from bench.search.quadrature import Marginal
from fastprox.diagnostics import ess, mcse

TAILS = (0.025, 0.001)
QUANTITIES = ("mean", "variance", "2.5%", "0.1%")
FALSE_ALARM = 1e-6  # of one verdict, by the normal approximation
# An effective size is an estimate, and the tail ESS is measured at 5%, where chains move more freely than at 0.1%.
_SLACK = (0.05, 0.05, 0.05, 0.15)


class Score(NamedTuple):
    """`tails` has a row per level of TAILS, with the errors of the mass below and above the true quantiles."""

    mean: float
    variance: float
    tails: np.ndarray
    unvisited: int  # of the two outermost tails, those with no draw
    due: float  # the expectation of that number, for as many independent draws as the tail ESS


def score(draws: np.ndarray, truth: Marginal) -> Score:
    """`draws` is (chain, draw). A quantile's error is measured as mass, and its Monte Carlo error is the tail ESS's."""
    mean = truth.expectation(lambda x: x)
    variance = truth.expectation(lambda x: (x - mean) ** 2)
    spread = truth.expectation(lambda x: ((x - mean) ** 2 - variance) ** 2)
    squares = (draws - draws.mean()) ** 2
    size, levels = float(ess(draws, method="tail")), np.array(TAILS)[:, None]
    beyond = np.array([[np.mean(draws < truth.quantile(p)), np.mean(draws > truth.quantile(1 - p))] for p in TAILS])
    return Score(
        float((draws.mean() - mean) / mcse(draws)),
        float((squares.mean() - variance) / np.sqrt(spread / ess(squares, method="mean"))),
        (beyond - levels) / np.sqrt(levels * (1 - levels) / size),
        int(np.sum(beyond[-1] == 0)),
        2 * (1 - TAILS[-1]) ** size,
    )


def errors(scores: list[Score]) -> list[np.ndarray]:
    """For each of QUANTITIES, a (fit, side) array. It has mean 0 and variance 1 if the fits are calibrated."""
    columns = [([each.mean], [each.variance], *each.tails) for each in scores]
    return [np.array(column) for column in zip(*columns, strict=True)]


def faults(scores: list[Score]) -> list[str]:
    """What is off by more than chance allows."""
    checks = 3 * len(QUANTITIES) + 1
    limit, found = stats.norm.isf(FALSE_ALARM / (2 * checks)), []
    for name, z, slack in zip(QUANTITIES, errors(scores), _SLACK, strict=True):
        if (abs(z.mean(axis=0)) > (1 + slack) * limit / np.sqrt(len(z))).any():
            found.append(f"{name} errors lean one way, by {z.mean(axis=0).round(2)} on average")
        # The fourth root of a chi-squared is near normal, and so is not tripped by the skew of small counts.
        if np.mean(z**2) ** 0.25 > np.sqrt(1 + slack) * (1 + limit * np.sqrt(2.5 / z.size) / 4):
            found.append(f"{name} errors are {np.sqrt(np.mean(z**2)):.2f} times their Monte Carlo errors")
    unvisited, due = sum(each.unvisited for each in scores), sum(each.due for each in scores)
    # Draws that come in runs leave a tail empty more often than independent ones.
    if unvisited > stats.poisson.isf(FALSE_ALARM / checks, 2 * due):
        found.append(f"{unvisited} tails of 0.1% have no draw, where {due:.1f} such tails are due")
    return found
