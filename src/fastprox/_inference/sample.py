"""One call from a target to draws that can be trusted."""

from typing import Any

import numpy as np

from fastprox._geometry.tuning import Tuning
from fastprox._inference.collect import UNFINISHED, collect
from fastprox._inference.resume import carry_on
from fastprox._inference.runner import Runner
from fastprox._inference.start import check_start
from fastprox._inference.warmup.phases import SCOUTS, warm_up
from fastprox._native.threads import serial_blas
from fastprox._results import Fit, Stats
from fastprox._state.batches import Batches
from fastprox._state.goal import Goal
from fastprox._state.run_state import Collection
from fastprox._state.source import Source
from fastprox._storage.checkpoint import Checkpoint, describe_call
from fastprox._storage.record import Path
from fastprox._validation import checks
from fastprox._validation.checks import Seed
from fastprox.samplers import Hamiltonian, Sampler, check_sampler
from fastprox.targets.base import Target, check_target


def sample(
    target: Target,
    sampler: Sampler | None = None,
    *,
    ess: int = 4000,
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
        The default, `Hamiltonian()`, leaves the target exactly invariant. A step size given here is in
        the whitened coordinates of `fit.tuning`.
    ess : int
        Effective draws wanted for every coordinate; its centred square gets half as many.
    draws : int, optional
        Keep exactly this many per chain. If they fall short of `ess`, or the chains disagree,
        `converged` is False and a `ConvergenceWarning` says why.
    chains : int, optional
        The default is 32, or fewer for an `ess` under 4,000, or the number of rows of `start`.
    warmup : int, optional
        Moves of warm-up. By default it ends when the chains agree.
    thin : int, optional
        Steps per kept draw. By default it is doubled whenever the draws grow large and correlated.
    start : (dim,) array, (chains, dim) array or Gaussian, optional
        Where warm-up and the search for the mode begin. Points deep in a tail are pulled in.
    tuning : Tuning, optional
        Use it as it is, and only warm up.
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
    target, sampler = check_target(target), Hamiltonian() if sampler is None else check_sampler(sampler)
    draws = None if draws is None else checks.count("draws", draws)
    goal = Goal(checks.count("ess", ess), draws, thins=thin is None and draws is None)
    spacing = 1 if thin is None else checks.count("thin", thin)
    moves = None if warmup is None else checks.count("warmup", warmup, minimum=0)
    stores = checks.choice("keep", keep, ("draws", "moments")) == "draws"
    # Each chain needs over a hundred effective draws of its own before R-hat can fall under 1.01.
    origin, count = check_start(target, start, chains, SCOUTS if draws else min(SCOUTS, max(4, goal.ess // 125)))
    _check_memory(target.dim, count, draws or -(-goal.ess // count), stores)

    runner, generator = Runner("warm-up", threads, progress, executor), checks.generator(rng)
    saver = earlier = None
    if checkpoint is not None:
        counts = {"ess": goal.ess, "draws": draws, "chains": count, "warmup": moves, "thin": thin and spacing}
        call = describe_call("sample", sampler, origin, tuning, rng, generator, **counts, keep=keep)
        saver = Checkpoint(checkpoint, call)
        earlier = saver.pick_up(target)
    # The caller's generator moves on by the same amount whether or not warm-up runs.
    generator = np.random.default_rng(generator.integers(2**64, size=4, dtype=np.uint64))

    with runner.bar:
        if earlier is not None:
            return carry_on(target, sampler, earlier, runner, saver)
        runner.check_delivery(target, sampler)
        try:
            with serial_blas():
                warm = warm_up(target, sampler, tuning, origin, count, moves, generator, runner)
        except KeyboardInterrupt as interrupt:
            interrupt.result = None  # type: ignore[attr-defined]
            raise
        store, trace = (np.empty((count, 0, columns)) if stores else None for columns in (target.dim, 2))
        kept = Collection(warm.chains, warm.centre, spacing, store, trace, Batches.first(count))
        stats, source = Stats.of(warm.chains, 0, warm.stats), Source(target, warm.centre[None], count)
        fit = Fit(target.names, warm.plan.sampler, warm.tuning, stats, UNFINISHED, kept, goal, source)
        return collect(warm.plan, fit, runner, saver)


def _check_memory(dim: int, chains: int, draws: int, stores: bool) -> None:
    working = (60.0 * chains + 8000) * dim  # the chains, their batch means, and a window of warm-up
    checks.fits_in_memory(f"chains={chains} in {dim} dimensions", working, "lower chains, or use evolve")
    if stores:
        checks.fits_in_memory(
            f"{draws} draws of {chains} chains in {dim} dimensions",
            working + float(chains) * draws * (dim + 2),
            "lower ess, draws or chains, or pass keep='moments'",
        )
