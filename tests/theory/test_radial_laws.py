"""Exact curves from the centre of a radial target."""

import math

import numpy as np
import pytest
from laws import FALSE_ALARM

import fastprox as fp
from fastprox.theory._radial import RadialLaws


@pytest.mark.parametrize("dim", [1, 2, 9, 100_000])
@pytest.mark.parametrize(
    ("process", "sampler", "time"),
    [("proximal", fp.Proximal(0.2), 60), ("lmc", fp.LMC(0.02), 550), ("langevin", fp.Langevin(1), 11.5)],
)
def test_at_power_two_the_grid_agrees_with_the_gaussian_closed_form(process, sampler, time, dim):
    time = type(time)(time * (1 + math.log(dim)) / 12)
    found = RadialLaws(process, sampler.step_size, dim, 2.0, 2.0).measures(time)
    known = fp.distances(fp.Radial(dim, 2, 2), sampler, start=None, times=[time])
    assert 0.05 < found.tv < 0.95
    assert found == pytest.approx([getattr(known, name)[0] for name in found._fields], rel=1e-5)


def test_a_quartic_has_cutoff_to_a_hundred_thousand_dimensions():
    sizes = [8, 32, 128, 512, 2048, 100_000]
    family = fp.cutoff(lambda dim: (fp.Radial(dim, 4, dim**0.25), fp.Proximal(0.05), None), sizes)
    assert [time.high for time in family.mixing_times] == [11, 15, 19, 23, 27, 37]
    assert [window.high for window in family.windows] == [7] * 6


@pytest.mark.parametrize(
    ("power", "sampler", "steps"),
    [
        (1, fp.Proximal(0.6), 8),
        (1, fp.LMC(0.4), 12),
        (4, fp.LMC(0.03), 8),
        (4, fp.Langevin(0.1), 2),
        (math.inf, fp.Proximal(0.01), 7),
    ],
)
def test_chains_are_as_far_from_the_target_as_the_curve_says(power, sampler, steps):
    """From the centre the two densities cross once, so the distance is that between the radii's distributions."""
    target, count = fp.Radial(6, power), 40_000
    samples = fp.evolve(target, sampler, steps=steps, chains=count, rng=0).positions, target.exact_draws(count, rng=1)
    first, second = (np.sort(np.linalg.norm(sample, axis=1)) for sample in samples)
    found = np.max(np.arange(count) - np.searchsorted(second, first)) / count
    time = steps * sampler.step_size if isinstance(sampler, fp.Langevin) else steps
    right, wrong = fp.distances(target, sampler, start=None, times=[time, time // 2 or time / 2]).tv
    assert abs(found - right) < 2 * math.sqrt(math.log(4 / FALSE_ALARM) / (2 * count)) < abs(found - wrong)


@pytest.mark.parametrize(("power", "dim"), [(1, 100_000), (30, 64), (math.inf, 64)])
def test_the_proximal_sampler_tends_to_the_diffusion(power, dim):
    target = fp.Radial(dim, power)
    time = fp.mixing(target, fp.Langevin(), start=None).mixing_time().high
    gaps = [abs(fp.distances(target, fp.Proximal(time / n), start=None, times=n).tv - 0.25) for n in (100, 800)]
    assert gaps[1] < min(0.005, gaps[0] / 4)


def test_the_poincare_bracket_holds_the_computed_constant():
    for target in (fp.Radial(2, 1), fp.Radial(20, 4), fp.Radial(3, math.inf)):
        low, high = fp.theory.poincare_constant(target)
        assert low < fp.distances(target, fp.Proximal(), start=None, times=math.inf).poincare < high


def test_what_is_out_of_reach_is_refused_at_once():
    with pytest.raises(ValueError, match="centre"):
        fp.mixing(fp.Radial(4, 4), fp.Proximal(), start=np.ones(4), method="exact")
    with pytest.raises(ValueError, match="larger step_size"):
        fp.mixing(fp.Radial(100_000, 4), fp.Proximal(1e-9), start=None, method="exact")
    with pytest.raises(ValueError, match="smaller one"):
        fp.mixing(fp.Radial(4, 4), fp.LMC(2.0), start=None, method="exact")
