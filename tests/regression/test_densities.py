"""The compiled potentials against SciPy, and the change of variables against its numerical Jacobian."""

import mpmath
import numpy as np
import pytest
from regressions import OUTCOMES, log_probabilities, model_of, table
from scipy import sparse, stats

import fastprox as fp
from fastprox._form._affine import Affine
from fastprox._form.quadratic import Quadratic
from fastprox._native.points import evaluate_points
from fastprox._numerics.operators import Diagonal, Sparse
from fastprox._prepare import geometry
from fastprox.regression import joint
from fastprox.regression.families.family import Weights
from fastprox.regression.reparameterisation import factored
from fastprox.targets.prepared import prepare

pytestmark = pytest.mark.simd
DATA = table(130).assign(block=np.arange(130) % 65, column=np.arange(130) % 66, most=np.arange(130) % 100)
PRIORS = {
    "coefficients": stats.t(4, 0.1, 2),
    "sd": stats.halfnorm(0, 1.5),
    "sigma": stats.gamma(2, scale=0.7),
    "shape": stats.cauchy(1, 3),
    "cutpoints": stats.laplace(0.2, 2),
}
OWN = {"gaussian": "sigma", "negative_binomial": "shape", "gamma": "shape"}


def priors_for(family):
    return {key: law for key, law in PRIORS.items() if key not in ("sigma", "shape") or key == OWN.get(family)}


def near_the_mode(model, count=3, spread=0.4):
    return geometry.mode(prepare(model).form) + spread * np.random.default_rng(1).standard_normal((count, model.dim))


def by_hand(family, model, x, column):
    """The log likelihoods and the log prior of `column + (column | g) + (1 | h)`."""
    value = dict(zip(model.names, x, strict=True))
    suffixes, eta, prior = ["[1]", "[2]", "[3]"] if family == "categorical" else [""], [], 0
    for suffix in suffixes:
        one, slope = f"Intercept{suffix}", f"{column}{suffix}"
        g = np.array([[value[f"{term}|g[{level}]"] for term in (one, slope)] for level in range(5)])
        h = np.array([value[f"{one}|h[{level}]"] for level in range(3)])
        eta.append(value.get(one, 0) + g[DATA.g, 0] + h[DATA.h] + (value[slope] + g[DATA.g, 1]) * DATA[column].values)
        sds, cor = np.array([value[f"sd({one}|g)"], value[f"sd({slope}|g)"]]), value[f"cor({one},{slope}|g)"]
        prior += stats.multivariate_normal(cov=np.outer(sds, sds) * [[1, cor], [cor, 1]]).logpdf(g).sum()
        prior += stats.norm(0, value[f"sd({one}|h)"]).logpdf(h).sum()
        prior += PRIORS["sd"].logpdf([*sds, value[f"sd({one}|h)"]]).sum()
        prior += PRIORS["coefficients"].logpdf([value[name] for name in (one, slope) if name in value]).sum()
    own = [value[name] for name in model.names if name.startswith(("sigma", "shape", "cutpoint"))]
    prior += PRIORS[OWN.get(family, "cutpoints")].logpdf(own).sum()
    return DATA.w.values * log_probabilities(family, DATA[OUTCOMES[family]], np.squeeze(eta), own), prior


@pytest.mark.parametrize("column", ["x", "dose"])  # with `dose`, rows repeat and are merged
@pytest.mark.parametrize("family", OUTCOMES)
def test_the_potential_is_the_model_written_out(family, column):
    model = model_of(family, f"{column} + ({column} | g) + (1 | h)", DATA, priors=priors_for(family), weights="w")
    points = prepare(model).coordinates.leave(near_the_mode(model))
    likelihoods, priors = zip(*(by_hand(family, model, x, column) for x in points), strict=True)
    np.testing.assert_allclose(model.log_likelihood(points), likelihoods, rtol=1e-9, atol=1e-10)
    assert np.ptp(model.potential(points) + np.sum(likelihoods, axis=1) + priors) < 1e-8


