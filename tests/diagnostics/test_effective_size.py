import numpy as np
import pytest
from arviz_stats.base import array_stats
from autoregression import autoregression, exact_ess
from scipy import stats

from fastprox.diagnostics import ess, mcse

FALSE_ALARM = 1e-4


def is_honest(size, chains, draws, correlation):
    """The variance of Gaussian chain means is chi-squared; dividing by the total only narrows its law."""
    low, high = stats.chi2.interval(1 - FALSE_ALARM / size.size, chains - 1)
    ratio = exact_ess(chains, draws, correlation) / size * (chains - 1)
    return bool(np.all((low < ratio) & (ratio < high)))


@pytest.mark.parametrize("method", ["bulk", "mean"])
@pytest.mark.parametrize(("draws", "correlation"), [(20, 0.5), (20, 0.9), (20, 0.99), (8, 0.9), (2, 0.5), (1, 0)])
def test_many_short_chains_get_their_true_size(method, draws, correlation):
    size = ess(autoregression(1024, draws, correlation, 3), method=method)
    assert is_honest(size, 1024, draws, correlation)


def test_the_check_rejects_a_sum_of_autocorrelations_that_the_chain_cuts_short():
    size = array_stats.ess(autoregression(1024, 8, 0.9, 3), chain_axis=0, draw_axis=1)
    assert not is_honest(size, 1024, 8, 0.9)


def test_mcse_matches_the_spread_of_means_of_short_chains():
    draws = autoregression(256, 6, 0.9, 400)
    low, high = stats.chi2.interval(1 - FALSE_ALARM, 400)
    means = draws.mean(axis=(0, 1))
    assert low < np.sum((means / mcse(draws)) ** 2) < high
    assert np.sum(means**2 / draws.var(axis=(0, 1))) * 256 * 6 > high


@pytest.mark.parametrize("chains", [1, 4, 32])
def test_long_chains_agree_with_arviz(chains):
    draws = np.exp(autoregression(chains, 400, 0.5, 3))
    axes = {"chain_axis": 0, "draw_axis": 1}
    for method in ("bulk", "mean"):
        np.testing.assert_allclose(ess(draws, method=method), array_stats.ess(draws, method=method, **axes))
    tail = array_stats.ess(draws, method="tail", prob=0.05, **axes)
    np.testing.assert_allclose(ess(draws, method="tail"), tail)
    np.testing.assert_allclose(mcse(draws), array_stats.mcse(draws, **axes))


def test_chains_that_sit_apart_are_worth_a_handful_of_draws():
    assert ess(autoregression(4, 1000, 0)[..., 0] + [[0], [10], [20], [30]]) < 10


def test_a_few_very_short_chains_get_no_estimate():
    assert np.isnan(ess(autoregression(4, 8, 0.9)))


@pytest.mark.parametrize("share", [0.02, 0.5, 0.98])
def test_a_quantity_of_two_values_has_a_tail_size_equal_to_its_mean_size(share):
    draws = autoregression(4, 1000, 0.5) < stats.norm.ppf(share)
    np.testing.assert_allclose(ess(draws, method="tail"), ess(draws, method="mean"))


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match="method is 'median'; pass one of 'bulk'"):
        ess(np.zeros((2, 10)), method="median")


@pytest.mark.simd
@pytest.mark.parametrize(("chains", "length"), [(1, 10), (3, 11), (4, 333), (2, 3001)])
def test_ties_odd_lengths_and_slow_or_antithetic_chains_agree_with_arviz(chains, length):
    """The slowest need more lags than are summed directly."""
    draws = np.dstack([autoregression(chains, length, correlation, 2) for correlation in (-0.9, 0, 0.9, 0.999)])
    draws[..., ::2] = (30 * draws[..., ::2]).round()
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(ess(draws, method="mean"), array_stats.ess(draws, method="mean", **axes))
    scores = stats.norm.ppf((stats.rankdata(draws.reshape(-1, 8), axis=0) - 0.375) / (chains * length + 0.25))
    np.testing.assert_allclose(ess(draws), array_stats.ess(scores.reshape(draws.shape), method="mean", **axes))


DRIFTS = {
    "together": lambda t, chains: 5 * t,
    "apart": lambda t, chains: 5 * (t - 0.5) * (-1) ** np.arange(chains)[:, None],
    "there and back": lambda t, chains: 10 * abs(t - 0.5),
    "settling": lambda t, chains: 10 * np.exp(-10 * t),
}


@pytest.mark.parametrize("chains", [15, 16, 64, 300])
@pytest.mark.parametrize("drift", DRIFTS.values(), ids=DRIFTS)
def test_drifting_chains_are_worth_no_more_than_arviz_says(chains, drift):
    draws = autoregression(chains, 200, 0)[..., 0] + drift(np.linspace(0, 1, 200), chains)
    axes = {"chain_axis": 0, "draw_axis": 1}
    for method, options in (("bulk", {}), ("mean", {}), ("tail", {"prob": 0.05})):
        assert ess(draws, method=method) == pytest.approx(array_stats.ess(draws, method=method, **axes, **options))
    assert mcse(draws) == pytest.approx(array_stats.mcse(draws, **axes))


@pytest.mark.parametrize("length", [2, 5, 9])
def test_very_short_chains_that_drift_are_worth_about_a_draw_for_each_half(length):
    draws = autoregression(100, length, 0)[..., 0] + np.linspace(0, 20, length)
    assert ess(draws, method="mean") < 3 * 100
