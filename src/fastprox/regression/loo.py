"""How well a regression predicts each row from the others."""

import math
import textwrap
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._diagnostics.effective_size import ess
from fastprox._validation.checks import Array, frozen
from fastprox.errors import ReliabilityWarning
from fastprox.regression._psis import leave_one_out
from fastprox.regression.families.response import LEFT
from fastprox.regression.model import Index, Model
from fastprox.regression.scores import CHUNK_ENTRIES, by_chunks, equal_rows, likelihoods

# Beyond this Pareto k, no practical number of draws gives a reliable estimate (Vehtari and others, 2024).
LARGEST_K = 0.7
_EQUAL = 1e-8  # log weights this close are as good as equal, whatever shape their differences have
_FEWEST_DRAWS = 25  # a fifth of the draws may form the tail, and a fit to it needs five
_MOST_ADVISED = 20  # with more unreliable rows than this, ten folds cost much less than a refit for each
_FEWEST_ROWS = 8, 64  # a chunk reads the draws of every coefficient, so between these it has a row for each
_MOST_ROWS = 512
# Two outcomes are the same if they differ by this share of their size, or of their range if that is less. A copy in
# single precision is that close.
_SAME = 1e-6


class Scored(NamedTuple):
    """The outcomes that a model was scored on. `labels` holds each row's own value, where those are levels."""

    name: str
    numbers: Array
    labels: Any
    weights: Array
    trials: Array | None
    censored: Any  # each row's word for it

    @classmethod
    def of(cls, model: Model) -> Self:
        name, levels = model.outcome
        response = model.data.response
        labels = np.array(levels, object)[response.y.astype(np.intp)] if levels else None
        sides = np.zeros(len(response.y)) if response.censored is None else response.censored
        censored = np.array(["left", "none", "right"], object)[sides.astype(np.intp) - LEFT]
        return cls(name, model.observed, labels, response.row_weights, response.trials, censored)

    def check_same(self, other: Self) -> None:
        """Labels match the same labels in any order of levels, and numbers that are their positions."""
        if self.labels is None or other.labels is None:
            ours = self.numbers
            theirs = other.numbers
            differs = abs(ours - theirs) > _SAME * np.minimum(abs(ours), np.ptp(ours))
        else:
            ours = self.labels
            theirs = other.labels
            differs = ours != theirs
        counted = (self.weights > 0) | (other.weights > 0)
        cure = "fit both to the same outcome, on the same scale and with the rows in the same order"
        _refuse(f"outcomes, {self.name} and {other.name},", ours, theirs, differs & counted, cure)
        if self.trials is not None and other.trials is not None:
            _refuse("trials", self.trials, other.trials, self.trials != other.trials, "give both the same trials")
        differs = (self.censored != other.censored) & counted
        _refuse("censored sides", self.censored, other.censored, differs, "give both the same censored")
        differs = ~np.isclose(self.weights, other.weights, rtol=_SAME, atol=0)
        _refuse("weights", self.weights, other.weights, differs, "give both the same weights")


def _refuse(what: str, ours: Any, theirs: Any, differs: Any, cure: str) -> None:
    if differs.any():
        row = differs.argmax()
        raise ValueError(
            f"The two models' {what} differ in {differs.sum():,} of {len(differs):,} rows, as in row {row} with "
            f"{ours.item(row)!r} and {theirs.item(row)!r}, so their elpd are not comparable; {cure}."
        )


