"""The route that serves any target: Hamiltonian moves explore and whiten it, and the sampler then takes over."""

import numpy as np

from fastprox._engine.chains import ACCEPTED, Chains
from fastprox._engine.kernel import Kernel
from fastprox._inference.frame import Frame
from fastprox._inference.plan import make_plan
from fastprox._inference.warmup.agreement import Window, strides
from fastprox._inference.warmup.dispersal import dispersed_starts
from fastprox._inference.warmup.exploration import adapted
from fastprox._inference.warmup.regions import Explored, explore_regions
from fastprox._inference.warmup.request import Request, TunedChains
from fastprox._inference.warmup.starts import choose_starts, given_points
from fastprox._numerics.tuning import UNTUNED
from fastprox._numerics.whitening import with_separate_rows
from fastprox._prepare.convexity import is_refuted_at
from fastprox._prepare.precision import check_precision
from fastprox._prepare.propriety import too_wide
from fastprox._validation.checks import Array
from fastprox._validation.records import altered
from fastprox.samplers import Hamiltonian
from fastprox.samplers.base import TRANSITIONS

_TRIAL_MOVES = 4  # 32 chains know their mean acceptance to about 4% after this many moves
_ADJUSTMENTS = 8  # another sampler's step is adjusted this many times, each after such a trial
_LEAST_ACCEPTANCE = 0.65  # below this, the guide's rejections outweigh its cheap gradients
# Below this acceptance one more guided leap pays, as it costs a tenth of a move. Such a posterior is skewed, and its
# long side gains from a path that is longer by this share of a leap. Together they save a tenth of a fit on musk.
_EASY_ACCEPTANCE = 0.9
_FURTHER = 0.3
_LEAST_SHARE = 0.03  # of the tuned step. A point that asks for less is beside a wall, where no step is stable
_DOUBLINGS = 7  # by then a chain has run 500 times its natural correlation time, and the stop rule takes over


def tune(request: Request) -> TunedChains:
    sampler = request.sampler or Hamiltonian()
    asked = TRANSITIONS[sampler.method](sampler, request.prepared.form, UNTUNED)
    asked.check_gradient(asked.form)
    kind = type(asked.checked())
    frame = Frame.of(request.prepared, reduced=kind.reducible)
    form = frame.form
    exploration, required, _, least_steps = _explore(frame, request)

    # The sampler takes the preconditioner, as far as it can use one.
    map = exploration.map
    if kind.needs_separate_terms and form.terms is not None and not form.matrix_terms:
        map = with_separate_rows(map, form.terms.restricted)
    whitens = kind.takes_preconditioner(form)
    path = {"step_size": exploration.frozen_step_size, "leaps": exploration.leaps, "method": "hamiltonian"}
    convexity = {"convex": exploration.tuning.convex, "locally_convex": exploration.tuning.locally_convex}
    tuning = altered(frame.as_tuning(map) if whitens else UNTUNED, **convexity, **path)
    try:
        tuning.map_for(request.prepared.form.dim)
    except ValueError:  # the map is singular to rounding, which is no fault of a user's tuning
        axes = np.linalg.svd(map.matrix.toarray() / map.widths[:, None])[0]
        raise too_wide(form.names, axes[:, 0]) from None
    plan = make_plan(request.prepared, sampler, tuning)
    positions = exploration.chains.positions
    if map is not exploration.map or not whitens:
        x = exploration.map.leave(positions)
        positions = np.clip(map.enter(x) if whitens else x, plan.frame.form.lower, plan.frame.form.upper)
    chains = exploration.chains.moved_to(positions)
    tuned = TunedChains(plan, chains, max(16, exploration.window_length), tuning.convex, required, least_steps)

    if request.tunable_hamiltonian:
        return tuned if request.moves == 0 else _try_guide(tuned, exploration.path, request)
    if sampler.step_size is None:
        tuned = _adapt_step(tuned, request)
        if kind.adjusted and whitens and form.is_smooth and exploration.last_window.looks:
            seen = exploration.last_map.leave(exploration.last_window.rows("positions"))
            tuned = _stable_in_tails(tuned, map.enter(seen))
    return settle(tuned, None if request.moves is None else 0, request)


