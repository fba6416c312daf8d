import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from specimens import CHAINS, TARGETS, quartic, regression

import fastprox as fp

PLANE, BOX = fp.Gaussian([0, 0]), fp.Composite(fp.Gaussian([0, 0]), lower=0)


@pytest.mark.parametrize("name", ["lmc", "rotating", "restricted rejection"])
def test_draws_are_the_positions_after_every_so_many_steps(name):
    target, sampler, tuning = CHAINS[name]

    def run(**options):
        return fp.evolve(target, sampler, chains=5, tuning=tuning, rng=0, **options)

    full, lean = run(steps=11, every=3), run(steps=11, every=3, keep="moments")
    np.testing.assert_array_equal(full.draws, np.stack([run(steps=k).positions for k in (3, 6, 9)], axis=1))
    np.testing.assert_array_equal(full.positions, run(steps=11).positions)
    assert lean.draws is None and run(steps=2, every=3).draws.shape == (5, 0, 2)
    np.testing.assert_allclose([lean.mean, lean.variance], [full.draws.mean((0, 1)), full.draws.var((0, 1))])


def test_running_variances_survive_a_large_mean():
    run = fp.evolve(fp.Gaussian([1e9]), fp.Proximal(), steps=50, every=1, chains=9, rng=0)
    np.testing.assert_allclose(run.variance, (run.draws - 1e9).var(), rtol=1e-6)


def test_memory_does_not_grow_with_the_steps():
    def peak(steps):
        tracemalloc.start()
        fp.evolve(fp.Gaussian(np.zeros(100)), fp.LMC(0.1), steps=steps, every=1, chains=8, keep="moments", rng=0)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(20_000) < 8 * 8 * 100 * 20_000 / 50


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("sampler", [fp.LMC(0.1), fp.MALA(0.1)], ids=repr)
def test_the_start_is_neither_changed_nor_aliased(sampler, steps):
    start = np.ones((4, 2))
    run = fp.evolve(PLANE, sampler, steps=steps, start=start, rng=0)
    assert (start == 1).all() and not np.shares_memory(start, run.positions)
    assert (run.positions == 1).all() == (steps == 0)


def test_a_start_may_be_labelled_strided_or_degenerate():
    target = regression("logistic", names=["a", "b"])
    for start in (pd.Series({"b": 2, "a": 1}), np.array([[1, 0, 2]] * 3, order="F")[:, ::2], fp.Gaussian([1, 2], 0)):
        np.testing.assert_array_equal(
            fp.evolve(target, fp.MALA(), steps=0, chains=3, start=start).positions, [[1, 2]] * 3
        )


def test_a_generator_moves_on_and_a_seed_does_not():
    def end(rng):
        return fp.evolve(PLANE, fp.LMC(0.1), steps=1, chains=1, rng=rng).positions.tolist()

    generator = np.random.default_rng(5)
    assert end(5) == end(np.random.SeedSequence(5)) == end(generator) != end(generator)


def test_stats_count_the_real_work():
    calls = {"values": 0, "gradients": 0}

    def counted(name, function):
        def call(x):
            calls[name] += 1
            return function(x)

        return call

    target = fp.Potential(counted("values", lambda x: (x**4).sum()), counted("gradients", lambda x: 4 * x**3), dim=2)
    stats = fp.evolve(target, fp.Proximal(0.3), steps=10, chains=7, start=[1, 1], rng=0).stats
    assert calls == {"values": stats.values + 1, "gradients": stats.gradients + 1}  # one more checks the start
    assert stats.trials > 70 and stats.acceptance == 70 / stats.trials


def test_the_result_names_the_oracle_used():
    used = {name: fp.evolve(TARGETS[name], fp.Proximal(), steps=0).sampler.oracle for name in TARGETS}
    assert {name for name in used if used[name] == "direct"} == {"gaussian", "product", "separable"}
    assert set(used.values()) == {"direct", "rejection"}


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_short_run_shows_a_bar_only_when_asked(progress, capsys):
    fp.evolve(PLANE, fp.LMC(0.1), steps=5, chains=1, progress=progress)
    assert ("5/5" in capsys.readouterr().err) == bool(progress)


