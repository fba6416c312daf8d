import errno
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import portable
import pytest
from outcomes import assert_same, interrupted, short_jobs
from specimens import SMOOTH

import fastprox as fp
from fastprox._engine.chains import DIVERGENCES
from fastprox._inference import sample as _sample
from fastprox._storage import archive as _archive
from fastprox._storage import checkpoint as _checkpoint
from fastprox._storage import lock as _lock
from fastprox._storage.checkpoint import Schedule

TARGET = SMOOTH["logistic"]
CALLS = {
    "evolve": partial(fp.evolve, target=TARGET, sampler=fp.MALA(), steps=60, chains=9, every=2, start=[0, 0], rng=0),
    "sample": partial(fp.sample, target=TARGET, ess=500, rng=0),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.npz"


@pytest.fixture
def after_every_job(monkeypatch):
    monkeypatch.setattr(Schedule, "is_due", lambda *arguments: True)


@each_call
def test_the_last_checkpoint_is_the_result(call, path):
    assert_same(call(checkpoint=path), call())
    assert_same(fp.load(path), call())
    assert list(path.parent.iterdir()) == [path]


@each_call
def test_ctrl_c_writes_a_checkpoint_that_the_same_call_picks_up(call, path, monkeypatch):
    whole, first = call(), interrupted(partial(call, checkpoint=path), jobs=2)
    assert_same(fp.load(path), first)
    monkeypatch.setattr(_sample, "warm_up", None)
    second = interrupted(partial(call, checkpoint=path), jobs=2)
    assert second.draws.shape[1] > first.draws.shape[1] > 0
    assert_same(call(checkpoint=path, threads=1), whole)
    monkeypatch.setattr(_archive, "write", None)
    with short_jobs(stop_after=0, stop=AssertionError("a finished call ran again")):
        assert_same(call(checkpoint=path), whole)


@each_call
def test_a_call_without_a_seed_picks_up_too(call, path):
    part = interrupted(partial(call, rng=None, checkpoint=path), jobs=2)
    assert_same(call(rng=None, checkpoint=path), fp.resume(TARGET, part))


@each_call
def test_picking_up_leaves_a_shared_generator_where_a_whole_run_would(call, path):
    first, second = np.random.default_rng(5), np.random.default_rng(5)
    for generator in (first, second):
        call(rng=generator, start=fp.Gaussian([0, 0]), checkpoint=path)
    assert first.random() == second.random() != np.random.default_rng(5).random()


def test_the_same_call_brings_its_own_oracle(path):
    call = partial(CALLS["evolve"], sampler=fp.Proximal(0.5, oracle=portable.normal_oracle))
    interrupted(partial(call, checkpoint=path), jobs=2)
    assert_same(call(checkpoint=path), call())


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, {"rng": rng}) for name in CALLS for rng in (1, None)),
        *((name, {"target": SMOOTH["poisson"]}) for name in CALLS),
        ("evolve", {"steps": 61}),
        ("evolve", {"every": 3}),
        ("evolve", {"chains": 10}),
        ("evolve", {"start": [0, 1]}),
        ("evolve", {"sampler": fp.MALA(0.1)}),
        ("evolve", {"tuning": fp.Tuning(scale=2)}),
        ("evolve", {"keep": "moments"}),
        ("sample", {"ess": 501}),
        ("sample", {"sampler": fp.Hamiltonian()}),
        ("sample", {"thin": 1}),
        ("sample", {"warmup": 50}),
    ],
)
def test_another_call_is_refused_and_overwrites_nothing(name, change, path):
    CALLS[name](checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"checkpoint .* another {next(iter(change))}"):
        CALLS[name](checkpoint=path, **change)
    assert path.read_bytes() == before


def test_other_files_are_never_overwritten(path):
    CALLS["sample"](checkpoint=path)
    with pytest.raises(ValueError, match=r"another function \(sample, not evolve\)"):
        CALLS["evolve"](checkpoint=path)
    with pytest.raises(ValueError, match="left as it is"):
        fp.resume(TARGET, CALLS["evolve"](), steps=1, checkpoint=path)
    path.write_text("my thesis")
    with pytest.raises(fp.ArchiveError, match="not a fastprox file"):
        CALLS["evolve"](checkpoint=path)
    assert path.read_text() == "my thesis"


