"""From comparisons at many times to a curve: where to spend the chance of error, and how to smooth."""

from collections.abc import Sequence

import numpy as np

from fastprox._mixing.learned.discriminant import Gap
from fastprox._mixing.learned.standardiser import Moments
from fastprox._validation.checks import Array

_EARLY_SHARE = 0.9  # of the risk, for the looks at which the design chains suggest that there is something to see
_CALM_LOOKS = 4  # in a row at which the design chains look like the reference, after which they are stopped
# Below the first level the learned set is mostly noise, and the estimate falls short. Between the two the
# distance already decays at about its final rate.
_TAIL = 0.05, 0.3


def has_settled(history: Sequence[Moments]) -> bool:
    return len(history) > _CALM_LOOKS and not any(moments.differ for moments in history[-_CALM_LOOKS:])


def share_risk(risk: float, looks: int, early: int) -> Array:
    """Each look's chance of error. Most goes to the first `early` ones."""
    shares = np.full(looks, (1 - _EARLY_SHARE) / looks)
    shares[:early] += _EARLY_SHARE / min(early, looks)
    return risk * shares


def never_rising(lower: Array) -> Array:
    """If the distance never increases, a lower bound holds at every earlier time too."""
    return np.maximum.accumulate(lower[::-1])[::-1]


def falling_estimate(times: np.ndarray, gaps: Sequence[Gap]) -> Array:
    """The nearest curve that never rises, with an exponential tail. `gaps` are those at the first of `times`."""
    from scipy.optimize import isotonic_regression

    estimate, errors = np.zeros((2, len(times)))
    estimate[: len(gaps)] = isotonic_regression([gap.estimate for gap in gaps], increasing=False).x
    errors[: len(gaps)] = [gap.error for gap in gaps]
    fitted = np.flatnonzero((_TAIL[0] <= estimate) & (estimate <= _TAIL[1]))
    if len(fitted) >= 3 and fitted[-1] + 1 < len(gaps):
        last = fitted[-1]
        rate = min(np.polyfit(times[fitted], np.log(estimate[fitted]), 1, w=estimate[fitted])[0], 0)
        tail = estimate[last] * np.exp(rate * (times[last:] - times[last]))
        estimate[last:] = np.minimum.accumulate(np.maximum(tail, estimate[last:] - 2 * errors[last:]))
    return np.clip(estimate, 0, 1)
