"""The one form that every target is held in, and the only view of a target that other layers have."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap, Subspace
from fastprox._numerics.operators import Operator
from fastprox._numerics.whitening import laplace_map
from fastprox._validation.checks import Array, frozen
from fastprox.targets.mode.barrier import Barrier, Centre
from fastprox.targets.mode.conditioning import conditioning_map, has_precise_rows
from fastprox.targets.mode.curvature import curvature_at
from fastprox.targets.mode.search import find_mode
from fastprox.targets.objective import Objective
from fastprox.targets.quadratic import NormalPotential
from fastprox.targets.smooth import Expansion, Parts, Separable

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class NormalForm(Objective):
    """An `Objective` with its mode, its curvature and its changes of coordinates.

    `own_oracle` is another package's, which holds for this very V. `origin` is the form and the map that this
    one came from.
    """

    own_oracle: Any = None
    origin: "tuple[NormalForm, AffineMap] | None" = None

    @property
    def smoothness(self) -> float | None:
        return self.smooth.smoothness if self.is_smooth else None

    @property
    def parts(self) -> Parts | None:
        return self.smooth.parts()

    @cached_property
    def expansion(self) -> Expansion | None:
        """What a subsampled move needs, if V has it."""
        shortcuts = self.smooth.shortcuts()
        if shortcuts is None or not self.is_smooth:
            return None
        return shortcuts.expansion(lambda: self.laplace_map(self.mode))

    @cached_property
    def normal(self) -> NormalPotential | None:
        """The whole target as a normal law, if it is one."""
        normal = self.smooth.as_normal() if self.is_smooth else None
        return normal if isinstance(normal, NormalPotential) else None

    @property
    def separable(self) -> Separable | None:
        """All of V but `terms`, as a sum over coordinates."""
        return None if self.matrix_terms else self.smooth.separable()

    def mapped(self, map: AffineMap) -> "NormalForm":
        """V as a function of the map's inner coordinates. `terms` stay such if the map does not mix them."""
        penalties = [penalty.mapped(map) for penalty in self.penalties]
        constraints = [bounds.mapped(map) for bounds in self.constraints]
        terms = None
        if self.terms is not None and (diagonal := map.matrix.diagonal_in(self.terms.restricted)) is not None:
            terms = self.terms.in_terms_of(map.centre, diagonal)
        elif self.terms is not None:
            penalties += self.terms.as_penalties(map)
            constraints += self.terms.as_constraints(map)
        return NormalForm(self.smooth.mapped(map), terms, tuple(penalties), tuple(constraints), origin=(self, map))

    @cached_property
    def reduced(self) -> "tuple[Subspace, NormalForm] | None":
        """A subspace across which the target can be drawn exactly, and V along it."""
        restricted = np.zeros(self.dim, bool) if self.terms is None else self.terms.restricted
        shortcuts = None if self.matrix_terms else self.smooth.shortcuts()
        if shortcuts is None or (found := shortcuts.subspace(restricted)) is None:
            return None
        subspace, smooth, axes = found
        terms = None if self.terms is None else self.terms.in_terms_of(subspace.centre, subspace.scale)
        names = [self.labels[index] if self.labels else f"x[{index}]" for index in np.flatnonzero(axes)]
        labels = (*names, *["other columns"] * (smooth.dim - len(names)))
        return subspace, NormalForm(smooth, terms and terms.take(axes).padded(smooth.dim), labels=labels)

    @cached_property
    def conditioned(self) -> "tuple[AffineMap, NormalForm] | None":
        """A map and V in its coordinates, where V's own Hessian is too ill-conditioned to use."""
        if (map := conditioning_map(self)) is None:
            return None
        return map, replace(self.mapped(map), origin=None, labels=self.labels)

    @cached_property
    def mode(self) -> Array:
        """A minimiser of V. Raises `ConvergenceError` if the target is improper."""
        with serial_blas():
            if self.origin is not None:
                outer, map = self.origin
                mode = map.enter(outer.mode if outer.has_rows else outer.mode_near(map.centre))
            elif self.has_rows:
                mode = Barrier(self).mode(self.centre)
                if not self.matrix_terms:  # the search lands on the walls and kinks, which the barrier only nears
                    mode = find_mode(self, mode)
            elif self.conditioned is not None:
                mode = self.conditioned[0].leave(self.conditioned[1].mode)
            elif self.normal is not None:
                mode = self.normal.centre
            elif self.reduced is not None:
                mode = self.reduced[0].leave(self.reduced[1].mode)
            else:
                mode = find_mode(self, self.smooth.rough_mode() if self.is_smooth else None)
        return frozen(np.clip(mode, self.lower, self.upper))

    @cached_property
    def has_rows(self) -> bool:
        """Whether the target as the user stated it has a penalty or a constraint that acts through a matrix.

        Very precise observations count as constraints, unless a change of coordinates already deals with them.
        """
        if self.origin is not None:
            return self.origin[0].has_rows
        if self.matrix_terms:
            return True
        with serial_blas():
            return has_precise_rows(self) and self.reduced is None and self.conditioned is None

    @property
    def inner_point(self) -> Array:
        """A point strictly inside every wall, which took no search for a mode."""
        if self.origin is not None:
            return self.origin[1].enter(self.origin[0].inner_point)
        if self.interior is not None:
            return self.interior
        margin = np.minimum(
            np.maximum(1, 1e-6 * abs(np.clip(0, self.lower, self.upper))), (self.upper - self.lower) / 2
        )
        fallback = self.smooth.fallback_start()
        return np.clip(np.zeros(self.dim) if fallback is None else fallback, self.lower + margin, self.upper - margin)

    @cached_property
    def centre(self) -> Centre:
        """A typical point, well clear of the walls, with the precision of a normal law that resembles the target."""
        with serial_blas():
            if self.origin is not None:
                x, curvature = self.origin[0].centre
                map = self.origin[1]
                return Centre(map.enter(x), curvature.congruent(map.matrix))
            return Barrier(self).centre(self.inner_point)

    @property
    def anchor(self) -> Array:
        """Where chains begin: the mode, or with `has_rows` the centre, since a mode in a corner would trap them."""
        return self.centre.x if self.has_rows else self.mode

    def mode_near(self, guess: Array | None) -> Array:
        """The `anchor`. A user's potential may be undefined wherever the search would begin without a guess."""
        if self.has_rows:
            return self.anchor
        return find_mode(self, guess) if guess is not None and self.smooth.is_callback else self.mode

    def curvature_at(self, mode: Array) -> Operator:
        """The precision of a normal law that resembles the target."""
        if self.has_rows:
            return self.centre.curvature
        if self.origin is not None and self.matrix_terms:  # differences of gradients cannot see past walls
            return self.origin[0].curvature_at(self.origin[1].leave(mode)).congruent(self.origin[1].matrix)
        return curvature_at(self, mode)

    def laplace_map(self, mode: Array) -> AffineMap:
        """The map that whitens that normal law."""
        if self.conditioned is None:
            return laplace_map(mode, self.curvature_at(mode))
        map, form = self.conditioned
        return AffineMap(mode, map.matrix.after(form.laplace_map(form.mode).matrix))

    @cached_property
    def spectrum(self) -> Array:
        """The eigenvalues of the curvature at the mode."""
        with serial_blas():
            values = self.curvature_at(self.anchor).eigenvalues()
        return frozen(np.maximum(values, self.smooth.convexity or 1e-32 * values.max()))


def memoised(function: Callable[[NormalForm], T]) -> Callable[[NormalForm], T]:
    """For a costly function of a form alone, which short runs on one target would otherwise compute again and again.

    As with `cached_property`, the value lives as long as the form, and goes with it to an executor's workers.
    """
    key = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def remembering(form: NormalForm) -> T:
        if key not in vars(form):
            vars(form)[key] = function(form)
        return vars(form)[key]

    return remembering
