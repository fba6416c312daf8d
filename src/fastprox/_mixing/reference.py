"""Draws from the law that chains are compared with."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprox._diagnostics.total_variation import as_independent_points
from fastprox._mixing.problem import Problem
from fastprox._mixing.simulator import Simulator
from fastprox._validation import checks
from fastprox._validation.checks import Array

_DESIGN = 256
_FEWEST = 16


class Reference(NamedTuple):
    """Independent draws in the chain's own coordinates.

    `design` guides choices, and so is tested against nothing. `partners` are coupled with the chains,
    and `extra` batches only sharpen the lower end.
    """

    design: Array
    partners: Array
    extra: Iterator[Array]


def given_reference(problem: Problem, points: ArrayLike, chains: int, rng: np.random.Generator) -> Reference:
    target = problem.plan.frame.target
    if problem.plan.sampler.biased and problem.against == "limit":
        raise ValueError(
            "reference holds draws from the target, but against='limit' compares this biased chain with "
            "another law; leave out one of the two."
        )
    draws = as_independent_points("reference", checks.by_name("reference", points, target.labels))
    if draws.shape[1] != target.dim or len(draws) < _FEWEST:
        raise ValueError(f"reference has shape {draws.shape}; pass at least {_FEWEST} rows of length {target.dim}.")
    inside = (target.lower <= draws) & (draws <= target.upper)
    checks.require("reference", draws, inside, "that is outside the box, so it is no draw from the target")
    draws = problem.plan.frame.enter(draws[rng.permutation(len(draws))])
    held = min(_DESIGN, len(draws) // 8)
    design, partners, extra = np.split(draws, [held, held + chains])
    return Reference(design, partners, iter([extra] if len(extra) else []))


def exact_reference(problem: Problem, chains: int, rng: np.random.Generator) -> Reference | None:
    draw = _exact_source(problem, rng)
    if draw is None:
        return None
    return Reference(draw(_DESIGN), draw(chains), (draw(chains) for _ in range(3)))


def long_run_reference(simulator: Simulator, chains: int, lag: int, longest: int) -> tuple[Reference, int]:
    """The ends of independent chains of `lag` to `longest` steps, and the length that they took."""
    simulator.bar.restart("reference chains", lag)
    held = min(_DESIGN, max(2, chains // 8))
    ends = simulator.leaders(held + chains, lag, longest)
    return Reference(ends.positions[:held], ends.positions[held:], iter([])), ends.step


def _exact_source(problem: Problem, rng: np.random.Generator) -> Callable[[int], Array] | None:
    frame, transition = problem.plan.frame, problem.plan.transition
    if problem.against == "target" or (transition.trusted and not transition.biased):
        if frame.target.exact_draws(1, rng) is None:
            return None
        return lambda count: frame.enter(np.asarray(frame.target.exact_draws(count, rng)))
    if transition.process != "lmc" or (normal := frame.inner.as_gaussian()) is None:
        return None
    spread = np.sqrt(normal.variances / (1 - problem.step_size / (2 * normal.variances)))

    def from_lmc_limit(count: int) -> Array:
        noise = spread * rng.standard_normal((count, normal.dim))
        return normal.mean + (noise if normal.axes is None else np.einsum("ij,kj->ik", noise, normal.axes))

    return from_lmc_limit
