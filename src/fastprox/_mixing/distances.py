"""Exact distances from a process to its target."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprox._mixing.exact_curve import MOST_BLOCKS
from fastprox._mixing.problem import make_problem
from fastprox._validation import checks
from fastprox.samplers import Sampler
from fastprox.targets import Target
from fastprox.theory._laws import Measures, OutOfReach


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
    problem, moments = make_problem(target, sampler, start, None, "target"), checks.floats("times", times)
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
