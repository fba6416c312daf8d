"""Proper log-concave targets at the edge of what leaps or floats resolve. The false-alarm level is that of `laws`."""

import numpy as np
import pytest
from laws import normal_limit
from numpy.polynomial.polynomial import polyvander
from posteriors import assert_moments, vectorized
from scipy import integrate, special

import fastprox as fp

HALF_NORMAL = -np.sqrt(2 / np.pi), np.sqrt(1 - 2 / np.pi)


def assert_quantity(draws, mean, sd, kurtosis=3):
    """Within the error that 4,000 effective draws promise, and half as many for the square."""
    limit = normal_limit(2 * np.size(mean))
    assert np.max(abs(draws.mean(axis=(0, 1)) - mean) / sd) < limit / np.sqrt(4000)
    assert np.max(abs(draws.std(axis=(0, 1)) / sd - 1)) < limit * np.sqrt((kurtosis - 1) / 4 / 2000)


def empty_groups(family, prior_scale, *, groups=1, unit=1.0, rows=200):
    """The first coefficients are those of groups of ten rows with no events."""
    rng = np.random.default_rng(0)
    member = np.arange(rows)[:, None] // 10 == np.arange(groups)
    y = ~member.any(axis=1) * (rng.poisson(2, rows) if family == "poisson" else rng.random(rows) < 0.4)
    X = np.column_stack([unit * member, np.ones(rows), rng.normal(size=rows)])
    return fp.GLM(X, y, family=family, prior_scale=prior_scale)


@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
@pytest.mark.parametrize(("prior_scale", "unit"), [(1e5, 1), (10, 3e4), (1e9, 1)])
def test_a_group_with_no_events_keeps_half_of_its_vague_prior(family, prior_scale, unit):
    for seed in range(3):
        fit = fp.sample(empty_groups(family, prior_scale, unit=unit), rng=seed)
        assert_quantity(fit.draws[..., 0] / prior_scale, *HALF_NORMAL, kurtosis=3.9)


@pytest.mark.parametrize("vague", [1e5, 1e9])
def test_many_such_groups_put_the_mode_in_a_corner_that_chains_leave(vague):
    fit = fp.sample(empty_groups("logistic", vague, groups=12), rng=0)
    assert_quantity(fit.draws[..., :12] / vague, np.full(12, HALF_NORMAL[0]), HALF_NORMAL[1], kurtosis=3.9)


def test_separated_outcomes_leave_a_thin_cone_of_the_prior():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    fit = fp.sample(fp.GLM(X, X @ rng.normal(size=5) > 0, family="logistic", prior_scale=1e5), rng=0)
    assert_quantity(np.sum(fit.draws**2, axis=-1) / 1e10, 5, np.sqrt(10), kurtosis=5.4)  # chi-squared in any cone
    assert fit.stats.gradients < 2e6  # whitened by the gradients, which see only the prior, it takes 4 million


@pytest.mark.parametrize("vague", [1e5, 1e10])
def test_a_flat_prior_on_other_columns_does_not_make_it_improper(vague):
    fit = fp.sample(empty_groups("logistic", [vague, np.inf, np.inf]), rng=0)
    assert_quantity(fit.draws[..., 0] / vague, *HALF_NORMAL, kurtosis=3.9)


def test_nor_does_writing_it_as_a_potential():
    model = empty_groups("logistic", 1e5)
    fit = fp.sample(vectorized(model.potential, model.gradient, 3), rng=0)
    assert_quantity(fit.draws[..., 0] / 1e5, *HALF_NORMAL, kurtosis=3.9)


