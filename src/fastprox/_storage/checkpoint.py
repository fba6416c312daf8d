"""A file that follows one call as it runs, and from which the same call picks up."""

import copy
import hashlib
import os
import pathlib
import time
import uuid
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprox._numerics.tuning import Tuning
from fastprox._state.run_state import RunState
from fastprox._storage import archive
from fastprox._storage.format import from_record, to_record, tuning_fields
from fastprox._storage.lock import locked
from fastprox._storage.record import Path, check_path, reading
from fastprox._validation.checks import Array, Seed
from fastprox.samplers.base import Sampler, saved_fields
from fastprox.targets import Gaussian, Target

FIRST = 0.2  # seconds until the first write
SOONEST = 1.0  # the fewest seconds between writes
LATEST = 900.0  # the most, unless a write takes over a tenth of that
SHARE = 1 / 40  # the share of the time that goes on writing
_GUESSED_SPEED = 5e8  # bytes a second, until a write has been large enough to time
_ENOUGH_TO_TIME = 2**24  # bytes whose writing takes longer than the latency of a disk
# For each file whose script is being run again: the latest call's result, the next call, and the file's identity.
_REPEATED: dict[pathlib.Path, tuple[RunState, dict[str, Any], str]] = {}


class Schedule:
    """When to write. It foresees the cost of the next write, since the draws grow meanwhile."""

    def __init__(self, now: float) -> None:
        self.since = now
        self.soonest = FIRST
        self.cost = 0.0
        self.size: int | None = None

    def is_due(self, now: float, size: int) -> bool:
        cost = self.cost
        if self.size is not None:
            seconds_per_byte = self.cost / self.size if self.size >= _ENOUGH_TO_TIME else 1 / _GUESSED_SPEED
            cost += (size - self.size) * seconds_per_byte
        return now - self.since >= min(max(self.soonest, cost / SHARE), max(LATEST, 10 * self.cost))

    def wrote(self, began: float, now: float, size: int) -> None:
        self.since = now
        self.soonest = SOONEST
        self.cost = now - began
        self.size = size


