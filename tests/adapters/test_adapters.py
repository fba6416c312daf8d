"""The same models in PyMC and in NumPyro. Each library's tests are skipped where it is not installed."""

import pickle
from collections import OrderedDict

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from laws import normal_limit
from outcomes import reloaded
from scipy import stats

import fastprox as fp

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
CONCENTRATIONS = np.array([[1.0, 2, 3], [4, 2, 2]])
COUNTS = np.array([[3, 0, 7], [2, 6, 2]])


def events(mu, math):
    """Of a standard normal. Some entries never vary in a fit, though nothing holds them constant."""
    return {
        "common": mu > 1,
        "excess": math.maximum(mu - np.array([0, 50]), 0),
        "rare": mu > 7,
        "narrow": 1.0 * (abs(mu - np.array([0, 7])) < np.array([1, 1e-3])),
    }


class InNumPyro:
    def __init__(self):
        self.numpyro = pytest.importorskip("numpyro")
        self.laws = self.numpyro.distributions

    def schools(self, centred):
        numpyro, laws = self.numpyro, self.laws

        def model(errors, *, effects):
            mu, tau = numpyro.sample("mu", laws.Normal(0, 5)), numpyro.sample("tau", laws.HalfCauchy(5))
            with numpyro.plate("school", 8):
                if centred:
                    theta = numpyro.sample("theta", laws.Normal(mu, tau))
                else:
                    theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", laws.Normal()))
                numpyro.sample("y", laws.Normal(theta, errors), obs=effects)

        return fp.from_numpyro(model, ERRORS, effects=EFFECTS)

    def shapes(self):
        numpyro, laws = self.numpyro, self.laws

        def model():
            with numpyro.plate("urn", 2):
                shares = numpyro.sample("shares", laws.Dirichlet(CONCENTRATIONS))
                numpyro.sample("counts", laws.Multinomial(10, shares), obs=COUNTS)
            factor = numpyro.sample("factor", laws.LKJCholesky(2, 2.0))
            numpyro.deterministic("correlation", factor @ factor.T)
            top = numpyro.sample("top", laws.Gamma(5, 1))
            below = numpyro.sample("below", laws.Uniform(0, top))
            numpyro.deterministic("large", below * np.ones(1000))
            numpyro.deterministic("undefined", (below - top) ** 0.5)

        return fp.from_numpyro(model)

    def events(self):
        def model():
            mu = self.numpyro.sample("mu", self.laws.Normal())
            for name, value in events(mu, pytest.importorskip("jax").numpy).items():
                self.numpyro.deterministic(name, value)

        return fp.from_numpyro(model)

    def normal(self):
        return fp.from_numpyro(lambda: self.numpyro.sample("x", self.laws.Normal(np.array([1e6 + 0.01, 0]), 1e-3)))

    def ordered(self):
        def model():
            x = self.numpyro.sample("x", self.laws.Normal(np.zeros(2)))
            self.numpyro.factor("order", pytest.importorskip("jax").numpy.where(x[0] > x[1], 0, -np.inf))

        return fp.from_numpyro(model)

    def discrete(self):
        return fp.from_numpyro(lambda: self.numpyro.sample("k", self.laws.Poisson(3.0)))

    def empty(self):
        return fp.from_numpyro(lambda: self.numpyro.sample("y", self.laws.Normal(), obs=1.0))

    def impossible(self):
        numpyro, laws = self.numpyro, self.laws
        return fp.from_numpyro(lambda: numpyro.factor("y", numpyro.sample("m", laws.Normal()) - np.inf))

    def subsampled(self):
        def model():
            with self.numpyro.plate("row", 8, subsample_size=2):
                self.numpyro.sample("x", self.laws.Normal())

        return fp.from_numpyro(model)


