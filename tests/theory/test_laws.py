"""The exact laws against calculations that share none of their code."""

import math

import numpy as np
import pytest
from scipy import linalg, stats

import fastprox as fp
from fastprox.theory._crossing import first_time
from fastprox.theory._gaussian import GaussianLaws, GaussianPair

FIELDS = ("tv", "kl", "wasserstein", "chi2", "poincare")


def pair(counts, ratio, shift):
    counts, ratio, shift = (np.array(values, dtype=float, ndmin=1) for values in (counts, ratio, shift))
    return GaussianPair(counts, ratio, ratio - 1, counts * shift)


@pytest.mark.parametrize("dim", [1, 2, 3, 50])
@pytest.mark.parametrize(("ratio", "shift"), [(0.01, 0), (0.6, 0.05), (1.2, 0.01), (3, 0.5)])
def test_isotropic_tv_matches_the_noncentral_chi_squared_law(dim, ratio, shift):
    # The densities cross on a sphere, whose mass under each law is a noncentral chi-squared value.
    centre = dim * shift / (1 - ratio) ** 2
    radius = ratio * (centre - dim * math.log(ratio) / (1 - ratio))
    expected = abs(stats.ncx2.cdf(radius / ratio, dim, ratio * centre) - stats.ncx2.cdf(radius, dim, centre))
    assert pair(dim, ratio, shift).tv() == pytest.approx(expected, abs=1e-9)


def test_power_series_for_many_variances_matches_the_plain_sum():
    many = pair(np.ones(500), np.repeat([0.97, 1.01], 250), np.repeat([1e-3, 0], 250))
    assert many.tv() == pytest.approx(pair([250, 250], [0.97, 1.01], [1e-3, 0]).tv(), abs=1e-11)


@pytest.mark.parametrize("sampler", [fp.Langevin(1.0), fp.Proximal(2.0), fp.LMC(0.01)], ids=repr)
@pytest.mark.parametrize("spread", [0, 0.5])
def test_merging_many_variances_changes_no_distance(sampler, spread):
    rng = np.random.default_rng(0)
    variances, mean = np.exp(rng.uniform(0, 4, 5000)), rng.normal(size=5000)
    target, start = fp.Gaussian(np.zeros(5000), variances), fp.Gaussian(mean, spread)
    process, time = {"langevin": ("langevin", 90), "auto": ("proximal", 50), "lmc": ("lmc", 9000)}[sampler.method]
    whole = GaussianLaws(process, sampler.step_size, variances, mean, np.full(5000, float(spread))).measures(time)
    found = fp.distances(target, sampler, start=start, times=time)
    assert 0.05 < whole.tv < 0.95
    assert [getattr(found, name) for name in FIELDS] == pytest.approx(whole, rel=1e-9)


def test_tiny_distances_keep_their_relative_accuracy():
    laws = GaussianLaws("langevin", 1, np.ones(100), np.ones(100), np.zeros(100))
    assert laws.tv(30) == pytest.approx(10 * math.exp(-30) / math.sqrt(2 * math.pi), rel=1e-6, abs=0)


@pytest.mark.parametrize("step_size", [0.2, 1.0, 1.5])
def test_a_start_that_does_not_commute_follows_the_matrix_recursion(step_size):
    cov, centre = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([1.0, -1.0])
    mean, spread = np.array([3.0, 2.0]), np.array([[0.5, -0.3], [-0.3, 3.0]])
    found = fp.distances(fp.Gaussian(centre, cov), fp.LMC(step_size), start=fp.Gaussian(mean, spread), times=[3])
    precision = np.linalg.inv(cov)
    drift = np.eye(2) - step_size * precision
    for _ in range(3):
        mean, spread = centre + drift @ (mean - centre), drift @ spread @ drift.T + 2 * step_size * np.eye(2)
    offset, root = mean - centre, linalg.sqrtm(cov)
    kl = (
        np.trace(precision @ spread) - 2 + offset @ precision @ offset - np.log(np.linalg.det(precision @ spread))
    ) / 2
    squared = offset @ offset + np.trace(cov + spread - 2 * linalg.sqrtm(root @ spread @ root))
    grid = np.stack(np.meshgrid(*2 * [np.arange(-12, 12, 0.03)]), axis=-1)
    overlap = np.minimum(
        stats.multivariate_normal(mean, spread).pdf(grid), stats.multivariate_normal(centre, cov).pdf(grid)
    )
    assert found.tv[0] == pytest.approx(1 - overlap.sum() * 0.03**2, abs=1e-5)
    assert (found.kl[0], found.wasserstein[0] ** 2) == pytest.approx((kl, squared))
    assert found.poincare[0] == pytest.approx(np.linalg.eigvalsh(spread)[-1])


@pytest.mark.parametrize(("dim", "spread"), [(1, 0), (2, 0), (5, 0.3), (10_000, 0)])
@pytest.mark.parametrize(
    ("sampler", "times"),
    [(fp.Langevin(), [0, 0.01, 2, 20]), (fp.LMC(0.05), [0, 1, 30, 300]), (fp.Proximal(0.5), [0, 1, 8, 60])],
)
def test_grid_laws_match_the_closed_form_on_a_gaussian_in_disguise(sampler, times, dim, spread):
    marginal = fp.Potential(lambda x: x[:, 0] ** 2 / 2, lambda x: x, dim=1, convexity=1, smoothness=1, vectorized=True)
    start = fp.Gaussian(np.full(dim, 4.0), spread)
    grid = fp.distances(fp.Product(marginal, dim, loc=1, scale=2), sampler, start=start, times=times)
    closed = fp.distances(fp.Gaussian(np.ones(dim), 4), sampler, start=start, times=times)
    np.testing.assert_allclose(grid.tv, closed.tv, atol=3e-6)
    for name in FIELDS[1:]:
        np.testing.assert_allclose(getattr(grid, name), getattr(closed, name), rtol=1e-3, atol=1e-4, err_msg=name)


def test_reflected_diffusion_matches_its_cosine_series():
    x, orders, times = (np.arange(20_000) + 0.5) / 20_000, np.arange(1, 60)[:, None] * math.pi, [0.003, 0.05, 0.3]
    gaps = [2 * np.sum(np.exp(-t * orders**2) * np.cos(0.1 * orders) * np.cos(x * orders), axis=0) for t in times]
    found = fp.distances(fp.Product("uniform", 1), fp.Langevin(), start=[0.1], times=times)
    np.testing.assert_allclose(found.tv, np.abs(gaps).mean(axis=1) / 2, atol=3e-6)
    np.testing.assert_allclose(found.chi2, np.square(gaps).mean(axis=1), rtol=1e-4)


@pytest.mark.parametrize("step_size", [0.003, 0.05, 0.1, 0.7, 1.3])
@pytest.mark.parametrize("mean", [0, 0.3])
def test_skipping_steps_of_lmc_finds_the_same_first_hit_as_a_full_scan(step_size, mean):
    laws = GaussianLaws("lmc", step_size, np.ones(1), np.full(1, mean * 300**0.5), np.zeros(1), np.full(1, 300))
    curve = np.array([laws.tv(step) for step in range(int(8 * laws.time_scale) + 20)])
    for eps in (0.05, 0.25, 0.75):
        hits = np.flatnonzero(curve <= eps)
        assert first_time(laws, eps, to_limit=False) == (hits[0] if len(hits) else math.inf)
