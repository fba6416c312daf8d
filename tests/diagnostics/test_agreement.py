import numpy as np
import pytest
from arviz_stats.base import array_stats
from autoregression import autoregression

from fastprox.diagnostics import nested_rhat, rhat


@pytest.mark.parametrize("length", [4, 101, 400])
def test_rhat_agrees_with_arviz(length):
    draws = autoregression(4, length, 0.7, 3)
    draws[0] = draws[0] * [1, 3, 1] + [0, 0, 1]
    np.testing.assert_allclose(rhat(draws), array_stats.rhat(draws, chain_axis=0, draw_axis=1))


def test_chains_that_sit_apart_are_flagged():
    draws = autoregression(4, 1000, 0)[..., 0] + [[0], [10], [20], [30]]
    assert rhat(draws) > 2
    assert nested_rhat(draws) > 2


def test_one_drifting_chain_is_judged_by_its_halves():
    assert rhat(autoregression(1, 1000, 0)[..., 0] + np.linspace(0, 5, 1000)) > 1.2


@pytest.mark.parametrize("length", [1, 2, 3])
def test_rhat_needs_four_draws(length):
    assert np.isnan(rhat(autoregression(4, length, 0)))


@pytest.mark.parametrize("groups", [None, 2, [0, 0, 1, 1], ["b", "b", "a", "a"], [7.0, 7.0, -1.0, -1.0]])
def test_nested_rhat_works_with_one_draw_per_chain(groups):
    assert nested_rhat([[0], [1], [2], [3]], groups) == pytest.approx(np.sqrt(5))


def test_nested_rhat_takes_groups_of_unequal_size():
    # Means 1 and 5, variances 2 and 1.
    assert nested_rhat([[0], [4], [2], [5], [6]], [0, 1, 0, 1, 1]) == pytest.approx(np.sqrt(1 + 8 / 1.5))


def test_nested_rhat_agrees_with_arviz():
    draws, groups = autoregression(12, 10, 0.7, 3), np.arange(12) % 3
    expected = array_stats.rhat_nested(draws, groups, method="identity", chain_axis=0, draw_axis=1)
    np.testing.assert_allclose(nested_rhat(draws, groups), expected)


def test_nested_rhat_passes_short_stationary_chains_but_not_a_stray_group():
    # A group is worth 460 draws, so a false alarm needs chi-squared(3) > 27.7: under 1e-5.
    draws = autoregression(1024, 20, 0.9)
    assert nested_rhat(draws) < 1.01 < 1.3 < rhat(draws)
    draws[:256] += 1
    assert nested_rhat(draws) > 1.05


@pytest.mark.parametrize(
    ("chains", "groups", "message"),
    [
        (4, 1, "groups is 1; pass a whole number from 2 to 4"),
        (4, 5, "groups is 5"),
        (4, 2.5, "groups is 2.5"),
        (4, [0, 1], r"groups has shape \(2,\)"),
        (4, [3, 3, 3, 3], "every chain the label 3"),
        (4, 4, "alone with a single draw"),
        (1, None, "1 chain"),
    ],
)
def test_bad_groups_are_refused(chains, groups, message):
    with pytest.raises(ValueError, match=message):
        nested_rhat(np.arange(chains)[:, None], groups)


@pytest.mark.simd
@pytest.mark.parametrize("length", [5, 64, 333])
def test_rhat_of_tied_and_skewed_draws_agrees_with_arviz(length):
    draws = np.exp(autoregression(5, length, 0.7, 4)).round(1)
    draws[0] *= [1, 3, 0.2, -1]
    np.testing.assert_allclose(rhat(draws), array_stats.rhat(draws, chain_axis=0, draw_axis=1))
