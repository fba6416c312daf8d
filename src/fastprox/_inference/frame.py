"""The coordinates in which a chain runs."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import read_out
from fastprox._form.form import NormalForm
from fastprox._native.readout import Chained, Clipped, Readout
from fastprox._numerics.coordinates import AffineMap, Coordinates, Subspace
from fastprox._numerics.operators import Dense, LowRank
from fastprox._numerics.tuning import UNTUNED, Tuning
from fastprox._prepare import geometry
from fastprox._validation.checks import Array
from fastprox.targets import Target
from fastprox.targets.prepared import Prepared


@dataclass(frozen=True, eq=False)
class Frame:
    """`form` is the target's potential in the chain's coordinates. `changes` lead there from the reported ones."""

    prepared: Prepared
    form: NormalForm
    changes: tuple[Coordinates, ...]

    @classmethod
    def of(cls, prepared: Prepared, *, reduced: bool = False) -> "Frame":
        """With no preconditioner. If `reduced`, the chain leaves out any directions that can be drawn exactly."""
        changes = () if prepared.coordinates is None else (prepared.coordinates,)
        smaller = geometry.reduced(prepared.form) if reduced else None
        if smaller is None:
            return cls(prepared, prepared.form, changes)
        subspace, form = smaller
        return cls(prepared, form, (*changes, subspace))

    @classmethod
    def tuned(cls, prepared: Prepared, tuning: Tuning, *, reducible: bool) -> "Frame":
        """A low-rank preconditioner whose directions are those of the reduced form confines the chain to them."""
        map = tuning.map_for(prepared.form.dim)
        if map is None:
            return cls.of(prepared)
        if reducible and tuning.directions is not None and (smaller := geometry.reduced(prepared.form)):
            subspace = smaller[0]
            if _same(map.matrix.array, subspace.scale) and _same(tuning.directions, subspace.basis):
                inner = AffineMap(subspace.enter(map.centre), Dense(tuning.stretch))
                return cls.of(prepared, reduced=True).mapped(inner)
        return cls.of(prepared).mapped(map)

    def as_tuning(self, map: AffineMap) -> Tuning:
        """The preconditioner from which `tuned` makes `self.mapped(map)`."""
        last = self.changes[-1] if self.changes else None
        if isinstance(last, Subspace):
            map = AffineMap(last.leave(map.centre), LowRank(last.scale, last.basis, map.matrix.toarray()))
        return UNTUNED.with_map(map)

    @property
    def target(self) -> Target:
        return self.prepared.target

    @property
    def inner(self) -> Target:
        """The target as the chain sees it."""
        return Target(self.form) if self.changes or self.form.interior is not self.target.form.interior else self.target

    def untuned(self) -> tuple["Frame", AffineMap | None]:
        """This frame before any preconditioner, and that preconditioner."""
        if self.form.origin is None:
            return self, None
        form, map = self.form.origin
        return Frame(self.prepared, form, self.changes[:-1]), map

    def mapped(self, map: AffineMap) -> "Frame":
        return Frame(self.prepared, self.form.mapped(map), (*self.changes, map))

    def enter(self, x: Array) -> Array:
        for change in self.changes:
            x = change.enter(x)
        return np.clip(x, self.form.lower, self.form.upper) if self.changes and self.form.terms else x

    def leave(self, chains: Chains) -> Array:
        """The chains' positions in the user's coordinates, as a new array."""
        return read_out(self.readout(), chains) if self.changes else np.array(chains.positions)

    def readout(self) -> Readout:
        if not self.changes:
            return Readout(self.form.dim)
        readout = reduce(Chained, [change.readout() for change in reversed(self.changes)])
        return Clipped(readout, self.target.lower, self.target.upper) if self.prepared.form.has_walls else readout


def _same(given: Array, own: Array) -> bool:
    return given.shape == own.shape and bool(abs(given - own).max() <= 1e-9 * abs(own).max())