def test_resume_can_go_on_in_the_file_it_came_from(path):
    call = partial(CALLS["evolve"], checkpoint=path)
    interrupted(call, jobs=2)
    whole = fp.resume(TARGET, fp.load(path), checkpoint=path)
    assert_same(call(), whole)

    longer = partial(fp.resume, TARGET, fp.load(path), steps=40, checkpoint=path)
    assert [interrupted(longer, jobs=1).steps for _ in range(2)] == [67, 74]
    assert_same(longer(), CALLS["evolve"](steps=100))


@pytest.mark.parametrize("function", [partial(fp.evolve, sampler=fp.MALA(), steps=5), fp.sample])
def test_a_bad_path_fails_before_any_work(function, tmp_path, monkeypatch):
    def denied(*arguments):
        raise PermissionError(errno.EACCES, "Permission denied")

    counted = portable.Counted()
    call = partial(function, portable.potential(counted))
    with pytest.raises(FileNotFoundError, match=r"checkpoint .* folder that does not exist"):
        call(checkpoint=tmp_path / "absent" / "run.npz")
    with pytest.raises(ValueError, match=r"checkpoint .* not a regular file"):
        call(checkpoint=tmp_path)
    with pytest.raises(TypeError, match="checkpoint is True"):
        call(checkpoint=True)
    monkeypatch.setattr(Path, "touch", denied)  # permission bits do not bind root
    with pytest.raises(PermissionError, match=r"checkpoint .* cannot be written"):
        call(checkpoint=tmp_path / "run.npz")
    assert not counted.shapes


