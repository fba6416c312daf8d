"""What a formula may compute, what that gives, and what it may not."""

import builtins
import datetime
import decimal
import json
import time

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastprox as fp

RNG = np.random.default_rng(0)
D = pd.DataFrame(
    {
        "y": RNG.normal(size=40),
        "x": RNG.uniform(1, 5, 40),
        "z": RNG.normal(size=40),
        "k": RNG.integers(1, 30, 40),
        "p": RNG.integers(2, 5, 40) * 1_000_000,
        "a": RNG.random(40) < 0.5,
        "b": RNG.random(40) < 0.5,
        "u": RNG.integers(0, 2, 40),
        "g": RNG.choice(list("abc"), 40),
        "h": RNG.choice(["u", "v"], 40),
    }
)
F = D.drop(columns=["g", "h"]).astype(float)
DAYS = pd.Series(pd.to_datetime("2020-01-01") + pd.to_timedelta(np.arange(40) % 3 * 200, "D"))
ZONED = DAYS.dt.tz_localize("Asia/Tokyo")
TIMES = {
    "datetime64": DAYS,
    "days": DAYS.to_numpy().astype("datetime64[D]"),
    "zoned": ZONED,
    "date objects": list(DAYS.dt.date),
    "datetime objects": [day.to_pydatetime() for day in ZONED],
    "polars": pl.Series(list(DAYS.dt.date)),
    "polars zoned": pl.from_pandas(ZONED),
    "arrow": pa.array(list(DAYS.dt.date)),
    "arrow zoned": pa.array(ZONED),
    "periods": DAYS.dt.to_period("M"),
    "durations": DAYS - DAYS[0],
    "timedelta objects": [datetime.timedelta(hours=at % 3) for at in range(40)],
    "times of day": [datetime.time(at % 3) for at in range(40)],
}


def built(terms, data=D):
    return fp.Regression(f"y ~ {terms}", data, noise_scale=1)


def design(model, new=None):
    """As a user sees it: the linear predictor for each coefficient alone."""
    return model.predict(np.eye(model.dim), new, link=True).T


def assert_rows_stand_alone(model, data=D):
    np.testing.assert_allclose(design(model, data.iloc[[7, 3]]), design(model)[[7, 3]], atol=1e-12)


