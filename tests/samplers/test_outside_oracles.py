"""Oracles that the library did not write are tested before `sample` trusts them."""

import numpy as np
import pytest
from scipy import stats

import fastprox as fp

COV = np.array([[1, 0.8, 0], [0.8, 1, 0], [0, 0, 4]])


def normal_oracle(cov=COV, *, variance=1.0, shift=0.0, shrinkage=1.0, diagonal=False):
    def oracle(y, step_size, rng):
        precision = np.linalg.inv(cov) + np.eye(len(cov)) / step_size
        spread = np.diag(1 / np.diag(precision)) if diagonal else np.linalg.inv(precision)
        noise = rng.standard_normal(y.shape) @ np.linalg.cholesky(spread).T
        return shrinkage * np.linalg.solve(precision, y.T / step_size).T + shift + np.sqrt(variance) * noise

    return fp.Proximal(1.0, oracle=oracle)


def half_normal_oracle(variance):
    def oracle(y, step_size, rng):
        mean, sd = y / (1 + step_size), np.sqrt(variance * step_size / (1 + step_size))
        return stats.truncnorm.ppf(rng.random(y.shape), -mean / sd, np.inf, mean, sd)

    return fp.Proximal(1.0, oracle=oracle)


WRONG = {
    "half again the variance": {"variance": 1.5},
    "a tenth too little variance": {"variance": 0.9},
    "no noise": {"variance": 0.0},
    "one coordinate's variance": {"variance": np.array([1, 1, 1.3])},
    "a shift": {"shift": np.array([0.1, -0.1, 0])},
    "too much shrinkage": {"shrinkage": 0.9},
    "no correlation": {"diagonal": True},
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_oracle_is_refused(name):
    with pytest.raises(fp.ConvergenceError, match="The oracle is wrong"):
        fp.sample(fp.Gaussian(np.zeros(3), COV), normal_oracle(**WRONG[name]), rng=0)


def test_one_wrong_coordinate_in_a_hundred_is_found():
    sampler = normal_oracle(np.eye(100), variance=np.where(np.arange(100) == 37, 1.5, 1))
    with pytest.raises(fp.ConvergenceError, match="spread of its draws"):
        fp.sample(fp.Gaussian(np.zeros(100)), sampler, rng=0)


def test_a_right_oracle_is_accepted():
    assert fp.sample(fp.Gaussian(np.zeros(3), COV), normal_oracle(), ess=400, rng=0).converged


def test_walls_neither_hide_an_error_nor_look_like_one():
    target = fp.Composite(fp.Gaussian([0, 0]), lower=0)
    assert fp.sample(target, half_normal_oracle(1), ess=400, rng=0).converged
    with pytest.raises(fp.ConvergenceError, match="The oracle is wrong"):
        fp.sample(target, half_normal_oracle(1.5), rng=0)


def test_evolve_runs_whatever_it_is_given():
    run = fp.evolve(fp.Gaussian(np.zeros(3), COV), normal_oracle(variance=0.0), steps=1, start=[0, 0, 0], rng=0)
    assert run.steps == 1
