"""A regression's fit predicts after it has been saved, from a file that holds no rows and no code."""

import copy
import datetime
import decimal
import enum
import fractions
import json
import pickle
import subprocess
import sys
import uuid
import zoneinfo
from contextlib import suppress
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
from released import formula_models
from scipy import stats

import fastprox as fp
from fastprox._storage import archive
from fastprox.regression.formula.encoding import decoded, encoded
from fastprox.regression.formula.saving import signed

pytestmark = pytest.mark.filterwarnings("ignore::fastprox.ConvergenceWarning")
FILES = Path(__file__).parents[1] / "format1"
ROWS = 97  # a prime, so that no array has this length by chance


def table(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    at = np.arange(rows)
    x = rng.uniform(1, 3, rows)
    data = {"x": x, "z": rng.normal(size=rows), "y": x + rng.normal(size=rows), "t": rng.uniform(1, 2, rows)}
    data |= {"g": np.array(list("abc"))[at % 3], "h": at % 5, "flag": at % 2 == 0, "n": 4 + at % 4}
    data |= {"count": rng.poisson(2, rows).clip(max=4), "label": np.array(["no", "yes"])[rng.integers(2, size=rows)]}
    data["grade"] = pd.Categorical.from_codes(rng.integers(3, size=rows), ["low", "mid", "high"], ordered=True)
    return pd.DataFrame(data)


DATA = table()
NEW = DATA.iloc[[5, 40, 12, 3, 66, 31]].assign(z=np.linspace(-1, 1, 6))


def sampled(model, **options):
    return fp.sample(model, chains=8, draws=8, rng=0, **options)


def reloaded(fit, folder, **options):
    fit.save(folder / "fit.npz")
    return fp.load(folder / "fit.npz", **options)


def assert_predict_alike(fit, other, new=NEW, kinds=("link", "mean"), **options):
    for kind in kinds:
        wanted = fit.predict(new, kind=kind, **options)
        found = other.predict(new, kind=kind, **options)
        assert found.names == wanted.names
        assert np.array_equal(np.asarray(found), np.asarray(wanted))


def edited(path, change, signs=True):
    """The file after a change to its header. With a new digest, the change reaches the checks behind that."""
    header, arrays = archive.read(path)
    change(header)
    if signs and "model" in header:
        header["model"] = signed(header["model"])
    archive.write(path.with_name("edited.npz"), header, arrays)
    return path.with_name("edited.npz")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ 0 + 2:x + g:z + flag + offset(log(t))",
        "y ~ C(g, contr.sum) + C(h, contr.helmert) + C(grade, contr.poly) + C(n, contr.diff)",
        "y ~ C(g, contr.treatment('b'), levels=['c', 'b', 'a']) + C(h, contr.SAS) + C(n, Treatment(n.max()))",
        "y ~ C(g, [[1], [0], [-1]]) + C(grade, {'up': [-1, 0, 1]}) + C(label, levels=label.unique())",
        "y ~ C(g, contr.custom(np.array([[1, 0], [0, 1], [-1, -1]]))) + C(h, levels=np.unique(h))",
        "y ~ poly(x, 3) + poly(z, 2, raw=True) + scale(t) + center(n) + standardize(h)",
        "y ~ bs(x, df=5) + cr(z, df=3, constraints='center') + cc(t, df=3)",
        "y ~ bs(x, knots=np.quantile(x, [0.3, 0.7])) + scale(z, center=z.median(), scale=2) + scale(np.c_[t, n])",
        "y ~ I(grade > 'low') + grade.cat.codes:x + g.isin(['a']) + C(np.digitize(x, [2]))",
        "y ~ s(x, k=6) + s(scale(z), by=g, k=4)",
        "y ~ s(x, by=flag, k=3) + (1 | h)",
        "y ~ x + (scale(x) | g) + (1 + z || h) + (1 | g:flag)",
        "y ~ (1 | g/h) + (0 + label | n)",
        "y ~ . - count - n",
    ],
)
def test_every_kind_of_term_predicts_the_same_bits_after_loading(formula, tmp_path):
    fit = sampled(fp.Regression(formula, DATA))
    loaded = reloaded(fit, tmp_path)
    assert_predict_alike(fit, loaded, kinds=("mean", "outcome"))
    assert_predict_alike(fit, loaded, kinds=("mean",), groups="average")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("label ~ x + (1 | g)", {"family": "bernoulli"}),
        ("count ~ x", {"family": "probit", "trials": "n", "weights": DATA.t.to_numpy()}),
        ("count ~ x", {"family": "cloglog", "trials": np.int64(7)}),
        ("y ~ x", {"noise_scale": "t"}),
        ("y ~ x", {"noise_scale": 0.5, "censored": "flag"}),
        ("grade ~ x + g", {"family": "ordinal"}),
        ("grade ~ x + (1 | g)", {"family": "categorical"}),
        ("h ~ x", {"family": "categorical"}),
        ("t ~ x", {"family": "weibull", "censored": DATA.flag.to_numpy()}),
        ("count ~ x", {"family": "hurdle_poisson", "parameters": {"zero": "~ scale(z)"}}),
        ("y ~ x + (1 | h)", {"parameters": {"sigma": "~ s(z, k=3) + offset(log(t)) + (1 | g)"}}),
    ],
)
def test_every_kind_of_family_predicts_the_same_bits_after_loading(formula, options, tmp_path):
    fit = sampled(fp.Regression(formula, DATA, **options))
    assert_predict_alike(fit, reloaded(fit, tmp_path), kinds=("link", "mean", "outcome"))


