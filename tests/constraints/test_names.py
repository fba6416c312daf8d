"""Rows stated by name."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

import fastprox as fp

NORMAL = fp.Gaussian({"a": 1.0, "b": -1.0, "c": 5.0})


@pytest.mark.parametrize(
    "A",
    [
        {"b": 1, "a": -1},
        [{"b": 1, "a": -1}, {"c": 1}],
        {"b": [1], "a": [-1]},
        pd.Series({"b": 1, "a": -1}),
        pd.DataFrame({"b": [1], "a": [-1]}),
        pd.DataFrame({"c": [False], "b": [1], "a": [-1.0]}).T,
        pl.DataFrame({"b": [1], "a": [-1]}),
        pd.DataFrame([[-1, 1, 0]]),
        [-1, 1, 0],
        sparse.csr_array([[-1, 1, 0]]),
    ],
    ids=lambda A: type(A).__name__,
)
def test_columns_are_matched_by_name_and_else_by_position(A):
    target = fp.Composite(NORMAL, constraints=fp.Constraint(A, lb=0))
    np.testing.assert_allclose(target.mode(), [0, 0, 5], atol=1e-4)


def test_labelled_ends_follow_the_rows_index():
    A = pd.DataFrame({"c": [1, 0], "a": [0, 1]}, ["third", "first"])
    ends = pd.Series({"first": 7, "third": 9})
    np.testing.assert_allclose(fp.Composite(NORMAL, constraints=fp.Constraint(A, ends, ends)).mode(), [7, -1, 9])
    with pytest.raises(ValueError, match=r"meets row 'third' of constraints and the bounds on 'c'.*'c' <= 8\."):
        fp.Composite(NORMAL, upper=8, constraints=fp.Constraint(A, {"third": 9}))


def test_a_polytope_takes_its_names_from_its_rows():
    rows = [fp.Constraint({"b": 1, "a": -1}, lb=0), fp.Constraint({"a": 1, "c": 1}, ub=1)]
    assert fp.Polytope(rows, lower=0, upper={"b": 1}).names == ("b", "a", "c")
    target = fp.Polytope([*rows, LinearConstraint([0, 0, 0, 1], ub=2)], lower=0, upper=[1, 1, 1, 9], names=list("abcd"))
    assert target.upper.tolist() == [1, 1, 1, 2]
    assert target.potential([[0.2, 0.7, 0, 0], [0.7, 0.2, 0, 0]]).tolist() == [0, np.inf]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fp.Composite(NORMAL, constraints=fp.Constraint({"B": 1}, 0)), r"name 'B', but .* \('a', 'b', 'c'\)"),
        (lambda: fp.Composite(fp.Gaussian([0]), constraints=fp.Constraint({"a": 1}, 0)), "name the target's"),
        (lambda: fp.Polytope(fp.Constraint(pd.DataFrame([[1, 2]], columns=["a", "a"]), 0, 1)), "two columns named 'a'"),
        (lambda: fp.Polytope(fp.Constraint({"b": 1, "a": 1}, ub=1), lower=[0, -1]), "pass names in that order"),
        (lambda: fp.Composite(NORMAL, constraints=fp.Constraint({"a": np.nan}, 0)), r"constraints\.A is NaN"),
        (lambda: fp.Composite(NORMAL, constraints=fp.Constraint({"a": "one"}, 0)), r"column 'a' of constraints\.A"),
    ],
)
def test_a_labelled_matrix_is_never_taken_by_position(build, message):
    with pytest.raises(ValueError, match=message):
        build()
