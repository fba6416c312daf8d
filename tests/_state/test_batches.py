import numpy as np
import pytest
from autoregression import autoregression, exact_ess
from laws import normal_limit

import fastprox as fp
from fastprox._diagnostics._sums import batch_sums, orthonormalised, series_sums
from fastprox._state.batches import Batches


@pytest.mark.parametrize(("chains", "draws", "size"), [(32, 1024, 64), (1, 32768, 64), (1024, 32, 16)])
def test_effective_size_is_within_its_stated_error(chains, draws, size):
    batches = Batches.of(autoregression(chains, draws, 0.6, 5), size, np.zeros(5))
    found = batches.assess()
    for ess, correlation in zip(found.ess, (0.6, 0.36), strict=True):
        assert abs(np.log(ess / exact_ess(chains, draws, correlation))).max() < normal_limit(10) * batches.error
    assert found.rhat.max() < 1.01
    np.testing.assert_allclose(found.kurtosis, 3, rtol=0.1)


@pytest.mark.simd
@pytest.mark.parametrize(("count", "dim"), [(1, 1), (2, 8), (5, 11)])
def test_compiled_sums_are_numpys_far_from_the_origin(count, dim):
    noise = np.random.default_rng(0).integers(-99, 99, size=(count, 3, 2, 2, dim))
    mean, between, within, parts = batch_sums(tuple((2.0**30 + noise).reshape(count, 3, -1)))
    means, squares = noise[:, :, :, 0], noise[:, :, :, 1]
    centred = means - means.mean(axis=(0, 1))
    np.testing.assert_allclose([mean, within], 2.0**30 + np.mean([means, squares], axis=(1, 2)), rtol=1e-15)
    np.testing.assert_allclose(between, means.var(axis=(0, 1)), rtol=1e-12)
    half = max(1, count // 2)
    np.testing.assert_allclose(parts[::2], [centred[:half].mean(axis=0), centred.mean(axis=0)], atol=1e-12)
    assert count == 1 or np.allclose(parts[1], centred[-half:].mean(axis=0))

    series = centred[:, :, 0]
    by_chain, *pooled = series_sums(2.0**30 + means[:, :, 0])
    expected = series**2, series.mean(axis=1, keepdims=True) ** 2, series[:, :1], series[:, 1:] * series[:, :-1]
    np.testing.assert_allclose(by_chain, series.mean(axis=1), atol=1e-6)
    np.testing.assert_allclose(pooled, [each.mean(axis=(0, 1)) for each in expected], atol=1e-4)


@pytest.mark.simd
@pytest.mark.parametrize("length", [3, 8, 21])
def test_orthonormalised_rows_are_those_of_a_qr_factorisation_and_an_empty_row_stays_so(length):
    rows = np.random.default_rng(0).standard_normal((3, length))
    q, r = np.linalg.qr(rows.T)
    expected = np.insert((q * np.sign(r.diagonal())).T, 1, 0, axis=0)
    np.testing.assert_allclose(orthonormalised(np.insert(rows, 1, 0, axis=0)), expected, atol=1e-12)


@pytest.mark.checked
def test_a_job_of_several_batches_gives_each_its_own_draws():
    state = fp.sample(fp.Gaussian([0, 5, 1]), chains=11, draws=200, rng=0)._state
    expected = Batches.of(state.store[:, :192], 16, state.centre)
    np.testing.assert_allclose(state.batches.done, expected.done, atol=1e-12)
    np.testing.assert_allclose(state.chains.moments[:, :3], state.store[:, 192:].mean(axis=1), atol=1e-12)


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
