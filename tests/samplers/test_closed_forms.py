"""On a Gaussian, the law after k steps is known exactly."""

import numpy as np
import pytest
from laws import assert_means, assert_normal, normal_limit

import fastprox as fp

pytestmark = pytest.mark.simd

MEAN, START, VARIANCES = np.array([1.0, -2, 0.5]), np.array([4.0, 1, -3]), np.array([0.5, 1, 3])
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
STEP, STEPS, CHAINS = 0.3, 4, 40_000
# Per step and axis: the factor on the distance from the mean, and the stationary variance.
LAWS = {
    fp.LMC(STEP): (1 - STEP / VARIANCES, VARIANCES / (1 - STEP / (2 * VARIANCES))),
    fp.Langevin(STEP): (np.exp(-STEP / VARIANCES), VARIANCES),
    fp.Proximal(STEP): (VARIANCES / (VARIANCES + STEP), VARIANCES),
    fp.Proximal(STEP, oracle="rejection"): (VARIANCES / (VARIANCES + STEP), VARIANCES),
}


def law_after(sampler, steps, axes, start_variance=0.0):
    factor, limit = LAWS[sampler][0] ** steps, LAWS[sampler][1]
    variances = factor**2 * start_variance + (1 - factor**2) * limit
    return MEAN + axes @ (factor * ((START - MEAN) @ axes)), axes * variances @ axes.T


@pytest.mark.parametrize("axes", [np.eye(3), ROTATION], ids=["diagonal", "dense"])
@pytest.mark.parametrize("sampler", LAWS, ids=lambda sampler: sampler.method)
def test_the_law_after_k_steps_is_the_closed_form(sampler, axes):
    target = fp.Gaussian(MEAN, axes * VARIANCES @ axes.T)
    run = fp.evolve(target, sampler, steps=STEPS, every=2, chains=CHAINS, start=START, rng=0)
    assert_normal(run.draws[:, 0], *law_after(sampler, 2, axes))
    mean, cov = law_after(sampler, STEPS, axes)
    assert_normal(run.positions, mean, cov)
    with pytest.raises(AssertionError):
        assert_normal(mean + 1.02 * (run.positions - mean), mean, cov)


def test_a_gaussian_start_adds_its_variance():
    sampler = fp.Proximal(STEP)
    run = fp.evolve(fp.Gaussian(MEAN, VARIANCES), sampler, steps=2, chains=CHAINS, start=fp.Gaussian(START, 5), rng=1)
    assert_normal(run.positions, *law_after(sampler, 2, np.eye(3), start_variance=5))


@pytest.mark.parametrize(("sampler", "variance"), [(fp.LMC(1), 2), (fp.MALA(1), 1)], ids=["lmc", "mala"])
def test_the_accept_step_removes_lmcs_bias(sampler, variance):
    run = fp.evolve(fp.Gaussian([0]), sampler, steps=30, chains=CHAINS, rng=2)
    assert_normal(run.positions, 0, [[variance]])
    assert run.biased == (variance != 1)


def test_fine_moves_keep_the_diffusions_time():
    hidden = fp.Potential(lambda x: (x * x).sum(-1) / 2, lambda x: x, dim=1, smoothness=1, vectorized=True)
    run = fp.evolve(hidden, fp.Langevin(0.25), steps=2, chains=5000, start=[2], rng=3)
    assert_normal(run.positions, 2 * np.exp(-0.5), [[-np.expm1(-1)]])


def test_fine_moves_drift_at_the_l1_weight():
    run = fp.evolve(fp.Product("laplace", 1), fp.Langevin(1), steps=1, chains=10_000, start=[30], rng=4)
    assert_normal(run.positions, 29, [[2]])


def test_a_users_oracle_runs_the_same_chain():
    def oracle(y, step_size, rng):
        kept = VARIANCES / (VARIANCES + step_size)
        return MEAN + kept * (y - MEAN) + np.sqrt(kept * step_size) * rng.standard_normal(y.shape)

    sampler = fp.Proximal(STEP, oracle=oracle)
    run = fp.evolve(fp.Gaussian(MEAN, VARIANCES), sampler, steps=STEPS, chains=CHAINS, start=START, rng=5)
    assert_normal(run.positions, *law_after(fp.Proximal(STEP), STEPS, np.eye(3)))


def test_rotation_solves_a_whitened_gaussian_exactly():
    target, tuning = fp.Gaussian(MEAN, VARIANCES), fp.Tuning(centre=MEAN, scale=np.sqrt(VARIANCES))
    run = fp.evolve(target, fp.Hamiltonian(1.2, leaps=2), steps=20, chains=4000, tuning=tuning, rng=6)
    assert run.stats.acceptance == pytest.approx(1, abs=1e-9)
    assert_means((run.positions - MEAN) ** 2, VARIANCES)


def documented_acceptance(variances, step_size, leaps, trim, jitter):
    """The chance that each of many stationary chains accepts a move, by the formulas of `Hamiltonian`'s docstring."""
    rng = np.random.default_rng(7)
    u = np.sqrt(variances) * rng.normal(size=(CHAINS, len(variances)))
    p = rng.normal(size=u.shape)
    e = (
        step_size
        * rng.uniform(1 - jitter, 1 + jitter, (CHAINS, 1))
        * rng.choice([1, 0.25], (CHAINS, 1), p=[0.95, 0.05])
    )
    e *= leaps / (leaps - 2 * trim)
    before = np.sum(u**2 / variances + p**2, axis=1) / 2
    p -= (0.5 - trim) * e * (u / variances - u)
    for leap in range(leaps):
        angle = e * (1 - trim if leap in (0, leaps - 1) else 1)
        u, p = u * np.cos(angle) + p * np.sin(angle), p * np.cos(angle) - u * np.sin(angle)
        p -= (0.5 - trim if leap == leaps - 1 else 1) * e * (u / variances - u)
    return np.exp(np.minimum(0, before - np.sum(u**2 / variances + p**2, axis=1) / 2))


@pytest.mark.parametrize(("leaps", "trim", "jitter"), [(2, 0, 0.25), (3, 1 / 6, 0.25), (5, 1 / 6, 0.4)])
def test_rotating_leaps_are_accepted_as_often_as_their_formulas_say(leaps, trim, jitter):
    variances = np.linspace(0.3, 2, 20)
    target = fp.Gaussian(np.zeros(20), variances)
    sampler = fp.Hamiltonian(1.7 / leaps, leaps=leaps)
    run = fp.evolve(target, sampler, steps=1, chains=CHAINS, start=target, tuning=fp.Tuning(centre=0, scale=1), rng=8)

    def score(trim):
        chances = documented_acceptance(variances, sampler.step_size, leaps, trim, jitter)
        return abs(chances.mean() - run.stats.acceptance) / np.sqrt(2 * chances.var() / CHAINS)

    assert score(trim) < normal_limit(1) < score(1 / 6 - trim)
