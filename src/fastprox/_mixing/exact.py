"""Distances to the target, and the total-variation curve, of a process whose law can be computed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprox._mixing.curve import Mixing
from fastprox._mixing.problem import Problem, make_problem
from fastprox._validation import checks
from fastprox.samplers import Sampler
from fastprox.targets import Target
from fastprox.theory._crossing import first_time
from fastprox.theory._laws import Measures, OutOfReach

MOST_BLOCKS = 1024  # a product may need up to this many different grids, at about a second each
_INTERVALS = 128  # this many times give a smooth picture; mixing times do not depend on them
_LAST_LEVEL = 0.005  # the distance at which a curve of automatic length ends


@dataclass(frozen=True, eq=False)
class Distances:
    """Distances from the law of a process to its target.

    Attributes
    ----------
    times : ndarray
        Steps, or continuous time for `Langevin`. The other arrays have the same shape.
    tv, kl, wasserstein, chi2 : ndarray
        Total variation, KL(law | target), the 2-Wasserstein distance and chi2(law | target). On a
        grid, `chi2` is NaN where it is decided in tails too thin to resolve.
    poincare : ndarray
        The Poincare constant of the law itself. On a grid it is that of the law without its far tails,
        which reads up to a few percent low where those are exponential.
    sampler : Sampler
        With the step size and oracle really used.
    """

    times: np.ndarray
    tv: np.ndarray
    kl: np.ndarray
    wasserstein: np.ndarray
    chi2: np.ndarray
    poincare: np.ndarray
    sampler: Sampler


def distances(target: Target, sampler: Sampler, *, start: Any, times: ArrayLike) -> Distances:
    """Compute the distances from the law of `evolve`'s chain to the target, without simulation.

    Parameters
    ----------
    target : Target
        A Gaussian (closed form), or a product, a one-dimensional target or a `Radial` from its centre
        (on a grid, with an error of about 1e-6 in total variation).
    sampler : Langevin, LMC, or Proximal with an exact oracle
    start : (dim,) array, Gaussian or None
        A point, a law whose variances may be zero, or None for the mode.
    times : array_like
        Numbers of steps, or continuous times for `Langevin`. ``inf`` is the stationary law.

    Returns
    -------
    Distances
        With arrays `tv`, `kl`, `wasserstein`, `chi2` and `poincare`, shaped like `times`.

    Raises
    ------
    ValueError
        If the law cannot be computed, or a `Potential` is found not convex.
        `mixing` can still bracket the total variation.

    Examples
    --------
    >>> import fastprox as fp
    >>> fp.distances(fp.Gaussian([0]), fp.Langevin(), start=[3], times=[1, 2]).tv.round(4)
    array([0.4334, 0.1616])
    """
    problem = make_problem(target, sampler, start, None, "target")
    moments = checks.floats("times", times)
    checks.require("times", moments, moments >= 0, "pass numbers from 0 up")
    if not problem.continuous:
        checks.require("times", moments, moments == np.floor(moments), "a chain counts steps, so pass whole numbers")
    distinct, places = np.unique(moments.ravel(), return_inverse=True)
    try:
        laws = problem.laws(MOST_BLOCKS)
        table = np.reshape([laws.measures(time) for time in distinct.tolist()], (-1, len(Measures._fields)))
    except OutOfReach as reason:
        raise ValueError(
            f"There is no exact law for {target!r} under {problem.plan.sampler}: {reason}. "
            "mixing(..., method='coupling') can bracket the total variation instead."
        ) from None
    tv, kl, wasserstein, chi2, poincare = (column[places].reshape(moments.shape) for column in table.T)
    return Distances(moments, tv, kl, wasserstein, chi2, poincare, problem.plan.sampler)


def exact_curve(problem: Problem, steps: int | None, most_blocks: int) -> Mixing:
    laws = problem.laws(most_blocks)
    biased = problem.plan.sampler.biased
    if steps is None:
        end = first_time(laws, _LAST_LEVEL, to_limit=True, precision=0.02) or laws.time_scale
    else:
        end = steps * problem.step_size if problem.continuous else steps
    times: np.ndarray
    if problem.continuous:
        times = np.linspace(0, end, _INTERVALS + 1)
    else:
        end = math.ceil(end)
        times = np.arange(end + 1) if end <= 2 * _INTERVALS else np.linspace(0, float(end), _INTERVALS + 1).round()
        times = times.astype(np.int64 if end < 2**62 else float)
    other = math.inf if biased and problem.against == "limit" else None
    tv = np.array([laws.tv(time, other) for time in times.tolist()])
    return Mixing(
        times=times,
        lower=tv,
        upper=tv,
        estimate=tv,
        method="exact",
        against=problem.against,
        certified=True,
        confidence=1.0,
        bias=laws.tv(math.inf) if biased else 0.0,
        sampler=problem.plan.sampler,
        notes=(f"The distances come from {laws.basis}.",),
        _continuous=problem.continuous,
        _monotone=problem.monotone,
        _guarantees=problem.guarantees(laws=laws),
        _laws=laws,
    )
