"""Brackets from coupled chains.

A band at confidence `SURE` misses with probability 1e-4 at most, which is the false-alarm level of
each comparison that uses it.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from specimens import regression

import fastprox as fp
from fastprox._mixing import simulator as _simulator

SURE = 0.9999


def normal(dim):
    return fp.Gaussian(np.zeros(dim), 1)


def disguised_normal(dim):
    """N(0, I), with no exact law or draws that the library can see."""
    return fp.Potential(
        lambda x: np.sum(x**2, axis=1) / 2, lambda x: x, dim=dim, convexity=1, smoothness=1, vectorized=True
    )


def coupled(target, sampler, **options):
    return fp.mixing(target, sampler, **{"method": "coupling", "confidence": SURE, "rng": 0, **options})


def holds(curve, tv):
    return bool(np.all((curve.lower <= tv + 1e-5) & (tv <= curve.upper + 1e-5)))


def test_band_holds_at_least_as_often_as_its_confidence():
    """False alarm below 1e-4. The same check rejects the curves of a faster and of a slower chain."""
    runs, start = 100, np.full(4, 2.0)
    curves = [
        coupled(normal(4), fp.Proximal(0.25), start=start, chains=512, steps=20, confidence=0.9, rng=seed)
        for seed in range(runs)
    ]

    def misses(step_size):
        tv = fp.distances(normal(4), fp.Proximal(step_size), start=start, times=range(21)).tv
        return sum(not holds(curve, tv) for curve in curves)

    assert misses(0.25) <= stats.binom.isf(1e-4, runs, 0.1) < min(misses(0.15), misses(0.4))


def test_bracket_in_256_dimensions_is_narrow():
    """The ends vary by about half a step, so these limits are over three deviations away: false alarm 1e-3."""
    curve = fp.mixing(normal(256), fp.Proximal(1 / 16), start=np.ones(256), method="coupling", rng=0)
    low, high = curve.mixing_time(0.25)
    assert 49 <= low <= 54 <= high <= 58
    assert curve.certified


@pytest.mark.parametrize(
    ("target", "sampler", "start"),
    [
        (fp.Gaussian([1, -1], [[2, 1], [1, 1]]), fp.Langevin(0.1), [6, 0]),
        (normal(3), fp.Proximal(0.2, oracle="rejection"), fp.Gaussian([3, 3, 3], 4)),
        (fp.Product("logistic", 3), fp.Proximal(0.5), [4, 4, 4]),
        (fp.Product("laplace", 2), fp.Proximal(0.8), [3, 3]),
        (fp.Product("uniform", 2), fp.Proximal(0.02), [0, 0]),
        (fp.Composite(fp.Gaussian([1, 0]), l1=[1, 0], lower=[-np.inf, 0]), fp.Proximal(0.2), [4, 3]),
    ],
)
def test_band_holds_the_exact_curve(target, sampler, start):
    curve = coupled(target, sampler, start=start)
    exact = fp.mixing(target, sampler, start=start, method="exact")
    assert holds(curve, np.array([exact._laws.tv(time) for time in curve.times.tolist()]))
    assert curve.window().low <= exact.window().low <= curve.window().high
    low, high = curve.mixing_time()
    assert 0 < low <= exact.mixing_time().low <= high < 3 * low


def test_without_exact_draws_the_band_is_an_estimate_that_still_holds():
    start, sampler = np.full(4, 3.0), fp.Proximal(0.2)
    curve = coupled(disguised_normal(4), sampler, start=start)
    assert holds(curve, fp.distances(normal(4), sampler, start=start, times=curve.times).tv)
    assert curve.mixing_time().high < 1.5 * curve.mixing_time().low
    assert not curve.certified
    assert "not certified" in curve.summary()


@pytest.mark.parametrize("against", ["target", "limit"])
def test_a_run_too_short_to_mix_is_not_estimated_to_have_mixed(against):
    """MALA supplies a reference for the target. Nothing can for LMC's limit, so there the estimate is held."""
    options = {"sampler": fp.Proximal(0.02) if against == "target" else fp.LMC(0.02), "start": np.full(4, 3.0)}
    curve = coupled(disguised_normal(4), against=against, steps=40, chains=1024, **options)
    tv = fp.mixing(normal(4), against=against, steps=40, **options).upper
    assert holds(curve, tv) and tv[-1] > 0.8 and curve.mixing_time().estimate == math.inf
    assert against == "limit" or abs(curve.estimate - tv).max() < 0.08  # five standard errors
    assert against == "target" or curve.poincare.estimate is None  # those draws are no sample of the limit


