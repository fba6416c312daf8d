"""Fit a regression again without some of its rows, and score those."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._engine.executors import adapt_executor
from fastprox._inference.sample import sample
from fastprox._native.threads import serial_blas, thread_count
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError, SamplingError
from fastprox.regression import scores
from fastprox.regression.model import Index, Model
from fastprox.regression.prediction import log_likelihood
from fastprox.regression.target import RegressionTarget
from fastprox.targets.composite import Composite, Restriction
from fastprox.targets.target import Target

# With this many effective draws, the Monte Carlo error of elpd is about a thirtieth of the root of p_loo.
_ESS = 1000
ESS_OF_ONE_ROW = 4000  # a term that replaces one of loo's should be as precise as the others
_LARGEST_ERROR = 0.2  # of a reliable log mean. It is that of 25 effective draws, and its bias is a tenth as much
# A bridge whose error is over this, over the root of the effective draws, joins laws that overlap by under a third.
_BRIDGE_ERROR = 2.2
_MOST_RUNGS = 48  # fits that lead to the posterior with a row. An outlier 10,000 sds out takes dozens
_MOST_BRIDGED = 10  # rows of one fold. More than a few hard rows have a common cause, such as a column seen in no other


class Task(NamedTuple):
    """The rows to leave out. If they are one, `included` may have its log likelihood at draws that saw it."""

    rows: Index
    seed: list[int]
    included: Array | None = None


class Refit(NamedTuple):
    """The rows' terms, which can be trusted, the Monte Carlo error of their sum, and why the refit failed if it did."""

    terms: Array
    is_reliable: Mask
    error_of_sum: float
    failure: str | None = None


class _Reweighted(RegressionTarget):
    """A model as it is, with the priors, levels and knots that all its rows gave it."""

    def __init__(self, model: Model, family: Any) -> None:
        self.__setstate__({"_model": model, "dim": model.dim, "family": family, "levels": None})


@dataclass(frozen=True, eq=False)
class Refitter:
    """All that a worker needs. `fitted` is the mean of the fit to all rows.

    Each refit has a pilot and a warm-up of its own. Those are what find that a posterior has become improper, wide or
    split in two, which is likeliest when a row that matters is left out.
    """

    regression: _Reweighted
    restriction: Restriction | None
    fitted: Array
    threads: int
    ess: int = _ESS

    @classmethod
    def of(cls, target: Target, fitted: Array, threads: int | None, executor: Any) -> Self:
        regression = _Reweighted(target.model._model, target.model.family)
        restriction = target._restriction if isinstance(target, Composite) else None
        return cls(regression, restriction, fitted, thread_count(threads if executor is None else threads or 1))

    def run(self, tasks: Iterable[Task], executor: Any) -> Iterator[Refit]:
        """Each task's result, in order. An executor gets a task for each worker at a time, so that progress shows."""
        if executor is None:
            yield from map(self.refit, tasks)
            return
        adapter = adapt_executor(executor, partial(replace, self))
        waiting = iter(tasks)
        while some := [(task,) for task in itertools.islice(waiting, adapter.task_count())]:
            yield from adapter.map(Refitter.refit, some)

    @serial_blas()
    def refit(self, task: Task) -> Refit:
        rng = np.random.default_rng(task.seed)
        data = self.regression._model.data
        weights = data.response.weights.copy()
        weights[task.rows] = 0
        try:
            model, draws = self._sample(weights, rng)
        except SamplingError as error:
            return Refit(np.full(len(task.rows), np.nan), np.zeros(len(task.rows), bool), math.nan, str(error))
        first, kind = scores.equal_rows(data.take(task.rows))
        rows = task.rows[first]
        points = scores.thinned(draws, len(rows))
        found = scores.held_out(model, points, data.take(rows), self.fitted, rng, self.threads)
        terms = found.log
        errors = found.errors
        is_reliable = errors <= _LARGEST_ERROR
        is_hard = ~(errors <= (scores.PRECISE if len(task.rows) == 1 else _LARGEST_ERROR))
        is_bridged = is_hard & (is_hard.sum() <= _MOST_BRIDGED)
        for at in np.flatnonzero(is_bridged):
            ladder = {0.0: row_terms(self.regression._model, draws, rows[at])}
            if task.included is not None:
                ladder[1.0] = task.included
            try:
                ratios, steps = self._climb(ladder, weights, rows[at], rng)
            except SamplingError:
                continue  # the plain mean stands, and is judged by its own error
            terms[at] = ratios.sum()
            errors[at] = math.hypot(*steps)
            is_reliable[at] = steps.max() <= _LARGEST_ERROR
        total = math.hypot(found.error_of_sum(kind[~is_bridged[kind]]), *(errors * np.bincount(kind))[is_bridged])
        return Refit(terms[kind], is_reliable[kind], total)

    def _sample(self, weights: Array, rng: np.random.Generator) -> tuple[Model, Array]:
        model = self.regression._model
        response = replace(model.data.response, weights=weights)
        if not response.row_weights.any():
            raise ConvergenceError("No other row is left to fit.")
        model = replace(model, data=replace(model.data, response=response))
        target: Target = _Reweighted(model, self.regression.family)
        if self.restriction is not None:
            target = self.restriction.of(target)
        draws = sample(target, ess=self.ess, rng=rng, threads=self.threads, progress=False).draws
        assert draws is not None
        return model, draws

    def _climb(
        self, ladder: dict[float, Array], weights: Array, row: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The parts, and their errors, of the term of a row that the draws without it seldom suit, such as an outlier.

        The term is the log ratio of the posterior's normalising constants with the row and without it. `ladder` has
        the row's log likelihood at draws in which it has a share of its weight, and neighbouring shares are bridged.
        """
        model = self.regression._model
        weights = weights.copy()

        def add(share: float) -> None:
            weights[row] = share * model.data.response.weights[row]
            ladder[share] = row_terms(model, self._sample(weights, rng)[1], row)

        if 1 not in ladder:
            add(1.0)
        while True:
            steps = list(itertools.pairwise(sorted(ladder)))
            ratios, errors = np.transpose([scores.bridge((b - a) * ladder[a], (b - a) * ladder[b]) for a, b in steps])
            if not errors.max() > _BRIDGE_ERROR / math.sqrt(self.ess) or len(ladder) == _MOST_RUNGS:
                return ratios, errors
            low, high = steps[errors.argmax()]
            # Between normal laws, one over the spread is linear in the share. This makes the two halves equally hard.
            wide, narrow = (math.sqrt(_spread(ladder[each])) for each in (low, high))
            add(low + (high - low) * np.clip(narrow / (narrow + wide), 1e-6, 0.5))


def row_terms(model: Model, draws: Array, row: int) -> Array:
    """One row's log likelihood at (chain, draw, dim) draws, in batches."""
    terms = log_likelihood(model, draws, model.data.take([row]), 1)[..., 0]
    return scores.in_batches(terms, terms.size)


def _spread(terms: Array) -> float:
    """Only the better half counts, since the rest may be astronomically low."""
    return float(np.ptp(np.quantile(terms[np.isfinite(terms)], [0.5, 0.95]))) or np.finfo(float).tiny