class InPyMC:
    def __init__(self):
        self.pm = pytest.importorskip("pymc")

    def schools(self, centred):
        pm = self.pm
        with pm.Model(coords={"school": list("ABCDEFGH")}):
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            if centred:
                theta = pm.Normal("theta", mu, tau, dims="school")
            else:
                theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
            pm.Normal("y", theta, pm.Data("errors", ERRORS), observed=EFFECTS)
            target = fp.from_pymc()
            pm.set_data({"errors": ERRORS / 100})  # which must not reach the target
        return target

    def shapes(self):
        pm = self.pm
        with pm.Model(coords={"urn": [0, 1], "colour": ["red", "green", "blue"], "side": ["a", "b"]}) as model:
            shares = pm.Dirichlet("shares", CONCENTRATIONS, dims=("urn", "colour"))
            pm.Multinomial("counts", 10, shares, observed=COUNTS)
            r = 2 * pm.Beta("share", 2, 2) - 1  # as under LKJ(2), which takes far longer to compile
            pm.Deterministic("correlation", np.eye(2) + r * (1 - np.eye(2)), dims=("side", "side"))
            top = pm.Gamma("top", 5, 1)
            below = pm.Uniform("below", 0, top)
            pm.Deterministic("large", below * np.ones(1000))
            pm.Deterministic("undefined", (below - top) ** 0.5)
        return fp.from_pymc(model)

    def of(self, build):
        with self.pm.Model():
            build(self.pm)
            return fp.from_pymc()

    def events(self):
        return self.of(lambda pm: [pm.Deterministic(*each) for each in events(pm.Normal("mu"), pm.math).items()])

    def ordered(self):
        def build(pm):
            x = pm.Normal("x", shape=2)
            pm.Potential("order", pm.math.switch(x[0] > x[1], 0, -np.inf))

        return self.of(build)

    def normal(self):
        return self.of(lambda pm: pm.Normal("x", np.array([1e6 + 0.01, 0]), 1e-3))

    def discrete(self):
        return self.of(lambda pm: pm.Poisson("k", 3))

    def empty(self):
        return self.of(lambda pm: pm.Normal("y", observed=1.0))

    def impossible(self):
        return self.of(lambda pm: pm.Exponential("y", pm.HalfNormal("m"), observed=-1.0))

    def subsampled(self):
        return self.of(
            lambda pm: pm.Normal("y", pm.Normal("m"), observed=pm.Minibatch(EFFECTS, batch_size=2), total_size=8)
        )


@pytest.fixture(scope="module", params=[InNumPyro, InPyMC])
def library(request):
    return request.param()


@pytest.fixture(scope="module")
def shapes(library):
    with pytest.warns(match="too much room.*'large'"), pytest.warns(match="not finite.*'undefined'"):
        target = library.shapes()
    return target, fp.sample(target, ess=1000, rng=0)


def scores(values, expected):
    """How many standard errors the means of (chain, draw) arrays lie from what is expected."""
    values = np.dstack(values)
    return abs(values.mean(axis=(0, 1)) - expected) / fp.diagnostics.mcse(values)


def school_scores(fit):
    """Against quadrature over tau, with mu and theta integrated out exactly."""
    tau = stats.halfcauchy.ppf((np.arange(20000) + 0.5) / 20000, scale=5)
    precisions = 1 / (ERRORS**2 + tau[:, None] ** 2)
    total = precisions.sum(axis=1) + 1 / 25
    mu = precisions @ EFFECTS / total
    weights = np.sqrt(precisions.prod(axis=1) / total) * np.exp((mu**2 * total - precisions @ EFFECTS**2) / 2)
    first = mu + (EFFECTS[0] - mu) * tau**2 * precisions[:, 0]
    expected = np.average([mu, tau, np.log(tau), first], axis=1, weights=weights)
    return scores([fit["mu"], fit["tau"], np.log(fit["tau"]), fit["theta"][..., 0]], expected)


def test_non_centred_eight_schools_is_right(library):
    target = library.schools(centred=False)
    fit = fp.sample(target, rng=0)
    assert fit.converged and fit.log_concave is False and not fit.summary().problems
    assert school_scores(fit).max() < normal_limit(4)
    assert scores([fit["tau"]], stats.halfnorm.mean(scale=5)) > normal_limit(4)  # a near miss is noticed
    posterior = fit.to_arviz()["posterior"]
    assert posterior["theta"].dims == ("chain", "draw", "school") and posterior["tau"].dims == ("chain", "draw")
    np.testing.assert_array_equal(fp.sample(target, rng=0, threads=1).draws, fit.draws)


