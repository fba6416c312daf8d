import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from family_tables import table_for
from matplotlib import pyplot

import fastprox as fp

matplotlib.use("agg")
ARMS = ["$a^$", "_b"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def fitted(family, formula="y ~ x * arm + (1 | g)"):
    rows = np.arange(120)
    table = table_for(family).assign(arm=np.array(ARMS)[rows % 2], w=1 + rows % 3, many=rows // 10, id=rows)
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(5 * rows, "D")
    model = fp.Regression(formula, table, family=family)
    return table, model, fp.sample(model, ess=200, rng=0)


@pytest.fixture(scope="module")
def trial():
    return fitted("logistic")


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("groups", [True, False])
def test_each_curve_and_band_is_the_weighted_average_of_its_levels_rows(trial, groups):
    table, model, fit = trial
    figure = fit.plot_effects("x", by="arm", groups=groups, weights="w", probability=0.8)
    figure.savefig(io.BytesIO(), dpi=20)
    axes = figure.axes[0]
    assert legend(figure) == ARMS
    for arm, line, band in zip(ARMS, axes.lines, axes.collections, strict=True):
        places, means = line.get_data()
        assert (places[0], places[-1]) == (table.x.min(), table.x.max())
        rows = table[table.arm == arm]
        by_hand = np.average(model.predict(fit, rows.assign(x=places[7]), groups=groups), axis=2, weights=rows.w)
        assert means[7] == pytest.approx(by_hand.mean())
        corners = band.get_paths()[0].vertices
        np.testing.assert_allclose(np.unique(corners[corners[:, 0] == places[7], 1]), np.quantile(by_hand, [0.1, 0.9]))


def test_levels_are_points_whose_difference_is_the_contrast(trial):
    fit = trial[2]
    axes = fit.plot_effects("arm", groups="average").axes[0]
    assert [text.get_text() for text in axes.get_xticklabels()] == ARMS
    assert np.diff(axes.lines[0].get_ydata()) == pytest.approx(np.mean(fit.contrast("arm", groups="average")))


def test_a_summary_of_estimates_selects_items_by_pattern(trial):
    estimates = trial[2].predict(by=["arm", "w"])
    assert estimates.summary("*, w=2").names == ("arm=$a^$, w=2", "arm=_b, w=2")
    np.testing.assert_allclose(estimates.summary("*, w=2")["mean"], estimates.summary()["mean"][[1, 4]])


def test_each_label_has_its_chance():
    table, model, fit = fitted("ordinal")
    figure = fit.plot_effects("x", values=[1, -1])
    assert legend(figure) == ["low", "mid", "top"]
    by_hand = model.predict(fit, table.assign(x=-1)).mean(axis=(0, 1, 2))
    np.testing.assert_allclose([line.get_ydata()[0] for line in figure.axes[0].lines], by_hand)
    panels = fit.plot_effects("x", by="arm").axes
    assert [axes.get_title() for axes in panels] == ["y=low", "y=mid", "y=top"]
    np.testing.assert_allclose(sum(axes.lines[1].get_ydata() for axes in panels), 1)


def test_many_levels_of_by_get_a_panel_each(trial):
    assert [axes.get_title() for axes in trial[2].plot_effects("x", by="many").axes] == [f"many={i}" for i in range(12)]


def test_dates_give_a_curve():
    figure = fitted("gaussian", "y ~ day.dt.month")[2].plot_effects("day")
    figure.savefig(io.BytesIO(), dpi=20)
    assert len(np.unique(figure.axes[0].lines[0].get_ydata().round(9))) == 12


def test_a_loaded_fit_draws_the_same_curve_from_new_data(trial, tmp_path):
    table, _, fit = trial
    fit.save(tmp_path / "fit")
    loaded = fp.load(tmp_path / "fit")
    curves = [each.axes[0].lines[0].get_xydata() for each in (fit.plot_effects("x"), loaded.plot_effects("x", table))]
    np.testing.assert_allclose(*curves)
    profile = {"arm": ARMS}
    assert fit.plot_effects("x", profile, groups=False).axes[0].get_xlim() == (table.x.min(), table.x.max())
    assert loaded.plot_effects("x", profile, groups=False, values=[0, 2]).axes[0].get_xlim() == (0, 2)
    with pytest.raises(ValueError, match="values="):
        loaded.plot_effects("x", profile, groups=False)
    with pytest.raises(ValueError, match="pass new_data"):
        loaded.plot_effects("x")


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("w", {}, "no predictor"),
        ("arm", {"by": "arm"}, "set in every row"),
        ("x", {"by": "id"}, "by has 120 levels"),
        ("x", {"probability": 95}, "probability is 95"),
        ("x", {"values": [1]}, "two or more"),
    ],
)
def test_what_cannot_be_plotted_is_refused_before_a_figure_is_made(trial, column, options, message):
    with pytest.raises(ValueError, match=message):
        trial[2].plot_effects(column, **options)
    assert not pyplot.get_fignums()
