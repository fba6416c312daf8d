import errno
import io
import json
import os
import stat
import subprocess
import sys
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fastprox._storage.archive import ArchiveError, read, write

HEADER = {"kind": "Run", "steps": 3, "names": ["β", "$"], "limit": float("inf"), "leaps": None}
ARRAYS = {"draws": np.arange(24.0).reshape(2, 3, 4), "streams": np.array([2**64 - 1, 1], np.uint64)}
ENVELOPE = {"format": "fastprox", "version": 1, "arrays": ["a"], "header": {}}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def path(tmp_path):
    write(tmp_path / "run", HEADER, ARRAYS)
    return tmp_path / "run"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "scratch"


@pytest.fixture(scope="module")
def whole(scratch):
    write(scratch, HEADER, ARRAYS)
    return scratch.read_bytes()


def assert_whole(path):
    header, found = read(path)
    assert header == HEADER
    assert list(found) == list(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def forge(path, envelope, member, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("header.json", envelope if isinstance(envelope, str) else json.dumps(envelope))
        archive.writestr("a.npy", member)


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_file_has_the_given_name_and_numpy_opens_it(path):
    assert os.listdir(path.parent) == ["run"]
    assert_whole(path)
    with np.load(path, allow_pickle=False) as archive:
        np.testing.assert_array_equal(archive["draws"], ARRAYS["draws"])
        assert json.loads(archive["header.json"])["version"] == 1


@settings(seeded, max_examples=60)
@given(
    arrays.arrays(
        arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_any_array_comes_back_bit_for_bit(scratch, array):
    view = np.flip(array).T if array.ndim else array
    write(scratch, {"count": np.int64(2)}, {"a": view})
    header, found = read(scratch)
    assert header == {"count": 2}
    assert (found["a"].dtype, found["a"].shape, found["a"].tobytes()) == (
        view.dtype,
        view.shape,
        view.tobytes(),
    )
    assert found["a"].flags.writeable


def test_a_large_strided_array_is_not_copied(path):
    array = np.arange(4e6).reshape(1000, -1)[:, ::2].T
    assert peak_bytes(lambda: write(path, {}, {"a": array})) < array.nbytes / 4
    assert peak_bytes(lambda: read(path)) < array.nbytes * 1.25
    np.testing.assert_array_equal(read(path)[1]["a"], array)


def test_every_truncation_is_refused(scratch, whole):
    for length in range(len(whole)):
        scratch.write_bytes(whole[:length])
        with pytest.raises(ArchiveError, match="truncated"):
            read(scratch)


@pytest.mark.parametrize("flip", [0x01, 0xFF])
def test_any_damaged_byte_is_refused_or_harmless(scratch, whole, flip):
    for place, byte in enumerate(whole):
        scratch.write_bytes(whole[:place] + bytes([byte ^ flip]) + whole[place + 1 :])
        with suppress(ArchiveError):
            assert_whole(scratch)


@seeded
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=8)), min_size=1, max_size=4))
def test_spliced_files_are_refused_or_harmless(scratch, whole, splices):
    content = bytearray(whole)
    for share, removed, inserted in splices:
        place = int(share * len(content))
        content[place : place + removed] = inserted
    scratch.write_bytes(content)
    with suppress(ArchiveError):
        assert_whole(scratch)


@seeded
@given(st.integers(0, 127), st.text("0123456789(), '<>|fiuO{}-\n", max_size=20))
def test_a_forged_array_header_is_refused_or_fits_the_file(scratch, place, text):
    member = npy(np.zeros((2, 3)))
    forge(scratch, ENVELOPE, member[:place] + text.encode() + member[place + len(text) :])
    with suppress(ArchiveError):
        assert read(scratch)[1]["a"].nbytes <= len(member) + len(text)


@pytest.mark.parametrize(
    ("envelope", "member", "message"),
    [
        (ENVELOPE | {"version": 2}, npy([1]), "version 2.*upgrade fastprox"),
        (ENVELOPE | {"version": "1"}, npy([1]), "malformed"),
        (ENVELOPE | {"header": []}, npy([1]), "malformed"),
        (ENVELOPE | {"format": "other"}, npy([1]), "another format"),
        (ENVELOPE | {"arrays": ["a", "b"]}, npy([1]), "members are not those"),
        ("[" * 100_000, npy([1]), "damaged"),
        (ENVELOPE, npy([{}]), "not a plain array"),
        (ENVELOPE, npy([1.0]).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }"), "does not hold"),
    ],
    ids=["newer", "version", "header", "format", "missing", "nested", "pickle", "huge"],
)
def test_forged_files_are_refused(path, envelope, member, message):
    forge(path, envelope, member)
    with pytest.raises(ArchiveError, match=message):
        read(path)


def test_foreign_files_are_refused(path):
    forge(path, ENVELOPE, npy(np.zeros(100_000)), zipfile.ZIP_DEFLATED)
    np.savez(path.with_suffix(".npz"), a=[1])
    for foreign, message in [
        (path, "compressed"),
        (path.with_suffix(".npz"), "no header"),
        (path.parent, "regular"),
    ]:
        with pytest.raises(ArchiveError, match=message):
            read(foreign)
    with pytest.raises(FileNotFoundError):
        read(path.with_name("absent"))


def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(path):
    with pytest.raises(ValueError, match=r"arrays\['a'\] has dtype object"):
        write(path, {}, {"a": [{}]})
    with pytest.raises(TypeError, match="header holds a set"):
        write(path, {"a": {1}}, {})
    with pytest.raises(ValueError, match="not a regular file"):
        write(path.parent, {}, {})
    with pytest.raises(FileNotFoundError, match="create it first"):
        write(path.with_name("absent") / "run", {}, {})
    assert_whole(path)


@posix_only
def test_writing_keeps_a_link_and_the_permissions(path):
    path.chmod(0o600)
    path.with_name("link").symlink_to(path)
    write(path.with_name("link"), {"new": 1}, {})
    assert read(path) == ({"new": 1}, {})
    assert path.stat().st_mode & 0o777 == 0o600


def overwrite_in_child(path, preparation):
    code = "import os, resource, signal, sys, numpy; from fastprox._storage.archive import write\n"
    code += f"{preparation}\nwrite(sys.argv[1], {{}}, {{'a': numpy.zeros(100_000)}})"
    return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)


@posix_only
def test_running_out_of_room_leaves_the_last_file_whole_and_no_litter(path):
    child = overwrite_in_child(path, "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))")
    assert "OSError" in child.stderr
    assert os.listdir(path.parent) == ["run"]
    assert_whole(path)


@posix_only
def test_a_kill_before_the_data_is_on_disk_leaves_the_last_file_whole(path):
    child = overwrite_in_child(path, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert child.returncode == -9
    assert_whole(path)


@posix_only
def test_a_folder_that_cannot_be_synced_does_not_fail_a_save(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    write(tmp_path / "run", {"saved": True}, {})
    assert read(tmp_path / "run")[0] == {"saved": True}