DAYS = pd.date_range("2024-03-30", periods=3)
LEVELS = {
    "text": ["é", "a:b", " ", '"\\'],
    "huge": [2**70, 2**70 + 1, -(2**90)],
    "unsigned": np.array([2**63 + 1, 2**63 + 2, 3], np.uint64),
    "floats": [0.1, 1 / 3, 2.0, 1e300],
    "booleans": [True, False],
    "dates": list(DAYS.date),
    "nanoseconds": DAYS + pd.Timedelta(1, "ns"),
    "seconds": np.array(["1500-01-01", "2000-01-01", "2999-01-01"], "M8[s]"),
    "zone": DAYS.tz_localize("Europe/Paris"),
    "far zone": pd.to_datetime(["1850-07-01", "2024-07-01", "2090-07-01"]).tz_localize("Europe/Paris"),
    "other zone": DAYS.tz_localize(dateutil.tz.tzoffset("JST", 9 * 3600)),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
    "durations": pd.to_timedelta([1, 2, 10**15]),
    "times": [datetime.time(8), datetime.time(9, 30, 0, 5)],
    "periods": pd.period_range("2024Q1", periods=3, freq="Q-MAR"),
    "intervals": pd.cut([0.5, 1.5, 9], [0, 1, 2, np.inf]),
    "date intervals": pd.cut(DAYS, 2),
    "tuples": [("a", 1), ("a", 2), ("b", 1)],
    "decimals": pd.Categorical([decimal.Decimal("0.10"), decimal.Decimal("2.5")]),
    "bytes": [b"a", b"\xff\x00b"],
    "ids": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "ordered": pd.Categorical(["z", "a"], ["z", "unused", "a"], ordered=True),
    "mixed": pd.Categorical([1, "a", 2.5]),
}


