"""Executors, from thread pools to a Dask cluster of worker processes."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import cloudpickle
import numpy as np
import portable
import pytest
from distributed import Client, KilledWorker, LocalCluster
from outcomes import assert_same, short_jobs
from specimens import CHAINS, SMOOTH, regression
from threadpoolctl import threadpool_limits

import fastprox as fp
from fastprox._engine import executors

TARGET = SMOOTH["logistic"]
each_executor = pytest.mark.parametrize("executor", ["threads", "processes", "dask"], indirect=True)
each_remote = pytest.mark.parametrize("executor", ["processes", "dask"], indirect=True)
evolve = partial(fp.evolve, sampler=fp.MALA(0.2), steps=30, chains=70, every=4, start=[0, 0], rng=0)


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def one_process():
    """In a larger pool, which worker takes a task is a matter of timing."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def dask():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def executor(request):
    return request.getfixturevalue(request.param)


class Inline(Executor):
    """Runs each task at once, and remembers what it was given."""

    _max_workers = 2

    def __init__(self):
        self.tasks = []

    def submit(self, function, *arguments):
        self.tasks.append(arguments)
        future = Future()
        future.set_result(function(*arguments))
        return future


def test_every_chain_has_the_same_bits_in_other_processes(processes):
    for target, sampler, tuning in CHAINS.values():
        call = partial(evolve, target, sampler=sampler, tuning=tuning, start=[0.5, 0.5])
        with short_jobs(steps=17):
            sharded = call(executor=processes)
        assert_same(sharded, call())


@each_executor
@pytest.mark.parametrize(
    "options",
    [
        {"chains": 1},
        {"every": None},
        {"keep": "moments"},
        {"target": portable.potential(portable.bowl), "chains": 5},
        {"sampler": fp.Proximal(0.5, oracle=portable.normal_oracle)},
    ],
    ids=["one chain", "no draws", "moments", "own potential", "own oracle"],
)
def test_unusual_runs_have_the_same_bits(executor, options):
    call = partial(evolve, **{"target": TARGET} | options)
    assert_same(call(executor=executor), call())


@each_executor
def test_sample_and_resume_have_the_same_bits(executor):
    for target in (TARGET, regression("logistic", rows=5, dim=12)):
        call = partial(fp.sample, target, chains=50, rng=0)
        assert_same(fp.resume(target, call(ess=1000, executor=executor), ess=8000, executor=executor), call(ess=8000))


@each_executor
def test_mixing_has_the_same_bits(executor):
    call = partial(fp.mixing, TARGET, fp.MALA(), start=[2, 2], chains=75, steps=25, rng=0)
    found, expected = call(executor=executor), call()
    assert expected.upper[-1] < 1
    np.testing.assert_equal([found.lower, found.upper], [expected.lower, expected.upper])


def test_mixing_and_the_burn_in_of_further_chains_use_the_executor():
    fp.mixing(TARGET, fp.MALA(), start=[2, 2], chains=64, steps=3, rng=0, executor=(pool := Inline()))
    assert any(chains.coupled for _, _, _, chains, *_ in pool.tasks)
    fp.sample(TARGET, chains=64, rng=0, executor=(pool := Inline()))
    assert [len(task[3]) for task in pool.tasks[1:] if task[5] is None][:2] == [32, 32]


@pytest.mark.parametrize(("threads", "expected"), [(None, 1), (3, 3)])
def test_a_shard_uses_one_thread_unless_told_otherwise(threads, expected):
    evolve(TARGET, executor=(pool := Inline()), threads=threads)
    assert pool.tasks[0][1].content.threads == min(expected, fp._native.threads.thread_count(expected))


def test_a_users_function_gets_one_blas_thread_in_a_shard(threads):
    with threadpool_limits(2, user_api="blas"), pytest.raises(portable.Refusal) as caught:
        evolve(portable.potential(portable.reports_blas_threads), executor=threads)
    assert caught.value.args == (1,)


@pytest.mark.parametrize("executor", ["one_process", "dask"], indirect=True)
def test_the_target_is_not_sent_with_every_job(executor):
    function = portable.Counted()
    with short_jobs(steps=1):
        evolve(portable.potential(function), executor=executor)
    assert function.pickled == 1


def test_a_worker_that_lacks_the_target_is_sent_it():
    class Forgetful(Inline):
        def submit(self, function, *arguments):
            executors._known.clear()
            return super().submit(function, *arguments)

    with short_jobs():
        assert_same(evolve(TARGET, executor=Forgetful()), evolve(TARGET))


@each_remote
@pytest.mark.parametrize("call", [evolve, fp.sample])
def test_a_target_that_cannot_be_sent_is_refused_before_any_step(executor, call):
    locked, homebound = portable.Counted(), portable.Homebound()
    lock = threading.Lock()
    for counted, function in ((locked, lambda x: lock and locked(x)), (homebound, homebound)):
        with pytest.raises(TypeError, match="cannot be sent to the executor's workers"):
            call(portable.potential(function), executor=executor)
        assert len(counted.shapes) <= 1  # the start's check
    assert_same(evolve(TARGET, executor=executor), evolve(TARGET))


@each_executor
def test_every_executor_takes_a_lambda(executor):
    target = portable.potential(lambda x: ((x * x).sum(-1), 2 * x))
    assert_same(evolve(target, executor=executor), evolve(target))


