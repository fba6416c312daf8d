"""A target only describes V. What a run fits or finds stays with the run, and costly work is not repeated."""

import numpy as np
import pytest
from regressions import model_of
from scipy.optimize import LinearConstraint

import fastprox as fp
from fastprox.regression.reparameterisation import posterior
from fastprox.samplers import gibbs


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(name) or function(*given))
    return calls


def student():
    return fp.Potential(lambda x: 5 * np.log1p(x**2 / 9).sum(-1), lambda x: 10 * x / (9 + x**2), dim=1, vectorized=True)


def test_a_regression_fits_its_pilot_only_for_a_run_and_only_once(monkeypatch):
    fits = counted(monkeypatch, posterior, "fit_pilot")
    model = model_of("poisson", "x + (1 | g)")
    for name in dir(model):
        if not name.startswith("_"):
            getattr(model, name)
    assert np.isfinite(model.potential(np.full(model.dim, 0.5))) and not fits
    for _ in range(2):
        fp.evolve(model, fp.MALA(), steps=1, chains=4, rng=0)
    assert len(fits) == 1


def test_short_runs_on_one_target_share_their_costly_set_up(monkeypatch):
    tables = counted(monkeypatch, gibbs, "LineTable")
    target = fp.Polytope(LinearConstraint([1, 1], ub=1), lower=0)
    for _ in range(3):
        fp.evolve(target, fp.Gibbs(), steps=1, chains=4, rng=0)
    assert len(tables) == 1


def test_a_verdict_on_convexity_stays_with_its_result():
    target = student()
    with pytest.raises(ValueError, match="not log-concave"):
        fp.theory.poincare_constant(target)
    fit = fp.sample(target, ess=400, rng=0)
    assert fit.log_concave is False and target.log_concave is None
    np.testing.assert_array_equal(fit.draws, fp.sample(student(), ess=400, rng=0).draws)
