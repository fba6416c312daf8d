"""Cross-validation by refitting: without each row that importance sampling fails on, or without each of k folds."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._engine.executors import check_executor
from fastprox._engine.pacing import Progress
from fastprox._inference.loop import wants_result
from fastprox._native.threads import serial_blas
from fastprox._results import Fit
from fastprox._validation import checks
from fastprox._validation.checks import Array, Seed
from fastprox.regression import scores
from fastprox.regression.formula.target import Regression
from fastprox.regression.inputs import check_same_rows
from fastprox.regression.loo import LARGEST_K, Folds, Loo, Scored
from fastprox.regression.model import Index
from fastprox.regression.prediction import log_likelihood, predict
from fastprox.regression.refits import ESS_OF_ONE_ROW, Refit, Refitter, Task, row_terms
from fastprox.targets.target import Target

# Where a row alone fixes a coefficient, its estimate of k is under 0.7 in a tenth of fits, though its term is far out.
# So a row is also refitted if its estimate is over the first of these, and its leverage over the second.
_DOUBTFUL_K = 0.4
_SELF_FITTED = 0.85


class CrossValidation:
    """The refits of one call. `target` is exactly the one that the fit came from."""

    def __init__(
        self, fit: Fit, target: Target, rng: Seed, threads: int | None, progress: bool | None, executor: Any
    ) -> None:
        self.fit = fit
        self.regression = target.model
        self.model = target.model._model
        self.rng = checks.generator(rng)
        self.seed = self.rng.integers(2**63, size=2).tolist()
        self.threads = threads
        self.executor = check_executor(executor)
        self.bar = Progress(progress, "refit", unit="fits")
        self.refitter = Refitter.of(target, fit.mean, threads, executor)

    def mend(self, result: Loo) -> Loo:
        """With the unreliable rows' terms from refits. Equal rows share one."""
        doubtful = np.flatnonzero((result.pareto_k > _DOUBTFUL_K) & (result.pareto_k <= result.largest_k))
        self_fitted = [row for row in doubtful.tolist() if self._leverage(row) > _SELF_FITTED]
        rows = np.union1d(result.unreliable, np.array(self_fitted, np.intp))
        if not len(rows):
            return result
        first, kind = scores.equal_rows(self.model.data.take(rows))
        draws = self.fit.draws if self.fit.converged and not self.fit.biased else None
        tasks = (
            Task(np.array([row]), [*self.seed, row], None if draws is None else row_terms(self.model, draws, row))
            for row in rows[first].tolist()
        )
        return self._run(replace(self.refitter, ess=ESS_OF_ONE_ROW), result, tasks, _members(rows, kind))

    def _leverage(self, row: int) -> float:
        """The row's share of the precision of its own predictor. For a normal posterior, that is the true k."""
        draws = self.fit._stored("loo()")
        data = self.model.data.take([row])
        terms = log_likelihood(self.model, draws, data, 1).ravel()
        eta = predict(self.model, draws, data, link=True).reshape(len(terms), -1)
        eta -= eta.mean(axis=0)
        eta /= eta.std(axis=0).clip(np.finfo(float).tiny)
        powers = np.column_stack([np.ones(len(eta)), eta, -(eta**2) / 2])
        with serial_blas():
            return np.linalg.lstsq(powers, terms)[0][-eta.shape[1] :].max()

    def kfold(self, k: int, by: Any) -> Loo:
        k = checks.count("k", k, minimum=2)
        data = self.model.data
        counts = data.response.row_weights > 0
        rows = np.flatnonzero(counts)
        units = np.full(len(data), -1)
        units[rows] = np.arange(len(rows)) if by is None else _numbered(self._labels(by), rows)
        if units.max() < 1:
            found = "This fit has only one row" if by is None else "by has only one level"
            raise ValueError(f"{found} that counts, so nothing is left to fit without it; kfold needs two or more.")
        folds = np.where(counts, self.rng.permutation(units.max() + 1)[units] % min(k, len(rows)), -1)
        members = _members(rows, folds[rows])
        two_points = np.array([self.fit.mean, self.fit._state.source.points[0]])
        is_affected = np.not_equal(*log_likelihood(self.model, two_points, data, self.threads))
        unscored = Loo(
            np.where(counts, np.nan, 0),
            self._in_sample(),
            np.where(counts, np.inf, -np.inf),
            is_affected,
            LARGEST_K,
            Scored.of(self.model),
            _folds=Folds(folds, units, by if isinstance(by, str) else None),
        )
        tasks = (Task(each, [*self.seed, at]) for at, each in enumerate(members))
        return self._run(self.refitter, unscored, tasks, members)

    def _labels(self, by: Any) -> Any:
        if isinstance(by, str) and not isinstance(self.regression, Regression):
            raise ValueError(f"by is {by!r}, but a GLM has no table; pass an array with each row's label.")
        if isinstance(by, str):
            return np.asarray(self.regression._table[by], object)
        if isinstance(self.regression, Regression):
            check_same_rows(data=self.regression._table.labelled, by=by)
        labels = np.asarray(by, object)
        rows = len(self.model.data)
        if labels.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"by has shape {labels.shape}; pass one column's name, or a label for each of {rows} rows."
            )
        return labels.ravel()

    def _in_sample(self) -> Array:
        """Each row's log predictive density under the fit to all rows, if that has the draws to tell."""
        draws = self.fit.draws
        if draws is None or draws[..., 0].size < scores.BATCHES:
            return np.full(len(self.model.data), np.nan)
        first, kind = scores.equal_rows(self.model.data)
        points = scores.thinned(draws, len(first), share=0.25)  # p_loo needs less precision
        return scores.mean_likelihoods(self.model, points, self.model.data.take(first), self.threads).log[kind]

    def _run(self, refitter: Refitter, result: Loo, tasks: Iterable[Task], members: list[Index]) -> Loo:
        """`result` with each task's terms for its members. Whatever stops it carries the work so far as `.result`."""
        refits: list[Refit] = []
        try:
            with self.bar:
                self.bar.restart("refit", len(members))
                self.bar.update(0)
                for refit in refitter.run(tasks, self.executor):
                    refits.append(refit)
                    self.bar.update(1)
        except BaseException as stop:
            if wants_result(stop) or isinstance(getattr(stop, "result", None), Fit):
                stop.result = _with_refits(result, members, refits)  # type: ignore[attr-defined]
            raise
        return _with_refits(result, members, refits)