@pytest.mark.parametrize("prior_scale", [None, 1e14])
@pytest.mark.parametrize("degree", [3, 4])
def test_a_polynomial_in_the_years_has_the_fitted_values_of_a_centred_one(degree, prior_scale):
    years = np.repeat(np.arange(1990.0, 2021), 3)
    raw, centred = polyvander(years, degree), polyvander((years - 2005) / 9, degree)
    y = np.random.default_rng(0).normal(np.sin(years / 5))
    fit = fp.sample(fp.GLM(raw, y, family="gaussian", noise_scale=1, prior_scale=prior_scale), rng=0)
    hat = centred @ np.linalg.pinv(centred)
    assert_quantity(fit.draws @ raw[::9].T, (hat @ y)[::9], np.sqrt(np.diag(hat))[::9])


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_its_mode_is_the_same_in_other_families_too(family):
    years = np.repeat(np.arange(1990.0, 2021), 5)
    y = np.random.default_rng(0).random(len(years)) < 0.4
    raw, centred = polyvander(years, 4), polyvander((years - 2005) / 9, 4)
    first, second = (X @ fp.GLM(X, y, family=family, prior_scale=None).mode() for X in (raw, centred))
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_twin_columns_under_a_proper_prior_are_never_called_improper():
    x = np.random.default_rng(0).normal(size=50)
    fit = fp.sample(fp.GLM(np.c_[x, x], x > np.roll(x, 1), family="logistic", prior_scale=1e10), rng=0)
    assert_quantity(fit.draws[..., 0] / 1e10, 0, np.sqrt(0.5))


@pytest.mark.parametrize("ratio", [1e5, 1e8, 2e8, 1e9, 1e14])
def test_a_normal_law_cut_off_far_from_its_mean_is_exponential(ratio):
    variance = (0.02 / ratio) ** 2
    fit = fp.sample(fp.Composite(fp.Gaussian([0.02], [variance]), upper=0), rng=0)
    assert_moments(fit, -variance / 0.02, variance / 0.02, kurtosis=9)


def test_a_correlated_coordinate_follows_the_one_at_the_wall():
    target = fp.Composite(fp.Gaussian([1e9, 0], [[1, 0.6], [0.6, 1]]), upper=[0, np.inf])
    assert_moments(fp.sample(target, rng=0), np.array([-1e-9, -0.6e9]), np.array([1e-9, 0.8]), kurtosis=9)


def test_a_strong_l1_term_holds_it_in_the_same_way():
    fit = fp.sample(fp.Composite(fp.Gaussian([1e9]), l1=2e9), rng=0)  # rates of 1e9 and 3e9 on the two sides
    assert_moments(fit, 2e-9 / 3, np.sqrt(10) / 3e9, kurtosis=9)


def poisson_in(dtype, count):
    y = np.random.default_rng(0).poisson(count, 200).astype(dtype)

    def value(x):
        eta = x.astype(dtype)
        return np.sum(np.exp(eta) - y * eta, axis=1)

    return vectorized(value, lambda x: np.sum(np.exp(x.astype(dtype)) - y, axis=1, keepdims=True), 1), y.sum(
        dtype=float
    )


@pytest.mark.parametrize(
    ("target", "cure"),
    [
        (poisson_in(np.float32, 1000)[0], "float64, not float32"),
        (poisson_in(np.float32, 30_000)[0], "float64, not float32"),
        (vectorized(lambda x: 1e16 + x[:, 0] ** 2 / 2, lambda x: x, 1), "leave out large constant terms"),
        (fp.Composite(fp.Gaussian([2], [1e-18]), upper=1), "Shift it"),
    ],
)
def test_rounding_that_would_distort_the_law_is_named(target, cure):
    with pytest.raises(fp.ConvergenceError, match=f"precision.*{cure}"), np.errstate(over="ignore"):
        fp.sample(target, rng=0)


@pytest.mark.parametrize(("dtype", "count"), [(np.float64, 1000), (np.float32, 5)])
def test_the_cure_works_and_harmless_rounding_needs_none(dtype, count):
    target, total = poisson_in(dtype, count)
    with np.errstate(over="ignore"):
        assert_moments(fp.sample(target, rng=0), np.log(total / 200) - 0.5 / total, total**-0.5)


def test_sweeps_begin_near_the_mode_where_a_unit_from_the_bound_overflows():
    """The rate is exp(row x), and the prior is negligible, so it has the gamma law of three counts of 10."""
    row = np.array([2000.0, 1, 1])
    model = fp.GLM(np.tile(row, (3, 1)), [10, 10, 10], family="poisson", prior_scale=[1, 0.01, 0.01])
    fit = fp.sample(fp.Composite(model, lower=[0, -np.inf, -np.inf]), fp.Gibbs(), rng=0)
    assert_quantity(np.exp(fit.draws @ row), 10, np.sqrt(30) / 3, kurtosis=3.2)


def oblique(dim, stiffest):
    """A matrix whose rows are at right angles, with lengths from 1 to `stiffest`."""
    rotation = np.linalg.qr(np.random.default_rng(dim).normal(size=(dim, dim)))[0]
    return rotation * np.geomspace(1, stiffest, dim)[:, None]


