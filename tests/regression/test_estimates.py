"""Predictions, contrasts and slopes, each against the same thing done by hand. False alarms are as in `laws`."""

import pickle
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from laws import assert_means, assert_standard_normal
from numpy.testing import assert_allclose, assert_array_equal
from regressions import fitted, model_of, table
from scipy import special, stats

import fastprox as fp
from fastprox.regression import population, prediction
from fastprox.regression._sums import add_products, place, set_product
from fastprox.regression.families.catalogue import family_of
from fastprox.regression.population import _normal_mean, population_mean

DATA = table(120, 10).assign(arm=lambda t: np.array(["placebo", "low", "high"])[t.h], ward=lambda t: t.g % 4)
# A fine grid of a standard normal, which has nothing in common with the rule under test.
GRID = np.linspace(-12, 12, 1201)
MASS = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def small(model):
    return fitted(model, ess=400)


@pytest.fixture(scope="module")
def model():
    return model_of("logistic", "arm * x + dose + (x | g) + (1 | room)", DATA)


@pytest.fixture(scope="module")
def fit(model):
    return small(model)


@pytest.mark.checked
@pytest.mark.parametrize("draws", [1, 3, 8, 70, 139])
def test_sparse_products_add_up_at_every_width(draws):
    rng = np.random.default_rng(0)
    out, x = rng.normal(size=(5, draws)), rng.normal(size=(7, draws))
    rows, columns, values = rng.integers(5, size=40), rng.integers(7, size=40), rng.normal(size=40)
    expected = out.copy()
    np.add.at(expected, rows, values[:, None] * x[columns])
    add_products(out, x, rows, columns, values)
    assert_allclose(out, expected, atol=1e-13)
    placed = np.empty((draws, 40))
    place(placed.T, x, np.arange(40), columns)
    assert_array_equal(placed.T, x[columns])
    with pytest.raises(IndexError):
        add_products(out, x, rows, columns + 1, values)


@pytest.mark.checked
@pytest.mark.parametrize("draws", [1, 9, 16, 139])
@pytest.mark.parametrize(("rows", "dim"), [(1, 1), (5, 0), (48, 7), (101, 30)])
def test_dense_products_match_numpy_in_any_layout(rows, dim, draws):
    rng = np.random.default_rng(0)
    wider, x = rng.normal(size=(rows, dim + 2)), rng.normal(size=(dim, draws))
    for design in (wider[:, 2:], np.asfortranarray(wider)[::-1, :dim]):
        out = np.full((rows, draws), np.nan)
        set_product(out, design, x)
        assert_allclose(out, design @ x, atol=1e-13)


@pytest.mark.checked
def test_rows_are_placed_across_gaps_and_levels():
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=(7, 21)), np.delete(np.arange(60), [3, 20, 21])
    columns = rng.integers(7, size=len(rows))
    for levels in (1, 3):
        table, expected = np.zeros((2, 21, 60, levels))
        place(table.T[-1], x, rows, columns)
        expected[:, rows, -1] = x[columns].T
        assert_array_equal(table, expected)


def test_a_fit_predicts_as_its_model_does(model, fit):
    new = DATA.head(9).assign(g=range(5, 14))
    assert_array_equal(fit.predict(), model.predict(fit))
    assert_array_equal(fit.predict(new, rng=3), model.predict(fit, new, rng=3))
    assert_array_equal(fit.predict(new, kind="outcome", rng=3), model.simulate(fit, new, rng=3))
    assert_allclose(fit.predict(kind="link", groups=False), model.predict(fit, link=True, groups=False), atol=1e-12)


def test_only_the_listed_groupings_count_or_need_columns(fit):
    new = DATA[["arm", "x", "dose", "room"]]
    effects = np.asarray(fit.predict(new, kind="link", groups=["room"])) - fit.predict(new, kind="link", groups=[])
    assert_allclose(effects, fit["Intercept|room"][..., DATA.room], atol=1e-12)


