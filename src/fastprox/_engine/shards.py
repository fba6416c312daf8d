"""Advance chains on an executor, a run of neighbouring chains per task."""

import itertools
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording, window
from fastprox._engine.executors import ExecutorAdapter
from fastprox._native.batches import one_batch_shape
from fastprox._native.threads import serial_blas
from fastprox._validation.checks import Array


class Shards:
    """Advances chains on the workers, each of which has its own copy of an `Engine`. The bits are that engine's.

    Attributes
    ----------
    grain : int or None
        Shards are multiples of this many chains, or pairs. None keeps all the chains together.
    serial : bool
        Hold BLAS to one thread, so that a user's function does not start a pool in every worker.
    """

    def __init__(self, adapter: ExecutorAdapter, grain: int | None, serial: bool) -> None:
        self.adapter = adapter
        self.grain = grain
        self.serial = serial
        self.worked = 0.0

    def clock(self) -> float:
        """Seconds that the slowest shards have worked. Time in transit is left out: shorter jobs would not save it."""
        return self.worked

    def advance(self, chains: Chains, steps: int, recording: Recording | None = None) -> Chains:
        outputs: list[Array | None] = [None, None]
        schedule = None
        if recording is not None:
            first, last = recording.taken_by(chains.step), recording.taken_by(chains.step + steps)
            outputs = [window(array, first, last - first) for array in (recording.draws, recording.trace)]
            origin = recording.origin + first * recording.every
            schedule = Recording(recording.every, origin, centre=recording.centre)
        shapes = [None if output is None else output.shape[1:] for output in outputs]
        parts = self._split(chains)
        tasks = [(chains.take(part), steps, schedule, shapes, self.serial) for part in parts]
        with serial_blas() if self.serial else nullcontext():  # a thread pool's workers share this process's limit
            answers = self.adapter.map(_advance_shard, tasks)
        for part, (_, arrays, _) in zip(parts, answers, strict=True):
            for output, array in zip(outputs, arrays, strict=True):
                if output is not None:
                    output[part] = array
        self.worked += max(seconds for _, _, seconds in answers)
        return chains.joined([shard for shard, _, _ in answers])

    def _split(self, chains: Chains) -> list[slice]:
        size = (self.grain or len(chains)) * (2 if chains.coupled else 1)
        units = -(-len(chains) // size)
        count = min(units, self.adapter.task_count())
        return [slice(*ends) for ends in itertools.pairwise(size * (i * units // count) for i in range(count + 1))]


def _advance_shard(
    engine: Engine,
    chains: Chains,
    steps: int,
    recording: Recording | None,
    shapes: list[tuple[int, ...] | None],
    serial: bool,
) -> tuple[Chains, list[Array | None], float]:
    draws, trace = (None if shape is None else np.empty((len(chains), *shape)) for shape in shapes)
    # A worker's shard shrinks as a cluster grows, and must not be padded to the size of an earlier one.
    with serial_blas() if serial else nullcontext(), one_batch_shape(len(chains), engine.readout.dim):
        began = time.perf_counter()
        chains = engine.advance(chains, steps, recording and replace(recording, draws=draws, trace=trace))
        return chains, [draws, trace], time.perf_counter() - began
