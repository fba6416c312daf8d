"""The route among walls and kinks: Gibbs sweeps, if they take less work for an effective draw than Hamiltonian moves.

Work is counted in the kernels' own estimates of their cost, which depend on the target's sizes and never on the
clock, so one `rng` always makes the same choice.
"""

import math
from dataclasses import replace

import numpy as np

from fastprox._diagnostics._sums import series_sums
from fastprox._engine.chains import Chains
from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Flat
from fastprox._form.terms.rows import RowTerms
from fastprox._inference.frame import Frame
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.warmup.agreement import agreement
from fastprox._inference.warmup.request import Request, TunedChains
from fastprox._inference.warmup.routes import hamiltonian, polytope
from fastprox._inference.warmup.routes.polytope import is_large_and_sparse, is_polytope
from fastprox._inference.warmup.starts import given_points, spread_points
from fastprox._numerics.limits import EIGEN_LIMIT
from fastprox._numerics.tuning import Tuning
from fastprox._prepare import geometry
from fastprox._prepare.precision import check_spread
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError
from fastprox.samplers import Gibbs
from fastprox.samplers.gibbs import GibbsTransition
from fastprox.samplers.lines import PER_LINK

_WINDOW = 16  # draws per chain
_STEPS_PER_DRAW = 3  # a tuned chain of either kind takes about this many steps for an effective draw
_MOST_SWEEPS = 2**14  # tuning ends at this many sweeps for a draw, and leaves the stop rule to give up
_CORRELATED = 0.55  # further sweeps repay their cost while neighbouring draws are more correlated than this
_STUCK = 0.93  # a correlation above which twice as many sweeps would surely be too few
_KERNEL_SHARE = 0.5  # a density's stated cost is generous, so this share of it is set against a sweep's
_ASKED_FOR = 16  # a user's Gibbs gets better lines once it takes this many times a Hamiltonian's likely work
_FEW = 12  # in more dimensions than this, billiards beat sweeps on every polytope with dense walls that was tried


def tune(request: Request) -> TunedChains | None:
    """None unless the sweeps settle within the work that Hamiltonian moves are likely to take."""
    form = request.prepared.form
    if isinstance(request.sampler, Gibbs):
        return _tune_as_asked(request, request.sampler)
    is_too_short = request.moves is not None and request.moves < _WINDOW
    if request.sampler is not None or is_too_short or not _suits_gibbs(form):
        return None
    budget = _likely_work(form)
    if _least_sweep_work(form) > budget:
        return None
    try:
        tuner = _SweepTuner.along_coordinates(request, Gibbs())
        return tuner.finished() if tuner.settles_within(budget) else None
    except ConvergenceError:
        return None


def _tune_as_asked(request: Request, sampler: Gibbs) -> TunedChains:
    """Where the coordinates make poor lines, those are the columns of the map that Hamiltonian moves find."""
    form = request.prepared.form
    tuner = _SweepTuner.along_coordinates(request, sampler)
    is_slow = not tuner.settles_within(_ASKED_FOR * _likely_work(form))
    if is_slow and request.moves is None and not is_large_and_sparse(form):
        by_default = replace(request, sampler=None)
        general = polytope.tune(by_default) or hamiltonian.tune(by_default)
        plan = make_plan(request.prepared, sampler, general.plan.transition.tuning)
        positions = general.chains.positions
        if plan.frame.form.origin is None or plan.frame.form.dim != general.plan.frame.form.dim:
            positions = plan.frame.enter(general.plan.frame.leave(general.chains))
        tuner = _SweepTuner(request, sampler, plan, general.chains.moved_to(positions))
    tuner.settles_within(math.inf)
    return tuner.finished()