@pytest.mark.parametrize(("power", "dim", "stiffest"), [(6, 2, 30), (10, 2, 30), (10, 4, 3000)])
@pytest.mark.parametrize("lower", [-np.inf, -20])
def test_a_high_power_along_oblique_axes_is_sampled_in_its_soft_directions(power, dim, stiffest, lower):
    rows = oblique(dim, stiffest)
    potential = vectorized(
        lambda x: ((x @ rows.T) ** power).sum(1), lambda x: power * (x @ rows.T) ** (power - 1) @ rows, dim
    )
    fit = fp.sample(fp.Composite(potential, lower=lower), rng=0)
    assert_quantity(fit.draws @ rows.T, 0, np.sqrt(special.gamma(3 / power) / special.gamma(1 / power)))
    assert fit.stats.warmup.gradients < 120_000  # from axes that are far too long, it takes up to two million


def test_a_potential_that_overflows_within_one_unit_of_a_wall_is_sampled():
    """With t = 3000 x, the law is that of exp(-cosh t) on t > 0."""
    potential = vectorized(lambda x: np.cosh(3000 * x).sum(1), lambda x: 3000 * np.sinh(3000 * x), 2)
    with np.errstate(over="ignore"):
        fit = fp.sample(fp.Composite(potential, lower=0), rng=0)
    mass, first, second = (integrate.quad(lambda t, k=k: t**k * np.exp(-np.cosh(t)), 0, 9)[0] for k in range(3))
    assert_quantity(3000 * fit.draws, first / mass, np.sqrt(second / mass - (first / mass) ** 2))


def only_where(is_inside, value, gradient, dim):
    """A potential whose support is stated only by its being infinite elsewhere."""
    return vectorized(lambda x: np.where(is_inside(x), value(x), np.inf), gradient, dim)


def ordered_normals(dim):
    return only_where(lambda x: (np.diff(x) >= 0).all(1), lambda x: (x**2).sum(1) / 2, lambda x: x, dim)


def test_a_mode_in_a_corner_of_an_unstated_order_is_not_taken_for_an_improper_law():
    mean = 1.5 / np.sqrt(np.pi) * np.array([-1, 0, 1])
    square = 1 + np.sqrt(3) / (2 * np.pi) * np.array([1, -2, 1])
    assert_quantity(fp.sample(ordered_normals(3), rng=0).draws, mean, np.sqrt(square - mean**2), kurtosis=3.2)


@pytest.mark.parametrize("tip", [0, -3])
def test_a_mode_at_the_tip_of_an_unstated_cone_is_not_taken_for_an_improper_law(tip):
    """The height above the tip has a gamma law of shape 2, and the other coordinate a Laplace law."""
    cone = only_where(lambda x: x[:, 0] - tip >= abs(x[:, 1]), lambda x: x[:, 0], lambda x: 0 * x + [1, 0], 2)
    assert_quantity(fp.sample(cone, rng=0).draws, np.array([tip + 2, 0]), np.sqrt(2), kurtosis=6)


def test_a_potential_that_is_infinitely_stiff_at_an_unstated_edge_is_sampled():
    """Under V = s + x^2 / s, s has a gamma law of shape 3/2, and x has the variance s / 2."""

    def gradient(x):
        ratio = x[:, 1] / x[:, 0]
        return np.column_stack([1 - ratio**2, 2 * ratio])

    target = only_where(lambda x: x[:, 0] > 0, lambda x: x[:, 0] + x[:, 1] ** 2 / x[:, 0], gradient, 2)
    with np.errstate(all="ignore"):
        fit = fp.sample(target, rng=0)
    assert_quantity(fit.draws, np.array([1.5, 0]), np.sqrt([1.5, 0.75]), kurtosis=7)


def test_a_corner_that_is_too_sharp_to_leave_is_refused_with_its_cure():
    with pytest.raises(fp.ConvergenceError, match=r"sharp corner.*Composite\(target, constraints="):
        fp.sample(ordered_normals(8), rng=0)
    stated = fp.Composite(ordered_normals(8), constraints=fp.Constraint(np.diff(np.eye(8), axis=0), lb=0))
    assert fp.sample(stated, ess=400, rng=0).converged