@pytest.mark.parametrize("groups", ["g", ["ward"], None, 1, "all", [1], {"g": 1}])
def test_any_other_groups_is_refused(fit, groups):
    with pytest.raises(ValueError, match="groups"):
        fit.predict(groups=groups)


@pytest.mark.parametrize("kind", ["mean", "link"])
def test_averages_are_weighted_within_the_levels_of_any_fitted_column(fit, kind):
    rows = np.asarray(fit.predict(kind=kind))
    found = fit.predict(kind=kind, by=["ward", "arm"], weights="w")
    cells = DATA.groupby(["ward", "arm"]).indices
    assert found.names == tuple(f"ward={ward}, arm={arm}" for ward, arm in cells)
    assert list(found.labels.itertuples(index=False)) == list(cells)
    expected = [np.average(rows[..., at], -1, DATA.w[at]) for at in cells.values()]
    assert_allclose(found, np.stack(expected, -1), atol=1e-12)
    assert_allclose(fit.predict(kind=kind, weights=DATA.w)["average"], np.average(rows, -1, DATA.w), atol=1e-12)


def test_equal_rows_and_other_tables_and_threads_change_nothing(fit):
    repeated = DATA.loc[DATA.index.repeat(DATA.w)].drop(columns="success")
    expected = fit.predict(by="ward", weights="w", threads=1)
    assert_allclose(fit.predict(pl.DataFrame(repeated.to_dict("list")), by="ward"), expected, atol=1e-12)
    assert_array_equal(fit.predict(by="ward", weights="w", threads=2), expected)
    assert len(set(fit.predict(repeated).names)) == len(repeated)


def test_the_fitted_table_is_a_copy_whose_unread_objects_need_not_pickle():
    data = {name: DATA[name].to_numpy(copy=True) for name in ("y", "x", "ward")}
    model = fp.Regression("y ~ x", data | {"note": [(each for each in ()) for _ in DATA.x]})
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fit = fitted(model, executor=pool, ess=400)
    before = fit.predict(by="ward")
    data["x"] += 1
    data["ward"] *= 0
    assert_array_equal(fit.predict(by="ward"), before)
    assert_array_equal(small(pickle.loads(pickle.dumps(model))).predict(by="ward"), before)


@pytest.mark.parametrize("convert", [pl.DataFrame, pd.DataFrame, lambda columns: pl.DataFrame(columns).to_arrow()])
def test_a_pickled_model_keeps_the_plain_columns_of_any_table(convert):
    columns = DATA.to_dict("list") | {"nested": [[1] * each for each in DATA.w]}
    model = pickle.loads(pickle.dumps(fp.Regression("y ~ x", convert(columns))))
    assert small(model).predict(by="arm").names == ("arm=high", "arm=low", "arm=placebo")


def test_averages_hold_no_array_of_draws_by_rows(fit):
    new = DATA.sample(20_000, replace=True, random_state=0).assign(x=np.linspace(-1, 1, 20_000))
    tracemalloc.start()
    fit.predict(new, by="ward")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * fit.draws[..., 0].size * len(new) / 5


def test_a_contrast_compares_averages_with_the_first_level(model, fit):
    means = {arm: model.predict(fit, DATA.assign(arm=arm)) for arm in ("high", "low", "placebo")}
    found = fit.contrast("arm")
    assert found.names == ("arm=low - high", "arm=placebo - high")
    assert_allclose(found[1], (means["placebo"] - means["high"]).mean(-1), atol=1e-12)
    first, later = (means[arm][..., DATA.ward == 2].mean(-1) for arm in ("placebo", "high"))
    options = {"values": ["placebo", "high"], "by": "ward"}
    assert_allclose(fit.contrast("arm", comparison="ratio", **options)["arm=high / placebo, ward=2"], later / first)
    odds = np.exp(special.logit(later) - special.logit(first))
    assert_allclose(fit.contrast("arm", comparison="odds_ratio", **options)[2], odds)