class _SweepTuner:
    """It adds sweeps to a step until a few steps make an effective draw, or steps to a draw if the user fixed those."""

    def __init__(self, request: Request, asked: Gibbs, plan: Plan, chains: Chains) -> None:
        self.request = request
        self.asked = asked
        self.plan = plan
        self.chains = chains
        self.mean = chains.positions.mean(axis=0)  # of the last window's draws
        self.centred = np.empty((len(chains), 0, len(self.mean)))  # those draws, less that mean
        self.stride = 1
        self.steps = 0
        self.is_settled = False

    @classmethod
    def along_coordinates(cls, request: Request, sampler: Gibbs) -> "_SweepTuner":
        plan = make_plan(request.prepared, sampler)
        points = spread_points(plan.frame.form, given_points(Frame.of(request.prepared), request), request.rng)
        return cls(request, sampler, plan, Chains.begin(points, request.rng))

    @property
    def transition(self) -> GibbsTransition:
        assert isinstance(self.plan.transition, GibbsTransition)
        return self.plan.transition

    def settles_within(self, budget: float) -> bool:
        """Tune until the chains settle, or an effective draw would take more nanoseconds than the budget."""
        while not self.is_settled:
            sweeps = self.plan.sampler.sweeps
            work = _STEPS_PER_DRAW * self.stride * self.transition.table.cost(sweeps)
            is_out_of_moves = self.request.moves is not None and self.steps + _WINDOW * self.stride > self.request.moves
            if work > budget or self.stride * sweeps > _MOST_SWEEPS or is_out_of_moves:
                break
            self._run_window()
        return self.is_settled

    def finished(self) -> TunedChains:
        """After any moves that the user asked for and tuning has left over."""
        form = self.plan.frame.form
        chains = self.chains
        left = (self.request.moves or 0) - self.steps
        if left > 0:
            chains = self.request.advance(self.transition.kernel(), chains, left)
        tuning = self.transition.tuning
        if not tuning.whitens:  # Gibbs has no use for the scales, but a sampler that borrows this tuning has
            sd = np.ones(form.dim)
            if self.steps:
                sd = np.sqrt(series_sums(self.centred)[1])
                check_spread(form, self.mean, sd)
            tuning = Tuning(None, self.mean, sd)
        plan = replace(self.plan, transition=replace(self.transition, tuning=tuning))
        required: tuple[int, ...] = ()
        if self.steps and not self.is_settled:
            required = agreement(self.centred, abs(self.centred)).furthest_apart
        # Moving the chains to where they are has V evaluated afresh, without the rounding of a far start.
        return TunedChains(plan, chains.moved_to(chains.positions), _WINDOW * self.stride, required=required)

    def _run_window(self) -> None:
        self.chains, draws = self.request.record(self.transition.kernel(), self.chains, _WINDOW, self.stride)
        self.steps += _WINDOW * self.stride
        self.mean = draws.mean(axis=(0, 1))
        self.centred = draws - self.mean
        distances = abs(self.centred)
        correlation = max(_correlation(self.centred), _correlation(distances))
        self._adapt_step()
        if correlation < _CORRELATED:  # otherwise the chains have not settled, whether or not they agree
            found = agreement(self.centred, distances)
            self.is_settled = found.holds
            correlation = max(correlation, found.slowest)
        if self.is_settled:
            return
        factor = 4 if correlation > _STUCK else 2
        if self.asked.sweeps is None:
            self.plan = self.plan.using(sweeps=factor * self.plan.sampler.sweeps)
        else:
            self.stride *= factor

    def _adapt_step(self) -> None:
        """Match the proposals' curvature to the likelihood's mean curvature where the chains are."""
        table = self.transition.table
        if table.likelihood is None or table.predictors is None or self.asked.step_size is not None:
            return
        with np.errstate(all="ignore"):
            curvatures = table.likelihood.curvature(table.predictors[0].apply(self.chains.positions)).sum(axis=1)
            share = float(np.median(curvatures) / table.likelihood.weight.sum())
        if math.isfinite(share):
            self.plan = self.plan.using(step_size=float(np.clip(share, 1e-12, 1e12)) ** -0.5)


def _correlation(series: Array) -> float:
    """The largest between neighbouring draws, of (chain, draw, column) series. It is one for a constant."""
    _, variance, _, _, neighbours = series_sums(series)
    return float((neighbours / variance).max()) if ((variance > 0) & (variance < np.inf)).all() else 1.0


def _suits_gibbs(form: NormalForm) -> bool:
    """Without kinks or walls, whitened Hamiltonian moves are as good as can be, if a whitening is affordable."""
    if is_polytope(form) and form.dim > _FEW and form.constraints[0].matrix.is_dense:
        return False
    if form.parts is None or form.has_curved_penalty:
        return False
    return geometry.reduced(form) is None and (not form.is_smooth or is_large_and_sparse(form))


def _least_sweep_work(form: NormalForm) -> float:
    """A likelihood that is not quadratic is evaluated once for each entry of its design."""
    parts = form.parts
    assert parts is not None
    is_adjusted = parts.likelihood is not None and not parts.likelihood.is_quadratic
    return _STEPS_PER_DRAW * PER_LINK * parts.design.entries if parts.design and is_adjusted else 0.0


def _likely_work(form: NormalForm) -> float:
    """What Hamiltonian moves will probably take for an effective draw. The numbers were fitted to two dozen targets.

    A leap errs at first order across a wall and at second order across a kink, whose slope it smooths.
    """
    terms = RowTerms.of(form)
    kinks = int(terms.kinked.sum())
    walls = int(terms.bounded.sum())
    leap = _KERNEL_SHARE * form.compile().cost + 2 * form.dim
    leaps = 2 + 0.8 * math.sqrt(walls) + 2 * kinks**0.25
    if is_large_and_sparse(form):  # with no more than a diagonal preconditioner
        leaps *= 10
    elif form.separable is None:  # a dense preconditioner makes every row dense
        leap += 0.03 * min(form.dim, EIGEN_LIMIT) * (2 * kinks + 6 * walls)
    is_uniform = isinstance(form.smooth, Flat) and not kinks
    # A path meets up to two walls for each dimension, and each bounce looks at them all.
    bounces = 0 if form.separable else min(walls, 2 * form.dim) * (40 + 0.3 * walls)
    return _STEPS_PER_DRAW * ((1 if is_uniform else leaps) * leap + bounces)