@pytest.mark.parametrize(
    ("target", "sampler", "start"),
    [
        (fp.Gaussian([0, 0], [1, 0.01]), fp.LMC(0.03), None),
        (quartic(2), fp.LMC(0.5), [3, 3]),
        (regression("gaussian"), fp.LMC(1), None),
        (fp.Product("logistic", 200), fp.Proximal(50, oracle="rejection"), None),
    ],
    ids=["gaussian", "quartic", "regression", "hopeless rejection"],
)
def test_a_step_that_cannot_work_raises_and_suggests_one_that_does(target, sampler, start):
    with pytest.raises(fp.SamplingError, match="step_size") as caught, np.errstate(all="ignore"):
        fp.evolve(target, sampler, steps=200, chains=8, start=start, rng=0)
    suggested = float(re.search(r"ry step_size=(\S+)\.", str(caught.value))[1])
    retry = fp.LMC(suggested) if isinstance(sampler, fp.LMC) else fp.Proximal(suggested, oracle="rejection")
    assert np.isfinite(fp.evolve(target, retry, steps=200, chains=8, start=start, rng=0).positions).all()


def test_lmc_raises_rather_than_overflow_on_its_last_step():
    with pytest.raises(fp.SamplingError, match="diverged"):
        fp.evolve(TARGETS["poisson"], fp.LMC(1e-3), steps=2, chains=1, start=[700, 0])


HALF_LINE = fp.Potential(lambda x: x[0] if x[0] > 0 else np.inf, np.ones_like, dim=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": np.sum}, "target is a.*Potential"),
        ({"sampler": fp.LMC}, "sampler is.*pass an instance"),
        ({"steps": -1}, "steps is -1"),
        ({"steps": 2.5}, "steps is 2.5"),
        ({"chains": 0}, "chains is 0"),
        ({"chains": True}, "chains is True"),
        ({"every": 0}, "every is 0"),
        ({"keep": "all"}, "keep is 'all'.*'moments'"),
        ({"threads": 0}, "threads is 0"),
        ({"progress": "yes"}, "progress is 'yes'"),
        ({"rng": -1}, "rng is -1"),
        ({"rng": "seed"}, "rng is 'seed'"),
        ({"start": np.zeros((8, 3))}, r"start has shape \(8, 3\) but the target has dimension 2"),
        ({"start": np.zeros((8, 2)), "chains": 5}, "start has 8 rows but chains is 5"),
        ({"start": [[0, 0], [0, np.nan]]}, "start is NaN in row 1, column 1"),
        ({"start": fp.Gaussian([0])}, "start has dimension 1"),
        ({"start": BOX}, "start is a Composite"),
        ({"target": BOX, "start": [1, -1]}, "start is -1 at index 1.*outside the box"),
        ({"target": BOX, "start": PLANE}, "outside the box"),
        ({"target": HALF_LINE, "start": [[1], [-1]]}, r"start \(row 1\) has potential inf"),
        ({"target": TARGETS["poisson"], "start": [800, 0]}, "start has potential inf"),
        ({"chains": 10**12}, "chains=1000000000000.*GB.*lower chains"),
        ({"steps": 10**12, "every": 1}, "GB.*keep='moments'"),
        ({"target": BOX, "sampler": fp.LMC(0.1)}, "LMC needs a smooth target.*MALA"),
        ({"target": BOX, "sampler": fp.Proximal(oracle="inner")}, "needs a smooth target.*'rejection'"),
        ({"target": BOX, "sampler": fp.Proximal(oracle="approximate")}, "needs a smooth target.*'rejection'"),
        ({"target": TARGETS["poisson"], "sampler": fp.Proximal(oracle="inner")}, "needs the target's smoothness"),
        ({"target": TARGETS["logistic"], "sampler": fp.Proximal(oracle="direct")}, "Gaussian, radial or separable"),
        ({"sampler": fp.Proximal(1, oracle="approximate")}, "step_size is 1.*only up to 0.01676"),
        ({"target": TARGETS["product"], "sampler": fp.Proximal(1e9, oracle="inner")}, "far too large"),
        ({"target": TARGETS["product"], "sampler": fp.Langevin(1e12)}, "fine moves per step"),
        ({"sampler": fp.Proximal(oracle=lambda y, h, rng: y)}, "step_size is None"),
        ({"sampler": fp.Proximal(1, oracle=lambda y, h, rng: y[0])}, r"oracle returned shape \(2,\)"),
        ({"sampler": fp.Proximal(1, oracle=lambda y, h, rng: y * np.nan)}, "oracle's result is NaN"),
        ({"target": BOX, "sampler": fp.Proximal(1, oracle=lambda y, h, rng: y)}, "inside the target's box"),
        ({"tuning": {"scale": 1}}, "tuning is a dict"),
        ({"tuning": fp.Tuning(scale=[1, 2, 3])}, r"tuning.scale has shape \(3,\)"),
        ({"tuning": fp.Tuning(scale=np.ones((2, 2)))}, "tuning.scale is singular"),
        ({"tuning": fp.Tuning(directions=[[1], [1]], stretch=[[2]])}, "orthonormal"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fp.evolve(**{"target": PLANE, "sampler": fp.MALA(0.1), "steps": 3, "rng": 0} | change)
