"""Bayesian generalised linear models."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprox._geometry.operators import Dense, Diagonal, Operator
from fastprox._native.threads import serial_blas
from fastprox._validation import checks, tables
from fastprox._validation.checks import Array
from fastprox.targets.form import NormalForm
from fastprox.targets.glm.design import check_design, compress, nonzero_rows
from fastprox.targets.glm.families import FAMILIES, Response, Rows
from fastprox.targets.glm.posterior import GLMPosterior
from fastprox.targets.glm.prediction import draws_of, map_predictor
from fastprox.targets.quadratic import Quadratic
from fastprox.targets.target import Target, as_points


class GLM(Target):
    """The posterior of a generalised linear model's coefficients, under independent normal priors.

    Parameters
    ----------
    X : (rows, dim) array, DataFrame or scipy.sparse matrix
        Used as given: no intercept is added and nothing is scaled.
    y : (rows,) array
        0 or 1 for "logistic" and "probit", or counts of successes with `trials`; counts for "poisson".
        In a categorical with two levels, the second is a success, and the attribute `success` holds it.
    family : {"logistic", "probit", "poisson", "gaussian"}
    prior_scale : number, (dim,) array, dict by name, or None
        Prior standard deviations, in each coefficient's own units; None or inf is a flat prior.
    prior_mean : number, (dim,) array or dict by name
    offset : (rows,) array, optional
        Added to the linear predictor.
    weights : (rows,) array, optional
        Multiply each row's log likelihood.
    trials : (rows,) array, optional
    noise_scale : number or (rows,) array
        The noise's standard deviation, for "gaussian" only.
    names : sequence of str, optional
        The default is a DataFrame's columns.

    Examples
    --------
    >>> target = GLM([[1, 0], [1, 1], [1, 2]], [1, 3, 5], family="gaussian", noise_scale=1, prior_scale=None)
    >>> target.mode().round(6)
    array([1., 2.])
    """

    family: str
    success: Any
    _design: Operator  # as given; the posterior's may have fewer rows
    _columns: tuple[str, ...] | None
    response: Response

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        family: str,
        prior_scale: ArrayLike | Mapping[str, float | None] | None,
        prior_mean: ArrayLike | Mapping[str, float] = 0,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        noise_scale: ArrayLike | None = None,
        names: Iterable[str] | None = None,
    ) -> None:
        law = FAMILIES[checks.choice("family", family, FAMILIES)]
        X = tables.read(X) or X  # once, since a lazy table is computed
        matrix = check_design(X)
        count, dim = matrix.shape
        columns = X.names if isinstance(X, tables.Labelled) else None
        labels = checks.labels(given, dim) if (given := columns if names is None else names) is not None else None
        if columns is not None and len(set(columns)) < dim:
            columns = None
        optional = {"offset": offset, "trials": trials, "noise_scale": noise_scale}
        _check_same_rows(X=X, y=y, weights=weights, **optional)
        outcomes, success = _outcomes(y, count, binary="trials" in law.options and trials is None)
        per_row: dict[str, Any] = {"y": outcomes, "weights": 1 if weights is None else weights, **optional}
        checked: dict[str, Any] = {
            name: None if value is None else checks.vector(name, value, count, item="row")
            for name, value in per_row.items()
        }
        response = Response(**checked)
        checks.require("weights", response.weights, response.weights >= 0, "pass non-negative numbers", item="row")
        for name in ("trials", "noise_scale"):
            if optional[name] is not None and name not in law.options:
                raise ValueError(f"{name} was given with family={family!r}, which has none; leave it out.")
        used, rows = _informative(matrix, law.rows(response))
        prior = _prior(prior_mean, prior_scale, checks.names_to_match(labels, dim, prior_scale, prior_mean), columns)
        if law.is_quadratic and rows.offset is not None and isinstance(used, Dense) and used.shape[0] > 4 * dim:
            with serial_blas():  # a sum of squares needs only dim + 1 rows, however many it came from
                used, shift = compress(used.array, rows.offset, rows.a)
            rows = Rows(law, np.ones(dim + 1), np.zeros(dim + 1), shift)
        form = NormalForm(GLMPosterior(used, rows, prior), labels=labels)
        super().__init__(form, family=family, success=success, response=response, _design=matrix, _columns=columns)

    @property
    def model(self) -> "GLM":
        return self

    def __repr__(self) -> str:
        success = "" if self.success is None else f", success={self.success!r}"
        return f"GLM(family={self.family!r}{success}, rows={self._design.shape[0]}, dim={self.dim})"

    def predict(self, draws: Any, X: Any = None, *, offset: ArrayLike | None = None, link: bool = False) -> Array:
        """The mean response under each draw; for "logistic" and "probit", the chance of one success.

        Parameters
        ----------
        draws : Fit, or (..., dim) array of coefficients
        X : (rows, dim) array, DataFrame or sparse matrix, optional
            New rows; the default is the fitted ones. A table's columns are matched by name, and a
            Series or a dict of numbers is one row.
        offset : (rows,) array, optional
            Required with new rows if the model has one.
        link : bool
            Return the linear predictor instead.

        Returns
        -------
        (..., rows) array
        """
        if X is None:
            matrix, shift = self._design, self.response.offset
        else:
            X = _per_column("X", X, self._columns, self.names, extra=True)
            if isinstance(X, tables.Labelled) and not any(map(np.ndim, X.columns)):
                X = tables.Labelled(X.labels, [[entry] for entry in X.columns])
            matrix, shift = check_design(X), None
            if matrix.shape[1] != self.dim:
                raise ValueError(f"X has {matrix.shape[1]} columns but the model has {self.dim}; pass the same ones.")
            if offset is None and self.response.offset is not None:
                raise ValueError("offset is missing, but the model has one; pass the new rows' offset, or 0.")
        if offset is not None:
            _check_same_rows(X=X, offset=offset)
            shift = checks.vector("offset", offset, matrix.shape[0], item="row")
        inverse_link = np.asarray if link else FAMILIES[self.family].mean
        return map_predictor(lambda eta, rows: inverse_link(eta), self._coefficients(draws), matrix, shift)

    def log_likelihood(self, draws: Any) -> Array:
        """Each row's normalised log likelihood, times its weight: (..., rows) for a `Fit` or draws (..., dim)."""

        def weighted(eta: Array, rows: slice) -> Array:
            response = self.response.take(rows)
            if (response.weights == 1).all():
                return FAMILIES[self.family].log_probability(response, eta)
            eta[:, response.weights == 0] = 0  # such a row is 0 even where its probability is
            return response.weights * FAMILIES[self.family].log_probability(response, eta)

        return map_predictor(weighted, self._coefficients(draws), self._design, self.response.offset)

    def _coefficients(self, draws: Any) -> Array:
        return as_points(self, draws_of(draws), "draws")


