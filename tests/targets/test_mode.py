import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import Lasso
from specimens import regression, regression_data

import fastprox as fp


def test_raw_collinear_columns_reach_a_stationary_point():
    X, y = load_breast_cancer(return_X_y=True)
    target = fp.GLM(sm.add_constant(X), y, family="logistic", prior_scale=10)
    gradient, hessian = target.gradient(target.mode()), target.form.smooth.hessian(target.mode()).toarray()
    assert gradient @ np.linalg.solve(hessian, gradient) < 1e-10


def test_the_longley_regression_is_least_squares():
    data = sm.datasets.longley.load_pandas()
    X = sm.add_constant(data.exog)
    target = fp.GLM(X, data.endog, family="gaussian", noise_scale=300, prior_scale=None)
    np.testing.assert_allclose(target.mode(), sm.OLS(data.endog, X).fit().params, rtol=1e-6)


@pytest.mark.parametrize(
    ("dataset", "family", "model"),
    [("spector", "logistic", sm.Logit), ("spector", "probit", sm.Probit), ("randhie", "poisson", sm.Poisson)],
)
def test_a_flat_prior_gives_the_maximum_likelihood(dataset, family, model):
    data = getattr(sm.datasets, dataset).load_pandas()
    X = sm.add_constant(data.exog)
    target = fp.GLM(X, data.endog, family=family, prior_scale=None)
    np.testing.assert_allclose(target.mode(), model(data.endog, X).fit(disp=0).params, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, -600, 600, -5000, 5000])
def test_poisson_counts_and_offsets_of_any_size(offset):
    target = fp.GLM(np.ones((10, 1)), [1e6] * 10, family="poisson", prior_scale=None, offset=offset)
    np.testing.assert_allclose(target.mode(), np.log(1e6) - offset, atol=1e-9, rtol=0)
    np.testing.assert_allclose(fp.Composite(target, upper=1e4).mode(), target.mode(), atol=1e-9, rtol=0)


@pytest.mark.parametrize("offset", [-5000, 5000])
def test_a_constrained_poisson_mode_follows_its_offset(offset):
    counts = np.array([20, 30])
    mode = np.log(counts) - offset
    target = fp.GLM(np.eye(2), counts, family="poisson", prior_scale=None, offset=offset)
    row = -np.sign(offset) * np.array([3, 1])
    wall = optimize.LinearConstraint(row, lb=row @ mode - 5)
    np.testing.assert_allclose(fp.Composite(target, constraints=wall).mode(), mode, atol=1e-5, rtol=0)


def test_an_l1_term_gives_the_lasso_with_exact_zeros():
    X, y = load_diabetes(return_X_y=True)
    target = fp.Composite(fp.GLM(X, y - y.mean(), family="gaussian", noise_scale=1, prior_scale=None), l1=100)
    expected = Lasso(100 / len(y), tol=1e-13, max_iter=10**5).fit(X, y).coef_
    np.testing.assert_allclose(target.mode(), expected, rtol=1e-6)