class Folds(NamedTuple):
    """Each row's fold, and its unit: the row or the level that was put in a fold whole. Both are -1 if it has none."""

    numbers: Index
    units: Index
    by: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """The result of cross-validation, by a fit's `loo` or `kfold`. Its arrays are read-only.

    Attributes
    ----------
    elpd, se : float
        The sum over rows of the log density that each gets from the posterior without it or its fold, and that sum's
        standard error. Higher is better.
    p_loo : float
        The effective number of parameters: how much better the rows fit when they are not left out.
    pointwise : (rows,) array
        The terms of `elpd`. They are NaN in a fold whose refit failed.
    pareto_k : (rows,) array
        How heavy the tail of each row's importance weights is. It is -inf where they are all equal, to eight digits,
        as after a refit; and inf for a row of `kfold` whose term cannot be trusted.
    largest_k : float
        The most that `pareto_k` may be for a row's term to be reliable: 0.7, or less with under 2,200 draws.
    informative : (rows,) bool array
        False for rows that no draw affects, such as those of weight 0. Their terms are 0, and they count in nothing.
    refitted : array of int
        The positions of the rows whose terms come from refits.
    mcse : float
        The Monte Carlo error of the sum of those terms.
    """

    _all_rows: Array  # `pointwise` with uninformative rows left in, since they may be informative in another model
    _in_sample: Array  # each row's term when it is not left out
    pareto_k: Array
    informative: Any
    largest_k: float
    _scored: Scored
    refitted: Any = field(default_factory=lambda: np.empty(0, np.intp))
    mcse: float = 0.0
    _folds: Folds | None = None
    _cause: str | None = None  # why refits left some row unreliable
    _converged: bool = True  # of the fit whose draws were reweighted

    def __post_init__(self) -> None:
        for array in (self.pareto_k, self.informative, self.refitted, self.folds):
            if array is not None:
                frozen(array)

    @property
    def pointwise(self) -> Array:
        return frozen(np.where(self.informative, self._all_rows, 0))

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return self._total(self._all_rows, self.informative)[1]

    @property
    def p_loo(self) -> float:
        return float((self._in_sample - self._all_rows)[self.informative].sum())

    @property
    def unreliable(self) -> Any:
        """The positions of the rows whose `pareto_k` is over `largest_k`."""
        return np.flatnonzero(~(self.pareto_k <= self.largest_k))

    @property
    def folds(self) -> Any:
        """From `kfold`, each row's fold, or -1 for a row of weight 0. From `loo`, None."""
        return None if self._folds is None else self._folds.numbers

    def compare(self, other: "Loo") -> tuple[float, float]:
        """This `elpd` less that of another model of the same outcomes, and the standard error of the difference.

        Both must have the same outcome and weight in every row, and the same folds. A `ReliabilityWarning` says if
        either has rows whose terms cannot be trusted.
        """
        if not isinstance(other, Loo):
            raise TypeError(f"other is a {type(other).__name__}; pass what another fit's loo() returns.")
        self._check_comparable(other)
        rows = np.union1d(self.unreliable, other.unreliable)
        if len(rows):
            warnings.warn(
                f"Pareto k is too high in {len(self.unreliable):,} of this model's rows and {len(other.unreliable):,} "
                f"of the other's, such as row {rows[0]}, so the difference and its error cannot be trusted. "
                + (self._cause or other._cause or _cure(len(rows))),
                ReliabilityWarning,
                stacklevel=2,
            )
        return self._total(self._all_rows - other._all_rows, self.informative | other.informative)

    def __repr__(self) -> str:
        rows = self.informative.sum()
        heading = f"elpd {self.elpd:,.1f}, se {self.se:,.1f}, p_loo {self.p_loo:,.1f}, over {rows:,} rows"
        verdict = f"Every Pareto k is under {self.largest_k:.2g}, so the estimate is reliable."
        if self._folds is not None:
            verdict = f"By {self._method()}, with a Monte Carlo error of {self.mcse:.2g}."
        elif len(self.refitted):
            verdict = (
                f"Refits gave the terms of {len(self.refitted):,} of them. Every other Pareto k is under "
                f"{self.largest_k:.2g}, so the estimate is reliable."
            )
        return f"{heading}\n{textwrap.fill(self._doubt() or verdict, 100)}"

    def _total(self, terms: Array, rows: Any) -> tuple[float, float]:
        """The sum over these rows and its standard error. The rows of a level are not independent, but levels are."""
        terms = terms[rows]
        units = np.arange(len(terms)) if self._folds is None else self._folds.units[rows]
        count = np.count_nonzero(np.bincount(units))
        if count < 2:
            return float(terms.sum()), math.nan
        with np.errstate(invalid="ignore"):
            deviations = np.bincount(units, terms - terms.mean())
        return float(terms.sum()), math.sqrt(count / (count - 1) * np.sum(deviations**2))

    def _method(self) -> str:
        if self._folds is None:
            return "leaving out one row at a time"
        numbers, units, by = self._folds
        parts = "whole levels" if units.max() + 1 < np.sum(units >= 0) else "random rows"
        return f"{numbers.max() + 1:,} folds of " + (parts if by is None else f"whole levels of {by!r}")

    def _check_comparable(self, other: "Loo") -> None:
        if len(other._all_rows) != len(self._all_rows):
            raise ValueError(
                f"The other has {len(other._all_rows):,} rows, not {len(self._all_rows):,}; fit both to the same rows."
            )
        self._scored.check_same(other._scored)
        if not np.array_equal(self._partition(), other._partition()):
            found = f"One is by {self._method()} and the other by {other._method()}"
            if self._method() == other._method():
                found = "The two have different folds"
            raise ValueError(f"{found}; use loo for both, or kfold with the same k, by and rng.")

    def _partition(self) -> Any:
        """For each row that counts, the first row of its fold and the first of its unit."""
        counts = self._scored.weights > 0
        alone = np.arange(len(counts))
        sets = (alone, alone) if self._folds is None else self._folds[:2]
        found = [np.unique(each[counts], return_index=True, return_inverse=True) for each in sets]
        return [first[which] for _, first, which in found]

    def _doubt(self) -> str | None:
        return self._problem() or (None if self._converged else "The fit has not converged; sample it for longer.")

    def _problem(self) -> str | None:
        rows = self.unreliable
        if not len(rows):
            return None
        share = f"{len(rows):,} of {self.informative.sum():,} rows"
        if self._cause is not None:
            return f"The terms of {share} cannot be trusted. {self._cause}"
        worst = rows[np.argmax(self.pareto_k[rows])]
        return (
            f"Pareto k is over {self.largest_k:.2g} for {share}, and reaches {self.pareto_k[worst]:.2f} in row "
            f"{worst}. Leaving out such a row changes the posterior too much for these draws to show, so elpd is "
            f"probably too high. {_cure(len(rows))}"
        )


