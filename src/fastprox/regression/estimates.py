"""Labelled draws of what a regression predicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprox._diagnostics.summary import Summary, summarize
from fastprox._results.export import to_dataframe
from fastprox._results.patterns import selected
from fastprox._validation.checks import Array, frozen
from fastprox.regression.model import Index

if TYPE_CHECKING:
    import pandas


class Label(NamedTuple):
    """What tells items apart in one way: item i has levels[codes[i]]. A row's label has no `name`."""

    name: str | None
    levels: Sequence[Any]
    codes: Index

    @classmethod
    def of(cls, name: str | None, levels: Sequence[Any]) -> Label:
        return cls(name, levels, np.arange(len(levels)))

    def texts(self) -> list[str]:
        texts = [str(level) if self.name is None else f"{self.name}={level}" for level in self.levels]
        return [texts[code] for code in self.codes.tolist()]


def crossed(*axes: Sequence[Label]) -> list[Label]:
    """The labels of an array with these axes, once it is flat. An axis without labels has length one."""
    shape = [len(labels[0].codes) if labels else 1 for labels in axes]
    places = np.indices(shape).reshape(len(shape), -1)
    return [label._replace(codes=label.codes[at]) for at, labels in zip(places, axes, strict=True) for label in labels]


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """Draws of some predictions, contrasts or slopes, which are its *items*.

    ``numpy.asarray`` of it is a read-only (chain, draw, item) array. ``estimates[name]`` and ``estimates[position]``
    are one item's (chain, draw) array. It prints as its summary.
    """

    _draws: Array
    _labels: Sequence[Label]
    _notes: Sequence[str] = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(frozen(self._draws), dtype, copy=copy)

    def __getitem__(self, item: str | int) -> Array:
        if isinstance(item, int | np.integer):
            return frozen(self._draws)[..., int(item)]
        if not isinstance(item, str) or item not in self.names:
            raise KeyError(
                f"There is no item {item!r:.60}; pass a position or one of names, such as {self.names[0]!r}, or index "
                "numpy.asarray of these estimates."
            )
        return self[self.names.index(item)]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One for each item, such as "arm=drug - placebo, sex=female". A row is named by its label in the table."""
        names = list(map(", ".join, zip(*(label.texts() for label in self._labels), strict=True))) or ["average"]
        counts = Counter(names)
        return tuple(name if counts[name] == 1 else f"{name} (item {at})" for at, name in enumerate(names))

    @property
    def labels(self) -> pandas.DataFrame:
        """The parts of each name, as a table with a column for each. Levels keep their types."""
        import pandas

        index = pandas.Index(self.names)
        columns = [
            pandas.Index(levels, tupleize_cols=False)[codes].to_series(index, "row" if name is None else name)
            for name, levels, codes in self._labels
        ]
        return pandas.concat(columns, axis=1) if columns else pandas.DataFrame(index=index)

    def summary(self, names: str | Iterable[str] | None = None, *, probability: float = 0.95) -> Summary:
        """Each item's mean, sd, central interval and diagnostics. `names` selects items as in `Fit.summary`."""
        if names is None:
            return summarize(self._draws, self.names, probability=probability, notes=self._notes)
        places = selected("names", names, self.names, ())
        chosen = [self.names[at] for at in places]
        return summarize(self._draws[..., places], chosen, probability=probability, notes=self._notes)

    def to_dataframe(self) -> pandas.DataFrame:
        """A copy of the draws, with a row for each draw and a column for each item."""
        return to_dataframe(self._draws, self.names)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
