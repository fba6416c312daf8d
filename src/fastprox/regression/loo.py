"""How well a regression predicts each row from the others."""

import math
import textwrap
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._diagnostics.effective_size import ess
from fastprox._native.threads import parallel_map
from fastprox._validation.checks import Array, frozen
from fastprox.errors import ReliabilityWarning
from fastprox.regression._psis import leave_one_out
from fastprox.regression.families.response import LEFT
from fastprox.regression.model import Model
from fastprox.regression.prediction import Rows, lanes_of, weighted_logs

# Beyond this Pareto k, no practical number of draws gives a reliable estimate (Vehtari and others, 2024).
_LARGEST_K = 0.7
_EQUAL = 1e-8  # log weights this close are as good as equal, whatever shape their differences have
_FEWEST_DRAWS = 25  # a fifth of the draws may form the tail, and a fit to it needs five
_CHUNK_ENTRIES = 2**18  # 2 MB of log likelihoods on each thread
# Each chunk reads all the draws. With a row for every few coordinates, that is a small part of its work.
_COORDINATES_PER_ROW = 8
_FEWEST_ROWS = 8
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


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """Leave-one-out cross-validation, by Pareto-smoothed importance sampling. Its arrays are read-only.

    Attributes
    ----------
    elpd, se : float
        The sum over rows of the log density that each gets from the posterior without it, and that sum's
        standard error. Higher is better.
    p_loo : float
        The effective number of parameters: how much better the rows fit when they are not left out.
    pointwise : (rows,) array
        The terms of `elpd`.
    pareto_k : (rows,) array
        How heavy the tail of each row's importance weights is. It is -inf where they are all equal, to eight digits.
    largest_k : float
        The most that `pareto_k` may be for a row's term to be reliable: 0.7, or less with under 2,200 draws.
    informative : (rows,) bool array
        False for rows that no draw affects, such as those of weight 0. Their terms are 0, and they count in nothing.
    """

    _all_rows: Array  # `pointwise` with uninformative rows left in, since they may be informative in another model
    pareto_k: Array
    informative: Any
    p_loo: float
    largest_k: float
    _scored: Scored

    @property
    def pointwise(self) -> Array:
        return frozen(np.where(self.informative, self._all_rows, 0))

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return _error_of_sum(self.pointwise[self.informative])

    @property
    def unreliable(self) -> Any:
        """The positions of the rows whose `pareto_k` is over `largest_k`."""
        return np.flatnonzero(~(self.pareto_k <= self.largest_k))

    def compare(self, other: "Loo") -> tuple[float, float]:
        """This `elpd` less that of another model of the same outcomes, and the standard error of the difference.

        Both must have the same outcome and weight in every row. A `ReliabilityWarning` says if either has rows whose
        terms cannot be trusted.
        """
        if not isinstance(other, Loo):
            raise TypeError(f"other is a {type(other).__name__}; pass what another fit's loo() returns.")
        if len(other.pointwise) != len(self.pointwise):
            raise ValueError(
                f"other has {len(other.pointwise):,} rows, not {len(self.pointwise):,}; fit both to the same rows."
            )
        self._scored.check_same(other._scored)
        rows = np.union1d(self.unreliable, other.unreliable)
        if len(rows):
            warnings.warn(
                f"Pareto k is too high in {len(self.unreliable):,} of this model's rows and {len(other.unreliable):,} "
                f"of the other's, such as row {rows[0]}, so the difference and its error cannot be trusted. Refit both "
                "without the rows in their `unreliable`, and use log_likelihood on those.",
                ReliabilityWarning,
                stacklevel=2,
            )
        difference = (self._all_rows - other._all_rows)[self.informative | other.informative]
        return float(difference.sum()), _error_of_sum(difference)

    def __repr__(self) -> str:
        rows = self.informative.sum()
        heading = f"elpd {self.elpd:,.1f}, se {self.se:,.1f}, p_loo {self.p_loo:,.1f}, over {rows:,} rows"
        verdict = self._problem() or f"Every Pareto k is under {self.largest_k:.2g}, so the estimate is reliable."
        return f"{heading}\n{textwrap.fill(verdict, 100)}"

    def _problem(self) -> str | None:
        rows = self.unreliable
        if not len(rows):
            return None
        worst = rows[np.argmax(self.pareto_k[rows])]
        return (
            f"Pareto k is over {self.largest_k:.2g} for {len(rows):,} of {self.informative.sum():,} rows, and reaches "
            f"{self.pareto_k[worst]:.2f} in row {worst}. Leaving out such a row changes the posterior too much for "
            "these draws to show, so elpd is probably too high. Refit without them, and use log_likelihood on them."
        )


def loo(model: Model, draws: Array, threads: int | None) -> Loo:
    """Cross-validate a model from its (chain, draw, dim) draws, a few rows at a time."""
    count = draws[..., 0].size
    dim = draws.shape[2]
    rows = len(model.data)
    if count < _FEWEST_DRAWS:
        raise ValueError(f"loo() needs at least {_FEWEST_DRAWS} draws, but this fit has {count}; sample again.")
    most = math.ceil(min(count / 5, 3 * math.sqrt(count / _efficiency(draws))))
    lanes = lanes_of(model, draws.reshape(count, dim), model.data)
    effects = model.effects_of(model.data)
    width = min(max(_CHUNK_ENTRIES // count, dim // _COORDINATES_PER_ROW, _FEWEST_ROWS), _MOST_ROWS)
    width -= width % _FEWEST_ROWS  # whole cache lines

    def estimate(first: int) -> Array:
        some = Rows(model, model.data, slice(first, first + width), effects)
        # The terms are sorted where they were computed. With a transposed copy as well, each chunk would free enough
        # memory for the allocator to give it back to the system, which doubles the time.
        with np.errstate(over="ignore", invalid="ignore"):
            terms = np.ascontiguousarray(weighted_logs(model, some.tile(lanes)).T)
        terms.partition(most, axis=1)
        terms[:, :most].sort(axis=1)
        return leave_one_out(terms, most)

    without, including, shape, spread = np.hstack(parallel_map(estimate, range(0, rows, width), threads))
    shape[spread < _EQUAL] = -np.inf
    largest = min(_LARGEST_K, 1 - 1 / math.log10(count))
    scored = Scored.of(model)
    result = Loo(without, frozen(shape), frozen(spread != 0), float((including - without).sum()), largest, scored)
    if problem := result._problem():
        warnings.warn(problem, ReliabilityWarning, stacklevel=3)
    return result


def _efficiency(draws: Array) -> float:
    """The mean effective size per draw. Correlated draws need a longer tail."""
    sizes = ess(draws, method="mean")
    sizes = sizes[np.isfinite(sizes)]
    return sizes.mean() / draws[..., 0].size if sizes.size else 1.0


def _error_of_sum(terms: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.sqrt(terms.size * terms.var(ddof=1))) if terms.size > 1 else math.nan
