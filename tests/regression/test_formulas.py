"""Formulas, tables and priors: what they mean, and what is refused."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from regressions import OUTCOMES, fitted, model_of, table
from scipy import stats

import fastprox as fp

D = pd.DataFrame({"x": [1, 2, 3, 4], "g": list("aabb"), "y": [1, 3, 5, 7]})
FLAT = {"coefficients": None}
GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)


def precise(formula, data=D):
    return fp.Regression(formula, data, noise_scale=0.01, priors=FLAT)


def predicted(model, new):
    return model.predict(model.mode(), new)


def prior_of(model, name):
    return model._model.priors.laws[model.names.index(name)]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)", "I(0 * y) ~ x", "I(0 * y + 3) ~ 1"])
@pytest.mark.parametrize("priors", [FLAT, None])
def test_an_exact_fit_with_unknown_noise_is_improper(formula, priors):
    model = fp.Regression(formula, D, priors=priors)
    assert 0 < prior_of(model, "sigma").scale < np.inf
    with pytest.raises(fp.ConvergenceError, match=r"improper.*exactly.*noise_scale"):
        fitted(model)


@pytest.mark.parametrize(
    ("family", "terms", "priors", "message"),
    [
        ("gaussian", "x + I(2 * x)", FLAT, "'x'.*collinear"),
        ("gamma", "x + I(0 * x)", FLAT, r"'I\(0 \* x\)'.*empty"),
        ("logistic", "x + I(success * 1) + (1 | g)", FLAT, "success.*separate"),
        ("ordinal", "x + I(grade == 3)", FLAT | {"cutpoints": None}, "grade == 3.*separate"),
        ("negative_binomial", "x", {"shape": None}, "'shape'"),
        ("gaussian", "x + (1 | dose)", FLAT | {"sd": None}, r"sd\(Intercept\|dose\)"),
    ],
)
def test_other_improper_posteriors_are_named(family, terms, priors, message):
    with pytest.raises(fp.ConvergenceError, match=f"improper.*{message}"):
        fitted(model_of(family, terms, priors=priors))


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)", "y ~ 0 + x:g", "y ~ x + (g | x)"])
def test_an_unseen_level_of_a_predictor_is_refused(formula):
    with pytest.raises(ValueError, match=r"g\)? is 'z' in new_data"):
        predicted(precise(formula), pd.DataFrame({"g": ["b", "z"], "x": 1}))


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_missing_values_are_refused_by_name(gap):
    with pytest.raises(ValueError, match="'x' of new_data is missing in row 1"):
        predicted(precise("y ~ x"), pd.DataFrame({"x": [1, gap, 3]}))
    for name in D:
        with pytest.raises(ValueError, match=f"'{name}' of data is missing in row 2"):
            precise("y ~ x + (1 | g)", D.assign(**{name: [*D[name][:2], gap, D[name][3]]}))
    assert precise("y ~ x", D.assign(unused=gap)).dim == 2


@pytest.mark.parametrize("terms", ["scale(x)", "center(x)", "poly(x, 2)", "scale(`x-ray`)", "x + offset(center(x))"])
def test_a_row_is_predicted_the_same_alone(terms):
    model = precise(f"y ~ {terms}", D.assign(**{"x-ray": D.x}))
    assert predicted(model, {"x": [5], "x-ray": [5]}) == pytest.approx([9])
    assert predicted(model, {"x": [5, 100], "x-ray": [5, 100]}) == pytest.approx([9, 199])


@pytest.mark.parametrize("terms", ["I(x - x.mean())", "I(x / np.max(x))", "I(x.rank())", "1 + offset(np.cumsum(x))"])
def test_a_term_that_looks_at_other_rows_is_refused_on_new_ones(terms):
    with pytest.raises(ValueError, match="depends on other rows"):
        predicted(precise(f"y ~ {terms}"), {"x": [5, -7, 9]})


@pytest.mark.parametrize(
    "y",
    [["no", "yes", "no", "yes"], [False, True, False, True], pd.Categorical([0, 1, 0, 1], [1, 0])],
)
def test_success_is_the_second_level_or_true(y):
    model, plain = (fp.Regression("y ~ x", D.assign(y=each), family="logistic") for each in (y, [0, 1, 0, 1]))
    assert model.potential([0.3, -0.2]) == plain.potential([0.3, -0.2])
    assert ("Success: y is 'yes'" in str(model)) == (y[0] == "no")


def test_a_name_that_a_formula_would_take_apart_needs_backticks():
    data = D.assign(**{"dose": [0, 1, 0, 0], "mg": 1, "dose-mg": D.x})
    with pytest.raises(ValueError, match="`dose-mg` in backticks"):
        precise("y ~ dose-mg", data)
    model = fp.Regression("y ~ `dose-mg`", data, noise_scale=0.01, priors={"dose-mg": stats.norm(2, 7)})
    assert "dose-mg" in repr(fitted(model).summary()) and prior_of(model, "dose-mg").scale == 7
    odd = D.rename(columns={"y": "blood pressure", "g": "a|b", "x": "a.b"})
    assert precise("`blood pressure` ~ a.b + (1 | `a|b`)", odd).names[1:3] == ("a.b", "sd(Intercept|a|b)")


def test_a_declared_order_is_kept_however_new_rows_list_it():
    data = pd.DataFrame({"grade": pd.Series(["low", "mid", "high"] * 2, dtype=GRADES), "y": [1, 2, 3] * 2})
    model = precise("y ~ grade", data)
    assert model.names == ("Intercept", "grade[T.mid]", "grade[T.high]")
    ordinal = fp.Regression("grade ~ y", data, family="ordinal")
    assert ordinal.levels == ("low", "mid", "high") and "low < mid < high" in str(ordinal)
    expected = ordinal.log_likelihood(ordinal.mode())[[2, 0]]
    for new in (
        pd.DataFrame({"grade": pd.Categorical(["high", "low"], ["high", "unused", "low"], ordered=True), "y": [3, 1]}),
        pl.DataFrame({"grade": ["high", "low"], "y": [3, 1]}),
    ):
        assert predicted(model, new) == pytest.approx([3, 1])
        assert ordinal.log_likelihood(ordinal.mode(), new) == pytest.approx(expected)


def test_a_series_or_single_values_are_one_row():
    model = precise("y ~ x + g")
    assert predicted(model, D.iloc[2]) == pytest.approx([5]) == predicted(model, {"x": 3, "g": "b"})
    assert predicted(model, {"x": [3, 4], "g": "b"}) == pytest.approx([5, 7])
    assert predicted(precise("y ~ 1"), D[[]]) == pytest.approx([4] * 4)


def test_an_offset_follows_new_rows():
    data = {"y": [3, 9, 18], "t": [10, 30, 60]}
    model = fp.Regression("y ~ 1 + offset(log(t))", data, family="poisson", priors=FLAT)
    assert model.predict(fitted(model), {"t": [1, 1000]}).mean(axis=(0, 1)) == pytest.approx([0.3, 300], rel=0.02)


def test_default_priors_suit_rare_columns_and_huge_exposures():
    data = pd.DataFrame({"rare": np.arange(1000) < 5, "y": np.arange(1000) % 2, "same": 7.0, "zero": 0})
    model = fp.Regression("y ~ rare + same + zero", data, family="logistic")
    assert [prior_of(model, name).scale for name in model.names] == pytest.approx([2.5, 2.5, 2.5 / 7, 2.5])
    model = fp.Regression("y ~ offset(log(t))", {"y": [1, 0, 2], "t": [1e9] * 3}, family="poisson")
    assert model.predict(fitted(model)).sum(axis=2).mean() == pytest.approx(3, rel=0.1)
    model = fp.Regression("y ~ 0 + g", table().assign(y=lambda t: t.y + 1e4, g=lambda t: t.g.astype(str)))
    assert fitted(model)["g[0]"].mean() == pytest.approx(1e4, abs=5)


@pytest.mark.parametrize("family", OUTCOMES)
def test_rescaling_columns_changes_no_prediction(family):
    data, unit = table(), 1e6 if family in ("gaussian", "gamma") else 1
    other = data.assign(x=data.x * 1e-7, age=data.age * 365 + 1e4, y=data.y * unit, size=data["size"] * unit)
    models = [model_of(family, "x + age + (x | g)", each) for each in (data, other)]
    draws = [model.prior_draws(5, rng=0) for model in models]
    np.testing.assert_allclose(unit * models[0].predict(draws[0]), models[1].predict(draws[1]), rtol=1e-6, atol=1e-12)


def test_rows_without_weight_change_nothing():
    data = table()
    padded = pd.concat([data, data.assign(w=0, x=1e3, y=-1e6)])
    models = [model_of("gaussian", "x + (x | g)", each, weights="w") for each in (data, padded)]
    repeated = model_of("gaussian", "x + (x | g)", data.loc[data.index.repeat(data.w)])
    points = models[0].prior_draws(3, rng=0)
    for other in (models[1], repeated):
        np.testing.assert_allclose(other.potential(points), models[0].potential(points), rtol=1e-10)


def test_nested_and_combined_groups_keep_their_levels_apart():
    data = pd.DataFrame({"school": list("aaaabbbb"), "class": [1, 1, 2, 2] * 2, "y": [1, 2, 4, 3, 6, 8, 7, 9]})
    names = fp.Regression("y ~ (1 | school/class)", data).names
    assert names[2:] == (
        *("sd(Intercept|school)", "sd(Intercept|school:class)", "Intercept|school[a]", "Intercept|school[b]"),
        *(f"Intercept|school:class[{level}]" for level in ("a:1", "a:2", "b:1", "b:2")),
    )
    for joint in "_:":
        pairs = {"a": [f"a{joint}b", "a"], "b": ["c", f"b{joint}c"], "y": [1, 2]}
        assert fp.Regression("y ~ (1 | a:b)", pairs).dim == 5


def test_double_bars_and_separate_terms_are_uncorrelated():
    single, double, apart = (model_of("gaussian", terms).names for terms in ("(x|g)", "(x||g)", "(1|g) + (0+x|g)"))
    assert double == apart and set(single) - set(double) == {"cor(Intercept,x|g)"}


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda data: pl.from_pandas(data).with_columns(pl.col("text").cast(pl.Categorical)).lazy(),
        pa.table,
        lambda data: data.to_dict("list"),
        lambda data: data.convert_dtypes().set_index(data.index[::-1]),
        lambda data: data.astype({"text": "category", "g": "category", "w": "uint8", "x": object}),
    ],
)
def test_any_table_gives_the_same_model(convert):
    data = table().assign(text=lambda t: t.h.map(dict(enumerate("cab"))))
    formula = "y ~ x + I(w * 200) + text + success + (x | g) + (1 | text:room)"
    plain, other = (fp.Regression(formula, each, weights="w") for each in (data, convert(data)))
    points = plain.prior_draws(2, rng=0)
    assert plain.names == other.names
    np.testing.assert_array_equal(other.potential(points), plain.potential(points))
    np.testing.assert_allclose(plain.log_likelihood(points, convert(data)), plain.log_likelihood(points))


def test_a_factor_with_very_many_levels_is_held_sparse(monkeypatch):
    dense = model_of("gaussian", "x + C(g)")
    monkeypatch.setattr("fastprox.regression.formula.terms._LARGE", 0)
    thin, points = model_of("gaussian", "x + C(g)"), dense.prior_draws(2, rng=0)
    assert hasattr(thin._model.data.design.array, "nnz") and fitted(thin).converged
    np.testing.assert_allclose(thin.potential(points), dense.potential(points))
    np.testing.assert_allclose(thin.predict(points, table(7)), dense.predict(points, table(7)))


def test_a_name_wins_over_its_class_and_applies_as_reported():
    priors = {"x": stats.t(df=3, scale=2), "coefficients": stats.norm(1, 5), "sd": stats.norm(0, 1), "sigma": None}
    assert str(model_of("gaussian", "x + (x | g)", priors=priors)).splitlines()[3:] == [
        "Priors:",
        "  Intercept           norm(1, 5)",
        "  x                   t(3, 0, 2)",
        "  sigma               flat",
        "  sd(Intercept|g)     norm(0, 1), cut at zero",
        "  sd(x|g)             norm(0, 1), cut at zero",
        "  cor(Intercept,x|g)  LKJ(1)",
    ]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x + g", {}, "needs one ~"),
        ("y ~ ", {}, "needs one ~"),
        ("y ~ x + (1 | g", {}, r"closing \)"),
        ("y ~ x +", {}, "'x \\+'"),
        ("y ~ x + 1 | g", {}, "needs parentheses"),
        ("y ~ x * (1 | g)", {}, r"x \* \(1 \| g\)"),
        ("y ~ (1 | log(x))", {}, r"group 'log\(x\)'"),
        ("y ~ (x | g) + (1 | g)", {}, "'Intercept' twice"),
        ("y ~ x - offset(x)", {}, "can only be added"),
        ("y ~ offset(g)", {}, "'g'"),
        ("y ~ x + y", {}, "also one of its terms"),
        ("y ~ sqrt(x) + tanh(x)", {}, "np.tanh"),
        ("y ~ z", {}, "no column 'z'"),
        ("y ~ log(z)", {}, "no column 'z'"),
        ("z ~ x", {}, "no column 'z'"),
        ("y ~ (1 | z)", {}, "no column 'z'"),
        ("y ~ x", {"weights": "z"}, "no column 'z'"),
        ("y ~ x", {"weights": D.x[::-1]}, "weights has data's index in another order"),
        ("y ~ x", {"weights": 0}, "no row can be fitted"),
        ("y ~ (1 | one)", {}, "'one' has only one level"),
        ("y ~ log(x - 1)", {}, r"'log\(x - 1\)' is -inf in row 0"),
        ("y ~ day", {}, "'day'"),
        ("y ~ sigma", {}, "two quantities called 'sigma'"),
        ("y ~ 0", {"noise_scale": 1}, "nothing to estimate"),
        ("g ~ x", {}, "g holds text"),
        ("g ~ x", {"family": "ordinal"}, "order is unknown"),
        ("y ~ x", {"family": "logistic"}, "y is 3 at row 1"),
        ("I(y / 2) ~ x", {"family": "poisson"}, "is 0.5 at row 0"),
        ("I(y - 1) ~ x", {"family": "gamma"}, "needs positive"),
        ("y ~ x", {"family": "logistic", "trials": "x"}, "y is 3 at row 1"),
        ("y ~ x", {"trials": 9}, "trials was given"),
        ("y ~ x", {"family": "normal"}, "family is 'normal'"),
        ("y ~ x", {"priors": {"z": None}}, "key 'z'"),
        ("y ~ (x | g)", {"priors": {"cor(Intercept,x|g)": None}}, "LKJ"),
        ("y ~ x", {"priors": {"x": stats.logistic()}}, "scipy.stats.logistic"),
        ("y ~ x", {"priors": {"x": stats.norm}}, "frozen"),
        ("y ~ x", {"priors": {"x": stats.norm(0, -1)}}, r"scale of priors\['x'\] is -1"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    data = D.assign(one="a", sigma=D.x, day=pd.date_range("2020-01-01", periods=4))
    with pytest.raises(ValueError, match=message):
        fp.Regression(formula, data, **options)


def test_formulaic_is_imported_on_use_and_named_if_absent():
    script = """
import sys, fastprox
assert not {"formulaic", "pandas", "scipy"} & set(sys.modules)
sys.modules["formulaic"] = None
fastprox.Regression("y ~ 1", {"y": [1, 2]})"""
    assert ".[formula]" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


def test_an_additive_formula_needs_no_slow_import():
    script = """
import sys, fastprox
table = {"y": [1, 2, 4, 3, 7] * 6, "x": list(range(30)), "f": list("ab") * 15, "g": [0, 1, 2] * 10}
fastprox.Regression("y ~ x + f + (1 | g)", table)._pilot_fit
assert not {"formulaic", "scipy.sparse"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)
