"""The upper end from weighted paths.

A band at confidence `SURE` misses with probability 1e-4 at most. Checks from `laws` state their own level.
"""

import math

import numpy as np
import pytest
from laws import assert_means
from scipy import special
from specimens import SMOOTH, TUNINGS

import fastprox as fp
from fastprox._inference.runner import Runner
from fastprox._mixing.paths.bound import PathBound, known_log_normaliser, log_normaliser_limit
from fastprox._mixing.problem import make_problem

SURE = 0.9999


def holds(curve, tv):
    return bool(np.all((curve.lower <= tv + 1e-5) & (tv <= curve.upper + 1e-5)))


def log_normaliser_by_quadrature(form, reach=12, cells=1200):
    """The midpoint rule in the plane, with any walls on the faces of cells."""
    ends = zip(np.maximum(form.lower, -reach), np.minimum(form.upper, reach), strict=True)
    axes = [low + (high - low) * (np.arange(cells) + 0.5) / cells for low, high in ends]
    values = form.evaluate(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2))[0]
    return special.logsumexp(-values) + sum(math.log(axis[1] - axis[0]) for axis in axes)


@pytest.mark.simd
@pytest.mark.parametrize("start", [[1.5, -1], fp.Gaussian([1, 0], [0.1, 0.2])], ids=["point", "law"])
@pytest.mark.parametrize("sampler", [fp.Proximal(0.05), fp.LMC(0.02)], ids=["proximal", "lmc"])
@pytest.mark.parametrize("name", ["logistic", "product"])
def test_weights_have_mean_one(name, sampler, start):
    """That is all that the bound needs. The uneven times make the kernels serve stretches of several steps."""
    problem = make_problem(SMOOTH[name], sampler, start, None, "target")
    bound = PathBound(problem, 1024, np.random.default_rng(0), Runner("", 1, False, None))
    bound.log_normaliser = log_normaliser_by_quadrature(problem.plan.frame.form, cells=300)
    *_, logs = bound._log_weights(bound._pilot(np.array([*range(12), 14, 17, 20, 25, 30, 40, 50, 60])), 4000)
    weights = np.exp(logs - bound.log_normaliser)
    assert_means(weights, 1)
    with pytest.raises(AssertionError):
        assert_means(weights, 1.1)


@pytest.mark.parametrize("tuning", ["no", "diagonal", "dense"])
@pytest.mark.parametrize(
    "target",
    [
        SMOOTH["gaussian"],
        SMOOTH["product"],
        fp.Radial(2, 3, 0.8),
        fp.Composite(fp.Gaussian([1, 0], [1, 0.5]), l1=[1, 0], lower=[-np.inf, 0]),
        fp.GLM(np.eye(2), [0.5, 1], family="gaussian", noise_scale=1, prior_scale=2),
    ],
    ids=repr,
)
def test_known_normalisers_match_quadrature(target, tuning):
    form = make_problem(target, fp.MALA(), None, TUNINGS[tuning], "target").plan.frame.form
    slanted = bool(form.constraints)  # the midpoint rule is then only of first order
    expected = log_normaliser_by_quadrature(form, reach=12 if slanted else 30, cells=600)
    assert known_log_normaliser(form) == pytest.approx(expected, abs=1e-2 if slanted else 1e-3)


def test_an_unknown_normaliser_is_bounded_closely_from_above():
    """False alarm 1e-4."""
    target = fp.Radial(16, 4, 2)
    limit = log_normaliser_limit(target.form, target.exact_draws(512, 0), target.exact_draws(4096, 1), True, 1e-4)
    assert 0 < limit - target.form.smooth.log_normaliser() < 0.06


@pytest.mark.parametrize(
    ("target", "sampler", "start", "against"),
    [
        (fp.Gaussian(np.zeros(32)), fp.Proximal(0.1), None, "target"),
        (fp.Gaussian(np.zeros(32), 0.5 + np.eye(32)), fp.Proximal(0.5), fp.Gaussian(np.zeros(32), 0.01), "target"),
        (fp.Gaussian(np.zeros(32)), fp.LMC(0.1), None, "limit"),
        (fp.Radial(16, 4, 2), fp.Proximal(0.05), None, "target"),
        (fp.Radial(16, 4, 2), fp.LMC(0.04), None, "target"),
    ],
)
def test_the_upper_end_is_near_the_truth(target, sampler, start, against):
    """Coupled pairs alone put it at twice the truth or more, and nowhere for LMC against the target."""
    options = {"start": start, "against": against, "steps": 50}
    exact = fp.mixing(target, sampler, **options)
    curve = fp.mixing(target, sampler, method="coupling", chains=2048, confidence=SURE, rng=0, **options)
    assert holds(curve, exact.upper) and curve.certified
    assert curve.mixing_time().high <= 1.3 * exact.mixing_time().high + 1


def test_a_users_potential_gets_the_bound_and_is_certified_only_with_a_reference():
    known = fp.Radial(8, 4, 8**0.25)
    target = fp.Potential(
        lambda x: np.sum(x * x, axis=1) ** 2 / 32,
        lambda x: np.sum(x * x, axis=1, keepdims=True) * x / 8,
        dim=8,
        vectorized=True,
    )
    options = {"sampler": fp.Proximal(0.05), "start": np.zeros(8), "steps": 60}
    for reference in (known.exact_draws(4000, rng=1), None):
        curve = fp.mixing(target, reference=reference, chains=2048, confidence=SURE, rng=0, **options)
        assert holds(curve, fp.mixing(known, **options).upper)
        # The truth is 11. Without a reference, the bound also carries the error of the long chains' ends.
        assert curve.mixing_time().high <= 15 + (reference is None)
        assert curve.certified == (reference is not None)


def test_too_small_a_normaliser_is_caught_by_the_lower_end(monkeypatch):
    monkeypatch.setattr(PathBound, "_log_normaliser", lambda self, *_: self.known - 3)
    curve = fp.mixing(fp.Gaussian(np.zeros(8)), fp.Proximal(0.1), start=None, method="coupling", chains=1024, rng=0)
    assert not curve.certified and "withdrawn" in curve.summary()
