import io

import matplotlib
import numpy as np
import pytest
from family_tables import FAMILIES, table_for
from scipy import stats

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
    axes = figure.axes[0]
    values = [bar.get_width() for bar in axes.patches] if "each value" in axes.get_ylabel() else 1
    assert np.sum(bars(figure) * values) == pytest.approx(1)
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


LEVELS = (np.arange(6000) + 0.5) / 6000  # a law's quantiles at these have its shape, without noise
NORMAL = stats.norm.ppf(LEVELS)


def peaks(heights):
    """The number of times that they turn from rising to falling, with zero beyond both ends."""
    changes = np.diff(heights, prepend=0, append=0)
    return np.sum(np.diff(np.sign(changes[abs(changes) > 0.004 * heights.max()])) < 0)


@pytest.mark.parametrize(
    ("y", "family"),
    [
        (stats.nbinom.ppf(LEVELS, 0.6, 0.02), "negative_binomial"),
        (np.exp(5 + 1.2 * NORMAL).round() + 1, "negative_binomial"),
        ((6 * NORMAL).round() / 2, "gaussian"),
        ((40 * NORMAL).round() / 4 + 1e6, "gaussian"),
        (5 * (40 + 3 * NORMAL).round(), "poisson"),
        (10 * (100 + 9 * NORMAL).round(), "gaussian"),
        ((1.3 * NORMAL).round(1).astype(np.float32), "gaussian"),
        (((5 * NORMAL).round() / 3).round(2), "gaussian"),
        (np.log(np.exp(1.5 + 0.7 * NORMAL).round() + 1), "gaussian"),
        (np.exp(1.3 * NORMAL).round(1) + 0.1, "lognormal"),
        (stats.cauchy.ppf(LEVELS), "student"),
    ],
)
def test_a_law_with_one_peak_is_drawn_with_one(y, family):
    assert peaks(bars(plotted("y ~ 1", {"y": y}, family=family))) == 1


def test_a_real_second_peak_is_drawn():
    y = (4 * NORMAL + 20 * (np.arange(len(NORMAL)) % 2)).round() / 2
    assert peaks(bars(plotted("y ~ 1", {"y": y}))) == 2


def test_the_last_bin_of_a_bounded_count_is_no_lower_than_the_others():
    chance = np.linspace(-6, 6, 1010)
    figure = plotted("y ~ x", {"y": np.arange(1010) // 10, "x": chance}, family="logistic", trials=100)
    np.testing.assert_allclose(bars(figure), bars(figure)[0])


def test_a_lone_greatest_count_is_drawn_as_one_row():
    y = np.append(stats.poisson.ppf(LEVELS[::10], 300), 420)
    assert bars(plotted("y ~ 1", {"y": y}, family="poisson"))[-1] == pytest.approx(1 / len(y))


def test_tails_are_in_no_bin_and_a_remark_counts_them():
    y = stats.cauchy.ppf(LEVELS[1::3])
    axes = plotted("y ~ 1", {"y": y}, family="student").axes[0]
    beyond = np.mean((y < axes.patches[0].get_x()) | (y > axes.patches[-1].get_x() + axes.patches[-1].get_width()))
    assert bars(axes.figure).sum() == pytest.approx(1 - beyond)
    assert f"{beyond:.1%} of rows" in axes.get_title(loc="right")
    simulated = np.array(axes.collections[0].get_segments())[:, 1, 1]
    assert simulated[[0, -1]].max() < beyond / 2


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scale", [1, 1e4])
def test_any_proper_prior_is_drawn_beside_the_data(family, scale):
    priors = {"coefficients": stats.norm(0, scale)}
    figure = fp.Regression("y ~ x + (1 | g)", table_for(family), family=family, priors=priors).plot_predictive()
    figure.savefig(io.BytesIO(), dpi=20)
    assert np.isfinite(figure.axes[0].get_xlim()).all()
    assert np.ptp(figure.axes[0].lines[-1].get_ydata()) > 0


def test_the_curves_of_a_prior_have_its_predictive_law():
    """The mean of 60 numbers in [0, 1] errs by 0.35 with a chance under 1e-6 (Hoeffding), and the ends by far less."""
    model = fp.GLM(np.ones((500, 1)), NORMAL[6::12] + 9, family="gaussian", noise_scale=1, prior_scale=3)
    *curves, observed = model.plot_predictive().axes[0].lines
    places = observed.get_xdata()
    found = np.mean([curve.get_ydata() for curve in curves], axis=0)
    assert abs(found - stats.norm.cdf(places, 0, 10**0.5)).max() < 0.35
    assert abs(found - observed.get_ydata()).max() > 0.35
    np.testing.assert_allclose(observed.get_ydata(), stats.norm.cdf(places, 9), atol=0.002)


def test_a_prior_whose_outcomes_overflow_says_so():
    model = fp.Regression("y ~ x", table_for("poisson"), family="poisson", priors={"x": stats.norm(0, 1e5)})
    assert "are not finite" in model.plot_predictive().axes[0].get_title(loc="right")


def test_a_flat_prior_has_no_picture():
    with pytest.raises(ValueError, match=r"'x' has a flat prior.*proper one"):
        fp.Regression("y ~ x", table_for("gaussian"), priors={"x": None}).plot_predictive()
    assert not matplotlib.pyplot.get_fignums()
