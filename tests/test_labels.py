"""Labelled input is matched by its labels, or refused; never silently by position."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray
from scipy import sparse

import fastprox as fp

FRAME = pd.DataFrame({"a": [1.0, 1, 1, 1], "b": [0.0, 1, 2, 3], "c": [1.0, 0, 0, 2]}, index=[10, 11, 12, 13])
Y = pd.Series([0, 1, 0, 1], FRAME.index)
POINT = np.array([0.3, -0.2, 0.5])


def model(X=FRAME, y=Y, **options):
    return fp.GLM(X, y, **{"family": "logistic", "prior_scale": 1, **options})


@pytest.mark.parametrize("labels", ["cba", "zyx"])
def test_priors_follow_the_columns_or_the_names(labels):
    given = pd.Series([0.1, 1, 5], list(labels))
    labelled = model(names=list("xyz"), prior_scale=given, prior_mean=given)
    assert labelled.potential(POINT) == model(prior_scale=[5, 1, 0.1], prior_mean=[5, 1, 0.1]).potential(POINT)


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame, pd.DataFrame])
def test_every_kind_of_table_gives_names_and_predicts_by_them(table):
    columns = FRAME.to_dict("list")
    target = model(table(columns), Y.to_numpy())
    assert target.names == ("a", "b", "c")
    assert target.potential(POINT) == model().potential(POINT)
    shuffled = table({"outcome": list("nyny"), **dict(reversed(columns.items()))})
    np.testing.assert_array_equal(target.predict(POINT, shuffled), target.predict(POINT))


def test_repeated_columns_need_names():
    twice = FRAME.set_axis(list("aab"), axis=1)
    with pytest.raises(ValueError, match="'a' twice"):
        model(twice)
    assert model(twice, names=list("xyz")).potential(POINT) == model().potential(POINT)


@pytest.mark.parametrize(
    "arguments",
    [
        {"y": Y[::-1]},
        {"X": FRAME[1:], "y": Y[:-1]},
        {"X": FRAME.to_numpy(), "weights": (Y + 1)[::-1]},
    ],
    ids=["reordered", "shifted", "two series"],
)
def test_rows_whose_indexes_disagree_are_refused(arguments):
    with pytest.raises(ValueError, match=r"rows may not match.*to_numpy"):
        model(**arguments)


def test_an_index_with_nothing_in_common_is_matched_by_position():
    assert model(y=Y.reset_index(drop=True)).potential(POINT) == model().potential(POINT)


def test_a_gaussian_matches_its_covariance_to_its_mean():
    mean, cov = pd.Series({"a": 1.0, "b": 2}), pd.DataFrame([[4, 1], [1, 9]], list("ab"), list("ab"))
    expected = fp.Gaussian([1, 2], cov.to_numpy()).gradient([0, 0])
    for shuffled in cov.iloc[::-1, ::-1], cov.iloc[::-1], cov.iloc[:, ::-1]:
        np.testing.assert_array_equal(fp.Gaussian(mean, shuffled).gradient([0, 0]), expected)
    assert fp.Gaussian(mean, pd.Series({"b": 9, "a": 4})).variances.tolist() == [4, 9]
    assert fp.Product("logistic", 2, loc=mean, scale=pd.Series({"b": 9, "a": 4})).scale.tolist() == [4, 9]


def test_two_samples_are_compared_column_by_column():
    rng = np.random.default_rng(0)
    points, reference = (pd.DataFrame(rng.normal([0, 5], size=(1000, 2)), columns=["a", "b"]) for _ in range(2))
    assert fp.diagnostics.tv_lower(points, reference[["b", "a"]], confidence=1 - 1e-6) == 0
    assert fp.diagnostics.tv_lower(points, reference[["b", "a"]].to_numpy(), confidence=1 - 1e-6) > 0.5


def reversed_vectors(values):
    """The same three numbers for a, b and c, in every labelled form, each listed backwards."""
    pairs = dict(zip("cba", values[::-1], strict=True))
    row = {label: [value] for label, value in pairs.items()}
    array = xarray.DataArray(list(pairs.values()), {"coordinate": list(pairs)})
    return [pairs, pd.Series(pairs), array, pl.DataFrame(row), pl.LazyFrame(row), pd.Series(pairs).to_frame("value")]


@pytest.mark.parametrize("form", range(6), ids=["dict", "series", "xarray", "polars", "lazy", "column"])
def test_every_argument_is_matched_by_name_in_every_form(form):
    values = [0.1, 0.2, 0.7]
    given, target = reversed_vectors(values)[form], model()
    for argument in ("prior_scale", "prior_mean"):
        assert model(**{argument: given}).potential(POINT) == model(**{argument: values}).potential(POINT)
    for argument in ("l1", "lower", "upper"):
        assert getattr(fp.Composite(target, **{argument: given}), argument).tolist() == values
    assert np.ravel(target.potential(given)) == target.potential(values)
    np.testing.assert_array_equal(target.predict(given).ravel(), target.predict(values))
    np.testing.assert_array_equal(target.predict(POINT, given), target.predict(POINT, [values]))
    assert fp.evolve(target, fp.MALA(), steps=0, chains=1, start=given).positions.tolist() == [values]


@pytest.mark.parametrize("labels", ["ABC", "abC", "aab"])
def test_other_labels_are_refused_and_never_taken_by_position(labels):
    given = pd.Series([1.0, 2, 3], list(labels))
    calls = [
        lambda: model(prior_scale=given),
        lambda: model().predict(POINT, FRAME.set_axis(list(labels), axis=1)),
        lambda: model(FRAME.to_numpy(), names=list("abc")).predict(POINT, given),
        lambda: fp.Composite(model(), lower=xarray.DataArray(given)),
        lambda: fp.Gaussian(pd.Series(POINT, list("abc")), given),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"disagree on the name '[abc]'"):
            call()


def test_columns_that_nobody_named_are_taken_by_position():
    for table in pd.DataFrame(FRAME.to_numpy()), pl.DataFrame(FRAME.to_numpy()):
        np.testing.assert_array_equal(model().predict(POINT, table), model().predict(POINT))
    np.testing.assert_array_equal(model(FRAME.to_numpy()).predict(POINT, FRAME), model().predict(POINT))


@pytest.mark.parametrize("l1", [pd.Series({"sum": 0, "gap": 3}), {"gap": 3}, [3, 0], pd.Series([3, 0])])
def test_weights_are_matched_to_the_rows_of_a_labelled_l1_matrix(l1):
    smooth = fp.Gaussian({"a": 0, "b": 0})
    matrix = pd.DataFrame({"b": [-1, 1], "a": [1, 1]}, index=["gap", "sum"])
    penalised = fp.Composite(smooth, l1=l1, l1_matrix=matrix)
    assert penalised.potential([1, 2]) - smooth.potential([1, 2]) == pytest.approx(3)


def test_a_dict_may_leave_out_what_has_a_default():
    assert fp.Composite(model(), lower={"b": 0, "c": None}).lower.tolist() == [-np.inf, 0, -np.inf]
    assert fp.Composite(model(FRAME.to_numpy()), upper={"x[2]": 1}).upper.tolist() == [np.inf, np.inf, 1]
    partly = model(prior_mean={"c": 2}, prior_scale={"a": None, "b": 1, "c": 3})
    assert partly.potential(POINT) == model(prior_mean=[0, 0, 2], prior_scale=[np.inf, 1, 3]).potential(POINT)
    with pytest.raises(ValueError, match="'b', which prior_scale lacks"):
        model(prior_scale={"a": 1, "c": 1})
    with pytest.raises(ValueError, match="the name 'x"):
        model(FRAME.to_numpy(), prior_scale={"a": 1, "b": 1, "c": 1})
    with pytest.raises(ValueError, match="'B', which the target lacks"):
        fp.Composite(model(), lower={"B": 0})


def test_the_arguments_of_an_unnamed_target_agree_with_each_other():
    box = fp.Composite(fp.Gaussian([0, 0]), lower=pd.Series({"a": 0, "b": 5}), upper=pd.Series({"b": 6, "a": 1}))
    assert box.upper.tolist() == [1, 6]


def test_gaussians_and_products_take_names_from_their_arguments():
    cov = xarray.DataArray([[1, 9], [4, 1]], {"row": list("ba"), "column": list("ab")})
    for target in fp.Gaussian({"a": 0, "b": 0}, cov), fp.Gaussian([0, 0], cov):
        assert target.names == ("a", "b")
        assert target.potential({"b": 2, "a": 1}) == fp.Gaussian([0, 0], [[4, 1], [1, 9]]).potential([1, 2])
    assert fp.Product("laplace", 2, scale=pd.Series({"u": 1, "v": 2})).names == ("u", "v")
    assert fp.Gaussian(pd.Series([0, 0])).names == ("x[0]", "x[1]")


def test_a_fit_is_taken_for_its_draws_and_matched_by_name():
    fit, backwards = fp.sample(model(), ess=100, rng=0), model(FRAME[["c", "b", "a"]])
    stacked = xarray.DataArray(np.moveaxis(fit.draws, 2, 0), {"coordinate": list("abc")}, ("coordinate", "i", "j"))
    for draws in fit, stacked:
        np.testing.assert_allclose(backwards.predict(draws), model().predict(fit.draws))
        np.testing.assert_allclose(backwards.log_likelihood(draws), model().log_likelihood(fit.draws))
    with pytest.raises(ValueError, match="keep='draws'"):
        model().predict(fp.sample(model(), ess=100, keep="moments", rng=0))


@pytest.mark.parametrize(
    "X",
    [
        pa.Table.from_pandas(FRAME.set_axis([7, 3, 9, 1])),
        pa.Table.from_pandas(FRAME.rename_axis("patient")),
        pl.from_arrow(pa.Table.from_pandas(FRAME, preserve_index=True)),
        pa.RecordBatch.from_pandas(FRAME, preserve_index=True),
        pl.from_pandas(FRAME).lazy(),
        FRAME.to_dict("list"),
        FRAME.to_records(index=False),
        xarray.DataArray(FRAME),
    ],
    ids=["arrow", "named index", "polars", "batch", "lazy", "dict", "records", "xarray"],
)
def test_a_table_is_its_columns_without_any_saved_index(X):
    assert model(X).names == ("a", "b", "c")
    assert model(X).potential(POINT) == model().potential(POINT)


def test_coded_categories_are_not_numbers():
    codes = [1, 2, 3, 1]
    tables = [
        pa.table({"a": pa.array(codes).dictionary_encode()}),
        pl.DataFrame({"a": list(map(str, codes))}, {"a": pl.Categorical}),
        {"a": pd.Categorical(codes)},
    ]
    for table in tables:
        with pytest.raises(ValueError, match="column 'a' of X is categorical"):
            model(table)
    with pytest.raises(ValueError, match="weights is categorical"):
        model(weights=pa.array(codes).dictionary_encode())


WORDS = ["yes", "no", "no", "yes"]


@pytest.mark.parametrize(
    ("y", "success"),
    [
        (pd.Categorical(WORDS), "yes"),
        (pd.Series(pd.Categorical(["low", "high", "high", "low"], ["high", "low", "unused"]), FRAME.index), "low"),
        (pd.DataFrame({"y": pd.Categorical([1, 0, 0, 1], [1, 0])}), 1),
        (pl.Series(WORDS, dtype=pl.Categorical), "yes"),
        (pl.Series(list("abba"), dtype=pl.Enum(["b", "a"])), "a"),
        (pa.array(WORDS).dictionary_encode(), "yes"),
    ],
)
def test_the_second_level_of_a_categorical_outcome_is_a_success(y, success):
    assert model(y=y).potential(POINT) == model(y=[1, 0, 0, 1]).potential(POINT)
    assert f"success={success!r}" in repr(model(y=y))


def test_a_categorical_outcome_needs_two_levels_and_no_gaps():
    with pytest.raises(ValueError, match="two levels"):
        model(y=pd.Categorical(list("abca")))
    with pytest.raises(ValueError, match="y is NaN at row 2"):
        model(y=pd.Categorical(["a", "b", None, "a"]))


def test_one_row_of_a_table_is_predicted():
    row = FRAME.assign(note="text").iloc[2]
    np.testing.assert_allclose(model().predict(POINT, row), model().predict(POINT)[2:3])


def test_rates_are_refused_with_the_cure():
    with pytest.raises(ValueError, match=r"offset=np\.log\(exposure\)"):
        model(y=[0.5, 1, 2, 0], family="poisson", weights=[2, 1, 1, 1])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, sparse.dok_array])
@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_rows_without_information_change_no_draw(family, layout):
    X, y = np.vstack([FRAME, [0, 0, 0], [1e4, 0, 0]]), [*Y, 1, 0]
    padded = model(layout(X), y, family=family, weights=[1, 1, 1, 1, 1, 0])
    plain = model(layout(X[:4]), Y.to_numpy(), family=family)
    np.testing.assert_array_equal(*(fp.sample(target, ess=100, rng=0).draws for target in (padded, plain)))
    each = padded.log_likelihood(POINT)
    assert each[5] == 0
    assert padded.potential(POINT) - plain.potential(POINT) == pytest.approx(-each[4])


def test_plain_arrays_import_no_table_library():
    script = (
        "import sys, fastprox as fp; fp.sample(fp.GLM([[1], [1]], [0, 1], family='logistic', prior_scale=1), ess=50);"
        "assert not {'narwhals', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("cov", [np.diag([1.0, 2, 3]), np.eye(3) + np.outer(POINT, POINT)], ids=["diagonal", "dense"])
def test_a_gaussian_start_is_matched_by_name(cov):
    start = fp.Gaussian(pd.Series([3, 2, 1], list("cba")), 1e-20 * cov)
    run = fp.evolve(model(), fp.MALA(), steps=0, chains=1, start=start, rng=0)
    np.testing.assert_allclose(run.positions, [[1, 2, 3]])


def test_a_tuning_is_matched_by_name():
    root = np.array([[1, 0, 0], [0.5, 2, 0], [0, 1, 3]])
    labelled = fp.Tuning(centre=reversed_vectors(POINT)[0], scale=pd.DataFrame(root, list("abc")).iloc[[1, 2, 0]])
    runs = [
        fp.evolve(model(), fp.MALA(), steps=5, chains=3, tuning=tuning, rng=0)
        for tuning in (labelled, fp.Tuning(centre=POINT, scale=root))
    ]
    np.testing.assert_array_equal(runs[0].positions, runs[1].positions)
    np.testing.assert_array_equal(runs[0].tuning.scale, root)


def test_diagnostics_find_chains_and_draws_by_the_names_of_their_axes():
    draws = np.random.default_rng(0).normal(size=(8, 50, 2))
    shuffled = xarray.DataArray(draws, dims=("chain", "draw", "x")).transpose("x", "draw", "chain")
    np.testing.assert_array_equal(fp.diagnostics.rhat(shuffled), fp.diagnostics.rhat(draws))