def test_a_contrast_takes_its_levels_from_the_fit_and_not_from_new_rows(model, fit):
    new = {"arm": "low", "x": [0.5], "g": 99, "room": 0}
    expected = np.subtract(*(model.predict(fit, new | {"dose": dose}) for dose in (1, 0)))
    assert_allclose(fit.contrast("dose", new), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("term", "column", "name"),
    [
        ("C(h)", "h", "h=1 - 0"),
        ("C(arm, levels=['placebo', 'low', 'high'])", "arm", "arm=low - placebo"),
        ("I(arm == 'low')", "arm", "arm=low - high"),
        ("flag", "flag", "flag=True - False"),
        ("C(day)", "day", "day=2020-01-02 00:00:00 - 2020-01-01 00:00:00"),
        ("ordered", "ordered", "ordered=low - placebo"),
        ("dose + I(x - x.mean())", "dose", "dose=1 - 0"),
        ("(1 | h)", "h", "h=1 - 0"),
    ],
)
def test_levels_of_every_kind_are_contrasted_in_the_models_order(term, column, name):
    ordered = pd.Categorical(DATA.arm, ["placebo", "low", "high", "absent"], ordered=True)
    data = DATA.assign(flag=DATA.dose == 1, day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.h, "D"))
    found = small(fp.Regression(f"y ~ {term}", data.assign(ordered=ordered))).contrast(column)
    assert found.names[0] == name
    assert found[0].std() > 0


