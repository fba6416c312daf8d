"""What `GLM` and `Regression` share: a posterior made from rows, and what can be asked of it after a fit."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._native.points import evaluate_points
from fastprox._numerics.operators import Dense, Diagonal, Operator
from fastprox._validation import checks, tables
from fastprox._validation.checks import Array, Seed, frozen
from fastprox.regression import prediction
from fastprox.regression.families.family import Family, Response, is_count
from fastprox.regression.joint import Joint
from fastprox.regression.loo import Loo, loo
from fastprox.regression.model import Data, Model
from fastprox.regression.predictive import plot_predictive
from fastprox.regression.reparameterisation import recentring, saving
from fastprox.regression.reparameterisation.pilot import Pilot
from fastprox.regression.reparameterisation.posterior import (
    PartlyFlatForm,
    ReportedPosterior,
    conditional_form,
    pilot_of,
    plain_form,
)
from fastprox.targets.form import NormalForm
from fastprox.targets.quadratic import Quadratic
from fastprox.targets.target import Parameterisation, Target, as_points

PRIOR_DRAWS = 1000  # what `simulate` makes without a fit
_ROWS_AT_ONCE = 2**16  # so that a sum over tall data holds only a few megabytes
_RELATIVE, _ABSOLUTE = 1e-9, 1e-6  # another CPU or order of rows rounds a log likelihood by far less
_PRIOR_SLACK = (
    15  # for each quantity, in the potential; the defaults of 0.2.0 differ from today's by under a quarter of it
)
Seeds = Sequence[Sequence[Sequence[int]]]  # for each grouping, a seed for each level that the fit never saw


class RegressionTarget(Target):
    """The posterior of a regression.

    Attributes
    ----------
    family : str
    outcome : str
        The outcome's name.
    levels : tuple or None
        The values of an outcome that is a label, in order. For two, the second is the success.
    observed : (rows,) array
        The outcomes as `simulate` gives them: numbers as they are, and text as its position in `levels`.
    """

    family: str
    outcome: str
    levels: tuple[Any, ...] | None
    has_newer_defaults = False  # version 0.2.0 gave it other default priors, and so its files another potential
    _model: Model

    def __init__(self, model: Model, **attributes: Any) -> None:
        if not model.is_plain and not model.family.terms(model.data.response).weight.any():
            raise ValueError(
                "weights or trials is 0 in every row, so no row can be fitted; use prior_draws for the prior."
            )
        self.__setstate__({"_model": model, "dim": model.dim} | attributes)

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
        upper = np.full(self.dim, np.inf)
        for block in self._model.blocks:
            upper[block.scales][block.q :] = 1
        return upper

    @property
    def is_reparameterised(self) -> bool:
        return not self._model.is_plain

    @cached_property
    def form(self) -> NormalForm:  # type: ignore[override]
        if self._model.is_plain:
            return self._plain_form()
        return NormalForm(ReportedPosterior(self._model, self._joint), labels=self.labels)

    def _plain_form(self) -> NormalForm:
        form = plain_form(self._joint.data.design, self._joint.rows, self._normal_prior(), self.labels)
        if self._model.priors.centring and self._model.priors.flat.any():
            return PartlyFlatForm(form.smooth, labels=form.labels, joint=self._joint)
        return form

    def parameterise(self, saved: Mapping[str, NDArray]) -> Parameterisation:
        if self._model.is_plain:
            return super().parameterise(saved)
        pilot, own = self._pilot_fit
        if not saved or all(np.array_equal(array, saved.get(name, ())) for name, array in own.arrays.items()):
            return own
        earlier = saving.with_arrays(pilot, saved)
        return own if earlier is None else self._parameterised_by(earlier)

    @cached_property
    def _pilot_fit(self) -> tuple[Pilot, Parameterisation]:
        """It depends on the model alone, so it is remembered for the next short run."""
        pilot = pilot_of(self._joint)
        return pilot, self._parameterised_by(pilot)

    def _parameterised_by(self, pilot: Pilot) -> Parameterisation:
        coordinates = recentring.reported(self._model, pilot.coordinates)
        return Parameterisation(conditional_form(self._joint, pilot), coordinates, saving.arrays_of(pilot))

    @cached_property
    def _joint(self) -> Joint:
        return Joint(self._model.centred)

    def _normal_prior(self) -> Quadratic:
        priors = self._model.priors
        centre, scale = np.array([(0, np.inf) if law is None else law[1:3] for law in priors.laws], float).T.copy()
        precision: Operator = Diagonal((1 / scale) ** 2)
        if priors.centring:
            matrix = priors.standardiser[0].array
            precision = Dense(np.ascontiguousarray((matrix.T @ matrix).toarray()))
        return Quadratic(priors.uncentred(centre), precision)

    def potential(self, x: ArrayLike) -> Array:
        if self._model.is_plain:
            return super().potential(x)
        points = as_points(self, x)
        rows = points.reshape(-1, self.dim)
        value = evaluate_points(self.form.compile(), rows, True, False)[0]
        outside = (rows < self.lower).any(axis=1) | (np.isnan(value) & ~np.isnan(rows).any(axis=1))
        if self._model.family.has_cutpoints:
            outside |= (np.diff(rows[:, self._model.parameters]) < 0).any(axis=1)
        return np.where(outside, np.inf, value).reshape(points.shape[:-1])[()]

    def prior_draws(self, count: int, rng: Seed = None) -> Array:
        """(count, dim) independent draws from the prior, which must be proper."""
        return prediction.prior_draws(self._model, checks.count("count", count), checks.generator(rng))

    @property
    def observed(self) -> Array:
        return frozen(self._reported(self._model.data.response.y).view())

    @property
    def weights(self) -> Array:
        """How many times each row counts. A row with no trials has none."""
        response = self._model.data.response
        return response.weights * (1 if response.trials is None else response.trials > 0)

    @property
    def observed_labels(self) -> Any:
        # Each row's own value among `levels`, or None if the outcome has none.
        return self.levels and np.array(self.levels, object)[self._model.data.response.y.astype(np.intp)]

    @property
    def trials(self) -> Array | None:
        return self._model.data.response.trials

    @property
    def success_text(self) -> str | None:
        if not self.levels or self._model.family.has_levels:
            return None
        return f"Success: {self.outcome} is {self.levels[1]!r}, against {self.levels[0]!r}"

    def leave_one_out(self, draws: Array, threads: int | None) -> Loo:
        return loo(self, draws, threads)

    def predictive_figure(self, draws: Array, rng: np.random.Generator) -> Any:
        return plot_predictive(self, draws, rng)

    def total_log_likelihood(self, points: Array) -> Array:
        # Over the fitted rows, at each of (points, dim) points.
        total = np.zeros(len(points))
        with np.errstate(all="ignore"):
            for start in range(0, len(self._model.data), _ROWS_AT_ONCE):
                total += self.pointwise_log_likelihood(points, slice(start, start + _ROWS_AT_ONCE)).sum(axis=1)
        return total

    def pointwise_log_likelihood(self, draws: Array, rows: Any, order: str = "C") -> Array:
        """(draws, rows) weighted log likelihoods of the fitted rows in a slice or index, for (draws, dim) draws."""
        return prediction.tabulate(self._model, self._model.data.take(rows), draws, self._log_terms, 0, 1, order)

    def _log_terms(self, response: Response, eta: Array, parameters: Array, tile: int) -> Array:
        terms = self._model.family.log_probability(response, eta, parameters)
        if (response.weights == 1).all():
            return terms
        return np.where(response.weights > 0, response.weights * terms, 0)

    def _log_likelihood(self, fit: Any, data: Data, seeds: Seeds = ()) -> Array:
        return self._tabulate(fit, data, seeds, self._log_terms, 0)

    def _predict(self, fit: Any, data: Data, link: bool, seeds: Seeds = ()) -> Array:
        check_switch("link", link, "True for the linear predictor, or False for the mean outcome")
        model = self._model
        if not link:
            depth = data.response.levels
            return self._tabulate(fit, data, seeds, lambda _, eta, own, tile: model.family.mean(eta, own), depth)
        if model.family.has_levels and not model.family.has_cutpoints:
            shape = (-1, model.predictors)
            return self._tabulate(
                fit, data, seeds, lambda _, eta, own, tile: eta.reshape(*shape, eta.shape[-1]).mT, model.predictors
            )
        return self._tabulate(fit, data, seeds, lambda _, eta, own, tile: eta, 0)

    def _simulate(self, fit: Any, data: Data, rng: np.random.Generator, seeds: Seeds = ()) -> Array:
        draws = self.prior_draws(PRIOR_DRAWS, rng)[None] if fit is None else fit
        entropy = rng.integers(2**63, size=2).tolist()

        def draw(response: Response, eta: Array, parameters: Array, tile: int) -> Array:
            generator = np.random.default_rng([*entropy, tile])
            return self._reported(self._model.family.draw(response, eta, parameters, generator))

        return self._tabulate(draws, data, seeds, draw, 0)

    def _reported(self, y: Array) -> Array:
        if not self._model.family.has_levels or self.levels is None:
            return y
        values = np.array(self.levels)
        return values.astype(float)[y.astype(np.intp)] if values.dtype.kind in "biuf" else y

    def _tabulate(self, fit: Any, data: Data, seeds: Seeds, statistic: prediction.Statistic, depth: int) -> Array:
        points = as_points(self, prediction.draws_of(fit), "draws")
        if hasattr(fit, "_state") and not self.is_source_of(fit):
            raise ValueError(
                f"This fit is another model's: its family, rows, terms or weights are not those of {self!r:.200}. Use "
                "the model that was sampled, or build it again from the same table, and pass other rows to that one. "
                "To use the draws regardless, pass fit.draws."
            )
        draws = prediction.with_unseen_levels(self._model, points.reshape(-1, self.dim), seeds)
        table = prediction.tabulate(self._model, data, draws, statistic, depth, None)
        return table.reshape(*points.shape[:-1], *table.shape[1:])

    def is_source_of(self, fit: Any) -> bool:
        # Whether a result has this model's likelihood. Its priors, penalty and bounds do not enter a prediction.
        source = fit._state.source
        if source.target is not None and source.target.model is self:
            return True
        known = source.fingerprint()
        labelled: Any = tables.Labelled(fit.names, known.points.T) if fit._state.is_fit else known.points
        points = as_points(self, labelled)
        if known.likelihood is not None:
            found = self.total_log_likelihood(points)
            return np.allclose(found, known.likelihood, _RELATIVE, _ABSOLUTE, equal_nan=True)
        # Only the potential is known. It must be this model's, plus any l1 penalty that a `Composite` added.
        inside = np.isfinite(known.values)
        excess = known.values[inside] - self.potential(points[inside])
        slack = _ABSOLUTE + _RELATIVE * abs(known.values[inside]).max(initial=0)
        if self.has_newer_defaults:
            slack += _PRIOR_SLACK * self._model.population
        elif self._model.is_plain and inside.any() and np.isfinite(excess).all():
            from scipy.optimize import nnls

            excess = nnls(abs(points[inside]), excess)[1]
        return bool(np.all(abs(excess) <= slack))


def checked_response(family: Family, count: int, y: Array, levels: Sequence | None, **optional: Any) -> Response:
    """The per-row arguments `weights`, `offset`, `trials` and `noise_scale`, each None, a number or a column."""
    for name in ("trials", "noise_scale"):
        if optional.get(name) is not None and name not in family.options:
            raise ValueError(f"{name} was given with family={family.name!r}, which has none; leave it out.")
    if optional.get("noise_scale") is not None and family.dispersion_power:
        raise ValueError("noise_scale was given, but this model estimates its noise; leave it out.")
    given = {name: value for name, value in optional.items() if value is not None}
    columns = {name: checks.vector(name, value, count, item="row") for name, value in ({"weights": 1} | given).items()}
    weights = columns["weights"]
    checks.require("weights", weights, weights >= 0, "pass non-negative numbers", item="row")
    if (trials := columns.get("trials")) is not None:
        checks.require("trials", trials, is_count(trials), "pass whole numbers >= 0", item="row")
    if (noise := columns.get("noise_scale")) is not None:
        checks.require("noise_scale", noise, noise > 0, "it must be positive", item="row")
    return Response(y, levels=len(levels or ()) if family.has_levels else 0, **columns)


def check_switch(name: str, value: Any, meanings: str) -> None:
    """Text or a list would pass for True. 0 and 1 do stand for False and True."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ValueError(f"{name} is {value!r:.60}; pass {meanings}.")


def check_same_rows(**arguments: Any) -> None:
    """Rows are matched by position, so refuse pandas indexes that would match them otherwise.

    Indexes with no label in common, as after resetting only one, say nothing about the order.
    """
    indexes = {name: tables.row_labels(value) for name, value in arguments.items()}
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for (first, index), (name, other) in itertools.combinations(labelled, 2):
        if len(index) == len(other) and not index.equals(other) and index.isin(other).any():
            raise ValueError(
                f"{name} has {first}'s index in another order, or only part of it, so their rows may not match; "
                f"pass {name}.loc[{first}.index] to match by label, or {name}.to_numpy() by position."
            )
