"""Advance chains by a given number of steps, in this process."""

from dataclasses import dataclass

import numpy as np

from fastprox._engine.blocks import Job
from fastprox._engine.chains import Chains
from fastprox._engine.kernel import Kernel
from fastprox._engine.recorder import Recorder
from fastprox._native.compiled import LANES
from fastprox._native.readout import Readout
from fastprox._validation.checks import Array

_FIRST_CACHE = 2**12  # doubles in a typical L1 cache, 32 kB
_SECOND_CACHE = 2**17  # doubles in a typical L2 cache, 1 MB
_WORTH_A_THREAD = 2e4  # each thread gets at least this many nanoseconds of work, about what waking it takes
# A step that takes over this many nanoseconds for each row of a chain's state mostly reads the target's data.
_DATA_BOUND = 500


@dataclass(frozen=True, eq=False)
class Recording:
    """Record after steps `origin + every`, `origin + 2 every`, ..., as draws 0, 1, ...

    Recorded draws always enter the chains' moments. `draws` (chain, draw, dim) and `trace`
    (chain, draw, 4) are filled where given. With a `centre`, the moments cover its squares too. With a `batch`,
    they move to the chains' `batches` whenever they have seen that many draws.
    """

    every: int
    origin: int = 0
    draws: Array | None = None
    trace: Array | None = None
    centre: Array | None = None
    batch: int = 0

    def taken_by(self, step: int) -> int:
        return (step - self.origin) // self.every

    def between(self, step: int, last_step: int) -> "Recording":
        """The part after `step` and up to `last_step`, with its draws numbered from 0. Its arrays are views."""
        first = self.taken_by(step)
        end = self.taken_by(last_step)

        def window(array: Array | None) -> Array | None:
            if array is not None and not 0 <= first <= end <= array.shape[1]:
                raise IndexError(f"draws {first} to {end} do not fit in {array.shape[1]}")
            return None if array is None else array[:, first:end]

        origin = self.origin + first * self.every
        return Recording(self.every, origin, window(self.draws), window(self.trace), self.centre, self.batch)


@dataclass(frozen=True, eq=False)
class Engine:
    """A compiled kernel and readout, with the threads to run them on.

    `width` overrides the number of chains per block. Neither it nor `threads` changes any bit.
    """

    kernel: Kernel
    readout: Readout
    threads: int
    width: int | None = None

    def advance(self, chains: Chains, steps: int, recording: Recording | None = None) -> Chains:
        """The chains after `steps` more steps. The arrays of `recording` are filled in place."""
        count, dim = chains.positions.shape
        last_step = chains.step + steps
        taken = 0 if recording is None else recording.taken_by(last_step) - recording.taken_by(chains.step)
        recorder = moments = batches = None
        seen = chains.seen + taken
        if recording is not None and taken:
            recording = recording.between(chains.step, last_step)
            recorder = Recorder(self.readout, recording.draws, recording.trace, recording.centre)
            moments = np.empty((count, self.readout.dim * (2 if recording.centre is None else 4)))
            if 0 < recording.batch <= seen:
                batches = np.empty((seen // recording.batch, *moments.shape))
                seen %= recording.batch
        positions = np.empty((count, dim))
        streams = np.empty((count, 4), np.uint64)
        value = np.empty((count, 1))
        gradient = np.empty((count, dim)) if self.kernel.keeps_gradient else None
        tally = np.empty(chains.tally.shape)
        earlier_moments = chains.moments if taken else None
        job = Job(
            self.kernel,
            recorder,
            (chains.positions, chains.streams, chains.value, chains.gradient, chains.tally, earlier_moments),
            (positions, streams, value, gradient, tally, moments),
            coupled=chains.coupled,
            first_step=chains.step,
            steps=steps,
            first_record=recording.origin + recording.every if recording else 0,
            every=recording.every if recording else 0,
            seen=chains.seen,
            batch=recording.batch if recording else 0,
            batches=batches,
        )
        cost = steps * self.kernel.cost + taken * self.readout.cost
        counts = chains.counts + job.run(*self._layout(count, cost, job.rows))
        self.readout.raise_any_error()
        if not taken:
            moments = chains.moments
        elif not seen:  # the last draw finished a batch
            moments = None
        done = chains.batches if batches is None else (*chains.batches, *batches)
        return Chains(
            positions, streams, tally, chains.coupled, last_step, value, gradient, moments, seen, counts, done
        )

    def doubles_needed(self, chains: int) -> float:
        """Memory for two copies of the state, and the blocks in flight."""
        rows = 2 * self.kernel.dim + 4 * self.readout.dim + 12
        threads, width = self._layout(chains, np.inf, rows + self.kernel.scratch)
        return 2.0 * chains * rows + min(chains + 2 * LANES, threads * width) * (rows + self.kernel.scratch)

    def _layout(self, chains: int, cost: float, rows: int) -> tuple[int, int]:
        """The threads and block width for a job of `cost` nanoseconds and `rows` doubles of state per chain."""
        if self.kernel.needs_python:
            return 1, chains + 2 * LANES
        threads = int(max(1, min(self.threads, chains * cost / _WORTH_A_THREAD)))
        # Where reading the data is most of the work, each pass over them should serve many chains.
        if self.width or self.kernel.cost > _DATA_BOUND * rows:
            return threads, self.width or self.kernel.width
        # Wide blocks only help matrix products and the packing of waiting lanes. A cheap kernel has neither.
        if self.kernel.cost < rows and self.kernel.width <= 32:
            return threads, max(LANES, min(self.kernel.width, _FIRST_CACHE // rows))
        return threads, max(2 * LANES, min(self.kernel.width, _SECOND_CACHE // rows))


def read_out(readout: Readout, chains: Chains) -> Array:
    """The chains' present positions in the user's coordinates."""
    x = np.empty((len(chains), 1, readout.dim))
    if not len(chains):
        return x[:, 0]
    still = Chains(chains.positions, chains.streams, chains.tally)
    Engine(Kernel(), readout, 1).advance(still, 1, Recording(1, draws=x))
    return x[:, 0]
