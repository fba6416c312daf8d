"""Cut a long run into short jobs, between which progress is shown and finished work is safe."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Recording

_PATIENCE = 2.0  # seconds before an unasked-for progress bar appears


class Advancer(Protocol):
    def advance(self, chains: Chains, steps: int, recording: Recording | None = None) -> Chains: ...


class Progress:
    """A bar on standard error: always, never, or (None) once the run has proved long."""

    def __init__(self, show: bool | None, label: str, total: int | None = None) -> None:
        if show not in (None, True, False):
            raise ValueError(f"progress is {show!r}; pass True, False or None.")
        self.due = time.monotonic() + {None: _PATIENCE, True: 0, False: float("inf")}[show]
        self.label, self.total, self.done = label, total, 0
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def restart(self, label: str, total: int | None = None, done: int = 0) -> None:
        self.label, self.total, self.done = label, total, done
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
            from tqdm import tqdm

            self.bar = tqdm(desc=self.label, total=self.total, initial=self.done, unit=" steps")


class Pacer:
    """Sizes jobs by the clock to last about `seconds`. Where a run is cut never changes its bits."""

    def __init__(
        self,
        engine: Advancer,
        cost: float,
        progress: Progress,
        seconds: float = 0.1,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.engine, self.progress, self.seconds, self.clock = engine, progress, seconds, clock
        self.chain_steps = seconds * 2e9 / cost

    def stages(self, chains: Chains, steps: int, recording: Recording | None = None) -> Iterator[Chains]:
        """The chains after each job."""
        last = chains.step + steps
        while chains.step < last:
            planned = int(max(1, min(self.chain_steps / len(chains), 1e15)))
            stride = last - chains.step if last - chains.step < 1.5 * planned else planned
            began = self.clock()
            chains = self.engine.advance(chains, stride, recording)
            elapsed = self.clock() - began
            if stride >= planned or elapsed > self.seconds:
                self.chain_steps = stride * len(chains) * min(8, self.seconds / max(elapsed, 1e-9))
            yield chains
            self.progress.update(stride)

    def advance(self, chains: Chains, steps: int, recording: Recording | None = None) -> Chains:
        for stage in self.stages(chains, steps, recording):
            chains = stage
        return chains
