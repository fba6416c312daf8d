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
from fastprox._load import load
from fastprox._results import Fit, Run
from fastprox._storage import archive as _archive
from fastprox._storage.format import sampler_fields, tuning_fields
from fastprox._storage.record import Path, check_path
from fastprox._validation.checks import Array, Seed
from fastprox.samplers import Sampler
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

    def write(self, result: Run | Fit) -> None:
        """Mark the result as this call's, and save it unless the file has got as far."""
        result._source.call = self.call
        if _progress(result) != self.holds:
            result.save(self.path)
            self.holds = _progress(result)

    def pick_up(self, target: Target, replaces: Run | Fit | None = None) -> Run | Fit | None:
        """This call's work so far. A file from any other call is refused, unless it only holds `replaces`."""
        if not self.path.exists() or not os.path.getsize(self.path):
            return None
        earlier = load(self.path)
        stored = earlier._source.call or {}
        odd = next((name for name, value in self.asked.items() if stored.get(name, ...) != value), None)
        if odd is None:
            if difference := earlier._source.difference(target):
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
    call = {"function": function, "sampler": sampler_fields(sampler), **counts}
    call |= {"start": None, "tuning": None, "rng": None}
    if start is not None:
        call["start"] = _digest(start.mean, start._root) if isinstance(start, Gaussian) else _digest(start)
    if isinstance(tuning, Tuning):
        plain, arrays = tuning_fields(tuning)
        call["tuning"] = plain | {name: None if array is None else _digest(array) for name, array in arrays.items()}
    if rng is not None:
        call["rng"] = _digest(copy.deepcopy(generator).bit_generator.random_raw(4))
    return call


def identity(result: Run | Fit) -> str:
    """Equal for results whose chains are in the same state."""
    return _digest(result._chains.positions, result._chains.streams)


def _progress(result: Run | Fit) -> tuple[Any, ...]:
    return result._chains.step, result._shortfall if isinstance(result, Fit) else None


def _digest(*arrays: NDArray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
