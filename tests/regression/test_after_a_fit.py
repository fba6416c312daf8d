"""Predicting, simulating, summarising, exporting and resuming. The false-alarm level is that of `laws`."""

import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import arviz
import matplotlib
import numpy as np
import pandas as pd
import pytest
from laws import assert_means, assert_standard_normal
from regressions import OUTCOMES, fitted, model_of, table

import fastprox as fp

matplotlib.use("Agg")
DATA = table(90, 15).assign(g=lambda t: [f"<b>${level}$" for level in t.g])


@pytest.fixture(scope="module")
def model():
    return fp.Regression("y ~ x + I(age / 10) + (x | g)", DATA)


@pytest.fixture(scope="module")
def fit(model):
    return fitted(model)


def test_predictions_add_up_the_named_draws(model, fit):
    row = DATA.iloc[[7]]
    x, level = row.x.item(), row.g.item()
    population = fit["Intercept"] + fit["x"] * x + fit["I(age / 10)"] * row.age.item() / 10
    whole = population + fit[f"Intercept|g[{level}]"] + fit[f"x|g[{level}]"] * x
    np.testing.assert_allclose(model.predict(fit)[..., 7], whole, atol=1e-12)
    np.testing.assert_allclose(model.predict(fit, row[["g", "age", "x"]])[..., 0], whole, atol=1e-12)
    np.testing.assert_allclose(model.predict(fit, row[["age", "x"]], groups=False)[..., 0], population, atol=1e-12)


def test_rows_of_an_unseen_group_share_one_new_effect(model, fit):
    new = pd.DataFrame({"g": list("uuvu"), "x": [0, 0, 0, 1], "age": 50})
    effects = (model.predict(fit, new) - model.predict(fit, new, groups=False)).reshape(-1, 4)
    np.testing.assert_array_equal(effects[:, 0], effects[:, 1])
    sd, slope_sd, cor = (fit[name].ravel() for name in ("sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)"))
    u, v, slope = effects[:, 0] / sd, effects[:, 2] / sd, (effects[:, 3] - effects[:, 0]) / slope_sd
    assert_standard_normal(np.column_stack([v, u, (slope - cor * u) / np.sqrt(1 - cor**2)]))
    np.testing.assert_allclose(model.predict(fit, new[2:3])[..., 0], model.predict(fit, new)[..., 2], atol=1e-12)


def test_levels_given_as_another_type_are_not_taken_for_new_ones():
    model = model_of("gaussian", "(1 | g)")
    np.testing.assert_array_equal(model.predict(model.mode(), {"g": [0.0, 1.0]}), model.predict(model.mode())[:2])
    with pytest.raises(ValueError, match="'g' of new_data holds text"):
        model.predict(model.mode(), {"g": ["0", "1"]})


@pytest.mark.parametrize("family", OUTCOMES)
def test_simulated_outcomes_follow_the_likelihood(family):
    """The score of any parameter has mean zero under the model's own outcomes, and under no others."""
    model, data = model_of(family, "x"), table()
    point, count = model.mode(), 20_000
    simulated = model.simulate(np.tile(point, (count, 1)), data[:1], rng=0)[:, 0]
    rows = pd.DataFrame({"x": data.x[0], OUTCOMES[family]: simulated})
    steps = 1e-5 * np.eye(model.dim)
    assert_means((model.log_likelihood(point + steps, rows) - model.log_likelihood(point - steps, rows)).T, 0)
    mean = model.predict(point, data[:1])[0]
    assert_means(simulated[:, None] == model.levels if model.levels else simulated, mean)
    with pytest.raises(AssertionError):
        other = point + 0.3
        assert_means((model.log_likelihood(other + steps, rows) - model.log_likelihood(other - steps, rows)).T, 0)


def test_new_rows_take_their_own_trials():
    data = table().assign(hits=lambda t: t.w - t.dose)
    model = fp.Regression("hits ~ x + (1 | g)", data, family="logistic", trials="w")
    simulated = model.simulate(rng=0)
    assert simulated.shape == (1, 1000, 60) and (simulated.max(axis=(0, 1)) == data.w).all()
    assert model.simulate(None, data.assign(w=50), rng=0).max() == 50 == model.simulate(None, data, trials=50).max()
    by_array = fp.Regression("hits ~ x", data, family="logistic", trials=data.w.values)
    with pytest.raises(ValueError, match="trials is missing"):
        by_array.simulate(None, data)
    with pytest.raises(ValueError, match="'x' has a flat prior"):
        model_of("gaussian", "x", priors={"x": None}).simulate()


