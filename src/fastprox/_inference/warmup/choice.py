"""The choice between Gibbs sweeps and Hamiltonian moves, by the work that each takes for an effective draw.

Work is counted in the kernels' own estimates of their cost, which depend on the target's sizes and never on the
clock, so one `rng` always makes the same choice.
"""

import math
from contextlib import suppress
from dataclasses import replace

from fastprox._engine.chains import Chains
from fastprox._inference.frame import Frame
from fastprox._inference.plan import make_plan
from fastprox._inference.warmup.general import is_large_and_sparse, is_polytope, tune_general
from fastprox._inference.warmup.request import Request, Warm
from fastprox._inference.warmup.starts import given_points, spread_points
from fastprox._inference.warmup.sweeps import STEPS_PER_DRAW, WINDOW, SweepTuner
from fastprox._numerics.limits import EIGEN_LIMIT
from fastprox._numerics.operators import Dense
from fastprox.errors import ConvergenceError
from fastprox.samplers import Gibbs, Hamiltonian
from fastprox.samplers.lines import PER_LINK
from fastprox.targets.form import NormalForm
from fastprox.targets.quadratic import Flat
from fastprox.targets.terms.rows import RowTerms

_KERNEL_SHARE = 0.5  # of a density's stated cost, which is generous, that it takes on the scale of a sweep's
_ASKED_FOR = 16  # how many times a Hamiltonian's likely work a Gibbs sampler may take, before its lines are rounded
_FEW = 12  # dimensions, beyond which billiards beat sweeps on every polytope with dense walls that was tried


def tune_cheaper_move(request: Request) -> Warm | None:
    """None where sweeps are neither asked for nor worth a try. Sweeps win only once their chains agree."""
    form, moves = request.target.form, request.moves
    if isinstance(request.sampler, Gibbs):
        return _tune_sweeps(request, request.sampler)
    if request.sampler is not None or not _suits_gibbs(form) or (moves is not None and moves < WINDOW):
        return None
    budget, tuner = _likely_work(form), None
    if _least_sweep_work(form) <= budget:
        with suppress(ConvergenceError):
            tuner = _tuner(request, Gibbs())
    if tuner is None:
        return None
    if tuner.run(budget, moves):
        return tuner.finished(moves)
    general = tune_general(request)
    return tuner.finished(moves) if tuner.run(_measured_work(general), moves) else general


def _tune_sweeps(request: Request, sampler: Gibbs) -> Warm:
    """Where the coordinates make poor lines, those are the columns of the map that Hamiltonian moves find."""
    form, moves = request.target.form, request.moves
    tuner = _tuner(request, sampler)
    if not tuner.run(_ASKED_FOR * _likely_work(form), moves) and moves is None and not is_large_and_sparse(form):
        general, chains, *_ = tune_general(replace(request, sampler=Hamiltonian()))
        plan = make_plan(request.target, sampler, general.transition.tuning)
        is_same = plan.frame.form.origin is not None and plan.frame.form.dim == general.frame.form.dim
        positions = chains.positions if is_same else plan.frame.enter(general.frame.leave(chains))
        tuner = SweepTuner(plan, chains.moved_to(positions), sampler, request.runner)
    tuner.run(math.inf, moves)
    return tuner.finished(moves)


def _tuner(request: Request, sampler: Gibbs) -> SweepTuner:
    target, rng = request.target, request.rng
    plan = make_plan(target, sampler)
    points = spread_points(target.form, given_points(Frame.of(target), request.start, rng), rng)
    return SweepTuner(plan, Chains.begin(points, rng), sampler, request.runner)


def _suits_gibbs(form: NormalForm) -> bool:
    """Without kinks or walls, whitened Hamiltonian moves are as good as can be, if a whitening is affordable."""
    if is_polytope(form) and form.dim > _FEW and isinstance(form.constraints[0].matrix, Dense):
        return False
    if form.parts is None or form.has_curved_penalty:
        return False
    return form.reduced is None and (not form.is_smooth or is_large_and_sparse(form))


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
    if is_large_and_sparse(form):  # with no more than a diagonal preconditioner
        leaps *= 10
    elif form.separable is None:  # a dense preconditioner makes every row dense
        leap += 0.03 * min(form.dim, EIGEN_LIMIT) * (2 * kinks + 6 * walls)
    is_uniform = isinstance(form.smooth, Flat) and not kinks
    return STEPS_PER_DRAW * ((1 if is_uniform else leaps) * leap + _bounces_work(form))


def _measured_work(explored: Warm) -> float:
    """The same once they are tuned. A chain that warm-up had to watch for longer needs more steps."""
    plan, _, memory, *_ = explored
    steps = STEPS_PER_DRAW if is_polytope(plan.frame.target.form) else max(STEPS_PER_DRAW, memory / 16)
    return steps * (_KERNEL_SHARE * plan.transition.kernel().cost + _bounces_work(plan.frame.form))


def _bounces_work(form: NormalForm) -> float:
    """A path meets up to two walls for each dimension, and each bounce looks at them all."""
    walls = 0 if form.separable else int(RowTerms.of(form).bounded.sum())
    return min(walls, 2 * form.dim) * (40 + 0.3 * walls)