def test_centred_eight_schools_is_right_or_refused(library):
    try:
        fit = fp.sample(library.schools(centred=True), rng=0)
    except fp.ConvergenceError as error:
        assert "divergences" in str(error) and "'tau' is low" in str(error)
    else:
        assert school_scores(fit).max() < normal_limit(4)


def test_transforms_that_change_size_or_depend_on_other_variables(shapes):
    _, fit = shapes
    shares, correlation = fit["shares"], fit["correlation"]
    assert shares.shape[2:] == (2, 3) and correlation.shape[2:] == (2, 2)
    np.testing.assert_allclose(shares.sum(axis=-1), 1)
    posterior = CONCENTRATIONS + COUNTS
    found = [*np.moveaxis(shares.reshape(*shares.shape[:2], 6), 2, 0), correlation[..., 0, 1] ** 2, fit["below"]]
    expected = [*(posterior / posterior.sum(axis=1, keepdims=True)).ravel(), 1 / 5, 2.5]
    assert scores(found, expected).max() < normal_limit(8)


def test_constant_entries_do_not_stop_a_fit_and_unusable_deterministics_are_left_out(shapes):
    _, fit = shapes
    assert fit.converged and not fit.summary().problems and "fixed" in repr(fit.summary())
    assert "correlation" in fit and "large" not in fit and "undefined" not in fit


def test_a_saved_fit_keeps_its_variables_and_resumes(shapes, tmp_path):
    target, fit = shapes
    fit.save(tmp_path / "fit")
    loaded = fp.load(tmp_path / "fit")
    posterior = loaded.to_arviz()["posterior"]
    assert posterior.equals(fit.to_arviz()["posterior"])
    np.testing.assert_array_equal(posterior["shares"].sel(urn=1), fit["shares"][:, :, 1])
    longer = fp.resume(target, loaded, ess=1500)
    np.testing.assert_array_equal(longer.draws[:, : fit.draws.shape[1]], fit.draws)


def test_a_start_is_in_the_reported_variables(shapes):
    target, fit = shapes
    start = fit.draws[:, -1].copy()
    np.testing.assert_allclose(fp.evolve(target, fp.MALA(1e-3), steps=0, start=start).positions, start, atol=1e-12)
    one = fp.evolve(target, fp.MALA(1e-3), steps=0, chains=1, start=start[0])
    np.testing.assert_allclose(one.positions, start[:1], atol=1e-12)
    start[:, fit.names.index("below")] = -1
    with pytest.raises(ValueError, match="outside its variable's support"):
        fp.sample(target, start=start)
    with pytest.raises(ValueError, match="Use priors in the model"):
        fp.Composite(target, lower=0)


def test_an_untransformed_model_is_an_ordinary_potential_in_float64(library):
    """float32 cannot tell 1e6 + 0.01 from 1e6."""
    target = pickle.loads(cloudpickle.dumps(library.normal()))
    fit = fp.sample(fp.Composite(target, lower=[-np.inf, 0]), rng=0)
    assert target.log_concave is None and fit.names == ("x[0]", "x[1]")
    assert scores([fit.draws], [1e6 + 0.01, stats.halfnorm.mean(scale=1e-3)]).max() < normal_limit(2)
    if isinstance(library, InNumPyro):
        assert pytest.importorskip("jax").numpy.ones(1).dtype == np.float32


def test_an_untransformed_model_may_have_a_wall_through_the_origin(library):
    fit = fp.sample(library.ordered(), rng=0)
    assert fit.converged and fit.log_concave is None
    assert scores([fit.draws], np.array([1, -1]) / np.sqrt(np.pi)).max() < normal_limit(2)
    assert scores([fit.draws], np.zeros(2)).min() > normal_limit(2)  # the means without the wall


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("discrete", "discrete unobserved variable 'k'"),
        ("empty", "nothing to sample"),
        ("impossible", "no finite log density"),
        ("subsampled", "subsample|Minibatch"),
    ],
)
def test_models_that_cannot_be_sampled_are_refused(library, model, message):
    with pytest.raises(ValueError, match=message):
        getattr(library, model)()


