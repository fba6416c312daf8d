import numpy as np
import pandas as pd
import pytest

import fastprox as fp
from fastprox._diagnostics.names import columns, short_names

NAMES = ["a[0]", "a[1]", "a0", "b?", "bc", "x|g", "I(x ** 2)", "I(x + 2)", "two\nlines"]


@pytest.fixture(scope="module", params=["draws", "moments"])
def fit(request):
    design = pd.DataFrame(np.eye(9), columns=NAMES)
    target = fp.Composite(
        fp.GLM(design, np.arange(9), family="gaussian", noise_scale=1, prior_scale=9), lower={"bc": 3}, upper={"bc": 3}
    )
    return fp.sample(target, ess=500, rng=0, keep=request.param)


@pytest.mark.parametrize(
    ("patterns", "rows"),
    [
        ("a*", [0, 1, 2]),
        ("a[0]", [0]),
        ("a[*]", [0, 1]),
        ("*?", [3]),
        ("*|*", [5]),
        ("I(x ** 2)", [6]),
        ("two*", [8]),
        (["b*", "a0", "bc"], [2, 3, 4]),
        (np.array(["bc"]), [4]),
        ("*", range(9)),
    ],
)
def test_patterns_select_rows_of_the_whole_summary(fit, patterns, rows):
    pd.testing.assert_frame_equal(fit.summary(patterns).to_dataframe(), fit.summary().to_dataframe().iloc[list(rows)])


def test_a_fixed_row_is_still_marked_when_selected(fit):
    assert "fixed" in repr(fit.summary("bc")) and "fixed" not in repr(fit.summary("b?"))


@pytest.mark.parametrize(("pattern", "advice"), [("lines", r"two\\nlines"), ("a?", "'a"), ("BC", "'bc'")])
def test_a_pattern_that_matches_nothing_is_refused_with_suggestions(fit, pattern, advice):
    with pytest.raises(ValueError, match=f"matches no name; pass one such as .*{advice}"):
        fit.summary(["a0", pattern])


@pytest.mark.parametrize("patterns", [0.9, [], [0], b"a"])
def test_what_is_no_pattern_is_refused(fit, patterns):
    with pytest.raises((TypeError, ValueError), match="names is"):
        fit.summary(patterns)


@pytest.mark.parametrize(
    ("names", "parts"),
    [
        ([f"{'p' * 90} {word} {'s' * 90}" for word in ("north", "south")], ["north", "south"]),
        (
            [f"Intercept|hospital[Teaching Hospital of {town}, Department of Surgery]" for town in ("Leeds", "York")],
            ["Leeds", "York"],
        ),
        (
            [f"state of residence={a} and its islands, sex of respondent={b}" for a in "AB" for b in ("male", "other")],
            ["=A", "other", "=B", "other"],
        ),
        (["東京" * 30 + ward + "病院" * 30 for ward in "北南"], ["北", "南"]),
        (["a" * length for length in range(50, 90)], ["a"] * 40),
        (["a\nb", "a b", "a b "], ["a b"] * 3),
    ],
)
def test_short_names_keep_what_tells_them_apart(names, parts):
    short = short_names(names)
    assert len({name.strip() for name in short}) == len(names)
    assert max(map(columns, short)) <= 45
    assert all(part in name for part, name in zip(parts, short, strict=True))


def test_a_table_of_long_and_wide_names_is_aligned_and_its_problems_name_them():
    names = [f"{'x' * 50} {word} {'y' * 50}" for word in ("north", "south")] + ["東京"]
    numbers = {"mean": [1] * 3, "sd": [1] * 3, "mcse": [0.1] * 3, "ess": [1e3, 9, 1e3], "rhat": [1] * 3}
    summary = fp.summary.Summary.from_moments(names, **numbers)
    lines = repr(summary).splitlines()[:4]
    assert len(set(map(columns, lines))) == 1
    assert "north" in lines[1] and "south" in lines[2] and "south" in summary.problems[0]
