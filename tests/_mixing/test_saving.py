"""Saved, pickled and interrupted results."""

import copy
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from specimens import regression

import fastprox as fp
from fastprox._mixing.paths.bound import PathBound
from fastprox._storage import archive

RELEASED = Path(__file__).parents[1] / "format1"
NORMAL = fp.Gaussian([0, 0], [1, 2])


def halving(y, step_size, rng):
    return y / 2 + rng.normal(size=y.shape) / 2**0.5


CURVES = {
    "gaussian": lambda: fp.mixing(NORMAL, fp.Langevin(), start=fp.Gaussian([3, 1], [[1, 0.5], [0.5, 1]])),
    "lmc": lambda: fp.mixing(NORMAL, fp.LMC(0.01), start=[3, 1]),
    "radial": lambda: fp.mixing(fp.Radial(9, np.inf), fp.Proximal(0.01), start=None),
    "product": lambda: fp.mixing(fp.Product("logistic", 2), fp.Proximal(1.0), start=[3, 3]),
    "posterior": lambda: fp.mixing(regression("logistic"), fp.Proximal(), start=[3, 3], chains=256, rng=0),
    "oracle": lambda: fp.mixing(fp.Gaussian([0]), fp.Proximal(1, oracle=halving), start=[3], chains=64, steps=9, rng=0),
    "draws": lambda: fp.diagnostics.mixing_from_draws(np.ones((32, 3, 2)), NORMAL.exact_draws(32, rng=0)),
}


def assert_same(loaded, curve):
    for name in ("times", "lower", "upper", "estimate"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(curve, name), strict=True)
    for eps in (0.25, 0.1):
        assert repr([loaded.mixing_time(eps), loaded.window(eps)]) == repr([curve.mixing_time(eps), curve.window(eps)])
    # The first line names the sampler, and a function of the user's is not saved.
    assert loaded.summary().partition("\n")[2] == curve.summary().partition("\n")[2]


@pytest.mark.parametrize("name", CURVES)
def test_a_saved_curve_answers_as_before(name, tmp_path):
    curve = CURVES[name]()
    curve.save(tmp_path / "curve.npz")
    loaded = fp.load(tmp_path / "curve.npz")
    assert_same(loaded, curve)
    assert_same(pickle.loads(pickle.dumps(curve)), curve)
    low, high = loaded.mixing_time(3e-5)
    if name == "product":  # its laws are not saved, and this level is beyond its times
        assert low <= curve.mixing_time(3e-5).low < high
    else:
        assert (low, high) == curve.mixing_time(3e-5)
    with pytest.raises(ValueError, match="read-only"):
        loaded.lower[0] = 0


def test_a_saved_family_answers_as_before(tmp_path):
    def problem(dim):
        return fp.Product("logistic", dim), fp.Proximal(0.5), np.ones(dim)

    family = fp.cutoff(problem, [2, 8], eps=0.3, steps=1)  # the mixing times lie beyond the curves
    family.save(tmp_path / "family.npz")
    loaded = fp.load(tmp_path / "family.npz")
    assert (loaded.sizes, loaded.windows, loaded.summary()) == (family.sizes, family.windows, family.summary())


@pytest.mark.parametrize("name", ["gaussian", "posterior"])
def test_a_file_with_a_wrong_field_is_refused_or_still_works(name, tmp_path):
    path = tmp_path / "curve.npz"
    CURVES[name]().save(path)
    header, arrays = archive.read(path)
    places = [(key,) for key in header["curve"]]
    places += [(key, inner) for key, value in header["curve"].items() if isinstance(value, dict) for inner in value]
    changes = [(place, value, None) for place in places for value in (None, "x", -1, [1])]
    refused = 0
    for place, value, array in [*changes, *((None, None, array) for array in arrays)]:
        wrong = copy.deepcopy(header)
        if place is not None:
            (wrong["curve"] if len(place) == 1 else wrong["curve"][place[0]])[place[-1]] = value
        archive.write(path, wrong, arrays | ({array: arrays[array][:1]} if array else {}))
        try:
            loaded = fp.load(path)
        except fp.ArchiveError:
            refused += 1
        else:
            assert loaded.summary()
    assert refused > 0.8 * len(changes)