def test_what_has_no_contrast_or_slope_is_refused(fit):
    for call, message in [
        (lambda: fit.contrast("x"), "values="),
        (lambda: fit.contrast("ward"), "no predictor"),
        (lambda: fit.contrast("success"), "no predictor"),
        (lambda: fit.contrast("g", groups="average"), "groups=True"),
        (lambda: fit.contrast("arm", values=["low", "none"]), "'none'"),
        (lambda: fit.contrast("arm", values="low"), "two or more"),
        (lambda: fit.contrast("x", values=["a", "b"]), "holds text"),
        (lambda: fit.contrast("x", values=[0, np.nan]), "neither missing"),
        (lambda: fit.contrast("x", values=[0, np.inf]), "neither missing"),
        (lambda: fit.contrast("arm", values=["low", 3]), "'arm' set to 3"),
        (lambda: fit.contrast("arm", comparison="lift"), "comparison"),
        (lambda: fit.slope("arm"), "use contrast"),
        (lambda: fit.predict(by="nowhere"), "no column"),
        (lambda: fit.predict(weights=-DATA.w), "non-negative"),
        (lambda: fit.predict(by="dose", weights="dose"), "dose=0"),
        (lambda: fit.predict(kind="median"), "kind"),
        (lambda: fit.predict(draws=0), "draws"),
        (lambda: small(model_of("poisson", "dose")).contrast("dose", comparison="odds_ratio"), "no chance"),
        (lambda: small(model_of("gaussian", "h + I(h >= 1)")).slope("h"), "jumps"),
        (lambda: small(model_of("gaussian", "sqrt(h)")).slope("h"), "steep"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_weight_of_two_is_a_repeated_row_in_averages_too():
    model = model_of("poisson", "dose + x", DATA, weights="w")
    fit = small(model)
    repeated = DATA.loc[DATA.index.repeat(DATA.w)].drop(columns="w")
    assert_allclose(fit.contrast("dose"), fit.contrast("dose", repeated))
    assert_allclose(fit.contrast("dose"), fit.contrast("dose", DATA))
    assert_allclose(fit.slope("x", weights=1), fit.slope("x", DATA.drop(columns="w")))


def test_a_slope_follows_every_term_that_reads_the_column(model, fit):
    chance = model.predict(fit)
    by_arm = np.stack([0 * fit["x"], fit["arm[T.low]:x"], fit["arm[T.placebo]:x"]], -1)[..., 2 - DATA.h]
    rows = chance * (1 - chance) * (fit["x"][..., None] + by_arm + fit["x|g"][..., DATA.g])
    assert_allclose(fit.slope("x")[0], rows.mean(-1), atol=1e-8)
    assert_allclose(fit.slope("x", by="dose")["slope=x, dose=1"], rows[..., DATA.dose == 1].mean(-1), atol=1e-8)


def test_a_slope_holds_on_any_scale_and_at_the_ends_of_a_spline():
    data = DATA.assign(tiny=np.geomspace(1e-6, 1e5, len(DATA)), year=2000 + DATA.h, near=DATA.x * DATA.dose + 1e-17)
    fit = small(fp.Regression("y ~ log(tiny) + year + I(year**2) + near + offset(age / 50)", data))
    expected = fit["log(tiny)"] * np.mean(1 / data.tiny)
    assert_allclose(fit.slope("tiny")[0], expected, atol=1e-4 * expected.std())
    assert_allclose(fit.slope("year")[0], fit["year"] + 2 * fit["I(year ** 2)"] * data.year.mean(), atol=1e-3)
    assert_allclose(fit.slope("near")[0], fit["near"], atol=1e-8)
    assert_allclose(fit.slope("age"), 1 / 50, rtol=1e-6)
    cubic = small(fp.Regression("y ~ x + I(x**3) + I(np.maximum(x, 0)**2)", DATA))
    assert_allclose(cubic.slope("x", {"x": 0})[0], cubic["x"], atol=1e-6)
    # The mean slope over an even grid is nearly that of the chord.
    grid = {"x": np.linspace(DATA.x.min(), DATA.x.max(), 401), "dose": 1}
    trapezoid = np.r_[0.5, np.ones(399), 0.5]
    for term in ("bs(x, df=5)", "s(x)", "s(x, by=dose)"):
        fit = small(fp.Regression(f"y ~ {term}", DATA))
        curve = fit.predict(grid)
        assert_allclose(fit.slope("x", grid, weights=trapezoid)[0], (curve[-1] - curve[0]) / np.ptp(DATA.x), atol=1e-3)


@pytest.mark.parametrize(
    ("family", "peer"), [("logistic", smf.logit), ("probit", smf.probit), ("poisson", smf.poisson)]
)
def test_marginal_effects_are_those_of_statsmodels(family, peer):
    """Its formulas are exact at any coefficients, so they are given each of a few draws."""
    data = DATA.astype({"success": int})
    fit = small(model_of(family, "x + dose", data))
    theirs = peer("count ~ x + dose" if family == "poisson" else "success ~ x + dose", data).fit(disp=0)
    ours = np.stack([fit.slope("x")[0], fit.contrast("dose")[0]], -1)
    for at in range(3):
        theirs._results.params[:] = fit.draws[0, at]
        assert_allclose(ours[0, at], theirs.get_margeff(dummy=True).margeff, rtol=1e-7)


def population_variance(fit, x):
    a, b, cor = (fit[name][..., None] for name in ("sd(Intercept|g)", "sd(x|g)", "cor(Intercept,x|g)"))
    return a**2 + 2 * cor * a * b * x + (b * x) ** 2 + fit["sd(Intercept|room)"][..., None] ** 2


def test_the_population_mean_integrates_over_all_groupings(fit):
    new = DATA[["arm", "x", "dose"]].head(4).assign(x=[-30, -1, 0, 2])

    def by_hand(rows):
        eta = np.asarray(fit.predict(rows, kind="link", groups=False))[:1, :50]
        sd = np.sqrt(population_variance(fit, rows.x.to_numpy()))[:1, :50]
        z = np.linspace(-9, 9, 20_001)
        return special.expit(eta[..., None] + sd[..., None] * z) @ stats.norm.pdf(z) * (z[1] - z[0])

    assert_allclose(np.asarray(fit.predict(new, groups="average"))[:1, :50], by_hand(new), atol=1e-6)
    difference = by_hand(new.assign(dose=1)) - by_hand(new.assign(dose=0))
    assert_allclose(fit.contrast("dose", new, groups="average")[0][:1, :50], difference.mean(-1), atol=1e-6)
    assert abs(fit.contrast("dose", new, groups=False)[0][:1, :50] - difference.mean(-1)).max() > 0.01
    slope = (by_hand(new.assign(x=new.x + 1e-4)) - by_hand(new.assign(x=new.x - 1e-4))) / 2e-4
    assert_allclose(fit.slope("x", new, groups="average")[0][:1, :50], slope.mean(-1), atol=1e-5)


def test_new_outcomes_of_the_population_have_its_mean_and_its_spread(fit):
    new = {"arm": "low", "x": np.full(400, 2.0), "dose": 1}
    outcomes = np.asarray(fit.predict(new, kind="outcome", groups="average"))
    assert_means((outcomes - fit.predict(new, groups="average")).ravel(), 0)
    with pytest.raises(AssertionError):
        assert_means((outcomes - fit.predict(new, groups=False)).ravel(), 0)
    gaussian = small(model_of("gaussian", "1 + (1 | g)"))
    y = np.asarray(gaussian.predict({"row": range(5)}, kind="outcome", groups="average"))
    sd = np.hypot(gaussian["sigma"], gaussian["sd(Intercept|g)"])
    assert_standard_normal(((y - gaussian["Intercept"][..., None]) / sd[..., None]).reshape(-1, 5))


@pytest.mark.checked
@pytest.mark.parametrize(
    ("family", "outcome", "mean"),
    [
        ("gaussian", "y", lambda eta, fit: eta),
        ("poisson", "count", lambda eta, fit: np.exp(eta)),
        ("cloglog", "success", lambda eta, fit: -np.expm1(-np.exp(eta))),
        ("probit", "success", lambda eta, fit: special.ndtr(eta)),
        ("lognormal", "size", lambda eta, fit: np.exp(eta + fit["sigma"][..., None] ** 2 / 2)),
        ("ordinal", "grade", lambda eta, fit: special.expit(fit["cutpoint[0]"][..., None] - eta)),
    ],
)
def test_each_kind_of_mean_is_averaged_over_the_population(family, outcome, mean):
    fit = small(fp.Regression(f"{outcome} ~ x + (1 | g)", DATA, family=family))
    eta = fit.predict({"x": 1}, kind="link", groups=False)[0][..., None] + fit["sd(Intercept|g)"][..., None] * GRID
    # Among many rows the mean is interpolated, unless they lie too far apart for that.
    for others in ([], np.linspace(-4, 4, 300), np.linspace(-300, 300, 300)):
        found = fit.predict({"x": [1, *others]}, groups="average")[0]
        assert_allclose(found, mean(eta, fit) @ MASS, rtol=1e-6, atol=1e-12)


def test_effects_in_a_further_formula_are_averaged_over_too():
    data = DATA.assign(count=DATA["count"] * (DATA.x + DATA.g / 5 > 0.5))
    options = {"family": "zero_inflated_poisson", "parameters": {"zero": "~ x + (1 | g)"}}
    fit = small(fp.Regression("count ~ 1 + (1 | g)", data, **options))
    logit = (fit["zero~Intercept"] + fit["zero~x"])[..., None] + fit["sd(zero~Intercept|g)"][..., None] * GRID
    expected = special.expit(-logit) @ MASS * np.exp(fit["Intercept"] + fit["sd(Intercept|g)"] ** 2 / 2)
    assert_allclose(fit.predict({"x": 1}, groups="average")[0], expected, rtol=1e-6)


def test_labels_have_an_item_for_each_chance():
    model = fp.Regression(
        "arm ~ dose + (1 | g)", DATA.assign(arm=np.where(DATA.g < 3, "low", DATA.arm)), family="categorical"
    )
    fit = small(model)
    assert fit.predict(DATA.tail(1)).names == ("119, arm=high", "119, arm=low", "119, arm=placebo")
    assert fit.predict(DATA.tail(1), kind="link").names == ("119, arm=low", "119, arm=placebo")
    assert_array_equal(fit.predict(), model.predict(fit).reshape(*fit.draws.shape[:2], -1))
    assert_allclose(np.sum(fit.contrast("dose"), axis=-1), 0, atol=1e-12)
    shares = np.asarray(fit.predict(kind="outcome", by="dose")) - fit.predict(by="dose")
    assert_means(shares.reshape(-1, 6), 0)
    z = GRID[::10]
    mass = np.outer(MASS[::10], MASS[::10]) / MASS[::10].sum() ** 2
    low, placebo = (
        np.exp(fit[f"Intercept[{level}]"][0, :, None] + fit[f"sd(Intercept[{level}]|g)"][0, :, None] * z)
        for level in ("low", "placebo")
    )
    errors = fit.predict({"dose": 0}, groups="average")[0][0] - np.sum(
        mass / (1 + low[..., None] + placebo[:, None]), (1, 2)
    )
    assert errors.std() < 0.002
    assert_means(errors, 0)


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_a_slope_of_labels_names_each_chance(family):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=60), "h": np.arange(60) % 2, "y": rng.integers(3, size=60)}
    fit = fp.sample(fp.Regression("y ~ x", data, family=family), ess=400, rng=0)
    assert fit.slope("x").summary().names == ("slope=x, y=0", "slope=x, y=1", "slope=x, y=2")
    low, high = (fit.predict(data | {"x": data["x"] + step}, by="h")["h=1, y=2"] for step in (-1e-4, 1e-4))
    assert_allclose(fit.slope("x", by="h")["slope=x, h=1, y=2"], (high - low) / 2e-4, atol=1e-6)


