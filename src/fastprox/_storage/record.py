"""The contents of a saved file, read back with every field checked. docs/format.md lists the fields."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastprox._storage import archive
from fastprox._version import __version__

Path: TypeAlias = str | os.PathLike[str]


class Record:
    """A JSON header and named arrays. A field "a/b" is `header["a"]["b"]`, or the array of that name."""

    def __init__(self, header: dict[str, Any], arrays: dict[str, NDArray]) -> None:
        self.header = header
        self.arrays = arrays

    @classmethod
    def new(cls, kind: str) -> "Record":
        return cls({"kind": kind, "written_by": __version__}, {})

    def put(self, **fields: Any) -> None:
        self.header.update(fields)

    def put_arrays(self, group: str | None = None, /, **arrays: NDArray | None) -> None:
        prefix = f"{group}/" if group else ""
        self.arrays.update({prefix + name: array for name, array in arrays.items() if array is not None})

    def write(self, path: Path) -> None:
        archive.write(check_path("path", path), self.header, self.arrays)

    def get(self, name: str, *types: type | None, default: Any = ...) -> Any:
        """A header field of exactly one of these types; None admits null. With a `default`, it may be absent."""
        value: Any = self.header
        for key in name.split("/"):
            if not isinstance(value, dict) or key not in value:
                require(default is not ..., f"{name} is missing")
                return default
            value = value[key]
        require((None if value is None else type(value)) in types, f"{name} is {value!r:.40}")
        return value

    def count(self, name: str, minimum: int = 0, *, optional: bool = False) -> Any:
        value = self.get(name, int, *[None] * optional)
        require(value is None or minimum <= value < 2**62, f"{name} is {value!r:.40}")
        return value

    def array(self, name: str, *shape: int | None, dtype: type = np.float64, finite: bool = False) -> NDArray:
        """An array of this shape, in which None is any length above zero."""
        require(name in self.arrays, f"{name} is missing")
        array = self.arrays[name]
        require(np.can_cast(array.dtype, dtype, "equiv"), f"{name} has dtype {array.dtype}")
        fits = array.ndim == len(shape) and all(
            found > 0 if wanted is None else found == wanted for found, wanted in zip(array.shape, shape, strict=True)
        )
        require(fits, f"{name} has shape {array.shape}")
        require(not finite or np.isfinite(array).all(), f"{name} is not finite")
        return array.astype(dtype, copy=False)


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_path(name: str, path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} is {path!r:.40}; pass a file's name, as a str or a pathlib.Path.")
    return os.fsdecode(path)


@contextmanager
def reading(path: Path, record: Record | None = None) -> Iterator[Record]:
    """The file's record, unless that is given. A field that is refused inside the block becomes an `ArchiveError`."""
    record = record or Record(*archive.read(check_path("path", path)))
    try:
        yield record
    except (ValueError, OverflowError) as error:
        raise archive.ArchiveError(
            f"path {os.fspath(path)!r} does not hold a valid fastprox result ({error}); pass a file that save wrote."
        ) from error
