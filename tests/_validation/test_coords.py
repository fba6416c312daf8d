"""The values along an axis reach ArviZ with their type, from memory and from a file."""

import datetime
import pickle
import zoneinfo
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from outcomes import reloaded

import fastprox as fp
from fastprox._storage import archive
from fastprox._validation.variables import Axis, Variable

DAYS = pd.date_range("2020-03-28", periods=3)
PARIS = DAYS.tz_localize("Europe/Paris")
KEPT = {
    "integers": [30, 1, 2**53 + 1],
    "small integers": np.array([3, 1, 2], np.uint8),
    "floats": [0.1, 1e300, np.nan],
    "single floats": np.array([0.1, 0.2, 0.3], np.float32),
    "booleans": [True, False, True],
    "text": ["1", "2020-01-01", "nan"],
    "repeated text": ["a", "a#2", "a"],
    "repeated integers": [7, 7, 7],
    "nanoseconds": DAYS + pd.Timedelta(1, "ns"),
    "missing date": pd.DatetimeIndex(["2020-01-01", None, "2020-01-01"]),
    "named zone": PARIS,
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3))),
    "durations": pd.to_timedelta([1, 2, 36], "h"),
}
CONVERTED = {
    "dates": (list(DAYS.date), DAYS),
    "NumPy's days": (DAYS.values.astype("datetime64[D]"), DAYS),
    "Python's times": (PARIS.tz_convert(zoneinfo.ZoneInfo("Europe/Paris")).to_pydatetime(), PARIS),
    "mixed": ([1, "1", None], ["1", "1", "None"]),
}
CASES = {name: (values, values) for name, values in KEPT.items()} | CONVERTED


def fit_along(values):
    variables = tuple(Variable(name, start, (Axis.of("at", values),)) for name, start in (("a", 0), ("b", 3)))
    names = tuple(name for variable in variables for name in variable.names)
    state = fp.sample(fp.Gaussian(np.zeros(6)), ess=100, rng=0)._state
    return fp.Fit(replace(state, names=names, variables=variables))


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_coords_keep_their_type(given, expected, tmp_path):
    fit, expected = fit_along(given), pd.Index(expected)
    for each in (fit, reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        posterior = each.to_arviz()["posterior"]
        assert posterior["a"].dims == posterior["b"].dims == ("chain", "draw", "at")
        found = posterior.indexes["at"]
        assert found.dtype.kind == expected.dtype.kind
        assert list(map(str, found)) == list(map(str, expected))
        assert len(set(each.names)) == 6


@pytest.mark.parametrize("damage", [{"dtype": "object"}, {"values": ["1"]}, {"values": ["x"] * 3}, {"zone": 1.5}])
def test_damaged_coords_are_refused(damage, tmp_path):
    fit_along([0.1, 0.2, 0.3]).save(path := tmp_path / "fit.npz")
    header, arrays = archive.read(path)
    header["variables"][0]["axes"][0]["coords"] |= damage
    archive.write(path, header, arrays)
    with pytest.raises(fp.ArchiveError):
        fp.load(path)