def test_the_array_interface_agrees_with_the_formula():
    data = table()
    model, X = model_of("negative_binomial", "x + offset(dose)"), np.c_[np.ones(60), data.x]
    glm = fp.GLM(X, data["count"], family="negative_binomial", prior_scale=3, offset=data.dose)
    points, new = model.prior_draws(4, rng=0), {"offset": data.dose[:5]}
    assert glm.names == ("x[0]", "x[1]", "shape") and glm.log_concave is False
    np.testing.assert_allclose(
        glm.log_likelihood(points, X[:5], data["count"][:5], **new), model.log_likelihood(points)[:, :5]
    )
    np.testing.assert_array_equal(glm.simulate(points, rng=0).shape, (4, 60))
    np.testing.assert_allclose(glm.predict(points, X[:5], **new), model.predict(points, data[:5]))


def test_the_summary_leads_with_the_population_and_keeps_text_as_text(fit):
    lines = repr(fit.summary()).splitlines()
    assert [line.split("  ")[0] for line in lines[1:8]] == list(fit.names[:7]) and "sd(x|g)" in fit.names[:7]
    assert len(lines) < 20 and len(fit.summary().to_dataframe()) == 37
    assert "<b>" not in fit.summary()._repr_html_()
    fit.plot([7]).canvas.draw()


def test_arviz_finds_named_variables_and_its_functions_work(model, fit):
    tree = fit.to_arviz()
    slopes = tree["posterior"]["x|g"]
    assert slopes.dims == ("chain", "draw", "g")
    np.testing.assert_array_equal(slopes.sel(g="<b>$3$"), fit["x|g[<b>$3$]"])
    np.testing.assert_array_equal(slopes, fit["x|g"])
    smaller = fitted(fp.Regression("y ~ 1", DATA)).to_arviz()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ's own, about pandas and about single rows
        assert "sd(x|g)" in arviz.summary(tree, var_names=["sd(x|g)"]).index
        assert arviz.compare({"small": smaller, "groups": tree}).index[0] == "groups"
        arviz.plot_forest(tree, var_names=["x|g"], combined=True)
        arviz.plot_energy(tree)
        if arviz.__version__.startswith("0."):
            arviz.plot_ppc(tree, num_pp_samples=5)
        else:
            arviz.plot_ppc_dist(tree, num_samples=5)
    matplotlib.pyplot.close("all")


def test_a_saved_fit_holds_no_formula_and_resumes_to_the_same_bits(model, tmp_path):
    whole, part = fitted(model, draws=400), fitted(model, draws=200)
    part.save(path := tmp_path / "fit.npz")
    assert b"y ~" not in path.read_bytes()
    loaded, rebuilt = fp.load(path), fp.Regression(model.formula, DATA)
    np.testing.assert_array_equal(fp.resume(rebuilt, loaded, draws=200, threads=2).draws, whole.draws)
    assert loaded.to_arviz()["posterior"]["x|g"].dims[2] == "g" and loaded.log_concave is False
    assert loaded.to_arviz(log_likelihood=rebuilt)["log_likelihood"]["y"].shape == (32, 200, 90)
    with pytest.raises(ValueError, match="not the one"):
        fp.resume(fp.Regression(model.formula, DATA.assign(y=-DATA.y)), loaded)


def test_an_executor_gives_the_same_bits(model, fit):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        np.testing.assert_array_equal(fitted(model, executor=pool).draws, fit.draws)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(fit, DATA[:2]), model.predict(fit, DATA[:2])
    )


def test_chains_can_start_from_reported_values_or_use_another_sampler(model, fit):
    for other in (fitted(model, start=fit.draws[:, -1], ess=500), fitted(model, sampler=fp.MALA(), ess=500)):
        assert other.converged and abs(other.mean - fit.mean).max() < 0.3 * np.sqrt(fit.variance.max())
    with pytest.raises(ValueError, match="start"):
        fitted(model, start=-np.ones(model.dim))


def test_theory_refuses_what_is_not_log_concave(model):
    assert model.log_concave is False and model_of("logistic", "x").log_concave is True
    with pytest.raises(ValueError, match="log-concave"):
        fp.theory.poincare_constant(model)
    with pytest.raises(ValueError, match="log-concave"):
        fitted(model, sampler=fp.Proximal())
    with pytest.raises(ValueError, match="Use priors instead"):
        fp.Composite(model, lower=0)
