"""The one way in which every benchmark is timed.

A contestant runs in a process of its own, on all cores. It makes a first call, which may compile, and then the same
number of calls as every other, each with a new seed. Its time is their median, by the clock.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar, cast

CALLS = 5
Result = TypeVar("Result")


class Timing(NamedTuple, Generic[Result]):
    """The median call's time, and the last call's result."""

    seconds: float
    result: Result


def cores() -> int:
    """Return the number of cores that this process may use."""
    from joblib import cpu_count

    return cpu_count()


def timed(action: Callable[[], Result]) -> Timing[Result]:
    """Time one call."""
    began = time.perf_counter()
    result = action()
    return Timing(time.perf_counter() - began, result)


def median_of(action: Callable[[], Result], calls: int, look: Callable[[Result], Any] | None = None) -> Timing[Result]:
    """Make a first call and time `calls` more, whose results `look` sees off the clock.

    An action that draws random numbers must draw new ones each time.
    """
    action()
    times = []
    result = None
    for _ in range(calls):
        result = None  # If the last result were still held, this call would pay for memory that is new to the process.
        seconds, result = timed(action)
        times.append(seconds)
        if look is not None:
            look(result)
    return Timing(statistics.median(times), cast(Result, result))


def isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function in a new process, whose thread pools and memory end with it."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
