import pickle

import numpy as np
import pytest
from specimens import COV, TARGETS, TUNINGS, regression

import fastprox as fp

BUILT_IN = TARGETS | {
    "linear regression": regression("gaussian", rows=53, dim=7),
    "wide": regression("logistic", rows=3, dim=9),
    "diagonal gaussian": fp.Gaussian([1, 2, 3], [1, 4, 9]),
    "radial": fp.Radial(3, 3.5, 1.5),
    "laplace": fp.Product("laplace", 3, loc=0.1, scale=2),
    "exponential": fp.Product("exponential", 3, loc=-1, scale=2),
    "repeated": fp.Product(regression("probit", dim=1), 3, loc=0.2, scale=[1, 2, 3]),
}
each_target = pytest.mark.parametrize("target", BUILT_IN.values(), ids=BUILT_IN)


def inside(target, count=9):
    return np.random.default_rng(0).uniform(0.15, 1.2, (count, target.dim))


def differences(function, x):
    """Central differences along each coordinate, on the second axis."""
    steps = 1e-5 * np.eye(x.shape[1])
    return (function(x[:, None] + steps) - function(x[:, None] - steps)) / 2e-5


@pytest.mark.simd
@each_target
def test_gradients_agree_with_finite_differences(target):
    x = inside(target)
    np.testing.assert_allclose(target.gradient(x), differences(target.potential, x), rtol=1e-6, atol=1e-7)


@pytest.mark.simd
@pytest.mark.parametrize("tuning", ["diagonal", "dense", "low-rank"])
@pytest.mark.parametrize("name", TARGETS)
def test_a_preconditioned_target_is_the_same_potential(name, tuning):
    target, map = TARGETS[name], TUNINGS[tuning].map_for(2)
    x = inside(target)
    mapped, u = fp.Target(target.form.mapped(map)), map.enter(x)
    np.testing.assert_allclose(map.leave(u), x, rtol=1e-12)
    np.testing.assert_allclose(mapped.potential(u), target.potential(x), rtol=1e-11)
    np.testing.assert_allclose(mapped.gradient(u), differences(mapped.potential, u), rtol=1e-6, atol=1e-7)


@each_target
def test_convexity_and_smoothness_bound_the_hessian(target):
    x = np.concatenate([inside(target), 0.2 * inside(target) + 0.11])
    values = np.linalg.eigvalsh(differences(target.gradient, x))
    assert target.convexity <= values.min() + 1e-6
    if target.smoothness is not None:
        assert 0.3 * target.smoothness < values.max() <= target.smoothness * (1 + 1e-6)


def test_there_is_no_smoothness_constant_with_exp_or_terms():
    assert [BUILT_IN[name].smoothness for name in ("poisson", "lasso", "box", "laplace")] == [None] * 4
    target = fp.Gaussian([0, 0], precision=COV)
    np.testing.assert_allclose([target.convexity, target.smoothness], np.linalg.eigvalsh(COV))


@each_target
def test_leading_axes_are_kept(target):
    x = inside(target, 6).reshape(2, 3, -1)
    assert (target.potential(x).shape, target.gradient(x).shape) == ((2, 3), x.shape)
    assert target.potential(x[1, 2].tolist()) == target.potential(x)[1, 2]
    assert target.potential(x[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match=rf"x has shape \(2, {target.dim + 1}\).*dimension {target.dim}"):
        target.potential(np.zeros((2, target.dim + 1)))


@each_target
def test_no_nearby_point_is_lower_than_the_mode(target):
    mode = target.mode()
    nearby = np.clip(mode + 1e-4 * (inside(target, 200) - 0.675), target.lower, target.upper)
    assert (target.potential(nearby) >= target.potential(mode) - 1e-13).all()


@each_target
def test_targets_are_immutable(target):
    for restored in (target, pickle.loads(pickle.dumps(target))):
        with pytest.raises(AttributeError, match="immutable"):
            restored.dim = 5
        with pytest.raises(AttributeError, match="immutable"):
            del restored.dim
        for array in (restored.mode(), restored.lower, restored.upper):
            array[:] = np.nan
        assert not np.isnan([restored.mode(), restored.lower, restored.upper]).any()
        public = [value for name, value in vars(restored).items() if not name.startswith("_")]
        assert not any(value.flags.writeable for value in public if isinstance(value, np.ndarray))


@each_target
def test_a_restored_target_gives_the_same_draws(target):
    run = fp.evolve(target, fp.Proximal(), steps=5, chains=64, rng=0, threads=2)
    restored, again = pickle.loads(pickle.dumps((target, run)))
    np.testing.assert_array_equal(again.positions, run.positions)
    np.testing.assert_array_equal(fp.evolve(restored, run.sampler, steps=5, chains=64, rng=0).positions, run.positions)


def test_later_changes_to_the_arguments_do_not_reach_a_target():
    X, y, each, cov = np.eye(2), np.ones(2), np.ones(2), COV.copy()
    targets = [
        fp.GLM(X, y, family="poisson", prior_scale=each, prior_mean=each, offset=each, weights=each),
        fp.Composite(fp.Gaussian(each, cov), l1=each, upper=each),
        fp.Product("logistic", 2, loc=each, scale=each),
    ]
    before = [target.potential([0.3, 0.4]) for target in targets]
    for array in (X, y, each, cov):
        array *= 3
    assert [target.potential([0.3, 0.4]) for target in targets] == before
