import copy
import functools
import json
import math
import operator
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from outcomes import assert_same, reloaded
from specimens import TUNINGS, regression

import fastprox as fp
from fastprox._storage import archive as _archive

# Every release must open and resume these files. Never write them again.
FORMAT_1 = Path(__file__).parent / "format1"
MODEL = fp.GLM([[1, -1], [1, 0], [1, 1], [1, 2]], [0, 1, 0, 1], family="logistic", prior_scale=2, names=["a", "b"])
TARGET = fp.Composite(MODEL, lower=[-4, -np.inf])


def test_a_run_of_format_1_opens_whole():
    run = fp.load(FORMAT_1 / "run.npz")
    assert (run.steps, run.every, run.sampler) == (7, 3, fp.Proximal(0.4, oracle="metropolis"))
    assert run.positions.tolist() == [
        [-3.100134605718979, 0.12323329138579205],
        [-1.6785413022093214, 0.9429199008031002],
    ]
    assert run.draws.tolist() == [
        [[-0.11460667063928284, 0.05886503961518344], [-2.2486407858068507, -0.20811957440560908]],
        [[-0.15879630772558498, 1.0059875685888153], [-0.7187445724139311, 0.9803837825353061]],
    ]
    np.testing.assert_allclose(run.mean, [-0.8101970841464123, 0.45927920408342393], rtol=1e-13)
    np.testing.assert_allclose(run.variance, [0.74641320990836, 0.2940481625347816], rtol=1e-13)
    assert run.stats == fp.Stats(16, 16, 14, 0.934555443451054, 0, 0.4491476280004463)
    assert (run.tuning.step_size, run.tuning.centre.tolist(), run.tuning.scale.tolist()) == (None, [0.1, 0.2], [1, 0.5])
    assert run._state.chains.streams[0].tolist() == [
        12333581007220067490,
        16469697615599185652,
        12600151656229853213,
        43,
    ]


def test_a_fit_of_format_1_opens_whole():
    fit = fp.load(FORMAT_1 / "fit.npz")
    assert (fit.names, fit.thin, fit.converged, fit.draws.shape) == (("a", "b"), 2, False, (3, 19, 2))
    assert fit.sampler == fp.Hamiltonian(math.pi / 4, leaps=2)
    assert fit.draws[0, 0].tolist() == [0.14072408219651555, 0.2883213226875124]
    assert fit.draws[-1, -1].tolist() == [0.5881600114313934, 1.4309024895476576]
    for mean, variance in ((fit.mean, fit.variance), (fit.draws.mean(axis=(0, 1)), fit.draws.var(axis=(0, 1)))):
        np.testing.assert_allclose(mean, [-0.36268263352862795, 0.9346490504900871], rtol=1e-13)
        np.testing.assert_allclose(variance, [1.3704564792606957, 1.3923699157491796], rtol=1e-13)
    warmup = fp.Stats(1248, 1920, 1024, 0.8178716282348748, 0, 0.013645762000123796)
    assert fit.stats == fp.Stats(132, 249, 117, 0.9031450893674103, 0, 0.009795244000088132, warmup)
    assert (fit.tuning.step_size, fit.tuning.leaps, fit.tuning.method) == (math.pi / 4, 2, "hamiltonian")
    assert fit.tuning.centre.tolist() == [-0.3321466813227783, 0.9927347402637574]
    assert fit.tuning.scale.tolist() == [
        [-0.5803725659571537, -0.9410299054512046],
        [-0.5833862633782297, 0.8205215542205778],
    ]
    assert fit.to_arviz().sample_stats["lp"][0, 0] == -2.451176267488692


@pytest.mark.simd
def test_files_of_format_1_resume():
    run, fit = fp.load(FORMAT_1 / "run.npz"), fp.load(FORMAT_1 / "fit.npz")
    longer_run, longer_fit = fp.resume(TARGET, run), fp.resume(TARGET, fit)
    assert (longer_run.steps, longer_run.draws.shape, longer_fit.converged) == (12, (2, 4, 2), True)
    np.testing.assert_array_equal(longer_run.draws[:, :2], run.draws)
    np.testing.assert_array_equal(longer_fit.draws[:, :19], fit.draws)
    for result in (longer_run, longer_fit):
        np.testing.assert_allclose(result.variance, result.draws.var(axis=(0, 1)), rtol=1e-12)


@pytest.mark.parametrize("tuning", TUNINGS.values(), ids=TUNINGS)
def test_a_run_comes_back_with_its_tuning(tuning, tmp_path):
    run = fp.evolve(MODEL, fp.Hamiltonian(), steps=5, every=2, tuning=tuning, rng=0)
    loaded = reloaded(run, tmp_path)
    assert_same(loaded, run)
    assert (loaded.sampler, loaded.stats, repr(loaded.tuning)) == (run.sampler, run.stats, repr(tuning))


