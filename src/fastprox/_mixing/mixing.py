"""How long must a chain run?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from fastprox._inference.loop import wants_result
from fastprox._inference.runner import Runner
from fastprox._mixing.curve import Mixing
from fastprox._mixing.exact import MOST_BLOCKS, exact_curve
from fastprox._mixing.features import Statistic, checked_statistics
from fastprox._mixing.problem import make_problem
from fastprox._mixing.simulated_curve import CurveSimulation
from fastprox._mixing.simulator import Simulator
from fastprox._native.threads import serial_blas
from fastprox._numerics.tuning import Tuning
from fastprox._results import Fit
from fastprox._validation import checks
from fastprox._validation.checks import Seed
from fastprox.samplers import Sampler
from fastprox.targets import Target
from fastprox.theory._laws import OutOfReach

_QUICK_BLOCKS = 16  # if a product needs more distinct grids than this, simulation is quicker


def mixing(
    target: Target,
    sampler: Sampler,
    *,
    start: Any,
    method: str = "auto",
    against: str = "target",
    chains: int | None = None,
    steps: int | None = None,
    confidence: float = 0.95,
    reference: ArrayLike | Fit | None = None,
    statistics: Mapping[str, Statistic] | None = None,
    tuning: Tuning | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
) -> Mixing:
    """Find the total-variation distance from the law of `evolve`'s chain to the target, over time.

    Parameters
    ----------
    target : Target
    sampler : Sampler
    start : (dim,) array, (count, dim) array, Gaussian or None
        A point, rows to pick from at random, a law, or None to start where `evolve` does: usually the mode.
    method : {"auto", "exact", "coupling"}
        "exact" computes the law: for `Langevin`, `LMC` and `Proximal` with an exact oracle, on Gaussian,
        product and one-dimensional targets, and on a `Radial` from its centre. "coupling" simulates any
        chain, and gives an estimate inside a confidence band. "auto" is exact where that is affordable,
        unless `reference` or `statistics` is given.
    against : {"target", "limit"}
        "limit" is the chain's own stationary law, which is not the target for `LMC` and the inexact
        oracles. The distance from an inexact oracle's chain to the target has no upper end.
    chains : int, optional
        The number of coupled pairs, and of weighted paths. The band narrows as its square root grows. The
        default is 4096, or as few as 1024 where a step is costly, as on a regression of 2,000 x 200.
    steps : int, optional
        The length of the curve. By default it ends when the chain has mixed, or, under coupling, when
        a pilot run shows that a fixed budget of steps will not get there.
    confidence : float, default 0.95
        The probability that the whole band holds.
    reference : (count, dim) array or Fit, optional
        Independent draws from the target; successive states of one chain will not do. Of a converged `Fit`,
        draws far enough apart are taken, and nothing is certified. Up to an eighth are set aside to choose
        statistics, and each pair needs one of the rest.
    statistics : dict of str to callable, optional
        Further functions for the estimate and the lower end to use, from (count, dim) to (count,).
    tuning : Tuning, optional
        Run in its coordinates. With ``fit.sampler`` and ``fit.tuning`` this is the chain of a fit.
    rng, threads, progress, executor
        As in `evolve`. Only `rng` affects the result.

    Returns
    -------
    Mixing

    Raises
    ------
    ValueError
        If `method` is "exact" and the law cannot be computed.
    KeyboardInterrupt
        Its ``result`` is a `Mixing` of the steps examined so far. So is that of a `SamplingError`.

    Examples
    --------
    >>> import numpy as np, fastprox as fp
    >>> target, sampler = fp.Gaussian(np.zeros(256)), fp.Proximal(1 / 16)
    >>> fp.mixing(target, sampler, start=np.ones(256)).mixing_time(0.25)
    Bracket(low=54, high=54)
    >>> low, high = fp.mixing(target, sampler, start=np.ones(256), method="coupling", rng=0).mixing_time(0.25)
    >>> low <= 54 <= high
    True
    """
    method = checks.choice("method", method, ("auto", "exact", "coupling"))
    confidence = checks.level("confidence", confidence)
    chains = None if chains is None else checks.count("chains", chains)
    steps = None if steps is None else checks.count("steps", steps)
    functions = checked_statistics(statistics)
    generator = checks.generator(rng)
    runner = Runner("mixing", threads, progress, executor)
    problem = make_problem(target, sampler, start, tuning, against)
    notes = []
    if reference is not None or functions:
        if method == "exact":
            raise ValueError("reference and statistics serve method='coupling'; leave them out of method='exact'.")
    elif method != "coupling":
        try:
            return exact_curve(problem, steps, MOST_BLOCKS if method == "exact" else _QUICK_BLOCKS)
        except OutOfReach as reason:
            if method == "exact":
                raise ValueError(f"method is 'exact', but {reason}. Pass method='coupling' for a bracket.") from None
            if problem.plan.transition.process is not None:
                notes.append(f"There is no exact answer: {reason}.")

    problem = replace(problem, simulated=True)
    simulator = Simulator(problem.plan, problem.start, chains, generator, runner)
    simulation = CurveSimulation(problem, simulator, steps, confidence, functions, notes)
    with runner.bar, serial_blas():
        try:
            simulation.run(reference)
            return simulation.result(finished=True)
        except BaseException as stop:
            if wants_result(stop):
                stop.result = simulation.result(finished=False)  # type: ignore[attr-defined]
            raise
