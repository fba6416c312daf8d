"""Targets compiled against `fastprox.api`. The false-alarm level is that of `laws`."""

import gc
import importlib
import pickle
import shutil
import subprocess
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from laws import Quadrature, assert_standard_normal
from scipy import stats

import fastprox as fp
from fastprox import api

SETUP = """
import fastprox
from Cython.Build import cythonize
from setuptools import Extension, setup
setup(ext_modules=cythonize([Extension("bowl", ["bowl.pyx"], include_dirs=[fastprox.get_include()])]))
"""


@dataclass
class Options:
    dim: int = 3
    precision: float = 4.0
    convexity: float = 2.0
    smoothness: float = 5.0
    l1: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    edge: float = -np.inf  # V is NaN below it
    oracle_spread: float | None = None  # 1 makes the oracle exact
    code: int = 0
    newer: int = 0
    evaluates: bool = True


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bowl")
    shutil.copy(Path(__file__).parent / "support" / "bowl.pyx", folder)
    subprocess.run([sys.executable, "-c", SETUP, "--quiet", "build_ext", "--inplace"], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("bowl").build


@pytest.fixture
def bowl(build):
    return lambda names=None, **options: fp.CompiledTarget(build, Options(**options), names=names)


@pytest.mark.simd
@pytest.mark.parametrize("count", [1, 3, 8, 9, 101])
def test_values_and_gradients_return_to_their_own_points(bowl, count):
    x = np.random.default_rng(0).standard_normal((count, 3))
    np.testing.assert_allclose(bowl().potential(x), 2 * (x**2).sum(axis=1))
    np.testing.assert_allclose(bowl().gradient(x), 4 * x)


def test_the_struct_describes_the_target(bowl):
    target = bowl(names=["a", "b", "c"])
    assert (target.dim, target.convexity, target.smoothness, target.names) == (3, 2, 5, ("a", "b", "c"))
    assert bowl(smoothness=0).smoothness is None


@pytest.mark.simd
def test_points_that_are_not_finite_never_reach_the_function(bowl):
    np.testing.assert_array_equal(bowl(dim=1).potential([[np.nan], [1], [np.inf]]), [np.nan, 2, np.nan])
    assert np.isnan(bowl(dim=1).gradient([np.nan])).all()


EXACT = [fp.MALA(), fp.Hamiltonian(), fp.Langevin(0.05), fp.Proximal(0.1), fp.Proximal(oracle="metropolis")]


@pytest.mark.parametrize("sampler", [*EXACT, fp.Proximal(oracle="inner")], ids=repr)
def test_every_sampler_reaches_the_law(bowl, sampler):
    run = fp.evolve(bowl(), sampler, steps=60, chains=2001, start=[1, 1, 1], rng=0)
    assert_standard_normal(2 * run.positions)


@pytest.mark.parametrize("sampler", [fp.LMC(0.1), fp.Proximal(1e-3, oracle="approximate")], ids=repr)
def test_biased_samplers_move_as_on_the_same_python_potential(bowl, sampler):
    twin = fp.Potential(lambda x: 2 * x @ x, lambda x: 4 * x, dim=3, convexity=2, smoothness=5)
    ours, theirs = (fp.evolve(t, sampler, steps=9, chains=5, start=[1, 2, 3], rng=0).positions for t in (bowl(), twin))
    np.testing.assert_allclose(ours, theirs)


def test_the_check_rejects_another_precision(bowl):
    run = fp.evolve(bowl(precision=3), fp.MALA(), steps=60, chains=2001, rng=0)
    with pytest.raises(AssertionError):
        assert_standard_normal(2 * run.positions)


@pytest.mark.parametrize("sampler", [fp.Proximal(0.1), fp.Hamiltonian()], ids=repr)
@pytest.mark.parametrize("own", [True, False], ids=["in the struct", "by Composite"])
def test_an_l1_term_and_a_box_are_part_of_the_law(bowl, sampler, own):
    terms = {"l1": np.array([3.0, 0]), "lower": np.array([-0.5, 0.2]), "upper": np.array([np.inf, 0.9])}
    target = bowl(dim=2, **terms) if own else fp.Composite(bowl(dim=2), **terms)
    law = Quadrature(lambda x: 2 * (x**2).sum(-1) + 3 * abs(x[..., 0]), [-0.5, 0.2], [5, 0.9])
    law.assert_fits(fp.evolve(target, sampler, steps=60, chains=2000, rng=0).positions)


def test_nan_in_one_lane_rejects_only_that_proposal(bowl):
    run = fp.evolve(bowl(dim=1, edge=0), fp.Hamiltonian(0.2, leaps=3), steps=200, chains=2000, start=[1], rng=0)
    assert run.stats.invalid > 0
    assert_standard_normal(stats.norm.ppf(stats.halfnorm.cdf(2 * run.positions)))


@pytest.mark.parametrize("oracle_spread", [None, 1])
@pytest.mark.parametrize("sampler", [None, fp.Proximal()], ids=repr)
def test_sample_converges_to_the_law(bowl, sampler, oracle_spread):
    fit = fp.sample(bowl(oracle_spread=oracle_spread), sampler, rng=0)
    assert fit.converged
    assert fp.diagnostics.rhat(fit.draws).max() < 1.02
    assert_standard_normal(2 * fit.draws[:, :: fit.draws.shape[1] // 6].reshape(-1, 3))


@pytest.mark.parametrize("oracle_spread", [None, 1])
def test_mixing_brackets_the_exact_curve(bowl, oracle_spread):
    sampler, start = fp.Proximal(0.1), [3, 3, 3]
    found = fp.mixing(bowl(oracle_spread=oracle_spread), sampler, start=start, confidence=1 - 1e-6, rng=0)
    exact = fp.mixing(fp.Gaussian(np.zeros(3), precision=4), sampler, start=start).mixing_time()
    assert 0 < found.mixing_time().low <= exact.low <= found.mixing_time().high < np.inf


@pytest.mark.simd
def test_its_own_oracle_is_the_direct_one(bowl):
    exact, wrong = (fp.evolve(bowl(oracle_spread=s), fp.Proximal(1), steps=9, chains=2001, rng=0) for s in (1, 0.8))
    assert (exact.sampler.oracle, exact.stats.gradients) == ("direct", 0)
    assert_standard_normal(2 * exact.positions)
    with pytest.raises(AssertionError):
        assert_standard_normal(2 * wrong.positions)


def test_its_oracle_is_not_used_for_another_law(bowl):
    target, sampler = bowl(oracle_spread=1), fp.Proximal(0.1)
    assert fp.evolve(fp.Composite(target, lower=0), sampler, steps=1).sampler.oracle == "rejection"
    assert fp.evolve(target, sampler, steps=1, tuning=fp.Tuning(scale=[1, 2, 3])).sampler.oracle == "rejection"
    with pytest.raises(ValueError, match="no compiled oracle that holds under its tuning"):
        fp.sample(target, fp.Proximal(oracle="direct"), rng=0)


def test_an_oracle_that_writes_nan_is_an_error(bowl):
    with pytest.raises(fp.SamplingError, match="NaN"):
        fp.rgo(bowl(oracle_spread=np.nan), [0, 0, 0], step_size=1)


@pytest.mark.simd
@pytest.mark.parametrize("oracle_spread", [None, 1])
def test_draws_do_not_depend_on_threads_or_on_other_chains(bowl, oracle_spread):
    few, many = (
        fp.evolve(bowl(oracle_spread=oracle_spread), fp.Proximal(0.1), steps=9, chains=chains, threads=threads, rng=0)
        for chains, threads in ((3, 1), (301, 3))
    )
    np.testing.assert_array_equal(few.positions, many.positions[:3])


def test_a_restored_target_gives_the_same_draws(bowl):
    target = bowl(names=["a", "b", "c"], lower=np.zeros(3))
    restored = pickle.loads(pickle.dumps(target))
    assert restored.names == target.names
    first, second = (fp.evolve(t, fp.Proximal(), steps=5, chains=9, rng=0).positions for t in (target, restored))
    np.testing.assert_array_equal(first, second)


def test_the_capsule_keeps_its_owner_alive_and_no_longer(build):
    options = Options()
    capsule, alive = build(options), weakref.ref(options)
    del options
    gc.collect()
    assert alive() is not None
    del capsule
    assert alive() is None


@pytest.mark.parametrize("sampler", [fp.MALA(0.1), fp.Proximal(0.1)], ids=repr)
def test_a_code_other_than_zero_ends_the_run(bowl, sampler):
    with pytest.raises(fp.SamplingError, match="code 7"):
        fp.evolve(bowl(code=7, oracle_spread=1), sampler, steps=1, start=[0, 0, 0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": 0}, "dim is 0"),
        ({"evaluates": False}, "evaluate is NULL"),
        ({"convexity": -1}, "convexity is -1"),
        ({"smoothness": 1}, "smoothness is 1, below convexity"),
        ({"l1": np.array([0.0, -1, 0])}, "l1 is -1 at index 1"),
        ({"lower": np.ones(3), "upper": np.zeros(3)}, "lower is 1 but upper is 0"),
    ],
)
def test_a_bad_field_is_refused_by_name(bowl, options, words):
    with pytest.raises(ValueError, match=words):
        bowl(**options)


def test_only_a_function_that_returns_the_capsule_is_accepted(build):
    with pytest.raises(TypeError, match="pass the function that returns the capsule"):
        fp.CompiledTarget(build(Options()))
    with pytest.raises(TypeError, match=r"dict returned \{\}; it must return fastprox.api.to_capsule"):
        fp.CompiledTarget(dict)


def test_a_struct_of_another_version_is_refused(bowl):
    with pytest.raises(ImportError, match=f"version {api.API_VERSION + 1} of fastprox.api.*rebuild"):
        bowl(newer=1)


@pytest.mark.parametrize("oracle_spread", [0.9, 1.2])
def test_a_wrong_oracle_is_neither_converged_nor_certified(bowl, oracle_spread):
    target, sampler = bowl(oracle_spread=oracle_spread), fp.Proximal(0.1)
    with pytest.raises(fp.ConvergenceError, match="The oracle is wrong"):
        fp.mixing(target, sampler, start=[3, 3, 3], rng=0)
    with pytest.raises(fp.ConvergenceError, match="The oracle is wrong"):
        fp.sample(target, sampler, tuning=fp.Tuning(), rng=0)
