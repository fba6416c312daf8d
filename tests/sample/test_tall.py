"""`sample` subsamples the rows of a tall regression where that pays, and the fit behaves as any other."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from laws import Quadrature, normal_limit
from scipy import special

import fastprox as fp
from fastprox._numerics import operators
from fastprox._prepare import geometry
from fastprox.regression.glm import posterior


def data(rows=30_000, dim=4, intercept=-1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(rows), rng.normal(size=(rows, dim - 1))]
    return X, rng.random(rows) < special.expit(intercept + X[:, 1:] @ rng.normal(0, dim**-0.5, dim - 1))


def tall():
    """With a rare level, whose rows are kept in full."""
    X, y = data()
    X[:, -1] = np.arange(len(X)) % 1500 == 0
    return fp.GLM(X, y, family="logistic", prior_scale=3)


@cache
def tall_fit():
    return fp.sample(tall(), rng=0)


@pytest.fixture(autouse=True)
def small_subsamples(monkeypatch):
    monkeypatch.setattr(posterior, "_LARGE", 2**15)


def assert_same_posterior(one, other):
    for power in (1, 2):
        means = [(((fit.draws - other.mean) / np.sqrt(other.variance)) ** power).mean(axis=1) for fit in (one, other)]
        error = np.sqrt(sum(each.var(axis=0, ddof=1) / len(each) for each in means))
        limit = 1.2 * normal_limit(2 * error.size)  # Student's, for errors from 64 chains
        assert (abs(means[0].mean(axis=0) - means[1].mean(axis=0)) < limit * error).all()


def test_rare_rows_are_kept_and_the_posterior_is_the_same():
    target, fit = tall(), tall_fit()
    assert fit.converged and fit.tuning.subsampled and 20 <= geometry.expansion(target.form).kept < 200
    full = fp.sample(target, fp.Hamiltonian(), rng=1)
    assert not full.tuning.subsampled
    assert_same_posterior(fit, full)


@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
def test_a_level_with_no_events_has_its_long_tail(family):
    """With an indicator for each level, that level's coefficient has the posterior of its own rows."""
    rare = np.arange(30_000) < 40
    y = ~rare & (np.arange(len(rare)) % 3 == 0)
    fit = fp.sample(fp.GLM(np.c_[rare, ~rare], y, family=family, prior_scale=5), ess=20_000, rng=0)
    assert fit.converged and fit.tuning.subsampled
    alone = fp.GLM(np.ones((40, 1)), y[rare], family=family, prior_scale=5)
    Quadrature.of(alone).assert_fits(fit.draws[:, ::15, :1].reshape(-1, 1))


def test_a_formula_is_subsampled_too():
    X, y = data(15_000, 3)
    table = {"y": y, "year": 2000 + 5 * X[:, 1], "x": X[:, 2]}
    target = fp.Regression("y ~ year + x", table, family="probit")
    fit = fp.sample(target, rng=0)
    assert fit.tuning.subsampled
    assert_same_posterior(fit, fp.sample(target, fp.Hamiltonian(), ess=4000, rng=1))


@pytest.mark.parametrize(("rows", "dim", "intercept"), [(1000, 4, -1), (4000, 60, 0), (12_000, 10, -7)])
def test_it_is_left_alone_where_it_would_not_pay(rows, dim, intercept):
    target = fp.GLM(*data(rows, dim, intercept), family="logistic", prior_scale=3)
    assert not fp.sample(target, ess=400, rng=0).tuning.subsampled


@pytest.mark.filterwarnings("error")
def test_an_outlier_and_a_rare_level_under_a_flat_prior(monkeypatch):
    """The outlier's bound overflows, on a thread of its own."""
    monkeypatch.setattr(operators, "_CHUNK", 2**14)
    X, y = data()
    X[:, 3], X[0, 1], y[0] = np.arange(len(X)) % 1500 == 1, -1e7, 0
    target = fp.GLM(X, 1.0 * y + (X[:, 1] > 1), family="poisson", prior_scale=None)
    fit = fp.sample(target, rng=0, threads=2)
    assert fit.converged and fit.tuning.subsampled
    assert_same_posterior(fit, fp.sample(target, fp.Hamiltonian(), rng=1))


def test_a_wide_regression_has_its_mode():
    """Beyond 400 columns the search reuses a Hessian."""
    X, y = data(1500, 420)
    X[:, 1:] = (X[:, 1:] + 3 * X[:, 1:2]) * np.geomspace(1e-3, 1e3, 419)
    target = fp.GLM(X, y, family="logistic", prior_scale=10)
    slope = target.gradient(target.mode())
    assert slope @ np.linalg.solve(geometry.curvature_at(target.form, target.mode()).array, slope) < 1e-9


def test_an_improper_posterior_is_refused():
    X, y = data()
    X[:, -1] = ~y & (np.arange(len(X)) < 100)
    with pytest.raises(fp.ConvergenceError, match="improper"):
        fp.sample(fp.GLM(X, y, family="logistic", prior_scale=None), rng=0)


def test_the_bits_do_not_depend_on_threads_executors_or_stops(tmp_path):
    whole = fp.sample(tall(), draws=200, rng=0, threads=1, checkpoint=tmp_path / "checkpoint")
    assert whole.tuning.subsampled
    with ThreadPoolExecutor(2) as pool:
        half = fp.sample(tall(), draws=150, rng=0, threads=3, executor=pool)
    half.save(tmp_path / "half")
    np.testing.assert_array_equal(fp.resume(tall(), fp.load(tmp_path / "half"), draws=50).draws, whole.draws)
    again = fp.sample(tall(), draws=200, rng=0, checkpoint=tmp_path / "checkpoint")
    np.testing.assert_array_equal(again.draws, whole.draws)


def test_the_fits_sampler_and_tuning_give_its_chain():
    target, fit = tall(), tall_fit()
    start = fit.draws[:, -1].copy()
    start[0, -1] += 8  # beyond the radius

    def run(chains, tuning=fit.tuning):
        return fp.evolve(target, fit.sampler, steps=50, start=start[:chains], tuning=tuning, rng=0)

    many = run(32)
    assert abs(many.stats.acceptance - fit.stats.acceptance) < 0.05
    np.testing.assert_array_equal(run(1).positions, many.positions[:1])
    np.testing.assert_array_equal(run(11).positions, many.positions[:11])
    assert (run(1, replace(fit.tuning, subsampled=False)).positions != many.positions[:1]).all()


def test_coupled_chains_meet():
    fit = tall_fit()
    start = fit.mean + 2 * np.sqrt(fit.variance)
    curve = fp.mixing(tall(), fit.sampler, start=start, chains=256, steps=16, tuning=fit.tuning, rng=0)
    assert curve.upper[-1] < 0.25


def test_the_potential_is_computed_on_request(tmp_path):
    pytest.importorskip("arviz")
    target, fit = tall(), tall_fit()
    assert not {"lp", "energy"} & set(fit.to_arviz().sample_stats.data_vars)
    fit.save(tmp_path / "fit")
    for statistics in (fit.to_arviz(lp=True).sample_stats, fp.load(tmp_path / "fit").to_arviz(lp=target).sample_stats):
        np.testing.assert_allclose(statistics["lp"][:2], -target.potential(fit.draws[:2]), rtol=1e-12)
        assert (statistics["energy"] > -statistics["lp"]).all()
    with pytest.raises(ValueError, match="pass the target that it came from as lp"):
        fp.load(tmp_path / "fit").to_arviz(lp=True)
