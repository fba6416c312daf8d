"""Refits against closed forms and against fresh fits. The limits on errors come from `laws.normal_limit`."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_tables import FAMILIES, table_for
from laws import normal_limit
from scipy import special, stats

import fastprox as fp
from fastprox.regression import refits, scores

ROW_ERROR = 0.1  # no term in these tests has a greater Monte Carlo error


def normal_terms(cov, y, folds):
    """Each row's log density given the rows of the other folds, where y is normal with mean zero."""
    terms = np.empty(len(y))
    for fold in np.unique(folds):
        out = folds == fold
        gain = np.linalg.solve(cov[~out][:, ~out], cov[~out][:, out]).T
        variance = np.diag(cov[out][:, out] - gain @ cov[~out][:, out])
        terms[out] = stats.norm.logpdf(y[out], gain @ y[~out], np.sqrt(variance))
    return terms


def assert_close(result, exact, rows=slice(None)):
    assert not len(result.unreliable)
    assert abs(result.pointwise - exact)[rows].max() < normal_limit(len(exact)) * ROW_ERROR
    # The reported error has 15 degrees of freedom at least.
    assert abs((result.pointwise - exact)[rows].sum()) < stats.t.isf(5e-7, 15) * result.mcse


def linear(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))])
    return X, X @ [1, 0.5, -1] + rng.normal(size=rows)


def known_noise(X, y, scale=3, **options):
    return fp.GLM(X, y, family="gaussian", noise_scale=1, prior_scale=scale, **options)


def test_folds_match_the_closed_form_of_a_linear_model():
    X, y = linear()
    fit = fp.sample(known_noise(X, y), rng=0)
    result = fit.kfold(4)
    exact = normal_terms(9 * X @ X.T + np.eye(40), y, result.folds)
    assert_close(result, exact)
    assert np.bincount(result.folds).tolist() == [10] * 4
    assert result.se == pytest.approx(np.sqrt(40) * result.pointwise.std(ddof=1))
    with pytest.raises(AssertionError):  # the terms of a fit that saw the rows
        assert_close(
            result, special.logsumexp(known_noise(X, y).log_likelihood(fit), (0, 1), b=1 / fit.draws[..., 0].size)
        )


@pytest.mark.parametrize(("outlier", "scale"), [(0, 3), (0, 1e4), (40, 3)])
def test_refits_give_the_exact_terms_of_unreliable_rows(outlier, scale):
    """Row 0 alone fixes a coefficient, and row 1 has high leverage. No plain mean over draws finds the harder terms."""
    X, y = linear()
    X = np.column_stack([X, np.arange(40) == 0])
    X[1, 1] = 12
    y[1] += outlier
    fit = fp.sample(known_noise(X, y, scale), rng=0)
    with pytest.warns(fp.ReliabilityWarning, match=r"loo\(refit=True\)"):
        rough = fit.loo()
    result = fit.loo(refit=True)
    assert set(result.refitted) == {0, 1, *rough.unreliable}
    assert_close(result, normal_terms(scale**2 * X @ X.T + np.eye(40), y, np.arange(40)), result.refitted)
    np.testing.assert_array_equal(
        np.delete(result.pointwise, result.refitted), np.delete(rough.pointwise, result.refitted)
    )
    assert result.p_loo + result.elpd == pytest.approx(rough.p_loo + rough.elpd)


def test_an_outlier_that_swamps_the_noise_gets_its_exact_term():
    """With flat priors, a row's predictive law is Student's."""
    y = np.append(np.random.default_rng(0).normal(size=30), 1e4)
    model = fp.Regression("y ~ 1", {"y": y}, priors={"Intercept": None, "sigma": None})
    result = fp.sample(model, rng=0).loo(refit=True)
    exact = stats.t.logpdf(y[30], 28, y[:30].mean(), y[:30].std() * np.sqrt(31 / 28))
    assert not len(result.unreliable)
    assert result.mcse < 0.5
    assert abs(result.pointwise[30] - exact) < stats.t.isf(5e-7, 15) * result.mcse


def test_a_column_seen_only_in_the_fold_left_out_has_its_prior():
    X, y = linear()
    X = np.column_stack([X, np.arange(40) == 0])
    result = fp.sample(known_noise(X, y, 1000), rng=0).kfold(4)
    assert_close(result, normal_terms(1e6 * X @ X.T + np.eye(40), y, result.folds))


