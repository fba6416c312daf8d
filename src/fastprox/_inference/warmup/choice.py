"""The choice between Gibbs sweeps and Hamiltonian moves, by the work that each takes for an effective draw.

Work is counted in the kernels' own estimates of their cost, which depend on the target's sizes and never on the
clock, so one `rng` always makes the same choice.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._geometry.operators import MOST_DENSE, Dense, Sparse
from fastprox._inference.frame import Frame
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import Start
from fastprox._inference.warmup.exploration import WARMUP_CHAINS
from fastprox._inference.warmup.rounding import round_polytope
from fastprox._inference.warmup.starts import given_points, spread_over
from fastprox._inference.warmup.sweeps import STEPS_PER_DRAW, WINDOW, SweepTuner
from fastprox._validation.checks import Array
from fastprox.samplers import Gibbs, Hamiltonian, Sampler
from fastprox.samplers.lines import PER_LINK
from fastprox.targets import Target
from fastprox.targets.form import NormalForm
from fastprox.targets.quadratic import Flat, Normal
from fastprox.targets.terms.rows import RowTerms

Tuned = tuple[Plan, Chains, int, *tuple[Any, ...]]  # the fields of `phases.Warm`

_KERNEL_SHARE = 0.5  # of a density's stated cost, which is generous, that it takes on the scale of a sweep's
_ASKED_FOR = 16  # how many times a Hamiltonian's likely work a Gibbs sampler may take, before its lines are rounded
_FEW = 12  # dimensions, beyond which billiards beat sweeps on every polytope with dense walls that was tried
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
    if _is_polytope(form) and moves is None and (sampler in (None, Hamiltonian()) or isinstance(sampler, Gibbs)):

        def explore(_: Sampler) -> Tuned:
            return round_polytope(Frame.of(target), _starts(target, start, rng), rng, runner)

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
    is_same = plan.frame.form.origin is not None and plan.frame.form.dim == explored.frame.form.dim
    positions = chains.positions if is_same else plan.frame.enter(explored.frame.leave(chains))
    return SweepTuner(plan, chains.moved_to(positions), sampler, runner)


def _is_polytope(form: NormalForm) -> bool:
    """Whether it is uniform on a set with slanted walls, and small enough for a dense preconditioner."""
    is_uniform = isinstance(form.smooth, Flat) and not form.penalties and not (form.terms and form.terms.l1.any())
    return is_uniform and bool(form.constraints) and not _is_large_and_sparse(form)


def _suits_gibbs(form: NormalForm) -> bool:
    """Without kinks or walls, whitened Hamiltonian moves are as good as can be, if a whitening is affordable."""
    if _is_polytope(form) and form.dim > _FEW and isinstance(form.constraints[0].matrix, Dense):
        return False
    if form.parts is None or form.has_curved_penalty:
        return False
    return form.reduced is None and (not form.is_smooth or _is_large_and_sparse(form))


def _is_large_and_sparse(form: NormalForm) -> bool:
    """Whether a Hamiltonian move would have to do with a diagonal preconditioner."""
    assert form.parts is not None
    if form.dim <= MOST_DENSE:
        return False
    return not isinstance(form.centre.curvature, Dense) if form.has_rows else isinstance(form.parts.precision, Sparse)


def _least_sweep_work(form: NormalForm) -> float:
    """A likelihood that is not quadratic is evaluated once for each entry of its design."""
    parts = form.parts
    assert parts is not None
    is_adjusted = parts.design is not None and not parts.rows.family.is_quadratic
    return STEPS_PER_DRAW * PER_LINK * parts.design.entries if parts.design and is_adjusted else 0.0


def _likely_work(form: NormalForm) -> float:
    """What Hamiltonian moves will probably take for an effective draw. The numbers were fitted to two dozen targets.

    A leap errs at first order across a wall and at second order across a kink, whose slope it smooths.
    """
    terms = RowTerms.of(form)
    kinks, walls = int(terms.kinked.sum()), int(terms.bounded.sum())
    leap, leaps = _KERNEL_SHARE * form.compile().cost + 2 * form.dim, 2 + 0.8 * math.sqrt(walls) + 2 * kinks**0.25
    if _is_large_and_sparse(form):  # with no more than a diagonal preconditioner
        leaps *= 10
    elif form.separable is None:  # a dense preconditioner makes every row dense
        leap += 0.03 * min(form.dim, MOST_DENSE) * (2 * kinks + 6 * walls)
    is_uniform = isinstance(form.smooth, Flat) and not kinks
    return STEPS_PER_DRAW * ((1 if is_uniform else leaps) * leap + _bounces_work(form))


def _measured_work(explored: Tuned) -> float:
    """The same once they are tuned. A chain that warm-up had to watch for longer needs more steps."""
    plan, _, memory, *_ = explored
    steps = STEPS_PER_DRAW if _is_polytope(plan.frame.target.form) else max(STEPS_PER_DRAW, memory / 16)
    return steps * (_KERNEL_SHARE * plan.transition.kernel().cost + _bounces_work(plan.frame.form))


def _bounces_work(form: NormalForm) -> float:
    """A path meets up to two walls for each dimension, and each bounce looks at them all."""
    walls = 0 if form.separable else int(RowTerms.of(form).bounded.sum())
    return min(walls, 2 * form.dim) * (40 + 0.3 * walls)


def _tuner(target: Target, sampler: Gibbs, start: Start, rng: np.random.Generator, runner: Runner) -> SweepTuner:
    return SweepTuner(make_plan(target, sampler), Chains.begin(_starts(target, start, rng), rng), sampler, runner)


def _starts(target: Target, start: Start, rng: np.random.Generator) -> Array:
    form, parts = target.form, target.form.parts
    assert parts is not None
    if form.has_rows:
        inside = form.anchor
    elif isinstance(form.smooth, Normal) or _is_held(form):  # it is proper, so the search for a mode can be spared
        inside = np.clip(parts.centre, form.lower, form.upper) if parts.design is None else form.inner_point
    else:
        inside = form.mode
    points = np.tile(inside, (WARMUP_CHAINS, 1))
    if (given := given_points(Frame.of(target), start, rng)) is not None:
        given = spread_over(given, WARMUP_CHAINS)
        points = given + (_OFF_THE_WALLS if form.has_rows else 0) * (points - given)
    return points


def _is_held(form: NormalForm) -> bool:
    """Whether a prior, an l1 term or two bounds confine each coordinate, whatever the likelihood."""
    assert form.parts is not None
    precision = form.parts.precision
    held = np.isfinite(form.upper - form.lower) | (precision.array > 0 if precision.array.ndim == 1 else False)
    if form.terms is not None:
        held |= form.terms.l1 > (0 if form.parts.slope is None else abs(form.parts.slope))
    return bool(held.all())
