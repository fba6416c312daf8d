"""Runs live among signals, forks, other threads and other thread pools."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import portable
import pytest
from specimens import TARGETS, regression
from threadpoolctl import ThreadpoolController

import fastprox as fp
from fastprox._engine import pacing
from fastprox._engine.chains import Chains
from fastprox._inference.plan import make_plan
from fastprox._native import threads
from fastprox._native.cpu import has_openmp
from fastprox.targets.prepared import prepare

gnu_openmp = pytest.mark.skipif(
    not any("libgomp.so" in pool.filepath for pool in ThreadpoolController().lib_controllers), reason="needs GNU OpenMP"
)


def threaded_run(_=None):
    return fp.evolve(TARGETS["logistic"], fp.MALA(), steps=100, chains=256, threads=2, rng=0).positions


def interrupted(target, sampler, **options):
    """The KeyboardInterrupt of a run that would take hours, and how long after the signal it came."""
    sent = []  # the timer's thread may itself wait long for the GIL, as a key press would not
    timer = threading.Timer(0.3, lambda: (sent.append(time.monotonic()), signal.raise_signal(signal.SIGINT)))
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt) as caught:
            fp.evolve(target, sampler, steps=10**10, chains=64, threads=2, rng=0, progress=False, **options)
        return caught.value, time.monotonic() - sent[0]
    finally:
        timer.cancel()


@pytest.mark.parametrize(
    ("target", "sampler"),
    [
        (TARGETS["logistic"], fp.Hamiltonian(0.01, leaps=10**9)),
        (TARGETS["product"], fp.Langevin(1e5)),
        (fp.Potential(lambda x: x @ x, lambda x: 2 * x, dim=2), fp.MALA(0.1)),
    ],
    ids=["one endless path", "one endless step", "python callable"],
)
def test_ctrl_c_stops_a_run_even_inside_a_step(target, sampler):
    before = threaded_run()
    assert interrupted(target, sampler, start=[0, 0])[1] < 2
    np.testing.assert_array_equal(threaded_run(), before)


def test_ctrl_c_carries_the_steps_finished():
    target, sampler = TARGETS["gaussian"], fp.LMC(0.1)
    run = interrupted(target, sampler)[0].result
    again = fp.evolve(target, sampler, steps=run.steps, chains=1, rng=0)
    np.testing.assert_array_equal(run.positions[:1], again.positions)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this platform does not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_finishes_after_a_threaded_run():
    expected = threaded_run()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=lambda: sender.send(threaded_run()), daemon=True)
    worker.start()
    try:
        assert receiver.poll(30)
        np.testing.assert_array_equal(receiver.recv(), expected)
    finally:
        worker.kill()
        worker.join()


def test_jobs_have_the_same_bits_whether_the_other_threads_are_awake_or_asleep():
    plan = make_plan(prepare(TARGETS["logistic"]), fp.Hamiltonian(0.1, leaps=20))
    rng = np.random.default_rng(0)
    chains = Chains.begin(np.zeros((256, plan.frame.form.dim)), rng)
    expected = plan.engine(1).advance(chains, 300).positions
    engines = [plan.engine(threads) for threads in (2, 3, 5)]
    for pause in rng.choice([0, 0, 4e-4, 5e-4, 2e-3], 300):
        chains = engines[rng.integers(3)].advance(chains, 1)
        time.sleep(pause)
    np.testing.assert_array_equal(chains.positions, expected)


@gnu_openmp
def test_the_other_threads_keep_no_data_and_come_to_rest_after_a_run():
    target = fp.GLM(
        np.random.default_rng(0).normal(size=(500, 3)), np.arange(500) % 2, family="logistic", prior_scale=1
    )
    design = weakref.ref(target.form.smooth.design.array)
    fp.evolve(target, fp.MALA(0.01), steps=100, chains=256, threads=2, rng=0)
    del target
    gc.collect()
    assert design() is None
    clock = time.pthread_getcpuclockid(next(each.ident for each in threading.enumerate() if each.name == "fastprox"))
    time.sleep(0.2)
    before = time.clock_gettime(clock)
    time.sleep(0.2)
    assert time.clock_gettime(clock) - before < 0.01


def test_python_threads_may_share_a_target():
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(threaded_run, range(6))), [threaded_run()] * 6)


def test_blas_settings_are_kept_and_change_no_bit():
    blas, ends = ThreadpoolController().select(user_api="blas"), []
    for limit in (1, 2):
        with blas.limit(limits=limit):
            before = blas.info()
            target, tuning = regression("logistic", rows=600, dim=120), fp.Tuning(scale=np.tri(120) / 50)
            ends.append(fp.evolve(target, fp.MALA(), steps=3, chains=4, tuning=tuning, threads=4, rng=0).positions)
            assert blas.info() == before
    np.testing.assert_array_equal(*ends)


@pytest.mark.skipif(not has_openmp(), reason="this build has one thread")
def test_the_default_threads_follow_the_environment_then_the_usable_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert (threads.thread_count(None), threads.thread_count(5)) == (3, 5)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib applies it where it applies a container's quota
    monkeypatch.setattr(threads, "_usable_cores", threads._usable_cores.__wrapped__)
    assert threads.thread_count(None) == 1


def printed_by(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


@gnu_openmp
def test_importing_leaves_openmp_as_other_libraries_expect_it(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    scripts = "import fastprox", "import ctypes; ctypes.CDLL('libgomp.so.1')"
    ours, default = (printed_by(script, OMP_DISPLAY_ENV="verbose")[1] for script in scripts)
    assert "GOMP_SPINCOUNT" in default and ours == default


@gnu_openmp
def test_a_forked_child_has_threads_though_its_parent_used_openmp_and_never_imported_us():
    script = """
