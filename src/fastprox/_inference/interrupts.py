"""What ends a call early, and how it hands over the work so far."""

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, nullcontext

from fastprox._inference.runner import Runner
from fastprox._native.threads import using_threads
from fastprox._storage.checkpoint import Checkpoint
from fastprox.errors import SamplingError

_CARRY_A_RESULT = (KeyboardInterrupt, SamplingError, MemoryError, OSError, BrokenExecutor, CancelledError)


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
