"""Whether chains have forgotten their starts. Every route through warm-up is judged here, and so are the kept draws."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastprox._diagnostics._sums import orthonormalised, series_sums
from fastprox._engine.chains import Chains
from fastprox._validation.checks import Array

_LOOKS = 32  # times per window that the chains are looked at
# These are the most of a series' variance that may lie between chains. In a window of 16 draws they allow correlation
# times of about 6 and 12 draws.
_AGREEMENT = 0.4
_SLOWEST_AGREEMENT = 0.75  # for the slowest direction, which is judged on half the draws
_FEWEST_DRAWS = 4  # two to find the slowest direction, and two to judge it
_ROUNDING = 1e-10  # of a column's sd; a narrower direction is an equality among the columns


class Agreement(NamedTuple):
    """How far some chains are from agreeing.

    Attributes
    ----------
    disagreement : float
        The largest share of a column's variance that lies between chains, or between the halves of the window. It is
        about the correlation time over the window's length, and one for chains that are stuck.
    slowest : float
        The share between chains along the slowest direction, which is seldom a column.
    sides : (chain,) array
        Each chain's mean in whichever of the two is further from agreement.
    """

    disagreement: float
    slowest: float
    sides: Array

    @property
    def holds(self) -> bool:
        return self.disagreement < _AGREEMENT and self.slowest < _SLOWEST_AGREEMENT

    @property
    def furthest_apart(self) -> tuple[int, ...]:
        """The chains on the two sides of a disagreement, if there is one."""
        return () if self.holds else (int(self.sides.argmin()), int(self.sides.argmax()))


def agreement(positions: Array, *further: Array) -> Agreement:
    """Of (chain, draw, column) series. The `further` ones are judged only column by column."""
    sums = zip(*map(series_sums, (positions, *further)), strict=True)
    means, variance, between, drift, _ = (np.concatenate(parts, axis=-1) for parts in sums)
    with np.errstate(all="ignore"):
        shares = (between + 4 * drift**2) / variance
    shares[np.isnan(shares)] = 1
    along = along_slowest_direction(positions)
    slowest = share_between_chains(along)
    worst = shares.argmax()
    is_column_worse = shares[worst] / _AGREEMENT >= slowest / _SLOWEST_AGREEMENT
    return Agreement(float(shares[worst]), slowest, means[:, worst] if is_column_worse else along.mean(axis=1))


def share_between_chains(series: Array) -> float:
    """Of the variance of a (chain, draw) series. It is zero for a constant one."""
    _, (variance,), (between,), *_ = series_sums(series[:, :, None])
    return float(between / variance) if variance > 0 else 0.0


def along_slowest_direction(series: Array) -> Array:
    """The later half of (chain, draw, column) series, along the direction that sets the chains furthest apart.

    That is Fisher's discriminant among the chains: it has the most variance between them for its variance within
    them, so it does not depend on the columns' units. It is fitted to the earlier half, since in many dimensions some
    direction separates any chains on the draws that chose it.
    """
    chains, draws, columns = series.shape
    earlier = series[:, : draws // 2]
    later = series[:, draws // 2 :]
    if draws < _FEWEST_DRAWS or chains < 2:
        return np.zeros(later.shape[:2])
    means = earlier.mean(axis=1)
    within = (earlier - means[:, None]).reshape(-1, columns)
    spread = np.sqrt(np.einsum("ij,ij->j", within, within))
    inverse = np.divide(1, spread, out=np.zeros(columns), where=spread > 0)
    if not inverse.any() or not np.isfinite(spread).all():
        return np.zeros(later.shape[:2])
    between = means - means.mean(axis=0)
    # The chains' means span the only directions in which they differ. Their deviations sum to zero, so one is spare.
    basis = np.diag(inverse) if columns <= chains else orthonormalised(between[1:] * inverse) * inverse
    # The steps that make the draws along that basis orthonormal turn the identity beside them into their whitening.
    whitened = orthonormalised(np.concatenate([basis @ within.T, _ROUNDING * np.eye(len(basis))], axis=1))
    whitening = whitened[:, len(within) :] @ basis / _ROUNDING
    apart = between @ whitening.T
    return later @ (np.linalg.eigh(apart.T @ apart)[1][:, -1] @ whitening)


def spread_over(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """At most `count` evenly spaced rows."""
    return rows[np.arange(count) * len(rows) // count] if len(rows) > count else rows


def strides(moves: int) -> list[int]:
    """`moves` in at most _LOOKS nearly equal parts."""
    parts = min(moves, _LOOKS)
    return [(moves + part) // parts for part in range(parts)]


class Window:
    """The chains at each look, less the first quarter, in which they may still be arriving.

    Its memory does not grow with the number of moves.
    """

    def __init__(self, looks: list[Chains]) -> None:
        self.looks = looks
        self._kept = looks[len(looks) // 4 :]

    def stacked(self, name: str) -> Array:
        """(chain, look, column)."""
        return np.stack([getattr(chains, name) for chains in self._kept], axis=1)

    def rows(self, name: str) -> Array:
        """(point, column), look after look."""
        return np.concatenate([getattr(chains, name) for chains in self._kept])

    @cached_property
    def agreement(self) -> Agreement:
        """Of the coordinates, and of V."""
        has_values = self.looks[0].gradient is not None and np.ptp(self.rows("value")) > 1e-6
        return agreement(*map(self.stacked, ["positions", "value"] if has_values else ["positions"]))