@pytest.mark.parametrize("kind", LEVELS)
def test_every_kind_of_level_predicts_the_same_bits_after_loading(kind, tmp_path):
    values = pd.Series(LEVELS[kind])
    data = DATA.assign(level=values.iloc[np.arange(ROWS) // 3 % len(values)].array)
    fit = sampled(fp.Regression("y ~ C(level) + (1 | level:g)", data))
    new = data[:12].assign(g=["a", "b", "unseen"] * 4)
    loaded = reloaded(fit, tmp_path)
    assert_predict_alike(fit, loaded, new, kinds=("mean",))
    assert np.array_equal(loaded.contrast("level", new), fit.contrast("level", new))


@pytest.mark.parametrize(
    "value",
    [
        [None, True, -0.0, 10**5000 > 0, 1 + 2j, fractions.Fraction(1, 3), frozenset([1]), {1: (2, [b"3"])}],
        [np.float32(0.1), np.uint64(2**64 - 1), np.bool_(True), np.str_("a"), np.datetime64("2020-01-01")],
        [np.array(0.1), np.eye(2, dtype=int), np.array([1, "a", (1, 2)], object), np.array([3], "m8[D]")],
        datetime.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
        pd.Timestamp("1850-07-01 01:02:03.000000005").tz_localize(zoneinfo.ZoneInfo("America/New_York")),
        datetime.timedelta(-3, 4, 5),
    ],
)
def test_a_value_comes_back_from_json_in_its_own_type(value):
    assert repr(decoded(json.loads(json.dumps(encoded(value))))) == repr(value)


@pytest.mark.parametrize(
    ("names", "formula"),
    [
        ({"z": "log(x)"}, "y ~ ."),
        ({"z": "x + t"}, "y ~ `x + t` + I(x+t)"),
        ({"z": "x.max", "t": "class", "g": "a:b"}, "y ~ exp(x.max) + log(class) + (1 | `a:b`)"),
        ({"z": "2", "t": "a`b", "g": "a/b"}, "y ~ ."),
        ({"z": "np.pi", "t": "größe (m)"}, "y ~ I(np.pi * np.e) + scale(Q('größe (m)'))"),
    ],
)
def test_no_name_makes_the_saved_formula_read_differently(names, formula, tmp_path):
    data = DATA[["y", "x", "z", "t", "g"]].rename(columns=names)
    fit = sampled(fp.Regression(formula, data))
    assert_predict_alike(fit, reloaded(fit, tmp_path), data[:5].assign(**{"I(x + t)": 1, "np.e": 2}))


@pytest.fixture(scope="module")
def model():
    return fp.Regression("y ~ C(g, contr.sum) + bs(x, df=4) + s(z, by=flag, k=3) + (scale(t) | h)", DATA)


@pytest.fixture(scope="module")
def fit(model):
    return sampled(model)


def test_a_fit_predicts_however_it_lost_its_target(model, fit, tmp_path):
    loaded = reloaded(fit, tmp_path)
    assert_predict_alike(fit, loaded)
    copies = [reloaded(loaded, tmp_path), copy.deepcopy(fit), pickle.loads(pickle.dumps(fit))]
    copies += [pickle.loads(pickle.dumps(loaded)), reloaded(copies[-1], tmp_path)]
    sampled(model, checkpoint=tmp_path / "job.npz")
    for other in [*copies, fp.load(tmp_path / "job.npz")]:
        assert_predict_alike(fit, other)
    longer = fp.resume(model, loaded, draws=4)
    assert_predict_alike(longer, reloaded(longer, tmp_path))


def test_contrasts_and_slopes_are_the_same_after_loading(fit, tmp_path):
    loaded = reloaded(fit, tmp_path)
    assert np.array_equal(loaded.contrast("g", NEW, by="flag"), fit.contrast("g", NEW, by="flag"))
    assert np.array_equal(loaded.slope("z", NEW, groups=False), fit.slope("z", NEW, groups=False))


def test_the_fit_of_a_composite_predicts_after_loading(tmp_path):
    fit = sampled(fp.Composite(fp.Regression("label ~ x + g", DATA, family="logistic"), lower={"x": 0}))
    assert_predict_alike(fit, reloaded(fit, tmp_path))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ scale(x) + g + offset(z) + (1 | h)",
        "y ~ x.rank() + I(z - z.mean())",
        "y ~ scale(x, center=z)",
        "y ~ scale(x, center=z.tolist())",
        "y ~ scale(x, scale=np.sort(t))",
        "y ~ x + secret.str.startswith('patient 1')",
    ],
)
def test_the_file_holds_no_row(formula, tmp_path):
    data = DATA.assign(secret=[f"patient {at}!" for at in range(ROWS)], unused=0)
    sampled(fp.Regression(formula, data, weights=data.t.to_numpy())).save(tmp_path / "fit.npz")
    header, arrays = archive.read(tmp_path / "fit.npz")
    text = json.dumps(header)
    assert "unsaved" not in text and "unused" not in text and "!" not in text
    for value in data[["x", "y", "z", "t"]].to_numpy().ravel().tolist():
        assert f"{value!r:.12}" not in text
    assert not any(ROWS in array.shape or np.isin(data[["x", "y", "z", "t"]], array).any() for array in arrays.values())


def test_a_term_that_reads_other_rows_is_refused_after_loading_too(tmp_path):
    fit = sampled(fp.Regression("y ~ x + (0 + scale(x, center=z.tolist()) | g)", DATA))
    loaded = reloaded(fit, tmp_path)
    assert_predict_alike(fit, loaded, groups=False)
    for each in (fit, loaded):
        with pytest.raises(ValueError, match="depends on other rows"):
            each.predict(DATA)


@pytest.mark.parametrize("call", ["predict()", "contrast('g')", "slope('z')", "loo()", "kfold()", "plot_predictive()"])
def test_calls_that_need_the_rows_say_so(call, fit, tmp_path):
    with pytest.raises(ValueError, match=r"needs the fitted rows.*resume\(model, fit\)"):
        eval(f"loaded.{call}", {"loaded": reloaded(fit, tmp_path)})


