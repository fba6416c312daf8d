"""Send something large to an executor's workers once, for many tasks to use."""

import os
import pickle
import sys
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol

_opened: "weakref.WeakValueDictionary[str, Parcel]" = weakref.WeakValueDictionary()
_received: "deque[Parcel]" = deque(maxlen=2)  # keeps a pool's worker from forgetting between tasks


class Parcel:
    """A recipe that each process follows once. It is pickled only if it leaves this process."""

    def __init__(self, build: Callable[[], Any], dumps: Callable[[Any], bytes] = pickle.dumps) -> None:
        self.key, self.build, self.dumps = uuid.uuid4().hex, build, dumps

    @cached_property
    def content(self) -> Any:
        return self.build()

    def __reduce__(self) -> tuple[Any, ...]:
        with _refusing():
            return _Sealed, (self.key, self.dumps(self.build))


class _Sealed(Parcel):
    """Unpickled inside a task, where a failure is an error to report and not a dead worker."""

    def __init__(self, key: str, payload: bytes) -> None:
        self.key, self.payload = key, payload

    @cached_property
    def content(self) -> Any:
        with _refusing():
            build = pickle.loads(self.payload)
        return build()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sealed, (self.key, self.payload)

    def __sizeof__(self) -> int:
        return 2 * len(self.payload)  # Dask weighs transfers and memory by this


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pickling runs the objects' own code, which may raise anything
        raise TypeError(
            f"target or oracle cannot be sent to the executor's workers, since it does not pickle ({error}). Define "
            "its functions at the top level of a module that the workers can import, or use threads=, not executor=."
        ) from error


class Courier(Protocol):
    """An executor with one parcel. A task is `function(content, *arguments)`, and does not return None."""

    def slots(self) -> int:
        """How many tasks can run at once."""

    def map(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The results in order. Ctrl-C or an error cancels the tasks that have not begun."""


def check_executor(executor: Any) -> Any:
    distributed = sys.modules.get("distributed")  # whoever has a client has imported it
    if executor is None or isinstance(executor, Executor) or (distributed and isinstance(executor, distributed.Client)):
        return executor
    raise TypeError(f"executor is {executor!r:.60}; pass a concurrent.futures.Executor or a distributed.Client.")


def courier(executor: Any, build: Callable[[], Any]) -> Courier:
    return _PoolCourier(executor, build) if isinstance(executor, Executor) else _DaskCourier(executor, build)


class _PoolCourier:
    """Tasks carry the parcel the first time, and later only its key, unless a worker turns out to lack it."""

    def __init__(self, executor: Executor, build: Callable[[], Any]) -> None:
        self.executor, self.parcel, self.sent = executor, Parcel(build), False
        _opened[self.parcel.key] = self.parcel

    def slots(self) -> int:
        # The interface has no public size; the standard pools and loky all keep this attribute.
        return getattr(self.executor, "_max_workers", None) or os.cpu_count() or 1

    def map(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        futures = []
        try:
            for task in tasks:
                enclosed = None if self.sent else self.parcel
                futures.append(self.executor.submit(_run_by_key, self.parcel.key, enclosed, function, *task))
            for index, task in enumerate(tasks):
                if futures[index].result() is None:
                    futures[index] = self.executor.submit(_run_by_key, self.parcel.key, self.parcel, function, *task)
            self.sent = True
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()


def _run_by_key(key: str, enclosed: Parcel | None, function: Callable[..., Any], *arguments: Any) -> Any:
    parcel = _opened.get(key)
    if parcel is None and enclosed is not None:
        parcel = _opened[key] = enclosed
        _received.append(parcel)
    return None if parcel is None else _run(parcel, function, *arguments)


class _DaskCourier:
    """The parcel is the result of a task, which unlike scattered data is made again if its workers die."""

    def __init__(self, client: Any, build: Callable[[], Any]) -> None:
        import cloudpickle

        self.places: list[list[str]] = []
        seal, arguments = Parcel(build, cloudpickle.dumps).__reduce__()
        self.client, self.parcel = client, client.submit(seal, *arguments, key=f"fastprox-target-{arguments[0]}")

    def slots(self) -> int:
        self.places = [[worker] for worker, threads in self.client.nthreads().items() for _ in range(threads)]
        return len(self.places) or 1

    def map(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        futures = []
        try:
            for index, task in enumerate(tasks):
                # Without a hint, every task would queue at the one worker that holds the parcel.
                hint = {"workers": self.places[index], "allow_other_workers": True} if index < len(self.places) else {}
                key = f"fastprox-shard-{uuid.uuid4().hex}"
                futures.append(self.client.submit(_run, self.parcel, function, *task, key=key, **hint))
            return self.client.gather(futures)
        finally:
            for future in futures:
                future.release()  # Dask drops a task that nobody waits for


def _run(parcel: Parcel, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(parcel.content, *arguments)
