import os
import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from specimens import regression, regression_data

import fastprox as fp

ROWS, DIM = 101, 5
MEANS = {"logistic": special.expit, "probit": special.ndtr, "poisson": np.exp, "gaussian": lambda eta: eta}
DRAWS = np.random.default_rng(1).normal(0, 0.4, (2, 3, DIM))


def full_model(family, layout=np.asarray):
    """A GLM with every option, and its rows' log likelihoods at DRAWS from scipy.stats."""
    rng = np.random.default_rng(2)
    X, y = regression_data(family, ROWS, DIM)
    X[rng.random(X.shape) < 0.5] = 0
    offset, weights = rng.normal(0, 0.3, ROWS), rng.choice([0, 0.5, 1, 3], ROWS)
    mean, options = MEANS[family](DRAWS @ X.T + offset), {}
    if family == "gaussian":
        options["noise_scale"] = rng.uniform(0.5, 2, ROWS)
        each = stats.norm.logpdf(y, mean, options["noise_scale"])
    elif family == "poisson":
        each = stats.poisson.logpmf(y, mean)
    else:
        options["trials"] = rng.integers(0, 6, ROWS)
        y = rng.binomial(options["trials"], 0.4)
        each = stats.binom.logpmf(y, options["trials"], mean)
    prior = {"prior_scale": [1, 2, 3, np.inf, 5], "prior_mean": 0.3}
    return fp.GLM(layout(X), y, family=family, offset=offset, weights=weights, **prior, **options), weights * each, mean


