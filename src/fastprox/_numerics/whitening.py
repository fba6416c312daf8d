"""Better preconditioners, from the points and gradients of the chains."""

import math
from typing import NamedTuple

import numpy as np

from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.limits import DENSE_LIMIT, ENTRY_LIMIT
from fastprox._numerics.operators import Dense, Diagonal, LowRank, Operator
from fastprox._validation.checks import Array, Mask

_MOST_DIRECTIONS = 128  # of a low-rank map, which then takes 256 products per coordinate, near a dense one's 400
_NOTABLE = np.log(1.4)  # a direction earns its cost once its scale is off by this factor
_OUTLYING = 20  # times the upper quartile of the gradients' sizes, which a million normal ones exceed only 4-fold


def with_separate_rows(map: AffineMap, rows: Mask) -> AffineMap:
    """A map in which the marked coordinates have a u each, and the others are whitened given those."""
    if not map.matrix.is_dense:
        return AffineMap(map.centre, Diagonal(map.matrix.array))
    count = rows.sum()
    order = np.argsort(~rows, kind="stable")
    triangle = np.transpose(np.linalg.qr(map.matrix.array[order].T, mode="r"))
    inverse = np.linalg.inv(triangle[:count, :count])
    conditional_sd = 1 / np.linalg.norm(inverse, axis=0)
    triangle[count:, :count] = triangle[count:, :count] @ inverse * conditional_sd
    triangle[:count, :count] = np.diag(conditional_sd)
    back = np.argsort(order)
    return AffineMap(map.centre, Dense(np.ascontiguousarray(triangle[np.ix_(back, back)])))


class Refit(NamedTuple):
    map: AffineMap
    change: float  # the largest log factor by which a direction was rescaled, beyond what chance gives
    spread: Array  # the root mean square of each newly whitened coordinate


