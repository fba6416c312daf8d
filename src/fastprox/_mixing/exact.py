"""Distances to the target, and the total-variation curve, of a process whose law can be computed."""

import math

import numpy as np

from fastprox._mixing.curve import Mixing
from fastprox._mixing.ends import Distances
from fastprox._mixing.problem import Problem
from fastprox._prepare.polyhedra.hull import Hull
from fastprox._validation.checks import Array
from fastprox.theory._crossing import first_time
from fastprox.theory._laws import Measures, OutOfReach

MOST_BLOCKS = 1024  # a product may need up to this many different grids, at about a second each
_INTERVALS = 128  # this many times give a smooth picture; mixing times do not depend on them
_LAST_LEVEL = 0.005  # the distance at which a curve of automatic length ends


def exact_distances(problem: Problem, times: Array) -> Distances:
    distinct, places = np.unique(times.ravel(), return_inverse=True)
    try:
        laws = problem.laws(MOST_BLOCKS)
        unit = _reported_length(problem)
        table = np.reshape([laws.measures(time) for time in distinct.tolist()], (-1, len(Measures._fields)))
    except OutOfReach as reason:
        raise ValueError(
            f"There is no exact law for {problem.plan.frame.target!r} under {problem.plan.sampler}: {reason}. "
            "Pass method='coupling' for estimates between two ends."
        ) from None
    table = table * Measures(tv=1.0, kl=1.0, wasserstein=unit, chi2=1.0, poincare=unit**2)
    values = Measures(*(column[places].reshape(times.shape) for column in table.T))
    return Distances(times, *values, problem.plan.sampler)


def _reported_length(problem: Problem) -> float:
    """The length, as reported, of a unit move of the chain. Wherever there are exact laws, that map is linear."""
    frame = problem.plan.frame
    if isinstance(frame.prepared.coordinates, Hull | None):
        return 1.0
    if frame.form.dim > 1:
        raise OutOfReach("the chain has coordinates of its own, which change the Wasserstein distance")
    return math.dist(*problem.reported(np.array([[0.0], [1.0]])))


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
