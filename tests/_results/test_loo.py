import pickle
import tracemalloc
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest
from family_tables import FAMILIES, table_for
from scipy import stats

import fastprox as fp
from fastprox.regression._psis import BATCHES, leave_one_out, log_means
from fastprox.regression.loo import loo


def by_arviz(terms, efficiency=1.0):
    """The pointwise values and shapes, from (draw, row) log likelihoods."""
    if arviz.__version__.startswith("0."):
        log_weights, shapes = arviz.psislw(-terms.T, efficiency)
    else:
        log_weights, shapes = pytest.importorskip("arviz_stats.base").array_stats.psislw(terms.T, efficiency)
    return np.logaddexp.reduce(log_weights + terms.T, axis=1), shapes


# Unlike ArviZ 0.23 and this package, ArviZ 1 counts weights tied with the cutoff in the tail.
TIES = 1e-7 if arviz.__version__.startswith("0.") else 0.05


def logistic(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, (rng.random(rows) < 1 / (1 + np.exp(-X[:, 0]))).astype(float)


@pytest.mark.simd
@pytest.mark.parametrize("count", [30, 105, 3721])
def test_smoothing_agrees_with_arviz_on_light_and_heavy_tails(count):
    rng = np.random.default_rng(count)
    scales = np.array([1e-3, 0.1, 0.5, 1, 3, 8])
    terms = np.hstack([rng.normal(size=(count, 6)) * scales, -rng.exponential(size=(count, 6)) * scales - 1e3])
    most = int(min(count / 5, 3 * count**0.5))  # a whole number, since ArviZ's versions round it differently
    found = leave_one_out(np.sort(terms.T.copy()), most)
    np.testing.assert_allclose(found[[0, 2]], by_arviz(terms), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(found[1], np.logaddexp.reduce(terms) - np.log(count), atol=1e-10)


@pytest.mark.simd
@pytest.mark.parametrize("size", [1, 3, 20])
def test_likelihoods_are_averaged_in_batches_without_underflow(size):
    logs = np.random.default_rng(size).normal(-1e4, 3, (5, size * BATCHES))
    logs[1, 2] = -np.inf
    logs[3] = -np.inf
    logs[4, 5] = np.nan
    means, shares = log_means(logs)
    expected = np.logaddexp.reduce(logs[:3], axis=1) - np.log(size * BATCHES)
    np.testing.assert_allclose(means, [*expected, -np.inf, np.nan], rtol=1e-14)
    ratios = np.exp(logs[:3] - expected[:, None]).reshape(3, size, BATCHES)
    np.testing.assert_allclose(shares[:, :3], ratios.mean(axis=1).T, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::fastprox.ReliabilityWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_agrees_with_arviz(family):
    model = fp.Regression("y ~ x + (1 | g)", table_for(family), family=family)
    fit = fp.sample(model, ess=1000, rng=0)
    found, terms = fit.loo(), model.log_likelihood(fit).reshape(-1, len(model.observed))
    pointwise, shapes = by_arviz(terms, fp.diagnostics.ess(fit.draws, method="mean").mean() / len(terms))
    np.testing.assert_allclose(found.pointwise, pointwise, atol=TIES)
    np.testing.assert_allclose(found.pareto_k, shapes, atol=10 * TIES)
    expected = arviz.loo(fit.to_arviz())
    np.testing.assert_allclose([found.elpd, found.se, found.p_loo], _figures(expected), atol=0.05)


def _figures(result):
    if not isinstance(result, pd.Series):
        return [result.elpd, result.se, result.p]
    rows = result.n_data_points  # ArviZ 0.23's variance divides by their number, and ArviZ 1's by one less
    return [result.elpd_loo, result.se * (rows / (rows - 1)) ** 0.5, result.p_loo]


def test_it_matches_the_closed_form_of_a_linear_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    y = X.sum(axis=1) + rng.normal(size=40)
    precision = np.linalg.inv(np.eye(40) + 4 * X @ X.T)
    exact = stats.norm.logpdf(precision @ y / np.diag(precision), scale=np.diag(precision) ** -0.5)
    found = fp.sample(fp.GLM(X, y, family="gaussian", prior_scale=2, noise_scale=1), ess=20000, rng=0).loo()
    # The sum's Monte Carlo error is about sqrt(p_loo / ess) = 0.015; not leaving rows out would add p_loo.
    assert abs(found.elpd - exact.sum()) < 0.1 < 1 < found.p_loo
    assert "reliable" in repr(found) and not len(found.unreliable)


def test_rows_without_information_change_nothing():
    X, y = logistic()
    plain = fp.GLM(X, y, family="logistic", prior_scale=2)
    more = {"weights": [*np.ones(60), 1, 0, 1], "trials": [*np.ones(60), 1, 1, 0]}
    padded = fp.GLM([*X, [0, 0, 0], X[0], X[1]], [*y, 1, 1, 0], family="logistic", prior_scale=2, **more)
    draws = fp.sample(plain, rng=0).draws
    expected, found = loo(plain._model, draws, 1), loo(padded._model, draws, 1)
    np.testing.assert_allclose([found.elpd, found.se, found.p_loo], [expected.elpd, expected.se, expected.p_loo])
    assert found.informative.tolist() == [True] * 60 + [False] * 3
    assert not found.pointwise[60:].any() and not len(found.unreliable) and "60 rows" in repr(found)


def test_a_row_that_alone_fixes_a_coefficient_is_reported():
    X, y = logistic()
    X[:, 2] = np.arange(60) == 17
    fit = fp.sample(fp.GLM(X, X[:, 0] + y, family="gaussian", prior_scale=100, noise_scale=1), rng=0)
    with pytest.warns(fp.ReliabilityWarning, match="1 of 60 rows.*in row 17") as caught:
        found = fit.loo()
    assert caught[0].filename == __file__
    assert found.unreliable.tolist() == [17] and "row 17" in " ".join(repr(found).split())


def test_a_loaded_fit_needs_its_own_target(tmp_path):
    X, y = logistic()
    target = fp.Composite(fp.GLM(X, y, family="logistic", prior_scale=2), lower=[0, -np.inf, -np.inf])
    fit = fp.sample(target, rng=0)
    fit.save(tmp_path / "fit")
    loaded = fp.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.loo(target, threads=1).pointwise, fit.loo(threads=3).pointwise)
    with pytest.raises(ValueError, match="pass the one that it came from as target"):
        loaded.loo()
    with pytest.raises(ValueError, match="target is not the target that this fit came from"):
        loaded.loo(fp.GLM(X, 1 - y, family="logistic", prior_scale=2))


def test_models_are_compared_on_every_row_that_informs_either():
    X, y = logistic()
    X[:10, 0] = 0
    full, slope = (fp.sample(fp.GLM(x, y, family="logistic", prior_scale=2), rng=0).loo() for x in (X, X[:, :1]))
    difference = full.pointwise - slope.pointwise - np.log(0.5) * ~slope.informative
    np.testing.assert_allclose(full.compare(slope), [difference.sum(), 60**0.5 * difference.std(ddof=1)])
    with pytest.raises(ValueError, match="other has 59 rows, not 60"):
        full.compare(fp.sample(fp.GLM(X[1:], y[1:], family="logistic", prior_scale=2), rng=0).loo())


def test_no_table_of_draws_by_rows_is_held():
    fit = fp.sample(fp.GLM(*logistic(3000), family="logistic", prior_scale=2), rng=0)
    tracemalloc.start()
    fit.loo(threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * fit.draws[..., 0].nbytes * 3000


@pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
def test_fits_that_cannot_be_cross_validated_are_refused():
    target = fp.GLM(*logistic(), family="logistic", prior_scale=2)
    with pytest.raises(ValueError, match="holds no GLM or Regression"):
        fp.sample(fp.Gaussian([0]), rng=0).loo()
    with pytest.raises(ValueError, match="keep was 'moments'"):
        fp.sample(target, keep="moments", rng=0).loo()
    with pytest.raises(ValueError, match="at least 25 draws, but this fit has 8"):
        fp.sample(target, chains=4, draws=2, rng=0).loo()


def test_a_fit_keeps_its_class_through_a_file_a_pickle_and_a_resume(tmp_path):
    glm = fp.GLM(*logistic(), family="logistic", prior_scale=2)
    for target, kind in (
        (glm, fp.RegressionFit),
        (fp.Composite(glm, l1=1), fp.RegressionFit),
        (fp.Gaussian([0]), fp.Fit),
    ):
        fit = fp.sample(target, ess=400, rng=0)
        fit.save(tmp_path / "fit.npz")
        loaded = fp.load(tmp_path / "fit.npz")
        assert set(map(type, [fit, loaded, pickle.loads(pickle.dumps(fit)), fp.resume(target, loaded)])) == {kind}


def test_a_released_file_may_be_a_regressions():
    saved = fp.load(next((Path(__file__).parents[1] / "format1").glob("predicts_*.npz")))
    with pytest.raises(ValueError, match="pass the one that it came from as target"):
        saved.loo()


def scored(formula, data, **options):
    return fp.sample(fp.Regression(formula, data, **options), rng=0, ess=1000).loo()


def test_models_of_other_outcomes_are_not_compared():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(200)}).assign(y=lambda t: 200 + 400 * t.x + rng.normal(0, 30, 200))
    line = scored("y ~ x", data)
    assert line.compare(scored("y ~ 1", data.astype("float32")))[0] > 100
    for other in (scored("log(y) ~ x", data), scored("y ~ x", data[::-1]), scored("y ~ x", data.assign(y=data.y + 1))):
        with pytest.raises(ValueError, match=r"outcomes, y and .*, differ in 200 of 200 rows, as in row 0"):
            line.compare(other)
    with pytest.raises(ValueError, match=r"weights differ in 1 of 200 rows, as in row 7"):
        line.compare(scored("y ~ x", data, weights=np.arange(200) != 7))


def test_labels_are_compared_whatever_their_coding():
    data = {"y": np.where(np.arange(60) % 3, "no", "yes"), "k": (np.arange(60) % 3 == 0) * 1}
    text = scored("y ~ 1", data, family="logistic")
    reversed_levels = scored("C(y, levels=['yes', 'no']) ~ 1", data, family="ordinal")
    for other in (scored("k ~ 1", data, family="probit"), reversed_levels):
        assert abs(text.compare(other)[0]) < 1
    with pytest.raises(ValueError, match="row 0 with 'yes' and 'no'"):
        text.compare(scored("y ~ 1", {"y": data["y"][::-1]}, family="logistic"))
    with pytest.raises(ValueError, match="trials differ"):
        scored("k ~ 1", data, family="logistic", trials=2).compare(scored("k ~ 1", data, family="logistic", trials=3))


def test_a_comparison_warns_of_either_models_unreliable_rows():
    data = {"y": np.sin(np.arange(30)), "alone": np.arange(30) == 4}
    plain = scored("y ~ 1", data, noise_scale=0.7)
    with pytest.warns(fp.ReliabilityWarning):
        loose = scored("y ~ alone", data, noise_scale=0.7, priors={"alone": stats.norm(0, 1000)})
    for one, other in ((plain, loose), (loose, plain)):
        with pytest.warns(fp.ReliabilityWarning, match="such as row 4, so the difference"):
            one.compare(other)
