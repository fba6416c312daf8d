"""A penalty that has only what CONTRIBUTING.md asks for is served rightly, or refused by name."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from laws import Quadrature
from specimens import SMOOTH

import fastprox as fp
from fastprox._form.form import NormalForm
from fastprox._form.quadratic import Flat
from fastprox._form.terms.linear import Term
from fastprox._numerics.operators import Dense

MATRIX = np.array([[2.0, 1.0], [0.0, 1.5]])


@dataclass(frozen=True, eq=False)
class Length(Term):
    def compile(self, leap_size):
        return fp.Radial(len(self.offset), power=1).form.compile()


def penalised(form):
    return fp.Target(replace(form, penalties=(Length(Dense(MATRIX), np.zeros(2)),)))


GAUSSIAN = penalised(NormalForm(SMOOTH["gaussian"].form.smooth))


@pytest.mark.parametrize("sampler", [fp.Hamiltonian(), fp.MALA(), fp.Proximal(oracle="metropolis")], ids=repr)
def test_chains_reach_the_law_of_a_curved_penalty(sampler):
    smooth = SMOOTH["gaussian"].potential
    law = Quadrature(lambda x: smooth(x) + np.linalg.norm(x @ MATRIX.T, axis=-1), [-9, -9], [9, 9])
    end = fp.evolve(GAUSSIAN, sampler, steps=200, chains=4000, rng=0).positions
    law.assert_fits(end)
    with pytest.raises(AssertionError):
        Quadrature.of(SMOOTH["gaussian"]).assert_fits(end)


@pytest.mark.parametrize("target", [GAUSSIAN, penalised(NormalForm(Flat(2)))], ids=["gaussian", "alone"])
def test_the_default_sampler_serves_a_curved_penalty(target):
    fit = fp.sample(target, rng=0)
    assert fit.converged and isinstance(fit.sampler, fp.Hamiltonian)


@pytest.mark.parametrize(
    ("subject", "call"),
    [
        ("Gibbs", lambda: fp.sample(GAUSSIAN, fp.Gibbs())),
        ("Gibbs", lambda: fp.evolve(GAUSSIAN, fp.Gibbs(), steps=1)),
        ("rejection", lambda: fp.sample(GAUSSIAN, fp.Proximal())),
        ("rejection", lambda: fp.rgo(GAUSSIAN, [1, 1], step_size=0.1)),
        ("mode", GAUSSIAN.mode),
    ],
)
def test_what_needs_straight_pieces_refuses_a_curved_penalty(subject, call):
    with pytest.raises(ValueError, match=rf"{subject}.* piecewise linear, and Length is not"):
        call()
