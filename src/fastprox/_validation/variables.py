"""How a target's coordinates group into named variables."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._validation.checks import Array
from fastprox._validation.coords import Coords


class Axis(NamedTuple):
    """`labels` are distinct, and go into the coordinates' names. `coords`, if any, stand in for them in ArviZ."""

    name: str
    labels: tuple[str | int, ...]
    coords: Coords | None = None

    @classmethod
    def of(cls, name: str, values: Iterable[Any], labels: Sequence[str] | None = None) -> Self:
        """With a user's `values`, which keep their type and may repeat. By default they are their own labels."""
        values = list(values)
        own = [int(value) if isinstance(value, int | np.integer) else str(value) for value in values]
        shown: Sequence[Any] = labels or own
        distinct = _distinct(shown)
        coords = Coords.of(values) or Coords("str", tuple(map(str, shown)))
        is_plain = coords.dtype in ("str", "int64") and coords.values == distinct
        return cls(name, distinct, None if is_plain else coords)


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


def _distinct(labels: Sequence[str | int]) -> tuple[str | int, ...]:
    """A label that has been seen before is followed by its position, as in "a#3"."""
    by_text: dict[str, str | int] = {}
    for position, label in enumerate(labels):
        while str(label) in by_text:
            label = f"{label}#{position}"
        by_text[str(label)] = label
    return tuple(by_text.values())
