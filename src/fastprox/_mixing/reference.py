"""Draws from the law that chains are compared with."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprox._inference.plan import Plan
from fastprox._mixing.bands import lagged_upper
from fastprox._mixing.given import checked_reference
from fastprox._mixing.problem import Problem, default_start
from fastprox._mixing.simulator import Lengths, Pairs, Simulator, time_grid
from fastprox._numerics.tuning import Tuning
from fastprox._results import Fit
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.samplers import MALA
from fastprox.samplers.mala import MALATransition
from fastprox.targets.target import NoExactDraws

UNMIXED = 0.2  # a reference that may be this far from its law, in total variation, stands in for nothing
_MOST_DESIGN = 2048  # with more design draws than this, the statistics would hardly be chosen better
# Exact draws are cheap. With this many more batches, the reference adds only a tenth to the lower end's margin.
_EXTRA_BATCHES = 3


class Reference(NamedTuple):
    """Draws in the chain's own coordinates.

    Attributes
    ----------
    design, partners, extra
        `design` guides choices, and so is tested against nothing. `partners` are coupled with the chains,
        and `extra` batches only sharpen the lower end and the estimate.
    independent : bool
        They are exact or are the user's independent draws, so that a band can be certified.
    steps : int
        If they are the ends of chains, the length of those.
    error : float
        If that was measured, an estimate from above of the total variation from those ends to their limit.
    notes : tuple of str
        What a result should say of them.
    """

    design: Array
    partners: Array
    extra: Iterable[Array] = ()
    independent: bool = False
    steps: int = 0
    error: float = 0.0
    notes: tuple[str, ...] = ()


def design_size(count: int) -> int:
    """How many of `count` costly draws or chains to set aside, or to add, for choosing statistics."""
    return min(max(2, count // 8), _MOST_DESIGN)


def known_reference(problem: Problem, given: ArrayLike | Fit | None, simulator: Simulator) -> Reference | None:
    """The user's draws, or else exact ones, or None if chains must be run to get any."""
    if given is not None:
        return _given_reference(problem, given, simulator.chains, simulator.rng)
    draw = _exact_source(problem, simulator.rng)
    if draw is None:
        return None
    design = draw(design_size(4 * simulator.chains))
    partners = draw(simulator.chains)
    return Reference(design, partners, (draw(simulator.chains) for _ in range(_EXTRA_BATCHES)), independent=True)


def _given_reference(problem: Problem, given: ArrayLike | Fit, chains: int, rng: np.random.Generator) -> Reference:
    target = problem.plan.frame.target
    draws, independent, note = checked_reference(given, target.dim, target.labels, target)
    if problem.plan.sampler.biased and problem.against == "limit":
        raise ValueError(
            "reference holds draws from the target, but against='limit' compares this biased chain with "
            "another law; leave out one of the two."
        )
    inside = (target.lower <= draws) & (draws <= target.upper)
    checks.require("reference", draws, inside, "that is outside the box, so it is no draw from the target")
    target.check_feasible("reference", draws)
    draws = problem.plan.frame.enter(draws[rng.permutation(len(draws))])
    held = design_size(len(draws))
    design, partners, extra = np.split(np.ascontiguousarray(draws), [held, held + chains])
    return Reference(design, partners, [extra] if len(extra) else [], independent, notes=(note,))


def long_run_reference(simulator: Simulator, lag: int, longest: int) -> Reference:
    """The ends of independent chains of `lag` to `longest` steps."""
    simulator.bar.restart("reference chains", lag)
    held = design_size(simulator.chains)
    ends = simulator.leaders(held + simulator.chains, lag, max(lag, longest))
    return Reference(ends.positions[:held], ends.positions[held:], steps=ends.step)


def mala_simulator(like: Simulator) -> Simulator:
    """As many MALA chains on the same target, from its mode."""
    frame = like.plan.frame
    plan = Plan(frame, MALATransition(MALA(), frame.form, Tuning()).completed())
    return Simulator(plan, default_start(frame.prepared), like.chains, like.rng, like.runner)


def measured_reference(simulator: Simulator, lengths: Lengths, risk: float) -> Reference:
    """As `long_run_reference`, with the error that lagged pairs show."""
    reference = long_run_reference(simulator, lengths.lag, lengths.steps)
    meetings = Pairs(simulator, reference.partners, lagged=True).run(time_grid(lengths.steps))
    error = leaders_error(meetings, reference.steps, risk)
    note = (
        f"The reference is the ends of {simulator.chains:,} {type(simulator.plan.sampler).__name__} chains of "
        f"{reference.steps:,} steps. Their own estimated distance to the target, at most {error:.2g}, widens the "
        "ends, and none is certified; independent draws passed as reference= would avoid that."
    )
    return reference._replace(error=error, notes=(note,))


def leaders_error(meetings: Array, lag: int, risk: float) -> float:
    """An estimate from above of the total variation between the leading chains of lagged pairs and their limit."""
    return float(lagged_upper(meetings, lag, np.array([lag]), risk)[0])


def _exact_source(problem: Problem, rng: np.random.Generator) -> Callable[[int], Array] | None:
    frame = problem.plan.frame
    transition = problem.plan.transition
    if problem.against == "target" or (transition.trusted and not transition.biased):
        try:
            frame.target.exact_draws(1, rng)
        except NoExactDraws:
            return None
        return lambda count: np.ascontiguousarray(frame.enter(frame.target.exact_draws(count, rng)))
    normal = frame.inner.as_gaussian() if transition.process == "lmc" else None
    if normal is None:
        return None
    spread = np.sqrt(normal.variances / (1 - problem.step_size / (2 * normal.variances)))

    def from_lmc_limit(count: int) -> Array:
        noise = spread * rng.standard_normal((count, normal.dim))
        return normal.mean + (noise if normal.axes is None else noise @ normal.axes.T)

    return from_lmc_limit