def _outcomes(y: Any, count: int, *, binary: bool) -> tuple[Array, Any]:
    """y as numbers and, if it is categorical, the level that is a success."""
    table, success = tables.read(y), None
    if table is not None and isinstance(table.columns, list) and len(table.columns) == 1:
        y = table.columns[0]
    if binary and (levels := tables.categories(y)) is not None:
        items = y.to_pylist() if hasattr(y, "to_pylist") else list(y)  # Arrow's own items are wrapped
        present = set(items)
        levels = levels if len(levels) == 2 else [level for level in levels if level in present]
        if len(levels) != 2:
            raise ValueError(f"y is categorical with the levels {levels!r:.60}; pass two levels, or 0 and 1.")
        failure, success = sorted(levels) if set(levels) == {0, 1} else levels
        codes = {failure: 0, success: 1}
        y = [codes.get(item) for item in items]
    outcomes = checks.floats("y", y, copy=False)
    if outcomes.shape not in ((count,), (count, 1)):
        raise ValueError(f"y has shape {outcomes.shape} but X has {count} rows; pass shape ({count},).")
    return outcomes, success


def _informative(design: Operator, rows: Rows) -> tuple[Operator, Rows]:
    """Without the rows whose terms are constant: those of no weight, and those where X is zero."""
    weighted, varying = rows.weight > 0, nonzero_rows(design)
    if (fixed := weighted & ~varying).any():
        flat = Quadratic(np.zeros(1), Diagonal(np.zeros(1)))
        alone = GLMPosterior(Dense(np.zeros((fixed.sum(), 1))), rows.take(fixed), flat)
        rows = replace(rows, constant=float(Target(NormalForm(alone)).potential([0])))
    kept = weighted & varying
    return (design, rows) if kept.all() else (design.take(kept), rows.take(kept))


def _prior(mean: Any, scale: Any, names: tuple[str, ...], columns: tuple[str, ...] | None) -> Quadratic:
    if isinstance(scale, Mapping):
        scale = {name: np.inf if item is None else item for name, item in scale.items()}
    spread = np.inf if scale is None else _per_column("prior_scale", scale, names, columns)
    sd = checks.vector("prior_scale", spread, len(names), infinite=True)
    checks.require("prior_scale", sd, sd > 1e-150, "pass positive numbers, or None or inf for a flat prior")
    centre = checks.vector("prior_mean", _per_column("prior_mean", mean, names, columns, default=0), len(names))
    return Quadratic(centre, Diagonal((1 / sd) ** 2))


def _per_column(name: str, value: Any, *labellings: tuple[str, ...] | None, **options: Any) -> Any:
    """Match by the labels that `value` shares most of; coordinates have both names and X's own columns."""
    known = [labels for labels in labellings if labels]
    if (labelled := tables.read(value, [label for labels in known for label in labels])) is None:
        return value
    best = max(known, key=lambda labels: len(set(labels) & set(labelled.names)))
    return checks.by_name(name, value if isinstance(value, Mapping) else labelled, best, **options)


def _check_same_rows(**arguments: Any) -> None:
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