def _cure(rows: int) -> str:
    if rows <= _MOST_ADVISED:
        return "Use loo(refit=True), which fits the model again without each of them."
    return "Use kfold(10), or loo(refit=True), which takes a fit or more for each of them."


def checked(result: Loo) -> Loo:
    """Warn the caller of a public method if the result cannot be trusted."""
    if problem := result._problem():
        warnings.warn(problem, ReliabilityWarning, stacklevel=3)
    return result


def loo(model: Model, draws: Array, threads: int | None) -> Loo:
    """Cross-validate a model from its (chain, draw, dim) draws, a few rows at a time."""
    count = draws[..., 0].size
    if count < _FEWEST_DRAWS:
        raise ValueError(f"loo() needs at least {_FEWEST_DRAWS} draws, but this fit has {count}; sample again.")
    most = math.ceil(min(count / 5, 3 * math.sqrt(count / _efficiency(draws))))
    distinct, kind = equal_rows(model.data)
    data = model.data.take(distinct) if len(distinct) < len(kind) else model.data
    width = int(np.clip(CHUNK_ENTRIES // count, np.clip(model.coefficients.stop, *_FEWEST_ROWS), _MOST_ROWS))

    def estimate(terms: Array) -> Array:
        terms.partition(most, axis=1)
        terms[:, :most].sort(axis=1)
        return leave_one_out(terms, most)

    logs = likelihoods(model, draws.reshape(count, -1), data)
    found = np.hstack(by_chunks(estimate, logs, len(data), width, threads))
    without, including, shape, spread = found[:, kind]
    shape[spread < _EQUAL] = -np.inf
    largest = min(LARGEST_K, 1 - 1 / math.log10(count))
    return Loo(without, including, shape, spread != 0, largest, Scored.of(model))


def _efficiency(draws: Array) -> float:
    """The mean effective size per draw. Correlated draws need a longer tail."""
    sizes = ess(draws, method="mean")
    sizes = sizes[np.isfinite(sizes)]
    return sizes.mean() / draws[..., 0].size if sizes.size else 1.0