def test_a_rows_averaged_chances_do_not_depend_on_the_other_rows():
    fit = small(fp.Regression("arm ~ x + (1 | g)", DATA, family="categorical"))
    alone = fit.predict({"x": 0}, groups="average", draws=300)
    among = fit.predict({"x": np.linspace(0, 1, 120)}, groups="average", draws=300)
    assert_allclose(np.asarray(among)[..., :3], alone, atol=1e-12)


def test_a_family_without_a_mean_names_a_cure_that_the_fit_takes():
    family = fp.Family(lambda y, eta: y * eta - np.exp(eta))
    fit = small(fp.Regression("count ~ x", DATA, family=family, priors={"coefficients": stats.norm(0, 3)}))
    with pytest.raises(ValueError, match="kind='link'"):
        fit.predict()
    assert_allclose(fit.predict({"x": 0}, kind="link")[0], fit["Intercept"])


def test_fewer_draws_are_some_of_the_fits_own(fit):
    some = np.asarray(fit.predict(DATA.head(1), draws=37))
    assert some.shape == (1, 37, 1)
    assert len(np.unique(abs(some.reshape(-1, 1) - fit.predict(DATA.head(1))[0].ravel()).argmin(axis=1))) > 30


def test_estimates_print_as_text_and_say_if_their_fit_fell_short():
    data = DATA.assign(ward="<b>" + DATA.ward.astype(str))
    with pytest.warns(fp.ConvergenceWarning):
        found = fitted(model_of("gaussian", "x", data), draws=8).slope("x", by="ward")
    assert "has not converged" in str(found)
    assert "<b>" not in found._repr_html_()
    assert list(found.to_dataframe()) == list(found.summary().names) == list(found.names)
    assert not np.asarray(found).flags.writeable
    assert found.names[0] in found
    assert "x" not in found


