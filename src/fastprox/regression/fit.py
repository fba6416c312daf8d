"""The result of `sample` on a regression, which can also be set against its data."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprox._native.threads import thread_count
from fastprox._results import Fit
from fastprox._validation import checks
from fastprox._validation.checks import Seed, generator
from fastprox.regression import contrasts
from fastprox.regression.cross_validation import CrossValidation
from fastprox.regression.estimates import Estimates
from fastprox.regression.export import data_groups
from fastprox.regression.formula.saving import Restored, restored
from fastprox.regression.formula.specification import Column, Specification
from fastprox.regression.formula.table import Table
from fastprox.regression.formula.target import Regression
from fastprox.regression.inputs import check_switch
from fastprox.regression.loo import Loo, checked, loo
from fastprox.regression.naming import featured
from fastprox.regression.plots.effects import plot_effects
from fastprox.regression.plots.predictive import plot_predictive
from fastprox.regression.provenance import ATTACH, NO_ROWS, regression_of, sampled_target
from fastprox.regression.scenarios import Scenarios, checked_groups, fewer_draws
from fastprox.targets.target import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RegressionFit(Fit):
    """The `Fit` of a `GLM` or `Regression`, or of a `Composite` around one. It can export its data to ArviZ."""

    def predict(
        self,
        new_data: Any = None,
        *,
        kind: str = "mean",
        groups: bool | str | Sequence[str] = True,
        by: str | Sequence[str] | None = None,
        weights: Any = None,
        draws: int | None = None,
        rng: Seed = 0,
        threads: int | None = None,
    ) -> Estimates:
        """A `Regression`'s prediction for each row, or their averages. Averages hold no array of draws by rows.

        Parameters
        ----------
        new_data : table, optional
            The default is the fitted rows, which a loaded fit does not have.
        kind : {"mean", "link", "outcome"}
            The outcome's expectation, its linear predictor, or a new outcome without censoring. The mean of successes
            is the chance of one, and that of labels is the chance of each.
        groups : bool, list of str or "average"
            Whose varying effects count: all, none, or those of these groupings. "average" is over the population of
            new levels. Only the groupings that count need their columns.
        by : str or list of str, optional
            Columns of the table, within whose levels the rows are averaged.
        weights : column name or (rows,) array, optional
            Of the rows in those averages; without `by`, in one average of all. The default is the model's `weights`,
            where the table has them.
        draws : int, optional
            Use at most this many in all, evenly spaced. They are then given as one chain.
        rng : seed or numpy.random.Generator
            For new outcomes, and the effects of levels that the fit never saw.
        threads : int, optional
            As for `sample`. It does not change the result.
        """
        kind = checks.choice("kind", kind, ("mean", "link", "outcome"))
        return self._scenarios("predict()", new_data, groups, draws, rng, threads).predict(kind, by, weights)

    def contrast(
        self,
        column: str,
        new_data: Any = None,
        *,
        values: Sequence[Any] | None = None,
        by: str | Sequence[str] | None = None,
        groups: bool | str | Sequence[str] = True,
        comparison: str = "difference",
        weights: Any = None,
        draws: int | None = None,
        rng: Seed = 0,
        threads: int | None = None,
    ) -> Estimates:
        """Set every row's `column` to each level in turn, and compare the average outcome with the first level's.

        There is an item for each later level, and within it for each level of `by`. The arguments that are not listed
        are as for `predict`.

        Parameters
        ----------
        values : list, optional
            The levels, in order. A column of more than two numbers needs them, unless the formula makes it levels.
        comparison : {"difference", "ratio", "odds_ratio"}
            Of the averages, and not the average of the rows' own.
        """
        scenarios = self._scenarios("contrast()", new_data, groups, draws, rng, threads)
        return contrasts.contrast(scenarios, column, values, by, weights, comparison)

    def slope(
        self,
        column: str,
        new_data: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        groups: bool | str | Sequence[str] = True,
        weights: Any = None,
        draws: int | None = None,
        rng: Seed = 0,
        threads: int | None = None,
    ) -> Estimates:
        """The average over rows of the mean outcome's derivative in `column`, through every term that reads it.

        The other arguments are as for `predict`.
        """
        return contrasts.slope(self._scenarios("slope()", new_data, groups, draws, rng, threads), column, by, weights)

    def plot_effects(
        self,
        column: str,
        new_data: Any = None,
        *,
        values: Sequence[Any] | None = None,
        by: str | Sequence[str] | None = None,
        groups: bool | str | Sequence[str] = True,
        weights: Any = None,
        probability: float = 0.95,
        draws: int | None = None,
        rng: Seed = 0,
        threads: int | None = None,
    ) -> "Figure":
        """The average outcome with every row's `column` set to each value in turn, or for labels each one's chance.

        Numbers give a curve and a band, and levels give points and intervals. Each level of `by` has its own, which
        averages that level's rows. The arguments that are not listed are as for `predict`.

        Parameters
        ----------
        values : list, optional
            The default is the column's levels, or its range in `new_data`, or else its range in the fitted table.
        probability : float
            The mass of the intervals.
        draws : int, optional
            Use at most this many. By default a large table takes fewer than all, but at least 400.
        """
        scenarios = self._scenarios("plot_effects()", new_data, groups, None, rng, threads)
        fitted = self._table if self._state.source.target else None
        return plot_effects(scenarios, fitted, column, values, by, weights, probability, draws)

    def _scenarios(self, use: str, new_data: Any, groups: Any, draws: Any, rng: Seed, threads: int | None) -> Scenarios:
        specification = self._specification
        return Scenarios(
            specification,
            self._columns,
            fewer_draws(self._stored(use), draws),
            self._table if new_data is None else Table("new_data", new_data),
            self._formula._model.data.response if new_data is None else None,
            checked_groups(groups, specification),
            _forked(generator(rng)),
            thread_count(threads),
            self._notes(),
        )

    def plot_predictive(self, target: Target | None = None, *, rng: Seed = 0) -> "Figure":
        """A regression's outcomes beside data sets simulated from the fit.

        The left panel compares their distributions. The right one compares their means, in groups of rows with
        like predictions. If the model suits the data, about nine in ten observed values lie in their intervals.
        A censored outcome is shown as a simulated one beyond its limit. `target` is as for `loo`.
        """
        return plot_predictive(regression_of(self, target)._model, self._stored("plot_predictive()"), generator(rng))

    def loo(
        self,
        target: Target | None = None,
        *,
        refit: bool = False,
        rng: Seed = 0,
        threads: int | None = None,
        progress: bool | None = None,
        executor: Any = None,
    ) -> Loo:
        """Leave-one-out cross-validation of a `GLM` or `Regression`, by reweighting the draws.

        A `ReliabilityWarning` says if some rows' estimates cannot be trusted. A row with a weight or several
        trials is left out whole. No array of draws by rows is held.

        Parameters
        ----------
        target : Target, optional
            The one that was sampled. Only a loaded fit needs it, since it has no data.
        refit : bool
            Fit the model again without each unreliable row, and take that row's term from there.
        rng, threads, progress, executor
            As for `kfold`.
        """
        check_switch("refit", refit, "True to fit again without each unreliable row, or False")
        if not refit:
            return checked(importance_sampled(self, target, threads))
        refits = CrossValidation(self, sampled_target(self, target), rng, threads, progress, executor)
        return checked(refits.mend(importance_sampled(self, target, threads)))

    def kfold(
        self,
        k: int = 10,
        *,
        by: Any = None,
        target: Target | None = None,
        rng: Seed = 0,
        threads: int | None = None,
        progress: bool | None = None,
        executor: Any = None,
    ) -> Loo:
        """Cross-validate a `GLM` or `Regression` by fitting it again without each of `k` folds of its rows.

        Refits keep the fitted priors, levels and knots, and any penalties and bounds. Each row is scored by itself,
        with effects from the population for a level that its refit did not see. If a refit fails, the others are
        kept and a `ReliabilityWarning` says why. A KeyboardInterrupt carries the work so far as `.result`.

        Parameters
        ----------
        k : int
            With fewer rows or levels than this, each is a fold.
        by : column name or (rows,) array, optional
            Leave out whole levels of this, which may be any column of the fitted table. `se` then counts levels
            as the independent units, and not rows.
        target : Target, optional
            The one that was sampled. Only a loaded fit needs it.
        rng : seed or numpy.random.Generator
            For the folds and the refits. One seed gives any two models of the same rows the same folds.
        threads, progress, executor
            As for `sample`, but each task of an executor is a whole refit. None of them changes the result.
        """
        refits = CrossValidation(self, sampled_target(self, target), rng, threads, progress, executor)
        return checked(refits.kfold(k, by))

    @property
    def _specification(self) -> Specification:
        return self._formula._specification if self._state.source.target else self._restored.specification

    @property
    def _columns(self) -> dict[str, Column]:
        return self._formula._columns if self._state.source.target else self._restored.columns

    @cached_property
    def _restored(self) -> Restored:
        source = self._state.source
        return restored(source.description, self.names, source.supplement)

    def __getstate__(self) -> dict[str, Any]:
        return {"_state": self._state}  # what is cached may hold a user's functions

    @property
    def _table(self) -> Table:
        """The fitted one."""
        if self._state.source.target is None:
            raise ValueError(f"{NO_ROWS}; pass new_data, or {ATTACH}.")
        return self._formula._table

    @property
    def _formula(self) -> Regression:
        model = regression_of(self, None)
        if not isinstance(model, Regression):
            raise ValueError(
                "This fit is a GLM's, which has no formula; use model.predict(fit, X), or fit a Regression."
            )
        return model

    def _featured(self) -> list[int]:
        source = self._state.source
        parameters: Sequence[str] = ()
        if source.target and source.target.model:
            model = source.target.model._model
            parameters = model.names[model.parameters]
        elif isinstance(family := (source.description or {}).get("family"), dict):
            parameters = [name for name, *_ in family["parameters"]]
        return featured(self.names, self._state.variables or (), parameters)

    def _data_groups(
        self,
        log_likelihood: bool | Target | None,
        predictive: bool | None,
        prior: bool | Target,
        log_prior: bool | Target,
    ) -> dict[str, Any]:
        return data_groups(self, log_likelihood, predictive, prior, log_prior)


def _forked(rng: np.random.Generator) -> np.random.Generator:
    """A copy of a user's generator, which itself moves on, so that the next call gets other numbers."""
    fork = copy.deepcopy(rng)
    rng.integers(2**63, size=4)
    return fork


def importance_sampled(fit: Fit, target: Target | None, threads: int | None) -> Loo:
    result = loo(regression_of(fit, target)._model, fit._stored("loo()"), threads)
    return replace(result, _converged=fit.converged)


# Every fit has these, so that one of another kind says why they do not serve it.
Fit.loo = RegressionFit.loo  # type: ignore[attr-defined]
Fit.kfold = RegressionFit.kfold  # type: ignore[attr-defined]
Fit.plot_predictive = RegressionFit.plot_predictive  # type: ignore[attr-defined]
