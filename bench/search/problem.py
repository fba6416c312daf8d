"""What a kind of problem provides, and the random choices that all kinds share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

import fastprox as fp
from bench.search.quadrature import Marginal

Array = np.ndarray
Generator = np.random.Generator
T = TypeVar("T")

DRAWS = 20_000  # of a reference, whose error is then well under a fit's


class Weighted(NamedTuple):
    """Independent draws, as (draw, quantity), with their unnormalised log weights."""

    values: Array
    log_weights: Array

    @classmethod
    def equally(cls, values: Array) -> "Weighted":
        return cls(values, np.zeros(len(values)))

    def normalised(self) -> tuple[Array, Array]:
        """The values that have any weight, and those weights, which sum to 1."""
        kept = self.log_weights > np.nanmax(self.log_weights, initial=-np.inf) - 40
        weights = np.exp(self.log_weights[kept] - self.log_weights[kept].max(initial=-np.inf))
        return self.values[kept], weights / weights.sum()

    def size(self) -> float:
        """The number of equally weighted draws that would be as precise."""
        weights = self.normalised()[1]
        return 1 / (weights @ weights) if len(weights) else 0.0


@dataclass(frozen=True)
class Problem:
    """A proper target, and a way to draw from its law without fastprox."""

    about: str
    build: Callable[[], fp.Target]
    reference: Callable[[Generator], Weighted]
    samplers: Sequence[fp.Sampler | None] = (fp.Hamiltonian(),)  # those that the manual says can serve the target
    names: Sequence[str] | None = None  # of the reference's columns, unless they are the coordinates in order
    read: Callable[[fp.Target, fp.Fit], Array] | None = None  # those columns, where they are not coordinates
    light_tails: bool = True  # whether means and variances can be compared
    may_refuse: bool = False  # whether an error is a fair outcome, as it is for two distant modes
    marginal: Callable[[], Marginal] | None = None  # the exact law of the only column, where quadrature gives it


class Units(NamedTuple):
    """A problem is made in tame coordinates u, and fastprox gets it in x = loc + scale * u."""

    loc: Array
    scale: Array

    @classmethod
    def random(cls, rng: Generator, dim: int, furthest: float = 1e4) -> "Units":
        common = pick(rng, [1, 1, log_uniform(rng, 1e-6, 1e6)])
        scale = common * 10 ** (pick(rng, [0, 0, 1, 4]) * rng.uniform(-1, 1, dim))
        return cls(pick(rng, [0, 0, 3, furthest]) * scale * rng.normal(size=dim), scale)

    def __str__(self) -> str:
        return f"scales {self.scale.min():.0e} to {self.scale.max():.0e}, {abs(self.loc / self.scale).max():.0f} from 0"

    def leave(self, u: Array) -> Array:
        return self.loc + self.scale * u

    def enter(self, x: Array) -> Array:
        return (x - self.loc) / self.scale


def pick(rng: Generator, options: Sequence[T]) -> T:
    """Unlike `rng.choice`, this leaves the option's type as it is."""
    return options[rng.integers(len(options))]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def rotation(rng: Generator, dim: int) -> Array:
    return np.linalg.qr(rng.normal(size=(dim, dim)))[0]
