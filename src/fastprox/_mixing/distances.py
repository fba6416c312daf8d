"""`distances`: exact where the law of a process can be computed, and between two ends on any target."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprox._inference.runner import Runner
from fastprox._mixing.discriminant import FEWEST
from fastprox._mixing.ends import Distances
from fastprox._mixing.exact import exact_distances
from fastprox._mixing.problem import make_problem
from fastprox._mixing.simulated_distances import simulated_distances
from fastprox._native.threads import serial_blas
from fastprox._results import Fit
from fastprox._validation import checks
from fastprox._validation.checks import Seed
from fastprox.samplers import Sampler
from fastprox.targets import Target


def distances(
    target: Target,
    sampler: Sampler,
    *,
    start: Any,
    times: ArrayLike,
    method: str = "exact",
    chains: int | None = None,
    confidence: float = 0.95,
    reference: ArrayLike | Fit | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
) -> Distances:
    """Find the total variation, KL and Wasserstein distances from the law of `evolve`'s chain to the target.

    Parameters
    ----------
    target : Target
    sampler : Sampler
    start : (dim,) array, (count, dim) array, Gaussian or None
        A point, rows to pick from at random, a law whose variances may be zero, or None for the mode.
    times : array_like
        Numbers of steps, or continuous times for `Langevin`. ``inf`` is the stationary law.
    method : {"exact", "coupling"}
        "exact" computes the law: for `Langevin`, `LMC` and `Proximal` with an exact oracle, on a Gaussian (closed
        form), or on a product, a one-dimensional target or a `Radial` from its centre (on a grid, with an error of
        about 1e-6 in total variation). "coupling" simulates any chain, and gives estimates between two ends.
    chains, reference
        As in `mixing`. They serve "coupling" only.
    confidence : float, default 0.95
        The probability that all the ends hold, at all the times.
    rng, threads, progress, executor
        As in `evolve`. Only `rng` affects the result.

    Returns
    -------
    Distances
        With arrays `tv`, `kl`, `wasserstein`, `chi2` and `poincare`, shaped like `times`, and the same in `lower`
        and `upper`.

    Raises
    ------
    ValueError
        If `method` is "exact" and the law cannot be computed, or a `Potential` is found not convex.

    Examples
    --------
    >>> import fastprox as fp
    >>> problem = dict(target=fp.Gaussian([0]), sampler=fp.Langevin(), start=[3], times=[1, 2])
    >>> fp.distances(**problem).tv.round(4)
    array([0.4334, 0.1616])
    >>> found = fp.distances(**problem, method="coupling", rng=0)
    >>> bool(found.lower.tv[0] < 0.4334 < found.upper.tv[0])
    True
    """
    method = checks.choice("method", method, ("exact", "coupling"))
    confidence = checks.level("confidence", confidence)
    chains = None if chains is None else checks.count("chains", chains, minimum=FEWEST)
    generator = checks.generator(rng)
    runner = Runner("distances", threads, progress, executor)
    problem = make_problem(target, sampler, start, None, "target")
    wanted = checks.floats("times", times)
    checks.require("times", wanted, wanted >= 0, "pass numbers from 0 up")
    if not problem.continuous:
        checks.require("times", wanted, wanted == np.floor(wanted), "a chain counts steps, so pass whole numbers")
    if method == "exact":
        if reference is not None or chains is not None:
            raise ValueError("reference and chains serve method='coupling'; pass that too, or leave them out.")
        return exact_distances(problem, wanted)
    with runner.bar, serial_blas():
        problem = replace(problem, simulated=True)
        return simulated_distances(problem, wanted, chains, confidence, reference, generator, runner)
