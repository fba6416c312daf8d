"""Far tails and Monte Carlo errors over many seeds, against quadrature. A verdict's false-alarm level is 1e-6."""

import numpy as np
import pytest
from scipy import special, stats

import fastprox as fp
from bench.search import calibration, trial
from bench.search.quadrature import Marginal
from fastprox._inference.warmup import exploration
from fastprox._native.points import evaluate_points
from fastprox._numerics.operators import Diagonal
from fastprox._prepare import geometry
from fastprox.regression.glm import surrogate


def events(count, family="logistic"):
    return fp.GLM(np.ones((100, 1)), np.arange(100) < count, family=family, prior_scale=None)


def beside_common_events():
    """The first coefficient is the logit of Beta(3, 97), whatever the second."""
    row = np.arange(1100)
    return fp.GLM(np.c_[row < 100, row >= 100], (row < 3) | (row > 600), family="logistic", prior_scale=None)


def first_marginal(target):
    return Marginal.of(target.potential, target.lower, target.upper)


def faults_over_seeds(target, seeds):
    truth = first_marginal(target)
    try:
        fits = [fp.sample(target, rng=seed, threads=1) for seed in range(seeds)]
    except fp.ConvergenceError as error:
        return [str(error)]
    return calibration.faults([calibration.score(fit.draws[..., 0], truth) for fit in fits])


@pytest.mark.parametrize("target", [events(3), beside_common_events()], ids=["alone", "in two dimensions"])
def test_the_quadrature_finds_the_logit_of_a_beta_law(target):
    truth, levels = first_marginal(target), np.array([0.001, 0.025, 0.5, 0.999])
    found = stats.beta(3, 97).cdf(special.expit([truth.quantile(level) for level in levels]))
    np.testing.assert_allclose(special.logit(found), special.logit(levels), atol=3e-3)
    assert truth.expectation(lambda x: x) == pytest.approx(special.digamma(3) - special.digamma(97), abs=3e-4)


def share_left_in_the_tails(target):
    """Of chains that begin beyond a 0.1% quantile, the largest share that is still there after eight moves."""
    truth, shares = first_marginal(target), []
    levels = 0.001 * (np.arange(256) + 0.5) / 256
    start = np.tile(target.mode(), (512, 1))
    start[:, 0] = [truth.quantile(level) for level in (*levels, *1 - levels)]
    for seed in range(8):
        tuning = fp.sample(target, ess=400, rng=seed).tuning
        ends = fp.evolve(target, fp.Hamiltonian(), tuning=tuning, start=start, steps=8, rng=0).positions[:, 0]
        shares += [np.mean(ends[:256] < truth.quantile(0.001)), np.mean(ends[256:] > truth.quantile(0.999))]
    return max(shares)


LONG_TAILED = {
    "3 in 100": events(3),
    "one count": events(1, "poisson"),
    "beside common events": beside_common_events(),
    "in a loose box": fp.Composite(events(1, "poisson"), lower=-50),
    "a potential": fp.Potential(lambda x: np.exp(x[:, 0]) - x[:, 0], lambda x: np.exp(x) - 1, dim=1, vectorized=True),
    "a steep wall": fp.GLM(np.ones((10, 1)), np.zeros(10), family="logistic", prior_scale=100),
}


@pytest.mark.parametrize("name", LONG_TAILED)
def test_chains_soon_leave_either_tail(name):
    with np.errstate(over="ignore"):
        assert share_left_in_the_tails(LONG_TAILED[name]) < 0.2


def test_paths_of_one_long_leap_would_not(monkeypatch):
    monkeypatch.setattr(exploration, "_TAIL_LEAPS", 0)
    monkeypatch.setattr(surrogate, "_LARGEST", 0)  # no surrogate
    assert share_left_in_the_tails(events(3)) > 0.2


def test_random_posteriors_are_calibrated():
    results = [trial.run("tails", seed) for seed in range(60)]
    assert not [str(each) for each in results if each.outcome != "right"]
    assert not calibration.faults([each.score for each in results])


def test_an_exponential_tail_gets_its_share_of_draws():
    assert not faults_over_seeds(events(3), 200)


def test_the_check_rejects_a_surrogate_that_merges_rare_events(monkeypatch):
    monkeypatch.setattr(surrogate, "_tail_errors", lambda X, merged, *terms: np.zeros(len(merged)))
    assert faults_over_seeds(events(3), 80)


TWO_EVENTS = "tall", 9600021  # in 28,805 rows, of which 16 are distinct


def overstatement(form, widths):
    """The most by which a guide overstates V within 3.3 sds, under a map that warm-up has widened."""
    laplace = geometry.laplace_map(form, geometry.mode(form))
    form = form.mapped(laplace.before(np.zeros(2), Diagonal(widths)))
    angles = np.arange(32) * np.pi / 16
    rays = np.c_[np.cos(angles), np.sin(angles)]
    points = (np.arange(0.15, 3.3, 0.3)[:, None, None] * rays).reshape(-1, 2)
    errors = evaluate_points(form.compile(guided=True), points, False, True)[1] - form.evaluate(points)[1]
    excess = 0.3 * (errors.reshape(-1, 32, 2) * rays).sum(axis=2).cumsum(axis=0)
    values = form.values(points).reshape(-1, 32)
    return excess[values < values.min() + 7].max()


def largest_overstatement():
    form = trial.make(*TWO_EVENTS)[0].build().form
    return max(overstatement(form, np.array([width, 1])) for width in np.linspace(1, 2, 11))


def test_a_guide_does_not_wall_off_the_flat_side_of_repeated_rows():
    assert largest_overstatement() < 2 * surrogate._TAIL_ERROR
    assert trial.run(*TWO_EVENTS, seconds=300).outcome == "right"  # the checked build needs more than the usual limit


def test_a_guide_judged_by_two_hermite_terms_would(monkeypatch):
    monkeypatch.setattr(surrogate, "_INTEGRALS", surrogate._INTEGRALS * (np.arange(7) < 4))
    assert largest_overstatement() > 2 * surrogate._TAIL_ERROR


def test_the_check_rejects_draws_whose_spread_is_off_by_two_percent():
    target = events(30)
    truth = first_marginal(target)
    draws = [fp.sample(target, rng=seed, threads=1).draws[..., 0] for seed in range(30)]
    assert calibration.faults([calibration.score(x + 0.02 * (x - x.mean()), truth) for x in draws])