@pytest.mark.parametrize(
    "terms",
    [
        *("x * z * k", "g + x:z + h", "0 + x + g + h", "C(a) + C(p) + C(k / 10 // 1)", "C(u, levels=[1, 0.0])"),
        *("x * g", "0 + g:h", "g / x", "x %in% g", "x + -1", "x - 0", "[x + z]:g", "2:x + z", "{x + z}:g"),
        *("(x + g + z + h)**3", "(x:g + z + h)^2 - z:h", "g * h * x - g", "(x + g) / (z + h)", "Q('x'):C(u)"),
        *("C(g, contr.sum):x", "0 + C(g, Sum)", "C(g, contr.treatment('b'))", "C(g, Treatment(reference='c'))"),
        *("C(g, levels=['c', 'b', 'a'])", "C(u, levels=range(3))", "C(g, contr.poly(scores=[1, 2, 5]))"),
        *("C(g, {'l': [1, 0, -1], 'q': [1, -2, 1]})", "C(g, np.eye(3)[:, 1:])", "C(g, spans_intercept=False)"),
        *("C(k // 10)", "C(k % 3)", "C(np.round(x))", "C(x > 2)", "C(np.digitize(x, [2, 3]))", "a * b"),
        *("poly(x, 2):g", "poly(x, 3, raw=True)", "bs(x, df=5):h", "bs(x, df=5, include_intercept=True)"),
        *("bs(x, knots=np.quantile(x, [0.3, 0.6]))", "scale(x, center=x.median())", "I(center(x)**2)"),
        *("cr(x, df=4, constraints='center')", "standardize(log(x))", "I((x > 2) & ~(z < 0) | (g == 'a'))"),
        *("np.where(a, x, 0)", "np.clip(x, 2, None)", "np.maximum(x, z)", "np.sin(2 * np.pi * x)", "abs(z)"),
        *("np.select([a, b], [x, z], default=0)", "np.isin(g, ['a', 'b'])", "np.interp(x, [1, 3, 5], [0, 1, 0])"),
        *("np.polyval([1, 2, 3], x)", "np.mean([x, z], axis=0)", "np.c_[x, z]", "I(x.clip(2, 3))", "g.isin(['a'])"),
    ],
)
def test_columns_and_names_are_formulaics(terms):
    model, expected = built(terms), formulaic.model_matrix(terms, D, context={})
    assert model.names == tuple(expected.columns)
    np.testing.assert_allclose(design(model), expected.to_numpy(float), atol=1e-12)
    assert_rows_stand_alone(model)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(p**3)", F.p**3),
        ("I(p * p * p * k)", F.p**3 * F.k),
        ("np.power(p, 3)", F.p**3),
        ("np.square(np.square(p))", F.p**4),
        ("p:I(p + 1):I(p + 2)", F.p * (F.p + 1) * (F.p + 2)),
        ("poly(p, 3, raw=True)", F.p**3),
        ("np.prod([p, p, p], axis=0)", F.p**3),
        ("np.polyval([1, 0, 0, 0], p)", F.p**3),
        ("I(np.c_[p, k] @ [10**18, 1])", 1e18 * F.p + F.k),
        ("np.sum(np.c_[a, b], axis=1)", F.a + F.b),
        ("I(10**30 * u)", 1e30 * F.u),
        ("I(k**-1)", 1 / F.k),
        ("np.reciprocal(k)", 1 / F.k),
        ("I(a + b)", F.a + F.b),
        ("np.add(a, b)", F.a + F.b),
        ("I(a - b)", F.a - F.b),
        ("I(-a)", -F.a),
        ("I((x > 2) + (x > 3))", 1.0 * (F.x > 2) + (F.x > 3)),
        ("np.exp(a)", np.exp(F.a)),
        ("I(~u)", 1 - F.u),
        ("I(u | a)", np.maximum(F.u, F.a)),
        ("I(k.astype(np.int8) * 100)", 100 * F.k),
        ("I(unsigned - 40)", F.k - 40),
        ("exp10(z)", 10**F.z),
    ],
)
def test_arithmetic_is_that_of_floats(term, expected):
    data = D.assign(unsigned=D.k.astype("uint64"))
    np.testing.assert_allclose(design(built(f"0 + {term}", data), data)[:, -1], expected, rtol=1e-14)


def test_outcomes_offsets_and_varying_terms_compute_on_floats_too():
    model = fp.Regression("I(a + b) ~ 0 + offset(p**3) + (0 + I(p**3) | h)", D, noise_scale=1)
    np.testing.assert_array_equal(model.observed, F.a + F.b)
    np.testing.assert_allclose(model.predict([1, 1, 1]), 2 * F.p**3, rtol=1e-14)


def test_levels_and_long_ids_keep_their_type():
    data = D.assign(id=2**62 + D.u, hash=(2**63 + D.u.astype("uint64")))
    assert built("C(id)", data).names[1] == f"C(id)[T.{2**62 + 1}]"
    assert built("C(id % 10) + C(hash % 10)", data).names[1:] == ("C(id % 10)[T.5]", "C(hash % 10)[T.9]")
    for ids in ([10**20 + at % 2 for at in range(40)], [decimal.Decimal(10**18 + at % 2) for at in range(40)]):
        assert built("(1 | id)", D.assign(id=ids)).names[-1] == f"Intercept|id[{ids[1]}]"
        np.testing.assert_allclose(design(built("0 + log(id)", D.assign(id=ids))), np.log(float(ids[0])))
    assert built("(1 | id)", data).names[-1] == f"Intercept|id[{2**62 + 1}]"


