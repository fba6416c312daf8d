import io

import matplotlib
import numpy as np
import pytest
from family_tables import FAMILIES, table_for

import fastprox as fp

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    matplotlib.pyplot.close("all")


def plotted(formula, table, **options):
    return fp.sample(fp.Regression(formula, table, **options), ess=500, rng=0).plot_predictive()


def bars(figure):
    return np.array([bar.get_height() for bar in figure.axes[0].patches])


def missed(figure):
    """For each panel, the share of observed values that lie outside their intervals."""
    dots = np.concatenate([line.get_ydata() for line in figure.axes[1].lines if line.get_marker() == "o"])
    shares = []
    for axes, observed in zip(figure.axes, (bars(figure), dots), strict=True):
        low, high = np.concatenate([lines.get_segments() for lines in axes.collections])[:, :, 1].T
        shares.append(np.mean((observed < low - 1e-12) | (observed > high + 1e-12)))
    return shares


@pytest.mark.parametrize("family", FAMILIES)
def test_a_right_model_covers_its_data(family):
    """A tenth of the values should miss. Of eight, more than five do so once in 40,000 tries."""
    figure = plotted("y ~ x + (1 | g)", table_for(family), family=family)
    assert bars(figure).sum() == pytest.approx(1)
    assert max(missed(figure)) <= 5 / 8


def test_each_panel_shows_its_kind_of_misfit():
    counts = table_for("negative_binomial", 3000).assign(x=0)
    assert missed(plotted("y ~ 1", counts, family="poisson"))[0] > 5 / 8
    curved = table_for("gaussian", 3000).eval("y = y + 2 * x**2")
    assert missed(plotted("y ~ x", curved))[1] > 5 / 8


def test_rows_count_as_often_as_their_weights_say():
    table = table_for("poisson").assign(w=np.arange(120) % 3)
    table.loc[0, "y"] = 10**6
    found = bars(plotted("y ~ x", table, family="poisson", weights="w"))
    assert found[0] == pytest.approx(np.average(table.y == 0, weights=table.w)) and len(found) > 10


@pytest.mark.parametrize("labels", [("$a^$", "_b", r"$\oops$"), (30, 10, 20)])
def test_levels_stay_text_and_in_their_order(labels):
    table = table_for("ordinal", labels=labels)
    figure = plotted("y ~ x", table, family="ordinal")
    figure.savefig(io.BytesIO())
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == list(map(str, labels))
    assert [text.get_text() for text in figure.axes[1].get_legend().get_texts()] == list(map(str, labels))
    np.testing.assert_allclose(bars(figure), [np.mean(table.y == label) for label in labels])


def test_a_loaded_fit_of_a_glm_with_trials_is_plotted_given_its_target(tmp_path):
    target = fp.GLM([[1, 0], [1, 1], [1, 2]], [1, 0, 4], family="logistic", trials=[5, 0, 5], prior_scale=2)
    fp.sample(target, rng=0).save(tmp_path / "fit")
    assert bars(fp.load(tmp_path / "fit").plot_predictive(target)).tolist() == [0, 0.5, 0, 0, 0.5, 0]
