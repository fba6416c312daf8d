"""What a route through warm-up is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.plan import Plan
from fastprox._inference.runner import Runner
from fastprox._inference.start import Start
from fastprox._inference.warmup.agreement import Agreement
from fastprox.samplers import Sampler
from fastprox.targets import Target


@dataclass(frozen=True, eq=False)
class Request:
    """`sampler` and `moves` are None unless the user chose them."""

    target: Target
    sampler: Sampler | None
    start: Start
    moves: int | None
    rng: np.random.Generator
    runner: Runner


class Warm(NamedTuple):
    """Tuned chains in the plan's coordinates.

    Attributes
    ----------
    memory : int
        Steps in which a chain forgets where it was.
    convex : bool
        False if a user's potential proved not to be.
    required : tuple of int
        Chains that must go on however few are kept, since they are in places that the others have not reached.
    """

    plan: Plan
    chains: Chains
    memory: int
    convex: bool = True
    required: tuple[int, ...] = ()


def furthest_apart(found: Agreement | None) -> tuple[int, ...]:
    """The chains on the two sides of a disagreement, if there is one."""
    if found is None or found.holds:
        return ()
    return int(found.sides.argmin()), int(found.sides.argmax())
