"""The table that describes a posterior, one row per coordinate."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from fastprox._diagnostics._series import Series, per_quantity
from fastprox._diagnostics._table import NamedRows
from fastprox._diagnostics.agreement import rhat_candidates, suitable_rhat
from fastprox._diagnostics.effective_size import bulk_size, error_of_mean, tail_size
from fastprox._diagnostics.names import short_names
from fastprox._validation import checks
from fastprox._validation.checks import Array, Mask, as_draws

_LARGEST_RHAT = 1.01  # this and the least ESS are the limits that Vehtari and others (2021) advise
_SMALLEST_ESS = 400
_LARGEST_RARE_RHAT = 1.02  # one healthy row in a hundred may reach this by chance
_MOST_ROWS = 60  # a table of up to this many rows is printed whole, as in pandas
_END_ROWS = 10  # a longer one shows this many rows at each end
_MOST_LEADING = 200  # a regression prints up to this many of its population's quantities, since all are of interest


class Summary(NamedRows):
    """Estimates and diagnostics for each coordinate.

    Print it, show it in a notebook, or index it by column: ``summary["mean"]`` has shape (dim,).

    - ``mean``, ``sd``: of the draws.
    - ``lower``, ``upper``: the ends of the equal-tailed interval that holds `probability`.
    - ``mcse``: the Monte Carlo standard error of ``mean``.
    - ``ess_bulk``, ``ess_tail``: effective sample sizes. From moments alone there is just ``ess``.
    - ``rhat``: R-hat, nested if `nested`.

    Attributes
    ----------
    names : tuple of str
        The rows.
    probability : float or None
        The mass between ``lower`` and ``upper``; None if there is no interval.
    nested : bool
        Whether ``rhat`` compares groups of chains, because the chains are many and short.
    notes : tuple of str
        Remarks shown below the table.

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.summary import summarize
    >>> draws = np.random.default_rng(0).normal([0, 5], size=(4, 1000, 2))
    >>> summary = summarize(draws, ["a", "b"])
    >>> print(abs(summary["mean"].round()), summary.problems)
    [0. 5.] ()
    """

    def __init__(
        self,
        names: Iterable[object],
        columns: Mapping[str, ArrayLike],
        *,
        probability: float | None = None,
        nested: bool = False,
        notes: Iterable[str] = (),
    ) -> None:
        self._population: int | None = None
        self._columns = {key: checks.floats(key, values) for key, values in columns.items()}
        self.names = checks.labels(names, self._columns["mean"].size)
        for key, values in self._columns.items():
            if values.shape != (len(self),):
                raise ValueError(f"{key} has shape {values.shape}; pass one value per name, ({len(self)},).")
        self.probability = probability
        self.nested = nested
        self.notes = (notes,) if isinstance(notes, str) else tuple(notes)
        self._fixed = np.zeros(len(self), bool)
        self._unvaried = np.zeros(len(self), bool)

    def with_constants(self, rows: Iterable[int], values: ArrayLike, unvaried: Iterable[int] = ()) -> Summary:
        """Mark the constant rows. They need no diagnosis, so their ESS and R-hat are NaN.

        The `unvaried` ones among them could have varied, so the error of their mean is not known either.
        """
        self._fixed[list(rows)] = True
        for key, column in self._columns.items():
            is_diagnostic = key == "rhat" or key.startswith("ess")
            column[self._fixed] = np.nan if is_diagnostic else 0 if key in ("sd", "mcse") else values
        self._unvaried[list(unvaried)] = True
        self._columns["mcse"][self._unvaried] = np.nan
        if names := self._listed(self._unvaried):
            self.notes += (f"{names} never varied in these draws. Other values may be rare, and not impossible.",)
        return self

    @classmethod
    def from_moments(
        cls,
        names: Iterable[object],
        *,
        mean: ArrayLike,
        sd: ArrayLike,
        mcse: ArrayLike,
        ess: ArrayLike,
        rhat: ArrayLike,
        nested: bool = False,
        notes: Iterable[str] = (),
    ) -> Summary:
        """Build the summary of a fit that kept no draws, from columns of shape (dim,).

        Examples
        --------
        >>> from fastprox.summary import Summary
        >>> Summary.from_moments(["a"], mean=[1], sd=[2], mcse=[0.02], ess=[10000], rhat=[1])
           mean    sd  mcse     ess   rhat
        a  1.00  2.00  0.02  10,000  1.000
        """
        columns = {"mean": mean, "sd": sd, "mcse": mcse, "ess": ess, "rhat": rhat}
        return cls(names, columns, nested=nested, notes=notes)

    @property
    def problems(self) -> tuple[str, ...]:
        """What is wrong in any row, shown or not: R-hat over 1.01, an ESS under 400, or no diagnosis.

        Among hundreds of healthy rows a few pass 1.01 by chance, so one row in 100 may reach 1.02.
        """
        rhat = self["rhat"]
        size = self._least_ess()
        limit = _LARGEST_RHAT if np.mean(rhat > _LARGEST_RHAT) > 0.01 else _LARGEST_RARE_RHAT
        problems = []
        if names := self._listed((np.isnan(rhat) | np.isnan(size)) & ~self._fixed):
            problems.append(f"No diagnosis for {names}: the draws are constant, stuck, not finite or too few.")
        if names := self._listed(rhat > limit, order_by=-rhat):
            problems.append(f"Not converged: R-hat is above {limit} for {names}.")
        if names := self._listed(size < _SMALLEST_ESS, order_by=size):
            problems.append(f"Run longer: the ESS is below {_SMALLEST_ESS} for {names}.")
        return tuple(problems)

    def leading_with(self, population: int | None) -> Summary:
        """The same table, printed with its first `population` rows in full and only a few of the rest."""
        self._population = population
        return self

    def _shown(self) -> tuple[range, range]:
        """The rows before the gap and those after it."""
        if self._population is not None and len(self) > self._population + _END_ROWS:
            if self._population <= _MOST_LEADING:
                return range(self._population + _END_ROWS // 2), range(0)
            return range(_MOST_LEADING // 2), range(self._population - _MOST_LEADING // 2, self._population)
        if len(self) <= (_MOST_ROWS if self._population is None else _MOST_LEADING):
            return range(len(self)), range(0)
        return range(_END_ROWS), range(-_END_ROWS, 0)

    def _least_ess(self) -> Array:
        return np.minimum.reduce([self._columns[key] for key in self if key.startswith("ess")])

    def _listed(self, found: Mask, order_by: Array | None = None) -> str:
        """The names of the first three rows that were `found`, and the number of the rest. It is empty for none."""
        rows = np.flatnonzero(found)
        if order_by is not None:
            rows = rows[np.argsort(order_by[rows], kind="stable")]
        if not len(rows):
            return ""
        # The neighbours are there so that each name keeps what tells it from theirs.
        beside = dict.fromkeys([*rows[:3], *np.clip([rows[:3] - 1, rows[:3] + 1], 0, len(self) - 1).flat])
        short = short_names(self.names[row] for row in beside)
        listed = ", ".join(name or "''" for name in short[: len(rows[:3])])
        return listed if len(rows) <= 3 else f"{listed} and {len(rows) - 3:,} more"

    def _rows(self) -> list[list[str]]:
        labels = {}
        if self.probability is not None:
            labels = {"lower": f"{50 - 50 * self.probability:g}%", "upper": f"{50 + 50 * self.probability:g}%"}
        heading = ["", *(labels.get(key, key) for key in self.columns)]
        first, last = self._shown()
        gap = [["..."] * len(heading)] if len(first) < len(self) else []
        return [heading, *map(self._row, first), *gap, *map(self._row, last)]

    def _row(self, row: int) -> list[str]:
        sd = self._columns["sd"][row]
        cells = [_cell(key, values[row], sd) for key, values in self._columns.items()]
        is_fixed = self._fixed[row] and not self._unvaried[row]
        return [self.names[row], *("fixed" if is_fixed and cell == "nan" else cell for cell in cells)]

    def _remarks(self) -> list[str]:
        remarks = []
        shown = sum(map(len, self._shown()))
        if shown < len(self):
            remarks.append(
                f"{shown} of {len(self):,} rows; to_dataframe() has them all. Over all rows the "
                f"smallest ESS is {self._least_ess().min(where=~self._fixed, initial=np.inf):,.0f} "
                f"and the largest R-hat {self['rhat'].max(where=~self._fixed, initial=0):.3f}."
            )
        if self.nested:
            remarks.append("R-hat is nested: the chains are short, so it compares groups of them.")
        return [*remarks, *self.notes, *self.problems]


def summarize(
    draws: ArrayLike, names: Iterable[object], *, probability: float = 0.95, notes: Iterable[str] = ()
) -> Summary:
    """Summarise draws, with the R-hat that suits the number and length of the chains.

    Parameters
    ----------
    draws : array_like, shape (chain, draw, dim)
        Draws from independent chains.
    names : sequence of str
        One per coordinate.
    probability : float
        The mass of the equal-tailed interval.
    notes : sequence of str
        Remarks to show below the table.

    Returns
    -------
    Summary

    Examples
    --------
    >>> import numpy as np
    >>> from fastprox.summary import summarize
    >>> summarize(np.random.default_rng(0).normal(size=(1024, 20, 1)), ["a"]).nested
    True
    """
    array = as_draws(draws)
    if array.ndim != 3:
        raise ValueError(f"draws has shape {array.shape}; pass shape (chain, draw, dim).")
    labels = checks.labels(names, array.shape[2])
    levels = interval_ends(probability)

    def describe(series: Series) -> list[Array]:
        sizes = [error_of_mean(series), bulk_size(series), tail_size(series)]
        return [*series.moments, *series.quantiles(levels), *sizes, *rhat_candidates(series)]

    keys = ("mean", "sd", "lower", "upper", "mcse", "ess_bulk", "ess_tail")
    estimates, candidates = np.split(per_quantity(describe, array), [len(keys)])
    rhat, nested = suitable_rhat(candidates, *array.shape[:2])
    columns = dict(zip(keys, estimates, strict=True), rhat=rhat)
    return Summary(labels, columns, probability=probability, nested=nested, notes=notes)


def interval_ends(probability: float) -> list[float]:
    """The levels of the two quantiles between which that much mass lies."""
    if not isinstance(probability, Real) or not 0 < probability < 1:
        raise ValueError(f"probability is {probability!r}; pass a number between 0 and 1, such as 0.95.")
    return [0.5 - float(probability) / 2, 0.5 + float(probability) / 2]


def _cell(column: str, value: float, sd: float) -> str:
    if column.startswith("ess"):
        return f"{value:,.0f}"
    if column == "rhat":
        return f"{value:.3f}" if value < 100 else f"{value:.2g}"
    if column == "mcse":
        return f"{value:.2g}"
    return _to_precision(value, sd)


def _to_precision(value: float, sd: float) -> str:
    """Write a value down to about a hundredth of `sd`, the scale on which it varies."""
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return f"{value:.6g}"
    # The shift gives an sd of 0.99 the same digits as one of 1.01.
    last = math.floor(math.log10(sd) + 0.15) - 2
    first = math.floor(math.log10(max(abs(value), sd)))
    if -5 < first < 7 and first - last < 16:
        return f"{value:z.{max(0, -last)}f}"
    return f"{value:.{min(first - last, 15)}e}"