def _with_refits(result: Loo, members: list[Index], refits: list[Refit]) -> Loo:
    terms = result._all_rows.copy()
    shapes = result.pareto_k.copy()
    is_refitted = np.zeros(len(terms), bool)
    errors = []
    causes = [] if len(refits) == len(members) else [f"It was stopped after {len(refits)} of {len(members)} refits."]
    for rows, refit in zip(members, refits, strict=False):
        if refit.failure is not None:
            which = f"row {rows[0]}" if len(rows) == 1 else f"the fold of row {rows[0]}"
            causes.append(f"The refit without {which} failed. {refit.failure}")
            continue
        is_reliable = np.broadcast_to(refit.is_reliable, len(rows))
        terms[rows] = refit.terms
        shapes[rows[is_reliable]] = -np.inf
        is_refitted[rows] = True
        errors.append(refit.error_of_sum * len(rows) / len(refit.terms))
        if not is_reliable.all():
            causes.append(
                f"Too few draws of its refit suit row {rows[~is_reliable][0]}, so its term is probably too low. That "
                "happens where rows need a coefficient that only their own fold informs, or are far outliers. Give "
                "such a coefficient a tighter prior, or use more folds."
            )
    refitted = np.flatnonzero(is_refitted)
    mcse = math.hypot(*errors)
    return replace(
        result, _all_rows=terms, pareto_k=shapes, refitted=refitted, mcse=mcse, _cause=next(iter(causes), None)
    )


def _members(rows: Index, sets: Index) -> list[Index]:
    """The rows of each set, given each one's number."""
    return np.split(rows[np.argsort(sets, kind="stable")], np.cumsum(np.bincount(sets))[:-1])


def _numbered(labels: Any, rows: Index) -> Index:
    """These rows' levels, numbered as they first appear. So the folds do not depend on how a table holds its labels."""
    numbers: dict[Any, int] = {}
    found = np.array([numbers.setdefault(label, len(numbers)) for label in labels[rows]], np.intp)
    for label, number in numbers.items():
        is_itself = label == label  # pandas' NA gives itself, which is neither true nor false
        if label is None or not isinstance(is_itself, bool | np.bool_) or not is_itself:
            raise ValueError(f"by is missing in row {rows[found == number][0]}; give every row a label.")
    return found