@each_remote
def test_errors_from_workers_arrive_unchanged(executor):
    with pytest.raises(portable.Refusal) as caught:
        evolve(portable.potential(portable.fails_far_out), sampler=fp.MALA(50), executor=executor)
    assert caught.value.args[0] == "too far" and caught.value.args[1] != os.getpid()
    with pytest.raises(fp.SamplingError, match=r"LMC diverged.*try step_size="):
        evolve(SMOOTH["poisson"], sampler=fp.LMC(3), executor=executor)


def test_ctrl_c_cancels_the_shards_that_have_not_begun():
    class Stalled(Future):
        def done(self):
            raise KeyboardInterrupt

    class Busy(Inline):
        def submit(self, function, *arguments):
            self.tasks.append(Stalled())
            return self.tasks[-1]

    with pytest.raises(KeyboardInterrupt) as caught:
        evolve(TARGET, executor=(pool := Busy()))
    assert [future.cancelled() for future in pool.tasks] == [True, True]
    assert_same(fp.resume(TARGET, caught.value.result), evolve(TARGET))


@pytest.mark.parametrize(
    "stop", [KilledWorker("shard", None, 3), MemoryError(), CancelledError()], ids=["dask", "ram", "cut"]
)
def test_lost_workers_and_lost_memory_carry_the_work_so_far(stop):
    with short_jobs(stop_after=2, stop=stop), pytest.raises(type(stop)) as caught:
        evolve(TARGET)
    assert caught.value.result.steps == 14
    assert_same(fp.resume(TARGET, caught.value.result), evolve(TARGET))


def test_a_users_function_gets_smaller_batches_when_there_are_more_workers():
    class Growing(Inline):
        _max_workers = property(lambda self: 7 if self.tasks else 1)

    function = portable.Counted()
    with short_jobs():
        evolve(portable.potential(function), executor=Growing())
    assert function.shapes[-1] == (10, 2)


def test_slow_travel_does_not_shrink_the_jobs(monkeypatch):
    class Distant(Inline):
        def submit(self, function, *arguments):
            time.sleep(0.03)
            return super().submit(function, *arguments)

    monkeypatch.setattr(executors, "_TASK_SECONDS", 0.02)
    evolve(portable.potential(portable.bowl), chains=1, steps=200, executor=(pool := Distant()))
    assert len(pool.tasks) < 100


def test_something_that_is_no_executor_is_refused():
    with pytest.raises(TypeError, match=r"executor is 4; pass a concurrent\.futures\.Executor"):
        evolve(TARGET, executor=4)


def test_a_function_that_pickles_only_by_name_reaches_a_pool(processes, monkeypatch):
    monkeypatch.setattr(cloudpickle, "dumps", lambda _: pickle.dumps(threading.Lock()))
    assert_same(evolve(TARGET, executor=processes), evolve(TARGET))


@contextmanager
def empty_cluster():
    options = {"processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield cluster, client


def test_an_empty_dask_cluster_is_reported_and_waited_for(monkeypatch):
    with empty_cluster() as (cluster, client):
        said = []
        monkeypatch.setattr(executors, "_WORKER_WAIT", 0.01)
        monkeypatch.setattr(executors, "warnings", mock.Mock(warn=lambda *w, **_: (said.append(w), cluster.scale(1))))
        assert_same(evolve(TARGET, executor=client), evolve(TARGET))
    assert "no workers" in said[0][0]


def test_an_adaptive_dask_cluster_grows(monkeypatch):
    monkeypatch.setattr(executors, "_TASK_SECONDS", 0.01)
    with empty_cluster() as (cluster, client):
        cluster.adapt(minimum=0, maximum=3, interval="50ms", target_duration="300ms", wait_count=100)
        for _ in range(10):
            evolve(portable.potential(portable.slow_bowl), steps=300, executor=client)
            if len(client.nthreads()) == 3:
                break
        assert len(client.nthreads()) == 3


def test_shards_spread_over_the_dask_workers(dask):
    adapter = executors.adapt_executor(dask, int)
    assert adapter.task_count() == 2
    assert len(set(adapter.map(lambda _: os.getpid(), [(), ()]))) == 2


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_ctrl_c_leaves_nothing_on_the_dask_cluster(dask):
    target = portable.potential(portable.slow_bowl)
    timer = threading.Timer(0.7, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt) as caught:
        timer.start()
        evolve(target, steps=10**9, every=None, executor=dask)
    steps = caught.value.result.steps
    assert_same(caught.value.result, evolve(portable.potential(portable.bowl), steps=steps, every=None))
    deadline = time.monotonic() + 30
    while any(dask.processing().values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_killed_dask_worker_costs_no_bit(dask, monkeypatch):
    victim, jobs, advance = min(dask.run(os.getpid).values()), [], executors.Shards.advance

    def killing(self, *arguments):
        if len(jobs) == 2:
            threading.Timer(0.02, os.kill, [victim, signal.SIGKILL]).start()
        jobs.append(None)
        return advance(self, *arguments)

    monkeypatch.setattr(executors.Shards, "advance", killing)
    with short_jobs(steps=50):
        found = evolve(portable.potential(portable.slow_bowl), steps=250, executor=dask)
    assert victim not in dask.run(os.getpid).values()
    assert_same(found, evolve(portable.potential(portable.bowl), steps=250))
