"""Go on from a result."""

import warnings
from dataclasses import replace
from typing import Any, TypeVar

from fastprox._inference.loop import run_to_goal, supervised
from fastprox._inference.reentry import restored
from fastprox._inference.runner import Runner
from fastprox._results import Fit, Run
from fastprox._state.run_state import Goal, RunState
from fastprox._storage.checkpoint import Checkpoint, as_first_loaded, identity
from fastprox._storage.record import Path
from fastprox._validation import checks
from fastprox.errors import ConvergenceWarning
from fastprox.samplers.base import TRANSITIONS, Sampler
from fastprox.samplers.oracles.custom import unsaved_oracle
from fastprox.samplers.proximal import OracleFunction
from fastprox.targets.target import Target, check_target

RunOrFit = TypeVar("RunOrFit", Run, Fit)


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
        A new result, with the earlier draws followed by the new ones. If the draws had to begin again, as after a
        divergence, it has only new ones, and a `ConvergenceWarning` says so.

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
    target = check_target(target)
    runner = Runner("resume", threads, progress, executor)
    if steps is not None and draws is not None:
        raise ValueError(f"steps is {steps} and draws is {draws}; pass only one, since each decides the other.")
    steps = None if steps is None else checks.count("steps", steps, minimum=0)
    draws = None if draws is None else checks.count("draws", draws)
    ess = None if ess is None else checks.count("ess", ess)
    further = {"steps": steps, "draws": draws, "ess": ess}
    state = result._state if checkpoint is None else as_first_loaded(checkpoint, result._state, **further)
    extended = state.towards((_longer_fit if state.is_fit else _longer_run)(state, steps, draws, ess))
    sampler = _with_oracle(state.sampler, oracle)
    if difference := state.source.difference(target):
        raise ValueError(f"target is not the one that result came from: {difference}. Pass that one.")
    saver = None
    if checkpoint is not None:
        # Finishing a checkpointed call is still that call, which can then pick up from the file too.
        call = state.source.call if steps is draws is ess is None else None
        saver = Checkpoint(checkpoint, call or {"function": "resume", "result": identity(state), **further})
    with supervised(runner, saver):
        earlier = saver.pick_up(target, replaces=state) if saver else None
        latest = earlier if earlier is not None and _is_ahead(earlier, extended) else extended
        try:
            longer = run_to_goal(*restored(target, sampler, latest, runner), runner, saver)
        except BaseException as stop:
            if loss := _lost_draws(extended, getattr(stop, "result", None)):
                stop.add_note(loss)
            raise
    if loss := _lost_draws(extended, longer):
        warnings.warn(loss, ConvergenceWarning, stacklevel=2)
    return longer


def _lost_draws(before: RunState, result: object) -> str | None:
    """What to tell the user, if `result` has left out the draws that it went on from."""
    if not isinstance(result, Fit) or not before.count or result._state.goal.restarts == before.goal.restarts:
        return None
    loss = f"The new fit discards the {before.count} earlier draws of each chain, which"
    if result.log_concave is not False:  # then no divergence begins the draws again
        return f"The draws began again. {loss} are from version 0.2.0 and miss the constraints or a part of their set."
    return (
        f"A move diverged, so the draws began again with a shorter step. {loss} may have missed the region where "
        "it diverged."
    )


def _is_ahead(state: RunState, other: RunState) -> bool:
    """Of two states on the way to one goal. A restart counts its steps from zero."""
    if state.is_fit != other.is_fit:
        return False
    return (-state.goal.restarts, state.chains.step) > (-other.goal.restarts, other.chains.step)


def _longer_run(state: RunState, steps: int | None, draws: int | None, ess: int | None) -> Goal:
    if ess is not None:
        raise ValueError(f"ess is {ess}, but result is a Run, which has no stop rule; pass steps or draws.")
    if draws is None:
        return state.goal if steps is None else Goal(state.chains.step + steps)
    if state.every is None:
        raise ValueError(f"draws is {draws}, but the run had no every=, so it records none; pass steps.")
    return Goal((state.count + draws) * state.every)


def _longer_fit(state: RunState, steps: int | None, draws: int | None, ess: int | None) -> Goal:
    if steps is not None:
        draws, rest = divmod(steps, state.thin)
        if rest or not draws:
            raise ValueError(f"steps is {steps}; pass a positive multiple of the fit's thin={state.every}, or draws.")
    if draws is not None:
        return Goal(ess=ess or state.goal.ess, draws=state.count + draws, least_steps=state.goal.least_steps)
    return state.goal if ess is None else replace(state.goal, ess=ess, draws=None)


def _with_oracle(sampler: Any, oracle: OracleFunction | None) -> Sampler:
    if oracle is None:
        return unsaved_oracle() if getattr(sampler, "oracle", None) is unsaved_oracle else sampler
    if TRANSITIONS[sampler.method].trusted:
        raise ValueError(f"oracle is {oracle!r:.40}, but result came from {sampler}; leave oracle out.")
    if not callable(oracle):
        raise TypeError(f"oracle is {oracle!r:.40}; pass the function that the run used.")
    return replace(sampler, oracle=oracle)
