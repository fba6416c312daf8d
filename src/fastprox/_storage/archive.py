"""The file that results are saved in.

docs/format.md describes this container: a zip of NumPy arrays and a JSON header, with nothing pickled.
"""

import json
import math
import os
import shutil
import stat
import tokenize
import uuid
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

FORMAT = "fastprox"
VERSION = 1

_HEADER = "header.json"
_CHUNK_BYTES = 1 << 20  # this many are written at a time, so that draws with spare room are never copied whole
# zipfile, json and NumPy's parser of headers report damage as any of these. RuntimeError covers unknown zip features.
_DAMAGE = (
    zipfile.BadZipFile,
    tokenize.TokenError,
    EOFError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


class ArchiveError(ValueError):
    """A file is damaged, was not written by fastprox, or has a newer format."""


def write(path: str | os.PathLike[str], header: Mapping[str, Any], arrays: Mapping[str, ArrayLike]) -> None:
    """Write an archive so that `path` holds, at every moment, either the old file or the whole new one.

    The header holds JSON values and NumPy scalars, and the arrays hold booleans or real numbers.
    """
    members = {name: _storable(name, values) for name, values in arrays.items()}
    envelope = {"format": FORMAT, "version": VERSION, "arrays": list(members), "header": dict(header)}
    text = json.dumps(envelope, default=_plain_number)
    destination = _destination("path", path)
    partial = _partial(destination)
    try:
        with open(partial, "xb") as file:
            if destination.exists():
                shutil.copymode(destination, partial)
            _write_members(file, text, members)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, destination)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(destination.parent)


def check_writable(name: str, path: str | os.PathLike[str]) -> Path:
    """The absolute path, once it is clear that `write` could begin there. Errors call it `name`."""
    destination = _destination(name, path)
    partial = _partial(destination)
    try:
        partial.touch()
    except OSError as error:
        message = f"{name} {os.fspath(path)!r} cannot be written ({error.strerror}); choose another folder."
        raise OSError(error.errno, message) from None
    partial.unlink()
    return destination


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """The header and the arrays that `write` was given. The arrays allocated never exceed the file's own size."""
    shown = repr(os.fspath(path))
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ArchiveError(f"path {shown} is not a regular file; pass a file that save wrote.")
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_members(archive, os.fstat(file.fileno()).st_size, shown)
        except ArchiveError:
            raise
        except _DAMAGE as error:
            raise ArchiveError(
                f"path {shown} is truncated, damaged or not a fastprox file ({error}); "
                "pass a whole file that save wrote."
            ) from error


def _destination(name: str, path: str | os.PathLike[str]) -> Path:
    destination = Path(os.path.realpath(path))
    if destination.exists() and not destination.is_file():
        raise ValueError(f"{name} {os.fspath(path)!r} exists and is not a regular file; pass a file's name.")
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"{name} {os.fspath(path)!r} is in a folder that does not exist; create it first.")
    return destination


def _partial(destination: Path) -> Path:
    return destination.with_name(f".fastprox-{uuid.uuid4().hex}.partial")


def _storable(name: str, values: ArrayLike) -> NDArray:
    array = np.asarray(values)
    if not _is_plain(array.dtype):
        raise ValueError(f"arrays[{name!r}] has dtype {array.dtype}; pass booleans or reals of up to 64 bits.")
    return array


def _is_plain(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _plain_number(value: object) -> object:
    if isinstance(value, np.bool_ | np.integer | np.float32 | np.float16):
        return value.item()
    raise TypeError(f"header holds a {type(value).__name__}, which JSON cannot; pass plain values only.")


def _write_members(file: IO[bytes], text: str, arrays: Mapping[str, NDArray]) -> None:
    # A bare ZipInfo has a fixed date, so that equal contents give equal files.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                # NumPy's `write_array` would keep a Fortran order, and holds 32 MB at a time.
                layout = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, layout)
                flags: Any = ["external_loop", "buffered", "zerosize_ok"]
                for chunk in np.nditer(array, flags, buffersize=_CHUNK_BYTES // array.itemsize, order="C"):
                    member.write(np.asarray(chunk).tobytes())


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. The file is whole already, so a failure here is no failure to save.

    Windows, some network mounts and folders without read permission all refuse this.
    """
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _read_members(archive: zipfile.ZipFile, size: int, shown: str) -> tuple[dict[str, Any], dict[str, NDArray]]:
    members = archive.infolist()
    if _HEADER not in archive.namelist():
        raise ValueError(f"it has no {_HEADER}")
    _check_stored([archive.getinfo(_HEADER)], size)
    envelope = json.loads(archive.read(_HEADER))
    if not isinstance(envelope, dict) or envelope.get("format") != FORMAT:
        raise ValueError(f"its {_HEADER} names another format")
    version, names, header = (envelope.get(key) for key in ("version", "arrays", "header"))
    if isinstance(version, int) and version > VERSION:
        raise ArchiveError(
            f"path {shown} has format version {version}, but this fastprox reads up to {VERSION}; "
            "upgrade fastprox to load it."
        )
    if version != VERSION or not isinstance(names, list) or not isinstance(header, dict):
        raise ValueError(f"its {_HEADER} is malformed")
    if sorted(archive.namelist()) != sorted([_HEADER, *(f"{name}.npy" for name in names)]):
        raise ValueError(f"its members are not those that {_HEADER} lists")
    _check_stored(members, size)
    return header, {str(name): _read_array(archive, archive.getinfo(f"{name}.npy")) for name in names}


def _check_stored(members: list[zipfile.ZipInfo], size: int) -> None:
    """Refuse members that could expand beyond the size of the file."""
    if any(one.compress_type != zipfile.ZIP_STORED or one.compress_size != one.file_size for one in members):
        raise ValueError("a member is compressed")
    if sum(member.file_size for member in members) > size:
        raise ValueError("its members claim more bytes than it has")


def _read_array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray:
    """NumPy allocates whatever shape a header claims, so the header is checked against the member's size first."""
    with archive.open(info) as member:
        version = np.lib.format.read_magic(member)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(member)
        if version != (1, 0) or is_fortran or not _is_plain(dtype):
            raise ValueError(f"{info.filename} is not a plain array of numbers")
        if min(shape, default=0) < 0 or member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
            raise ValueError(f"{info.filename} does not hold an array of shape {shape}")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