@pytest.mark.parametrize(
    "terms", ["cr(x, df=5)", "cc(x, df=5)", "0 + cr(x, df=5)", "h * cr(x, df=4)", "0 + h + cs(x, 4)"]
)
def test_a_cubic_spline_spans_its_curves_without_repeating_the_intercept(terms):
    model, whole = built(terms), formulaic.model_matrix(terms, D, context={}).to_numpy()
    rank = np.linalg.matrix_rank
    assert model.dim == rank(design(model)) == rank(whole) == rank(np.hstack([design(model), whole]))
    assert_rows_stand_alone(model)


@pytest.mark.parametrize("name", ["yield", "class", "lambda", "in", "Leaf.Area", "µg", "np", "C", "log", "_column_1"])
def test_any_column_can_be_named_in_a_call(name):
    data = D.assign(**{name: D.k})
    for spelling in (name, f"`{name}`"):
        model = built(f"np.log({spelling} + x) + C({spelling} > 9) + offset(exp(-{spelling}))", data)
        assert model.names[1:] == (f"np.log({spelling} + x)", f"C({spelling} > 9)[T.True]")
        np.testing.assert_allclose(model.predict([0, 1, 1]), np.log(F.k + F.x) + (F.k > 9) + np.exp(-F.k))
        np.testing.assert_allclose(fp.Regression(f"log({spelling}) ~ x", data).observed, np.log(F.k))


def test_a_dot_leaves_out_what_the_model_reads_elsewhere():
    data = D[["y", "x", "z", "k", "p", "g", "h"]]
    model = fp.Regression("y ~ .**2 + offset(log(k)) + (1 | g:h)", data, weights="p", noise_scale=1)
    assert model.names[:5] == ("Intercept", "x", "z", "x:z", "sd(Intercept|g:h)")
    assert built(". - k - p - h - g + (1 | g)", data).names[:4] == ("Intercept", "x", "z", "sd(Intercept|g)")
    assert built("(. - z):h", D[["y", "x", "z", "h"]]).names == ("Intercept", "h[T.v]", "x:h[u]", "x:h[v]")
    numbered = pd.DataFrame(F[["x", "z", "k"]].to_numpy()).assign(y=D.y)
    assert built(".", numbered).names == ("Intercept", "0", "1", "2")


@pytest.mark.parametrize(
    "term",
    [
        *("I(x > x.median())", "I(x > np.median(x))", "C(x > x.quantile(0.9))", "I(x / max(x))", "np.sort(x)"),
        *("center(x - x.min())", "I(x - x[0])", "np.isin(k, u)", "x.shift(1).fillna(0)", "np.arange(40)"),
        *(
            "I(x * np.arange(40))",
            "offset(1 * (x == x.max()))",
            "(0 + I(x > x.mean()) | g)",
            "g.astype('category').cat.codes",
        ),
    ],
)
def test_a_term_that_reads_other_rows_is_refused_whatever_the_new_ones_are(term):
    model = built(f"z + {term}")
    for new in (D, D[:1]):
        with pytest.raises(ValueError, match="depends on other rows"):
            model.predict(np.ones(model.dim), new)


@pytest.mark.parametrize("kind", TIMES)
def test_dates_are_levels_or_groups_but_never_numbers(kind):
    data = {"y": D.y.to_numpy(), "x": D.x.to_numpy(), "day": TIMES[kind]}
    used = ("day", "x:day", "scale(day)", "poly(day, 2)", "log(day)", "I(day * 2)", "offset(day)", "(day | x)")
    for formula in (*(f"y ~ {terms}" for terms in (*used, "day.astype(int)")), "day ~ x"):
        with pytest.raises(ValueError, match=r"^column 'day' holds dates or durations.*write C\(day\) for levels.$"):
            fp.Regression(formula, data)
    assert len(fp.Regression("C(day) ~ x", data, family="categorical").levels) == 3
    with pytest.raises(ValueError, match="column 'day' holds dates"):
        fp.Regression("y ~ x", data, weights="day")
    new = {"day": TIMES[kind][1:3]}
    np.testing.assert_array_equal(built("0 + C(day)", data).predict([1, 2, 3], new), [2, 3])
    np.testing.assert_array_equal(built("0 + (1 | day)", data).predict([1, 1, 2, 3], new), [2, 3])


