"""Gibbs sweeps, billiards and the dual oracle keep the target's law, against quadrature and closed forms."""

import functools

import numpy as np
import pytest
from known_laws import assert_moments, assert_same_law, by_rejection
from laws import assert_means, assert_normal, assert_uniform
from scipy import sparse, special, stats
from scipy.optimize import LinearConstraint
from specimens import SMOOTH, TARGETS, TUNINGS, WITH_ROWS, regression

import fastprox as fp

MANY_KINKS = np.column_stack([np.cos(np.arange(9)), np.sin(np.arange(9))])
CASES = WITH_ROWS | {
    **{name: TARGETS[name] for name in ("gaussian", "sparse probit", "lasso", "box", "half free")},
    "nine kinks": fp.Composite(SMOOTH["gaussian"], l1=0.4, l1_matrix=MANY_KINKS),
    "kinks alone": fp.Composite(regression("gaussian", rows=1, prior_scale=None), l1=0.6, l1_matrix=MANY_KINKS[:3]),
    "boxed lasso": fp.Composite(SMOOTH["gaussian"], l1=[3, 1], lower=[-0.2, 0], upper=[0.7, np.inf]),
    "sparse squares": fp.Composite(regression("gaussian", layout=sparse.csr_array), l1=2),
}


@functools.cache
def stationary(name):
    return np.split(by_rejection(CASES[name].potential, 20_000, np.random.default_rng(0)), 2)


def check_invariance(name, sampler, tuning=None, steps=5, target=None):
    reference, start = stationary(name)
    end = fp.evolve(target or CASES[name], sampler, steps=steps, start=start, tuning=tuning, rng=1).positions
    assert np.median(abs(end - start) / start.std(axis=0)) > 0.05
    assert np.isfinite(CASES[name].potential(end)).all()
    assert_same_law(end, reference)


@pytest.mark.simd
@pytest.mark.parametrize(("sweeps", "tuning"), [(1, "no"), (3, "no"), (2, "dense")])
@pytest.mark.parametrize("name", CASES)
def test_gibbs_leaves_the_target_invariant(name, sweeps, tuning):
    check_invariance(name, fp.Gibbs(sweeps=sweeps), TUNINGS[tuning])


@pytest.mark.parametrize("step_size", [0.3, 30])
def test_a_poor_curvature_is_corrected(step_size):
    check_invariance("poisson wedge", fp.Gibbs(step_size), steps=12)


@pytest.mark.parametrize("tuning", ["no", "dense"])
@pytest.mark.parametrize("name", WITH_ROWS)
@pytest.mark.parametrize(
    "sampler", [fp.Hamiltonian(leaps=3), fp.Proximal(), fp.Proximal(oracle="metropolis"), fp.MALA()], ids=repr
)
def test_other_exact_samplers_serve_rows_too(sampler, name, tuning):
    check_invariance(name, sampler, TUNINGS[tuning], steps=9)


def test_the_check_rejects_a_chain_without_the_penalty():
    with pytest.raises(AssertionError, match=r"Kolmogorov|standard errors"):
        check_invariance("fused", fp.Gibbs(), target=SMOOTH["gaussian"])


@pytest.mark.simd
@pytest.mark.parametrize(("y", "step_size"), [([0.3, 0.2], 0.1), ([-2, -1], 0.3), ([2.5, -1.5], 0.5)])
@pytest.mark.parametrize("name", ["fused wedge", "lasso wedge", "poisson wedge", "polygon"])
def test_the_dual_oracle_is_exact(name, y, step_size):
    x = fp.rgo(CASES[name], np.tile(y, (4000, 1)), step_size=step_size, rng=2)

    def potential(points):
        return CASES[name].potential(points) + np.sum((points - y) ** 2, axis=-1) / (2 * step_size)

    assert_same_law(x, by_rejection(potential, len(x), np.random.default_rng(3), reach=6))


