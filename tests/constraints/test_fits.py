"""`sample` with default settings on constrained targets whose laws are known."""

import itertools
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from known_laws import assert_moments
from laws import Quadrature, assert_normal
from scipy import sparse, special
from scipy.optimize import LinearConstraint
from specimens import WITH_ROWS, regression

import fastprox as fp


def differences(dim):
    return sparse.eye_array(dim - 1, dim, k=1) - sparse.eye_array(dim - 1, dim)


def orthant_moments(dim, correlation):
    """Given a common factor z the coordinates are independent truncated normals, so one integral over z does."""
    z = np.linspace(-4, 14, 20_001)
    shift, sd = np.sqrt(correlation) * z, np.sqrt(1 - correlation)
    log_mass = special.log_ndtr(shift / sd)
    weight = special.softmax(dim * log_mass - z**2 / 2)
    hazard = sd * np.exp(-((shift / sd) ** 2) / 2 - log_mass) / np.sqrt(2 * np.pi)
    mean = weight @ (shift + hazard)
    return mean, np.sqrt(weight @ (shift**2 + sd**2 + shift * hazard) - mean**2)


@pytest.mark.parametrize(("dim", "correlation"), [(10, 0.5), (100, 0.9), (400, 0.5), (1600, 0.9)])
def test_the_equicorrelated_orthant(dim, correlation):
    normal = fp.Gaussian(np.zeros(dim), correlation + (1 - correlation) * np.eye(dim))
    fit = fp.sample(fp.Composite(normal, lower=0), rng=0)
    assert fit.converged and fit.sampler.method == "gibbs" and fit.draws.min() >= 0
    mean, sd = orthant_moments(dim, correlation)
    assert_moments(fit.draws, mean, sd)
    with pytest.raises(AssertionError):
        assert_moments(fit.draws, mean, 1.2 * sd)


@pytest.mark.parametrize(
    ("dim", "sampler"), [(3, None), (150, None), (12, fp.Gibbs()), (12, fp.Hamiltonian()), (4, fp.Proximal())], ids=repr
)
def test_the_simplex(dim, sampler):
    fit = fp.sample(fp.Polytope(LinearConstraint(np.ones(dim), 1, 1), lower=0), sampler, rng=1)
    assert fit.converged and fit.draws.min() >= 0
    np.testing.assert_allclose(fit.draws.sum(axis=2), 1, rtol=1e-13)
    assert_moments(fit.draws, 1 / dim, np.sqrt((dim - 1) / (dim + 1)) / dim)


def test_a_long_thin_corner_is_not_taken_for_an_endless_one():
    """From its centre, a vertex of this simplex is hundreds of standard deviations away."""
    simplex = fp.Polytope(LinearConstraint(np.ones(600), 1, 1), lower=0)
    np.testing.assert_allclose(fp.evolve(simplex, fp.Gibbs(), steps=0, chains=1).positions, 1 / 600, rtol=0.05)


def test_ordered_uniforms():
    dim = 100
    fit = fp.sample(fp.Polytope(LinearConstraint(differences(dim), 0, np.inf), lower=0, upper=1), rng=2)
    mean = np.arange(1, dim + 1) / (dim + 1)
    assert np.diff(fit.draws).min() >= 0
    assert_moments(fit.draws, mean, np.sqrt(mean * (1 - mean) / (dim + 2)))


def birkhoff(n):
    return fp.Polytope(LinearConstraint(np.vstack([np.tile(np.eye(n), n), np.repeat(np.eye(n), n, 1)]), 1, 1), lower=0)


def test_the_birkhoff_polytope():
    """A 3 x 3 doubly stochastic matrix is its top left corner, which rejection from a cube samples exactly."""
    corner = np.random.default_rng(3).random((4_000_000, 2, 2))
    inside = (corner.sum(1) < 1).all(1) & (corner.sum(2) < 1).all(1) & (corner.sum((1, 2)) > 1)
    assert_moments(fp.sample(birkhoff(3), rng=4).draws, 1 / 3, np.sqrt(np.mean((corner[inside] - 1 / 3) ** 2)))
    draws = fp.sample(birkhoff(8), rng=5).draws
    matrices = draws.reshape(-1, 8, 8)
    np.testing.assert_allclose([matrices.sum(axis=1), matrices.sum(axis=2)], 1, rtol=1e-13)
    assert_moments(draws, 1 / 8, draws.std())  # by symmetry, all entries have one law