def test_a_fold_that_only_its_priors_predict_is_reported():
    X, y = linear()
    site = np.arange(40) // 20
    with pytest.warns(fp.ReliabilityWarning, match="tighter prior"):
        result = fp.sample(known_noise(np.column_stack([X[:, 1:], np.eye(2)[site]]), y, 1e5), rng=0).kfold(by=site)
    assert len(result.unreliable) == 40


def grouped(noise, size=4, slope=False):
    """A model whose sds are as good as known, and its outcomes' covariance."""
    rng = np.random.default_rng(1)
    g = np.arange(12 * size) // size
    x = np.tile(np.linspace(-1, 1, size), 12)
    cov = 4 + (g[:, None] == g) * (1 + slope * np.outer(x, x)) + noise**2 * np.eye(len(g))
    data = {"y": np.linalg.cholesky(cov) @ rng.normal(size=len(g)), "g": g, "x": x}
    priors = {"Intercept": stats.norm(0, 2), "sd": stats.lognorm(1e-3)}
    formula = "y ~ 1 + (x || g)" if slope else "y ~ 1 + (1 | g)"
    return fp.Regression(formula, data, noise_scale=noise, priors=priors), data["y"], cov


@pytest.mark.parametrize(("noise", "slope"), [(1, False), (0.001, False), (0.02, True)])
def test_levels_left_out_have_effects_from_the_population(noise, slope):
    model, y, cov = grouped(noise, slope=slope)
    result = fp.sample(model, rng=0).kfold(4, by="g")
    assert not np.ptp(result.folds.reshape(12, 4), axis=1).any()
    assert_close(result, normal_terms(cov, y, result.folds))
    assert result.se == pytest.approx(np.sqrt(12) * result.pointwise.reshape(12, 4).sum(axis=1).std(ddof=1))


def test_a_row_that_is_its_levels_only_one_is_refitted():
    model, y, cov = grouped(0.01, size=1)
    result = fp.sample(model, rng=0).loo(refit=True)
    assert len(result.refitted) > 6
    assert_close(result, normal_terms(cov, y, np.arange(12)), result.refitted)


def assert_as_by_hand(result, build, score):
    """`build` takes a mask of the rows to fit. The error of a fresh fit's sum comes from the scatter of its chains."""
    exact = np.empty(len(result.folds))
    variance = result.mcse**2
    for fold in range(result.folds.max() + 1):
        out = result.folds == fold
        chains = np.exp(score(fp.sample(build(~out), rng=fold).draws)[..., out]).mean(axis=1)
        exact[out] = np.log(chains.mean(axis=0))
        variance += (chains / chains.mean(axis=0)).sum(axis=1).var(ddof=1) / len(chains)
    assert not len(result.unreliable)
    assert abs(result.pointwise - exact).max() < normal_limit(len(exact)) * ROW_ERROR
    assert abs(result.elpd - exact.sum()) < stats.t.isf(5e-7, 15) * np.sqrt(variance)


@pytest.mark.parametrize("precise", [scores.PRECISE, 0], ids=["stratified", "near the fitted predictor"])
@pytest.mark.parametrize("family", [*FAMILIES, "student"])
def test_every_family_scores_new_levels_as_a_fresh_fit_does(family, precise, monkeypatch):
    monkeypatch.setattr(scores, "PRECISE", precise)
    table = table_for(family if family in FAMILIES else "gaussian")
    options = {"family": family, "parameters": {"sigma": "~ (1 | g)"} if family == "student" else None}
    names = fp.Regression("y ~ x + (x | g)", table, **options).names
    priors = {"coefficients": stats.norm(0, 2), "sd": stats.halfnorm(0, 0.5)}
    priors |= {name: stats.lognorm(0.5, scale=3) for name in ("sigma", "shape", "nu") if name in names}
    priors |= {"cutpoints": stats.norm(0, 2)} if family == "ordinal" else {}

    def build(rows):
        return fp.Regression("y ~ x + (x | g)", table, weights=rows, priors=priors, **options)

    model = build(None)
    assert_as_by_hand(fp.sample(model, ess=500, rng=0).kfold(3, by="g"), build, model.log_likelihood)


