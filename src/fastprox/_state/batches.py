"""Effective sizes and agreement from batch means, which need no stored draws."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from fastprox._diagnostics._sums import batch_sums, series_sums
from fastprox._validation.checks import Array, Mask

_FIRST_SIZE = 16  # a first batch has this many draws, which is several correlation times of the default sampler
_MANY = 64  # from this many chains, their own means give the effective size, however short they are
_TOTAL = 512  # batches are merged in pairs once all the chains together have this many
_NOISE = 3  # the estimate from whole chains stands unless that from batches is this many standard errors above it
_FINE = 1e4  # an sd must span this many floats, so that the sd of a mean of 10,000 draws spans a hundred
GROUPS = 32  # R-hat compares at most this many groups of chains


class Assessment(NamedTuple):
    """Row 0 is about the coordinates and row 1 about their centred squares."""

    ess: Array  # (2, dim)
    rhat: Array  # (2, dim)
    kurtosis: Array  # (dim,)
    drift: Array  # (2, dim): how many standard errors apart the halves of many chains are

    def ignoring(self, fixed: tuple[int, ...]) -> "Assessment":
        """With nothing against these coordinates, which are constants."""
        if not fixed:
            return self
        is_fixed = np.isin(np.arange(len(self.kurtosis)), fixed)
        return Assessment(
            *(np.where(is_fixed, best, found) for best, found in zip((np.inf, 1, 0, 0), self, strict=True))
        )


@dataclass(frozen=True, eq=False)
class Batches:
    """Each of `done` holds, per chain, the moments of `size` consecutive draws, as in `Chains.moments`."""

    size: int
    done: tuple[Array, ...] = ()

    @classmethod
    def first(cls, chains: int) -> Self:
        """The size does not depend on `ess`, so that a resumed fit has the bits of one that was longer at once."""
        return cls(1 if chains >= _MANY else _FIRST_SIZE)

    @property
    def draws(self) -> int:
        return self.size * len(self.done)

    @property
    def full(self) -> bool:
        return bool(self.done) and len(self.done) >= most_batches(len(self.done[0]))

    @property
    def by_whole_chains(self) -> bool:
        """Whether the chains are so many, or so short, that each serves as one batch."""
        return len(self.done[0]) >= _MANY or len(self.done) == 1

    @property
    def error(self) -> float:
        """The relative standard error of the effective sizes."""
        return error_of(len(self.done), len(self.done[0]))

    @cached_property
    def _sums(self) -> tuple[Array, Array, Array, Array]:
        return batch_sums(self.done)

    def plus(self, batches: tuple[Array, ...]) -> Self:
        return type(self)(self.size, self.done + batches)

    def merged(self) -> Self:
        """Half as many, twice as long."""
        done = []
        for first, second in zip(self.done[::2], self.done[1::2], strict=True):
            a, b = (moments.reshape(len(moments), 2, 2, -1) for moments in (first, second))
            both = a + b
            both[:, :, 0] /= 2
            both[:, :, 1] += (a[:, :, 0] - b[:, :, 0]) ** 2 * (self.size / 2)
            done.append(both.reshape(first.shape))
        return type(self)(2 * self.size, tuple(done))

    @classmethod
    def of(cls, draws: Array, size: int, centre: Array) -> Self:
        done = []
        for first in range(0, draws.shape[1], size):
            part = np.ascontiguousarray(draws[:, first : first + size])  # the order of sums must not follow the layout
            columns = [(x.mean(axis=1), size * x.var(axis=1)) for x in (part, (part - centre) ** 2)]
            done.append(np.hstack([*columns[0], *columns[1]]))
        return cls(size, tuple(done))

    def take(self, places: list[int] | slice) -> Self:
        """The batches of some of the coordinates."""
        taken = (moments.reshape(len(moments), 4, -1)[:, :, places] for moments in self.done)
        return type(self)(self.size, tuple(moments.reshape(len(moments), -1) for moments in taken))

    def chain_means(self, stretches: int) -> Array:
        """(chain, stretch, dim) means of each chain in so many nearly equal stretches, each of at least one batch."""
        dim = self.done[0].shape[1] // 4
        ends = [len(self.done) * stretch // stretches for stretch in range(stretches + 1)]
        parts = [self.done[first:end] for first, end in pairwise(ends)]
        return np.array([sum(moments[:, :dim] for moments in part) / len(part) for part in parts]).swapaxes(0, 1)

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of all the draws."""
        mean, between, within, _ = self._sums
        return mean[0], within[0] / self.size + between[0]

    def are_coarse(self) -> Mask:
        """The coordinates that span so few floats that their batches' means are blurred by rounding."""
        mean, squares = self.done[-1].reshape(len(self.done[-1]), 4, -1).swapaxes(0, 1)[:2]
        sd = np.sqrt(squares.sum(axis=0) / (len(squares) * self.size)) + (mean.max(axis=0) - mean.min(axis=0))
        return sd < _FINE * np.spacing(abs(mean[0]))

    def assess(self, nested: bool = True, centre: Array | None = None) -> Assessment:
        """Unless `nested`, R-hat asks that every chain be long, however many there are.

        `centre` is the point that the squares were taken about, where it may be far from the mean.
        """
        mean, between, within, parts = self._sums
        batches = len(self.done)
        chains = len(self.done[0])
        offset = 0 if centre is None else abs(mean[0] - centre)
        with np.errstate(all="ignore"):
            variance = within / self.size + between
            # `time` is the draws per effective draw: how much more means vary than if draws were independent.
            if self.by_whole_chains:
                time = self.draws * _variance(parts[2:]) * chains / np.float64(chains - 1) / variance
                # Chains that drift may have like means. Their batches' means then differ by more than noise explains.
                time = np.maximum(time, self.size * between / variance / (1 + _NOISE * self.error))
            else:
                units = batches * chains
                time = self.size * units / (units - 1) * between / variance
                time *= 1 + time / (2 * self.size)  # batches miss the correlation across their ends
            ess = chains * self.draws / np.maximum(time, 1)
            # The offset adds at most 2 offset sd to the squares' own sd.
            sd, sd_of_squares = np.sqrt(variance)
            kurtosis = 1 + (np.maximum(sd_of_squares - 2 * offset * sd, 0) / variance[0]) ** 2
            halves = parts[: min(2, batches)]
            rhat = _rhat(halves, variance, max(1, batches // 2) * self.size, nested)
            return Assessment(ess, rhat, kurtosis, _drift(halves))


def error_of(batches: int, chains: int) -> float:
    """The relative standard error of the effective sizes from so many batches."""
    units = chains if chains >= _MANY else chains * batches
    return (2 / max(units - 1, 1)) ** 0.5


def is_due_for_assessment(batches: int, chains: int) -> bool:
    """It is due after every 32 batches of all the chains together, since fewer would hardly change the verdict."""
    return batches >= 2 and batches % max(1, 32 // chains) == 0


def most_batches(chains: int) -> int:
    """The number of batches at which they are merged."""
    return max(8, _TOTAL // chains // 2 * 2)


def pool(means: Array, squares: Array, count: int) -> tuple[Array, Array]:
    """The mean and variance of all draws, from rows that each sum up `count` of them."""
    mean = means[0] + (means - means[0]).mean(axis=0)  # a plain sum loses digits far from the origin
    return mean, squares.mean(axis=0) / count + ((means - mean) ** 2).mean(axis=0)


def _rhat(halves: Array, variance: Array, length: float, nested: bool) -> Array:
    """Split R-hat, from the means of half chains. To nest it, many chains are pooled into groups first."""
    chains = halves.shape[1]
    if nested and chains > GROUPS:
        edges = -(-np.arange(GROUPS + 1) * chains // GROUPS)
        halves = np.add.reduceat(halves, edges[:-1], axis=1) / np.diff(edges)[:, None, None]
        length *= chains / GROUPS
    groups = halves.shape[0] * halves.shape[1]
    spread = _variance(halves)
    return np.sqrt(1 + (spread * groups / np.float64(groups - 1) / np.maximum(variance - spread, 0) - 1 / length))


def _variance(means: Array) -> Array:
    """Over the first two axes of a (part, chain, 2, dim) array."""
    return series_sums(means.reshape(*means.shape[:2], -1))[1].reshape(2, -1)


def _drift(halves: Array) -> Array:
    """Short chains that all lean the same way agree with each other, but not with their own past."""
    if halves.shape[1] < _MANY or len(halves) == 1:
        return np.zeros(halves.shape[2:])
    change = halves[1] - halves[0]
    return abs(change.mean(axis=0)) / change.std(axis=0) * np.sqrt(len(change))
