"""Exact mixing times. The reference values come from an independent implementation."""

import math
import pickle

import numpy as np
import pytest

import fastprox as fp


def normal(dim):
    return fp.Gaussian(np.zeros(dim), 1)


@pytest.mark.parametrize(
    ("target", "sampler", "start", "time", "window"),
    [
        (normal(1), fp.Langevin(), 3, 1.5609897561750385, 1.1524917697166597),
        (normal(10**6), fp.Langevin(), 1, 7.358303637689646, 1.2837585979275117),
        (normal(10**6), fp.Proximal(1e-3), 1, 7362, 1284),
        (normal(256), fp.Proximal(1 / 16), 0, 24, 10),
        (normal(256), fp.LMC(0.02), 1, 161, 64),
        (normal(256), fp.LMC(0.2), 2, math.inf, math.inf),
        (fp.Product("logistic", 1), fp.Proximal(0.5), 4, 9, 7),
        (fp.Product("logistic", 10_000), fp.Proximal(1.0), 2, 20, 5),
    ],
)
def test_mixing_times_match_reference_values(target, sampler, start, time, window):
    curve = fp.mixing(target, sampler, start=np.full(target.dim, start))
    assert curve.mixing_time(0.25) == pytest.approx((time, time), rel=1e-6)
    assert curve.window(0.25) == pytest.approx((window, window), rel=1e-6)
    assert (curve.method, curve.certified) == ("exact", True)
    assert np.array_equal(curve.lower, curve.upper)


def test_distances_match_reference_values():
    start = fp.Gaussian(np.zeros(100), 9)
    found = fp.distances(normal(100), fp.Proximal(0.2), start=start, times=[12, 8])
    assert found.tv == pytest.approx([0.26495327591436935, 0.7952003843763391], abs=1e-9)
    assert found.kl == pytest.approx([0.23737620007795296, 3.65700867319295])
    assert found.wasserstein == pytest.approx([0.4911053836085477, 1.9695578174766457])
    found = fp.distances(fp.Product("logistic", 32), fp.Proximal(1.0), start=np.full(32, 2), times=[5])
    assert (found.tv[0], found.kl[0]) == pytest.approx((0.5700196107463242, 1.194639739726002), abs=1e-5)


def test_rotating_the_problem_changes_nothing():
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(100, 100)))[0]
    variances, start = np.repeat([4, 0.25], [10, 90]), np.repeat([3, 1], [10, 90])
    target = fp.Gaussian(np.arange(100), axes * variances @ axes.T)
    assert fp.mixing(target, fp.Proximal(0.1), start=np.arange(100) + axes @ start).mixing_time() == (82, 82)


def test_only_the_length_of_the_start_matters_on_an_isotropic_target():
    start = np.random.default_rng(0).normal(size=10**6)
    start *= 1000 / np.linalg.norm(start)
    assert fp.mixing(normal(10**6), fp.Proximal(1e-3), start=start).mixing_time() == (7362, 7362)


def test_more_steps_than_an_integer_array_holds():
    curve = fp.mixing(fp.Gaussian([0, 0], [1e-12, 1e12]), fp.Proximal(1e-12), start=[1, 3e6])
    assert curve.mixing_time().low == pytest.approx(1.5609897561750385e24)


def test_lmc_that_only_passes_near_the_target_warns():
    curve = fp.mixing(normal(1000), fp.LMC(0.1), start=np.zeros(1000))
    with pytest.warns(UserWarning, match="settles at distance 0.434"):
        assert curve.mixing_time(0.25) == (13, 13)
    assert curve.bias == pytest.approx(0.43360608579799775)
    assert "No theoretical bound" in curve.summary()


def test_lmc_on_a_grid_mixes_as_the_closed_form_does():
    disguised = fp.Product(fp.Potential(lambda x: x[0] ** 2 / 2, lambda x: x, dim=1, smoothness=1), 256)
    for against in ("target", "limit"):
        grid, closed = (
            fp.mixing(target, fp.LMC(0.2), start=np.full(256, 2), against=against)
            for target in (disguised, normal(256))
        )
        assert (grid.mixing_time(0.25), grid.mixing_time(0.5)) == (closed.mixing_time(0.25), closed.mixing_time(0.5))
        assert grid.bias == pytest.approx(0.4485410216614596, abs=1e-5)


def test_a_start_at_the_target_has_mixed():
    assert fp.mixing(normal(3), fp.Langevin(), start=normal(3)).mixing_time() == (0, 0)


def test_tuning_gives_the_chain_of_the_whitened_problem():
    target, tuning = fp.Gaussian([5, -5], [100, 0.01]), fp.Tuning(centre=[5, -5], scale=[10, 0.1])
    assert fp.mixing(target, fp.Proximal(0.5), start=[45, -4.6], tuning=tuning).mixing_time() == (6, 6)


