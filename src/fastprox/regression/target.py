"""What `GLM` and `Regression` share: the posterior of a model of some rows, as a target."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._form.form import NormalForm
from fastprox._native.points import evaluate_points
from fastprox._results.base import Result
from fastprox._validation import checks
from fastprox._validation.checks import Array, Seed
from fastprox._validation.variables import Variable
from fastprox.regression import plain, prediction
from fastprox.regression.families.definition import Family
from fastprox.regression.families.users import UsersFamily
from fastprox.regression.given_priors import Terms, with_users_priors
from fastprox.regression.inputs import check_switch
from fastprox.regression.joint import Joint
from fastprox.regression.model import Data, Layout, Model, Outcome
from fastprox.regression.naming import names_of
from fastprox.regression.plots.prior import plot_prior_predictive
from fastprox.regression.prior_sampling import prior_draws
from fastprox.regression.priors import Priors
from fastprox.regression.provenance import checked_draws, has_likelihood_of
from fastprox.regression.reparameterisation import recentring
from fastprox.regression.reparameterisation.pilot import Pilot, arrays_of, with_arrays
from fastprox.regression.reparameterisation.posterior import ReportedPosterior, conditional_form, pilot_of
from fastprox.targets.target import Parameterisation, Target, as_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PRIOR_DRAWS = 1000  # without a fit, `simulate` takes this many draws from the prior
_ROWS_AT_ONCE = 2**16  # so that a sum over tall data holds only a few megabytes


class RegressionTarget(Target):
    """The posterior of a regression.

    Attributes
    ----------
    family : str or Family
    outcome : str
        The outcome's name.
    levels : tuple or None
        The values of an outcome that is a label, in order. For two, the second is the success.
    observed : (rows,) array
        The outcomes as `simulate` gives them: numbers as they are, and text as its position in `levels`.
    """

    family: str | Family
    outcome: str
    levels: tuple[Any, ...] | None
    older_files_refusal: str | None = None
    fit_class = "RegressionFit"
    _model: Model

    def __init__(
        self,
        layout: Layout,
        outcome: Outcome,
        variables: tuple[Variable, ...],
        terms: Terms,
        defaults: Priors,
        priors: Mapping[str, Any] | None,
        /,
        **attributes: Any,
    ) -> None:
        """The one set-up. A subclass reads its input into rows, and gives the priors that a user's own replace."""
        names = names_of(variables, layout.dim)
        laws = with_users_priors(layout, names, variables, terms, defaults, priors)
        model = Model(layout.family, layout.data, laws, names, outcome)
        if not model.is_plain and not model.family.likelihood(model.data.response).weight.any():
            raise ValueError(
                "weights or trials is 0 in every row, so no row can be fitted; use prior_draws for the prior."
            )
        if isinstance(model.family, UsersFamily):
            model.family.check_functions(model.data.response)
        shared = {"_model": model, "dim": model.dim, "outcome": outcome.name, "levels": outcome.levels}
        self.__setstate__(shared | attributes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(self._model.family, UsersFamily) and isinstance(self.family, Family):
            self._model.family.definition = self.family  # a family's own pickle leaves the functions out

    @property
    def model(self) -> "RegressionTarget":
        return self

    @property
    def labels(self) -> tuple[str, ...] | None:
        return self._model.names

    @property
    def log_concave(self) -> bool:
        return self._model.log_concave

    @property
    def is_smooth(self) -> bool:
        return True

    @property
    def lower(self) -> Array:
        return np.append(self._model.lower, np.full(self.dim - self._model.population, -np.inf))

    @property
    def upper(self) -> Array:
        return np.append(self._model.upper, np.full(self.dim - self._model.population, np.inf))

    @property
    def is_reparameterised(self) -> bool:
        return not self._model.is_plain

    @cached_property
    def form(self) -> NormalForm:  # type: ignore[override]
        if self._model.is_plain:
            return self._plain_form()
        return NormalForm(ReportedPosterior(self._model, self._joint), labels=self.labels)

    def _plain_form(self) -> NormalForm:
        return plain.merged_form(self._joint, self.labels)

    def parameterise(self, saved: Mapping[str, NDArray]) -> Parameterisation:
        if self._model.is_plain:
            return super().parameterise(saved)
        pilot, own = self._pilot_fit
        if not saved or saved is own.arrays:
            return own
        if all(np.array_equal(array, saved.get(name, ())) for name, array in own.arrays.items()):
            return own
        earlier = with_arrays(pilot, saved)
        return own if earlier is None else self._parameterised_by(earlier)

    @cached_property
    def _pilot_fit(self) -> tuple[Pilot, Parameterisation]:
        """The pilot fit depends on the model alone, so it is remembered for the next short run."""
        pilot = pilot_of(self._joint)
        return pilot, self._parameterised_by(pilot)

    def _parameterised_by(self, pilot: Pilot) -> Parameterisation:
        coordinates = recentring.reported(self._model, pilot.mixed)
        return Parameterisation(conditional_form(self._joint, pilot), coordinates, arrays_of(pilot))

    @cached_property
    def _joint(self) -> Joint:
        return Joint(self._model.centred)

    def potential(self, x: ArrayLike) -> Array:
        if self._model.is_plain:
            return super().potential(x)
        points = as_points(self, x)
        rows = points.reshape(-1, self.dim)
        value = evaluate_points(self.form.compile(), rows, True, False)[0]
        outside = ((rows < self.lower) | (rows > self.upper)).any(axis=1)
        outside |= np.isnan(value) & ~np.isnan(rows).any(axis=1)
        if self._model.family.has_cutpoints:
            outside |= (np.diff(rows[:, self._model.parameters]) < 0).any(axis=1)
        return np.where(outside, np.inf, value).reshape(points.shape[:-1])[()]

    def prior_draws(self, count: int, rng: Seed = None) -> Array:
        """(count, dim) independent draws from the prior, which must be proper."""
        return prior_draws(self._model, checks.count("count", count), checks.generator(rng))

    def plot_predictive(self, *, rng: Seed = 0) -> "Figure":
        """Data sets simulated from the prior, which must be proper, beside the observed one.

        Each is drawn as its distribution function, or for labels as each one's share. A remark tells how many of the
        simulated outcomes lie beyond the axis, and how many are not finite.
        """
        return plot_prior_predictive(self._model, checks.generator(rng))

    @property
    def observed(self) -> Array:
        return self._model.observed

    # A subclass's public methods turn their own kind of input into `Data`, and then call these three.

    def _predict(self, fit: Any, data: Data, link: bool) -> Array:
        check_switch("link", link, "True for the linear predictor, or False for the mean outcome")
        return prediction.predict(self._model, checked_draws(self, fit), data, link)

    def _simulate(self, fit: Any, data: Data, rng: np.random.Generator) -> Array:
        draws = self.prior_draws(PRIOR_DRAWS, rng)[None] if fit is None else checked_draws(self, fit)
        return prediction.simulate(self._model, draws, data, rng, self._model.outcome)

    def _log_likelihood(self, fit: Any, data: Data) -> Array:
        return prediction.log_likelihood(self._model, checked_draws(self, fit), data)

    # The rest is what the core asks of a saved result's target, and what `provenance` asks.

    @property
    def caption(self) -> str | None:
        if not self.levels or self._model.family.has_levels:
            return None
        return f"Success: {self.outcome} is {self.levels[1]!r}, against {self.levels[0]!r}"

    def marks(self, points: Array) -> dict[str, Array]:
        data = self._model.data
        total = np.zeros(len(points))
        with np.errstate(all="ignore"):
            for start in range(0, len(data), _ROWS_AT_ONCE):
                some = data.take(slice(start, start + _ROWS_AT_ONCE))
                total += prediction.log_likelihood(self._model, points, some, threads=1).sum(axis=1)
        return {"likelihood": total}

    def mismatch(self, marks: Mapping[str, Array], potential_differs: bool) -> str | None:
        if potential_differs and self.older_files_refusal and "likelihood" not in marks:
            raise ValueError(self.older_files_refusal)
        return super().mismatch(marks, potential_differs)

    def is_source_of(self, result: Result) -> bool:
        return has_likelihood_of(self, self._model, result, has_newer_defaults=bool(self.older_files_refusal))