@pytest.mark.parametrize("keep", ["draws", "moments"])
def test_a_fit_comes_back_with_its_summary_and_can_be_saved_again(keep, tmp_path):
    fit = fp.sample(MODEL, ess=500, keep=keep, rng=0)
    loaded = reloaded(fit, tmp_path)
    assert_same(loaded, fit)
    assert str(loaded.summary()) == str(fit.summary())
    loaded.save(tmp_path / "again.npz")
    assert (tmp_path / "again.npz").read_bytes() == (tmp_path / "saved.npz").read_bytes()


def test_a_pickled_fit_holds_no_spare_room():
    fit = fp.sample(regression("logistic"), rng=0)
    assert len(pickle.dumps(fit._state)) < 2.5 * fit.draws.nbytes + 10**5


def test_the_format_page_names_every_field():
    page = (Path(__file__).parents[1] / "docs" / "format.md").read_text()
    for kind in ("run", "fit"):
        header, arrays = _archive.read(FORMAT_1 / f"{kind}.npz")
        names = {*arrays, *(path[-1] for path in fields(header) if path[0] != "call")}
        assert not names - set(re.findall(r"`([\w/]+)`", page))


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "file.npz"
    path.write_bytes((FORMAT_1 / "fit.npz").read_bytes()[:-500])
    with pytest.raises(fp.ArchiveError, match="truncated"):
        fp.load(path)
    _archive.write(path, {"kind": "poem"}, {})
    with pytest.raises(fp.ArchiveError, match="kind is 'poem'"):
        fp.load(path)
    with pytest.raises(TypeError, match="path is 3"):
        fp.load(3)


def test_unknown_fields_and_either_byte_order_are_accepted(tmp_path):
    header, arrays = _archive.read(FORMAT_1 / "fit.npz")
    swapped = {name: array.astype(array.dtype.newbyteorder()) for name, array in arrays.items()}
    _archive.write(tmp_path / "fit.npz", header | {"later": 1}, swapped | {"later": [1.0]})
    assert_same(*(fp.resume(TARGET, fp.load(folder / "fit.npz")) for folder in (tmp_path, FORMAT_1)))


def fields(header, above=()):
    for key, value in header.items():
        yield (*above, key)
        if isinstance(value, dict):
            yield from fields(value, (*above, key))


JUNK = [None, True, -1, 0, 1, 2, 16, 40, 2**64, 10**400, 0.5, math.nan, math.inf, "", "LMC", "rejection", "run", [], {}]
DAMAGE = [
    lambda array: array[:-1],
    lambda array: array[..., :-1],
    lambda array: array[..., :0],
    lambda array: np.concatenate([array, array], axis=-1),
    lambda array: array[None],
    lambda array: np.zeros(()),
    lambda array: array.T,
    lambda array: array.astype(np.float32),
    lambda array: array > 0,
    np.zeros_like,
    *(functools.partial(np.add, np.float64(shift)) for shift in (math.nan, math.inf, -1e300, 1e300, -10)),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::fastprox.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["run", "fit"])
def test_a_file_with_wrong_fields_resumes_or_is_refused(kind, tmp_path):
    original, path, fates = _archive.read(FORMAT_1 / f"{kind}.npz"), tmp_path / "damaged.npz", set()
    places = [place for place in fields(original[0]) if place[0] != "call" or len(place) == 1]
    changes = st.tuples(st.sampled_from(places), st.sampled_from([..., *JUNK])) | st.tuples(
        st.sampled_from(sorted(original[1])), st.sampled_from([..., *DAMAGE])
    )

    @seed(0)
    @settings(max_examples=200, deadline=None, database=None)
    @given(st.lists(changes, min_size=1, max_size=2, unique_by=lambda change: change[0][0]))
    def check(changes):
        header, arrays = json.loads(json.dumps(original[0])), copy.copy(original[1])
        for place, change in changes:
            *above, key = [place] if isinstance(place, str) else place
            owner = arrays if isinstance(place, str) else functools.reduce(operator.getitem, above, header)
            if change is ...:
                del owner[key]
            else:
                owner[key] = change(owner[key]) if callable(change) else change
        _archive.write(path, header, arrays)
        try:
            result = fp.load(path)
        except fp.ArchiveError:
            return fates.add("not loaded")
        try:
            longer = fp.resume(TARGET, result, draws=20)
        except ValueError as error:
            assert re.search(r"\b(pass|use|try)\b", str(error), re.IGNORECASE), "the error names no cure"
            return fates.add("not resumed")
        assert longer.mean.shape == (2,)
        assert longer.draws is None or longer.draws.shape[1] == result.draws.shape[1] + 20
        fates.add("resumed")

    check()
    assert fates == {"not loaded", "not resumed", "resumed"}