def test_the_oracle_on_a_plane_is_the_conditional_normal():
    target = fp.Composite(fp.Gaussian(np.zeros(3)), constraints=LinearConstraint([1, 1, 1], 3, 3))
    x = fp.rgo(target, np.tile([4.0, 0, -1], (5000, 1)), step_size=1, rng=3)
    np.testing.assert_allclose(x.sum(axis=1), 3)
    assert_normal(x[:, :2], [2.5, 0.5], (np.eye(2) - 1 / 3) / 2)


@pytest.mark.simd
@pytest.mark.parametrize(
    ("lower", "upper"), [(0, np.inf), (-np.inf, -3), (-1, 1), (7, 7.5), (-29, -28), (25, np.inf), (2, 2.0001)]
)
def test_one_sweep_is_an_exact_draw_of_a_truncated_normal(lower, upper):
    target = fp.Composite(fp.Gaussian([0.0]), lower=lower, upper=upper)
    x = fp.evolve(target, fp.Gibbs(), steps=1, chains=100_000, rng=4).positions
    assert_uniform(stats.truncnorm(lower, upper).cdf(x))


@pytest.mark.simd
@pytest.mark.parametrize(("mean", "l1"), [(0, 0.1), (1, 2), (-3, 11), (14, 11), (60, 5), (-1e6, 1)])
def test_one_sweep_is_an_exact_draw_of_a_normal_with_a_kink(mean, l1):
    x = fp.evolve(fp.Composite(fp.Gaussian([mean]), l1=l1), fp.Gibbs(), steps=1, chains=100_000, rng=5).positions
    left, right = special.log_ndtr(-mean - l1), special.log_ndtr(mean - l1)
    share = special.expit(2 * mean * l1 + left - right)
    below = share * np.exp(special.log_ndtr(x.clip(None, 0) - mean - l1) - left)
    above = (1 - share) * np.exp(special.log_ndtr(mean - l1 - x.clip(0)) - right)
    assert_uniform(np.where(x < 0, below, 1 - above))


@pytest.mark.parametrize(
    ("target", "law"),
    [
        (fp.Composite(fp.Gaussian([0]), lower=40), stats.truncnorm(40, np.inf)),
        (fp.Composite(fp.Gaussian([0.02], 4e-22), upper=0), stats.weibull_max(1, scale=2e-20)),
        (fp.Composite(fp.Gaussian([0]), lower=1, upper=1 + 1e-9), stats.uniform(1, 1e-9)),
        (fp.Composite(fp.Gaussian([5]), l1=1e9), stats.laplace(scale=1e-9)),
        (fp.GLM(np.ones((100, 1)), np.arange(100) < 3, family="logistic", prior_scale=None), None),
    ],
    ids=["far tail", "steep wall", "narrow", "huge l1", "rare events"],
)
def test_slices_take_over_where_quantiles_cannot(target, law):
    x = fp.evolve(target, fp.Gibbs(), steps=200, chains=4000, rng=6).positions
    assert_uniform(stats.beta(3, 97).cdf(special.expit(x)) if law is None else law.cdf(x))


def chain_precision(dim):
    return sparse.diags_array([-1, 2.1, -1], offsets=[-1, 0, 1], shape=(dim, dim))


@pytest.mark.simd
@pytest.mark.parametrize(
    "smooth",
    [
        fp.Gaussian(np.arange(37), 0.8 + 0.2 * np.eye(37)),
        fp.Gaussian(np.arange(50), precision=chain_precision(50)),
        regression("gaussian", rows=11, dim=37),
        regression("gaussian", rows=60, dim=19),
    ],
    ids=["dense", "sparse", "wide", "tall"],
)
def test_panels_and_extra_lines_keep_a_normal_law(smooth):
    normal = smooth.as_gaussian()
    start = normal.exact_draws(4000, rng=7)
    x = fp.evolve(fp.Composite(smooth, lower=-1e3), fp.Gibbs(sweeps=2), steps=4, start=start, rng=8).positions
    assert_normal(x, normal.mean, normal.axes * normal.variances @ normal.axes.T)


def test_a_fit_reports_the_potential_that_its_sweeps_tracked():
    for name in ("fused wedge", "lasso wedge"):
        fit = fp.sample(CASES[name], fp.Gibbs(), ess=400, rng=9)
        gaps = fit.to_arviz()["sample_stats"]["lp"].to_numpy() + CASES[name].potential(fit.draws)
        assert np.ptp(gaps) < 1e-9