import ctypes, os, signal
gomp = ctypes.CDLL("libgomp.so.1")
gomp.GOMP_parallel(ctypes.CDLL(None).sched_yield, None, 3, 0)
if os.fork() == 0:
    signal.alarm(60)
    import fastprox as fp, psutil
    before = psutil.Process().num_threads()
    fp.evolve(fp.Gaussian([0, 0], 1), fp.MALA(0.5), steps=20_000, chains=256, threads=3)
    print(psutil.Process().num_threads() - before, flush=True)
    os._exit(0)
os.wait()
"""
    assert printed_by(script, OPENBLAS_NUM_THREADS="1")[0] == "2"


def test_importing_frees_no_large_block_which_would_change_malloc_for_the_whole_process():
    script = """
import tracemalloc, numpy
tracemalloc.start()
import fastprox
kept, peak = tracemalloc.get_traced_memory()
print(peak - kept)
"""
    assert int(printed_by(script)[0]) < 2**22


def test_a_blas_that_is_imported_during_set_up_is_limited_too():
    script = """
from fastprox._native.threads import serial_blas
from threadpoolctl import threadpool_info
with serial_blas():
    import scipy.linalg
    print({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})
"""
    assert printed_by(script, OPENBLAS_NUM_THREADS="2")[0] == "{1}"


def test_a_progress_bar_leaves_the_start_method_open():
    script = """
import multiprocessing, fastprox as fp
fp.evolve(fp.Gaussian([0], 1), fp.MALA(), steps=5, chains=1, progress=True)
multiprocessing.set_start_method("spawn")
"""
    assert "5/5" in printed_by(script)[1]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_run_shows_a_bar_on_a_terminal_but_not_in_a_log(terminal, monkeypatch, capsys):
    monkeypatch.setattr(pacing, "_BAR_DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    threaded_run()
    assert bool(capsys.readouterr().err) == terminal


def test_background_threads_end_with_the_thread_that_they_served():
    before = set(threading.enumerate())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threaded_run).result()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize("chains", [None, 3, 700])
@pytest.mark.parametrize("wrap", [lambda target: target, lambda target: fp.Product(target, 3)], ids=["own", "product"])
def test_one_fit_gives_a_vectorized_function_one_shape_to_compile_for(chains, wrap, tmp_path):
    function = portable.Counted()
    fp.sample(wrap(portable.potential(function, 1)), chains=chains, ess=400, rng=0, checkpoint=tmp_path / "fit.npz")
    assert len(set(function.shapes)) == 1
