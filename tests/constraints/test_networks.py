"""Steady states of the metabolic networks that come with cobra, up to and beyond their greatest growth."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from known_laws import assert_moments
from laws import normal_limit

import fastprox as fp

cobra = pytest.importorskip("cobra")

GROWTH = "Biomass_Ecoli_core"
LOOP = ["FRD7", "SUCDi"]  # they undo each other, so only their bounds limit them


@functools.cache
def network(name):
    """The stoichiometry, the bounds, the growth reaction and its greatest flux."""
    model = cobra.io.read_sbml_model(Path(cobra.__file__).parent / "data" / f"{name}.xml.gz")
    bounds = pd.DataFrame({reaction.id: reaction.bounds for reaction in model.reactions}, ["lower", "upper"]).T
    growth = next(reaction.id for reaction in model.reactions if reaction.objective_coefficient)
    return cobra.util.create_stoichiometric_matrix(model, "DataFrame"), bounds, growth, model.slim_optimize()


def steady_states(name="textbook", share=0.0, none=1000.0):
    """With growth of at least a `share` of the optimum, and with `none` in place of the bounds of 1,000."""
    S, bounds, growth, optimum = network(name)
    bounds = bounds.replace({1000: none, -1000: -none})
    bounds.loc[growth, "lower"] = share * optimum
    return fp.Polytope(fp.Constraint(S, 0, 0), lower=bounds["lower"], upper=bounds["upper"])


def assert_feasible(name, target, draws):
    """Each balance holds to 1e-9, beside the rounding of its own terms."""
    S = network(name)[0].to_numpy()
    x = draws.reshape(-1, target.dim)[::20]
    assert (abs(x @ S.T) < 1e-9 + 1e-14 * abs(x).max(axis=0) @ abs(S).T).all()
    assert (x >= target.lower).all() and (x <= target.upper).all()


@pytest.mark.parametrize("none", [1000, 999_999, 1e12, 1e20])
def test_fluxes_of_e_coli_agree_with_a_long_run_of_hopsy(none):
    """Its run had bounds of 1,000. The loop's are the only ones in reach, and larger ones move others by under 1%."""
    reference = json.loads(Path(__file__).with_name("e_coli_core_hopsy.json").read_text())
    target = steady_states(none=none)
    size = 20_000 if none == 1000 else 4000
    fit = fp.sample(target, ess=size, rng=7)
    assert fit.converged and target.fixed.sum() == 8
    assert_feasible("textbook", target, fit.draws)
    free = ~target.fixed & ((none == 1000) | ~np.isin(target.names, LOOP))
    mean, sd, mcse = (np.array(reference[key])[free] for key in ("mean", "sd", "mcse"))
    scores = (fit.mean[free] - mean) / np.hypot(sd / np.sqrt(size), mcse)
    assert abs(scores).max() < normal_limit(free.sum())
    # The sd of n log-concave draws has a relative error of at most sqrt(2 / n), and squares get half the ESS.
    assert abs(np.sqrt(fit.variance[free]) / sd - 1).max() < normal_limit(free.sum()) * np.sqrt(4 / size)
    if none > 1000:
        assert_moments(fit[LOOP[0]][..., None] / none, 0.5, 12**-0.5)


@pytest.mark.parametrize("gap", [1e-4, 8e-9, 1e-10])
def test_growth_near_its_optimum_follows_the_volume_of_a_corner(gap):
    """Beside the loop, the set is a pyramid in 23 dimensions. The height above its base is Beta(1, 23)."""
    target = steady_states(share=1 - gap)
    fit = fp.sample(target, rng=8)
    assert fit.converged
    assert_feasible("textbook", target, fit.draws)
    optimum = network("textbook")[3]
    height = (fit[GROWTH] - (1 - gap) * optimum) / (gap * optimum)
    assert_moments(height[..., None], 1 / 24, np.sqrt(23 / 25) / 24)


@pytest.mark.parametrize(("name", "share"), [("textbook", 1 - 1e-13), ("textbook", 1), ("iJO1366", 1)])
def test_a_network_at_its_optimum_is_sampled_on_that_face(name, share):
    target = steady_states(name, share)
    fit = fp.sample(target, ess=400, rng=9)
    growth, optimum = network(name)[2:]
    assert fit.converged and fit["FRD7" if name == "textbook" else "ADK1"].std() > 100
    np.testing.assert_allclose(fit[growth], optimum, rtol=1e-9)
    assert_feasible(name, target, fit.draws)


def test_the_centre_of_a_large_network_near_its_optimum_is_found():
    """Its widths run from 1e-12 to 700. Sampling it takes too long for a test, so a few steps stand in."""
    target = steady_states("iJO1366", 0.9999)
    positions = fp.evolve(target, fp.Gibbs(), steps=2, chains=8, rng=10).positions
    assert_feasible("iJO1366", target, positions)
    growth, optimum = network("iJO1366")[2:]
    assert target.fixed.sum() == 878 and positions.max() > 300
    assert (positions[:, target.names.index(growth)] > 0.9999 * optimum).all()


def test_a_demand_that_only_rounding_puts_beyond_the_optimum_keeps_every_balance():
    target = steady_states(share=1 + 1e-11)
    assert sorted(np.array(target.names)[~target.fixed]) == LOOP


@pytest.mark.parametrize("share", [1 + 1e-8, 1.01, 50])
@pytest.mark.parametrize("none", [1000, 1e12])
def test_a_demand_beyond_the_optimum_names_the_bounds_at_fault(share, none):
    with pytest.raises(ValueError, match=r"empty: no point meets row '\w+' of constraints") as error:
        steady_states(share=share, none=none)
    assert f"'{GROWTH}' >= " in str(error.value) and "'EX_glc__D_e' >= -10" in str(error.value)
