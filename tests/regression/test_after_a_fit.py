"""Predicting, simulating, summarising, exporting and resuming. The false-alarm level is that of `laws`."""

import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import arviz
import matplotlib
import numpy as np
import pandas as pd
import pytest
from laws import assert_means, assert_standard_normal
from regressions import OUTCOMES, fitted, model_of, table
from released import predicting_models

import fastprox as fp

matplotlib.use("Agg")
FILES = Path(__file__).parents[1] / "format1"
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


def test_a_saved_fit_resumes_to_the_same_bits(model, tmp_path):
    whole, part = fitted(model, draws=400), fitted(model, draws=200)
    part.save(path := tmp_path / "fit.npz")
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


def grouped(ids):
    """With these effects and an sd of 1e-9, a group that is taken for new is predicted as zero."""
    model = fp.Regression("y ~ 0 + (1 | g)", {"g": ids, "y": [1.0, 2.0]}, noise_scale=1)
    return lambda new: model.predict([1e-9, 1, 2], {"g": new}).round(6).tolist()


DAYS = pd.to_datetime(["2020-01-01", "2020-01-02"])


@pytest.mark.parametrize(
    ("fitted_ids", "new"),
    [
        (["A", "B"], "A "),
        (["A", "B"], "a"),
        (["A ", "B"], "A"),
        (["New York", "Rome"], "New\N{NO-BREAK SPACE} York"),
        (["Z\u00fcrich", "Zug"], "Zu\u0308rich"),
        (["A", "B"], "\ufeffA"),
        (["A", "B"], b"A"),
        (["007", "008"], "7"),
        (["1", "2"], "1.0"),
        (["1", "2"], 1),
        ([1, "x"], "1"),
        ([0.1, 0.2], np.float32(0.1)),
        ([1, 2], 1 + 1e-12),
        ([2**60 + 1, 2**61], float(2**60)),
        (["2020-01-01", "2020-01-02"], "2020-01-01 00:00:00"),
        (["2020-01-01", "2020-01-02"], DAYS[0]),
        (DAYS, "2020-01-01"),
        (DAYS.date, "2020-01-01"),
        (DAYS.tz_localize("UTC"), "2020-01-01"),
        (DAYS.to_period("D"), "2020-01-01"),
        (DAYS.to_period("M") + np.arange(2), DAYS.to_period("D")[0]),
        (DAYS, DAYS[0].value),
        (DAYS + pd.Timedelta(hours=12), DAYS.date[0]),
        (DAYS, DAYS[0].tz_localize("UTC")),
        (DAYS, DAYS[0] + pd.Timedelta(hours=12)),
    ],
)
def test_a_known_group_in_another_spelling_is_not_taken_for_a_new_one(fitted_ids, new):
    with pytest.raises(
        ValueError, match=r"column 'g' of new_data (has .* nearly the fitted group|holds .* convert it)"
    ):
        grouped(fitted_ids)([new])


@pytest.mark.parametrize(
    ("fitted_ids", "new"),
    [
        (["A", "A+"], ["A", "A-"]),
        (["A", "a"], ["A", "b"]),
        (["10", "11"], ["10", "100"]),
        ([1.0, 2.0], [1, 3]),
        ([1, 2], [1.0, 1.5]),
        ([0.5, 1.5], [0.5, 0.501]),
        ([2**60, 2**60 + 1], [2**60, 2**60 + 2]),
        ([False, True], [0, 2]),
        (DAYS, (DAYS + pd.to_timedelta([0, 5], "D")).date),
        (DAYS.date, (DAYS + pd.to_timedelta([0, 5], "D")).as_unit("s")),
        (DAYS[0] + pd.to_timedelta([1, 3], "h"), DAYS[0] + pd.to_timedelta([1, 2], "h")),
        (DAYS.tz_localize("UTC"), (DAYS + pd.to_timedelta([0, 5], "D")).tz_localize("UTC").tz_convert("Asia/Tokyo")),
    ],
)
def test_a_known_group_in_another_type_keeps_its_effect_and_a_plainly_new_one_has_none(fitted_ids, new):
    assert grouped(fitted_ids)(new) == [1, 0] and grouped(fitted_ids)(new[:1]) == [1]