def test_a_file_holds_no_data_of_the_target(tmp_path):
    CURVES["posterior"]().save(tmp_path / "curve.npz")
    with zipfile.ZipFile(tmp_path / "curve.npz") as file:
        names = json.loads(file.read("header.json"))["arrays"]
    assert sorted(names) == ["curve/estimate", "curve/lower", "curve/times", "curve/upper"]


def test_pickles_of_the_first_release_open(tmp_path):
    """The expected values are those that the release printed. The files have protocols 4, 5 and 2."""
    exact, band, family = (fp.load(RELEASED / f"{name}.pickle") for name in ("mixing_exact", "mixing_band", "cutoff"))
    assert (exact.mixing_time(0.25), exact.mixing_time(1e-6)) == ((8, 8), (63, 63))
    assert exact.sampler == fp.Proximal(0.5, oracle="direct")
    assert (band.mixing_time(), band.window(), band.certified) == ((5, 9), (2, 8), True)
    assert band.poincare.high == 4.000118282647474 and "band's middle" in band.summary()
    assert (family.sizes, family.mixing_times, family.windows) == ((2, 4), ((2, 2), (3, 3)), ((1, 1), (2, 2)))
    band.save(tmp_path / "band.npz")
    assert_same(fp.load(tmp_path / "band.npz"), band)


def test_nothing_in_a_pickle_is_executed(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    whole = (RELEASED / "mixing_band.pickle").read_bytes()
    for content in (pickle.dumps(Touches()), pickle.dumps([1, 2]), whole[: len(whole) // 2]):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(fp.ArchiveError, match="is a pickle, but not"):
            fp.load(tmp_path / "file")
    assert not (tmp_path / "touched").exists()


def interrupting(calls):
    """A statistic that stands for Ctrl-C. Its first five calls are on the reference, and then one is made a step."""
    remaining = iter(range(calls))

    def statistic(x):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return x[:, 0]

    return {"statistics": {"first": statistic}}


@pytest.mark.parametrize("sampler", [fp.Proximal(0.2), fp.LMC(0.1)], ids=repr)
@pytest.mark.parametrize("calls", [0, 15])
def test_an_interrupt_keeps_the_steps_that_were_examined(sampler, calls, tmp_path):
    """False alarm 1e-4."""
    with pytest.raises(KeyboardInterrupt) as stop:
        fp.mixing(NORMAL, sampler, start=[4, 4], chains=512, confidence=0.9999, rng=0, **interrupting(calls))
    curve = stop.value.result
    tv = fp.distances(NORMAL, sampler, start=[4, 4], times=curve.times).tv
    assert len(curve.times) == (10 if calls else 1) and np.all((curve.lower <= tv) & (tv <= curve.upper))
    assert not calls or curve.lower[-1] > tv[-1] / 2
    assert "stopped" in curve.summary()
    curve.save(tmp_path / "part.npz")


def test_an_interrupt_of_the_paths_keeps_the_pairs_and_the_paths_so_far(monkeypatch):
    def interrupted(*arguments, limits=PathBound.limits):
        yield from (limit for limit, _ in zip(limits(*arguments), range(12), strict=False))
        raise KeyboardInterrupt

    options = {"start": None, "method": "coupling", "chains": 512, "rng": 0}
    whole = fp.mixing(NORMAL, fp.Proximal(0.05), **options)
    monkeypatch.setattr(PathBound, "limits", interrupted)
    with pytest.raises(KeyboardInterrupt) as stop:
        fp.mixing(NORMAL, fp.Proximal(0.05), **options)
    part = stop.value.result
    assert np.array_equal(part.lower, whole.lower) and np.array_equal(part.upper[:12], whole.upper[:12])
    assert np.all(part.upper >= whole.upper) and part.upper[-1] < 0.1


@pytest.mark.parametrize("finished", [0, 2])
def test_an_interrupted_family_keeps_its_finished_sizes(finished, tmp_path):
    def problem(dim):
        options = interrupting(8) if dim > finished else {}
        return {"target": fp.Gaussian(np.zeros(dim)), "sampler": fp.Proximal(0.2), "start": np.ones(dim), **options}

    with pytest.raises(KeyboardInterrupt) as stop:
        fp.cutoff(problem, [1, 2, 3, 4], chains=64)
    stop.value.result.save(tmp_path / "part.npz")
    loaded = fp.load(tmp_path / "part.npz")
    assert loaded.sizes == (1, 2)[:finished] and loaded.summary()
