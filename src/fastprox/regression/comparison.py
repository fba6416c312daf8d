"""Models of the same outcomes, ranked by how well they predict rows that they did not see."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastprox._diagnostics._table import NamedRows
from fastprox._results import Fit
from fastprox.errors import ReliabilityWarning
from fastprox.regression.fit import importance_sampled
from fastprox.regression.loo import Loo


class Comparison(NamedRows):
    """The table that `compare` returns, with a row for each model and the best first.

    Print it, show it in a notebook, or index it by column: ``table["elpd"]`` has an entry for each of `names`.

    - ``elpd``, ``se``, ``p_loo``: as in `Loo`.
    - ``difference``: its ``elpd`` less the best one's.
    - ``difference_se``: that difference's standard error. Both models are scored on the same rows, so it is usually
      far less than ``se``.
    - ``unreliable``: whether any of its terms cannot be trusted.

    Attributes
    ----------
    names : tuple
        The keys that were given, from the best model to the worst.
    """

    def __init__(self, results: Mapping[Any, Loo]) -> None:
        rows = np.logical_or.reduce([each.informative for each in results.values()])
        totals = np.array([each._all_rows[rows].sum() for each in results.values()])
        order = np.argsort(-totals, kind="stable")  # NaN comes last
        self.names = tuple(list(results)[at] for at in order)
        ranked = [results[name] for name in self.names]
        best = ranked[0]
        self._columns = {
            "elpd": totals[order],
            "se": np.array([each._total(each._all_rows, rows)[1] for each in ranked]),
        }
        with np.errstate(invalid="ignore"):
            differences = np.array([best._total(each._all_rows - best._all_rows, rows) for each in ranked])
        self._columns["difference"], self._columns["difference_se"] = differences.T
        self._columns["p_loo"] = np.array([each.p_loo for each in ranked])
        doubts = [each._doubt() for each in ranked]
        self._columns["unreliable"] = np.array([doubt is not None for doubt in doubts])
        self._doubts = [f"{_shown(name)}: {doubt}" for name, doubt in zip(self.names, doubts, strict=True) if doubt]
        self._method = f"By {best._method()}, over {rows.sum():,} rows."

    def _remarks(self) -> list[str]:
        return [self._method, *self._doubts]

    def _rows(self) -> list[list[str]]:
        rows = [["", *self.columns]]
        for name, *numbers, is_unreliable in zip(self.names, *self._columns.values(), strict=True):
            rows.append([str(name), *(f"{number:z,.1f}" for number in numbers), "yes" if is_unreliable else "no"])
        return rows


def compare(models: Mapping[Any, Fit | Loo]) -> Comparison:
    """Rank regressions of the same outcomes by cross-validation.

    A `ReliabilityWarning` says if any model's terms cannot be trusted.

    Parameters
    ----------
    models : dict
        From a name to a fit, which is scored by `loo()`, or to what a fit's `loo` or `kfold` returned.

    Raises
    ------
    ValueError
        If the models' rows, outcomes, trials, censoring or weights differ, or they did not leave out the same rows.

    Examples
    --------
    >>> import fastprox as fp
    >>> data = {"x": range(40), "y": [x + x % 3 for x in range(40)]}
    >>> fits = {formula: fp.sample(fp.Regression(formula, data), rng=0) for formula in ("y ~ 1", "y ~ x")}
    >>> fp.compare(fits).names
    ('y ~ x', 'y ~ 1')
    """
    if not isinstance(models, Mapping):
        raise TypeError(
            f"models is a {type(models).__name__}; pass a dict of fits, as in {{'full': one, 'small': other}}."
        )
    if not models:
        raise ValueError("models is empty; pass a dict from names to fits.")
    results: dict[Any, Loo] = {}
    for name, model in models.items():
        results[name] = _cross_validated(name, model)
        first = next(iter(results))
        try:
            results[first]._check_comparable(results[name])
        except ValueError as error:
            raise ValueError(f"{_shown(first)} and {_shown(name)} cannot be compared. {error}") from None
    table = Comparison(results)
    if table._doubts:
        warnings.warn(" ".join(table._doubts), ReliabilityWarning, stacklevel=2)
    return table


def _cross_validated(name: Any, model: Any) -> Loo:
    if isinstance(model, Loo):
        return model
    if not isinstance(model, Fit):
        raise TypeError(
            f"models[{_shown(name)}] is a {type(model).__name__}; pass a fit, or what its loo or kfold returns."
        )
    if model._state.source.target is None:
        raise ValueError(
            f"models[{_shown(name)}] is a loaded fit, which has no data; pass fit.loo(target) in its place."
        )
    try:
        return importance_sampled(model, None, None)
    except ValueError as error:
        raise ValueError(f"models[{_shown(name)}] cannot be scored. {error}") from None


def _shown(name: Any) -> str:
    return repr(str(name))
