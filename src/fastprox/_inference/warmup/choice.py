"""The choice between Gibbs sweeps and Hamiltonian moves, by the work that each takes for an effective draw.

Work is counted in the kernels' own estimates of their cost, which depend on the target's sizes and never on the
clock, so one `rng` always makes the same choice.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._geometry.operators import Sparse
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import Start
from fastprox._inference.warmup.exploration import WARMUP_CHAINS
from fastprox._inference.warmup.starts import given_points, spread_over
from fastprox._inference.warmup.sweeps import WINDOW, SweepTuner
from fastprox.samplers import Gibbs, Hamiltonian, Sampler
from fastprox.targets import Target
from fastprox.targets.form import NormalForm
from fastprox.targets.quadratic import Flat, Normal
from fastprox.targets.terms.rows import RowTerms

Tuned = tuple[Plan, Chains, int, *tuple[Any, ...]]  # the fields of `phases.Warm`

_STEPS_PER_DRAW = 2  # of a tuned Hamiltonian chain, for an effective draw of the tails too
_ASKED_FOR = 16  # how many times a Hamiltonian's likely work a Gibbs sampler may take, before its lines are rounded
_OFF_THE_WALLS = 0.01  # the share of the way to the centre that a start moves, since a corner can trap every line


def tune_either(
    target: Target,
    sampler: Sampler | None,
    start: Start,
    moves: int | None,
    rng: np.random.Generator,
    runner: Runner,
    explore: Callable[[Sampler], Tuned],
) -> Tuned:
    """Tune `sampler`, or with None the cheaper move. `explore` tunes a sampler after Hamiltonian exploration."""
    form = target.form
    if isinstance(sampler, Gibbs):
        tuner = _tuner(target, sampler, start, rng, runner)
        if not tuner.run(_ASKED_FOR * _likely_work(form), moves) and moves is None and not _is_large_and_sparse(form):
            tuner = _rounded(target, sampler, explore, runner)
        tuner.run(math.inf, moves)
        return tuner.finished(moves)
    if sampler is not None or not _suits_gibbs(form) or (moves is not None and moves < WINDOW):
        return explore(sampler or Hamiltonian())
    if _least_sweep_work(form) > (budget := _likely_work(form)):
        return explore(Hamiltonian())
    tuner = _tuner(target, Gibbs(), start, rng, runner)
    if tuner.run(budget, moves):
        return tuner.finished(moves)
    explored = explore(Hamiltonian())
    return tuner.finished(moves) if tuner.run(_measured_work(explored), moves) else explored


def sampler_for(tuning: object) -> Sampler:
    """The default sampler under a given tuning."""
    return Gibbs() if getattr(tuning, "method", None) == Gibbs().method else Hamiltonian()


def _rounded(target: Target, sampler: Gibbs, explore: Callable[[Sampler], Tuned], runner: Runner) -> SweepTuner:
    """Sweeps along the columns of the preconditioner that Hamiltonian moves find."""
    explored, chains, *_ = explore(Hamiltonian())
    plan = make_plan(target, sampler, explored.transition.tuning)
    return SweepTuner(plan, chains.moved_to(plan.frame.enter(explored.frame.leave(chains))), sampler, runner)


def _suits_gibbs(form: NormalForm) -> bool:
    """Without kinks or walls, whitened Hamiltonian moves are as good as can be, if a whitening is affordable."""
    return form.parts is not None and form.reduced is None and (not form.is_smooth or _is_large_and_sparse(form))


def _is_large_and_sparse(form: NormalForm) -> bool:
    assert form.parts is not None
    matrices = [form.parts.precision, *(term.matrix for term in form.matrix_terms)]
    return any(isinstance(matrix, Sparse) and matrix.is_large for matrix in matrices)


def _least_sweep_work(form: NormalForm) -> float:
    """A likelihood that is not quadratic is evaluated once for each entry of its design."""
    parts = form.parts
    assert parts is not None
    return 0.0 if parts.design is None or parts.rows.family.is_quadratic else 2.0 * parts.design.entries


def _likely_work(form: NormalForm) -> float:
    """What Hamiltonian moves will probably take. Each kink or wall errs at first order, so leaps grow as their root."""
    terms = RowTerms.of(form)
    rows, walls = int(terms.restricted.sum()), int(terms.bounded.sum())
    leap = form.compile().cost + 2 * form.dim
    if not _is_large_and_sparse(form) and form.separable is None:  # a dense preconditioner makes every row dense
        leap += 0.1 * min(form.dim, 2000) * (rows + walls)
    leaps = 2 + 1.5 * math.sqrt(form.dim if _is_large_and_sparse(form) else rows)
    return _STEPS_PER_DRAW * ((1 if isinstance(form.smooth, Flat) else leaps) * leap + _bounces_work(walls))


def _measured_work(explored: Tuned) -> float:
    """A chain that warm-up had to watch for longer needs more steps for an effective draw."""
    plan, _, memory, *_ = explored
    walls = int(RowTerms.of(plan.frame.form).bounded.sum())
    return max(_STEPS_PER_DRAW, memory / 16) * (plan.transition.kernel().cost + _bounces_work(walls))


def _bounces_work(walls: int) -> float:
    """A path meets about as many walls as there are, and each bounce looks at them all."""
    return walls * (20 + 0.15 * walls)


def _tuner(target: Target, sampler: Gibbs, start: Start, rng: np.random.Generator, runner: Runner) -> SweepTuner:
    plan = make_plan(target, sampler)
    form, parts = target.form, target.form.parts
    assert parts is not None
    if form.has_rows:
        inside = form.anchor
    elif isinstance(form.smooth, Normal) or _is_held(form):  # it is proper, so the search for a mode can be spared
        inside = np.clip(parts.centre, form.lower, form.upper) if parts.design is None else form.inner_point
    else:
        inside = form.mode
    points = np.tile(inside, (WARMUP_CHAINS, 1))
    if (given := given_points(plan.frame, start, rng)) is not None:
        given = spread_over(given, WARMUP_CHAINS)
        points = given + (_OFF_THE_WALLS if form.has_rows else 0) * (points - given)
    return SweepTuner(plan, Chains.begin(points, rng), sampler, runner)


def _is_held(form: NormalForm) -> bool:
    """Whether a prior, an l1 term or two bounds confine each coordinate, whatever the likelihood."""
    assert form.parts is not None
    precision = form.parts.precision
    held = np.isfinite(form.upper - form.lower) | (precision.array > 0 if precision.array.ndim == 1 else False)
    if form.terms is not None:
        held |= form.terms.l1 > (0 if form.parts.slope is None else abs(form.parts.slope))
    return bool(held.all())
