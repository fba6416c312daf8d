"""Threads: how many run, where they are started, and keeping BLAS's own out of their way."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ContextDecorator, contextmanager
from contextvars import ContextVar, copy_context
from importlib.machinery import PathFinder
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from fastprox._native.cpu import has_openmp
from fastprox._validation import checks

MOST_THREADS = 1024
# Ctrl-C does not end an untimed wait on Windows, or once Polars has set its handler, so waits last only this long.
_SIGNAL_SECONDS = 0.05
Item = TypeVar("Item")
Result = TypeVar("Result")
_of_this_call: ContextVar[int | None] = ContextVar("threads", default=None)


@functools.cache
def _usable_cores() -> int:
    from joblib import cpu_count  # knows affinity masks and container quotas

    return cpu_count()


def thread_count(threads: int | None) -> int:
    """`threads`, else those of the call under way, else OMP_NUM_THREADS, else the usable cores."""
    threads = _of_this_call.get() if threads is None else threads
    if threads is not None:
        threads = checks.count("threads", threads)
        if threads > MOST_THREADS:
            raise ValueError(f"threads is {threads}; pass at most {MOST_THREADS}.")
    if not has_openmp():
        return 1
    if threads is not None:
        return threads
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(max(int(asked), 1), MOST_THREADS) if asked.isdecimal() else _usable_cores()


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Make this the default number of threads meanwhile, for set-up code that is not passed one."""
    token = _of_this_call.set(threads)
    try:
        yield
    finally:
        _of_this_call.reset(token)


def awaited(future: Any) -> Any:
    """A future's result. Ctrl-C ends the wait."""
    from concurrent.futures import wait

    while not future.done():
        wait([future], _SIGNAL_SECONDS)
    return future.result()


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None, stop: threading.Event | None = None
) -> list[Result]:
    """`function` of each item, in order. It gains from threads only while it releases the GIL.

    An error or Ctrl-C waits for the calls that have begun. It first sets `stop`, so that long ones can return early.
    """
    items = list(items)
    with serial_blas():
        threads = thread_count(threads) if len(items) > 1 else 1
        if threads == 1:
            return [function(item) for item in items]
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as pool:
            context = copy_context()  # the workers must see the caller's `np.errstate`
            try:
                futures = [pool.submit(context.copy().run, function, item) for item in items]
                return list(map(awaited, futures))
            finally:
                if stop is not None:
                    stop.set()
                pool.shutdown(cancel_futures=True)


class _Launcher:
    """A background thread that opens the OpenMP regions of one calling thread, and ends with it.

    GNU OpenMP keeps a pool for each thread that opens a region. In a forked child the pool's threads
    are gone, so a region opened by the thread that forked never ends, whichever library made the
    pool. A thread of our own has no such past. It also does the waiting at OpenMP's barriers, which
    spin for a whole time slice whenever another program holds a core.
    """

    def __init__(self) -> None:
        self.process = os.getpid()
        self.tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, args=(self.tasks,), name="fastprox", daemon=True).start()

    def __del__(self) -> None:
        self.tasks.put(None)

    @staticmethod
    def _serve(tasks: "SimpleQueue[Callable[[], None] | None]") -> None:
        while task := tasks.get():
            task()


_per_thread = threading.local()


def launch(task: Callable[[], None]) -> None:
    """Start `task` in the background, without waiting. The caller must be able to finish the work alone."""
    launcher = getattr(_per_thread, "launcher", None)
    if launcher is None or launcher.process != os.getpid():
        try:
            launcher = _per_thread.launcher = _Launcher()
        except RuntimeError:  # the system has no more threads to give
            return
    launcher.tasks.put(task)


@functools.cache
def _load_scipy_blas() -> Any:
    """Load SciPy's own copy of BLAS now, so that a later `import scipy.linalg` finds it already limited.

    Loading the one library takes a tenth of the time of that import.
    """
    import scipy

    spec = PathFinder.find_spec("cython_blas", [os.path.join(scipy.__path__[0], "linalg")])
    return spec and ctypes.CDLL(spec.origin)


@functools.lru_cache(maxsize=1)
def _blas_libraries(modules_imported: int) -> ThreadpoolController:
    """A controller sees only the libraries loaded before it, so it is made again after any import."""
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas(ContextDecorator):
    """Holds BLAS to one thread. The limit is global, so overlapping users share it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limited: list[tuple[Any, int]] = []  # each library that had several threads, and how many

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                _load_scipy_blas()
                for library in _blas_libraries(len(sys.modules)).lib_controllers:
                    if (threads := library.get_num_threads()) not in (1, None):
                        self.limited.append((library, threads))
                        library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.users -= 1
            while self.users == 0 and self.limited:
                library, threads = self.limited.pop()
                library.set_num_threads(threads)


_LIMIT = _SerialBlas()


def serial_blas() -> _SerialBlas:
    """Set-up runs under this: BLAS's bits depend on its thread count, and its idle threads spin on our cores."""
    return _LIMIT
