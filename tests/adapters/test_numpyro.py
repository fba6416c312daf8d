"""NumPyro's common distributions and transforms trace, with NumPyro's own density and gradient."""

import pickle

import numpy as np
import pytest

import fastprox as fp
from fastprox._adapters.with_numpyro import _NumPyroModel
from fastprox._tracing._instructions import Op

numpyro = pytest.importorskip("numpyro")
jax = pytest.importorskip("jax")
scan = pytest.importorskip("numpyro.contrib.control_flow").scan
jnp, laws, sample = jax.numpy, numpyro.distributions, numpyro.sample

ROWS = 70
RNG = np.random.default_rng(0)
X = RNG.standard_normal((ROWS, 3))
REAL = RNG.standard_normal(ROWS)
POSITIVE = np.exp(REAL)
COUNTS = RNG.poisson(1.5, ROWS)
LABELS = COUNTS % 3


def predictor():
    return X @ sample("slopes", laws.Normal().expand([3]))


def continuous():
    eta, scale = predictor(), sample("scale", laws.HalfCauchy(1))
    sample("normal", laws.Normal(eta, scale), obs=REAL)
    sample("student", laws.StudentT(sample("nu", laws.Gamma(2, 0.1)), eta, scale), obs=REAL)
    sample("gamma", laws.Gamma(scale, scale / jnp.exp(eta)), obs=POSITIVE)
    sample("beta", laws.BetaProportion(jax.nn.sigmoid(eta), scale), obs=POSITIVE / (1 + POSITIVE))
    sample("weibull", laws.Weibull(jnp.exp(eta), scale).mask(COUNTS > 0), obs=POSITIVE)
    sample("missing", laws.Normal(eta).mask(COUNTS > 0), obs=np.where(COUNTS > 0, REAL, np.nan))
    sample("truncated", laws.TruncatedNormal(eta, scale, low=0), obs=POSITIVE)


def counts():
    eta, share = predictor(), sample("share", laws.Beta(2, 2))
    sample("poisson", laws.Poisson(jnp.exp(eta)), obs=COUNTS)
    sample("bernoulli", laws.Bernoulli(logits=eta), obs=COUNTS % 2)
    sample("chance", laws.Bernoulli(share), obs=COUNTS % 2)
    sample("binomial", laws.Binomial(COUNTS + LABELS, logits=eta), obs=COUNTS)
    sample("negative", laws.NegativeBinomial2(jnp.exp(eta), sample("shape", laws.Exponential(1))), obs=COUNTS)
    sample("inflated", laws.ZeroInflatedPoisson(share, jnp.exp(eta)), obs=COUNTS)


def categories():
    cuts = sample("cuts", laws.TransformedDistribution(laws.Normal().expand([2]), laws.transforms.OrderedTransform()))
    weights = sample("weights", laws.Dirichlet(np.ones(3)))
    sample("ordered", laws.OrderedLogistic(predictor(), cuts), obs=LABELS)
    sample("label", laws.Categorical(logits=X @ sample("matrix", laws.Normal().expand([3, 3]))), obs=LABELS)
    components = laws.Normal(sample("means", laws.ZeroSumNormal(1, (3,))), weights + 1)
    sample("mixture", laws.MixtureSameFamily(laws.Categorical(weights), components), obs=REAL)


def multivariate():
    factor = sample("scales", laws.LogNormal().expand([3]))[:, None] * sample("factor", laws.LKJCholesky(3))
    sample("rows", laws.MultivariateNormal(sample("means", laws.Normal().expand([3])), scale_tril=factor), obs=X)
    sample("more", laws.MultivariateNormal(np.zeros(3), sample("covariance", laws.Wishart(4, np.eye(3)))), obs=X)


def series():
    slope = sample("slope", laws.Uniform(-1, 1))
    walk = sample("walk", laws.GaussianRandomWalk(sample("scale", laws.HalfNormal(1)), ROWS))

    def step(before, row):
        level = sample("level", laws.Normal(slope * before + row[0]))
        sample("y", laws.Normal(0, jnp.exp(level)), obs=row[1])
        return level, None

    scan(step, 0.0, (walk, REAL))


@pytest.mark.parametrize("model", [continuous, counts, categories, multivariate, series])
def test_the_trace_has_numpyro_s_density_and_gradient(model):
    ours = _NumPyroModel(model, (), {})
    ours.trace()
    point = np.random.default_rng(1).uniform(-0.5, 0.5, ours.dim)

    def energy(values):
        return numpyro.infer.util.potential_energy(model, (), {}, values)

    ends = np.cumsum([np.prod(shape, dtype=int) for shape in ours.shapes.values()])
    parts = zip(ours.shapes.items(), np.split(point, ends[:-1]), strict=True)
    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(energy), compiler_options={"xla_backend_optimization_level": 0})
        value, slopes = both({name: part.reshape(shape) for (name, shape), part in parts})
    expected = np.concatenate([np.ravel(value), *[np.ravel(slopes[name]) for name in ours.shapes]])
    assert ours.potential is not None and ours.reported is not None
    np.testing.assert_allclose(ours.potential.routine(0, 1)(point[None])[0], expected, rtol=1e-8, atol=1e-8)


def test_a_logistic_regression_has_no_check_in_its_rows():
    target = fp.from_numpyro(lambda: sample("y", laws.Bernoulli(logits=predictor()), obs=COUNTS % 2))
    code = target.form.smooth.potential.code
    in_rows = code[code[:, 1] == ROWS, 0]
    assert len(in_rows) <= 10 and Op.WHERE not in in_rows


def test_an_outcome_beyond_a_bound_that_is_sampled_has_no_density():
    target = fp.from_numpyro(
        lambda: sample(
            "y", laws.Uniform(-9, sample("top", laws.Normal()), validate_args=True), obs=jnp.array([-1.0, 0])
        )
    )
    assert target.traced and np.isfinite(target.potential([0.1])) and target.potential([-0.1]) == np.inf


@pytest.mark.parametrize("holder", [lambda rows: 1e4 * rows, lambda rows: jnp.asarray(rows, "float32")])
def test_unscaled_and_single_precision_data_are_traced(holder):
    def model(rows, outcomes):
        sample("y", laws.Poisson(jnp.exp(rows @ sample("slopes", laws.Normal().expand([3])))), obs=outcomes)

    assert fp.from_numpyro(model, holder(X), jnp.asarray(1000 * COUNTS, "int32")).traced


def spectral():
    matrix = jnp.diag(sample("x", laws.Normal().expand([2]))) + np.array([[0, 1], [1, 0]])
    numpyro.factor("f", -(numpyro.deterministic("least", jnp.linalg.eigvalsh(matrix))[0] ** 2))


def test_a_model_with_no_trace_warns_once_and_runs_on_jax_s_gradient():
    with pytest.warns(UserWarning, match=r"test_numpyro.py:\d+.*eigh has no trace.*JAX's own gradient") as caught:
        target = fp.from_numpyro(spectral)
    assert len(caught) == 1 and caught[0].filename == __file__ and not target.traced
    run = fp.evolve(pickle.loads(pickle.dumps(target)), fp.MALA(0.1), steps=5, chains=4, rng=0)
    least = [np.linalg.eigvalsh([[a, 1], [1, b]]) for a, b in run.positions[:, :2]]
    assert np.ptp(run.positions[:, 0]) > 0 and np.allclose(run.positions[:, 2:], least)
