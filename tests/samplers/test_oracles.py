"""Each oracle draws from exp(-V(x) - |x - y|^2 / (2 h))."""

import numpy as np
import pytest
from laws import Quadrature, assert_means, assert_uniform
from scipy import stats
from specimens import RESTRICTED, SMOOTH, TARGETS, quartic, regression

import fastprox as fp
from fastprox._inference.plan import make_plan
from fastprox.targets.prepared import prepare

pytestmark = pytest.mark.simd
DRAWS = 40_000


def check_oracle(target, y, step_size, oracle="auto", draws=DRAWS):
    y = np.broadcast_to(np.asarray(y, dtype=float), target.dim)
    x = fp.rgo(target, np.tile(y, (draws, 1)), step_size=step_size, oracle=oracle, rng=0)
    Quadrature.backward(target, y, step_size).assert_fits(x)


def natural_step(target, oracle):
    if oracle == "approximate":
        return make_plan(prepare(target), fp.Proximal(oracle=oracle)).sampler.step_size
    return (0.5 if oracle == "inner" else 2) / (target.form.smooth.smoothness or 20)


LINE = {"logistic": fp.Product("logistic", 1), "probit": regression("probit", dim=1)}


@pytest.mark.parametrize("y", [0.7, -40], ids=["near", "far"])
@pytest.mark.parametrize("oracle", ["direct", "rejection", "approximate", "inner"])
@pytest.mark.parametrize("name", LINE)
def test_oracles_match_quadrature_on_the_line(name, oracle, y):
    check_oracle(LINE[name], y, natural_step(LINE[name], oracle), oracle)


@pytest.mark.parametrize("y", [[0.4, -0.8], [30, -20]], ids=["near", "far"])
@pytest.mark.parametrize(
    ("name", "oracle"),
    [(name, "rejection") for name in TARGETS]
    + [(name, "direct") for name in ("gaussian", "product", "separable")]
    + [(name, oracle) for name in ("gaussian", "logistic") for oracle in ("approximate", "inner")],
)
def test_oracles_match_quadrature_in_the_plane(name, oracle, y):
    check_oracle(TARGETS[name], y, natural_step(TARGETS[name], oracle), oracle, draws=20_000)


def test_quadrature_rejects_the_proposal_without_its_accept_step_and_a_step_size_slightly_off():
    target, y = LINE["logistic"], np.zeros(1)
    law = Quadrature.backward(target, y, 1.0)
    with pytest.raises(AssertionError):
        law.assert_fits(np.random.default_rng(0).normal(size=(DRAWS, 1)))
    with pytest.raises(AssertionError):
        law.assert_fits(fp.rgo(target, np.zeros((DRAWS, 1)), step_size=1.12, rng=0))


@pytest.mark.parametrize("oracle", ["direct", "rejection", "approximate", "inner"])
def test_moments_hold_in_a_hundred_dimensions(oracle):
    target, levels = fp.Product("logistic", 100), np.array([-25.0, -1, 0, 2])
    step_size = 0.04 if oracle == "rejection" else natural_step(target, oracle)
    x = fp.rgo(target, np.tile(levels, (600, 25)), step_size=step_size, oracle=oracle, rng=1).reshape(-1, 4)
    for level, column in zip(levels, x.T, strict=True):
        law = Quadrature.backward(LINE["logistic"], level, step_size)
        grid = law.lower + law.width * (np.arange(len(law.mass)) + 0.5)
        mean = law.mass @ grid
        assert_means(np.column_stack([column, (column - mean) ** 2]), [mean, law.mass @ (grid - mean) ** 2])


@pytest.mark.parametrize("y", [-300, 5, 60, 709, 900])
def test_rejection_is_exact_on_a_poisson_intercept_wherever_y_is(y):
    check_oracle(regression("poisson", dim=1), y, 0.05, "rejection", draws=10_000)


def test_rejection_is_exact_on_a_poisson_regression_where_exp_nearly_overflows():
    check_oracle(SMOOTH["poisson"], [400, 170], 0.02, "rejection", draws=2000)


def test_rejection_is_exact_where_a_users_potential_overflows_at_y():
    with np.errstate(over="ignore"):
        target = fp.Potential(lambda x: np.cosh(x).sum(-1), np.sinh, dim=1, vectorized=True)
        check_oracle(target, 800, 0.5, draws=4000)


