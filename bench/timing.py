"""Measuring one contestant at a time."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar, cast

CALLS = 9
Result = TypeVar("Result")


class Timing(NamedTuple, Generic[Result]):
    """The median call, the first (which may compile, import or touch new memory), and the last result."""

    seconds: float
    first: float
    result: Result


def cores() -> int:
    """Return the number of cores that this process may use."""
    from joblib import cpu_count

    return cpu_count()


def timed(action: Callable[[], Result]) -> tuple[float, Result]:
    """Return the seconds that one call takes, and its result."""
    began = time.perf_counter()
    result = action()
    return time.perf_counter() - began, result


def median_of(action: Callable[[], Result], calls: int = CALLS) -> Timing[Result]:
    """Time a first call and then `calls` more. An action that draws random numbers should draw new ones each time."""
    times = []
    for _ in range(1 + calls):
        result = None  # held, it would make each call pay for memory that is new to the process
        seconds, result = timed(action)
        times.append(seconds)
    return Timing(statistics.median(times[1:]), times[0], cast(Result, result))


def isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function in a new process, whose thread pools and memory end with it."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
