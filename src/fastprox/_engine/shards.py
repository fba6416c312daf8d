"""Advance chains on an executor, a run of neighbouring chains per task."""

import itertools
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording, window
from fastprox._engine.executors import Courier
from fastprox._native.threads import serial_blas
from fastprox._validation.checks import Array


class Shards:
    """An `Advancer` with the bits of the `Engine` in the courier's parcel.

    Attributes
    ----------
    grain : int or None
        Shards are multiples of this many chains, or pairs. None keeps all the chains together.
    serial : bool
        Hold BLAS to one thread, lest a user's function start a pool in every worker.
    """

    def __init__(self, courier: Courier, grain: int | None, serial: bool) -> None:
        self.courier, self.grain, self.serial, self.worked = courier, grain, serial, 0.0

    def clock(self) -> float:
        """Seconds of work without the travel, which shorter jobs would not save."""
        return self.worked

    def advance(self, chains: Chains, steps: int, recording: Recording | None = None) -> Chains:
        rooms: list[Array | None] = [None, None]
        bare = None
        if recording is not None:
            first, last = recording.taken_by(chains.step), recording.taken_by(chains.step + steps)
            rooms = [window(array, first, last - first) for array in (recording.draws, recording.trace)]
            bare = Recording(recording.every, recording.origin + first * recording.every, centre=recording.centre)
        shapes = [None if room is None else room.shape[1:] for room in rooms]
        parts = self._split(chains)
        tasks = [(chains.take(part), steps, bare, shapes, self.serial) for part in parts]
        with serial_blas() if self.serial else nullcontext():  # for a thread pool, whose own threads may not set it
            answers = self.courier.map(_advance_shard, tasks)
        for part, (_, arrays, _) in zip(parts, answers, strict=True):
            for room, array in zip(rooms, arrays, strict=True):
                if room is not None:
                    room[part] = array
        self.worked += max(seconds for _, _, seconds in answers)
        return chains.joined([shard for shard, _, _ in answers])

    def _split(self, chains: Chains) -> list[slice]:
        size = (self.grain or len(chains)) * (2 if chains.coupled else 1)
        units = -(-len(chains) // size)
        count = min(units, self.courier.slots())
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
    with serial_blas() if serial else nullcontext():
        began = time.perf_counter()
        chains = engine.advance(chains, steps, recording and replace(recording, draws=draws, trace=trace))
        return chains, [draws, trace], time.perf_counter() - began
