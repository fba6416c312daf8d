"""The result of `sample` on a regression, which can also be set against its data."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from fastprox._results import Fit
from fastprox._validation.checks import Seed, generator
from fastprox.regression.export import data_groups
from fastprox.regression.formula.saving import Restored, restored
from fastprox.regression.formula.specification import Column, Specification
from fastprox.regression.formula.table import Table
from fastprox.regression.formula.target import Regression
from fastprox.regression.loo import Loo, loo
from fastprox.regression.naming import featured
from fastprox.regression.plots.predictive import plot_predictive
from fastprox.regression.target import RegressionTarget
from fastprox.targets.target import Target, check_target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_ROWS = "This needs the fitted rows, but a fit that was loaded or copied holds none"
_ATTACH = "give the fit its rows again with fit = resume(model, fit)"


class RegressionFit(Fit):
    """The `Fit` of a `GLM` or `Regression`, or of a `Composite` around one. It can export its data to ArviZ."""

    def plot_predictive(self, target: Target | None = None, *, rng: Seed = 0) -> "Figure":
        """A regression's outcomes beside data sets simulated from the fit.

        The left panel compares their distributions. The right one compares their means, in groups of rows with
        like predictions. If the model suits the data, about nine in ten observed values lie in their intervals.
        A censored outcome is shown as a simulated one beyond its limit. `target` is as for `loo`.
        """
        return plot_predictive(_regression(self, target)._model, self._stored("plot_predictive()"), generator(rng))

    def loo(self, target: Target | None = None, *, threads: int | None = None) -> Loo:
        """Leave-one-out cross-validation of a `GLM` or `Regression`, without refitting.

        A `ReliabilityWarning` says if some rows' estimates cannot be trusted. A row with a weight or several
        trials is left out whole. No array of draws by rows is held.

        Parameters
        ----------
        target : Target, optional
            The one that was sampled. Only a loaded fit needs it, since it has no data.
        threads : int, optional
            As for `sample`. It does not change the result.
        """
        return loo(_regression(self, target)._model, self._stored("loo()"), threads)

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
            raise ValueError(f"{_NO_ROWS}; pass new_data, or {_ATTACH}.")
        return self._formula._table

    @property
    def _formula(self) -> Regression:
        model = _regression(self, None)
        if not isinstance(model, Regression):
            raise ValueError(
                "This fit is a GLM's, which has no formula; use model.predict(fit, X), or fit a Regression."
            )
        return model

    def _featured(self) -> list[int]:
        target = self._state.source.target
        model = target.model._model if target and target.model else None
        parameters = model.names[model.parameters] if model else ()
        return featured(self.names, self._state.variables or (), parameters)

    def _data_groups(
        self,
        log_likelihood: bool | Target | None,
        predictive: bool | None,
        prior: bool | Target,
        log_prior: bool | Target,
    ) -> dict[str, Any]:
        options = {"log_likelihood": log_likelihood, "prior": prior, "log_prior": log_prior}
        given = [(value, name) for name, value in options.items() if isinstance(value, Target)]
        asked = [name for name, value in options.items() if value]
        if not (asked or predictive or self._state.source.target):
            return {}
        target, argument = given[0] if given else (None, asked[0] if asked else "log_likelihood")
        regression = _regression(self, target, argument)
        with_priors = _sampled(self, prior, target, "prior"), _sampled(self, log_prior, target, "log_prior")
        return data_groups(regression, self._stored("to_arviz()"), log_likelihood, predictive, *with_priors)


def _sampled(fit: Fit, option: bool | Target, other: Target | None, argument: str) -> Target | None:
    """The very target that was sampled, with its priors and bounds, if `option` asks for it."""
    if not option:
        return None
    source = fit._state.source
    target = option if isinstance(option, Target) else source.target or other
    assert target is not None
    if difference := source.difference(target):
        raise ValueError(f"{argument} needs the target that this fit came from, but {difference}. Pass that one.")
    return target


def _regression(fit: Fit, given: Target | None, argument: str = "target") -> RegressionTarget:
    """The one that was sampled, perhaps under a penalty or bounds. A target that is `given` is checked."""
    source = fit._state.source
    target = source.target if given is None else check_target(given, argument)
    if target is None and source.description is not None:
        raise ValueError(f"{_NO_ROWS}; pass the model that it came from as {argument}, or {_ATTACH}.")
    if target is None or target.model is None:
        raise ValueError(f"This fit holds no GLM or Regression; pass the one that it came from as {argument}.")
    is_own = target.names == fit.names and target.model.is_source_of(fit)
    if not is_own and (difference := source.difference(target)):
        raise ValueError(f"{argument} is not the target that this fit came from: {difference}. Pass that one.")
    return target.model


# Every fit has these two, so that one of another kind says why they do not serve it.
Fit.loo = RegressionFit.loo  # type: ignore[attr-defined]
Fit.plot_predictive = RegressionFit.plot_predictive  # type: ignore[attr-defined]