def test_a_box_gives_bounded_least_squares():
    X, y = load_diabetes(return_X_y=True)
    target = fp.Composite(fp.GLM(X, y, family="gaussian", noise_scale=50, prior_scale=None), lower=0, upper=400)
    np.testing.assert_allclose(target.mode(), optimize.lsq_linear(X, y, (0, 400), method="bvls").x, atol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_more_columns_than_rows(family, layout):
    target = regression(family, rows=20, dim=900, layout=layout, prior_mean=0.01)
    assert abs(target.gradient(target.mode())).max() < 1e-5


def test_a_wide_lasso_under_a_flat_prior():
    smooth = regression("gaussian", rows=20, dim=60, prior_scale=None)
    mode = fp.Composite(smooth, l1=1).mode()
    gradient = smooth.gradient(mode)
    assert abs(gradient).max() < 1 + 1e-5
    np.testing.assert_allclose(gradient[mode != 0], -np.sign(mode[mode != 0]), atol=1e-5)


@pytest.mark.parametrize("scale", [[1e-12, 1e-12], [1e12, 1e12], [1e-6, 1e6]], ids=str)
@pytest.mark.parametrize("shape", ["normal", "logistic"])
def test_callables_at_any_scale(shape, scale):
    def both(x):
        z = x / scale - [3, -5]
        if shape == "normal":
            return (z * z).sum(-1) / 2, z / scale
        return 2 * np.logaddexp(z / 2, -z / 2).sum(-1), np.tanh(z / 2) / scale

    target = fp.Potential(both, True, dim=2, vectorized=True)
    np.testing.assert_allclose(target.mode() / scale, [3, -5], atol=1e-5)


DOSE = np.array([-2.0, -1, 0, 0, 1, 2])
GROUP = np.array([0, 0, 0, 0, 1, 1])


def flat(family, y, **columns):
    X = np.column_stack([np.ones(6), *columns.values()])
    return fp.GLM(X, y, family=family, prior_scale=None, names=["one", *columns])


IMPROPER = {
    "complete separation": (flat("logistic", GROUP, dose=DOSE), "dose"),
    "partial separation": (flat("logistic", [0, 0, 0, 1, 1, 1], dose=DOSE), "dose"),
    "probit separation": (flat("probit", [0, 1, 0, 1, 1, 1], group=GROUP), "group"),
    "one label": (flat("logistic", np.ones(6)), "one"),
    "poisson zeros": (flat("poisson", [2, 1, 3, 1, 0, 0], group=GROUP), "group"),
    "collinear": (flat("poisson", [2, 1, 3, 1, 1, 2], dose=DOSE, twice=2 * DOSE), "twice"),
    "empty column": (flat("logistic", [0, 1, 0, 1, 0, 1], empty=0 * DOSE), "empty"),
    "bounded on the wrong side": (fp.Composite(flat("logistic", GROUP, dose=DOSE), lower=[-np.inf, 0]), "dose"),
    "linear": (fp.Potential(lambda x: x[0], np.ones_like, dim=1, names=["slope"]), "slope"),
    "constant": (fp.Potential(lambda x: x[0] ** 2, lambda x: x * [2, 0], dim=2, names=["a", "free"]), "free"),
    "l1 too weak": (fp.Composite(fp.Potential(lambda x: x[0], np.ones_like, dim=1, names=["a"]), l1=0.5), "a"),
    "l1 just too weak": (fp.Composite(fp.Potential(lambda x: x[0], np.ones_like, dim=1, names=["a"]), l1=1), "a"),
    "half line": (fp.Composite(fp.Potential(lambda x: 0.0, np.zeros_like, dim=1, names=["a"]), lower=0), "a"),
}


@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_target_names_its_direction(name):
    target, column = IMPROPER[name]
    with pytest.raises(fp.ConvergenceError, match=f"improper.*'{column}'.*prior"):
        target.mode()


def _valley(prior=0.0):
    """A function of x[0] - 2 x[1] that is not quadratic, so that differences of its gradient miss the valley."""

    def both(x):
        height = x[0] - 2 * x[1] - 1
        return np.cosh(height) + prior * x @ x, np.sinh(height) * np.array([1, -2]) + 2 * prior * x

    return fp.Potential(both, True, dim=2)


SHORT_OF_RANK = np.random.default_rng(0).standard_normal((9, 10))
LEVEL = {
    "valley": _valley(),
    "singular quadratic": fp.Potential(
        lambda x: np.sum((SHORT_OF_RANK @ x) ** 2) / 2, lambda x: SHORT_OF_RANK @ x @ SHORT_OF_RANK, dim=10
    ),
    "level on one side": fp.Potential(lambda x: np.sum(x.clip(0) ** 2), lambda x: 2 * x.clip(0), dim=2),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", LEVEL)
def test_a_potential_that_is_level_in_some_direction_has_no_mode(name):
    with pytest.raises(fp.ConvergenceError, match="improper"):
        LEVEL[name].mode()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("target", [_valley(1e-20), fp.Composite(_valley(), lower=-1e9, upper=1e9)])
def test_a_vague_prior_or_a_wide_box_ends_a_valley(target):
    assert target.mode() @ [1, -2] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("is_collinear", [False, True])
def test_a_wide_design_with_calendar_years_is_improper_only_if_it_is_collinear(is_collinear):
    rng = np.random.default_rng(0)
    rows = np.arange(9000)
    years = rng.normal(2000, 1, len(rows))
    other = years - 1990 if is_collinear else rng.normal(size=len(rows))
    levels = sparse.csr_array((np.ones(len(rows)), (rows, rows // 20)))
    X = sparse.hstack([np.column_stack([years, other]), levels])
    target = fp.GLM(X, rng.poisson(2, len(rows)), family="poisson", prior_scale=None)
    if is_collinear:
        with pytest.raises(fp.ConvergenceError, match=r"improper.*'x\[0\]'"):
            target.mode()
    else:
        assert abs(target.mode()[0]) < 0.05  # the outcomes do not depend on the year, whose sd is 0.008


@pytest.mark.parametrize("terms", [{"l1": 0.01}, {"lower": -50, "upper": 50}], ids=str)
def test_terms_make_separated_data_proper(terms):
    assert fp.Composite(IMPROPER["complete separation"][0], **terms).mode()[1] > 5


def test_a_weak_prior_makes_separated_data_proper():
    X, _ = regression_data("logistic", 30)
    target = fp.GLM(X, X[:, 1] > 0.5, family="logistic", prior_scale=1e4)
    assert abs(target.gradient(target.mode())).max() < 1e-8


def _wall_beyond(loc):
    normal = np.random.default_rng(1).standard_normal(len(loc))
    return optimize.LinearConstraint(normal, -np.inf, normal @ loc + 30 * np.linalg.norm(normal))


GUMBEL = fp.Potential(lambda x: (x + np.exp(-x)).sum(axis=1), lambda x: 1 - np.exp(-x), dim=1, vectorized=True)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("marginal", ["logistic", GUMBEL], ids=["curvature underflows", "potential overflows"])
@pytest.mark.parametrize("distance", [30, 1e3, 1e6])
@pytest.mark.parametrize("on_a_plane", [False, True])
def test_a_constrained_product_may_lie_far_from_the_origin(marginal, distance, on_a_plane):
    loc = distance * np.random.default_rng(0).standard_normal(6)
    plane = [optimize.LinearConstraint(np.ones(6), loc.sum(), loc.sum())] if on_a_plane else []
    target = fp.Composite(fp.Product(marginal, 6, loc=loc), constraints=[_wall_beyond(loc), *plane])
    np.testing.assert_allclose(target.mode(), loc, atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dim", [6, 30])
def test_a_constrained_potential_may_begin_far_up_an_exponential(dim):
    loc = 30 * np.random.default_rng(0).standard_normal(dim)
    smooth = fp.Potential(lambda x: np.cosh(x - loc).sum(axis=1), lambda x: np.sinh(x - loc), dim=dim, vectorized=True)
    np.testing.assert_allclose(fp.Composite(smooth, constraints=_wall_beyond(loc)).mode(), loc, atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", ["logistic", "gaussian"])
@pytest.mark.parametrize("prior_scale", [1e15, 1e30])
def test_collinear_columns_under_too_vague_a_prior_are_named(family, prior_scale):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 3))
    y = 1.0 * (X[:, 0] > rng.standard_normal(100))
    target = fp.GLM(np.column_stack([X, X[:, 0] + X[:, 1]]), y, family=family, prior_scale=prior_scale)
    with pytest.raises(fp.ConvergenceError, match=r"float64 lacks the precision.*'x\[3\]'.*collinear"):
        fp.sample(target, rng=0, progress=False)
