"""The first time at which a distance falls to a level."""

import math
from collections.abc import Callable

import numpy as np

from fastprox.theory._laws import ExactLaws, OutOfReach

_MOST_SCANS = 50_000  # at most this many of LMC's steps are examined, at about a millisecond each
_SETTLED = 1e-10  # the accuracy of the closed forms


def first_time(laws: ExactLaws, eps: float, *, to_limit: bool, precision: float = 0.0) -> float:
    """The mixing time at level `eps`, to the target or to the process's own stationary law.

    A positive `precision` lets the answer be off by that share of itself.
    """
    if laws.process == "lmc" and not to_limit:
        return _first_hit_of_biased_chain(laws, eps)
    other = math.inf if laws.process == "lmc" else None
    discrete = laws.process != "langevin"
    precision = max(precision, 1e-15 if discrete else 1e-10)
    return _first_hit(lambda time: laws.tv(time, other), eps, laws.time_scale, discrete, precision)


def interpolated_time(times: np.ndarray, curve: np.ndarray, eps: float) -> float:
    """Where the straight lines between a curve's points first fall to `eps`, or ``inf``."""
    index = int(np.argmax(curve <= eps))
    if index == 0:
        return 0.0 if curve[0] <= eps else math.inf
    return float(np.interp(eps, curve[[index, index - 1]], times[[index, index - 1]]))


def _first_hit(distance: Callable[[float], float], eps: float, guess: float, discrete: bool, precision: float) -> float:
    """Double and bisect, which is right only because `distance` never increases."""
    from scipy.optimize import brentq

    if distance(0) <= eps:
        return 0
    early = 0.0
    late = max(1, math.ceil(guess)) if discrete else guess
    while distance(late) > eps:
        early = late
        late *= 2
        if late > 2**20 * max(guess, discrete):
            raise OutOfReach(f"eps is {eps:g}, below the accuracy of the computed law; pass a larger eps")
    # In continuous time, halving goes on only until the distance is smooth enough for Brent's method.
    while late - early > max(discrete, (precision if discrete else 0.3) * late, 1e-300):
        middle = (early + late) // 2 if discrete else (early + late) / 2
        early, late = (middle, late) if distance(middle) > eps else (early, middle)
    if discrete:
        return int(late)
    return brentq(lambda time: distance(time) - eps, early, late, xtol=1e-300, rtol=precision)


def _first_hit_of_biased_chain(laws: ExactLaws, eps: float) -> float:
    """Scan the steps of LMC, whose distance to the target can dip and rise again.

    Steps are skipped only where the triangle inequality rules a hit out: no later step moves the law
    further than the present one does.
    """
    bias = laws.tv(math.inf)
    step = int(first_time(laws, eps + bias, to_limit=True)) if eps + bias < 1 else 0
    for _ in range(_MOST_SCANS):
        excess = laws.tv(step) - eps
        if excess <= 0:
            return step
        if bias >= eps - _SETTLED and laws.tv(step, math.inf) < max(bias - eps, _SETTLED):
            return math.inf
        step += max(1, int(excess / max(laws.speed(step), 1e-300)))
    raise OutOfReach(
        f"LMC settles at distance {bias:.3g} from the target and had not come within {eps:g} by step {step}; "
        "take a smaller step_size, or pass against='limit'"
    )
