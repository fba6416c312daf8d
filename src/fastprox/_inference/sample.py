"""One call from a target to draws that can be trusted."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._engine.chains import TRACE
from fastprox._inference.loop import run_to_goal, supervised
from fastprox._inference.reentry import restored
from fastprox._inference.runner import Runner
from fastprox._inference.start import check_start
from fastprox._inference.stopping import DEFAULT_ESS, RESTARTS
from fastprox._inference.warmup.exploration import WARMUP_CHAINS
from fastprox._inference.warmup.request import Request
from fastprox._inference.warmup.warm_up import warm_up
from fastprox._native.batches import one_batch_shape, rows_for_fit
from fastprox._numerics.tuning import Tuning, matched
from fastprox._results import Fit
from fastprox._state.batches import Batches
from fastprox._state.run_state import UNFINISHED, Goal, RunState, check_room
from fastprox._state.source import Source
from fastprox._storage.checkpoint import Checkpoint, describe_call
from fastprox._storage.record import Path
from fastprox._validation import checks
from fastprox._validation.checks import Seed
from fastprox.samplers import Hamiltonian
from fastprox.samplers.base import Sampler, check_sampler
from fastprox.targets.prepared import prepare
from fastprox.targets.target import Target, check_target

_ESS_OF_FIXED_LENGTH = 400  # the least at which R-hat and ESS can be trusted
_ESS_PER_CHAIN = 125  # each chain needs over a hundred effective draws of its own before R-hat falls under 1.01


def sample(
    target: Target,
    sampler: Sampler | None = None,
    *,
    ess: int | None = None,
    draws: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    start: Any = None,
    tuning: Tuning | None = None,
    keep: str = "draws",
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
    checkpoint: Path | None = None,
) -> Fit:
    """Find the mode, precondition, tune, warm up, and draw until every coordinate has `ess` effective draws.

    Parameters
    ----------
    target : Target
    sampler : Sampler, optional
        The default is `Hamiltonian()` or, among kinks and walls, `Gibbs()` if that takes less work. Both leave
        the target exactly invariant. A step size given here is in the whitened coordinates of `fit.tuning`.
    ess : int, optional
        Effective draws wanted for every coordinate; its centred square gets half as many. The default
        is 4,000, or with `draws` 400.
    draws : int, optional
        Keep exactly this many per chain. If they fall short of `ess`, or the chains disagree,
        `converged` is False and a `ConvergenceWarning` says why.
    chains : int, optional
        The default is the number of rows of `start`, or else 32; without `draws`, fewer for an `ess` under 4,000.
    warmup : int, optional
        Moves of warm-up. By default it ends when the chains agree.
    thin : int, optional
        Steps per kept draw. By default it is doubled whenever the draws grow large and correlated.
    start : (dim,) array, (chains, dim) array or Gaussian, optional
        Where the search for the mode and some chains of warm-up begin; others start dispersed. Points deep in a
        tail are pulled in.
    tuning : Tuning, optional
        Use it, and only warm up. Its step is shortened only if a divergence would otherwise deny convergence.
    keep : {"draws", "moments"}
        With "moments", no draws are stored.
    rng, threads, progress, executor, checkpoint
        As for `evolve`. Tuning runs in this process, and is repeated if a run dies in it.

    Returns
    -------
    Fit

    Raises
    ------
    ConvergenceError
        If the target is improper or the chains cannot be brought to agree. It names the likely cause.
        Like a KeyboardInterrupt, it carries any draws so far as `.result`.

    Examples
    --------
    >>> import fastprox as fp
    >>> fit = fp.sample(fp.Gaussian([10, -3], [1e-4, 1e-2]), rng=0)
    >>> fit.converged, fit.mean.round(1)
    (True, array([10., -3.]))
    """
    target = check_target(target)
    sampler = None if sampler is None else check_sampler(sampler)
    draws = None if draws is None else checks.count("draws", draws)
    wanted = (_ESS_OF_FIXED_LENGTH if draws else DEFAULT_ESS) if ess is None else checks.count("ess", ess)
    is_fixed = sampler is not None and (sampler.step_size or getattr(sampler, "leaps", None))
    restarts = 0 if is_fixed else RESTARTS
    goal = Goal(ess=wanted, draws=draws, thins=thin is None and draws is None, restarts=restarts)
    spacing = 1 if thin is None else checks.count("thin", thin)
    moves = None if warmup is None else checks.count("warmup", warmup, minimum=0)
    stores = checks.choice("keep", keep, ("draws", "moments")) == "draws"
    default_chains = WARMUP_CHAINS if draws else min(WARMUP_CHAINS, max(4, wanted // _ESS_PER_CHAIN))
    tuning = matched(tuning, target.labels)
    origin, count = check_start(target, start, chains, default_chains)
    working = (60.0 * count + 8000) * target.dim  # the chains, their batch means, and a window of warm-up
    checks.fits_in_memory(f"chains={count} in {target.dim} dimensions", working, "lower chains, or use evolve")
    if stores:
        check_room(count, draws or wanted // count, target.dim, True, working)
    runner = Runner("warm-up", threads, progress, executor)
    generator = checks.generator(rng)
    saver = None
    if checkpoint is not None:
        counts = {"ess": wanted, "draws": draws, "chains": count, "warmup": moves, "thin": thin and spacing}
        call = describe_call("sample", sampler, origin, tuning, rng, generator, **counts, keep=keep)
        saver = Checkpoint(checkpoint, call)
    # The caller's generator moves on by the same amount whether or not warm-up runs.
    generator = np.random.default_rng(generator.integers(2**64, size=4, dtype=np.uint64))

    with supervised(runner, saver), one_batch_shape(rows_for_fit(count), target.dim):
        if saver and (earlier := saver.pick_up(target)):
            return run_to_goal(*restored(target, sampler, earlier, runner), runner, saver)
        runner.check_delivery(target, sampler or Hamiltonian())
        prepared = prepare(target)
        warm = warm_up(Request(prepared, count, generator, runner, sampler, tuning, origin, moves))
        store, trace = (np.empty((count, 0, columns)) if stores else None for columns in (target.dim, len(TRACE)))
        state = RunState(
            warm.plan.sampler,
            warm.tuning,
            warm.chains,
            replace(goal, least_steps=warm.least_steps),
            Source.of(prepared, warm.centre[None], count),
            spacing,
            store,
            trace,
            batches=Batches.first(count),
            centre=warm.centre,
            names=target.names,
            variables=target.variables,
            warmup=warm.stats,
            shortfall=UNFINISHED,
            log_concave=warm.log_concave,
            fixed=tuple(np.flatnonzero(target.fixed).tolist()),
        )
        return run_to_goal(warm.plan, state, runner, saver)