@pytest.mark.usefixtures("after_every_job")
def test_a_full_disk_leaves_the_last_checkpoint_whole_and_hands_over_the_rest(path, monkeypatch):
    call, write = CALLS["evolve"], _archive._write_members

    def fills_up(file, *contents):
        write(file, *contents)
        if path.exists():
            file.truncate(100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, short_jobs(), pytest.raises(OSError, match="No space") as caught:
        patch.setattr(_archive, "_write_members", fills_up)
        call(checkpoint=path)
    assert (fp.load(path).steps, caught.value.result.steps) == (7, 14)
    assert list(path.parent.iterdir()) == [path]
    assert_same(call(checkpoint=path), call())


def test_an_error_saves_the_work_before_it_and_passes_unchanged(path):
    error = portable.Refusal("out of licences")
    for jobs in (0, 3):
        with short_jobs(stop_after=jobs, stop=error), pytest.raises(portable.Refusal) as caught:
            CALLS["evolve"](checkpoint=path)
        assert caught.value is error and not vars(error)
        assert path.exists() == bool(jobs)
    assert fp.load(path).steps == 21


KILLED_AT_THE_THIRD_WRITE = """
import os, signal, sys
import fastprox as fp
from fastprox._storage import archive as _archive
from fastprox._storage import checkpoint as _checkpoint
from outcomes import short_jobs
from specimens import SMOOTH

write, writes = _archive._write_members, []

def dying(file, *contents):
    write(file, *contents)
    writes.append(None)
    if len(writes) == 3:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)

_archive._write_members, _checkpoint.Schedule.is_due = dying, lambda *arguments: True
with short_jobs():
    fp.sample(SMOOTH["logistic"], ess=500, rng=0, checkpoint=sys.argv[1])
"""
ENDLESS = """
import sys
import fastprox as fp
from specimens import SMOOTH

fp.evolve(SMOOTH["logistic"], fp.MALA(), steps=10**10, chains=9, every=10**4, rng=0, checkpoint=sys.argv[1])
"""
on_posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def launch(script, path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-c", script, path], env=environment, stderr=subprocess.DEVNULL)


@on_posix
def test_sigkill_in_the_middle_of_a_write_costs_no_bit(path):
    assert launch(KILLED_AT_THE_THIRD_WRITE, path).wait(60) == -signal.SIGKILL
    assert fp.load(path).draws.shape[1] == 14
    assert_same(CALLS["sample"](checkpoint=path), CALLS["sample"]())


@on_posix
def test_a_run_killed_soon_after_it_starts_has_a_checkpoint(path):
    with launch(ENDLESS, path) as process:
        deadline = time.monotonic() + 60
        while not path.exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        process.kill()
    part = fp.load(path)
    whole = fp.evolve(TARGET, fp.MALA(), steps=part.steps + 50, chains=9, every=10**4, rng=0)
    assert part.steps > 0
    assert_same(fp.resume(TARGET, part, steps=50), whole)


@on_posix
def test_a_second_process_is_kept_out_and_sigterm_writes_a_last_checkpoint(path):
    never_due = "import fastprox._storage.checkpoint as c; c.SOONEST = c.LATEST = 1e9\n"
    with launch(never_due + ENDLESS, path) as process:
        try:
            deadline = time.monotonic() + 60
            while not path.exists() and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            first = fp.load(path).steps
            with pytest.raises(ValueError, match="in use by another run"):
                CALLS["evolve"](checkpoint=path)
            time.sleep(1)
            process.terminate()
            assert process.wait(60) == -signal.SIGTERM
        finally:
            process.kill()
    assert fp.load(path).steps > first
    assert list(path.parent.iterdir()) == [path]


def test_sigterm_is_handled_only_during_the_call(path):
    before = signal.getsignal(signal.SIGTERM)
    CALLS["evolve"](checkpoint=path)
    assert signal.getsignal(signal.SIGTERM) == before


@each_call
@pytest.mark.parametrize("loads", [True, False], ids=["from the file", "from memory"])
@pytest.mark.parametrize("jobs", [None, 1, 11, 15])
def test_a_script_that_resumes_in_its_checkpoint_gives_the_same_results_when_run_again(call, loads, jobs, path):
    def script(**options):
        results = [call(**options)]
        for draws in (20, 30):
            earlier = fp.load(path) if loads and options else results[-1]
            results.append(fp.resume(TARGET, earlier, draws=draws, **options))
        return results

    with short_jobs(stop_after=jobs), suppress(KeyboardInterrupt):
        script(checkpoint=path)
    for found, expected in zip(script(checkpoint=path), whole := script(), strict=True):
        assert_same(found, expected)
    assert_same(fp.load(path), whole[-1])


def test_a_first_call_that_is_run_again_does_no_work_and_takes_none_away(path):
    first = CALLS["sample"](rng=None, checkpoint=path)
    longer = fp.resume(TARGET, first, draws=20, checkpoint=path)
    with short_jobs(stop_after=0, stop=AssertionError("a finished call ran again")):
        assert_same(CALLS["sample"](rng=None, checkpoint=path), first)
    assert_same(fp.load(path), longer)
    assert fp.resume(TARGET, fp.load(path), draws=5, checkpoint=path).draws.shape[1] == longer.draws.shape[1] + 5


def test_a_call_that_is_run_again_with_new_names_returns_them(path):
    for names in ("ab", "uv"):
        target = fp.Gaussian(dict.fromkeys(names, 0))
        assert CALLS["sample"](target=target, checkpoint=path).names == tuple(names) == fp.load(path).names


def test_a_regression_that_is_run_again_with_new_levels_takes_them(path):
    for levels in ([0, 1, 2], ["a", "b", "c"]):
        table = {"y": np.sin(np.arange(30)), "g": np.repeat(levels, 10)}
        fit = CALLS["sample"](target=fp.Regression("y ~ (1|g)", table), checkpoint=path)
    for each in (fit, fp.load(path)):
        assert each.names[-1] == "Intercept|g[c]"
        assert each.to_arviz()["posterior"]["g"].values.tolist() == levels


def test_the_default_ess_of_a_fixed_length_is_not_taken_for_a_larger_one(path):
    fp.sample(TARGET, draws=100, rng=0, checkpoint=path)
    with pytest.raises(ValueError, match=r"another ess \(400, not 4000\)"):
        fp.sample(TARGET, draws=100, ess=4000, rng=0, checkpoint=path)


@each_call
def test_resume_keeps_a_copy_of_whatever_it_replaces(call, path, tmp_path):
    first = call()
    first.save(path)
    second = fp.resume(TARGET, fp.load(path), draws=20, checkpoint=path)
    third = fp.resume(TARGET, fp.load(path), draws=30, checkpoint=path)
    assert_same(fp.load(f"{path}.before-resume"), first)
    assert_same(fp.load(f"{path}.before-last-resume"), second)
    third.save(other := tmp_path / "other.npz")
    fp.resume(TARGET, third, draws=5, checkpoint=other)
    assert_same(fp.load(f"{other}.before-resume"), third)


def diverged_once():
    """A fit as it would be just after one divergence on a target that is not log-concave."""
    state = CALLS["sample"]()._state
    tally = state.chains.tally.copy()
    tally[0, DIVERGENCES] = 1
    return fp.Fit(replace(state, log_concave=False, chains=replace(state.chains, tally=tally)))


def test_resume_says_that_it_discards_draws_and_says_so_again_when_it_picks_up(path):
    first = diverged_once()
    first.save(path)
    longer = partial(fp.resume, TARGET, first, ess=501, checkpoint=path)
    with short_jobs(stop_after=1), pytest.raises(KeyboardInterrupt) as caught:
        longer()
    assert "discards" in caught.value.__notes__[0]
    with pytest.warns(fp.ConvergenceWarning, match=f"discards the {first.draws.shape[1]} earlier draws"):
        second = longer()
    with short_jobs(stop_after=0, stop=AssertionError("it ran again")), pytest.warns(match="discards"):
        assert_same(longer(), second)
    assert_same(fp.load(f"{path}.before-resume"), first)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def without_locks(request, monkeypatch):
    def flock(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(_lock, "LEASE", 0.6)


@pytest.mark.usefixtures("without_locks")
def test_without_locks_a_live_run_keeps_others_out_and_a_killed_one_on_another_node_does_not(path):
    lease = path.with_name(f".{path.name}.lease")
    with _lock.locked(path, ""):
        left = lease.read_text().replace(socket.gethostname(), "another-node")
        with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match=f"in use .*{lease.name}"):
            pool.submit(CALLS["evolve"], checkpoint=path).result()
    assert "another-node" in left
    lease.write_text(left)
    path.with_name(f".{path.name}.lock").write_text("4242\nanother-node\n")
    assert_same(CALLS["evolve"](checkpoint=path), CALLS["evolve"]())
    assert list(path.parent.iterdir()) == [path]


def simulate(seconds, growth, speed):
    """The times of a run's writes and their total cost, if draws grow and are written at these bytes a second."""
    schedule, times, spent = Schedule(0.0), [], 0.0
    for worked in np.arange(0.1, seconds, 0.1):
        if schedule.is_due(worked + spent, size := int(growth * worked)):
            cost = 0.005 + size / speed
            schedule.wrote(worked + spent, worked + spent + cost, size)
            times.append(worked)
            spent += cost
    return times, spent


@pytest.mark.parametrize("speed", [1e8, 2e9])
@pytest.mark.parametrize("growth", [0, 1e4, 1e6, 1e7, 1e8])
@pytest.mark.parametrize("seconds", [30, 800])
def test_periodic_writes_begin_early_and_cost_under_a_twentieth(seconds, growth, speed):
    times, spent = simulate(seconds, growth, speed)
    assert times[0] < 1
    assert spent < seconds / 20


def test_small_checkpoints_are_frequent_and_large_ones_still_come():
    assert np.diff(simulate(30, 1e4, 1e8)[0]).max() < 1.5
    assert simulate(1000, 2e7, 1e8)[0][-1] >= _checkpoint.LATEST
