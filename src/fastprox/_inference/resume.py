"""Go on from a result."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.advance import advance
from fastprox._inference.collect import collect
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.runner import Runner
from fastprox._inference.supervise import RunOrFit
from fastprox._results import Fit, Run
from fastprox._state.goal import Goal
from fastprox._storage.checkpoint import Checkpoint, identity
from fastprox._storage.format import unsaved_oracle
from fastprox._storage.record import Path
from fastprox._validation import checks
from fastprox.samplers import OracleFunction, Proximal, Sampler
from fastprox.targets.base import Target, check_target


def resume(
    target: Target,
    result: RunOrFit,
    *,
    steps: int | None = None,
    draws: int | None = None,
    ess: int | None = None,
    oracle: OracleFunction | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
    checkpoint: Path | None = None,
) -> RunOrFit:
    """Go on from a result, with the bits of a run that was never stopped.

    With none of `steps`, `draws` and `ess`, it finishes what was first asked for.

    Parameters
    ----------
    target : Target
        The result's own, or one built again in the same way.
    result : Run or Fit
        From `evolve`, `sample`, `load` or an interrupt's `.result`. It is not changed.
    steps, draws : int, optional
        Further steps, or further draws per chain.
    ess : int, optional
        For a `Fit`, a new total of effective draws.
    oracle : callable, optional
        Your own oracle, if the result used one and was loaded from a file.
    threads, progress, executor
        As for `evolve`.
    checkpoint : str or path-like, optional
        As for `evolve`. It may be the file that `result` was loaded from.

    Returns
    -------
    Run or Fit
        A new result, with the earlier draws followed by the new ones.

    Raises
    ------
    ValueError
        If `target` is not the one that was sampled, going by its box and its values at a few points.

    Examples
    --------
    >>> import fastprox as fp
    >>> target = fp.Gaussian([0, 0])
    >>> run = fp.resume(target, fp.evolve(target, fp.MALA(), steps=30, rng=0), steps=70)
    >>> bool((run.positions == fp.evolve(target, fp.MALA(), steps=100, rng=0).positions).all())
    True
    """
    if not isinstance(result, Run | Fit):
        raise TypeError(f"result is {result!r:.60}; pass a Run or a Fit, such as load(path) returns.")
    target, runner = check_target(target), Runner("resume", threads, progress, executor)
    if steps is not None and draws is not None:
        raise ValueError(f"steps is {steps} and draws is {draws}; pass only one, since each decides the other.")
    steps = None if steps is None else checks.count("steps", steps, minimum=0)
    draws = None if draws is None else checks.count("draws", draws)
    ess = None if ess is None else checks.count("ess", ess)
    extended = (
        _longer_run(result, steps, draws, ess) if isinstance(result, Run) else _longer_fit(result, steps, draws, ess)
    )
    sampler = _with_oracle(result.sampler, oracle)
    if difference := result._source.difference(target):
        raise ValueError(f"target is not the one that result came from: {difference}. Pass that one.")
    saver = None
    if checkpoint is not None:
        # Finishing a checkpointed call is still that call, which can then pick up from the file too.
        call = result._source.call if steps is draws is ess is None else None
        asked = {"function": "resume", "result": identity(result), "steps": steps, "draws": draws, "ess": ess}
        saver = Checkpoint(checkpoint, call or asked)
        earlier = saver.pick_up(target, replaces=result)
        if isinstance(earlier, type(result)) and earlier._chains.step > result._chains.step:
            extended = earlier
    with runner.bar:
        return carry_on(target, sampler, extended, runner, saver)


def carry_on(target: Target, sampler: Sampler, result: Any, runner: Runner, checkpoint: Checkpoint | None) -> Any:
    """Finish a result of this target. `sampler` supplies the user's oracle, where there is one."""
    if isinstance(sampler, Proximal) and isinstance(result.sampler, Proximal) and result.sampler.method == "custom":
        result = replace(result, sampler=replace(result.sampler, oracle=sampler.oracle))
    plan, chains = make_plan(target, result.sampler, result.tuning), result._chains
    if result._source.target is not target:
        chains = _evaluated_again(plan, runner, chains)
    if isinstance(result, Run):
        return advance(plan, replace(result, _chains=chains.detached()), runner, checkpoint)
    kept = replace(result._kept, chains=chains).trimmed()
    kept = kept.with_room(max(result._goal.draws or 0, kept.count + 1))  # which copies the draws
    return collect(plan, replace(result, _kept=kept), runner, checkpoint, stacklevel=4)


def _longer_run(run: Run, steps: int | None, draws: int | None, ess: int | None) -> Any:
    if ess is not None:
        raise ValueError(f"ess is {ess}, but result is a Run, which has no stop rule; pass steps or draws.")
    if draws is None:
        return run if steps is None else replace(run, _goal=run.steps + steps)
    if run.every is None:
        raise ValueError(f"draws is {draws}, but the run had no every=, so it records none; pass steps.")
    return replace(run, _goal=(run.steps // run.every + draws) * run.every)


def _longer_fit(fit: Fit, steps: int | None, draws: int | None, ess: int | None) -> Any:
    if steps is not None:
        if not steps or steps % fit.thin:
            raise ValueError(f"steps is {steps}; pass a positive multiple of the fit's thin={fit.thin}, or draws.")
        draws = steps // fit.thin
    if draws is not None:
        return replace(fit, _goal=Goal(ess or fit._goal.ess, fit._kept.count + draws, thins=False))
    return fit if ess is None else replace(fit, _goal=replace(fit._goal, ess=ess, draws=None))


def _with_oracle(sampler: Sampler, oracle: OracleFunction | None) -> Sampler:
    if oracle is None:
        if getattr(sampler, "oracle", None) is unsaved_oracle:
            unsaved_oracle()
        return sampler
    if not (isinstance(sampler, Proximal) and sampler.method == "custom"):
        raise ValueError(f"oracle is {oracle!r:.40}, but result came from {sampler}; leave oracle out.")
    if not callable(oracle):
        raise TypeError(f"oracle is {oracle!r:.40}; pass the function that the run used.")
    return replace(sampler, oracle=oracle)


def _evaluated_again(plan: Plan, runner: Runner, chains: Chains) -> Chains:
    """A kept V and gradient belong to one target object: another may drop a different constant from V."""
    target, engine = plan.frame.target, runner.engine(plan)
    if chains.positions.shape[1] != target.dim:
        raise ValueError(
            f"result's chains have {chains.positions.shape[1]} coordinates, but on this target they would have "
            f"{target.dim}; pass a target built just as the first one was."
        )
    if not target.is_smooth and not np.isfinite(target._evaluate(chains.positions)[0]).all():
        raise ValueError("result has a chain where target's potential is not finite; pass the target it came from.")
    if chains.value is None or not engine.kernel.keeps_gradient:
        return chains
    return replace(engine.advance(chains.moved_to(chains.positions), 0), counts=chains.counts)