@pytest.mark.parametrize("tail", [1e3, 1e6, 1e9])
def test_a_slope_holds_where_a_long_tail_sets_the_columns_sd(tail):
    """The far row is saturated, so it tells nothing of the coefficient, and the others bend within a tiny step."""
    data = DATA.assign(x=np.r_[tail, DATA.x[1:]], success=np.r_[1, DATA.success[1:]])
    fit = small(fp.Regression("success ~ x", data, family="logistic", priors={"coefficients": stats.norm(0, 3)}))
    chance = np.asarray(fit.predict())
    assert_allclose(fit.slope("x")[0], fit["x"] * (chance * (1 - chance)).mean(-1), rtol=1e-5)


def test_a_slope_holds_where_only_another_predictor_or_the_populations_sd_bends():
    data = DATA.assign(count=DATA["count"] * (DATA.x > -0.5))
    new = {"x": [-0.7, 0.3]}
    for model in (
        fp.Regression("count ~ 1", data, family="hurdle_poisson", parameters={"zero": "~ x"}),
        fp.Regression("success ~ 1 + (0 + x | g)", data, family="logistic"),
    ):
        fit = small(model)
        expected = fit.slope("x", new, groups="average")[0]
        model._columns["x"] = model._columns["x"]._replace(spread=1e5)
        assert_allclose(fit.slope("x", new, groups="average")[0], expected, atol=1e-4 * expected.std())


