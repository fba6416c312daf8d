import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from specimens import TARGETS, quartic, regression

import fastprox as fp


def breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    return fp.GLM((X - X.mean(axis=0)) / X.std(axis=0), y, family="logistic", prior_scale=1)


CURVED = {name: TARGETS[name] for name in ("logistic", "sparse probit", "poisson", "product", "half free")} | {
    "breast cancer": breast_cancer(),
    "long product": fp.Product("logistic", 300),
    "larger poisson": regression("poisson", rows=200, dim=10),
    **{f"quartic in {dim}": quartic(dim) for dim in (1, 2, 30)},
}


@pytest.mark.parametrize("name", CURVED)
def test_the_automatic_step_takes_about_two_trials(name):
    run = fp.evolve(CURVED[name], fp.Proximal(oracle="rejection"), steps=150, chains=32, rng=0)
    assert 1.3 < run.stats.trials / (150 * 32) < 3


def test_rejection_finishes_from_far_outside_a_logistic_posterior():
    target = CURVED["breast cancer"]
    run = fp.evolve(target, fp.Proximal(1 / target.smoothness), steps=5, chains=32, start=np.zeros(30), rng=0)
    assert run.stats.trials / (5 * 32) < 10


@pytest.mark.parametrize("sampler", [fp.LMC(), fp.MALA(), fp.Hamiltonian(), fp.Langevin(), fp.Proximal()], ids=repr)
def test_the_automatic_step_ignores_the_start_and_the_seed(sampler):
    near, far = (fp.evolve(regression("poisson"), sampler, steps=0, start=[at, 0], rng=at).sampler for at in (0, 3))
    assert near == far and near.step_size > 0


def test_a_tunings_step_serves_only_the_method_it_was_made_for():
    def step_size(sampler):
        tuning = fp.Tuning(0.123, method="mala")
        return fp.evolve(TARGETS["gaussian"], sampler, steps=0, tuning=tuning).sampler.step_size

    assert step_size(fp.MALA()) == 0.123
    assert step_size(fp.MALA(0.5)) == 0.5
    assert step_size(fp.LMC()) != 0.123
