"""Log-concave targets without linear constraints, which are searched alone and as the smooth part of a `Composite`."""

from collections.abc import Callable
from typing import NamedTuple

import fastprox as fp
from bench.search.importance import PILOT, importance
from bench.search.problem import DRAWS, Array, Generator, Problem, Units, Weighted

ANY_TARGET = (fp.Hamiltonian(), fp.MALA(), fp.Proximal(), fp.Proximal(oracle="metropolis"))
WITH_GIBBS = (*ANY_TARGET, fp.Gibbs(), fp.Gibbs())  # twice, since it has more ways to go wrong


class Smooth(NamedTuple):
    """`log_density` and `draw` are in the tame coordinates of `units`, where the mass is within a few units of 0."""

    about: str
    units: Units
    build: Callable[[], fp.Target]
    log_density: Callable[[Array], Array]
    draw: Callable[[Generator, int], Array] | None = None
    samplers: tuple[fp.Sampler | None, ...] = ANY_TARGET

    def alone(self) -> Problem:
        def reference(rng: Generator) -> Weighted:
            if self.draw is not None:
                return Weighted.equally(self.units.leave(self.draw(rng, DRAWS)))
            u, log_weights = importance(self.log_density, 2 * rng.normal(size=(PILOT, len(self.units.loc))), rng)
            return Weighted(self.units.leave(u), log_weights)

        return Problem(f"{self.about}, {self.units}", self.build, reference, self.samplers)