def test_an_interrupt_while_draws_are_being_transformed_keeps_the_finished_ones(shapes, monkeypatch):
    target, fit = shapes
    program, calls = target.coordinates.model, iter(range(10**6))
    constrain = program.shifted(program.origin).constrain
    monkeypatch.setattr(program, "reported", None)  # as if it had no trace, so that recording calls Python

    def interrupted(u):
        if next(calls) == 100:
            raise KeyboardInterrupt
        return constrain(u)

    monkeypatch.setattr(program, "constrain", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        fp.sample(target, ess=1000, rng=0, threads=1)
    kept = caught.value.result.draws
    assert 0 < kept.shape[1] < 100 and (kept == fit.draws[:, : kept.shape[1]]).all()


@pytest.mark.parametrize("keep", ["draws", "moments"])
def test_an_entry_that_only_never_varied_is_not_called_fixed(library, keep, tmp_path):
    fit = fp.sample(library.events(), keep=keep, rng=0)
    for summary in (fit.summary(), reloaded(fit, tmp_path).summary()):
        assert fit.converged and "fixed" not in repr(summary)
        assert summary.notes[-1].startswith("excess[1], rare, narrow[1] never varied")
        assert np.isnan(summary["mcse"]).tolist() == [name in ("excess[1]", "rare", "narrow[1]") for name in fit.names]


def test_pymc_coords_keep_their_types_and_may_repeat(tmp_path):
    pm = pytest.importorskip("pymc")
    coords = {"day": pd.date_range("2020-01-01", periods=2), "dose": [0.1, 2.0], "ward": ["a", "b", "a"]}
    with pm.Model(coords=coords):
        pm.Normal("x", dims=tuple(coords))
        fit = fp.sample(fp.from_pymc(), ess=400, rng=0)
    assert fit.names[2] == "x[2020-01-01 00:00:00, 0.1, a#2]"
    found = reloaded(fit, tmp_path).to_arviz()["posterior"]["x"]
    assert all(found[name].to_index().equals(pd.Index(values)) for name, values in coords.items())
    np.testing.assert_array_equal(found.sel(day="2020-01-02", dose=0.1), fit["x"][:, :, 1, 0])


@pytest.mark.parametrize("holder", [dict, OrderedDict, pd.DataFrame])
def test_numpyro_arguments_keep_their_order_and_are_copied(holder):
    numpyro = pytest.importorskip("numpyro")

    def model(columns, laws):
        means = np.concatenate([np.asarray(columns[name]) for name in columns])
        numpyro.sample("x", laws.Normal(means))

    columns = holder({"z": np.array([1.0]), "a": np.array([5.0])})
    target = fp.from_numpyro(model, columns, laws=numpyro.distributions)
    columns["z"] += 100
    for each in (target, pickle.loads(cloudpickle.dumps(target))):
        np.testing.assert_allclose(each.gradient([0, 0]), [-1, -5])


def test_numpyro_parameters_and_state_keep_their_first_values():
    numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")

    def model():
        drawn = numpyro.param("drawn", lambda key: jax.random.uniform(key, minval=3, maxval=3.001))
        state = numpyro.primitives.mutable("state", {"mean": 2.0})
        keyed = jax.random.uniform(numpyro.prng_key(), minval=7, maxval=7.001)
        means = jax.numpy.array([drawn, state["mean"], keyed])
        state["last"] = numpyro.sample("x", numpyro.distributions.Normal(means))
        numpyro.deterministic("double", 2 * state["last"])

    target = fp.from_numpyro(model)
    fit = fp.sample(target, ess=1000, rng=0)
    assert scores([fit["x"]], [3, 2, 7]).max() < normal_limit(3)
    points = fit.draws[0, :3]
    assert (pickle.loads(cloudpickle.dumps(target)).potential(points) == target.potential(points)).all()
