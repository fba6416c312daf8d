"""What a fit holds, and how its options shape it."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from laws import Quadrature
from posteriors import assert_moments, raw_breast_cancer
from specimens import regression

import fastprox as fp
from fastprox._inference.plan import make_plan
from fastprox.targets.prepared import prepare


@pytest.fixture(scope="module")
def target():
    return fp.GLM(*raw_breast_cancer(), family="logistic", prior_scale=2.5)


@pytest.fixture(scope="module")
def fit(target):
    return fp.sample(target, rng=0, threads=2)


def test_a_default_fit_has_the_effective_draws_asked_for(fit):
    summary = fit.summary()
    assert fit.converged and not summary.problems
    assert summary["ess_bulk"].min() > 4000
    assert summary["rhat"].max() < 1.01
    np.testing.assert_allclose(fit.mean, fit.draws.mean(axis=(0, 1)), rtol=1e-9)
    np.testing.assert_allclose(fit.variance, fit.draws.var(axis=(0, 1)), rtol=1e-9)
    assert 0 < fit.stats.warmup.gradients < fit.stats.gradients
    assert 0.6 < fit.stats.acceptance < 1


def test_bits_depend_on_neither_threads_nor_what_is_kept(target, fit):
    np.testing.assert_array_equal(fp.sample(target, rng=0, threads=1).draws, fit.draws)
    moments = fp.sample(target, rng=0, threads=3, keep="moments")
    assert moments.draws is None
    np.testing.assert_array_equal([moments.mean, moments.variance], [fit.mean, fit.variance])
    np.testing.assert_allclose(moments.summary()["mcse"], fit.summary()["mcse"], rtol=0.3)
    with pytest.raises(ValueError, match="keep"):
        moments.to_arviz()


def test_a_fit_survives_pickling(fit):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).draws, fit.draws)


def test_a_tuning_can_be_reused(target, fit):
    again = fp.sample(target, tuning=fit.tuning, rng=1)
    assert again.sampler == fit.sampler
    assert_moments(again, fit.mean, np.sqrt(fit.variance), kurtosis=4, reference_ess=2000)
    run = fp.evolve(target, fp.Hamiltonian(), tuning=fit.tuning, start=fit.draws[:, -1], steps=50, rng=0)
    assert run.sampler == fit.sampler
    assert run.stats.acceptance == pytest.approx(fit.stats.acceptance, abs=0.05)


def test_arviz_reads_a_fit_without_a_warning_and_finds_it_converged(target, fit):
    arviz = pytest.importorskip("arviz", minversion="1")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tree = fit.to_arviz(log_likelihood=True)
        table = arviz.summary(tree, round_to="none")
    assert table["r_hat"].max() < 1.01 and table["ess_bulk"].min() > 4000
    assert tree["log_likelihood"]["y"].shape == (*fit.draws.shape[:2], 569)
    assert np.ptp(tree["sample_stats"]["lp"].values + target.potential(fit.draws)) < 1e-4  # lp is in single precision


def test_a_fit_plots_the_coordinates_asked_for(fit):
    assert len(fit.plot(["x[0]", 5]).axes) == 4


@pytest.mark.parametrize(
    "options", [{"chains": 1}, {"chains": 5}, {"chains": 1024, "draws": 20}, {"warmup": 0}, {"warmup": 37}, {"thin": 3}]
)
def test_options_keep_the_answer_right(options):
    fit = fp.sample(fp.Product("logistic", 3, loc=2), rng=0, **options)
    assert_moments(fit, 2, np.pi / np.sqrt(3), kurtosis=4.2)
    assert fit.draws.shape[:2] == (options.get("chains", 32), options.get("draws", fit.draws.shape[1]))
    assert fit.thin == options.get("thin", 1)


def test_a_slow_chain_is_thinned_as_it_goes():
    fit = fp.sample(fp.Gaussian([0, 0]), fp.MALA(0.005), rng=0)
    assert fit.thin >= 16 and fit.draws[..., 0].size <= 2**18
    assert fp.diagnostics.ess(fit.draws).min() > 4000
    np.testing.assert_allclose(fit.variance, fit.draws.var(axis=(0, 1)))
    assert_moments(fit, 0, 1)


def test_memory_does_not_grow_with_warm_up():
    peaks = []
    for warmup in (200, 4000):
        tracemalloc.start()
        fp.sample(fp.Gaussian(np.zeros(500)), warmup=warmup, draws=400, rng=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.simd
@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
def test_guided_leaps_leave_the_target_invariant(family):
    target = regression(family, rows=100)
    law, tuning = Quadrature.of(target, 10), fp.sample(target, ess=500, rng=0).tuning
    guide = make_plan(prepare(target), fp.Hamiltonian(), tuning).frame.form.surrogate
    assert tuning.guided and len(guide.X) < 100  # some rows are merged, so the gradient is inexact
    start = law.draw(50_000, np.random.default_rng(0))
    run = fp.evolve(target, fp.Hamiltonian(), tuning=tuning, start=start, steps=8, rng=0)
    assert run.stats.acceptance > 0.85
    law.assert_fits(run.positions)


def test_a_fixed_length_asks_for_400_effective_draws_unless_told_otherwise():
    assert fp.sample(fp.Gaussian(np.zeros(9)), chains=4, draws=900, rng=0).converged
    with pytest.warns(fp.ConvergenceWarning, match="ess=4000"):
        fp.sample(fp.Gaussian(np.zeros(9)), chains=4, draws=900, ess=4000, rng=0)


@pytest.mark.parametrize("mean", [6, 40])
def test_a_far_start_with_no_warm_up_is_not_taken_for_a_heavy_tail(mean):
    target = fp.Gaussian([mean, -mean])
    fit = fp.sample(target, tuning=fp.sample(target, rng=0).tuning, warmup=0, start=[0, 0], rng=0)
    assert fit.converged


def test_a_quantity_is_found_by_name():
    fit = fp.sample(fp.GLM(np.eye(2), [1, 2], family="poisson", prior_scale=1, names=["a", "b"]), ess=400, rng=0)
    np.testing.assert_array_equal(fit["b"], fit.draws[:, :, 1])
    with pytest.raises(KeyError, match="no quantity 'c'"):
        fit["c"]


def test_a_subclass_of_a_sampler_is_checked_like_its_parent():
    class Mine(fp.LMC):
        pass

    with pytest.raises(ValueError, match="LMC needs a smooth target"):
        fp.evolve(fp.Composite(fp.Gaussian([0]), lower=0), Mine(0.1), steps=1)
    assert Mine().biased


def test_one_bound_keeps_a_wide_regression_in_its_row_space():
    """Half of a symmetric posterior's coefficient is a half-normal. Five errors have a false-alarm level of 6e-7."""
    X = np.random.default_rng(0).normal(size=(10, 60))
    free = fp.GLM(X, np.zeros(10), family="gaussian", noise_scale=1, prior_scale=2)
    fit = fp.sample(fp.Composite(free, lower=np.where(np.arange(60) == 7, 0, -np.inf)), rng=0)
    cov = np.linalg.inv(X.T @ X + np.eye(60) / 4)
    assert fit.tuning.stretch.shape == (11, 11) and fit.draws[..., 7].min() >= 0
    exact = cov[7] / np.sqrt(cov[7, 7]) * np.sqrt(2 / np.pi)
    assert (abs(fit.mean - exact) < 5.8 * fp.diagnostics.mcse(fit.draws)).all()  # 5.8, for 60 means
