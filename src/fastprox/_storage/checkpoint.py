"""A file that follows one call as it runs, and from which the same call picks up."""

import copy
import hashlib
import os
import time
import uuid
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprox._geometry.tuning import Tuning
from fastprox._state.run_state import RunState
from fastprox._storage import archive as _archive
from fastprox._storage.format import from_record, to_record, tuning_fields
from fastprox._storage.record import Path, check_path, reading
from fastprox._validation.checks import Array, Seed
from fastprox.samplers.base import Sampler, saved_fields
from fastprox.targets import Gaussian, Target

FIRST, SOONEST, LATEST = 0.2, 1.0, 900.0  # seconds until the first write, and between writes
SHARE = 1 / 40  # of the time that goes on writing
_GUESSED_SPEED, _ENOUGH_TO_TIME = 5e8, 2**24  # bytes a second; bytes whose time is more than latency


class Schedule:
    """When to write. It foresees the cost of the next write, since the draws grow meanwhile."""

    def __init__(self, now: float) -> None:
        self.since, self.soonest, self.cost = now, FIRST, 0.0
        self.size: int | None = None

    def is_due(self, now: float, size: int) -> bool:
        cost = self.cost
        if self.size is not None:
            seconds_per_byte = self.cost / self.size if self.size >= _ENOUGH_TO_TIME else 1 / _GUESSED_SPEED
            cost += (size - self.size) * seconds_per_byte
        return now - self.since >= min(max(self.soonest, cost / SHARE), max(LATEST, 10 * self.cost))

    def wrote(self, began: float, now: float, size: int) -> None:
        self.since, self.soonest, self.cost, self.size = now, SOONEST, now - began, size


class Checkpoint:
    """`call` holds, as JSON values, every argument but the target that decides the result."""

    def __init__(self, path: Path, call: dict[str, Any]) -> None:
        self.shown = repr(check_path("checkpoint", path))
        self.path = _archive.check_writable("checkpoint", path)
        self.asked, self.call = call, {"id": uuid.uuid4().hex} | call
        self.schedule = Schedule(time.monotonic())
        self.holds: tuple[Any, ...] = ()

    def is_due(self, state: RunState) -> bool:
        return self.schedule.is_due(time.monotonic(), _size(state))

    def write(self, state: RunState) -> None:
        """Mark the state as this call's, and save it unless the file has got as far."""
        state.source.call, began = self.call, time.monotonic()
        if _progress(state) != self.holds:
            to_record(state).write(self.path)
            self.holds = _progress(state)
        self.schedule.wrote(began, time.monotonic(), _size(state))

    def write_last(self, state: RunState, stop: BaseException, *, failed: bool) -> None:
        """Save as `stop` ends the run, unless it is a write that has just `failed`. Nothing here may hide `stop`."""
        note = f"checkpoint {self.shown} could not be brought up to date; any earlier one there is whole."
        try:
            stop.add_note(note) if failed else self.write(state)
        except Exception as error:
            stop.add_note(f"{note} ({error!r})")

    def pick_up(self, target: Target, replaces: RunState | None = None) -> RunState | None:
        """This call's work so far. A file from any other call is refused, unless it only holds `replaces`."""
        if not self.path.exists() or not os.path.getsize(self.path):
            return None
        with reading(self.path) as record:
            earlier = from_record(record)
        stored = earlier.source.call or {}
        odd = next((name for name, value in self.asked.items() if stored.get(name, ...) != value), None)
        if odd is None:
            if difference := earlier.source.difference(target):
                raise ValueError(
                    f"checkpoint {self.shown} is from another target: {difference}. Pass the same target, or "
                    "another path."
                )
            self.call, self.holds = stored, _progress(earlier)
            return earlier
        if replaces is not None and identity(earlier) == identity(replaces):
            return None
        found = "another run" if odd in ("id", "result") or odd not in stored else f"a call with another {odd}"
        if isinstance(stored.get(odd or ""), int | str) and odd in ("function", "steps", "chains", "draws", "ess"):
            found += f" ({stored[odd]}, not {self.asked[odd]})"
        raise ValueError(
            f"checkpoint {self.shown} holds the result of {found}, and was left as it is. Repeat that call, go on "
            "from it with resume(target, load(path), ...), or pass another path."
        )


def describe_call(
    function: str,
    sampler: Sampler,
    start: Gaussian | Array | None,
    tuning: Tuning | None,
    rng: Seed,
    generator: np.random.Generator,
    **counts: Any,
) -> dict[str, Any]:
    """The `call` of a `Checkpoint`. `generator` is made from `rng`, and must not have been used yet."""
    call = {"function": function, "sampler": saved_fields(sampler), **counts}
    call |= {"start": None, "tuning": None, "rng": None}
    if start is not None:
        call["start"] = _digest(start.mean, start.normal.root.array) if isinstance(start, Gaussian) else _digest(start)
    if isinstance(tuning, Tuning):
        plain, arrays = tuning_fields(tuning)
        call["tuning"] = plain | {name: None if array is None else _digest(array) for name, array in arrays.items()}
    if rng is not None:
        call["rng"] = _digest(copy.deepcopy(generator).bit_generator.random_raw(4))
    return call


def identity(state: RunState) -> str:
    """Equal for states whose chains are in the same state."""
    return _digest(state.chains.positions, state.chains.streams)


def _size(state: RunState) -> int:
    """The bytes of the draws, which are all that grows."""
    return 0 if state.store is None else state.store[:, : state.count].nbytes


def _progress(state: RunState) -> tuple[Any, ...]:
    return state.chains.step, state.shortfall


def _digest(*arrays: NDArray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
