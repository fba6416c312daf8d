import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import fastprox as fp

matplotlib.use("agg")
LEVELS = ["$a^$", "_under", "<b>", "two\nlines", "x" * 200 + "1", "x" * 200 + "2"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def table(levels, repeats=8):
    rng = np.random.default_rng(0)
    level = np.arange(repeats * len(levels)) % len(levels)
    columns = {f"x{at}": rng.normal(size=len(level)) for at in range(10)}
    return columns | {"g": np.array(list(levels))[level], "y": 5 + rng.normal(rng.normal(0, 2, len(levels))[level])}


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("forest") / "fit"
    fp.sample(fp.Regression("y ~ . + (x0 | g)", table(LEVELS)), ess=400, rng=0).save(path)
    return fp.load(path)


def titles(figure):
    return [axes.get_title(loc="left") for axes in figure.axes[::2]]


@pytest.mark.parametrize("total", [False, True])
def test_a_forest_has_each_levels_mean_and_interval_in_order(fit, total):
    figure = fit.plot_forest("Intercept|g", total=total, probability=0.8)
    figure.savefig(io.BytesIO(), dpi=20)
    axes = figure.axes[0]
    values = fit["Intercept|g"] + total * fit["Intercept"][..., None]
    order = np.argsort(values.mean(axis=(0, 1)))
    np.testing.assert_allclose(axes.lines[0].get_xdata(), values.mean(axis=(0, 1))[order])
    ends = np.array(axes.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends.T, np.quantile(values, [0.1, 0.9], axis=(0, 1))[:, order])
    for label, at in zip(axes.get_yticklabels(), order, strict=True):
        assert label.get_text()[-3:] == sorted(LEVELS)[at][-3:]
    assert axes.get_xlabel().startswith("total" if total else "departure")


def test_a_forest_of_many_levels_draws_all_and_names_the_ends():
    fit = fp.sample(fp.Regression("y ~ (1 | g)", table(range(150), 3)), ess=200, rng=0)
    whole, ends = fit.plot_forest("Intercept|g").axes
    assert len(whole.lines[0].get_xdata()) == 150
    order = np.argsort(fit["Intercept|g"].mean(axis=(0, 1)))
    assert [int(label.get_text()) for label in ends.get_yticklabels()] == [*order[:15], *order[-15:]]


def test_a_forest_that_cannot_be_drawn_is_refused_with_a_cure(fit):
    with pytest.raises(ValueError, match=r"pass 'Intercept\|g' or 'x0\|g'"):
        fit.plot_forest("g")
    with pytest.raises(ValueError, match="no coefficient 'x0'"):
        fp.sample(fp.Regression("y ~ (0 + x0 | g)", table("abc")), ess=100, rng=0).plot_forest("x0|g", total=True)
    with pytest.raises(ValueError, match="no variable with levels"):
        fp.sample(fp.Gaussian([0]), ess=100, rng=0).plot_forest("x")
    assert not pyplot.get_fignums()


def test_plot_shows_the_sds_and_the_noise_however_many_coefficients_there_are(fit):
    assert titles(fit.plot()) == [*fit.names[:5], "sigma", "sd(Intercept|g)", "sd(x0|g)"]


def test_plot_shows_the_parameters_of_a_users_family(tmp_path):
    family = fp.Family(lambda y, eta, b: -abs(y - eta) / b - np.log(2 * b), parameters={"b": stats.expon()})
    model = fp.Regression("y ~ .", table("ab", 40), family=family, priors={"coefficients": stats.norm(0, 9)})
    fit = fp.sample(model, ess=100, rng=0)
    fit.save(tmp_path / "fit")
    assert titles(fit.plot())[-1] == titles(fp.load(tmp_path / "fit").plot())[-1] == "b"


def test_plot_and_summary_take_a_variables_name_or_a_pattern(fit):
    assert titles(fit.plot(["sd(*", 0])) == ["sd(Intercept|g)", "sd(x0|g)", "Intercept"]
    assert len(set(titles(fit.plot("x0|g")))) == len(LEVELS)
    np.testing.assert_allclose(fit.summary("x0|g")["mean"], fit["x0|g"].mean(axis=(0, 1)))
