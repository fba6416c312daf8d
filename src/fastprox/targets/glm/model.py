"""Bayesian generalised linear models."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprox._geometry.operators import Dense, Diagonal, Operator
from fastprox._native.threads import serial_blas
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets.form import NormalForm
from fastprox.targets.glm.design import check_design, compress
from fastprox.targets.glm.families import FAMILIES, Response, Rows
from fastprox.targets.glm.posterior import GLMPosterior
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
    family : {"logistic", "probit", "poisson", "gaussian"}
    prior_scale : number, (dim,) array or None
        Prior standard deviations; None or inf is a flat prior.
    prior_mean : number or (dim,) array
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
    _design: Operator  # as given; the posterior's may have fewer rows
    _columns: tuple[str, ...] | None
    response: Response

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        family: str,
        prior_scale: ArrayLike | None,
        prior_mean: ArrayLike = 0,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        noise_scale: ArrayLike | None = None,
        names: Iterable[str] | None = None,
    ) -> None:
        law = FAMILIES[checks.choice("family", family, FAMILIES)]
        matrix = check_design(X)
        count, dim = matrix.shape
        columns = checks.names_of(X)
        labels = checks.labels(given, dim) if (given := columns if names is None else names) is not None else None
        if columns is not None and len(set(columns)) < dim:
            columns = None
        if (shape := checks.floats("y", y, copy=False).shape) not in ((count,), (count, 1)):
            raise ValueError(f"y has shape {shape} but X has {count} rows; pass shape ({count},).")
        optional = {"offset": offset, "trials": trials, "noise_scale": noise_scale}
        _check_same_rows(X=X, y=y, weights=weights, **optional)
        per_row: dict[str, Any] = {"y": y, "weights": 1 if weights is None else weights, **optional}
        checked: dict[str, Any] = {
            name: None if value is None and name != "y" else checks.vector(name, value, count, item="row")
            for name, value in per_row.items()
        }
        response = Response(**checked)
        checks.require("weights", response.weights, response.weights >= 0, "pass non-negative numbers", item="row")
        for name in ("trials", "noise_scale"):
            if optional[name] is not None and name not in law.options:
                raise ValueError(f"{name} was given with family={family!r}, which has none; leave it out.")
        rows = law.rows(response)
        spread = np.inf if prior_scale is None else _per_column("prior_scale", prior_scale, labels, columns)
        scale = checks.vector("prior_scale", spread, dim, infinite=True)
        checks.require("prior_scale", scale, scale > 1e-150, "pass positive numbers, or None or inf for a flat prior")
        centre = checks.vector("prior_mean", _per_column("prior_mean", prior_mean, labels, columns), dim)
        used = matrix
        if not (informative := rows.weight > 0).all():
            rows, used = rows.take(informative), matrix.take(informative)
        if law.is_quadratic and rows.offset is not None and isinstance(used, Dense) and used.shape[0] > 4 * dim:
            with serial_blas():  # a sum of squares needs only dim + 1 rows, however many it came from
                used, shift = compress(used.array, rows.offset, rows.a)
            rows = Rows(law, np.ones(dim + 1), np.zeros(dim + 1), shift)
        form = NormalForm(GLMPosterior(used, rows, Quadratic(centre, Diagonal((1 / scale) ** 2))), labels=labels)
        super().__init__(form, family=family, response=response, _design=matrix, _columns=columns)

    @property
    def model(self) -> "GLM":
        return self

    def __repr__(self) -> str:
        return f"GLM(family={self.family!r}, rows={self._design.shape[0]}, dim={self.dim})"

    def predict(self, draws: ArrayLike, X: Any = None, *, offset: ArrayLike | None = None, link: bool = False) -> Array:
        """The mean response under each draw; for "logistic" and "probit", the chance of one success.

        Parameters
        ----------
        draws : (..., dim) array
            Coefficients, such as `fit.draws`.
        X : (rows, dim) array, DataFrame or sparse matrix, optional
            New rows; the default is the fitted ones. A DataFrame's columns are matched by name.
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
            matrix, shift = check_design(_per_column("X", X, self._columns, self.labels, extra=True)), None
            if matrix.shape[1] != self.dim:
                raise ValueError(f"X has {matrix.shape[1]} columns but the model has {self.dim}; pass the same ones.")
            if offset is None and self.response.offset is not None:
                raise ValueError("offset is missing, but the model has one; pass the new rows' offset, or 0.")
        if offset is not None:
            _check_same_rows(X=X, offset=offset)
            shift = checks.vector("offset", offset, matrix.shape[0], item="row")
        eta = self._products(draws, matrix)
        if shift is not None:
            eta += shift
        return eta if link else FAMILIES[self.family].mean(eta)

    def log_likelihood(self, draws: ArrayLike) -> Array:
        """Each row's normalised log likelihood, times its weight: (..., rows) for draws (..., dim)."""
        eta = self.predict(draws, link=True)
        return self.response.weights * FAMILIES[self.family].log_probability(self.response, eta)

    def _products(self, draws: ArrayLike, matrix: Operator) -> Array:
        points = as_points(self, draws, "draws")
        count, rows = points.size // self.dim, matrix.shape[0]
        checks.fits_in_memory(f"{count} draws for {rows} rows", 4.0 * count * rows, "pass fewer draws or rows")
        return matrix.apply(points.reshape(count, self.dim)).reshape(*points.shape[:-1], rows)


def _per_column(name: str, value: Any, *labellings: tuple[str, ...] | None, extra: bool = False) -> Any:
    """Match by the first set of labels that `value` uses; coordinates have both names and X's own columns."""
    given = set(checks.names_of(value) or ())
    used = next((labels for labels in labellings if labels and given & set(labels)), None)
    return checks.by_name(name, value, used, extra=extra)


def _check_same_rows(**arguments: Any) -> None:
    """Rows are matched by position, so refuse pandas indexes that would match them otherwise.

    Indexes with no label in common, as after resetting only one, say nothing about the order.
    """
    labelled = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for (first, index), (name, other) in itertools.combinations(labelled, 2):
        if len(index) == len(other) and not index.equals(other) and index.isin(other).any():
            raise ValueError(
                f"{name} has {first}'s index in another order, or only part of it, so their rows may not match; "
                f"pass {name}.loc[{first}.index] to match by label, or {name}.to_numpy() by position."
            )