@pytest.mark.parametrize("value", ["none", "False", ["g"], None, 2])
@pytest.mark.parametrize("name", ["groups", "link"])
def test_a_switch_must_be_true_or_false(model, name, value):
    with pytest.raises(ValueError, match=f"{name} is .*; pass True"):
        model.predict(np.ones(model.dim), **{name: value})


def reloaded(fit, folder):
    fit.save(folder / "fit.npz")
    return fp.load(folder / "fit.npz")


def test_another_models_fit_is_refused(tmp_path):
    def scaled(data=DATA, family="logistic", **options):
        return fp.Regression("success ~ scale(x) + age", data, family=family, **options)

    X = np.c_[np.ones(90), DATA.x]
    glms = [fp.GLM(X, DATA.success, family=family, prior_scale=2) for family in ("poisson", "logistic")]
    others = [
        scaled(DATA[:45]),
        scaled(family="poisson"),
        scaled(family="probit"),
        scaled(DATA.assign(age=DATA.age / 2)),
    ]
    for own, strangers in ((scaled(), others), (glms[0], glms[1:])):
        fit = fitted(own, ess=400)
        run = fp.evolve(own, fp.MALA(), steps=4, every=2, chains=4, rng=0)
        for result in (fit, reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit)), run):
            assert own.predict(result).shape[-1] == 90
            for other in strangers:
                for call in (other.predict, other.simulate, other.log_likelihood):
                    with pytest.raises(ValueError, match=r"another model's.*pass fit\.draws"):
                        call(result)
                assert np.isfinite(other.predict(result.draws, link=True)).all()


def test_a_fit_serves_any_model_with_its_likelihood(model, fit, tmp_path):
    same = fp.Regression("y ~ I(age / 10) + x + (x | g)", DATA[::-1], priors={"coefficients": None})
    glm = fp.GLM(np.c_[np.ones(90), DATA.x], DATA.success, family="logistic", prior_scale=2)
    fused = fitted(fp.Composite(glm, l1=1, l1_matrix=[[1, -1]]), ess=400)
    for result in (fit, reloaded(fit, tmp_path)):
        np.testing.assert_allclose(same.predict(result, DATA[:3]), model.predict(fit, DATA[:3]), atol=1e-12)
    np.testing.assert_array_equal(glm.predict(reloaded(fused, tmp_path)), glm.predict(fused))


@pytest.mark.parametrize("name", predicting_models())
def test_a_released_versions_file_predicts_with_its_own_model(name):
    saved, model = fp.load(FILES / f"predicts_{name}.npz"), predicting_models()[name].model
    np.testing.assert_array_equal(model.predict(saved), model.predict(saved.draws))
    assert "log_likelihood" in saved.to_arviz(log_likelihood=model)


@pytest.mark.parametrize("name", predicting_models())
def test_a_released_versions_file_is_refused_by_another_model(name):
    with pytest.raises(ValueError, match="another model's"):
        predicting_models(rows=160)[name].model.predict(fp.load(FILES / f"predicts_{name}.npz"))


def test_the_summary_names_the_success(tmp_path):
    labels = np.where(DATA.success, "well", "ill")
    by_formula = fp.Regression("y ~ x", DATA.assign(y=labels), family="probit")
    for target in (by_formula, fp.GLM(DATA[["x"]], labels, family="logistic", prior_scale=2)):
        fit = fitted(target, ess=400)
        for result in (fit, reloaded(fit, tmp_path)):
            assert "Success: y is 'well', against 'ill'." in repr(result.summary())
    assert not fitted(model_of("logistic", "x"), ess=400).summary().notes


@pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
def test_ids_and_levels_keep_their_type_in_arviz(tmp_path):
    data = table().assign(half=lambda t: t.h + 0.5, day=lambda t: DAYS[t.room])
    fit = fitted(model_of("categorical", "(1 | g) + (1 | half) + (1 | day) + (1 | g:room)", data), draws=10, chains=4)
    for result in (fit, reloaded(fit, tmp_path)):
        posterior = result.to_arviz(log_likelihood=False)["posterior"]
        np.testing.assert_array_equal(posterior["Intercept"].sel({"grade level": 2}), fit["Intercept[2]"])
        for group, level in {"g": 3, "half": 1.5, "day": DAYS[1], "g:room": "3:1"}.items():
            effect = f"Intercept[2]|{group}"
            np.testing.assert_array_equal(posterior[effect].sel({group: level}), fit[f"{effect}[{level}]"])