@pytest.mark.parametrize("unit", [1e-12, 1, 1e15])
def test_a_slope_holds_in_any_units_of_the_outcome(unit):
    fit = small(fp.Regression("y ~ x", DATA.assign(y=DATA.y * unit)))
    assert_allclose(fit.slope("x")[0], fit["x"], atol=1e-5 * fit["x"].std())


def test_numbers_that_also_name_groups_have_a_slope_without_those_groups(tmp_path):
    fit = small(fp.Regression("y ~ g + (1 | g) + (1 | room)", DATA))
    fit.save(tmp_path / "fit.npz")
    for each in (fit, fp.load(tmp_path / "fit.npz")):
        for groups in (False, "average", ["room"]):
            assert_allclose(each.slope("g", DATA, groups=groups)[0], fit["g"], atol=1e-8)
        assert len(each.contrast("g", DATA).names) == 9
        with pytest.raises(ValueError, match="groups='average'"):
            each.slope("g", DATA)
        with pytest.raises(ValueError, match="values="):
            each.contrast("g", DATA, groups=False)


def test_an_interpolated_mean_is_not_cut_at_one_unless_it_stays_below():
    family = model_of("poisson", "x")._model.family
    eta = np.tile(np.linspace(-3, 0.002, 200)[:, None] - 0.5, 96).T
    assert_allclose(population_mean(family, eta, np.ones((96, 1)), np.empty((96, 0)), 0), np.exp(eta + 0.5), rtol=1e-7)


@pytest.mark.parametrize("sds", [[200.0], [37.0, 200.0]])
def test_a_population_mean_that_overflows_is_infinite(sds):
    family = model_of("poisson", "x")._model.family
    with np.errstate(over="ignore", invalid="ignore"):
        found = population_mean(family, np.full((1, len(sds)), -700.0), np.array([sds]) * 1.5, np.empty((1, 0)), 0)
    assert found[0, -1] == np.inf


def test_chances_near_underflow_do_not_refine_the_rule_without_end():
    calls = []

    def chance(eta):
        calls.append(eta)
        return special.ndtr(eta)

    eta = np.linspace(-60, 0, 601)[None]
    found = _normal_mean(chance, eta, np.ones((1, 1)))
    assert_allclose(found, special.ndtr(eta / 2**0.5), rtol=1e-6, atol=1e-190)
    assert len(calls) < 1000


@pytest.mark.checked
@pytest.mark.parametrize(("family", "parameters"), [("logistic", 0), ("poisson", 0), ("lognormal", 1), ("ordinal", 2)])
@pytest.mark.parametrize("widest", [0.3, 2])
def test_a_mean_is_interpolated_over_rows_whose_spreads_differ(family, parameters, widest, monkeypatch):
    rng = np.random.default_rng(0)
    law = family_of(family, None)
    eta = rng.uniform(-2, 2, (1203, 16)).T
    spread = rng.uniform(0, widest, (1203, 16)).T
    parameters = np.sort(rng.uniform(0.5, 2, (16, parameters)))
    expected = _normal_mean(lambda each: law.mean(each, parameters), eta, spread)
    sizes = []
    monkeypatch.setattr(population, "_normal_mean", lambda *given: sizes.append(given[1].size) or _normal_mean(*given))
    assert_allclose(population_mean(law, eta, spread, parameters, 0), expected, rtol=1e-7)
    assert max(sizes) < eta.size / 2