def test_a_fused_pair():
    """The sum is normal, and independent of the difference, which is a normal with a kink."""
    fit = fp.sample(fp.Composite(fp.Gaussian([0, 2]), l1=3, l1_matrix=[[-1, 1]]), ess=20_000, rng=6)
    law = Quadrature(lambda gap: (gap[..., 0] - 2) ** 2 / 4 + 3 * abs(gap[..., 0]), -20, 20)
    gaps = law.lower + law.width * (np.arange(len(law.mass)) + 0.5)
    mean = law.mass @ gaps
    assert_moments(fit.draws @ [[1, -1], [1, 1]], [2, mean], np.sqrt([2, law.mass @ (gaps - mean) ** 2]))


def test_equalities_condition_a_gaussian():
    cov = 0.5 + np.diag([1.0, 2, 3, 4])
    A, b = np.array([[1, 1, 1, 0], [0, 1, 0, -2]]), np.array([1, 0.5])
    target = fp.Composite(fp.Gaussian(np.zeros(4), cov), constraints=LinearConstraint(A, b, b))
    gain = cov @ A.T @ np.linalg.inv(A @ cov @ A.T)
    mean, conditional = gain @ b, cov - gain @ A @ cov
    assert_moments(fp.sample(target, rng=8).draws, mean, np.sqrt(np.diag(conditional)))
    assert_normal(target.exact_draws(5000, rng=9)[:, :2], mean[:2], conditional[:2, :2])
    np.testing.assert_allclose(target.mode(), mean)
    assert np.isinf(target.potential(mean + 1e-3)) and np.isfinite(target.potential(mean))


@pytest.mark.parametrize("smooth", [regression("logistic", dim=3), fp.Product("logistic", 3)], ids=["glm", "product"])
def test_an_equality_a_lasso_and_a_bound_together(smooth):
    target = fp.Composite(smooth, l1=0.7, lower=[-0.5, -np.inf, -1], constraints=LinearConstraint([1, 2, 0], 1, 1))

    def potential(free):
        return target.potential(np.stack([free[..., 0], (1 - free[..., 0]) / 2, free[..., 1]], axis=-1))

    law = Quadrature(potential, [-0.5, -1], [30, 30])
    for sampler in (None, fp.Hamiltonian()):
        law.assert_fits(fp.sample(target, sampler, chains=2000, draws=2, ess=100, rng=10).draws[:, -1, ::2])


def test_a_regression_whose_coefficients_sum_to_zero():
    smooth = regression("gaussian", rows=80, dim=70)
    normal, ones = smooth.as_gaussian(), np.ones(70)
    cov = normal.axes * normal.variances @ normal.axes.T
    gain = cov @ ones / (ones @ cov @ ones)
    target = fp.Composite(smooth, lower=-100, constraints=LinearConstraint(ones, 0, 0))
    sd = np.sqrt(np.diag(cov) - gain * (cov @ ones))
    assert_moments(fp.sample(target, rng=18).draws, normal.mean - gain * normal.mean.sum(), sd)


def test_the_choice_follows_the_work():
    wide = fp.Composite(regression("gaussian", rows=30, dim=200, prior_scale=None), l1=10)
    tall = fp.Composite(regression("logistic", rows=2000, dim=30), lower=[0] + [-np.inf] * 29)
    assert fp.sample(wide, ess=400, rng=11).sampler.method == "gibbs"
    assert fp.sample(tall, ess=400, rng=11).sampler.method == "hamiltonian"


RUNS = {
    "gibbs": (fp.Composite(fp.Gaussian(np.sin(np.arange(30))), l1=2, l1_matrix=differences(30)), None),
    "adjusted": (WITH_ROWS["lasso wedge"], fp.Gibbs()),
    "billiards": (birkhoff(3), fp.Hamiltonian()),
    "proximal": (birkhoff(3), fp.Proximal()),
}


@pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
@pytest.mark.parametrize("name", RUNS)
def test_threads_executors_files_and_checkpoints_change_no_bit(name, tmp_path):
    target, sampler = RUNS[name]
    options = {"ess": 10, "rng": 12, "thin": 20 if name == "proximal" else 1}
    whole = fp.sample(target, sampler, draws=300, threads=1, **options)
    with ThreadPoolExecutor(2) as pool:
        fp.sample(target, sampler, draws=200, executor=pool, **options).save(tmp_path / "part.npz")
    twin = pickle.loads(pickle.dumps(target))
    np.testing.assert_array_equal(fp.resume(twin, fp.load(tmp_path / "part.npz"), draws=100).draws, whole.draws)
    for _ in range(2):
        again = fp.sample(target, sampler, draws=300, threads=2, checkpoint=tmp_path / "checkpoint.npz", **options)
        np.testing.assert_array_equal(again.draws, whole.draws)
    assert fp.sample(target, tuning=whole.tuning, rng=13).converged
    run = fp.evolve(target, whole.sampler, tuning=whole.tuning, steps=5, start=whole.draws[:, -1], rng=14)
    assert np.isfinite(target.potential(run.positions)).all()


