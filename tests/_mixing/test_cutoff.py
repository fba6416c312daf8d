import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import fastprox as fp

matplotlib.use("Agg")


def isotropic(dim):
    return fp.Gaussian(np.zeros(dim), 1), fp.Proximal(dim**-0.5), np.ones(dim)


def one_slow_direction(size):
    return fp.Gaussian([0, 0], [size, 1]), fp.Langevin(), [3 * size**0.5, 1]


def test_the_window_shrinks_beside_the_mixing_time_under_the_product_condition():
    family = fp.cutoff(isotropic, [16, 256, 10**6])
    assert [time.low for time in family.mixing_times] == [9, 54, 7362]
    assert [ratio.high for ratio in family.ratios] == pytest.approx([5 / 9, 21 / 54, 1284 / 7362])
    assert [ratio.low for ratio in family.product_ratios] == pytest.approx([9 / 5, 54 / 17, 7362 / 1001])
    assert all(w.high < bound < 30 * w.high for w, bound in zip(family.windows, family.window_bounds, strict=True))
    assert "1,000,000" in family.summary()


def test_one_slow_direction_has_no_cutoff():
    family = fp.cutoff(one_slow_direction, [100, 10**6])
    assert np.array(family.ratios) == pytest.approx(1.1524917697 / 1.5609897562)
    assert np.array(family.product_ratios) == pytest.approx(1.5609897562)


def test_coupled_brackets_hold_the_exact_figures():
    """False alarm below 2e-4."""
    exact, coupled = (
        fp.cutoff(isotropic, [4, 16], method=method, confidence=0.9999, rng=0) for method in ("exact", "coupling")
    )
    for name in ("mixing_times", "windows", "ratios", "product_ratios"):
        for (value, _), (low, high) in zip(getattr(exact, name), getattr(coupled, name), strict=True):
            assert low <= value <= high < np.inf


def test_plots_show_the_computed_curves():
    family = fp.cutoff(isotropic, [16, 256])
    curve = family.curves[1]
    np.testing.assert_allclose(family.plot().axes[0].lines[1].get_xydata().T, [curve.times / 54, curve.upper])
    labels = [text.get_text() for text in curve.plot().axes[0].get_legend().get_texts()]
    assert labels == ["exact", "window: 21", "mixing time at 0.25: 54"]
    pyplot.close("all")


def test_a_dict_gives_each_size_its_own_tuning_and_reference():
    def problem(size):
        target = fp.Gaussian([0, 0], size**2)
        shared = {"target": target, "sampler": fp.Proximal(0.3), "start": [3 * size, 0], "rng": 0}
        return shared | {"tuning": fp.Tuning(scale=[size, size]), "reference": target.exact_draws(600, rng=1)}

    family = fp.cutoff(problem, [1, 1024])
    assert family.mixing_times[0] == family.mixing_times[1] and "your reference" in family.curves[1].summary()
    assert "~" in family.summary() and "is an estimate" in family.summary()

    axes = family.plot().axes[0]
    curve, time = family.curves[0], family.mixing_times[0].estimate
    np.testing.assert_allclose(axes.lines[0].get_xydata().T, [curve.times / time, curve.estimate])
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["1 (estimate)", "1,024 (estimate)", "lower to upper end\n(95% confidence)"]
    axes = curve.plot().axes[0]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), curve.estimate)
    assert all("estimate" in text.get_text() or "end" in text.get_text() for text in axes.get_legend().get_texts())
    pyplot.close("all")


@pytest.mark.parametrize(
    ("problem", "sizes", "eps", "message"),
    [
        (isotropic, [], 0.25, "sizes"),
        (isotropic, [4], 0.6, "eps"),
        (fp.Gaussian([0]), [4], 0.25, "problem.*pass a function"),
        (lambda size: size, [4], 0.25, "problem"),
        (lambda size: {"target": None, "sampler": None}, [4], 0.25, "problem.*start"),
        (lambda size: {"target": None, "sampler": None, "start": None, "eps": 0.1}, [4], 0.25, "problem.*eps"),
    ],
)
def test_bad_arguments_are_named(problem, sizes, eps, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fp.cutoff(problem, sizes, eps=eps)


def test_a_size_that_never_mixes_is_named_in_the_legend():
    family = fp.cutoff(lambda dim: (fp.Gaussian(np.zeros(dim)), fp.LMC(0.1), np.full(dim, 3)), [10, 10_000])
    labels = [text.get_text() for text in family.plot().axes[0].get_legend().get_texts()]
    assert labels == ["10", "10,000 (not drawn: mixing time inf)"]
    pyplot.close("all")
