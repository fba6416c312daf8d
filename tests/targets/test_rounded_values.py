"""A guided logistic chain reads V in single precision, and decides every move as double precision would."""

import numpy as np
import pytest
from scipy.special import expit

import fastprox as fp
from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine
from fastprox._inference.plan import make_plan
from fastprox._native.points import evaluate_points
from fastprox._native.readout import Readout
from fastprox.regression.glm import posterior, surrogate
from fastprox.targets.prepared import prepare

pytestmark = pytest.mark.simd


def logistic(rows=101, dim=7, units=1.0, signal=1.0, trials=1, prior_scale=2.0, **options):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, dim))
    y = rng.binomial(trials, expit(X @ rng.standard_normal(dim) * signal / dim**0.5 + options.get("offset", 0)))
    options |= {} if trials == 1 else {"trials": trials}
    return fp.GLM(X * units, y, family="logistic", prior_scale=prior_scale / units, **options)


MODELS = {
    "plain": {},
    "one row": {"rows": 1, "dim": 1},
    "many rows": {"rows": 2003, "dim": 3},
    "many columns": {"rows": 150, "dim": 70},
    "few rows": {"rows": 9, "dim": 9},
    "weights": {"weights": np.geomspace(1e-3, 30, 101) * (np.arange(101) % 9 > 0)},
    "offsets": {"offset": np.linspace(-60, 60, 101)},
    "trials": {"rows": 30, "trials": 2000},
    "huge and tiny columns": {"units": np.geomspace(1e-60, 1e60, 7)},
    "separated": {"signal": 1e3, "prior_scale": 30.0},
    "far prior": {"prior_mean": 20.0, "prior_scale": 0.2},
}


def guided_tuning(name):
    tuning = fp.sample(logistic(**MODELS[name]), ess=200, rng=0).tuning
    return fp.Tuning(tuning.step_size, centre=tuning.centre, scale=tuning.scale, leaps=2, guided=True)


def positions(name, tuning, most_rounding, monkeypatch, steps=200, chains=67, **options):
    monkeypatch.setattr(surrogate, "_MOST_ROUNDING", most_rounding)
    target = logistic(**MODELS[name])
    return fp.evolve(target, fp.Hamiltonian(), tuning=tuning, steps=steps, chains=chains, rng=0, **options).positions


@pytest.mark.parametrize("name", MODELS)
def test_the_draws_are_those_of_double_precision(name, monkeypatch):
    tuning = guided_tuning(name)
    np.testing.assert_array_equal(positions(name, tuning, np.inf, monkeypatch), positions(name, tuning, 0, monkeypatch))


def test_coupled_pairs_move_as_in_double_precision(monkeypatch):
    tuning = guided_tuning("trials")
    pairs = Chains.begin(np.random.default_rng(0).standard_normal((2000, 7)), np.random.default_rng(0), coupled=True)
    ends = []
    for most_rounding in (np.inf, 0):
        monkeypatch.setattr(surrogate, "_MOST_ROUNDING", most_rounding)
        kernel = make_plan(prepare(logistic(**MODELS["trials"])), fp.Hamiltonian(), tuning).transition.kernel()
        ends.append(Engine(kernel, Readout(7), threads=1).advance(pairs, 200).positions)
    np.testing.assert_array_equal(*ends)
    np.testing.assert_array_equal(ends[0][::2], ends[0][1::2])


def test_a_long_chain_would_stray_without_the_second_look(monkeypatch):
    tuning = guided_tuning("trials")
    exact = positions("trials", tuning, 0, monkeypatch, steps=8, chains=60_000)
    np.testing.assert_array_equal(positions("trials", tuning, np.inf, monkeypatch, steps=8, chains=60_000), exact)
    monkeypatch.setattr(surrogate, "RoundingError", lambda value: None)
    assert (positions("trials", tuning, np.inf, monkeypatch, steps=8, chains=60_000) != exact).any()


@pytest.mark.parametrize("keeps_map_apart", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_value_is_within_its_bound_and_exact_far_out(name, keeps_map_apart, monkeypatch):
    tuning = guided_tuning(name)
    monkeypatch.setattr(surrogate, "_MOST_ROUNDING", np.inf)
    if keeps_map_apart:
        monkeypatch.setattr(posterior, "_LARGE", 0)
        monkeypatch.setattr(posterior, "_TALL", 0)
    form = make_plan(prepare(logistic(**MODELS[name])), fp.Hamiltonian(), tuning).frame.form
    rounded = form.surrogate.whole.compile(form.compile())
    u = np.random.default_rng(0).standard_normal((200, form.dim))
    u *= np.sqrt(form.dim / np.sum(u**2, axis=1, keepdims=True))
    value, exact = evaluate_points(rounded, u, True, False)[0], form.evaluate(u)[0]
    terms = exact - form.surrogate.whole.constant - u @ form.surrogate.whole.prior.slope
    assert (abs(value - exact) <= [form.surrogate.whole.bound().at(form.dim, each) for each in terms]).all()
    far = u * np.geomspace(1e7, 1e60, len(u))[:, None]
    np.testing.assert_array_equal(evaluate_points(rounded, far, True, False)[0], form.evaluate(far)[0])


@pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
def test_threads_and_stops_change_no_bit_of_the_draws_or_their_statistics(tmp_path):
    target = logistic(**MODELS["many columns"])
    options = {"tuning": guided_tuning("many columns"), "chains": 21, "rng": 0}
    whole = fp.sample(target, draws=60, threads=1, **options)
    fp.sample(target, draws=23, threads=2, **options).save(tmp_path / "part.npz")
    resumed = fp.resume(logistic(**MODELS["many columns"]), fp.load(tmp_path / "part.npz"), draws=37)
    np.testing.assert_array_equal(resumed.draws, whole.draws)
    assert resumed.stats.acceptance == whole.stats.acceptance
