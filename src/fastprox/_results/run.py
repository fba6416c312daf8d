"""The result of `evolve`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._geometry.tuning import Tuning
from fastprox._results.base import Result
from fastprox._state.moments import pool
from fastprox._state.source import Source
from fastprox._state.stats import Stats
from fastprox._storage import format as parts
from fastprox._storage.record import Record, require
from fastprox._validation.checks import Array
from fastprox.samplers import Sampler


@dataclass(frozen=True, eq=False, repr=False)
class Run(Result):
    """Chains after a fixed number of steps.

    Attributes
    ----------
    positions : (chain, dim) array
        After the last step.
    draws : (chain, draw, dim) array or None
        After steps `every`, 2 `every`, ...; None without `every` or with `keep="moments"`.
    mean, variance : (dim,) arrays
        Of all draws, stored or not; of `positions` if there are none.
    sampler : Sampler
        With the step size and oracle that were used.
    biased : bool
        The sampler's stationary law is not the target.
    steps : int
    every : int or None
    tuning : Tuning or None
    stats : Stats
    """

    positions: Array
    draws: Array | None
    sampler: Sampler
    every: int | None
    tuning: Tuning | None
    stats: Stats
    _chains: Chains
    _goal: int  # the steps that were asked for
    _source: Source

    def __repr__(self) -> str:
        count, dim = self.positions.shape
        note = "; biased: its stationary law is not the target" if self.biased else ""
        return f"Run({count} chains in {dim} dimensions, {self.steps} steps of {self.sampler}{note})"

    @property
    def steps(self) -> int:
        return self._chains.step

    def _pooled(self) -> tuple[Array, Array]:
        if self._chains.moments is None:
            return self.positions.mean(axis=0), self.positions.var(axis=0)
        means, squares = np.hsplit(self._chains.moments, 2)
        return pool(means, squares, self._chains.seen)

    def _to_record(self) -> Record:
        record = Record.new("run")
        parts.put_shared(record, self.sampler, self.tuning, self.stats, self._chains)
        self._source.put(record)
        record.put(every=self.every, goal={"steps": self._goal})
        record.put_arrays(positions=self.positions, draws=self.draws)
        return record

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        count, dim = (positions := record.array("positions", None, None)).shape
        chains, every = parts.get_chains(record, 2 * dim), record.count("every", 1, optional=True)
        require(len(chains) == count, "positions and chains/positions differ in length")
        require(chains.seen == (chains.step // every if every else 0), "chains/seen does not follow from every")
        return cls(
            positions,
            record.array("draws", count, chains.seen, dim) if every and "draws" in record.arrays else None,
            parts.get_sampler(record),
            every,
            parts.get_tuning(record, dim),
            parts.get_stats(record),
            chains,
            record.count("goal/steps", chains.step),
            Source.get(record, count, dim),
        )