@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson", "ordinal"])
@pytest.mark.parametrize(
    ("terms", "groups"),
    [
        ("z + s(x, k=4) + (1 | g)", True),
        ("z + x + (1 | g)", "average"),
        ("z * x", True),
        ("z + (x | g)", True),
        ("x + I(z - z.mean())", True),
        ("x + offset(x * z)", True),
    ],
)
def test_a_contrast_of_many_values_equals_their_predictions_one_by_one(family, terms, groups):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=150), "z": rng.normal(size=150), "g": np.arange(150) % 5, "h": np.arange(150) % 2}
    data["y"] = rng.integers(3 if family == "ordinal" else 2, size=150)
    fit = fp.sample(fp.Regression(f"y ~ {terms}", data, family=family), ess=400, rng=0)
    values = np.linspace(-3, 3, 140)
    options = {"by": "h", "groups": groups, "draws": 16}
    found = np.asarray(fit.contrast("x", values=values, **options)).reshape(16, 139, -1)
    scenarios = fit._scenarios("test", None, groups, 16, 0, 1)
    sums = scenarios.averaging("h", None)[0]
    means = [scenarios.means(scenarios.rows("x", np.full(150, x)), sums).reshape(16, -1) for x in values[[0, 60, 139]]]
    assert_allclose(found[:, [59, 138]], np.stack(means[1:], 1) - means[0][:, None], rtol=1e-6, atol=1e-7)


def test_a_contrast_of_many_levels_passes_over_the_rows_only_a_few_times(monkeypatch):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=600), "g": np.arange(600) % 300, "y": rng.normal(size=600) + np.arange(600) % 3}
    fit = fp.sample(fp.Regression("y ~ x + (1 | g)", data), ess=400, rng=0)
    rows = []
    predict = prediction.predict
    monkeypatch.setattr(prediction, "predict", lambda *given: rows.append(len(given[2])) or predict(*given))
    effects = fit["Intercept|g"]
    assert_allclose(fit.contrast("g"), effects[..., 1:] - effects[..., :1], atol=1e-12)
    assert sum(rows) < 10 * 600


def test_too_many_averages_are_refused_before_any_is_made(fit):
    new = {"arm": "low", "dose": 1, "cell": np.arange(10_000)}
    with pytest.raises(fp.TooLargeError, match="100000 values"):
        fit.contrast("x", new, values=np.arange(100_000), by="cell", groups=False)


def test_many_unseen_levels_take_few_draws_at_a_time(fit):
    new = {"arm": "low", "x": 1, "dose": 1, "room": 0, "g": np.arange(100, 10_100)}
    tracemalloc.start()
    fit.predict(new, weights=1, draws=96, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 10_000


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="the signal must reach the main thread")
def test_ctrl_c_does_not_wait_for_the_threads_to_pass_over_all_rows(fit, monkeypatch):
    new = {"arm": "low", "x": np.linspace(-1, 1, 400_000), "dose": 1}
    tile = prediction.Rows.tile
    reached = []

    def watched(rows, lanes, variances, first_draw):
        reached.append(rows.first)
        if first_draw == 0 and rows.first == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)  # so that the main thread wakes long before the last tile
        return tile(rows, lanes, variances, first_draw)

    monkeypatch.setattr(prediction.Rows, "tile", watched)
    with pytest.raises(KeyboardInterrupt):
        fit.predict(new, weights=1, groups="average", threads=2)
    assert max(reached) < 390_000