def test_weights_trials_and_censoring_count_as_in_a_fresh_fit():
    X, y = linear()
    weights = np.resize([0.5, 1, 2], 40)
    trials = np.resize([1, 4, 9, 2], 40)
    cases = [
        (np.floor(special.expit(y) * (trials + 1)), {"family": "logistic", "trials": trials}),
        (np.exp(y), {"family": "weibull", "censored": y > 2, "priors": {"shape": stats.expon()}}),
    ]
    for outcomes, options in cases:

        def build(rows, outcomes=outcomes, options=options):
            some = {name: value[rows] if np.ndim(value) else value for name, value in options.items()}
            return fp.GLM(X[rows], outcomes[rows], prior_scale=2, weights=weights[rows], **some)

        model = build(slice(None))
        assert_as_by_hand(fp.sample(model, rng=0).kfold(4), build, model.log_likelihood)


@pytest.mark.parametrize(
    "restriction", [{"l1": 30}, {"upper": [9, 9, -2]}, {"constraints": fp.Constraint([[1, 0, -1]], 0, 0)}]
)
def test_refits_keep_penalties_bounds_and_constraints(restriction, tmp_path):
    X, y = linear()
    model = known_noise(X, y)
    target = fp.Composite(model, **restriction)
    fit = fp.sample(target, rng=0)
    result = fit.kfold(4)
    assert_as_by_hand(
        result, lambda rows: fp.Composite(known_noise(X[rows], y[rows]), **restriction), model.log_likelihood
    )
    fit.save(tmp_path / "fit")
    loaded = fp.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.kfold(4, target=target).pointwise, result.pointwise)
    with pytest.raises(ValueError, match="Refits need the same priors"):
        loaded.kfold(4, target=model)


def test_threads_and_executors_change_no_bit():
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(3, 30), "g": np.arange(30) // 3}
    family = fp.Family(lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1))
    fit = fp.sample(fp.Regression("y ~ (1 | g)", data, family=family, priors={"Intercept": stats.norm()}), rng=0)
    expected = fit.kfold(3, by="g", threads=1).pointwise
    np.testing.assert_array_equal(fit.kfold(3, by="g", threads=2).pointwise, expected)
    for pool in (ThreadPoolExecutor(2), ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))):
        with pool:
            np.testing.assert_array_equal(fit.kfold(3, by="g", executor=pool).pointwise, expected)
    assert not np.array_equal(fit.kfold(3, by="g", rng=1).pointwise, expected)


def test_a_refit_that_is_improper_loses_no_other():
    X, y = linear()
    fit = fp.sample(known_noise(np.column_stack([X, np.arange(40) == 7]), y, None), rng=0)
    with pytest.warns(fp.ReliabilityWarning, match="failed.*improper"):
        result = fit.kfold(4)
    lost = result.folds == result.folds[7]
    np.testing.assert_array_equal(np.isnan(result.pointwise), lost)
    np.testing.assert_array_equal(result.unreliable, np.flatnonzero(lost))
    with pytest.warns(fp.ReliabilityWarning, match="without row 7 failed"):
        assert fit.loo(refit=True).unreliable.tolist() == [7]


def test_an_interrupt_carries_the_finished_folds(monkeypatch):
    fit = fp.sample(known_noise(*linear()), rng=0)
    whole = fit.kfold(4)
    calls = []

    def interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return fp.sample(*arguments, **options)

    monkeypatch.setattr(refits, "sample", interrupted)
    with pytest.raises(KeyboardInterrupt) as stop:
        fit.kfold(4)
    np.testing.assert_array_equal(stop.value.result.pointwise, np.where(whole.folds < 2, whole.pointwise, np.nan))
    assert "stopped after 2 of 4" in repr(stop.value.result).replace("\n", " ")


