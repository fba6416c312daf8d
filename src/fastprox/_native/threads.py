"""One rule for how many threads run, and no pools inside pools."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

from fastprox._native.cpu import has_openmp
from fastprox._validation import checks

MOST_THREADS = 1024
_IMPORTED_BY = os.getpid()


@functools.cache
def _usable_cores() -> int:
    from joblib import cpu_count  # knows affinity masks and container quotas

    return cpu_count()


def thread_count(threads: int | None) -> int:
    """`threads`, else OMP_NUM_THREADS, else the usable cores."""
    if threads is not None:
        threads = checks.count("threads", threads)
        if threads > MOST_THREADS:
            raise ValueError(f"threads is {threads}; pass at most {MOST_THREADS}.")
    # OpenMP's pool does not survive a fork: a child that waited for it would hang.
    if not has_openmp() or os.getpid() != _IMPORTED_BY:
        return 1
    if threads is not None:
        return threads
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(max(int(asked), 1), MOST_THREADS) if asked.isdecimal() else _usable_cores()


class _SerialBlas:
    """The limit is global, so overlapping users share it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock, self.users, self.limit = threading.Lock(), 0, ExitStack()

    @functools.cached_property
    def controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if self.users == 0:
                self.limit.enter_context(self.controller.limit(limits=1, user_api="blas"))
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if self.users == 0:
                    self.limit.close()


# Set-up runs under this: BLAS's bits depend on its thread count, and its idle threads spin on our cores.
serial_blas = _SerialBlas()
