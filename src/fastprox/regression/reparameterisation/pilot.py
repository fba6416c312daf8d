"""What a pilot fit finds, and the same as named arrays.

A result saves those arrays, since another processor or version would fit a slightly different pilot.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprox._numerics.operators import Dense, Diagonal, Operator, Sparse
from fastprox._validation.checks import Array, frozen
from fastprox.regression.joint import SumOfSquares
from fastprox.regression.reparameterisation.coordinates import Conditional

_OF_COORDINATES = ("chart", "laws", "marginals")
_OF_PILOT = ("centre", "curvature", "mixing")
_OF_SPARSE = ("data", "indices", "indptr")


@dataclass(frozen=True, eq=False)
class Pilot:
    """`centre` is near the mode of u, and `curvature` is the Hessian there in `coordinates.outer`.

    `other_modes` are the points x at which the fit ended from its other starts.
    """

    coordinates: Conditional
    squares: SumOfSquares | None
    centre: Array
    curvature: Array
    other_modes: tuple[Array, ...] = ()
    mixing: Array | None = None

    @property
    def mixed(self) -> Conditional:
        """The coordinates that the chains run in."""
        return replace(self.coordinates, mixing=self.mixing)

    @cached_property
    def point(self) -> Array:
        """The centre, as x."""
        return frozen(self.coordinates.leave(self.centre[None])[0])


def arrays_of(pilot: Pilot) -> dict[str, NDArray]:
    """Each is named by its path through the fields, such as "laws/coefficients/basis"."""
    items = {name: getattr(pilot.coordinates, name) for name in _OF_COORDINATES}
    items |= {name: getattr(pilot, name) for name in _OF_PILOT}
    return {path: array for name, item in items.items() for path, array in _flattened(item, name)}


def with_arrays(pilot: Pilot, arrays: Mapping[str, NDArray]) -> Pilot | None:
    """The pilot of the same model that gave these arrays, or None if they do not have this one's structure.

    The kernels trust their sizes and indices, so all are checked against this pilot's.
    """
    try:
        parts = {name: _filled(getattr(pilot.coordinates, name), name, arrays) for name in _OF_COORDINATES}
        rest = {name: _filled(getattr(pilot, name), name, arrays) for name in _OF_PILOT}
    except (KeyError, TypeError, ValueError):
        return None
    coordinates = replace(pilot.coordinates, **parts)
    pairs = zip(coordinates.laws.groupings, coordinates.model.blocks, strict=True)
    if not all(0 <= (law.pivot or 0) < block.levels for law, block in pairs):
        return None
    saved = replace(pilot, coordinates=coordinates, **rest)
    return saved if arrays_of(saved).keys() == arrays.keys() else None


def _children(item: tuple, path: str) -> Iterator[tuple[Any, str]]:
    names = getattr(item, "_fields", range(len(item)))
    return zip(item, (f"{path}/{name}" for name in names), strict=True)


def _flattened(item: Any, path: str) -> Iterator[tuple[str, NDArray]]:
    if isinstance(item, tuple):
        for child, name in _children(item, path):
            yield from _flattened(child, name)
    elif isinstance(item, Sparse):
        yield from ((f"{path}/{name}", getattr(item.array, name)) for name in _OF_SPARSE)
    elif isinstance(item, Operator):
        yield path, item.array
    elif isinstance(item, np.ndarray):
        yield path, item
    elif item is not None:
        yield path, np.array([item], np.int64)


def _filled(own: Any, path: str, arrays: Mapping[str, NDArray]) -> Any:
    """What `_flattened` made these arrays from, given an item of the same structure."""
    if own is None:
        return None
    if isinstance(own, tuple):
        children = [_filled(child, name, arrays) for child, name in _children(own, path)]
        return type(own)(*children) if hasattr(own, "_fields") else tuple(children)
    if isinstance(own, Operator):
        return _operator(own.shape, path, arrays)
    if isinstance(own, np.ndarray) and own.dtype.kind == "f":
        return _floats(arrays[path]).reshape(own.shape)
    if path.endswith("/pivot"):  # the one whole number that rounding can change
        return int(arrays[path].item())
    if not np.array_equal(arrays[path], np.atleast_1d(own)):
        raise ValueError(path)
    return own


def _operator(shape: tuple[int, int], path: str, arrays: Mapping[str, NDArray]) -> Operator:
    """Rounding can leave an entry zero in one pilot and not in another, so the two may be stored differently."""
    from scipy.sparse import csr_array

    if path not in arrays:
        data, indices, starts = (arrays[f"{path}/{name}"] for name in _OF_SPARSE)
        matrix = csr_array((_floats(data), indices.astype(np.int64), starts.astype(np.int64)), shape)
        matrix.check_format(full_check=True)
        return Sparse(matrix)
    array = _floats(arrays[path])
    if array.shape == shape:
        return Dense(array)
    if array.shape * 2 != shape:
        raise ValueError(path)
    return Diagonal(array)


def _floats(array: NDArray) -> NDArray:
    return np.ascontiguousarray(np.asarray_chkfinite(array, float))