def test_folds_depend_on_the_levels_and_not_on_how_they_are_held():
    y = linear(12)[1]
    days = pd.date_range("2020-01-01", periods=3).repeat(4)[::-1]
    data = {"y": y, "text": list("aaaaééééZZZZ"), "day": days.to_numpy(), "w": np.arange(12) > 0}
    results = []
    for table in (data, pd.DataFrame(data).astype({"text": "category"}), pl.DataFrame(data)):
        fit = fp.sample(fp.Regression("y ~ 1", table, weights="w"), rng=0)
        results += [fit.kfold(by=by) for by in ("text", "day", table["text"], np.arange(12) // 4)]
    assert results[0].folds[0] == -1
    assert results[0].pointwise[0] == 0
    assert "3 folds of whole levels of 'text'" in repr(results[0])
    for result in results:
        np.testing.assert_array_equal(result.pointwise, results[0].pointwise)


def test_a_fit_without_draws_has_folds_but_no_p_loo(capsys):
    result = fp.sample(known_noise(*linear()), keep="moments", rng=0).kfold(2, progress=True)
    assert np.isfinite(result.elpd)
    assert np.isnan(result.p_loo)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "k is 1"),
        ({"by": "site"}, "a GLM has no table"),
        ({"by": [1, 2]}, "by has shape"),
        ({"by": np.zeros(40)}, "only one level"),
        *(({"by": [1, missing] * 20}, "missing in row 1") for missing in (None, np.nan, pd.NA, pd.NaT)),
    ],
)
def test_folds_that_cannot_be_made_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fp.sample(known_noise(*linear()), rng=0).kfold(**options)


@pytest.fixture(scope="module")
def fits():
    X, y = linear(100)
    return {name: fp.sample(known_noise(X[:, :width], y), rng=0) for name, width in [("a", 1), ("<b>$", 3), (2, 2)]}


def test_a_comparison_ranks_fits_with_paired_errors(fits):
    table = fp.compare(fits)
    assert table.names == ("<b>$", 2, "a")
    terms = np.array([fits[name].loo().pointwise for name in table.names])
    frame = table.to_dataframe()
    np.testing.assert_allclose(frame.elpd, terms.sum(axis=1))
    np.testing.assert_allclose(frame.se, 10 * terms.std(axis=1, ddof=1))
    np.testing.assert_allclose(frame.difference, (terms - terms[0]).sum(axis=1))
    np.testing.assert_allclose(table["difference_se"], 10 * (terms - terms[0]).std(axis=1, ddof=1))
    assert tuple(frame.index) == table.names
    assert not frame.unreliable.any()
    assert "&lt;b&gt;$" in table._repr_html_()
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)


def test_a_comparison_by_levels_pairs_whole_levels(fits):
    results = {name: fit.kfold(3, by=np.arange(100) // 10) for name, fit in fits.items()}
    sums = (results["a"].pointwise - results["<b>$"].pointwise).reshape(10, 10).sum(axis=1)
    assert fp.compare(results)["difference_se"][-1] == pytest.approx(np.sqrt(10) * sums.std(ddof=1))


def test_results_that_left_out_other_rows_are_not_compared(fits):
    one = fits["a"].kfold(2)
    others = [
        (fits[2], "one row at a time"),
        (fits[2].kfold(2, rng=1), "different folds"),
        (fits[2].kfold(by=one.folds), "whole levels"),
        (fp.sample(known_noise(*linear(100, seed=1)), rng=0).kfold(2), "outcomes"),
        (fp.sample(known_noise(*linear(100), weights=2), rng=0).kfold(2), "weights"),
    ]
    for other, message in others:
        with pytest.raises(ValueError, match=f"'one' and 'other' cannot be compared.*{message}"):
            fp.compare({"one": one, "other": other})
    with pytest.raises(TypeError, match="pass a dict"):
        fp.compare([one, one])


def test_a_comparison_marks_unreliable_and_unconverged_entries(fits):
    X, y = linear(100)
    lone = fp.sample(known_noise(np.column_stack([X, np.arange(100) == 0]), y, 100), rng=0)
    with pytest.warns(fp.ConvergenceWarning):
        short = fp.sample(known_noise(X[:, :1], y), draws=100, ess=10**5, rng=0)
    with pytest.warns(fp.ReliabilityWarning, match="'lone': Pareto k.*'short': The fit has not converged"):
        table = fp.compare({"lone": lone, "mended": lone.loo(refit=True), "short": short, "sound": fits[2]})
    assert table.to_dataframe().unreliable.to_dict() == {"lone": True, "mended": False, "short": True, "sound": False}
