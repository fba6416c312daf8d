"""The search for wrong answers: its references against closed forms, and its comparison against known-wrong draws.

A right fit is called wrong about twice in a million, and one comparison by itself once in a thousand.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats

import fastprox as fp
from bench.search import comparison, trial
from bench.search.__main__ import main
from bench.search.calls import ROUTES
from bench.search.importance import importance
from bench.search.kinds import KINDS
from bench.search.laws import Law, posterior
from bench.search.problem import Problem, Weighted

NAMES = list("abcde")
ROW = np.array([2.0, -1, 2, 1, -3]) / np.sqrt(19)


def thin_normal(rng, count, width=1e-4):
    """N(0, I) in five dimensions, but for the spread along ROW."""
    x = rng.normal(size=(count, 5))
    return x + np.outer(x @ ROW, ROW) * (width - 1)


def gap(draws, reference, names=NAMES):
    return comparison.compare_draws(draws, reference, names, np.random.default_rng(0)).ratio


WRONG = {
    "a mean off by a fifth of an sd": lambda x: x + 0.2 * np.eye(5)[1],
    "a spread off by a fifth": lambda x: x * [1, 1, 1, 0.8, 1],
    "a lost tail of 3%": lambda x: x[x[:, 0] > -1.65],
    "a frozen narrow direction": lambda x: x - np.outer(x @ ROW, ROW),
    "a lost correlation": lambda x: np.column_stack([x[::-1, 0], x[:, 1:]]),
    "a NaN": lambda x: np.vstack([x, np.full(5, np.nan)]),
}


@pytest.mark.parametrize("fault", WRONG)
def test_the_comparison_rejects_wrong_draws(fault):
    rng = np.random.default_rng(0)
    reference = Weighted.equally(thin_normal(rng, 20_000))
    draws = thin_normal(rng, 4000)
    assert gap(draws, reference) < 1 < gap(WRONG[fault](draws), reference)


def test_the_comparison_of_moments_rejects_a_wrong_mean_or_variance():
    reference = Weighted.equally(np.random.default_rng(0).normal(1e6, 1, (20_000, 5)))

    def ratio(mean, variance):
        return comparison.compare_moments(np.full(5, mean), np.full(5, variance), reference, NAMES).ratio

    assert ratio(1e6, 1) < 1 < min(ratio(1e6 + 0.15, 1), ratio(1e6, 0.8))


def test_false_alarms_are_as_rare_as_stated(monkeypatch):
    """The level is raised so that a few hundred trials can see it. This test's own is 1e-6."""
    monkeypatch.setattr(comparison, "FALSE_ALARM", 0.05)
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        points = rng.normal(0.5, 1.5, (8000, 2))
        reference = Weighted(points, (stats.norm.logpdf(points) - stats.norm.logpdf(points, 0.5, 1.5)).sum(axis=1))
        alarms += gap(rng.normal(size=(comparison.FIT_SIZE, 2)), reference, NAMES[:2]) >= 1
    assert alarms <= stats.binom.isf(1e-6, 200, 0.05)


def test_importance_sampling_finds_a_narrow_law_behind_a_wall():
    def log_density(x):
        return np.where(x[:, 0] > 2, -1e3 * x[:, 0] - 1e4 * (x[:, 1] + 1) ** 2 / 2, -np.inf)

    rng = np.random.default_rng(0)
    reference = importance(log_density, 2 * rng.normal(size=(3000, 2)), rng)
    exact = np.column_stack([2 + rng.exponential(1e-3, 20_000), rng.normal(-1, 1e-2, 20_000)])
    assert reference.size() > 5000
    assert gap(exact, reference, NAMES[:2]) < 1


@pytest.mark.parametrize(
    "law",
    [
        *(Law(name, 2, 1) for name in ("norm", "laplace", "logistic", "cauchy", "halfnorm", "halfcauchy", "expon")),
        *(Law(name, 2, 1, (3,)) for name in ("t", "gamma", "lognorm", "invgamma")),
        *(Law("uniform", 2, 1), Law("beta", 2, 1, (3, 0.5))),
    ],
    ids=str,
)
def test_a_prior_without_data_is_scipys_law(law):
    rng = np.random.default_rng(0)
    reference = posterior(lambda draw: ([draw(law)], 0), rng)
    assert gap(law.frozen().rvs((20_000, 1), random_state=rng), reference, NAMES[:1]) < 1


def test_one_of_two_references_reaches_the_tail_of_an_sd_whose_levels_are_separated():
    """By quadrature, 1% of the mass is beyond 65. The share's standard error is about 0.002."""
    problem, _ = trial.make("regressions", 227)
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        values, weights = [problem.reference(rng) for _ in range(2)][1].normalised()
    assert weights @ (values[:, problem.names.index("sd(Intercept[2]|g)")] > 65) == pytest.approx(0.01, abs=0.007)


def test_the_command_fails_on_a_wrong_answer_and_not_on_a_refusal(monkeypatch, capsys):
    normal = Problem("a normal law", lambda: fp.Gaussian([0]), lambda rng: Weighted.equally(rng.normal(size=(9000, 1))))
    problems = {
        "right": normal,
        "wrong": replace(normal, build=lambda: fp.Gaussian([0.3])),
        "refused": replace(normal, build=lambda: fp.GLM([[1]], [1], family="logistic", prior_scale=None)),
        "skipped": replace(normal, reference=lambda rng: Weighted(np.zeros((9000, 1)), -np.arange(9000.0))),
    }
    for outcome, problem in problems.items():
        monkeypatch.setitem(KINDS, "mine", lambda rng, problem=problem: problem)
        monkeypatch.setattr("sys.argv", ["search", "mine", "--count", "3", "--processes", "1"])
        assert main() == (outcome == "wrong")
        monkeypatch.setattr("sys.argv", ["search", "mine", "--seed", "5"])
        assert main() == (outcome == "wrong")
        assert f"mine 5: {outcome}: a normal law" in capsys.readouterr().out


def test_a_fit_that_never_ends_is_slow(monkeypatch):
    def forever():
        while True:
            pass

    problem = Problem("", forever, lambda rng: Weighted.equally(rng.normal(size=(9000, 1))))
    monkeypatch.setitem(KINDS, "mine", lambda rng: problem)
    assert trial.run("mine", 0, seconds=0.05).outcome == "slow"


@cache
def slice_of(kind):
    """Three kinds cost several times as much as the rest. Where slowness is fair, there is no point in waiting."""
    seconds = 1 if kind == "mixtures" else trial.SECONDS
    count = {"fields": 4, "likelihoods": 8, "slopes": 4}.get(kind, 16)
    return [trial.run(kind, seed, seconds) for seed in range(count)]


@pytest.mark.parametrize("kind", KINDS)
def test_random_problems_get_right_answers(kind):
    results = slice_of(kind)
    assert not [str(each) for each in results if each.is_failure]
    assert any(each.outcome == "right" for each in results)


def test_those_problems_reach_every_route():
    assert {route for kind in KINDS for each in slice_of(kind) for route in each.routes} == set(ROUTES)