@pytest.mark.parametrize("kind", list(TIMES)[:9])
def test_parts_of_dates_are_numbers_in_their_own_time_zone(kind):
    data = {"y": D.y.to_numpy(), "day": TIMES[kind]}
    model = built("0 + day.dt.year + I(day > '2020-03-01')", data)
    np.testing.assert_array_equal(design(model)[:3], [[2020, 0], [2020, 1], [2021, 1]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(x^2)", r"write \*\* for a power"),
        ("y ~ I(k^2)", r"write \*\* for a power"),
        ("y ~ x + x**2", r"write I\(x\*\*2\)"),
        ("y ~ z:log(x)^3", r"write I\(log\(x\)\*\*3\)"),
        ("y ~ (x^2 | g)", r"write I\(x\*\*2\)"),
        ("y ~ x*x", r"write I\(x\*x\)"),
        ("y ~ x:z:x", r"write I\(x \* z \* x\)"),
        ("y ~ x/2", r"I\(x/2\)"),
        ("y ~ x > 2", r"write I\(x > 2\)"),
        ("k | p ~ x", "pass trials="),
        ("u | k ~ x", "pass trials="),
        ("k | trials(p) ~ x", "pass trials="),
        ("cbind(u, k) ~ x", "pass trials="),
        ("k + u ~ x", r"two outcomes.*I\(k \+ u\)"),
        ("log(k) + log(p) ~ x", "two outcomes"),
        ("Surv(k, u) ~ x", "pass censored="),
        ("y ~ I(k & u)", "no condition"),
        ("y ~ I(k > 2 & u)", "no condition"),
        ("y ~ I(x > 2 & z < 1)", r"\(x > 0\) & \(z < 1\)"),
        ("y ~ I(a and b)", "& for and"),
        ("y ~ I(!a)", "~ for not"),
        ("y ~ I(g in ['a'])", r"g\.isin"),
        ("y ~ factor(g)", r"write C\(g\)"),
        ("y ~ as.factor(g)", r"write C\(g\)"),
        ("y ~ (1 | factor(g))", "must be a column"),
        ("y ~ ifelse(a, 1, 0)", r"np\.where"),
        ("y ~ ns(x, 3)", r"cr\(x, df=5\)"),
        ("y ~ poly(x, 2, raw=TRUE)", "write True"),
        ("y ~ log(x, 10)", r"log10\(x\)"),
        ("y ~ sin(pi * x)", r"write np\.pi"),
        ("y ~ mine(x)", "functions; compute the term, and make it a column"),
        ("y ~ log(Leaf.Area)", "no column 'Leaf.Area'"),
        ("y ~ . - idd", "no column 'idd'"),
        ("y ~ log(g)", "computes with text"),
        ("y ~ poly(x, 0)", "gives no column"),
        ("y ~ C(poly(x, 2))", "one plain column"),
        ("y ~ poly(u, 2)", "only 2 distinct values"),
        ("y ~ C(g, levels=['a', 'b'])", "is 'c' in data"),
        ("y ~ C(g, contr.treatment('q'))", "contrasts do not suit"),
        ("y ~ C(np.where(a, '__other', 'some'))", "rename it"),
    ],
)
def test_an_error_says_what_to_write(formula, message):
    with pytest.raises(ValueError, match=message):
        fp.Regression(formula, D)


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [("a | b", D.a | D.b), ("(x > 2) | (z > 0)", (D.x > 2) | (D.z > 0)), ("k / p", D.k / D.p), ("k + 1", D.k + 1)],
)
def test_an_outcome_may_be_a_condition_or_plain_arithmetic(outcome, expected):
    np.testing.assert_array_equal(fp.Regression(f"{outcome} ~ 1", D).observed, expected)


