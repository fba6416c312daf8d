"""What cannot be sampled raises and names its cause. It never comes back marked converged."""

import numpy as np
import pytest
from posteriors import raw_breast_cancer, vectorized
from scipy import sparse

import fastprox as fp

GROUPS = np.eye(2).repeat(4, axis=0)


def two_modes(x):
    return -np.logaddexp(-0.5 * (x[:, 0] - 8) ** 2, -0.5 * (x[:, 0] + 9) ** 2)


def two_modes_gradient(x):
    share = np.exp(two_modes(x)[:, None] - 0.5 * (x - 8) ** 2)
    return share * (x - 8) + (1 - share) * (x + 9)


def flat(X, y, family="logistic", **options):
    return fp.GLM(X, y, family=family, prior_scale=None, **options)


def many_groups(zeros=None, reference=False, intercept=False):
    """Sparse counts in 450 groups, of which number `zeros` has none."""
    group = np.arange(1800) % 450
    X = sparse.csr_array((np.ones(1800), (np.arange(1800), group)))
    if intercept:
        X = sparse.hstack([X[:, 1:] if reference else X, np.ones((1800, 1))])
    return flat(X, (1 + np.arange(1800) % 7) * (group != zeros), "poisson")


def wide_and_positive():
    X = np.random.default_rng(0).normal(size=(5, 20))
    return fp.Composite(flat(X, X.sum(axis=1), "gaussian", noise_scale=1), lower=0)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (flat(*raw_breast_cancer()), "improper.*separate"),
        (flat(GROUPS, [0, 1, 0, 1, 1, 1, 1, 1], names=["mixed", "pure"]), "improper.*made of 'pure'\\."),
        (flat(GROUPS, [0, 0, 0, 0, 1, 2, 3, 4], "poisson", names=["zeros", "rest"]), "improper.*made of 'zeros'\\."),
        (flat(np.ones((40, 2)), np.arange(40), "gaussian", noise_scale=1), "improper.*collinear"),
        (many_groups(zeros=17), "improper.*made of 'x\\[17\\]'\\."),
        (many_groups(intercept=True), "improper.*collinear"),
        (many_groups(zeros=0, reference=True, intercept=True), "improper.*separate"),
        (wide_and_positive(), "improper"),
        (vectorized(lambda x: -(x * x).sum(1), lambda x: -2 * x, 2), "improper.*check the sign"),
        (vectorized(lambda x: x.sum(1), np.ones_like, 2), "improper"),
        (vectorized(lambda x: x[:, 0] ** 2, lambda x: x * [2, 0], 2), "improper.*'x\\[1\\]'"),
        (vectorized(lambda x: 0.4 * np.log1p(x[:, 0] ** 2), lambda x: 0.8 * x / (1 + x * x), 1), "improper"),
        (vectorized(two_modes, two_modes_gradient, 1), "two modes"),
        (vectorized(lambda x: (x * x).sum(1), lambda x: -2 * x, 2), "gradient is wrong"),
        (vectorized(lambda x: (x * x).sum(1), lambda x: x, 2), "gradient is wrong"),
        (vectorized(lambda x: x[:, 0] * np.nan, lambda x: x, 2), "NaN"),
        (vectorized(lambda x: np.where(x.min(1) >= 0, (x * x).sum(1) / 2, np.nan), lambda x: x, 12), "Composite"),
    ],
)
def test_an_impossible_target_raises(target, cause):
    with pytest.raises(fp.ConvergenceError, match=cause):
        fp.sample(target, rng=0)


def test_chains_that_cannot_move_raise_with_the_draws_so_far():
    with pytest.raises(fp.ConvergenceError, match="were accepted") as raised:
        fp.sample(fp.Gaussian(np.zeros(5)), fp.MALA(50.0), rng=0)
    assert not raised.value.result.converged
    assert raised.value.result.draws.shape[1] > 0


def test_many_groups_with_counts_in_each_are_proper():
    assert np.isfinite(many_groups(reference=True, intercept=True).mode()).all()


def test_many_frozen_chains_are_not_converged():
    with pytest.raises(fp.ConvergenceError, match="were accepted"):
        fp.sample(
            fp.Gaussian([0]), fp.MALA(), tuning=fp.Tuning(1e6), warmup=0, chains=8192, start=fp.Gaussian([5]), rng=0
        )


def test_a_step_too_small_to_finish_is_refused_at_once():
    with pytest.raises(fp.ConvergenceError, match="Raise step_size"):
        fp.sample(fp.Gaussian([0]), fp.MALA(1e-9), rng=0)


@pytest.mark.parametrize("options", [{"draws": 1, "chains": 1}, {"draws": 10}, {"draws": 3, "chains": 2}])
def test_too_few_draws_warn_and_are_not_converged(options):
    with pytest.warns(fp.ConvergenceWarning, match="has not converged"):
        fit = fp.sample(fp.Gaussian([0, 0]), rng=0, **options)
    assert not fit.converged
    assert "NOT converged" in repr(fit) and "not converged" in str(fit.summary())


def test_one_draw_of_each_chain_asks_for_more_and_does_not_blame_the_target():
    with pytest.warns(fp.ConvergenceWarning, match="Raise draws"):
        fp.sample(fp.Gaussian([0, 0]), draws=1, rng=0)


def test_a_fit_in_place_of_its_tuning_is_named():
    target = fp.Gaussian([0])
    with pytest.raises(TypeError, match=r"tuning is a Fit; pass a Tuning, such as fit\.tuning"):
        fp.sample(target, tuning=fp.sample(target, ess=100, rng=0))


@pytest.mark.parametrize("chains", [32, 4096])
def test_chains_still_on_their_way_are_not_converged(chains):
    with pytest.warns(fp.ConvergenceWarning):
        fit = fp.sample(
            fp.Gaussian([0]), fp.MALA(0.01), tuning=fp.Tuning(), warmup=0, start=[5], draws=20, chains=chains, rng=0
        )
    assert not fit.converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [np.nan]}, "start is NaN"),
        ({"start": [-1]}, "outside the box"),
        ({"start": [1e200]}, "start has potential inf"),
        ({"start": [1, 2]}, "start has shape"),
        ({"ess": 0}, "ess is 0"),
        ({"draws": 1.5}, "draws is 1.5"),
        ({"warmup": -1}, "warmup is -1"),
        ({"thin": 0}, "thin is 0"),
        ({"keep": "all"}, "keep is 'all'"),
        ({"ess": 10**13}, "GB of memory"),
        ({"sampler": fp.LMC(0.1)}, "needs a smooth target"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fp.sample(fp.Composite(fp.Gaussian([0]), lower=0), **options)