def test_tuning_keeps_the_walls_and_the_l1_term():
    raw = fp.Composite(fp.Gaussian([0, 0], [100, 0.01]), l1=[0.1, 0], lower=[-np.inf, 0])
    whitened = fp.Composite(normal(2), l1=[1, 0], lower=[-np.inf, 0])
    tuning = fp.Tuning(centre=[1, 0], scale=[10, 0.1])
    found = fp.mixing(raw, fp.Proximal(0.2), start=[30, 0.3], tuning=tuning, steps=20)
    assert found.upper == pytest.approx(fp.mixing(whitened, fp.Proximal(0.2), start=[3, 3], steps=20).upper, abs=1e-5)


def test_tuning_carries_a_gaussian_start_along():
    root = np.array([[2.0, 0], [1, 1]])
    target, start = fp.Gaussian([0, 0], root @ root.T), fp.Gaussian([2, 1], [0.5, 3])
    inverse = np.linalg.inv(root)
    moved = fp.Gaussian(inverse @ [2, 1], inverse @ np.diag([0.5, 3]) @ inverse.T)
    found = fp.mixing(target, fp.Proximal(0.2), start=start, tuning=fp.Tuning(scale=root), steps=5)
    assert found.upper == pytest.approx(fp.distances(normal(2), fp.Proximal(0.2), start=moved, times=range(6)).tv)


def test_exact_result_is_not_limited_to_its_times_and_survives_pickling():
    curve = fp.mixing(fp.Product("logistic", 32), fp.Proximal(1.0), start=np.full(32, 2), steps=3)
    assert curve.times.tolist() == [0, 1, 2, 3]
    assert pickle.loads(pickle.dumps(curve)).mixing_time() == (9, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda curve: curve.mixing_time(0), "eps"),
        (lambda curve: curve.mixing_time(1), "eps"),
        (lambda curve: curve.mixing_time(math.nan), "eps"),
        (lambda curve: curve.window(0.5), "below 0.5"),
    ],
)
def test_a_level_out_of_range_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(fp.mixing(normal(2), fp.Langevin(), start=[1, 1]))


POSTERIOR = fp.GLM([[1, 0.5], [1, -1]], [1, 0], family="logistic", prior_scale=1)


@pytest.mark.parametrize(
    ("target", "sampler", "options", "message"),
    [
        (POSTERIOR, fp.Proximal(0.1), {}, "method='coupling'"),
        (normal(2), fp.MALA(0.1), {}, "method='coupling'"),
        (normal(2), fp.Proximal(0.1, oracle="inner"), {}, "method='coupling'"),
        (normal(2), fp.LMC(2.5), {}, "step_size"),
        (fp.Gaussian([0, 0], [1, 0]), fp.Langevin(), {}, "target|variance"),
        (normal(3), fp.Langevin(), {}, "start"),
        (fp.Product("uniform", 2, loc=2), fp.Proximal(0.1), {}, "start"),
        (normal(2), fp.Langevin(), {"against": "mode"}, "against"),
        (normal(2), fp.Langevin(), {"reference": np.zeros((9, 2))}, "reference"),
    ],
)
def test_an_exact_answer_that_does_not_exist_is_refused(target, sampler, options, message):
    with pytest.raises(ValueError, match=message):
        fp.mixing(target, sampler, start=[1, 1], method="exact", **options)


@pytest.mark.parametrize("times", [[-1], [0.5], [math.nan]])
def test_a_chain_has_only_whole_times(times):
    with pytest.raises(ValueError, match="times"):
        fp.distances(normal(2), fp.Proximal(0.1), start=[1, 1], times=times)


def test_exact_distances_are_in_the_reported_coordinates():
    """An ordinal regression's chains move in coordinates of their own, here about three times as wide."""
    target = fp.Regression("y ~ 1", {"y": [0] * 12 + [1] * 18}, family="ordinal")
    grid = np.linspace(-6, 6, 4001)
    weights = np.exp(-target.potential(grid[:, None]))
    mean_square = np.average((grid - 0.5) ** 2, weights=weights)
    variance = np.cov(grid, aweights=weights, ddof=0)
    found = fp.distances(target, fp.Proximal(), start=[0.5], times=[0, math.inf])
    assert found.wasserstein[0] == pytest.approx(math.sqrt(mean_square), rel=1e-4)
    assert variance <= found.poincare[1] < 1.1 * variance  # the law is nearly normal


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lower", [1e6, 1e7])
def test_a_law_too_narrow_for_a_grid_is_refused_or_simulated(lower):
    target = fp.Composite(normal(1), lower=lower)
    problem = {"target": target, "sampler": fp.Proximal(0.1 / lower**2), "start": [lower]}
    with pytest.raises(ValueError, match="too narrow"):
        fp.distances(**problem, times=[3])
    assert fp.mixing(**problem, chains=64, steps=8, rng=0).method == "coupling"
    low, high = fp.theory.poincare_constant(target)
    assert low <= 4 / lower**2 <= high  # the law is nearly exponential
