"""No bound may fall below the exact value, on random Gaussian problems."""

import itertools
import math

import numpy as np
import pytest

from fastprox import theory
from fastprox.theory._crossing import first_time
from fastprox.theory._gaussian import GaussianLaws

ROUNDING = 1 + 1e-9


def random_problems(process, count=40):
    """Yield the laws, the options of the bounds, and the stationary Poincare constant."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        dim = int(rng.choice([1, 3, 30, 1000]))
        variances = np.exp(rng.uniform(-1, 1) * rng.normal(size=3) + 2 * rng.normal())[rng.integers(3, size=dim)]
        mean = np.sqrt(variances) * rng.choice([0, 0.1, 1, 10])
        spread = variances * rng.choice([0, 0.3, 1, 1.5, 5])
        options, step = {"process": process}, 1.0
        if process != "langevin":
            step = variances.min() * (rng.uniform(0.01, 1.9) if process == "lmc" else 10 ** rng.uniform(-2, 2))
            options |= {"step_size": step, "smoothness": 1 / variances.min()}
        laws = GaussianLaws(process, step, variances, mean, spread)
        yield laws, options, float(np.max(laws.variances + laws.bias))


def comparisons(process):
    """Yield (name, exact value, bound). Everything is measured to the stationary law."""
    for laws, options, poincare in random_problems(process):
        start, start_poincare = laws._pair(0, math.inf), laws.spread.max()
        distance = laws.wasserstein(0, math.inf)
        for factor in (0.05, 0.5, 3):
            time = factor * laws.time_scale if process == "langevin" else math.ceil(factor * laws.time_scale)
            pair, own, moved = laws._pair(time, math.inf), laws._law(time)[1].max(), laws.wasserstein(time, math.inf)
            yield "kl", pair.kl(), theory.kl_bound(distance, time, sharp=True, **options)
            yield "kl", pair.kl(), theory.kl_bound(distance, time, **options)
            yield "local", own, theory.local_poincare_bound(start_poincare, time, **options)
            if start.chi2() < math.inf:
                yield "chi2", pair.chi2(), theory.chi2_bound(start.chi2(), time, poincare, **options)
            if pair.chi2() < math.inf:
                yield "transport", moved, theory.transport_variance_bound(pair.chi2(), poincare)
            if (tv := pair.tv()) < 1:
                yield "w-tv", moved, theory.wasserstein_bound(tv, own, poincare)
        for eps in (0.05, 0.45):
            end, opening = (first_time(laws, level, to_limit=True) for level in (eps, 1 - eps))
            if start.kl() < math.inf:
                yield "from kl", end, theory.mixing_time_from_kl(start.kl(), eps, poincare, **options)
            for sharp in (False, True):
                yield "time", end, theory.mixing_time_bound(distance, eps, sharp=sharp, **options)
                window = theory.window_bound(
                    poincare, opening, eps, start_poincare=start_poincare, sharp=sharp, **options
                )
                yield "window", end - opening, window


@pytest.mark.parametrize("process", ["langevin", "proximal", "lmc"])
def test_no_bound_is_below_the_exact_value(process):
    results = sorted(comparisons(process))
    assert [row for row in results if row[1] > ROUNDING * row[2] + 1e-12] == []
    # The check has teeth: every bound would fail it if it were a hundredth of its size.
    broken = {name for name, exact, bound in results if exact > bound / 100 + 1e-12}
    assert broken == {name for name, _ in itertools.groupby(row[0] for row in results)}
    assert len(broken) == 8


def test_window_bounds_for_a_million_dimensions():
    assert theory.window_bound(1, 6.074545, 0.25) == pytest.approx(41.6, abs=0.05)
    assert theory.window_bound(1, 6.074545, 0.25, sharp=True) == pytest.approx(26.0, abs=0.05)


def test_starting_distance_is_exact_at_the_mode_of_an_isotropic_gaussian():
    laws = GaussianLaws("langevin", 1, np.full(9, 4.0), np.zeros(9), np.zeros(9))
    assert theory.starting_distance_bound(0, 9, 1 / 4) == pytest.approx(laws.wasserstein(0))


def test_cutoff_ratio_allows_for_a_spread_start():
    assert theory.cutoff_ratio(12, 4, start_poincare=1) == pytest.approx(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.kl_bound(1, 5, process="lmc", step_size=1, smoothness=2), "2/smoothness"),
        (lambda: theory.kl_bound(1, 5, process="lmc", step_size=1), "smoothness is None"),
        (lambda: theory.kl_bound(1, 5, process="mala", step_size=1), "process"),
        (lambda: theory.kl_bound(1, 5, process="proximal"), "step_size"),
        (lambda: theory.kl_bound(1, 5, step_size=0.1), "diffusion has none"),
        (lambda: theory.kl_bound(1, 0.5, process="proximal", step_size=1), "whole number"),
        (lambda: theory.window_bound(math.inf, 1, 0.25), "poincare"),
        (lambda: theory.window_bound(1, 1, 0.5), "eps"),
        (lambda: theory.mixing_time_bound(1, 0), "eps"),
        (lambda: theory.mixing_time_from_kl(math.inf, 0.25, 1), "kl"),
        (lambda: theory.wasserstein_bound(1, 1, 1), "tv"),
        (lambda: theory.starting_distance_bound(1, 3, 0), "convexity"),
    ],
)
def test_a_bound_whose_hypotheses_fail_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
