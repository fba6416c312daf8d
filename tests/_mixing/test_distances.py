"""Simulated distances against exact ones.

A run at `CONFIDENCE` has an end on the wrong side of the truth with probability at most FALSE_ALARM: provably for the
certified ends, and by the central limit theorem for the others.
"""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastprox as fp
from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine
from fastprox._mixing.divergence import held_out_kl
from fastprox._mixing.paths._shadow import ShadowedLMC
from fastprox._mixing.transport import GapLimit, moment_gap
from fastprox._native.readout import Readout
from fastprox.errors import TooLargeError
from tests.support.laws import FALSE_ALARM, assert_standard_normal

CONFIDENCE = 1 - FALSE_ALARM
NAMES = ("tv", "kl", "wasserstein")
GRID_ERROR = 1e-4
NORMAL = fp.Gaussian(np.zeros(8))
CORRELATED = fp.Gaussian(np.arange(4), 0.5 * np.eye(4) + 0.5)
LOGISTIC = fp.Product("logistic", 4)
FAR = np.full(8, 2.0)
SAMPLERS = {"langevin": (fp.Langevin(), 0.1), "lmc": (fp.LMC(0.1), 1), "proximal": (fp.Proximal(0.1), 1)}
# Each has a target, the same law as a NumPy function, a start, and about how many steps it takes to mix.
PROBLEMS = {
    "normal": (NORMAL, lambda x: x @ x / 2, FAR, 24),
    "normal from a wide law": (NORMAL, None, fp.Gaussian(np.zeros(8), 9), 16),
    "correlated": (CORRELATED, None, fp.Gaussian(np.full(4, 4), [0.1, 0.2, 1, 2]), 40),
    "logistic": (LOGISTIC, lambda x: 2 * np.logaddexp(x / 2, -x / 2).sum(), FAR[:4], 60),
    "logistic from a law": (LOGISTIC, None, fp.Gaussian(FAR[:4], 0.5), 60),
    "quartic": (fp.Radial(8, 4, 2.0), lambda x: (x @ x) ** 2 / 64, np.zeros(8), 12),
}


def simulated(target, sampler, start, times, **options):
    options = {"chains": 2048, "confidence": CONFIDENCE, "rng": 0} | options
    return fp.distances(target, sampler, start=start, times=times, method="coupling", **options)


def broken_ends(found, exact):
    """The ends that are on the wrong side of the exact values."""
    broken = set()
    for name in (*NAMES, "chi2", "poincare"):
        truth = getattr(exact, name)
        if (getattr(found.lower, name) > truth + GRID_ERROR).any():
            broken.add(f"lower {name}")
        if (getattr(found.upper, name) < truth - GRID_ERROR).any():
            broken.add(f"upper {name}")
    return broken


