"""See a run through its stages, so that whatever stops it, the finished ones are kept."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from typing import Generic, TypeVar

from fastprox._results import Fit, Run
from fastprox._state.source import Source
from fastprox._storage.checkpoint import Checkpoint
from fastprox.errors import SamplingError, TooLargeError

RunOrFit = TypeVar("RunOrFit", Run, Fit)

# A user's own exception passes through untouched.
_CARRY_A_RESULT = (KeyboardInterrupt, SamplingError, TooLargeError, OSError, BrokenExecutor)


class Stage(Generic[RunOrFit]):
    """A state that a run can be resumed from: the bytes of its draws, and a way to make it a result."""

    def __init__(self, size: int, result: Callable[[], RunOrFit]) -> None:
        self.size = size
        self.result: Callable[[], RunOrFit] = result


def supervise(first: Stage[RunOrFit], stages: Iterator[Stage[RunOrFit]], checkpoint: Checkpoint | None) -> RunOrFit:
    """The result of the last stage. What stops the run carries that of the latest as `.result`."""
    latest, writing = first, False
    source: Source | None = None
    try:
        for latest in stages:
            if checkpoint is not None and checkpoint.schedule.is_due(began := time.monotonic(), latest.size):
                result, writing = latest.result(), True
                checkpoint.write(result)
                source, writing = result._source, False
                checkpoint.schedule.wrote(began, time.monotonic(), latest.size)
        result, writing = latest.result(), True
        if checkpoint is not None:
            checkpoint.write(result)
        return result
    except BaseException as stop:
        result, interrupted = latest.result(), not isinstance(stop, Exception)
        if source is not None:  # already probed, so that a target which has just failed is left alone
            result = replace(result, _source=source)
        if isinstance(stop, _CARRY_A_RESULT) and getattr(stop, "result", None) is None:
            stop.result = result  # type: ignore[union-attr]
        if checkpoint is not None and writing and not interrupted:
            stop.add_note(_unwritten(checkpoint))
        elif checkpoint is not None and (interrupted or latest is not first):
            try:
                checkpoint.write(result)
            except Exception as error:  # it must not hide what stopped the run
                stop.add_note(f"{_unwritten(checkpoint)} ({error!r})")
        raise


def _unwritten(checkpoint: Checkpoint) -> str:
    return f"checkpoint {checkpoint.shown} could not be brought up to date; any earlier one there is whole."