def refit(map: AffineMap, u: Array, gradient: Array | None, *, diagonal: bool) -> Refit:
    """Whiten further, from points u of shape (count, dim) in the map's inner coordinates, and the gradients there.

    The new covariance is the geometric mean of Cov(u) and the inverse of Cov(gradient). For a Gaussian
    that is exact from any points at all. Gradients do not see walls, so pass None where there are some.
    """
    if gradient is not None:  # one point in the thin layer beside a steep wall would outweigh all the others
        size = abs(gradient).sum(axis=1)
        typical = size <= _OUTLYING * np.sort(size)[3 * len(size) // 4]
        u = u[typical]
        gradient = gradient[typical]
    dim = u.shape[1]
    mean = u.sum(axis=0) / len(u)
    slope = None if gradient is None else gradient.sum(axis=0) / len(u)
    u = u - mean
    gradient = None if gradient is None else gradient - slope
    # The new map keeps the structure of the old one, unless a diagonal may grow directions.
    if diagonal and map.matrix.is_diagonal:
        ridge = 4 / len(u)
        inverse = 1 + ridge if gradient is None else np.mean(gradient**2, axis=0) + ridge
        sizes = np.sqrt(np.mean(u**2, axis=0) + ridge) / np.sqrt(inverse)
        sizes = sizes if gradient is None else np.sqrt(sizes)
        centre = mean if slope is None else mean - sizes**2 * slope
        return Refit(map.before(centre, Diagonal(sizes)), _change(sizes), _rms(u / sizes))
    if dim <= DENSE_LIMIT and map.matrix.is_dense:
        root, inverse_root = _covariance_root(u, gradient, dim / (2 * len(u)))
        centre = mean if slope is None else mean - root @ (slope @ root)
        chance = 1 + (np.sqrt(dim / len(u)) if gradient is None else 0)
        change = _change(np.linalg.norm(root, axis=0), np.linalg.norm(root, axis=1)) / chance**2
        return Refit(map.before(centre, Dense(root)), change, _rms(u @ inverse_root.T))
    directions, sizes = _notable_directions(u, gradient)
    centre = mean if slope is None else mean - slope - directions @ ((sizes**2 - 1) * (slope @ directions))
    spread = _rms(u + (u @ directions * (1 / sizes - 1)) @ directions.T)
    # A full map drops directions to make room, and would find them again for ever.
    full = isinstance(map.matrix, LowRank) and len(map.matrix.stretch) == _MOST_DIRECTIONS
    return Refit(
        AffineMap(map.leave(centre), _stretched(map.matrix, directions, sizes)), 0 if full else _change(sizes), spread
    )


def _change(*sizes: Array) -> float:
    return float(abs(np.log(np.concatenate(sizes))).max(initial=0))


def _rms(u: Array) -> Array:
    return np.sqrt((u**2).sum(axis=0) / len(u))


def _covariance_root(u: Array, gradient: Array | None, ridge: float) -> tuple[Array, Array]:
    """R and its inverse, where S = R R^T solves S Cov(gradient) S = Cov(u)."""
    identity = np.eye(u.shape[1])
    spread = u.T @ u / len(u) + ridge * identity
    if gradient is None:
        values, vectors = np.linalg.eigh(spread / (1 + ridge))
        values = np.maximum(values, ridge / (1 + ridge))
        return vectors * values**0.5, (vectors / values**0.5).T
    stiffness = gradient.T @ gradient / len(u)
    factor = np.linalg.cholesky(stiffness + (ridge + 1e-14 * np.trace(stiffness)) * identity)
    values, vectors = np.linalg.eigh(factor.T @ spread @ factor)
    sizes = np.maximum(values, ridge**2) ** 0.25
    return np.linalg.solve(factor.T, vectors * sizes), (factor @ vectors / sizes).T


def _notable_directions(u: Array, gradient: Array | None) -> tuple[Array, Array]:
    """Orthonormal directions, within the span of the points, and the factor by which each is off."""
    most = max(16, min(256, ENTRY_LIMIT // (2 * u.shape[1])))
    # The points of the chains alternate, and an even stride would skip some chains altogether.
    stride = math.ceil(len(u) / most) | 1
    u = u[::stride]
    gradient = None if gradient is None else gradient[::stride]
    basis = np.linalg.qr((u if gradient is None else np.concatenate([u, gradient])).T)[0]
    root, _ = _covariance_root(u @ basis, None if gradient is None else gradient @ basis, u.shape[1] / (2 * len(u)))
    vectors, sizes, _ = np.linalg.svd(root)
    # Without gradients to compare with, a few points in many dimensions always look stretched.
    notable = abs(np.log(sizes)) > _NOTABLE if gradient is not None else sizes > 3
    return basis @ vectors[:, notable], sizes[notable]


def _stretched(matrix: Operator, directions: Array, sizes: Array) -> Operator:
    """`matrix` after the given stretches in its own coordinates. A low-rank one keeps the strongest."""
    if matrix.is_dense:
        return Dense(matrix.array + matrix.array @ directions * (sizes - 1) @ directions.T) if len(sizes) else matrix
    if isinstance(matrix, LowRank):
        basis = np.linalg.qr(np.hstack([matrix.directions, directions]))[0]
        old = basis.T @ matrix.directions
        new = basis.T @ directions
        identity = np.eye(basis.shape[1])
        both = (identity + old * (np.diag(matrix.stretch) - 1) @ old.T) @ (identity + new * (sizes - 1) @ new.T)
        vectors, sizes, _ = np.linalg.svd(both)
        directions = basis @ vectors
    strength = abs(np.log(sizes))
    kept = np.argsort(-strength)[: min(_MOST_DIRECTIONS, (strength > _NOTABLE / 2).sum())]
    if not len(kept):
        return Diagonal(matrix.array)
    return LowRank(matrix.array, np.ascontiguousarray(directions[:, kept]), np.diag(sizes[kept]))
