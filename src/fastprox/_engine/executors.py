"""Advance chains on an executor: a shard of neighbouring chains per task, and the target sent to each worker once.

An adapter holds an executor and one payload. Its `map` runs `function(content, *task)` for each task, and returns the
results in order; none may be None. Ctrl-C or an error cancels the tasks that have not begun. A job should be split
into `task_count()` tasks of about `task_seconds` each.
"""

import itertools
import math
import os
import pickle
import sys
import time
import uuid
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine, Recording
from fastprox._native.batches import one_batch_shape
from fastprox._native.threads import awaited, serial_blas
from fastprox._validation.checks import Array

_TASK_SECONDS = 1.0  # a task this long hides a round trip, and is little work to lose
_WORKER_WAIT = 5.0  # seconds without any Dask worker before the user is told

# This process's payloads, by key. A pool's worker holds on to its latest two between tasks.
_known: "weakref.WeakValueDictionary[str, Payload]" = weakref.WeakValueDictionary()
_recent: "deque[Payload]" = deque(maxlen=2)


class Payload:
    """An object that each process builds once. `build` is a function, or its pickle if it came from another process."""

    def __init__(self, build: Callable[[], Any] | bytes) -> None:
        self.build = build

    @cached_property
    def content(self) -> Any:
        """`build` is unpickled only here, inside a task, where a failure is reported and does not kill the worker."""
        with _explain_pickling_errors():
            build = pickle.loads(self.build) if isinstance(self.build, bytes) else self.build
        return build()

    def __reduce__(self) -> tuple[Any, ...]:
        return Payload, (self.build if isinstance(self.build, bytes) else _pickled(self.build),)

    def __sizeof__(self) -> int:
        return 2 * sys.getsizeof(self.build)  # Dask weighs transfers and memory by this


def _pickled(build: Callable[[], Any]) -> bytes:
    import cloudpickle

    with _explain_pickling_errors():
        try:
            # Functions go by value, since the workers of loky and Dask cannot import those of a script or a notebook.
            return cloudpickle.dumps(build)
        except Exception:
            # A function that uses a global such as a lock can still go by name: the standard pools import it afresh.
            return pickle.dumps(build)


@contextmanager
def _explain_pickling_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pickling runs the objects' own code, which may raise anything
        raise TypeError(
            f"target or oracle cannot be sent to the executor's workers, since it does not pickle ({error}). Define "
            "its functions at the top level of a module that the workers can import, or use threads=, not executor=."
        ) from error


def check_executor(executor: Any) -> Any:
    distributed = sys.modules.get("distributed")  # whoever has a client has imported it
    if executor is None or isinstance(executor, Executor) or (distributed and isinstance(executor, distributed.Client)):
        return executor
    raise TypeError(f"executor is {executor!r:.60}; pass a concurrent.futures.Executor or a distributed.Client.")


