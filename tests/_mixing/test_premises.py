"""Nothing is called exact or certified on a potential that is not what the theory assumes."""

import math

import numpy as np
import pytest
from scipy import special
from scipy.optimize import LinearConstraint

import fastprox as fp
from fastprox._mixing.paths.bound import log_normaliser_limit
from fastprox.diagnostics import mixing_from_draws
from fastprox.theory import poincare_constant


def mixture(far=30.0, dim=1, unit=1.0, constant=0.0):
    """Half N(0, I) and half N(far e_1, I), in this unit."""
    centres = np.outer([0, far], np.eye(dim)[0])

    def both(x):
        offsets = x[:, None] / unit - centres
        logs = -np.sum(offsets**2, axis=2) / 2
        slope = np.einsum("nk,nkj->nj", special.softmax(logs, axis=1), offsets)
        return constant - special.logsumexp(logs, axis=1), slope / unit

    return fp.Potential(both, True, dim=dim, vectorized=True)


def line(value, gradient, **constants):
    return fp.Potential(lambda x: value(x[:, 0]), gradient, dim=1, vectorized=True, **constants)


NOT_CONVEX = {
    "near": lambda: mixture(4),
    "far": mixture,
    "very far": lambda: mixture(-5000),
    "tiny": lambda: mixture(unit=1e-6),
    "huge": lambda: mixture(unit=1e6),
    "large constant": lambda: mixture(constant=1e7),
    "under constraints": lambda: fp.Composite(mixture(dim=3), constraints=LinearConstraint([0, 1, 1], 1, 1)),
    "in a box": lambda: fp.Composite(mixture(), lower=-1, upper=40),
    "product": lambda: fp.Product(mixture(), 1000),
    "many dimensions": lambda: mixture(dim=40),
    "ripples": lambda: line(lambda x: x**2 / 2 + 0.02 * np.sin(20 * x), lambda x: x + 0.4 * np.cos(20 * x)),
    "Student": lambda: line(lambda x: 15 * np.log1p(x**2 / 29), lambda x: 30 * x / (29 + x**2)),
}
CONVEX = {
    "one mode": lambda: mixture(1.9),
    "large constant": lambda: mixture(0, constant=1e9),
    "kink": lambda: line(np.abs, np.sign),
    "flat": lambda: fp.Composite(line(np.zeros_like, np.zeros_like), lower=0, upper=1),
    "barrier": lambda: fp.Composite(line(lambda x: x - 2 * np.log(x), lambda x: 1 - 2 / x), lower=0),
    "overflowing": lambda: fp.Potential(lambda x: math.cosh(x[0]), lambda x: [math.sinh(x[0])], dim=1, convexity=1),
    "logistic": lambda: line(lambda x: x + 2 * np.log1p(np.exp(-x)), lambda x: np.tanh(x / 2), smoothness=0.5),
    "convex where it is allowed": lambda: fp.Composite(mixture(), upper=5),
    "single precision": lambda: line(lambda x: np.float32(x) ** 2 / 2, np.float32, convexity=1, smoothness=1),
    "many dimensions": lambda: mixture(1, dim=40),
}


@pytest.mark.parametrize("build", NOT_CONVEX.values(), ids=NOT_CONVEX)
def test_the_theory_finds_for_itself_that_a_potential_is_not_convex(build):
    with pytest.raises(ValueError, match="not log-concave"):
        poincare_constant(build())
    with pytest.raises(ValueError, match="not log-concave"):
        fp.distances(build(), fp.Proximal(0.5), start=np.full(build().dim, 0.5), times=2)


@pytest.mark.parametrize("build", CONVEX.values(), ids=CONVEX)
def test_a_convex_potential_keeps_its_theory(build):
    target = build()
    assert poincare_constant(target).high > 0 and target.log_concave is None


@pytest.mark.parametrize("sampler", [fp.Proximal(0.5), fp.MALA(0.5), fp.LMC(0.1)])
def test_a_chain_that_misses_a_mode_gets_no_mixing_time_whether_or_not_sample_ran(sampler):
    fresh, sampled = mixture(), mixture()
    with pytest.raises(fp.ConvergenceError):
        fp.sample(sampled, rng=0)
    first, second = (fp.mixing(each, sampler, start=[1], chains=256, rng=0) for each in (fresh, sampled))
    assert first.method == "coupling" and not first.certified and first.mixing_time().high == math.inf
    assert first.summary() == second.summary() and (first.estimate == second.estimate).all()


def test_a_mode_that_only_the_reference_shows_denies_the_certificate():
    def both(x):
        offsets = np.stack([x, 100 * (x - 40.3)], axis=1)
        logs = -np.sum(offsets**2, axis=2) / 2 + [0, 3 * math.log(100)]
        slope = np.einsum("nk,nkj->nj", special.softmax(logs, axis=1) * [1, 100], offsets)
        return -special.logsumexp(logs, axis=1), slope

    targets = [fp.Potential(both, True, dim=3, vectorized=True) for _ in range(2)]
    noise = np.random.default_rng(0).normal(size=(512, 3))
    reference = np.where(np.random.default_rng(1).random((512, 1)) < 0.5, noise, 40.3 + noise / 100)
    curve = fp.mixing(targets[0], fp.MALA(0.5), start=np.ones(3), reference=reference, steps=20, rng=0)
    assert not curve.certified and curve.upper[-1] > 0.5
    assert not mixing_from_draws(noise.reshape(64, 8, 3), reference, target=targets[1]).certified


@pytest.mark.parametrize("constant", [{"convexity": 2}, {"smoothness": 0.5}])
@pytest.mark.parametrize("dim", [1, 5])
def test_no_bound_rests_on_a_false_constant(constant, dim):
    target = fp.Potential(lambda x: np.sum(x**2, axis=1) / 2, lambda x: x, dim=dim, vectorized=True, **constant)
    with pytest.raises(ValueError, match=f"stated {next(iter(constant))}"):
        poincare_constant(target)
    assert fp.mixing(target, fp.LMC(0.1), start=np.ones(dim), against="limit", chains=64, rng=0).poincare is None


def test_the_normaliser_allows_for_the_error_of_its_draws():
    """A fifth of the draws lie where q exp(V) is large. Each limit has a false-alarm level of 1e-6."""
    form, rng = fp.Product("logistic", 1).form, np.random.default_rng(0)
    design, draws = rng.logistic(size=(2, 20_000, 1))
    draws[::5] = 2.4
    grid = np.linspace(-40, 40, 8001)[:, None]
    truth = math.log(np.exp(-form.evaluate(grid)[0]).sum() * 0.01)
    assert log_normaliser_limit(form, design, draws, False, 1e-6) < truth
    assert truth < log_normaliser_limit(form, design, draws, False, 1e-6, error=0.2) < truth + 0.4
