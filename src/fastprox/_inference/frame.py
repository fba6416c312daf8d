"""The coordinates in which a chain runs."""

from dataclasses import dataclass

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import read_out
from fastprox._native.readout import Completed, Mapped, Readout
from fastprox._validation.checks import Array
from fastprox.targets import Target
from fastprox.targets.glm.posterior import Regression
from fastprox.targets.transformed import AffineMap, transform


@dataclass(frozen=True, eq=False)
class Frame:
    """`target` is `original` as a function of the chain's own u, where x = map(u)."""

    original: Target
    target: Target
    map: AffineMap | None = None

    def enter(self, x: Array) -> Array:
        if self.map is None:
            return x
        terms, u = self.target._terms, self.map.enter(x)
        return u if terms is None else np.clip(u, terms.lower, terms.upper)

    def leave(self, chains: Chains) -> Array:
        """The chains' positions in the user's coordinates, as a new array."""
        return np.array(chains.positions) if self.map is None else read_out(self.readout(), chains)

    def readout(self) -> Readout:
        if self.map is None:
            return Readout(self.target.dim)
        terms = self.original._terms
        return Mapped(self.map.compile(), None if terms is None else terms.compile())


@dataclass(frozen=True, eq=False)
class RowSpaceFrame(Frame):
    """A GLM with more columns than rows. The chain runs in the row space of X; the rest is the prior."""

    original: Regression
    map: AffineMap

    @property
    def axes(self) -> tuple[Array, Array]:
        """The prior's scales, and an orthonormal basis of the row space."""
        assert self.original._row_space is not None
        return self.original._row_space[:2]

    def enter(self, x: Array) -> Array:
        scale, basis = self.axes
        return self.map.enter(np.einsum("...j,jk->...k", (x - self.original._centre) / scale, basis))

    def readout(self) -> Readout:
        scale, basis = self.axes
        return Completed(self.map.compile(), self.original._centre, scale, basis)


def make_frame(target: Target, map: AffineMap | None, *, reduce: bool = False) -> Frame:
    """With `reduce`, a map whose directions are a GLM's row space confines the chain to it."""
    if map is None:
        return Frame(target, target)
    if reduce and isinstance(target, Regression) and map.stretch is not None and target._row_space is not None:
        scale, basis, reduced = target._row_space
        if _same(map.scale, scale) and _same(map.directions, basis):
            inner = AffineMap(((map.centre - target._centre) / scale) @ basis, map.stretch)
            return RowSpaceFrame(target, transform(reduced, inner), inner)
    return Frame(target, transform(target, map), map)


def _same(given: Array | None, own: Array) -> bool:
    return given is not None and given.shape == own.shape and bool(abs(given - own).max() <= 1e-9 * abs(own).max())