class _PoolAdapter:
    """Tasks carry the payload the first time, and later only its key, unless a worker turns out to lack it."""

    def __init__(self, executor: Executor, build: Callable[[], Any]) -> None:
        self.executor = executor
        self.task_seconds = _TASK_SECONDS
        self.payload = Payload(build)
        self.key = uuid.uuid4().hex
        self.sent = False
        _known[self.key] = self.payload

    def task_count(self) -> int:
        # An Executor does not publish its number of workers, but the standard pools and loky all keep this attribute.
        return getattr(self.executor, "_max_workers", None) or os.cpu_count() or 1

    def map(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        futures = []
        try:
            for task in tasks:
                payload = None if self.sent else self.payload
                futures.append(self.executor.submit(_run_by_key, self.key, payload, function, *task))
            for index, task in enumerate(tasks):
                if awaited(futures[index]) is None:
                    futures[index] = self.executor.submit(_run_by_key, self.key, self.payload, function, *task)
            self.sent = True
            return list(map(awaited, futures))
        finally:
            for future in futures:
                future.cancel()


def _run_by_key(key: str, sent: Payload | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """The task's result, or None if this worker lacks the payload."""
    payload = _known.get(key)
    if payload is None and sent is not None:
        payload = _known[key] = sent
        _recent.append(payload)
    return None if payload is None else _run(payload, function, *arguments)


class _DaskAdapter:
    """The payload is the result of a task, which unlike scattered data is made again if its workers die."""

    def __init__(self, client: Any, build: Callable[[], Any]) -> None:
        self.client = client
        self.workers: list[str] = []  # each worker's address, once for each of its threads
        self.adaptive: Any = getattr(client.cluster, "_adaptive", None)  # Dask has no public way to ask
        self.task_seconds = max(_TASK_SECONDS, self.adaptive.target_duration if self.adaptive else 0)
        self.payload = client.submit(Payload, _pickled(build), key=f"fastprox-target-{uuid.uuid4().hex}")

    def task_count(self) -> int:
        self.workers = [worker for worker, threads in self.client.nthreads().items() for _ in range(threads)]
        return max(len(self.workers), 1)

    def map(self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        futures = []
        demand = self._demand(len(tasks))
        try:
            for index, task in enumerate(tasks):
                # Without a hint, every task would queue at the one worker that holds the payload.
                worker = self.workers[index % len(self.workers)] if self.workers else None
                hint = {"workers": [worker], "allow_other_workers": True} if worker else {}
                key = f"fastprox-shard-{uuid.uuid4().hex}"
                futures.append(self.client.submit(_run, self.payload, function, *task, key=key, **hint))
            if not self.workers:
                self._warn_unless_a_worker_comes()
            return self.client.gather(futures)
        finally:
            for future in futures + demand:
                future.release()  # Dask drops a task that nobody waits for

    def _demand(self, tasks: int) -> list[Any]:
        """Placeholder tasks that never run, and make an adaptive cluster ask for twice the threads that are busy.

        A cluster asks for enough to finish the waiting tasks in its `target_duration`. Our tasks come one job at a
        time, so it would see little work, and call off the workers still in a batch queue as each job ends.
        """
        if self.adaptive is None or tasks < len(self.workers):  # more workers would have no chains to run
            return []
        from dask import config, utils

        assumed_seconds = utils.parse_timedelta(config.get("distributed.scheduler.unknown-task-duration"))
        count = math.ceil(2 * tasks * self.adaptive.target_duration / assumed_seconds)
        return self.client.map(int, range(count), key="fastprox-demand", pure=False, resources={"fastprox-demand": 1})

    def _warn_unless_a_worker_comes(self) -> None:
        """A batch queue may still deliver one, so the run goes on waiting."""
        try:
            self.client.wait_for_workers(1, timeout=_WORKER_WAIT)
        except TimeoutError:
            message = "executor is a Dask cluster with no workers; waiting for one. Scale it up, or leave executor out."
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _run(payload: Payload, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(payload.content, *arguments)


def adapt_executor(executor: Any, build: Callable[[], Any]) -> _PoolAdapter | _DaskAdapter:
    return _PoolAdapter(executor, build) if isinstance(executor, Executor) else _DaskAdapter(executor, build)


class Shards:
    """Advances chains on the workers, each of which has its own copy of an `Engine`. The bits are that engine's.

    Attributes
    ----------
    grain : int or None
        Shards are multiples of this many chains, or pairs. None keeps all the chains together.
    serial : bool
        Hold BLAS to one thread, so that a user's function does not start a pool in every worker.
    """

    def __init__(self, adapter: _PoolAdapter | _DaskAdapter, grain: int | None, serial: bool) -> None:
        self.adapter = adapter
        self.grain = grain
        self.serial = serial
        self.worked = 0.0

    def clock(self) -> float:
        """Seconds that the slowest shards have worked. Time in transit is left out: shorter jobs would not save it."""
        return self.worked

    def advance(self, chains: Chains, steps: int, recording: Recording | None = None) -> Chains:
        part = recording and recording.between(chains.step, chains.step + steps)
        outputs = (None, None) if part is None else (part.draws, part.trace)
        # The workers fill arrays of their own, so only the shapes are sent.
        shapes = [None if output is None else output.shape[1:] for output in outputs]
        schedule = part and replace(part, draws=None, trace=None)
        shards = self._split(chains)
        tasks = [(chains.take(shard), steps, schedule, shapes, self.serial) for shard in shards]
        with serial_blas() if self.serial else nullcontext():  # a thread pool's workers share this process's limit
            advanced, filled, seconds = zip(*self.adapter.map(_advance_shard, tasks), strict=True)
        for shard, arrays in zip(shards, filled, strict=True):
            for output, array in zip(outputs, arrays, strict=True):
                if output is not None:
                    output[shard] = array
        self.worked += max(seconds)
        return chains.joined(advanced)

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