@pytest.mark.simd
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("family", MEANS)
def test_every_option_enters_as_in_scipy(family, layout):
    target, log_likelihood, mean = full_model(family, layout)
    prior = (((DRAWS - 0.3) / [1, 2, 3, np.inf, 5]) ** 2).sum(-1) / 2
    assert np.ptp(target.potential(DRAWS) - prior + log_likelihood.sum(-1)) < 1e-9
    np.testing.assert_allclose(target.log_likelihood(DRAWS), log_likelihood, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(target.predict(DRAWS), mean, rtol=1e-12, atol=1e-15)


@pytest.mark.simd
@pytest.mark.parametrize("family", MEANS)
def test_sparse_equals_dense(family):
    dense, thin = (full_model(family, layout)[0] for layout in (np.asarray, sparse.csc_matrix))
    np.testing.assert_allclose(thin.gradient(DRAWS), dense.gradient(DRAWS), rtol=1e-12)
    np.testing.assert_allclose(thin.mode(), dense.mode(), atol=1e-7)
    assert thin.smoothness == pytest.approx(dense.smoothness)


@pytest.mark.simd
def test_many_unweighted_logistic_rows_share_logarithms_without_overflow():
    X, y = regression_data("logistic", 5000, DIM)
    target = fp.GLM(X, y, family="logistic", prior_scale=None)
    points = 0.01 * DRAWS
    np.testing.assert_allclose(target.potential(points), np.logaddexp(0, (1 - 2 * y) * (points @ X.T)).sum(-1), 1e-13)


@pytest.mark.parametrize(("rows", "dim"), [(700, 600), (30, 600)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_smoothness_is_the_top_eigenvalue_of_large_designs(rows, dim, layout):
    X = np.random.default_rng(0).binomial(1, 0.02, (rows, dim))
    target = fp.GLM(layout(X), np.ones(rows), family="logistic", prior_scale=2)
    assert target.smoothness == pytest.approx(np.linalg.eigvalsh(1.0 * X @ X.T)[-1] / 4 + 0.25)


def test_a_sparse_design_takes_memory_for_its_entries_alone():
    rng, rows, dim = np.random.default_rng(0), 20_000, 2000
    X = sparse.coo_array((np.ones(3 * rows), (np.repeat(np.arange(rows), 3), rng.integers(dim, size=3 * rows))))
    tracemalloc.start()
    target = fp.GLM(X, rng.integers(2, size=rows), family="logistic", prior_scale=1)
    fp.evolve(target, fp.MALA(), steps=2, chains=16, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows * dim / 16


def test_predict_matches_new_columns_by_name():
    frame = pd.DataFrame({"one": 1.0, "dose": [0.0, 1, 2]})
    target = fp.GLM(frame, [0, 1, 4], family="poisson", prior_scale=1, offset=[0, 0, 1])
    new = pd.DataFrame({"dose": [3.0], "one": 1})
    assert target.names == ("one", "dose")
    np.testing.assert_allclose(target.predict([0.5, 2], new, offset=[1], link=True), [7.5])
    with pytest.raises(ValueError, match="offset is missing"):
        target.predict([0.5, 2], new)
    with pytest.raises(ValueError, match="disagree on the name 'dose'"):
        target.predict([0.5, 2], new.rename(columns={"dose": "age"}), offset=0)
    with pytest.raises(ValueError, match="X has 3 columns but the model has 2"):
        target.predict([0.5, 2], np.ones((1, 3)), offset=0)


X = np.array([[1.0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 0]])
Y = np.array([0.0, 1, 1, 0])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


HOLDERS = {
    "list": np.ndarray.tolist,
    "integers": lambda a: a.astype(np.int8),
    "booleans": lambda a: a.astype(bool),
    "float32": lambda a: a.astype(np.float32),
    "big-endian": lambda a: a.astype(">f8"),
    "objects": lambda a: a.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a[::-1], 2, axis=0)[::-2],
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape),
    "read-only": read_only,
    "masked": lambda a: np.ma.masked_array(a, mask=False),
    "frame": pd.DataFrame,
    **{kind: lambda a, kind=kind: pd.DataFrame(a).astype(kind) for kind in ("Int64", "Float32", "boolean")},
}


def fingerprint(X, y):
    target = fp.GLM(X, y, family="logistic", prior_scale=1)
    return fp.evolve(target, fp.MALA(0.3), steps=5, chains=3, start=[0.1, 0.2, 0.3], rng=0).positions


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_data_may_be_held_in_any_way(hold):
    np.testing.assert_array_equal(fingerprint(hold(X), hold(Y)), fingerprint(X, Y))


def test_data_may_be_memory_mapped(tmp_path):
    np.save(tmp_path / "X.npy", X)
    np.testing.assert_array_equal(fingerprint(np.load(tmp_path / "X.npy", mmap_mode="r"), Y), fingerprint(X, Y))


@pytest.mark.parametrize("dtype", [float, np.int8, bool])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_sparse_format_is_accepted(format, kind, dtype):
    matrix = getattr(sparse, f"{format}_{kind}")(X.astype(dtype))
    np.testing.assert_allclose(fingerprint(matrix, Y), fingerprint(X, Y), rtol=1e-12)


def test_repeated_and_unsorted_sparse_entries_add_up_and_are_left_alone():
    matrix = sparse.csr_array(([1, 0.5, 0.5, 1, 1, 1, 1, 1], [2, 0, 0, 1, 0, 2, 1, 0], [0, 3, 5, 7, 8]))
    np.testing.assert_allclose(fingerprint(matrix, Y), fingerprint(X, Y), rtol=1e-12)
    assert matrix.nnz == 8


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X, (2, 1), np.nan)}, "X is NaN in row 2, column 1"),
        ({"X": sparse.csc_array(spoiled(X, (2, 1), np.inf))}, "X is inf in row 2, column 1"),
        ({"X": np.ma.masked_array(X, spoiled(0 * X, (3, 0), 1))}, "X is NaN in row 3, column 0"),
        ({"X": FRAME.assign(b=pd.array([1, None, 0, 1], "Int64"))}, "X is NaN in row 1, column 'b'"),
        ({"X": FRAME.assign(b=pd.array([True, None, False, True], "boolean"))}, "X is NaN in row 1, column 'b'"),
        ({"X": FRAME.assign(b=list("wxyz"))}, "column 'b' of X.*not numeric"),
        ({"X": FRAME.assign(b=pd.Categorical([1, 2, 1, 2]))}, "column 'b' of X is categorical"),
        ({"X": FRAME.assign(b=pd.date_range("2020-01-01", periods=4))}, "column 'b' of X.*not numeric"),
        ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "y has X's index in another order"),
        ({"X": X + 0j}, "X has dtype complex128"),
        ({"X": sparse.csr_array(X + 0j)}, "X has dtype complex128"),
        ({"X": [[1, 2], [3]]}, "X has rows of unequal length"),
        ({"X": Y}, r"X has shape \(4,\).*one row"),
        ({"X": X[:0], "y": []}, r"X has shape \(0, 3\)"),
        ({"y": Y[:3]}, r"y has shape \(3,\) but X has 4 rows"),
        ({"y": [0, [1, 1], 0, 1]}, "y has rows of unequal length"),
        ({"y": spoiled(Y, 2, np.nan)}, "y is NaN at row 2"),
        ({"y": 2 * Y - 1}, "y is -1 at row 0.*0 and 1"),
        ({"y": Y / 2, "family": "poisson"}, "y is 0.5 at row 1.*counts"),
        ({"y": 3 * Y, "trials": 2}, "y is 3 at row 1.*trials"),
        ({"trials": 1.5}, "trials is 1.5"),
        ({"trials": 2, "family": "poisson"}, "trials was given with family='poisson'"),
        ({"family": "tweedie"}, "family is 'tweedie'.*'probit'"),
        ({"family": "gamma"}, "y is 0 at row 0; family='gamma' needs positive"),
        ({"family": "gaussian", "noise_scale": 0}, "noise_scale is 0"),
        ({"noise_scale": 1}, "noise_scale was given"),
        ({"weights": [1, 1, -1, 1]}, "weights is -1 at row 2"),
        ({"offset": [0, np.inf, 0, 0]}, "offset is inf at row 1"),
        ({"prior_scale": 0}, "prior_scale is 0"),
        ({"prior_scale": [1, 2]}, r"prior_scale has shape \(2,\).*\(3,\)"),
        ({"names": ["a", "b"]}, "names has 2 entries"),
        ({"names": ["a", "b", "a"]}, "names holds 'a' twice"),
    ],
)
def test_bad_data_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        fp.GLM(**{"X": X, "y": Y, "family": "logistic", "prior_scale": 1} | change)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_with_no_weight_the_posterior_is_the_prior(layout):
    target = regression("logistic", layout=layout, weights=0, prior_mean=3)
    np.testing.assert_allclose(target.mode(), [3, 3])
    assert fp.evolve(target, fp.Proximal(), steps=3, chains=8, rng=0).stats.acceptance == 1


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_predictions_span_many_tiles_in_little_more_memory_than_their_own(layout):
    rng = np.random.default_rng(0)
    X, offset, weights = rng.normal(size=(1100, 3)), rng.normal(size=1100), rng.integers(3, size=1100)
    y, draws = rng.poisson(2, 1100), rng.normal(size=(2, 2001, 3))
    target = fp.GLM(layout(X), y, family="poisson", prior_scale=1, offset=offset, weights=weights)
    mean = np.exp(draws @ X.T + offset)
    np.testing.assert_allclose(target.predict(draws), mean, rtol=1e-12)
    peaks = []
    # The whole process is measured, and one of Python's own tables may grow by megabytes during either call.
    for fresh in [target, fp.GLM(layout(X), y, family="poisson", prior_scale=1, offset=offset, weights=weights)]:
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="2"):
            tracemalloc.start()
            found = fresh.log_likelihood(draws)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert min(peaks) < 1.2 * found.nbytes
    np.testing.assert_allclose(found, weights * stats.poisson.logpmf(y, mean), rtol=1e-10)
