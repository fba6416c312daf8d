"""Cut a long run into short jobs, between which progress is shown and finished work is safe."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording
from fastprox._engine.executors import Shards

_BAR_DELAY = 2.0  # seconds before a progress bar that nobody asked for appears
_MOST_GROWTH = 8  # a job is at most this many times as long as the last, since a short one is timed poorly


class Progress:
    """A bar on standard error: always, never, or (None) once the run has proved long, if a person is watching."""

    def __init__(self, show: bool | None, label: str, total: int | None = None, unit: str = "steps") -> None:
        if show not in (None, True, False):
            raise ValueError(f"progress is {show!r}; pass True, False or None.")
        if show is None and not _is_interactive():
            show = False
        self.due = time.monotonic() + {None: _BAR_DELAY, True: 0, False: float("inf")}[show]
        self.label = label
        self.total = total
        self.unit = unit
        self.done = 0
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def restart(self, label: str, total: int | None = None, done: int = 0) -> None:
        self.label = label
        self.total = total
        self.done = done
        if self.bar is not None:
            self.bar.total = total
            self.bar.set_description(label, refresh=False)
            self.bar.reset()
            self.bar.update(done)

    def update(self, steps: int) -> None:
        self.done += steps
        if self.bar is not None:
            self.bar.update(steps)
        elif time.monotonic() >= self.due:
            self.bar = _new_bar(desc=self.label, total=self.total, initial=self.done, unit=f" {self.unit}")


def _is_interactive() -> bool:
    """Standard error is a terminal or a notebook, and not a log."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


def _new_bar(**options: Any) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # or tqdm would start a thread that outlives the run

    # The lock that tqdm makes for itself would fix the start method of multiprocessing for the whole program.
    Bar.set_lock(threading.RLock())
    return Bar(miniters=1, **options)


class Pacer:
    """Sizes jobs by the clock to last about `seconds`. Where a run is cut never changes its bits.

    `cost`, in nanoseconds per chain and step, sizes the first job. Each later one is sized from the time of the last.
    """

    def __init__(
        self,
        engine: Engine | Shards,
        cost: float,
        progress: Progress,
        seconds: float = 0.1,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.engine = engine
        self.progress = progress
        self.seconds = seconds
        self.clock = clock
        self.chain_steps = seconds * 2e9 / cost  # the size of the next job, as chains times steps

    def stages(self, chains: Chains, steps: int, recording: Recording | None = None) -> Iterator[Chains]:
        """The chains after each job."""
        last = chains.step + steps
        while chains.step < last:
            planned = int(max(1, min(self.chain_steps / len(chains), 1e15)))
            remaining = last - chains.step
            stride = remaining if remaining < 1.5 * planned else planned  # a short remainder joins this job
            began = self.clock()
            chains = self.engine.advance(chains, stride, recording)
            elapsed = self.clock() - began
            if stride >= planned or elapsed > self.seconds:
                self.chain_steps = stride * len(chains) * min(_MOST_GROWTH, self.seconds / max(elapsed, 1e-9))
            yield chains
            self.progress.update(stride)

    def advance(self, chains: Chains, steps: int, recording: Recording | None = None) -> Chains:
        for stage in self.stages(chains, steps, recording):
            chains = stage
        return chains