def settle(tuned: TunedChains, moves: int | None, request: Request) -> TunedChains:
    """Run a chain whose settings are frozen for `moves` steps, or in doubling windows until the chains agree."""
    kernel = request.runner.engine(tuned.plan).kernel
    chains = tuned.chains
    shortest = 4 * tuned.plan.correlation_time
    if moves is not None:
        steps = max(moves, tuned.decorrelation_steps, shortest)
        return tuned._replace(chains=request.advance(kernel, chains, moves), decorrelation_steps=steps)
    for length in shortest << np.arange(_DOUBLINGS):
        looks = []
        for stride in strides(int(length)):
            with tuned.plan.advising(chains.positions[0]):
                chains = request.advance(kernel, chains, stride)
            looks.append(chains)
        found = Window(looks).agreement
        if found.holds:
            break
    required = found.furthest_apart + tuned.required
    return tuned._replace(chains=chains, decorrelation_steps=int(length), required=required)


def _explore(frame: Frame, request: Request) -> Explored:
    """A user's potential that proves not to be convex at the chains' own points is explored again."""
    form = frame.form
    given = given_points(frame, request)
    starts = choose_starts(form, given, request)
    explored = explore_regions(form, starts, request.moves, request)
    if form.smooth.is_callback and starts.convex:
        map = explored.exploration.map
        points = map.leave(explored.exploration.chains.positions)
        if is_refuted_at(form, points, map, check_precision(form, starts.map)):
            return explore_regions(form, dispersed_starts(form, given, starts.map, request), request.moves, request)
    return explored


def _trial(kernel: Kernel, chains: Chains, request: Request) -> tuple[Chains, float]:
    """The chains after a few moves, and their mean acceptance."""
    later = request.advance(kernel, chains, _TRIAL_MOVES)
    accepted = later.tally[:, ACCEPTED] - chains.tally[:, ACCEPTED]
    return later, float(accepted.mean() / _TRIAL_MOVES)


def _try_guide(tuned: TunedChains, path: float, request: Request) -> TunedChains:
    """Keep a regression's cheaper gradient if moves are still accepted. It makes a second leap worth its cost."""
    if tuned.plan.frame.form.surrogate is None:
        return tuned
    leaps = max(2, tuned.plan.sampler.leaps)
    path = min(path, leaps * tuned.plan.sampler.step_size)
    guided = tuned.plan.with_tuning(guided=True).using(step_size=path / leaps, leaps=leaps)
    chains, acceptance = _trial(request.runner.engine(guided).kernel, tuned.chains, request)
    if acceptance < _EASY_ACCEPTANCE:
        guided = guided.using(step_size=path / leaps * (leaps + _FURTHER) / (leaps + 1), leaps=leaps + 1)
    plan = guided if acceptance > _LEAST_ACCEPTANCE else tuned.plan
    return tuned._replace(plan=plan, chains=chains.moved_to(chains.positions))


def _adapt_step(tuned: TunedChains, request: Request) -> TunedChains:
    """A step size that suits a whitened target, for a sampler other than the one that explored."""
    step = tuned.plan.transition.whitened_step()
    goal = tuned.plan.transition.acceptance_goal
    if goal is None:
        return tuned._replace(plan=tuned.plan.using(step_size=step))
    chains = tuned.chains
    for adjustment in range(_ADJUSTMENTS):
        chains, acceptance = _trial(tuned.plan.using(step_size=step).transition.kernel(), chains, request)
        # A trial knows the acceptance twice as well as one move does, so it earns twice the gain.
        step = min(16.0, adapted(step, 2 * acceptance, 2 * goal, adjustment))
    return tuned._replace(plan=tuned.plan.using(step_size=step), chains=chains)


def _stable_in_tails(tuned: TunedChains, u: Array) -> TunedChains:
    """With a step that does not overshoot the centre from the outer ones of these whitened points.

    In a tail that is lighter than a normal one, the step u - h grad V lands further out on the other side. Chains then
    seldom enter that tail, and as seldom leave it, which the mean acceptance does not show. The step is held
    to half of that limit, which leaves room for tails not yet seen.
    """
    form = tuned.plan.frame.form
    gradient = form.evaluate(np.ascontiguousarray(u))[1]
    outward = np.sum(u * gradient, axis=1)
    is_outer = outward > form.dim  # which is its mean
    lengths = outward[is_outer] / np.sum(gradient[is_outer] ** 2, axis=1)
    step = tuned.plan.sampler.step_size
    longest = tuned.plan.transition.step_for_drift(lengths.min(initial=np.inf))
    stable = np.clip(longest, _LEAST_SHARE * step, step)
    return tuned._replace(plan=tuned.plan.using(step_size=float(stable)))