def test_resuming_a_finished_fit_gives_it_its_rows_again(model, fit, tmp_path):
    assert_predict_alike(fit, fp.resume(model, reloaded(fit, tmp_path)), None)


def test_a_level_that_no_file_can_hold_does_not_cost_the_draws(tmp_path):
    arm = enum.Enum("Arm", "A B")
    data = DATA.assign(arm=pd.Categorical.from_codes(np.arange(ROWS) % 2, list(arm)))
    model = fp.Regression("y ~ arm", data)
    fit = sampled(model)
    loaded = reloaded(fit, tmp_path)
    assert np.array_equal(loaded.draws, fit.draws)
    with pytest.raises(ValueError, match=r"could not be saved, since a level .* Arm.*resume\(model, fit\)"):
        loaded.predict(data)
    assert_predict_alike(fit, fp.resume(model, loaded), data)


def test_a_file_without_a_formula_opens_and_says_how_to_predict(model, fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    older = fp.load(edited(tmp_path / "fit.npz", lambda header: header.pop("model")))
    for each in (older, fp.load(FILES / "predicts_scaled.npz")):
        with pytest.raises(ValueError, match=r"holds no formula.*model\.predict\(fit"):
            each.predict(NEW)
    assert_predict_alike(fit, reloaded(fp.resume(model, older), tmp_path))


@pytest.mark.parametrize("name", ["terms", "groups", "labels", "family"])
def test_a_file_with_a_formula_predicts_what_it_did_when_it_was_written(name):
    _, new, family = formula_models()[name]
    predicted = np.asarray(fp.load(FILES / f"formula_{name}.npz", family=family).predict(new))
    wanted = json.loads((FILES / "formula_predictions.json").read_text())[name]
    np.testing.assert_allclose(predicted.mean(axis=(0, 1)), np.ravel(wanted), rtol=1e-10)


def test_loading_needs_neither_pandas_nor_formulaic(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    script = (
        "import sys; sys.modules.update(pandas=None, formulaic=None); import fastprox as fp;"
        "fit = fp.load(sys.argv[1]); fit.summary(); fit.save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit.npz"], check=True)
    assert_predict_alike(fit, fp.load(tmp_path / "fit.npz"))


# A user's own family.


def laplace(**changes):
    parts = {
        "log_probability": lambda y, eta, scale: -np.sqrt(1e-2 + (y - eta) ** 2) / scale - np.log(2 * scale),
        "parameters": {"scale": stats.expon(0, 10)},
        "mean": lambda eta, scale: eta,
        "draw": lambda rng, eta, scale: rng.laplace(eta, scale),
    }
    return fp.Family(**parts | changes)


@pytest.fixture(scope="module", params=[None, {"scale": "~ z"}])
def own_fit(request):
    priors = {"coefficients": stats.norm(0, 3)}
    return sampled(fp.Regression("y ~ x", DATA, family=laplace(), priors=priors, parameters=request.param))


def test_a_users_family_is_passed_again(own_fit, tmp_path):
    loaded = reloaded(own_fit, tmp_path, family=laplace(log_cdf=lambda y, eta, scale: y))
    assert_predict_alike(own_fit, loaded, kinds=("link", "mean", "outcome"))
    again = reloaded(pickle.loads(pickle.dumps(loaded)), tmp_path, family=laplace())
    assert_predict_alike(own_fit, again)


def draw_by_rejection(rng, eta, scale):
    while ((y := rng.laplace(eta, scale)) < 1e6).any():
        pass
    return y


@pytest.mark.parametrize("draw", [draw_by_rejection, lambda rng, eta, scale: np.random.default_rng().laplace(eta)])
def test_a_draw_that_never_ends_or_ignores_its_generator_is_no_obstacle(draw, tmp_path):
    family = laplace(draw=draw)
    fit = sampled(fp.Regression("y ~ x", DATA, family=family, priors={"coefficients": stats.norm(0, 3)}))
    assert_predict_alike(fit, reloaded(fit, tmp_path, family=family))


def test_without_its_family_a_fit_gives_only_links(own_fit, tmp_path):
    loaded = reloaded(own_fit, tmp_path)
    assert_predict_alike(own_fit, loaded, kinds=("link",))
    for kind in ("mean", "outcome"):
        with pytest.raises(ValueError, match=r"your own Family\(<lambda>.*load\(path, family=\.\.\.\)"):
            loaded.predict(NEW, kind=kind)


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        (laplace(log_probability=lambda y, eta, scale: -abs(y - eta) / scale), "log_probability gives other values"),
        (laplace(mean=lambda eta, scale: eta + scale), "mean gives other values"),
        (laplace(mean=lambda eta, scale: 1 / 0), "mean gives other values"),
        (laplace(draw=lambda rng, eta, scale: rng.normal(eta, scale)), "draw gives other values"),
        (laplace(mean=None), "has no mean"),
        (laplace(parameters={"scale": stats.uniform(0, 10)}), "range"),
        (fp.Family(lambda y, eta: -((y - eta) ** 2)), r"parameters are \[\], not \['scale'\]"),
    ],
)
def test_another_family_is_refused(own_fit, family, reason, tmp_path):
    with pytest.raises(ValueError, match=f"family is not the .*{reason}") as caught:
        reloaded(own_fit, tmp_path, family=family)
    assert not isinstance(caught.value, fp.ArchiveError)


