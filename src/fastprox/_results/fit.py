"""The result of `sample`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprox._diagnostics.summary import Summary, summarize
from fastprox._native.threads import parallel_map
from fastprox._results.base import Result
from fastprox._results.export import to_arviz, to_dataframe
from fastprox._results.forest import plot_forest
from fastprox._results.patterns import selected
from fastprox._results.plot import plot_posterior
from fastprox._state.batches import GROUPS
from fastprox._validation.checks import Array
from fastprox.samplers.base import TRANSITIONS
from fastprox.targets.target import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

FITS: dict[str, type["Fit"]] = {}  # the subclasses by name, as `Target.fit_class` and saved files have it


class Fit(Result):
    """Draws from a target, with the evidence that they can be trusted. Its arrays are read-only.

    ``fit["name"]`` is the (chain, draw) array of one quantity. A regression's varying effects can also be taken
    together: ``fit["Days|Subject"]`` has a last axis for the levels. So can the arrays of a PyMC or NumPyro model.
    """

    def __init_subclass__(cls) -> None:
        FITS[cls.__name__] = cls

    if TYPE_CHECKING:  # a model of data adds methods of its own

        def __getattr__(self, name: str) -> Any: ...

    def __repr__(self) -> str:
        verdict = ("converged" if self.converged else "NOT converged") + (", biased" if self.biased else "")
        size = f"{len(self._state.chains)} chains of {self._state.count} draws in {len(self.names)} dimensions"
        return f"Fit({size}, {verdict}, {self.sampler})"

    def __getitem__(self, name: str) -> Array:
        if name in self.names:
            return self._stored("fit[name]")[:, :, self.names.index(name)]
        for variable in self._state.variables or ():
            if variable.name == name:
                return variable.of(self._stored("fit[name]"))
        raise KeyError(f"There is no quantity {name!r}; pass one of fit.names, such as {self.names[0]!r}.")

    def __contains__(self, name: object) -> bool:
        return name in self.names or any(variable.name == name for variable in self._state.variables or ())

    @property
    def names(self) -> tuple[str, ...]:
        """One for each coordinate, as the target has them."""
        return self._state.names

    @property
    def converged(self) -> bool:
        """Every coordinate has the effective draws asked for, the chains agree, and nothing was seen against it."""
        return self._state.shortfall is None

    @property
    def log_concave(self) -> bool | None:
        """The target's `log_concave`, or False if the run found its potential not convex."""
        return self._state.log_concave

    @property
    def thin(self) -> int:
        """Steps per draw."""
        return self._state.thin

    def summary(self, names: str | Iterable[str] | None = None, *, probability: float = 0.95) -> Summary:
        """Each coordinate's mean, sd, central interval, Monte Carlo error, bulk and tail ESS and R-hat.

        With `keep="moments"` there is no interval, and the diagnostics come from batch means.

        Parameters
        ----------
        names : str or list of str, optional
            Compute only these rows, in the fit's own order. In a pattern such as "treatment*", the star stands for
            any text, and nothing else is special. A variable's name, such as "Intercept|g", selects all its entries.
        probability : float
            The mass of the interval.
        """
        state = self._state
        variables = state.variables or ()
        if names is None:
            places = list(range(len(self.names)))
            leading = next((each.start for each in variables if each.is_effect), None)
        else:
            places = selected("names", names, self.names, variables)
            leading = len(places)
        fixed = np.flatnonzero(np.isin(places, state.fixed))
        values = state.source.points[0, places][fixed]
        unvaried = np.flatnonzero(np.isin(places, state.unvaried))
        return self._summary(places, probability).leading_with(leading).with_constants(fixed, values, unvaried)

    def _notes(self) -> list[str]:
        """What a reader of any summary of these draws should know."""
        caption = self._state.source.caption
        notes = [f"{caption}."] if caption else []
        if not self.converged:
            notes.append(f"This fit has not converged: {self._state.shortfall}.")
        if self.biased:
            notes.append(f"{self.sampler} is biased: these describe its own limit, not the target.")
        if self.stats.invalid:
            notes.append(f"{self.stats.invalid:,} proposals were rejected because the potential was NaN.")
        if self.stats.divergences and self.log_concave is None:
            notes.append(
                f"{self.stats.divergences:,} proposals diverged. That does no harm if the potential is convex, as it "
                "was found to be where they began."
            )
        return notes

    def _summary(self, places: list[int], probability: float) -> Summary:
        notes = self._notes()
        names = [self.names[at] for at in places]
        some = places if len(places) < len(self.names) else slice(None)  # a slice copies nothing
        if self.draws is not None:
            return summarize(self.draws[:, :, some], names, probability=probability, notes=notes)
        found = self._state.finished_batches().take(some).assess()
        sd = np.sqrt(self.variance[some])
        ess = found.ess[0]
        rhat = found.rhat.max(axis=0)
        columns = {"mean": self.mean[some], "sd": sd, "mcse": sd / np.sqrt(ess), "ess": ess, "rhat": rhat}
        return Summary(names, columns, nested=len(self._state.chains) > GROUPS, notes=notes)

    def plot(self, coordinates: Any = None) -> "Figure":
        """Densities and traces of the coordinates given by position, by name or by the patterns of `summary`.

        The default is the first eight. A regression's sds and its family's parameters take the place of later ones.
        """
        variables = self._state.variables or ()
        draws = self._stored("plot()")
        return plot_posterior(
            draws, self.names, coordinates=coordinates, variables=variables, featured=self._featured()
        )

    def plot_forest(self, name: str, *, total: bool = False, probability: float = 0.95) -> "Figure":
        """The levels of one variable, sorted by their means, with intervals.

        Of more than 100 levels, one panel shows all by rank, and another names those at the two ends.

        Parameters
        ----------
        name : str
            A regression's varying effects, such as "Intercept|study", or an array of a PyMC or NumPyro model.
        total : bool
            Varying effects are departures from the coefficient of the same name. With True, that is added to them.
        probability : float
            The mass of the intervals.
        """
        variables = self._state.variables or ()
        return plot_forest(self._stored("plot_forest()"), self.names, variables, name, total, probability)

    def _featured(self) -> list[int]:
        """The coordinates that `plot` shows however many come before them, with the most important first."""
        return []

    def to_dataframe(self) -> "DataFrame":
        """A copy of the draws as a pandas table, with a row for each draw and a column for each of `names`.

        Its index has the levels "chain" and "draw", which ``reset_index()`` makes into columns. A level whose name
        is also a quantity's gets a trailing underscore.
        """
        return to_dataframe(self._stored("to_dataframe()"), self.names)

    def to_arviz(
        self,
        *,
        log_likelihood: bool | Target | None = None,
        posterior_predictive: bool | None = None,
        lp: bool | Target = False,
        prior: bool | Target = False,
        log_prior: bool | Target = False,
    ) -> Any:
        """The draws and their sample statistics, as an xarray DataTree, or an InferenceData before ArviZ 1.0.

        A `Regression` has a variable for each term, with a dimension for each group. A PyMC or NumPyro model has
        its own. Any other target is the one variable "x", labelled by name.

        Parameters
        ----------
        log_likelihood : bool or Target, optional
            Add what `arviz.loo` needs, for the rows that carry information. A loaded fit has no data, so pass its
            target. By default only a `Regression` has it, and only if it takes under half a gigabyte.
        posterior_predictive : bool, optional
            Add an outcome simulated from each draw. By default a `Regression` has it with its log likelihood.
        lp : bool or Target
            Compute "lp" and "energy" for a fit whose tuning is `subsampled`. That reads every row at every draw,
            which its chains never did. A loaded fit needs its target. Other fits have them anyway.
        prior : bool or Target
            Add 1,000 draws from a regression's prior, and as "prior_predictive" an outcome simulated from each, unless
            `posterior_predictive` is False or those would exceed half a gigabyte. A loaded fit needs its target.
        log_prior : bool or Target
            Add the normalised log prior of each of a regression's coefficients, parameters and scales, for ArviZ's
            power-scaling. Varying effects have none: their law is part of the model. A loaded fit needs its target.
        """
        draws = self._stored("to_arviz()")
        statistics = self._statistics(lp) | {"step_size": np.full(draws.shape[:2], self.sampler.step_size)}
        facts = {"sampler": repr(self.sampler), "converged": self.converged, "biased": self.biased, "thin": self.thin}
        further = self._data_groups(log_likelihood, posterior_predictive, prior, log_prior)
        variables = self._state.variables
        return to_arviz(draws, self.names, variables, sample_stats=statistics, further=further, attributes=facts)

    def _statistics(self, lp: bool | Target) -> dict[str, Array]:
        """What an accept step recorded with each draw, by ArviZ's names."""
        trace = self._state.trimmed().trace
        if trace is None or not TRANSITIONS[self.sampler.method].adjusted:
            return {}
        value, acceptance, divergences, kinetic = np.moveaxis(trace, 2, 0)
        statistics = {"acceptance_rate": acceptance, "diverging": np.diff(divergences, prepend=0) > 0}
        if self.tuning is not None and self.tuning.subsampled:
            if not lp:
                return statistics
            value = self._potential(self._stored("lp"), lp)
        return statistics | {"lp": -value} | ({"energy": value + kinetic} if kinetic.any() else {})

    def _data_groups(
        self,
        log_likelihood: bool | Target | None,
        predictive: bool | None,
        prior: bool | Target,
        log_prior: bool | Target,
    ) -> dict[str, Any]:
        """ArviZ's groups about the data and the prior, which only the fit of a model of data has."""
        if log_likelihood or predictive:
            raise ValueError("This fit holds no GLM or Regression; leave out log_likelihood and posterior_predictive.")
        if prior or log_prior:
            raise ValueError(
                "This fit holds no GLM or Regression, so its prior is not known; leave out prior and log_prior."
            )
        return {}

    def _potential(self, draws: Array, given: bool | Target) -> Array:
        source = self._state.source
        target = given if isinstance(given, Target) else source.target
        if target is None or source.difference(target):
            raise ValueError("This fit needs its data to compute lp; pass the target that it came from as lp.")
        return np.array(parallel_map(target.potential, draws, None))

    def _stored(self, use: str) -> Array:
        if self.draws is None:
            raise ValueError(f"{use} needs draws, but keep was 'moments'; sample again with keep='draws'.")
        return self.draws