def test_an_outcome_takes_its_order_from_c():
    assert fp.Regression("C(g, levels=['c', 'a', 'b']) ~ x", D, family="ordinal").levels == ("c", "a", "b")


@pytest.mark.parametrize(
    "place", ["y ~ I({})", "I({}) ~ x", "y ~ offset({})", "y ~ ({} | g)", "y ~ C(g, {})", "y ~ (1 | {})"]
)
@pytest.mark.parametrize(
    "call",
    [
        *("np.save('out', x)", "x.to_csv('out')", "open('out', 'w')", "np.loadtxt('out')", "__import__('math')"),
        *("abs(x.__class__)", "np.lib.stride_tricks.as_strided(x)", "abs(np.log.__name__)", "getattr(x, 'abs')()"),
        *("x.apply(abs)", "x.map(abs)", "x.agg('sum')", "np.vectorize(abs)(x)", "abs([v for v in x])"),
        *("np.add(x, z, x)", "np.log(x, out=x)", "np.round(x, 0, x)", "x.clip(2, 3, inplace=True)"),
        *("scale(x, _state={})", "np.asarray(x, dtype='O')", "x.astype('O')", "abs(f'{x}')", "abs(*[x])"),
    ],
)
def test_only_listed_functions_are_called(place, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = D.copy()
    with pytest.raises(ValueError, match="formula"):
        fp.Regression(place.format(call), data)
    assert not list(tmp_path.iterdir()) and data.equals(D)


def test_no_part_of_a_formula_is_run_as_python(monkeypatch):
    formula = "log(x) ~ scale(z) + C(g, contr.sum) + offset(k / 10) + (I(z**2) | h)"
    fp.Regression(formula, D)  # imports may use eval
    monkeypatch.setattr(builtins, "eval", None)
    model = fp.Regression(formula, D)
    assert model.log_likelihood(np.full(model.dim, 0.5), D[:2]).shape == (2,)


def test_what_terms_learn_is_plain_data():
    terms = built(
        "scale(x) + bs(z, knots=np.quantile(z, [0.5])) + poly(k, 2) + cr(x, df=3) + C(g, Treatment('b'))"
    )._specification.sides.terms[0]
    learned = [(factor.templates, factor.learned) for factor in terms.factors.values()]
    assert len(json.dumps([terms.levels, learned], default=np.ndarray.tolist)) < 2000


@pytest.mark.parametrize(
    "terms",
    [
        *("I(x * 9**9**9**9)", "I(g * 10**10)", "I(np.where(a, None, k)**(10**10))", "I(x + len([0] * 10**10))"),
        *("I(x + np.arange(1e11).sum())", "I(x + np.ones((10**5, 10**5)).sum())", "I(x + np.tile(x, 10**10).sum())"),
        *(
            "poly(x, 10**9, raw=True)",
            "bs(x, df=10**9)",
            "bs(x, degree=10**6)",
            "cr(x, knots=np.linspace(2, 3, 10**5))",
        ),
        *("C(k, levels=range(10**6))", "C(x):C(z):C(k):C(y)", "g.str.contains('(a*)*b')"),
        "*".join(f"I(x + {at})" for at in range(40)),
        "*".join(f"I(x + {at})" for at in range(13, 0, -1)),
        ":".join(f"C(x > {at})" for at in range(14)),
        "(" * 300 + "x" + ")" * 300,
        "I(" + "-" * 5000 + "x)",
        "I(" + " + ".join(["x"] * 5000) + ")",
    ],
    ids=lambda terms: terms[:40],
)
def test_a_term_that_would_take_very_long_is_refused_at_once(terms):
    start = time.process_time()
    with pytest.raises(ValueError, match=r"formula|finite|levels"):
        built(terms)
    assert time.process_time() - start < 5


def test_a_power_costs_no_more_than_the_terms_that_it_makes():
    assert built("(x + z + k + u)**1000000").names == built("(x + z + k + u)**4").names