@pytest.mark.parametrize("process", SAMPLERS)
@pytest.mark.parametrize(
    ("name", "written"), [(name, False) for name in PROBLEMS] + [(name, True) for name in PROBLEMS if PROBLEMS[name][1]]
)
def test_the_ends_hold_and_the_estimates_are_near(name, written, process):
    target, function, start, steps = PROBLEMS[name]
    sampler, unit = SAMPLERS[process]
    times = unit * np.array([0, steps // 4, steps // 2, steps, 3 * steps])
    exact = fp.distances(target, sampler, start=start, times=times)
    found = simulated(fp.Potential(function, dim=target.dim) if written else target, sampler, start, times)
    assert not broken_ends(found, exact)
    for each in NAMES:
        low, estimate, high = (getattr(part, each) for part in (found.lower, found, found.upper))
        assert np.all((low <= estimate) & (estimate <= high))
        # These say that the ends are not vacuous, and are far from what any run gives.
        assert low[1] > 0 and high[-1] < getattr(exact, each)[1] and np.isfinite(high[1:]).all()
        assert estimate[1] == pytest.approx(getattr(exact, each)[1], rel=0.5)


@pytest.mark.parametrize("process", SAMPLERS)
@pytest.mark.parametrize(("shift", "end"), [(0.2, "lower"), (5, "upper")])
def test_the_check_rejects_each_end_of_a_run_from_another_start(process, shift, end):
    sampler, unit = SAMPLERS[process]
    times = unit * np.array([10, 20, 30])
    exact = fp.distances(NORMAL, sampler, start=shift * FAR, times=times)
    assert broken_ends(simulated(NORMAL, sampler, FAR, times), exact) >= {f"{end} {name}" for name in NAMES}


def test_the_ends_are_tight_on_a_shifted_gaussian():
    problem = {"sampler": fp.Proximal(0.1), "start": FAR, "times": [15]}
    exact = fp.distances(NORMAL, **problem)
    found = simulated(NORMAL, **problem, chains=4096)
    for name, least, most in (("tv", 0.8, 1.15), ("kl", 0.5, 1.2), ("wasserstein", 0.98, 1.15)):
        assert getattr(found.lower, name) > least * getattr(exact, name)
        assert getattr(found.upper, name) < most * getattr(exact, name)


@pytest.mark.parametrize("target", [fp.Product("uniform", 4), fp.Product("laplace", 4)], ids=["walls", "kinks"])
def test_the_ends_hold_among_walls_and_kinks_long_after_mixing(target):
    problem = {"sampler": fp.Proximal(0.05), "start": np.zeros(4), "times": [1, 3, 10, 30, 100, 300]}
    assert not broken_ends(simulated(target, **problem), fp.distances(target, **problem))


def test_langevin_keeps_time_on_the_way_down_from_a_steep_start():
    problem = {"target": fp.Potential(lambda x: x[0] ** 4 / 4, dim=1), "sampler": fp.Langevin(), "start": [4.0]}
    assert not broken_ends(simulated(**problem, times=[0.05, 0.3, 1]), fp.distances(**problem, times=[0.05, 0.3, 1]))


def test_the_wasserstein_distance_falls_to_little_where_rejections_part_synchronous_pairs():
    found = simulated(fp.Product("logistic", 16), fp.Proximal(0.5), np.full(16, 2.0), [0, 150], confidence=0.95)
    assert found.upper.wasserstein[1] < found.lower.wasserstein[0] / 8


@pytest.mark.parametrize("written", [False, True])
def test_lmcs_bias_is_between_the_ends(written):
    problem = {"sampler": fp.LMC(0.8), "start": FAR, "times": [40]}
    exact = fp.distances(NORMAL, **problem)
    found = simulated(fp.Potential(lambda x: x @ x / 2, dim=8) if written else NORMAL, **problem)
    assert not broken_ends(found, exact)
    assert exact.wasserstein / 2 < found.lower.wasserstein < found.upper.wasserstein < 3 * exact.wasserstein


def test_lmc_and_its_shadow_each_keep_their_own_law():
    rng = np.random.default_rng(0)
    engine = Engine(ShadowedLMC(NORMAL.form.compile(), 0.8, 2), Readout(16), 1)
    lmc, shadow = np.hsplit(engine.advance(Chains.begin(np.ones((20_000, 16)), rng), 60).positions, 2)
    assert_standard_normal(shadow)
    assert_standard_normal(lmc * math.sqrt(1 - 0.4))
    with pytest.raises(AssertionError):
        assert_standard_normal(lmc)


def test_each_limit_fails_no_more_often_than_its_risk():
    """With 200 trials at risk 0.05, over 28 failures has probability below FALSE_ALARM / 3."""
    rng = np.random.default_rng(0)
    failures = np.zeros(3)
    for _ in range(200):
        x, y = rng.standard_normal((2, 256, 16))
        failures += [
            held_out_kl(x[:, :2] + 0.5, y[:, :2], 0.05, 0)[0] > 0.25,
            moment_gap(x + 0.05, y, 0.05)[0] > 0.2,
            GapLimit(0.05)(x[:, :1], y[:, :1]) < math.sqrt(2),
        ]
    assert (failures <= 28).all()


def test_only_ends_from_bounded_statistics_and_independent_draws_are_certified():
    problem = {"sampler": fp.Proximal(0.3), "start": FAR, "times": [5], "chains": 256}
    found = simulated(NORMAL, **problem)
    assert [found.lower.certified[name] for name in NAMES] == [True, True, False]
    assert [found.upper.certified[name] for name in NAMES] == [True, False, False]
    assert not found.certified and found.summary().splitlines()[3].count("~") == 3

    written = fp.Potential(lambda x: x @ x / 2, dim=8)
    given = simulated(written, **problem, reference=NORMAL.exact_draws(512, rng=1))
    assert (given.lower.certified, given.upper.certified) == (found.lower.certified, found.upper.certified)
    for unsure in simulated(written, **problem), simulated(LOGISTIC, fp.Langevin(), FAR[:4], [1], chains=256):
        assert not any(unsure.lower.certified.values()) and not any(unsure.upper.certified.values())


def test_exact_distances_are_their_own_ends():
    exact = pickle.loads(pickle.dumps(fp.distances(NORMAL, fp.Langevin(), start=FAR, times=[1, 2])))
    assert exact.certified and exact.lower.kl is exact.upper.kl is exact.kl and "~" not in exact.summary()


def test_distances_pickled_without_ends_have_them():
    exact = fp.distances(NORMAL, fp.Langevin(), start=FAR, times=[1, 2])
    old = pickle.loads(b"cfastprox._mixing.distances\nDistances\n)\x81.")
    vars(old).update({name: getattr(exact, name) for name in ("times", *NAMES, "chi2", "poincare", "sampler")})
    assert old.summary() == exact.summary() and old.upper.kl is exact.kl


def test_the_default_method_names_the_cure_where_there_is_no_exact_law():
    with pytest.raises(ValueError, match="Pass method='coupling'"):
        fp.distances(fp.Radial(8, 4), fp.Proximal(0.1), start=FAR, times=[1])


def test_a_chain_with_an_accept_step_has_infinite_kl_from_a_point_and_no_upper_end_from_a_law():
    assert simulated(NORMAL, fp.MALA(0.5), FAR, [50], chains=256).lower.kl == math.inf
    found = simulated(NORMAL, fp.MALA(0.5), fp.Gaussian(FAR), [1, 50], chains=256)
    assert (found.upper.kl == math.inf).all() and 0 < found.lower.kl[0] < math.inf and found.upper.tv[1] < 0.2


def test_a_wrong_reference_or_a_hidden_mode_withdraws_the_upper_ends():
    wrong = simulated(NORMAL, fp.Proximal(0.5), FAR, [50], reference=1 + NORMAL.exact_draws(2000, rng=1))
    mixture = fp.Potential(lambda x: -np.logaddexp(-((x[0] - 5) ** 2) / 2, -((x[0] + 5) ** 2) / 2), dim=1)
    for found in wrong, simulated(mixture, fp.LMC(0.1), [5.0], [50], chains=256):
        assert found.upper.tv == 1 and found.upper.kl == found.upper.wasserstein == math.inf
        assert "withdrawn" in found.summary() and not any(found.lower.certified.values())


def test_distances_are_in_the_users_coordinates_under_an_equality():
    target = fp.Composite(fp.Gaussian(np.zeros(2)), constraints=[fp.Constraint([[3.0, 4.0]], 0, 0)])
    exact = fp.distances(fp.Gaussian([0]), fp.Langevin(), start=[5], times=[0])
    found = simulated(target, fp.Proximal(), [4, -3], [0, 3])
    assert found.lower.wasserstein[0] < exact.wasserstein < found.upper.wasserstein[0] < 1.1 * exact.wasserstein


def test_times_keep_their_shape_and_order_and_infinity_is_the_target():
    times = np.array([[2.5, math.inf], [0, 1e-3], [2.5, 0.7]])
    found = simulated(NORMAL, fp.Langevin(), FAR, times)
    assert not broken_ends(found, fp.distances(NORMAL, fp.Langevin(), start=FAR, times=times))
    assert found.kl.shape == found.upper.kl.shape == (3, 2) and found.tv[0, 0] == found.tv[2, 0]
    assert found.upper.wasserstein[0, 1] == 0 and found.lower.kl[1, 0] == math.inf
    assert simulated(NORMAL, fp.LMC(0.1), FAR, 3, chains=8).tv.shape == ()


@pytest.mark.parametrize("process", SAMPLERS)
def test_the_result_does_not_depend_on_threads_or_executor(process):
    sampler, unit = SAMPLERS[process]
    problem = fp.Potential(PROBLEMS["logistic"][1], dim=4), sampler, FAR[:4], [5 * unit, 20 * unit]
    with ThreadPoolExecutor(2) as pool:
        runs = [simulated(*problem, chains=300, **how) for how in ({"threads": 1}, {"threads": 3}, {"executor": pool})]
    for run in runs[1:]:
        for part, first in ((run, runs[0]), (run.lower, runs[0].lower), (run.upper, runs[0].upper)):
            assert all(np.array_equal(getattr(part, name), getattr(first, name)) for name in (*NAMES, "poincare"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"chains": 10**10}, TooLargeError, "lower chains"),
        ({"chains": 2}, ValueError, "chains is 2"),
        ({"times": [1e15]}, ValueError, "pass at most"),
        ({"times": [math.inf]}, ValueError, "times is inf"),
        ({"times": [1.5]}, ValueError, "whole numbers"),
        ({"method": "auto"}, ValueError, "method is 'auto'"),
        ({"method": "exact", "chains": 100}, ValueError, "method='coupling'"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        fp.distances(NORMAL, fp.LMC(0.1), start=FAR, **{"times": [1], "method": "coupling"} | options)


# Each has what confines a standard normal to a plane, a start in that plane whose KL is 1, and a start on a line.
PLANES = {
    "a fixed coordinate": (
        {"lower": [0, -np.inf, -np.inf], "upper": [0, np.inf, np.inf]},
        fp.Gaussian([0, 1, 1], [0, 1, 1]),
        fp.Gaussian([0, 1, 1], [0, 0, 1]),
    ),
    "an equality": (
        {"constraints": fp.Constraint([1, 1, 1], 0, 0)},
        fp.Gaussian([1, -1, 0], np.eye(3) - 1 / 3),
        fp.Gaussian([1, -1, 0], np.outer([1, -1, 0], [1, -1, 0])),
    ),
}


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize("sampler", [fp.MALA(0.5), fp.Proximal(0.5)], ids=["mala", "proximal"])
def test_kl_is_infinite_only_from_a_start_that_is_flatter_than_the_target(plane, sampler):
    options, spread, flat = PLANES[plane]
    target = fp.Composite(fp.Gaussian(np.zeros(3)), **options)
    found = simulated(target, sampler, spread, [0, 3])
    assert 0.3 < found.lower.kl[0] <= 1 and found.lower.kl[1] <= 1
    assert simulated(target, sampler, flat, [0]).lower.kl == math.inf


@pytest.mark.parametrize(
    "options", [{"lower": 1, "upper": 1}, {"constraints": fp.Constraint([[1, 1], [1, -1]], [2, 0], [2, 0])}]
)
def test_a_target_that_is_one_point_is_refused(options):
    problem = {"target": fp.Composite(fp.Gaussian([0, 0]), **options), "sampler": fp.Proximal(), "start": None}
    with pytest.raises(ValueError, match="single point"):
        fp.distances(**problem, times=[1])
    with pytest.raises(ValueError, match="single point"):
        fp.mixing(**problem)


def test_the_stationary_law_is_at_a_distance_of_plus_zero():
    assert "-0" not in fp.distances(NORMAL, fp.Langevin(), start=FAR, times=[math.inf]).summary()
