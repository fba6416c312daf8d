import numpy as np
import pytest
from autoregression import autoregression, exact_ess
from laws import normal_limit

from fastprox._state.batches import Batches


@pytest.mark.parametrize(("chains", "draws", "size"), [(32, 1024, 64), (1, 32768, 64), (1024, 32, 16)])
def test_effective_size_is_within_its_stated_error(chains, draws, size):
    batches = Batches.of(autoregression(chains, draws, 0.6, 5), size, np.zeros(5))
    found = batches.assess()
    for ess, correlation in zip(found.ess, (0.6, 0.36), strict=True):
        assert abs(np.log(ess / exact_ess(chains, draws, correlation))).max() < normal_limit(10) * batches.error
    assert found.rhat.max() < 1.01
    np.testing.assert_allclose(found.kurtosis, 3, rtol=0.1)


def test_merging_equals_batching_afresh():
    draws = 5 + autoregression(4, 128, 0.5, 3)
    merged, fresh = Batches.of(draws, 16, np.ones(3)).merged(), Batches.of(draws, 32, np.ones(3))
    np.testing.assert_allclose(merged.done, fresh.done)
    np.testing.assert_allclose(merged.moments(), [draws.mean(axis=(0, 1)), draws.var(axis=(0, 1))])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + np.arange(32)[:, None, None] / 32,
        lambda x: x + np.linspace(0, 1, 256)[:, None],
        lambda x: x * np.where(np.arange(32) < 8, 2, 1)[:, None, None],
        np.zeros_like,
    ],
)
def test_shifted_drifting_wider_and_constant_chains_disagree(spoil):
    assert not Batches.of(spoil(autoregression(32, 256, 0)), 16, np.zeros(1)).assess().rhat.max() < 1.01


def test_many_chains_that_drift_in_opposite_ways_are_worth_few_draws():
    drift = np.linspace(-3, 3, 200) * (-1) ** np.arange(64)[:, None]
    draws = (np.random.default_rng(0).normal(size=(64, 200)) + drift)[..., None]
    assert Batches.of(draws, 50, np.zeros(1)).assess().ess[0, 0] < draws.size / 20