def test_a_users_reference_and_statistics_are_used():
    reference, seen = np.random.default_rng(1).normal(size=(3000, 2)), []

    def first(x):
        seen.append(x[:, 0].mean())
        return x[:, 0]

    curve = fp.mixing(
        disguised_normal(2),
        fp.Proximal(0.2),
        start=[3, 3],
        reference=reference,
        statistics={"first": first},
        tuning=fp.Tuning(centre=[1, 1]),
        confidence=SURE,
        rng=0,
    )
    assert holds(curve, fp.distances(normal(2), fp.Proximal(0.2), start=[3, 3], times=curve.times).tv)
    assert curve.certified
    assert 3 in seen  # the start, in the user's coordinates


@pytest.mark.parametrize("target", [normal(50), disguised_normal(50)])
def test_lmc_keeps_its_bias_apart_from_its_mixing(target):
    options = {"sampler": fp.LMC(0.5), "start": np.full(50, 2.0), "steps": 60}
    for against in ("target", "limit"):
        curve = coupled(target, against=against, chains=2048, **options)
        assert holds(curve, fp.mixing(normal(50), against=against, **options).upper)
        if against == "target":
            assert 0.3 < curve.lower[-1] < curve.upper[-1] < 0.65  # the bias is 0.53
            assert curve.mixing_time() == (61, math.inf)
            assert "against='limit'" in curve.summary()
        else:
            assert curve.mixing_time().high < 20


@pytest.mark.parametrize(
    "sampler", [fp.MALA(), fp.Proximal(), fp.Proximal(oracle="metropolis"), fp.Hamiltonian(), fp.Langevin()]
)
@pytest.mark.parametrize("restricted", [False, True])
def test_every_sampler_gets_both_ends_on_a_posterior(sampler, restricted):
    X = np.random.default_rng(0).normal(size=(20, 2))
    target = fp.GLM(X, X[:, 0] > X[::-1, 1], family="logistic", prior_scale=1)
    if restricted:
        target = fp.Composite(target, l1=[0, 1], lower=[0, -np.inf])
    curve = fp.mixing(target, sampler, start=[4, 3], chains=512, rng=0)
    assert 0 < curve.mixing_time().low <= curve.mixing_time().high < math.inf
    assert ("discretised" in curve.summary()) == isinstance(sampler, fp.Langevin)


@pytest.mark.parametrize("target", [normal(2), disguised_normal(2)])
def test_pairs_that_have_not_met_give_no_upper_end(target):
    curve = coupled(target, fp.MALA(1e-3), start=[5, 5], steps=10, chains=256)
    assert curve.mixing_time().high == curve.window().high == math.inf
    assert "of 256 pairs had not met" in curve.summary()
    assert "steps=40" in curve.summary()


@pytest.mark.parametrize("target", [normal(2), disguised_normal(2)])
def test_a_hopeless_chain_stops_by_itself(target, monkeypatch):
    monkeypatch.setattr(_simulator, "_MOST_STEPS", 512)
    curve = coupled(target, fp.MALA(1e-9), start=[5, 5], chains=256)
    assert curve.mixing_time().high == math.inf
    assert "steps=2048" in curve.summary()


@pytest.mark.parametrize("sampler", [fp.MALA(), fp.Proximal(0.5)], ids=repr)
def test_result_does_not_depend_on_threads(sampler):
    one, two = (coupled(fp.Radial(40, 3, 2), sampler, start=np.ones(40), steps=12, threads=n) for n in (1, 2))
    assert np.array_equal([one.estimate, one.lower, one.upper], [two.estimate, two.lower, two.upper])


@pytest.mark.parametrize("target", [fp.Product("logistic", 3), disguised_normal(3)])
def test_result_does_not_depend_on_the_executor(target):
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments):
            self.tasks += 1
            return super().submit(*arguments)

    with Counting(3) as pool:
        here, there = (coupled(target, fp.MALA(), start=[3, 3, 3], chains=500, executor=e) for e in (None, pool))
    assert pool.tasks > 0
    assert np.array_equal([here.times, here.lower, here.upper], [there.times, there.lower, there.upper])


