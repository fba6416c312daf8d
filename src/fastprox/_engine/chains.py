"""The whole state of a set of chains, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastprox._native.streams import seed_streams
from fastprox._validation.checks import Array, frozen
from fastprox._validation.records import altered

# The columns of `tally`, in the order of the Tally struct.
ACCEPTED, TESTED, LOST, REJECTIONS, LONGEST, MET, LATEST, DIVERGENCES, KINETIC, LOG_STEP = range(10)
_BLANK_TALLY = frozen(np.array([0, 0, 0, 0, 0, np.inf, 1.0, 0, 0, 0]))
# These are recorded with each draw. The divergences are a running total.
TRACE = ("value", "acceptance", "divergences", "kinetic")
PER_CHAIN = ("positions", "streams", "value", "gradient", "tally", "moments")


@dataclass(frozen=True, eq=False)
class Chains:
    """Chains in their kernel's coordinates. Advancing them makes a new object and changes nothing here.

    Attributes
    ----------
    positions : (chain, dim) array
    streams : (chain, 4) array of uint64
    tally : (chain, 10) array
        Accept-step records, and in column `MET` the step at which a coupled pair first agreed, or inf.
    coupled : bool
        Chain 2i + 1 follows chain 2i.
    step : int
        Steps taken.
    value, gradient : (chain, 1) and (chain, dim) arrays, or None
        What the kernel keeps between steps; None makes it begin afresh.
    moments : array or None
        Per chain, the means of `seen` recorded draws, then their summed squared deviations.
    counts : (5,) array
        Values, gradients, trials, accepted trials and invalid proposals, over all chains.
    batches : tuple of arrays
        The `moments` of each batch that a `Recording` has finished, until a run's state takes them over.
    """

    positions: Array
    streams: NDArray[np.uint64]
    tally: Array
    coupled: bool = False
    step: int = 0
    value: Array | None = None
    gradient: Array | None = None
    moments: Array | None = None
    seen: int = 0
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(5, dtype=np.int64))
    batches: tuple[Array, ...] = ()

    @classmethod
    def begin(cls, positions: Array, rng: np.random.Generator, *, coupled: bool = False) -> Self:
        """New chains at these positions. The random stream of chain i depends on `rng` and i alone."""
        key = rng.integers(2**64, size=3, dtype=np.uint64)
        return cls(positions, seed_streams(key, len(positions)), _blank_tally(len(positions)), coupled)

    def __len__(self) -> int:
        return len(self.streams)

    def moved_to(self, positions: Array) -> Self:
        return altered(self, positions=positions, value=None, gradient=None)

    def cleared(self) -> Self:
        """The same chains with their records and counts at zero."""
        return altered(self.without_moments(), tally=_blank_tally(len(self)), counts=np.zeros(5, dtype=np.int64))

    def restarted(self) -> Self:
        return altered(self.cleared(), step=0)

    def without_moments(self) -> Self:
        return altered(self, moments=None, seen=0)

    def take(self, index: slice | NDArray[Any]) -> Self:
        """Some of the chains, with no counts or batches."""
        arrays: dict[str, Any] = {name: getattr(self, name) for name in PER_CHAIN}
        taken = {name: array[index] for name, array in arrays.items() if array is not None}
        return altered(self, counts=np.zeros(5, dtype=np.int64), batches=(), **taken)

    def joined(self, parts: Sequence[Self]) -> Self:
        """These chains once `parts`, taken from them in order, have advanced."""
        present = [name for name in PER_CHAIN if getattr(parts[0], name) is not None]
        arrays: dict[str, Any] = {name: np.concatenate([getattr(p, name) for p in parts]) for name in present}
        batches = self.batches + tuple(map(np.concatenate, zip(*(part.batches for part in parts), strict=True)))
        return altered(parts[0], counts=self.counts + sum(part.counts for part in parts), batches=batches, **arrays)


def _blank_tally(chains: int) -> Array:
    return np.ndarray((chains, len(_BLANK_TALLY)), float, _BLANK_TALLY, strides=(0, 8))