@pytest.mark.parametrize(
    "other", [LinearConstraint([1, 1], ub=2), LinearConstraint([1, 0.5], ub=1), []], ids=["bound", "row", "none"]
)
def test_a_looser_polytope_is_not_taken_for_the_one_that_was_sampled(other, tmp_path):
    triangle, looser = (fp.Polytope(rows, lower=[0, 0], upper=3) for rows in (LinearConstraint([1, 1], ub=1), other))
    fp.sample(triangle, ess=400, rng=22, checkpoint=tmp_path / "fit.npz")
    with pytest.raises(ValueError, match="constraints differ"):
        fp.resume(looser, fp.load(tmp_path / "fit.npz"), draws=1)
    with pytest.raises(ValueError, match="constraints differ"):
        fp.sample(looser, ess=400, rng=22, checkpoint=tmp_path / "fit.npz")


@pytest.mark.parametrize("name", RUNS)
def test_coupled_pairs_of_a_fits_chain_meet(name):
    target, sampler = RUNS[name]
    fit = fp.sample(target, sampler, ess=400, rng=19)
    curve = fp.mixing(target, fit.sampler, tuning=fit.tuning, start=None, chains=256, rng=20)
    assert curve.upper[0] == 1 and curve.upper[-1] < 0.1


def test_mixing_brackets_a_known_distance():
    segment = fp.Polytope(LinearConstraint([1, 1], 1, 1), lower=0)
    step, start = 0.01, np.array([0.9, 0.1])
    along = fp.Product("uniform", 1, scale=2**0.5)  # the same law, in arc length
    truth = fp.mixing(along, fp.Proximal(step), start=[0.1 * 2**0.5], method="exact").mixing_time(0.25)
    low, high = fp.mixing(segment, fp.Proximal(step), start=start, method="coupling", rng=21).mixing_time(0.25)
    assert 0 < low <= truth.low <= truth.high <= high < 3 * truth.high


def lattice_precision(side):
    path = sparse.diags_array([-1, 2.25, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(path, path), path.toarray()


@pytest.mark.parametrize("side", [5, 46])
def test_a_sparse_precision_is_the_same_gaussian(side):
    precision, path = lattice_precision(side)
    target = fp.Gaussian(np.arange(side**2), precision=precision)
    values, vectors = np.linalg.eigh(path)
    sd = np.sqrt(vectors**2 @ (1 / np.add.outer(values, values)) @ vectors.T**2).ravel()
    assert values[0] <= target.convexity <= 2 * values[0] * (1 + 1e-9) and target.smoothness >= 2 * values[-1] - 1e-9
    assert_moments(target.exact_draws(1024, rng=15).reshape(32, 32, -1), target.mean, sd)
    assert_moments(fp.sample(target, ess=1000, chains=32, rng=16).draws, target.mean, sd)
    with pytest.raises(ValueError, match="not positive definite"):
        fp.Gaussian(target.mean, precision=precision - 2 * sparse.eye_array(side**2))
    with pytest.raises(ValueError, match="symmetric"):
        fp.Gaussian(target.mean, precision=sparse.triu(precision))


def test_memory_follows_the_non_zeros():
    side = 64
    dim, precision = side**2, lattice_precision(side)[0]
    tracemalloc.start()
    smooth = fp.Gaussian(np.zeros(dim), precision=precision)
    fused = fp.Composite(smooth, l1=1, l1_matrix=differences(dim), lower=-1)
    centred = fp.Composite(fp.Gaussian(np.zeros(dim)), constraints=LinearConstraint(np.ones(dim), 0, 0))
    budget = fp.Polytope(LinearConstraint(np.ones(dim), ub=1), lower=0)
    np.testing.assert_allclose(budget.mode(), 1 / (dim + 1), rtol=0.01)
    for target, sampler in itertools.product([fused, centred, budget], [fp.Gibbs(), fp.Hamiltonian(1e-5, leaps=2)]):
        fp.evolve(target, sampler, steps=2, chains=8, rng=17)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * dim**2 / 3


@pytest.mark.parametrize("unit", [1e3, 1e12])
def test_a_constrained_poisson_regression_does_not_depend_on_its_units(unit):
    """A unit's distance from the walls overflows the exponential. The false-alarm level is 1e-6."""
    rng = np.random.default_rng(0)
    X, y = rng.uniform(0, 2, (40, 3)), rng.poisson(3, 40)
    rising = LinearConstraint(np.diff(np.eye(3), axis=0), lb=0)
    plain, scaled = (
        fp.sample(
            fp.Composite(fp.GLM(X * size, y, family="poisson", prior_scale=1 / size), lower=0, constraints=rising),
            rng=0,
        )
        for size in (1, unit)
    )
    assert (abs(plain.mean - unit * scaled.mean) < 5.2 * np.sqrt(2 * plain.variance / 4000)).all()
