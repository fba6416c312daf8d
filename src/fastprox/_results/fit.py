"""The result of `sample`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._geometry.tuning import Tuning
from fastprox._results.base import Result
from fastprox._state.batches import Batches
from fastprox._state.goal import Goal
from fastprox._state.run_state import Collection
from fastprox._state.source import Source
from fastprox._state.stats import Stats
from fastprox._storage import format as parts
from fastprox._storage.record import Record, require
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.samplers import Sampler
from fastprox.targets import GLM

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

    from fastprox.summary import Summary

_ADJUSTED = ("hamiltonian", "mala", "metropolis")  # their kernels know V and an acceptance probability


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """Draws from a target, with the evidence that they can be trusted.

    Attributes
    ----------
    draws : (chain, draw, dim) array or None
        In the target's own coordinates; None with `keep="moments"`.
    mean, variance : (dim,) arrays
        Of the draws, stored or not.
    converged : bool
        Every coordinate has the effective draws asked for, and the chains agree.
    biased : bool
        The sampler's stationary law is not the target, so neither is what it converges to.
    names : tuple of str
    sampler : Sampler
        With the settings that were used, in the units of `tuning`.
    tuning : Tuning
        Frozen before the first draw. `sample`, `evolve` and `mixing` all take it.
    thin : int
        Steps per draw.
    stats : Stats
    """

    names: tuple[str, ...]
    sampler: Sampler
    tuning: Tuning
    stats: Stats
    _shortfall: str | None
    _kept: Collection
    _goal: Goal
    _source: Source
    _model: GLM | None = None

    def __repr__(self) -> str:
        state = "converged" if self.converged else "NOT converged"
        return (
            f"Fit({len(self._kept.chains)} chains of {self._kept.count} draws in {len(self.names)} dimensions, "
            f"{state}{', biased' if self.biased else ''}, {self.sampler})"
        )

    @property
    def draws(self) -> Array | None:
        return self._kept.draws

    @property
    def converged(self) -> bool:
        return self._shortfall is None

    @property
    def thin(self) -> int:
        return self._kept.thin

    @property
    def _chains(self) -> Chains:
        return self._kept.chains

    def _pooled(self) -> tuple[Array, Array]:
        return self._kept.moments()

    def summary(self, *, probability: float = 0.95) -> "Summary":
        """Each coordinate's mean, sd, central interval, Monte Carlo error, bulk and tail ESS and R-hat.

        With `keep="moments"` there is no interval, and the diagnostics come from batch means.
        """
        from fastprox.summary import Summary, summarize

        notes = []
        if not self.converged:
            notes.append(f"This fit has not converged: {self._shortfall}.")
        if self.biased:
            notes.append(f"{self.sampler} is biased: these describe its own limit, not the target.")
        if self.stats.invalid:
            notes.append(f"{self.stats.invalid:,} proposals were rejected because the potential was NaN.")
        if self.draws is not None:
            return summarize(self.draws, self.names, probability=probability, notes=notes)
        found, sd = self._kept.finished_batches().assess(), np.sqrt(self.variance)
        return Summary.from_moments(
            self.names,
            mean=self.mean,
            sd=sd,
            mcse=sd / np.sqrt(found.ess[0]),
            ess=found.ess[0],
            rhat=found.rhat.max(axis=0),
            nested=len(self._kept.chains) > 32,
            notes=notes,
        )

    def plot(self, coordinates: Any = None) -> "Figure":
        """Densities and traces of the first eight coordinates, or of those given by name or position."""
        from fastprox._results.plot import plot_posterior

        return plot_posterior(self._stored("plot"), self.names, coordinates=coordinates)

    def to_arviz(self, *, log_likelihood: bool | GLM = False) -> "DataTree":
        """The draws as `posterior["x"]` of an xarray DataTree, labelled by name, with sample statistics.

        `log_likelihood=True` adds what `arviz.loo` needs. A loaded fit has no data, so pass its GLM.
        """
        from fastprox._results.export import to_datatree

        draws, statistics = self._stored("to_arviz"), {}
        if self.sampler.method in _ADJUSTED and self._kept.trace is not None:
            trace = self._kept.trace[:, : self._kept.count]
            statistics = {"lp": -trace[..., 0], "acceptance_rate": trace[..., 1]}
        statistics["step_size"] = np.full(draws.shape[:2], self.sampler.step_size)
        model = log_likelihood if isinstance(log_likelihood, GLM) else self._model if log_likelihood else None
        if log_likelihood and model is None:
            raise ValueError("log_likelihood is True, but this fit holds no GLM; pass log_likelihood=the GLM.")
        return to_datatree(
            draws,
            self.names,
            sample_stats=statistics,
            log_likelihood=None if model is None else model.log_likelihood(draws),
            observed=None if model is None else model._response.y,
            attributes={"sampler": repr(self.sampler), "converged": self.converged, "thin": self.thin},
        )

    def _to_record(self) -> Record:
        record, kept, goal = Record.new("fit"), self._kept.trimmed(), self._goal
        parts.put_shared(record, self.sampler, self.tuning, self.stats, kept.chains)
        self._source.put(record)
        record.put(names=list(self.names), shortfall=self._shortfall, thin=kept.thin, batch_size=kept.batches.size)
        record.put("goal", ess=goal.ess, draws=goal.draws, thins=goal.thins)
        batches = np.reshape(kept.batches.done, (len(kept.batches.done), len(kept.chains), 4 * len(self.names)))
        record.put_arrays(draws=kept.store, trace=kept.trace, centre=kept.centre, batches=batches)
        return record

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        dim = len(centre := record.array("centre", None, finite=True))
        chains, tuning = parts.get_chains(record, 4 * dim), parts.get_tuning(record, dim)
        if tuning is None:
            raise ValueError("tuning is null")
        thin, size = record.count("thin", 1), record.count("batch_size", 1)
        done, seen = divmod(draws := chains.step // thin, size)
        require(chains.seen == seen, "chains/seen does not follow from thin and batch_size")
        batches = Batches(size, tuple(record.array("batches", done, len(chains), 4 * dim)))
        kept = Collection(chains, centre, thin, None, None, batches)
        if "draws" in record.arrays:
            store, trace = record.array("draws", len(chains), draws, dim), record.array("trace", len(chains), draws, 2)
            kept = replace(kept, store=store, trace=trace)
        length = record.count("goal/draws", max(draws, 1), optional=True)
        return cls(
            checks.labels(record.get("names", list), dim),
            parts.get_sampler(record),
            tuning,
            parts.get_stats(record),
            record.get("shortfall", str, None),
            kept,
            Goal(record.count("goal/ess", 1), length, record.get("goal/thins", bool) and length is None),
            Source.get(record, len(chains), dim),
        )

    def _stored(self, method: str) -> Array:
        if self.draws is None:
            raise ValueError(f"{method}() needs draws, but keep was 'moments'; sample again with keep='draws'.")
        return self.draws