def test_sparse_billiards_keep_ordered_uniforms():
    dim = 40
    differences = sparse.eye_array(dim - 1, dim, k=1) - sparse.eye_array(dim - 1, dim)
    target = fp.Polytope(LinearConstraint(differences, 0, np.inf), lower=0, upper=1)
    start = np.sort(np.random.default_rng(10).random((2000, dim)), axis=1)
    x = fp.evolve(target, fp.Hamiltonian(0.05, leaps=1), steps=8, start=start, rng=11).positions
    assert np.median(abs(x - start)) > 0.01
    assert_means(x, np.arange(1, dim + 1) / (dim + 1))
    assert_uniform(stats.beta(1, dim).cdf(x[:, 20] - x[:, 19]))


@pytest.mark.parametrize(
    ("target", "sampler", "named"),
    [
        (SMOOTH["product"], fp.Gibbs(), "Hamiltonian"),
        (CASES["polygon"], fp.Langevin(), "Hamiltonian"),
        (CASES["fused"], fp.LMC(), "rejection"),
        (CASES["polygon"], fp.Proximal(oracle="direct"), "rejection"),
        (CASES["fused"], fp.Proximal(oracle="inner"), "rejection"),
    ],
)
def test_a_sampler_that_cannot_serve_names_one_that_can(target, sampler, named):
    for call in (functools.partial(fp.evolve, steps=1), fp.sample):
        with pytest.raises(ValueError, match=named):
            call(target, sampler)


@pytest.mark.parametrize("sampler", [None, fp.Proximal(), fp.MALA()], ids=repr)
def test_a_users_function_is_called_only_inside_the_constraints(sampler):
    def shares(x):
        every = np.column_stack([x, 1 - x.sum(axis=1)])
        assert (every > 0).all()
        return every

    def gradient(x):
        slopes = -np.array([1, 2, 3]) / shares(x)
        return slopes[:, :2] - slopes[:, 2:]

    dirichlet = fp.Potential(lambda x: -np.log(shares(x)) @ [1, 2, 3], gradient, dim=2, vectorized=True)
    target = fp.Composite(dirichlet, lower=0, constraints=LinearConstraint([1, 1], -np.inf, 1))
    fit = fp.sample(target, sampler, ess=1000, chains=32, rng=12)
    assert_means(fit.draws.mean(axis=1), [2 / 9, 3 / 9])


@pytest.mark.parametrize("total", [1, 1e-6, 1e6])
def test_a_users_function_on_a_simplex(total):
    powers = np.array([1.0, 2, 3])
    dirichlet = fp.Potential(lambda x: -np.log(x) @ powers, lambda x: -powers / x, dim=3, vectorized=True)
    target = fp.Composite(dirichlet, lower=0, constraints=LinearConstraint([1, 1, 1], total, total))
    mean = (powers + 1) / 9
    assert_moments(fp.sample(target, rng=13).draws / total, mean, np.sqrt(mean * (1 - mean) / 10))
    with pytest.raises(ValueError, match="oracle is a function"):
        fp.evolve(target, fp.Proximal(0.1, oracle=lambda y, step_size, rng: y), steps=1)


def test_sweeps_refuse_a_law_that_floats_cannot_resolve():
    with pytest.raises(fp.ConvergenceError, match="precision"):
        fp.sample(fp.Composite(fp.Gaussian([4e15]), lower=0), fp.Gibbs(), rng=14)


def test_gibbs_refuses_a_line_without_end():
    flat = fp.GLM([[1.0, 0]], [0.5], family="gaussian", noise_scale=1, prior_scale=None)
    with pytest.raises(fp.ConvergenceError, match=r"improper.*'x\[1\]'"):
        fp.evolve(fp.Composite(flat, lower=0), fp.Gibbs(), steps=1, start=[1, 1])
    with pytest.raises(fp.ConvergenceError, match="improper"):
        fp.sample(fp.Composite(flat, constraints=LinearConstraint([1, 1], 0, np.inf)))
