"""How a target's coordinates group into named variables."""

import itertools
import math
from typing import NamedTuple

from fastprox._validation.checks import Array


class Axis(NamedTuple):
    name: str
    labels: tuple[str | int, ...]


class Variable(NamedTuple):
    """An array of coordinates, in row-major order from `start` and `stride` apart. With no `axes` it is just one.

    Varying effects are marked `is_effect`. They follow the population's quantities, which a summary leads with.
    """

    name: str
    start: int
    axes: tuple[Axis, ...] = ()
    stride: int = 1
    is_effect: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def names(self) -> list[str]:
        entries = itertools.product(*(map(str, axis.labels) for axis in self.axes))
        return [f"{self.name}[{', '.join(entry)}]" for entry in entries] if self.axes else [self.name]

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.stride * (math.prod(self.shape) - 1) + 1, self.stride)

    def of(self, draws: Array) -> Array:
        """A view of its entries of (chain, draw, dim) draws, with its own axes last."""
        return draws[:, :, self.places].reshape(*draws.shape[:2], *self.shape)
