"""The one loop that takes a run to its goal. Whatever stops it, the finished jobs are kept."""

import os
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.stopping import FixedSteps, UntilConverged
from fastprox._inference.warmup.causes import frozen_chains
from fastprox._native.threads import using_threads
from fastprox._results import result_of
from fastprox._state.run_state import RunState
from fastprox._state.source import PROBES, Source
from fastprox._storage.checkpoint import Checkpoint
from fastprox._validation.records import altered
from fastprox.errors import ConvergenceWarning, SamplingError

_CARRY_A_RESULT = (KeyboardInterrupt, SamplingError, MemoryError, OSError, BrokenExecutor, CancelledError)


def run_to_goal(plan: Plan | None, state: RunState, runner: Runner, checkpoint: Checkpoint | None) -> Any:
    """The `Run` or `Fit` that goes on from `state`. An interrupt or error carries the work so far as `.result`.

    Without a plan, the state is a finished one, and is returned as it is.
    """
    if plan is not None:
        state = _advanced(plan, state, runner, checkpoint)
    elif checkpoint is not None:
        checkpoint.write(state)
    if state.shortfall is not None:
        message = f"With draws={state.goal.draws} the fit has not converged: {state.shortfall}."
        has_cure = ". " in state.shortfall  # more draws are the cure unless a second sentence gives another
        warnings.warn(
            message if has_cure else f"{message} Raise draws, or leave it None.", ConvergenceWarning, stacklevel=3
        )
    elif not state.is_fit and (frozen := frozen_chains(state.chains)):
        warnings.warn(frozen, ConvergenceWarning, stacklevel=3)
    return result_of(state)


def _advanced(plan: Plan, state: RunState, runner: Runner, checkpoint: Checkpoint | None) -> RunState:
    began = time.perf_counter() - state.seconds
    first = state
    policy = UntilConverged(plan) if state.is_fit else FixedSteps(plan)
    saved: Source | None = None
    writing = False

    def reported(state: RunState) -> RunState:
        """The state with the reported positions, the source and the time, which only a result or a file needs."""
        chains = state.chains
        if not chains.step:  # the positions may be the caller's own array
            chains = replace(chains, positions=chains.positions.copy())
        if state.is_fit:
            positions = None
            probes = plan.frame.leave(chains.take(slice(PROBES)))
        else:
            positions = plan.frame.leave(chains) if plan.frame.changes else chains.positions
            probes = positions[:PROBES].copy()
        is_held = plan.frame.target.fixed
        unvaried = tuple(index for index in state.fixed if not is_held[index])
        source = Source.of(plan.frame.prepared, probes, len(chains))
        seconds = time.perf_counter() - began
        return altered(state, chains=chains, positions=positions, source=source, seconds=seconds, unvaried=unvaried)

    length = state.goal.draws * state.thin if state.goal.draws else state.goal.steps
    runner.bar.restart("sample" if state.is_fit else "evolve", length, state.chains.step)
    try:
        # `state` changes only after a job. A run that resumed from what the policy returns would be judged twice.
        while (leg := policy.next_leg(state)).steps:
            plan = policy.plan
            with plan.advising(state.chains.positions[0]):
                for chains in runner.pacer(plan).stages(leg.state.chains, leg.steps, leg.state.recording):
                    plan.transition.check_chains(chains)
                    state = leg.state.at(chains)
                    if checkpoint is not None and checkpoint.is_due(state):
                        snapshot = reported(state)
                        writing = True
                        checkpoint.write(snapshot)
                        saved = snapshot.source
                        writing = False
        state = leg.state
        final = reported(state)
        writing = True
        if checkpoint is not None:
            checkpoint.write(final)
    except BaseException as stop:
        if isinstance(stop, MemoryError):
            traceback.clear_frames(stop.__traceback__)  # frees the failed job's arrays, to make room for a result
        # A source that was saved has been probed, so a target that has just failed is left alone.
        final = reported(state) if saved is None else replace(reported(state), source=saved)
        if wants_result(stop):
            stop.result = result_of(final)  # type: ignore[attr-defined]
        if checkpoint is not None and (state is not first or not isinstance(stop, Exception)):
            checkpoint.write_last(final, stop, failed=writing and isinstance(stop, Exception))
        raise
    return final


def wants_result(stop: BaseException) -> bool:
    """Whether `stop` should be given the work so far as `.result`. A user's own exception passes through untouched."""
    from_dask = type(stop).__module__.startswith("distributed.")  # such as KilledWorker, which has no base to name
    return (from_dask or isinstance(stop, _CARRY_A_RESULT)) and getattr(stop, "result", None) is None


@contextmanager
def supervised(runner: Runner, checkpoint: Checkpoint | None) -> Iterator[None]:
    """Around a call's work: show its progress, and hold its checkpoint. A stop before any draw has `.result` None."""
    signals = _sigterm_as_exit() if checkpoint else nullcontext()
    try:
        with signals, checkpoint.locked() if checkpoint else nullcontext(), runner.bar, using_threads(runner.threads):
            yield
    except BaseException as stop:
        if wants_result(stop):
            stop.result = None  # type: ignore[attr-defined]
        raise


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """Let SIGTERM unwind the run, which writes a last checkpoint, before it ends the process as it would have.

    A handler of the user's own is left in place.
    """
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    process = os.getpid()
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        if os.getpid() != process:  # a forked worker has no checkpoint to write
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not received:  # a repeated signal must not cut the write short
            received.append(number)
            raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGTERM)