@pytest.mark.parametrize("family", ["poisson", "logistic", "negative_binomial", "ordinal"])
@pytest.mark.parametrize("terms", ["x + size + (x | g) + (1 | h) + (1 | pair)", "size + (1 | g) + (1 | many)"])
def test_summing_terms_by_level_keeps_the_potential(family, terms, monkeypatch):
    data = table(1500)
    data = data.assign(size=1000 + data.g**2, pair=data.g // 2, many=np.arange(1500) % 97)
    model = model_of(family, terms, data, weights="w")
    points = prepare(model).coordinates.leave(near_the_mode(model, 21))
    summed = joint.Joint(prepare(model).coordinates.model)
    assert summed.folded is not None
    monkeypatch.setattr(joint, "folded", lambda *_: None)
    found, expected = (
        evaluate_points(each.compile(), points, True, True) for each in (summed, joint.Joint(summed.model))
    )
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-10)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-7, atol=1e-7)
    assert summed.folded.has_guide == (family in ("poisson", "logistic"))
    if summed.folded.has_guide:
        values, gradients = evaluate_points(summed.guided(points[0]), points, True, True)
        np.testing.assert_array_equal(values, found[0])
        assert (abs(gradients - found[1]) <= 1e-3 * abs(found[1]).max(axis=0) + 0.01).all()


@pytest.mark.parametrize("family", ["poisson", "logistic"])
def test_a_guided_mixed_model_gives_the_same_draws_on_any_threads(family):
    model = model_of(family, "age + (1 | g) + (1 | h)", table(600))
    one, two = (fp.sample(model, ess=400, chains=24, rng=0, threads=threads, progress=False) for threads in (1, 2))
    assert one.tuning.guided
    np.testing.assert_array_equal(one.draws, two.draws)


@pytest.mark.parametrize(("rows", "columns", "share"), [(1, 1, 0), (7, 3000, 0.3), (2100, 1300, 0.03), (1500, 9, 0.05)])
def test_a_sparse_map_and_its_transpose_are_scipys(rows, columns, share):
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((rows, columns), density=share, format="csr", rng=rng)
    offset = rng.standard_normal(rows)
    points = rng.standard_normal((11, columns))
    squares = Quadratic(np.zeros(rows), Diagonal(np.ones(rows))).compile()
    values, gradients = evaluate_points(Affine(squares, Sparse(matrix).compile(offset)), points, True, True)
    images = points @ matrix.T + offset
    np.testing.assert_allclose(values, (images**2).sum(axis=1) / 2)
    np.testing.assert_allclose(gradients, images @ matrix, atol=1e-10)


