import numpy as np
import pytest
from autoregression import autoregression
from matplotlib import pyplot

from fastprox._results.plot import plot_posterior

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def close_figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def titles(figure):
    return [axes.get_title(loc="left") for axes in figure.axes[::2]]


def test_the_panels_show_the_density_and_traces_of_the_chosen_coordinates():
    draws = autoregression(4, 100, 0.5, 3)
    figure = plot_posterior(draws, ["a", "b", "c"], coordinates=["c", np.int64(0), -2])
    assert titles(figure) == ["c", "a", "b"]
    density, edges, _ = figure.axes[0].patches[0].get_data()
    assert density @ np.diff(edges) == pytest.approx(1)
    assert (edges[0], edges[-1]) == (draws[..., 2].min(), draws[..., 2].max())
    np.testing.assert_array_equal([line.get_ydata() for line in figure.axes[1].lines], draws[..., 2])


def test_many_coordinates_and_chains_give_a_small_figure_that_says_so():
    figure = plot_posterior(autoregression(64, 5, 0, 1500), list(map(str, range(1500))))
    assert titles(figure) == list("01234567")
    assert len(figure.axes[1].lines) == 4
    assert "first 8 of 1,500" in figure.get_suptitle()


def test_a_name_that_is_bad_mathtext_is_drawn_as_text():
    name = r"$\cost_$ in $^$"
    figure = plot_posterior(autoregression(1, 10, 0), [name], coordinates=name)
    figure.canvas.draw()
    assert titles(figure) == [name]


@pytest.mark.parametrize("length", [1, 20])
def test_degenerate_draws_are_drawn_and_labelled(length):
    draws = autoregression(32, length, 0, 4) * [0, 1e-12, np.nan, 1]
    draws[0, 0, 3] = np.inf
    figure = plot_posterior(draws, list("abcd"))
    figure.canvas.draw()
    remarks = [axes.get_title(loc="right") for axes in figure.axes[::2]]
    assert remarks == ["", "", f"{32 * length} not finite", "1 not finite"]


@pytest.mark.parametrize("coordinates", [["z"], [2], [0.5], [True], [], [0] * 61])
def test_bad_coordinates_are_refused_before_a_figure_is_made(coordinates):
    with pytest.raises(ValueError, match=r"coordinates .*; pass"):
        plot_posterior(np.zeros((2, 4, 2)), ["a", "b"], coordinates=coordinates)
    assert not pyplot.get_fignums()
