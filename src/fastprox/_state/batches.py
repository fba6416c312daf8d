"""Effective sizes and agreement from batch means, which need no stored draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastprox._validation.checks import Array, Mask

_FIRST_SIZE = 16  # a first batch has this many draws, which is several correlation times of the default sampler
_MANY = 64  # from this many chains, their own means give the effective size, however short they are
_TOTAL = 512  # batches are merged in pairs once all the chains together have this many
_PART = 2**16  # batch means that are judged at a time, so that working arrays stay small
_LEAST_WIDTH = 32  # coordinates that are judged at a time, so that the parts stay few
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
        is_fixed = np.isin(np.arange(len(self.kurtosis)), fixed) if fixed else False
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
        return bool(self.done) and len(self.done) >= _most(len(self.done[0]))

    @property
    def is_due_for_assessment(self) -> bool:
        """It is so often enough that a run overshoots its goal by at most an eighth."""
        return len(self.done) >= 2 and len(self.done) % max(1, 32 // len(self.done[0])) == 0

    @property
    def _by_whole_chains(self) -> bool:
        return len(self.done[0]) >= _MANY or len(self.done) == 1

    @property
    def error(self) -> float:
        """The relative standard error of the effective sizes."""
        units = len(self.done[0]) * (1 if self._by_whole_chains else len(self.done))
        return (2 / max(units - 1, 1)) ** 0.5

    def plus(self, moments: Array) -> Self:
        return type(self)(self.size, (*self.done, moments))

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
        return type(self)(self.size, tuple(moments.reshape(len(moments), 4, -1)[:, :, places] for moments in self.done))

    def _parts(self) -> Iterator[tuple[slice, Self]]:
        """The batches of a few coordinates at a time, so that working arrays are small beside the draws."""
        width = max(_LEAST_WIDTH, _PART // (len(self.done) * len(self.done[0])))
        for first in range(0, self.done[0][0].size // 4, width):
            where = slice(first, first + width)
            yield where, self.take(where)

    def _split(self) -> tuple[Array, Array]:
        """Means of shape (batch, chain, 2, dim), and the mean over batches and chains of the squares."""
        shaped = [moments.reshape(len(moments), 2, 2, -1) for moments in self.done]
        squares = np.zeros_like(shaped[0][:, :, 1])
        for moments in shaped:
            squares += moments[:, :, 1]
        return np.array([moments[:, :, 0] for moments in shaped]), squares.mean(axis=0) / len(shaped)

    def chain_means(self, most: int) -> Array:
        """(chain, stretch, dim) means of each chain in at most so many stretches. Short chains, being many, get one."""
        count = 1 if self._by_whole_chains else min(most, len(self.done))
        means = [moments[:, : moments.shape[1] // 4] for moments in self.done]
        parts = np.array_split(np.arange(len(means)), count)
        return np.stack([sum(means[at] for at in part) / len(part) for part in parts], axis=1)

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of all the draws."""
        parts = []
        for _, part in self._parts():
            means, squares = part._split()
            parts.append(pool(means[:, :, 0].reshape(-1, means.shape[-1]), squares[:1], self.size))
        mean, variance = np.hstack(parts)
        return mean, variance

    def are_coarse(self) -> Mask:
        """The coordinates that span so few floats that their batches' means are blurred by rounding."""
        mean, squares = np.split(self.done[-1], 4, axis=1)[:2]
        sd = np.sqrt(squares.mean(axis=0) / self.size) + np.ptp(mean, axis=0)
        return sd < _FINE * np.spacing(abs(mean[0]))

    def assess(self, nested: bool = True, centre: Array | None = None) -> Assessment:
        """Unless `nested`, R-hat asks that every chain be long, however many there are.

        `centre` is the point that the squares were taken about, where it may be far from the mean.
        """
        parts = [part._assess(nested, None if centre is None else centre[where]) for where, part in self._parts()]
        return Assessment(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))

    def _assess(self, nested: bool, centre: Array | None) -> Assessment:
        """`time`, of shape (2, dim), is the draws per effective draw: how much more means vary than if independent."""
        means, squares = self._split()
        batches, chains = means.shape[:2]
        offset = 0 if centre is None else abs(means[:, :, 0].mean(axis=(0, 1)) - centre)
        means -= means.mean(axis=(0, 1))
        with np.errstate(all="ignore"):
            between = np.einsum("bcpd,bcpd->pd", means, means) / (batches * chains)
            variance = squares / self.size + between
            if self._by_whole_chains:
                units = chains
                time = self.draws * means.mean(axis=0).var(axis=0) * units / np.float64(units - 1) / variance
                # Chains that drift may have like means. Their batches' means then differ by more than noise explains.
                time = np.maximum(time, self.size * between / variance / (1 + _NOISE * self.error))
            else:
                units = batches * chains
                time = self.size * between * units / (units - 1) / variance
                time *= 1 + time / (2 * self.size)  # batches miss the correlation across their ends
            ess = chains * self.draws / np.maximum(time, 1)
            # The offset adds at most 2 offset sd to the squares' own sd.
            kurtosis = (
                1 + np.maximum(np.sqrt(variance[1]) - 2 * offset * np.sqrt(variance[0]), 0) ** 2 / variance[0] ** 2
            )
            half = max(1, batches // 2)
            halves = np.stack([means[:half].mean(axis=0), means[-half:].mean(axis=0)][: min(2, batches)])
            return Assessment(ess, _rhat(halves, variance, half * self.size, nested), kurtosis, _drift(halves))


def _most(chains: int) -> int:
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
    spread = halves.var(axis=(0, 1))
    return np.sqrt(1 + (spread * groups / np.float64(groups - 1) / np.maximum(variance - spread, 0) - 1 / length))


def _drift(halves: Array) -> Array:
    """Short chains that all lean the same way agree with each other, but not with their own past."""
    if halves.shape[1] < _MANY or len(halves) == 1:
        return np.zeros(halves.shape[2:])
    change = halves[1] - halves[0]
    return abs(change.mean(axis=0)) / change.std(axis=0) * np.sqrt(len(change))