IN_RANGES = {"coefficients": stats.uniform(-1, 3), "sigma": stats.beta(2, 3, 0.1, 2), "sd": stats.uniform(-1, 2)}
MODELS = {
    **{family: (family, "x + (x | g) + (1 | h)", {}) for family in OUTCOMES},
    "known noise": ("gaussian", "x + (1 | g)", {"noise_scale": "w"}),
    "nested": ("gaussian", "x + (x | g/room)", {}),
    "three crossed": ("poisson", "x + (1 | g) + (x || h) + (1 | dose)", {}),
    "far from zero": ("gaussian", "age + (age + x + dose | g)", {}),
    "far below zero": ("categorical", "1 + (I(-age) | h)", {}),
    "priors at zero": ("gaussian", "age + (age + x + dose | g)", {"priors": {"sd": stats.expon(0, 5)}}),
    "priors at zero, far below": ("categorical", "1 + (I(-age) | h)", {"priors": {"sd": stats.expon(0, 5)}}),
    "two sets": ("gamma", "x + (x | g) + (0 + dose + age | g)", {}),
    "a row a level": ("gaussian", "x + (1 | h) + (1 | age)", {"priors": {"x": stats.halfnorm()}}),
    "three scales alike": ("gaussian", "x + (1 | most) + (1 | age)", {}),
    "no coefficient": ("gaussian", "0 + (1 | g)", {}),
    "many crossed levels": ("poisson", "x + (x | block) + (1 | column)", {}),
    "only cutpoints": ("ordinal", "1", {}),
    "bounded": ("gaussian", "x + dose + (1 | g)", {"priors": {"x": stats.expon(0.2), "sd": stats.gamma(2, 0.1)}}),
    "heavy tails": ("poisson", "x + age + dose + (x | g)", {"priors": {"coefficients": stats.cauchy(0, 0.001)}}),
    "bounded levels": ("categorical", "x", {"priors": {"x[2]": stats.halfcauchy(-1), "x[1]": stats.laplace()}}),
    "bounded cutpoints": ("ordinal", "x", {"priors": {"cutpoints": stats.halfnorm(-1, 2)}}),
    "cutpoints in a range": ("ordinal", "x", {"priors": {"cutpoints": stats.uniform(-1, 2)}}),
    "one cutpoint in a range": ("ordinal", "x", {"priors": {"cutpoint[1]": stats.beta(2, 3, -1, 2)}}),
    "all in ranges": ("gaussian", "x + (age | g)", {"priors": IN_RANGES}),
    "a row a level in ranges": ("gaussian", "x + (1 | age)", {"priors": IN_RANGES}),
    "skewed": ("gamma", "x + (x | g)", {"priors": {"x": stats.lognorm(1), "shape": stats.invgamma(3, 0, 4)}}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_change_of_variables_is_exact(name):
    family, terms, options = MODELS[name]
    assert_exact(model_of(family, terms, DATA, **options))


@pytest.mark.parametrize("last", [0, -1])
@pytest.mark.parametrize(
    "name", ["categorical", "ordinal", "nested", "three crossed", "no coefficient", "bounded", "heavy tails"]
)
def test_the_change_of_variables_is_exact_with_a_factor(name, last, monkeypatch):
    monkeypatch.setattr(factored, "counts_to_try", lambda model: [last % len(model.blocks) + 1])
    monkeypatch.setattr(
        factored, "map_errors", lambda _, pilot: np.full(3, 0 if pilot.coordinates.laws.factor else 1e9)
    )
    family, terms, options = MODELS[name]
    model = model_of(family, terms, DATA, **options)
    assert prepare(model).form.smooth.pilot.coordinates.laws.factor is not None
    assert_exact(model)


def assert_exact(model):
    points, steps = near_the_mode(model), 1e-5 * np.eye(model.dim)
    values, gradients = prepare(model).form.evaluate(points)
    reported = prepare(model).coordinates.leave(points)
    np.testing.assert_allclose(prepare(model).coordinates.enter(reported), points, atol=1e-7)
    constants = []
    for u, value, gradient, x in zip(points, values, gradients, reported, strict=True):
        jacobian = (prepare(model).coordinates.leave(u + steps) - prepare(model).coordinates.leave(u - steps)) / 2e-5
        constants.append(value - model.potential(x) + np.linalg.slogdet(jacobian)[1])
        slopes = (prepare(model).form.evaluate(u + steps)[0] - prepare(model).form.evaluate(u - steps)[0]) / 2e-5
        np.testing.assert_allclose(gradient, slopes, atol=1e-5)
        along = 1e-5 * jacobian
        slopes = (model.potential(x + along) - model.potential(x - along)) / 2e-5
        np.testing.assert_allclose(jacobian @ model.gradient(x), slopes, atol=1e-4)
    pilot = prepare(model).form.smooth.pilot
    mixed = 0 if pilot.mixing is None else np.linalg.slogdet(pilot.mixing)[1]
    np.testing.assert_allclose(constants, pilot.coordinates.log_volume + mixed, atol=1e-4)
    assert np.ptp(constants) < 1e-5


@pytest.mark.parametrize("width", [3, 450])  # the wide design is preconditioned by its diagonal
@pytest.mark.parametrize("family", ["gaussian", "negative_binomial", "gamma", "ordinal", "categorical"])
def test_a_sparse_design_gives_the_same_potential(family, width):
    X = sparse.random_array((len(DATA), width), density=min(0.5, 5 / width), rng=0)
    dense, thin = (fp.GLM(each, DATA[OUTCOMES[family]], family=family, prior_scale=1) for each in (X.toarray(), X))
    u = near_the_mode(thin)
    x = prepare(thin).coordinates.leave(u)
    np.testing.assert_allclose(prepare(thin).coordinates.enter(x), u, atol=1e-8)
    np.testing.assert_allclose(thin.potential(x), dense.potential(x), rtol=1e-12)
    np.testing.assert_allclose(thin.gradient(x), dense.gradient(x), atol=1e-9)
    np.testing.assert_allclose(thin.log_likelihood(x), dense.log_likelihood(x), atol=1e-10)


@pytest.mark.parametrize("count", [0, 3, 16, 17, 4000])
def test_the_negative_binomial_tends_smoothly_to_the_poisson(count):
    shapes = np.logspace(-3, 15, 73)
    model = fp.GLM([[1.0]], [count], family="negative_binomial", prior_scale=None, priors={"shape": None})
    points = np.column_stack([np.full(len(shapes), np.log(2.5)), shapes])

    def exact(shape):
        ways = mpmath.loggamma(count + shape) - mpmath.loggamma(shape) - mpmath.loggamma(count + 1)
        return ways + count * mpmath.log(2.5 / (2.5 + shape)) + shape * mpmath.log(shape / (2.5 + shape))

    with mpmath.workdps(60):
        expected = np.array([float(exact(mpmath.mpf(shape))) for shape in shapes])
        slopes = np.array([float(mpmath.diff(exact, mpmath.mpf(shape))) for shape in shapes])
    np.testing.assert_allclose(model.log_likelihood(points)[:, 0], expected, rtol=1e-11, atol=1e-12)
    assert np.ptp(model.potential(points) + expected) < 1e-9
    np.testing.assert_allclose(-model.gradient(points)[:, 1] * shapes, slopes * shapes, rtol=1e-8, atol=1e-9)
    if count == 3:
        found = model.log_likelihood([[np.log(2.5), shape] for shape in (1e4, 1e8, 1e300)])[:, 0]
        np.testing.assert_allclose(found, [-1.5430248, -1.5428873, -1.5428873], atol=1e-7)


def test_the_gamma_is_accurate_at_any_shape():
    shapes = np.logspace(-3, 12, 61)
    model = fp.GLM([[1.0]], [2.0], family="gamma", prior_scale=None, priors={"shape": None})
    points = np.column_stack([np.full(len(shapes), np.log(2)), shapes])
    with mpmath.workdps(60):
        expected = [float(a * mpmath.log(a) - a - mpmath.loggamma(a) - mpmath.log(2)) for a in map(mpmath.mpf, shapes)]
    np.testing.assert_allclose(model.log_likelihood(points)[:, 0], expected, atol=1e-11)
    assert np.ptp(model.potential(points) + expected) < 1e-11


def test_the_potential_is_infinite_outside_the_support():
    model = model_of("ordinal", "x + (x | g)", DATA)
    inside = model.mode()
    for name, value in (("sd(x|g)", -0.1), ("cor(Intercept,x|g)", 1.1), ("cutpoint[0]", 50)):
        assert model.potential(np.where(np.array(model.names) == name, value, inside)) == np.inf
    assert np.isfinite(model.potential(inside))


def test_rows_with_other_outcomes_stay_apart_unless_the_family_averages_them(monkeypatch):
    def built():
        return model_of("logistic", "dose + (1 | h)", DATA, weights="w")

    averaged = built()
    points = averaged.prior_draws(3, rng=0)
    expected = averaged.potential(points)
    monkeypatch.setattr(type(averaged._model.family), "averages_outcomes", False)
    apart = built()
    assert len(averaged._joint.data) == 6
    assert len(apart._joint.data) == 12
    assert np.ptp(apart.potential(points) - expected) < 1e-8


def test_a_softmax_weight_is_its_hessian():
    model = model_of("categorical", "x", DATA)
    rows, eta = model._joint.likelihood, np.random.default_rng(0).normal(size=(2, 3, len(DATA)))
    weights = Weights.mean([rows.family.working_weight(rows, each, np.empty(0)) for each in eta])
    chance = np.exp(eta) / (1 + np.exp(eta).sum(axis=1, keepdims=True))
    hessian = np.mean(chance[:, None] * (np.eye(3)[..., None] - chance[:, :, None]), axis=0)
    np.testing.assert_allclose([weights.column(k) for k in range(3)], hessian)
    np.testing.assert_allclose(weights.apply(eta[0]), np.einsum("jki,ki->ji", hessian, eta[0]))