class Checkpoint:
    """One call's use of a file. Use it while `locked`, which keeps every other call out.

    A script may take one file through several calls: `sample`, say, and then `resume`. The file holds the last
    one's result, and lists the others under "earlier". When the script is run again, those must give what they
    gave before and leave the file alone. So the first call's result is kept in a second file, and any
    `resume` between the two is computed again. What a later `resume` replaces is kept in a third file.

    Attributes
    ----------
    asked : dict
        As JSON values, every argument but the target that decides the result.
    call : dict
        What the file says of the call: `asked`, a random "id" and any "earlier" calls.
    destination : Path or None
        Where this call writes.
    """

    def __init__(self, path: Path, call: dict[str, Any]) -> None:
        self.shown = repr(check_path("checkpoint", path))
        self.path = archive.check_writable("checkpoint", path)
        self.destination: pathlib.Path | None = self.path
        self.asked = {name: value for name, value in call.items() if name not in ("earlier", "version")}
        self.call = {"id": uuid.uuid4().hex} | call
        self.schedule = Schedule(time.monotonic())
        self.holds: tuple[Any, ...] = ()
        self.successor: tuple[dict[str, Any], str] | None = None  # the next call in the file, and the file's identity

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path, self.shown)

    def is_due(self, state: RunState) -> bool:
        return self.schedule.is_due(time.monotonic(), _size(state))

    def write(self, state: RunState) -> None:
        """Mark the state as this call's, and save it unless the file has got as far."""
        state.source.call = self.call
        began = time.monotonic()
        if self.successor is not None:
            _REPEATED[self.path] = state, *self.successor
        if self.destination is not None and _progress(state) != self.holds:
            to_record(state).write(self.destination)
            self.holds = _progress(state)
        self.schedule.wrote(began, time.monotonic(), _size(state))

    def write_last(self, state: RunState, stop: BaseException, *, failed: bool) -> None:
        """Save as `stop` ends the run, unless it is a write that has just `failed`. Nothing here may hide `stop`."""
        note = f"checkpoint {self.shown} could not be brought up to date; any earlier one there is whole."
        if failed:
            stop.add_note(note)
            return
        try:
            self.write(state)
        except Exception as error:
            stop.add_note(f"{note} ({error!r})")

    def pick_up(self, target: Target, replaces: RunState | None = None) -> RunState | None:
        """This call's work so far. A file from any other call is refused, unless it only holds `replaces`."""
        _REPEATED.pop(self.path, None)
        found = _read(self.path)
        if found is None:
            return None
        stored = found.source.call or {}
        calls = [*stored.get("earlier", []), stored]
        place = next((index for index, call in enumerate(calls) if self._first_difference(call) is None), None)
        if place is None:
            if replaces is None or identity(found) != identity(replaces):
                raise self._refusal(stored, self._first_difference(stored) or "")
            is_first = len(calls) == 1 or not self._first_path().exists()
            to_record(found).write(self._first_path() if is_first else self._beside("before-last-resume"))
            self.call["earlier"] = [{key: call[key] for key in call if key != "earlier"} for call in calls]
            return None
        if difference := found.source.difference(target):
            raise ValueError(
                f"checkpoint {self.shown} is from another target: {difference}. Pass the same target, or another path."
            )
        if calls[place] is not stored:
            self.successor = calls[place + 1], identity(found)
            self.destination = self._first_path() if place == 0 else None
            found = _read(self.destination) if self.destination else None
        is_ambiguous = self._is_ambiguous(calls[place])
        self.call = calls[place]
        if found is None or found.source.call != self.call:
            return None
        if is_ambiguous:
            self._check_satisfied(found)
        self.holds = _progress(found)
        return found

    def _beside(self, suffix: str) -> pathlib.Path:
        return self.path.with_name(f"{self.path.name}.{suffix}")

    def _first_path(self) -> pathlib.Path:
        return self._beside("before-resume")

    def _first_difference(self, call: dict[str, Any]) -> str | None:
        asked = _as_first_written(self.asked, call) if self._is_ambiguous(call) else self.asked
        return next((name for name, value in asked.items() if call.get(name, ...) != value), None)

    def _is_ambiguous(self, call: dict[str, Any]) -> bool:
        """Up to version 0.2.0, a call of `sample` was written with stand-ins for its defaults."""
        is_sample = call.get("function") == self.asked["function"] == "sample"
        return is_sample and "version" in self.call and "version" not in call

    def _check_satisfied(self, found: RunState) -> None:
        """Where a file's call is ambiguous, its fit shows which of the calls it can have come from."""
        is_subsampled = found.tuning is not None and found.tuning.subsampled
        chosen = self.asked["sampler"]
        if chosen is not None and (chosen["name"] != saved_fields(found.sampler)["name"] or is_subsampled):
            raise self._refusal({"sampler": None}, "sampler")
        # Version 0.1.0, which had no restarts, asked by default for more than a fit of fixed length does today.
        is_from_first_release = found.goal.ess > self.asked["ess"] and not found.goal.restarts
        if found.goal.ess != self.asked["ess"] and not is_from_first_release:
            raise self._refusal({"ess": found.goal.ess}, "ess")

    def _refusal(self, stored: dict[str, Any], odd: str) -> ValueError:
        found = "another run" if odd in ("id", "result") or odd not in stored else f"a call with another {odd}"
        if isinstance(stored.get(odd), int | str) and odd in ("function", "steps", "chains", "draws", "ess"):
            found += f" ({stored[odd]}, not {self.asked[odd]})"
        return ValueError(
            f"checkpoint {self.shown} holds the result of {found}, and was left as it is. Repeat that call, go on "
            "from it with resume(target, load(path), ...), or pass another path."
        )


def _as_first_written(asked: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `sample` with those stand-ins: `Hamiltonian()`, and 4,000 for the 400 of a fixed length."""
    is_default = asked["draws"] is not None and asked["ess"] == 400 and call.get("ess") == 4000
    sampler = asked["sampler"] or {"name": "Hamiltonian", "step_size": None, "leaps": None}
    return asked | {"sampler": sampler, "ess": 4000 if is_default else asked["ess"]}


def as_first_loaded(path: Path, state: RunState, **further: int | None) -> RunState:
    """What `load(path)` gave at this point of a script's first run, if this `resume` repeats one of that run's.

    The file has since been taken `further`, and going on from its end would add those draws a second time.
    """
    repeated = _REPEATED.get(pathlib.Path(os.path.realpath(check_path("checkpoint", path))))
    if repeated is None:
        return state
    before, next_call, in_file = repeated
    return before if further.items() <= next_call.items() and identity(state) == in_file else state


def _read(path: pathlib.Path) -> RunState | None:
    if not path.exists() or not os.path.getsize(path):
        return None
    with reading(path) as record:
        return from_record(record)


def describe_call(
    function: str,
    sampler: Sampler | None,
    start: Gaussian | Array | None,
    tuning: Tuning | None,
    rng: Seed,
    generator: np.random.Generator,
    **counts: Any,
) -> dict[str, Any]:
    """The `call` of a `Checkpoint`. `generator` is made from `rng`, and must not have been used yet."""
    call = {"version": 2, "function": function, "sampler": sampler and saved_fields(sampler), **counts}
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
    return state.goal.restarts, state.chains.step, state.shortfall, state.names, state.variables


def _digest(*arrays: NDArray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
