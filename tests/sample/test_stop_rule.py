"""Each clause of the stop rule, on a fit that breaks that clause alone."""

import numpy as np
import pytest

import fastprox as fp
from fastprox.diagnostics import ess

NORMAL, WHITE = fp.Gaussian([0.0]), fp.Tuning(centre=[0], scale=[1])


def test_a_slow_chain_runs_until_it_has_the_effective_draws():
    fit = fp.sample(NORMAL, fp.MALA(0.1), ess=10_000, rng=0)
    assert 10_000 < ess(fit.draws, method="mean")[0] < 20_000


def test_antithetic_draws_run_until_their_squares_have_half_as_many():
    fit = fp.sample(NORMAL, fp.Hamiltonian(0.14, leaps=20), tuning=WHITE, ess=40_000, rng=0)  # nearly a half turn
    assert ess(fit.draws**2, method="mean")[0] > 20_000


def test_chains_with_enough_draws_must_still_agree():
    with pytest.warns(fp.ConvergenceWarning, match=r"R-hat is 1\.0[2-9]"):
        fit = fp.sample(NORMAL, fp.MALA(0.1), tuning=WHITE, draws=400, ess=50, rng=0)
    assert not fit.converged


def test_many_short_chains_that_lean_the_same_way_are_still_drifting():
    start = np.random.default_rng(0).normal(3, 1, (16_384, 1))  # about 12 standard errors of drift
    with pytest.warns(fp.ConvergenceWarning, match="drifting together"):
        fit = fp.sample(NORMAL, fp.MALA(0.5), tuning=WHITE, start=start, warmup=0, draws=256, rng=0, keep="moments")
    assert not fit.converged


@pytest.mark.parametrize("keep", ["draws", "moments"])
def test_without_a_warm_up_the_way_in_from_a_far_start_is_outweighed_or_reported(keep):
    """From 30 the chains agree in 3,000 steps, with nearly three times the logistic law's variance."""
    target = fp.Potential(lambda x: np.logaddexp(x[0], -x[0]), dim=1)
    options = {"tuning": fp.sample(target, rng=0).tuning, "warmup": 0, "keep": keep, "rng": 0}
    with pytest.warns(fp.ConvergenceWarning, match="way in from their starts.*Leave warmup None"):
        fp.sample(target, start=[30], draws=4000, **options)
    assert fp.sample(target, start=[30], **options).variance[0] == pytest.approx(np.pi**2 / 4, rel=0.15)
    assert fp.sample(target, start=[0], draws=4000, **options).converged
