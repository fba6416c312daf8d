"""Agreement means something on every route: chains start apart, and a frozen direction is seen wherever it points.

Estimates are held to 5 Monte Carlo errors, a false-alarm level of 6e-7 each.
`test_sweeps_that_were_not_judged_would_be_wrong` shows that this can fail.
"""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import fastprox as fp
from fastprox._inference.warmup.agreement import agreement
from fastprox._inference.warmup.routes import hamiltonian

ROW = np.array([2.0, -1, 2, 1, -3])
ALONG_SLAB = np.eye(5) - np.outer(ROW, ROW) / (ROW @ ROW)  # the covariance of N(0, I) in a thin slab across ROW


def slab(width=1e-4):
    return fp.Composite(fp.Gaussian(np.zeros(5), 1), constraints=LinearConstraint(ROW, 0.4 - width, 0.4 + width))


def observed(noise=1e-5):
    return fp.Composite(fp.GLM([ROW], [0.4], family="gaussian", noise_scale=noise, prior_scale=1), upper=50)


def errors_off(draws):
    """The furthest that a second moment is from the slab's."""
    centred = draws - 0.4 * ROW / (ROW @ ROW)
    products = (centred[..., :, None] * centred[..., None, :]).reshape(*draws.shape[:2], -1)
    return (abs(products.mean(axis=(0, 1)) - ALONG_SLAB.ravel()) / fp.diagnostics.mcse(products)).max()


@pytest.mark.parametrize("target", [slab(), slab(1e-7), observed()], ids=["slab", "thinner", "observation"])
@pytest.mark.parametrize(
    "options", [{}, {"sampler": fp.Gibbs()}, {"start": [0.2, 0, 0, 0, 0]}, {"ess": 500}, {"chains": 256}], ids=str
)
def test_a_narrow_range_freezes_no_direction(target, options):
    fit = fp.sample(target, rng=0, **options)
    assert fit.converged and errors_off(fit.draws) < 5


def test_sweeps_that_were_not_judged_would_be_wrong():
    run = fp.evolve(slab(), fp.Gibbs(), steps=200, every=1, chains=32, start=[0.2, 0, 0, 0, 0], rng=0)
    assert errors_off(run.draws) > 5


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": fp.Gibbs(), "warmup": 16},
        {"tuning": fp.Tuning(method="gibbs"), "warmup": 0, "start": [0.2, 0, 0, 0, 0]},
        {"tuning": fp.Tuning(method="gibbs"), "warmup": 20, "keep": "moments"},
    ],
    ids=str,
)
def test_frozen_sweeps_that_the_user_insists_on_are_not_converged(options):
    with pytest.warns(fp.ConvergenceWarning, match="disagree"):
        assert not fp.sample(slab(), draws=256, rng=0, **options).converged


@pytest.mark.parametrize(("jitter", "upper"), [(1e-4, 0.5), (1e-9, 2)])
def test_a_smooth_process_below_a_bound_has_its_law(jitter, upper):
    grid = np.linspace(0, 1, 40)
    covariance = np.exp(-(((grid[:, None] - grid) / 0.3) ** 2) / 2) + jitter * np.eye(40)
    exact = np.random.default_rng(0).standard_normal((200_000, 40)) @ np.linalg.cholesky(covariance).T
    exact = exact[exact.max(axis=1) <= upper]
    draws = fp.sample(fp.Composite(fp.Gaussian(np.zeros(40), covariance), upper=upper), rng=0).draws
    for ours, theirs in [(draws, exact), (draws**2, exact**2)]:
        error = np.hypot(fp.diagnostics.mcse(ours), theirs.std(axis=0) / np.sqrt(len(theirs)))
        assert (abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=0)) < 5 * error).all()


@pytest.mark.parametrize("dim", [5, 30, 300])
@pytest.mark.parametrize("seed", range(3))
def test_a_frozen_direction_is_found_though_every_coordinate_hides_it(dim, seed):
    """Independent draws reach the limit along the slowest direction with a chance under 1e-9 (F with 31 and 160)."""
    rng = np.random.default_rng(seed)
    direction = rng.choice([-1, 1], dim) / np.sqrt(dim)
    free = rng.standard_normal((32, 12, dim))
    frozen = free + (np.sqrt(dim / 15) * rng.standard_normal((32, 1)) - free @ direction)[..., None] * direction
    units = 10.0 ** rng.uniform(-6, 6, dim)
    assert agreement(free * units).holds
    assert agreement(frozen * units).disagreement < 0.4 and not agreement(frozen * units).holds


def test_a_stand_in_that_cannot_be_tuned_hands_over(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40_000, 3))
    target = fp.GLM(X, X[:, 0] + rng.logistic(size=len(X)) > 0, family="logistic", prior_scale=2)
    assert fp.sample(target, ess=400, rng=0).tuning.subsampled

    def fail(request):
        raise fp.ConvergenceError("the stand-in failed")

    monkeypatch.setattr(hamiltonian, "tune", fail)  # the list of routes keeps the true one
    fit = fp.sample(target, ess=400, rng=0)
    assert fit.converged and not fit.tuning.subsampled


def test_one_batch_after_no_warm_up_is_not_converged():
    with pytest.warns(fp.ConvergenceWarning, match="20 draws per chain, after so short a warm-up"):
        fp.sample(fp.Gaussian([0, 0]), draws=20, ess=50, warmup=0, rng=0)


@pytest.mark.parametrize("target", [fp.Polytope(LinearConstraint([1, 2, 3], 0, 1), lower=0), slab()], ids=str)
def test_a_setting_that_leaves_the_path_open_takes_the_same_route(target):
    usual, other = (fp.sample(target, fp.Hamiltonian(period=period), ess=400, rng=0) for period in (8, 4))
    assert other.sampler.period == 4 and other.stats.warmup.trials == usual.stats.warmup.trials
    assert (other.sampler.step_size == 3.5) == (usual.sampler.step_size == 3.5) == isinstance(target, fp.Polytope)