def test_a_wrong_oracle_is_exposed_and_never_certified():
    def too_narrow(y, step_size, rng):
        return y / (1 + step_size) + 0.1 * rng.normal(size=y.shape)

    curve = coupled(normal(20), fp.Proximal(1.0, oracle=too_narrow), start=None, steps=30, chains=512)
    assert curve.lower[-1] > 0.3
    assert curve.mixing_time().high == math.inf
    assert not curve.certified


def test_a_reference_from_another_law_withdraws_the_upper_end():
    reference = 2 * np.random.default_rng(0).normal(size=(1000, 20))
    curve = coupled(normal(20), fp.Proximal(1.0), start=None, reference=reference)
    assert np.all(curve.upper == 1) and not curve.certified
    assert "withdrawn" in curve.summary()


def test_bounds_are_shown_only_where_their_hypotheses_hold():
    options = {"start": [3, 3], "chains": 64, "steps": 4}
    assert "<=" in coupled(disguised_normal(2), fp.Proximal(0.1), **options).summary()
    for sampler in (fp.Proximal(0.1, oracle="metropolis"), fp.MALA(), fp.Langevin(), fp.LMC(0.1)):
        assert "<=" not in coupled(disguised_normal(2), sampler, **options).summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": np.zeros((100, 3))}, "reference has shape"),
        ({"reference": np.zeros((4, 100, 2))}, "one draw of each chain"),
        ({"reference": np.zeros((100, 2)), "against": "limit"}, "against='limit'"),
        ({"confidence": 95}, "confidence"),
        ({"chains": 0}, "chains"),
        ({"steps": 2.5}, "steps"),
        ({"method": "guess"}, "method"),
        ({"statistics": {"bad": lambda x: x}}, "bad"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        coupled(normal(2), fp.LMC(0.1), start=[1, 1], **options)


@pytest.mark.parametrize("sampler", [fp.MALA(), fp.Proximal(oracle="metropolis"), fp.Hamiltonian()], ids=repr)
def test_a_chain_that_never_leaves_its_start_has_not_mixed(sampler):
    target, start = regression("poisson", rows=50, dim=3), [8, 8, 8]
    with pytest.warns(fp.ConvergenceWarning, match="rejected every proposal"):
        fp.evolve(target, sampler, steps=64, chains=256, start=start, rng=0)
    curve = fp.mixing(target, sampler, start=start, chains=256, steps=64, rng=0)
    assert curve.mixing_time(0.25) == (65, math.inf)
    assert curve.lower[0] == 1
    assert "reject every one of their first 64 moves" in " ".join(curve.notes)


def test_a_pilot_does_not_take_stuck_pairs_for_met(monkeypatch):
    monkeypatch.setattr(_simulator, "_MOST_STEPS", 1024)
    curve = fp.mixing(regression("poisson", rows=50, dim=3), fp.MALA(), start=[8, 8, 8], chains=256, rng=0)
    assert curve.mixing_time(0.25) == (257, math.inf)


def test_chains_that_are_slow_to_leave_their_start_are_bracketed():
    """From the mode of N(0, I), MALA's first move is accepted with probability (1 + h^2)^(-d / 2)."""
    curve = fp.mixing(disguised_normal(20), fp.MALA(0.6), start=np.zeros(20), chains=512, confidence=SURE, rng=0)
    unmoved = (1 - 1.36**-10) ** curve.times
    assert (curve.upper >= unmoved).all()
    assert 0.6 * np.argmax(unmoved < 0.25) < curve.mixing_time(0.25).low <= curve.mixing_time(0.25).high < math.inf


@pytest.mark.parametrize("sampler", [fp.MALA(1e-4), fp.Proximal(1e-4), fp.LMC(1e-4)], ids=["mala", "proximal", "lmc"])
@pytest.mark.parametrize("chains", [1, 7])
def test_too_few_chains_to_compare_are_not_estimated_to_have_mixed(sampler, chains):
    curve = coupled(normal(3), sampler, start=[5, 5, 5], chains=chains, steps=20)
    assert curve.mixing_time(0.25).estimate == math.inf


def test_the_estimate_from_too_few_chains_is_the_upper_end_after_they_have_settled():
    curve = coupled(normal(3), fp.MALA(0.02), start=[3, 3, 3], chains=7, steps=400)
    np.testing.assert_array_equal(curve.estimate, curve.upper)