def test_a_family_is_refused_for_a_file_that_needs_none(fit, tmp_path):
    with pytest.raises(ValueError, match="built-in family 'gaussian', so it needs none"):
        reloaded(fit, tmp_path, family=laplace())
    with pytest.raises(TypeError, match="family is 'gaussian'"):
        reloaded(fit, tmp_path, family="gaussian")
    for name in ("run.npz", "fit.npz", "mixing_exact.pickle"):
        with pytest.raises(ValueError, match="holds no formula, so it needs none"):
            fp.load(FILES / name, family=laplace())


# Damaged files.


def places(value, path=()):
    """The path to each field. Of a list, only the first two entries are visited."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


def test_a_damaged_field_gives_a_value_error_or_a_whole_prediction(fit, tmp_path):
    loaded = reloaded(fit, tmp_path)
    source = loaded._state.source
    whole = source.saved_description
    shape = np.shape(fit.predict(NEW))
    wrongs = [..., None, -1, 10**12, "x", [], {}, [[7]], np.nan, True]
    refused = 0
    for number, (*path, key) in enumerate(places(whole)):
        for wrong in (wrongs[number % len(wrongs)], wrongs[number % 3]):
            source.saved_description = owner = copy.deepcopy(whole)
            for step in path:
                owner = owner[step]
            owner.pop(key) if wrong is ... else owner.__setitem__(key, wrong)
            source.saved_description = signed(source.saved_description)
            refused += 1
            with suppress(ValueError):
                assert np.shape(type(loaded)(loaded._state).predict(NEW)) == shape
                refused -= 1
    assert refused > number


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model["formulas"][0]["levels"]["C(g, contr.sum)"].reverse(),
        lambda model: model["formulas"][0]["terms"].reverse(),
        lambda model: model["groups"][0]["values"][0].reverse(),
        lambda model: model["groups"][0]["parts"][0]["factors"][0]["learned"].clear(),
        lambda model: model["groups"][0]["parts"][0]["factors"][0]["learned"]["state of scale(t)"]["dict"].pop(),
        lambda model: model["groups"][0]["parts"][0]["names"].extend(map(str, range(10**5))),
        lambda model: model.update(family="student"),
    ],
)
def test_an_edit_that_would_change_what_a_coefficient_means_is_refused(change, fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match="a file that save wrote"):
        fp.load(edited(tmp_path / "fit.npz", lambda header: change(header["model"]))).predict(NEW)


def test_a_number_that_was_edited_by_hand_is_refused(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")

    def change(header):
        header["model"]["smooths"][0]["knots"][1] -= 0.1

    loaded = fp.load(edited(tmp_path / "fit.npz", change, signs=False))
    assert np.array_equal(loaded.draws, fit.draws)
    with pytest.raises(fp.ArchiveError, match="changed after it was saved"):
        loaded.predict(NEW)


def test_code_in_a_file_is_not_run(tmp_path):
    sampled(fp.Regression("y ~ log(x)", DATA)).save(tmp_path / "fit.npz")
    code = f"np.savetxt({str(tmp_path / 'made')!r}, x)"

    def change(header):
        header.update(json.loads(json.dumps(header).replace("log(x)", code)))

    with pytest.raises(ValueError, match="not among a formula's functions"):
        fp.load(edited(tmp_path / "fit.npz", change)).predict(NEW)
    assert not (tmp_path / "made").exists()