@pytest.mark.parametrize("oracle", ["direct", "rejection"])
def test_y_may_lie_where_the_smooth_part_is_undefined(oracle):
    gamma = fp.Potential(lambda x: (x - 2 * np.log(x)).sum(-1), lambda x: 1 - 2 / x, dim=1, vectorized=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        check_oracle(fp.Composite(gamma, lower=0), -1, 0.5, oracle, draws=10_000)


def test_rejection_needs_no_smoothness_constant():
    check_oracle(quartic(2), [3, -0.5], 0.1, draws=10_000)


# With no smoothness stated, the plane at y = 1.6 has a moderate bound at this step, and most draws need four trials.
BOWL = fp.Potential(lambda x: x @ x / 2, dim=8)
BOWL_STEP = 0.3


def test_rejection_stays_exact_when_it_changes_its_plane_between_trials():
    x = fp.rgo(BOWL, np.full((DRAWS, 8), 1.6), step_size=BOWL_STEP, oracle="rejection", rng=0)
    kept = 1 / (1 + BOWL_STEP)
    z = (x - 1.6 * kept) / np.sqrt(kept * BOWL_STEP)
    assert_uniform(stats.norm.cdf(z.sum(axis=1) / np.sqrt(8)))
    assert_uniform(stats.chi2.cdf((z**2).sum(axis=1), 8))


def test_a_change_of_plane_does_not_depend_on_other_chains():
    y = np.random.default_rng(0).choice([0.1, 1.6, 9.0], size=(200, 1)) * np.ones(8)
    x = fp.rgo(BOWL, y, step_size=BOWL_STEP, oracle="rejection", rng=0)
    for count in (1, 3, 8, 21):
        alone = fp.rgo(BOWL, y[:count], step_size=BOWL_STEP, oracle="rejection", rng=0, threads=1)
        np.testing.assert_array_equal(alone, x[:count])


def test_rejection_takes_one_gradient_a_step_where_the_plane_at_y_is_good():
    nearly_normal = fp.Potential(lambda x: x @ x / 2 + np.logaddexp(0, x[0]), dim=32, convexity=1)
    run = fp.evolve(nearly_normal, fp.Proximal(0.5, oracle="rejection"), steps=20, chains=100, rng=0)
    assert run.stats.gradients < 1.05 * 20 * 100


NORMAL = fp.Gaussian([0.0])
EXTREMES = {
    "narrow box": (fp.Composite(NORMAL, lower=3, upper=3 + 1e-9), -2),
    "narrow box on the kink": (fp.Composite(NORMAL, l1=1e6, lower=-1e-6, upper=3e-6), 2),
    "box just wide enough for log Phi": (fp.Composite(NORMAL, lower=3, upper=3.0002), -2),
    "large l1": (fp.Composite(NORMAL, l1=5e3), 900),
    "huge l1": (fp.Composite(NORMAL, l1=1e9), 3.3),
    "enormous l1": (fp.Composite(NORMAL, l1=1e15), 3.3),
    "huge l1 beside the box": (fp.Composite(NORMAL, l1=1e7, upper=-1), 0),
    "far tail": (fp.Composite(NORMAL, lower=40), 0),
    "far tail on the left": (fp.Composite(NORMAL, l1=2, lower=-901, upper=-900), 500),
    "y far outside": (fp.Composite(NORMAL, lower=0, upper=1), -1e5),
    "poisson held from its mode": (fp.Composite(regression("poisson", dim=1), lower=8), 30),
    "laplace": (fp.Product("laplace", 1, loc=1, scale=0.5), 1.4),
    "uniform": (fp.Product("uniform", 1, loc=-1, scale=3), 2.5),
    "exponential": (fp.Product("exponential", 1, loc=2, scale=0.3), 1),
}


@pytest.mark.parametrize("oracle", ["direct", "rejection"])
@pytest.mark.parametrize("name", EXTREMES)
def test_terms_are_exact_at_their_extremes(name, oracle):
    check_oracle(*EXTREMES[name], 1.0, oracle, draws=20_000)


def test_a_step_far_wider_than_the_target_loses_no_precision():
    target = fp.Composite(fp.Gaussian([0, 0], [1e-20, 1e20]), lower=0)
    run = fp.evolve(target, fp.Proximal(), steps=40, chains=10_000, rng=2)
    assert run.stats.acceptance > 0.999
    assert_uniform(stats.halfnorm.cdf(run.positions / [1e-10, 1e10]))


def test_rounding_far_from_the_origin_is_not_mistaken_for_concavity():
    target = fp.Product("exponential", 2, loc=1e9 + 0.1, scale=3)
    run = fp.evolve(target, fp.Proximal(oracle="rejection"), steps=40, chains=10_000, rng=3)
    assert_uniform(-np.expm1((target.loc - run.positions) / 3))


def test_each_row_of_y_gets_its_own_draw():
    y = np.random.default_rng(0).normal(0, 30, (5, 7, 2))
    x = fp.rgo(RESTRICTED["lasso"], y, step_size=1e-6, rng=0)
    np.testing.assert_allclose(x, y, atol=0.01)
    assert fp.rgo(SMOOTH["gaussian"], np.empty((0, 2)), step_size=1).shape == (0, 2)
