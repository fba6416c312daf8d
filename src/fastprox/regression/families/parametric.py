"""The families with parameters of their own, or several predictors. Their links are in `_parametric_links.pyx`."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._native import elementwise
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.regression.families import _parametric_links as links
from fastprox.regression.families.family import (
    FAMILIES,
    Counts,
    Family,
    KnownNoise,
    Normal,
    Response,
    Rows,
    Weights,
    log_mean_exp,
    logistic_density,
    special,
)

_MOST_EVENTS = 1e13  # terms of size count log count cancel, and their rounding must stay well below one
_STIRLING = 100  # the shape from which three terms of Stirling's series are good to 1e-17


class UnknownNoise(Normal):
    name, link, dispersion_power = "gaussian", links.UnknownNoiseLink, 2

    def given(self, noise_scale: Any) -> Family:
        return self if noise_scale is None else KnownNoise()

    def parameter_names(self, response: Response) -> tuple[str, ...]:
        return ("sigma",)

    def terms(self, response: Response) -> Rows:
        return Rows(self, response.weights, 0 * response.y, response.offset).shifted(-response.y)

    def first_spread(self, rows: Rows) -> float:
        return self.typical(Response(np.asarray(rows.offset), rows.a))[1]

    def first_fit(self, rows: Rows) -> tuple[Array, Array]:
        return rows.b, rows.a / self.first_spread(rows) ** 2

    def first_parameters(self, rows: Rows, eta: Array) -> Array:
        # With as many coefficients as rows, no residual is left although the noise may be large.
        return np.sqrt(eta**2 @ rows.a / rows.a.sum()).clip(1e-3 * self.first_spread(rows))

    def parameter_prior(self, response: Response) -> tuple[str, float, float]:
        return "expon", 0, self.typical(response)[1]

    def bounds_parameter(self, rows: Rows, flat_coefficients: int) -> bool:
        return bool(rows.a.sum() > flat_coefficients + 1)

    def noise(self, response: Response, parameters: Array) -> Array:
        return parameters


class NegativeBinomial(Counts):
    """a is the weighted count and b the weight."""

    name, link, dispersion_power = "negative_binomial", links.NegativeBinomialLink, -1
    averages_outcomes = True

    def parameter_names(self, response: Response) -> tuple[str, ...]:
        return ("shape",)

    def check(self, response: Response, name: str = "y") -> None:
        super().check(response, name)
        if (total := response.weights @ response.y) > _MOST_EVENTS:
            raise ValueError(
                f"{name} sums to {total:.3g}, but the negative binomial likelihood is too coarsely rounded beyond "
                f"{_MOST_EVENTS:g}; pass family='gamma', which is its limit for large counts."
            )

    def terms(self, response: Response) -> Rows:
        counts, which = np.unique(response.y, return_inverse=True)
        extra = counts, np.bincount(which, response.weights)
        return Rows(self, response.weights * response.y, response.weights, response.offset, extra=extra)

    def merged(self, response: Response, cell: Any) -> Rows:
        return replace(super().merged(response, cell), extra=self.terms(response).extra)

    def weight(self, rows: Rows) -> Array:
        return rows.b

    def first_fit(self, rows: Rows) -> tuple[Array, Array]:
        mean = rows.a / rows.b + 0.5
        return np.log(mean), rows.b * mean / (1 + mean)

    def first_parameters(self, rows: Rows, eta: Array) -> Array:
        return np.ones(1)

    def working_weight(self, rows: Rows, eta: Array, parameters: Array) -> Weights:
        return Weights((rows.a + rows.b * parameters) * logistic_density(eta - np.log(parameters)))

    def dispersion_share(self, rows: Rows, weight: Array, parameter: float) -> float:
        return float(np.clip(weight @ (weight / rows.b) / (parameter * weight.sum() + 1e-300), 0, 0.999))

    def parameter_prior(self, response: Response) -> tuple[str, float, float]:
        """A shape near the mean count doubles the Poisson variance."""
        return "expon", 0, max(5.0, float(response.average(response.y)))

    def bounds_parameter(self, rows: Rows, flat_coefficients: int) -> bool:
        return False  # the likelihood tends to the Poisson one

    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        y, shape = response.y, parameters
        counts, which = np.unique(y, return_inverse=True)
        constant = _log_rising(shape, counts) - special().gammaln(counts + 1)
        return constant[:, which] + y * eta + (y + shape) * elementwise.log_expit(np.log(shape) - eta)

    def draw(self, response: Response, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        return self.poisson(_gamma_draws(eta, parameters, rng), rng)


def _log_rising(shape: Array, count: Array) -> Array:
    """log Gamma(shape + count) - log Gamma(shape) - count log shape, without cancellation at large shapes."""
    small, large = shape.clip(max=_STIRLING), shape.clip(_STIRLING)
    direct = special().gammaln(small + count) - special().gammaln(small) - count * np.log(small)
    series = (large + count - 0.5) * np.log1p(count / large) - count + _stirling(large + count) - _stirling(large)
    return np.where(shape < _STIRLING, direct, series)


def _stirling(x: Array) -> Array:
    """log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2."""
    return (1 / 12 - (1 / 360 - x**-2 / 1260) * x**-2) / x


def _gamma_draws(eta: Array, shape: Array, rng: np.random.Generator) -> Array:
    return elementwise.exp(eta) * (rng.standard_gamma(shape, eta.shape) / shape)


class Gamma(Family):
    """a is the weight, and eta is measured from the log outcome."""

    name, link, dispersion_power = "gamma", links.GammaLink, -1
    averages_outcomes = True

    def parameter_names(self, response: Response) -> tuple[str, ...]:
        return ("shape",)

    def check(self, response: Response, name: str = "y") -> None:
        checks.require(name, response.y, response.y > 0, "family='gamma' needs positive outcomes", item="row")

    def terms(self, response: Response) -> Rows:
        rows = Rows(self, response.weights, np.ones(len(response.y)), response.offset, extra=(0.0,))
        return rows.shifted(-np.log(response.y))

    def merged(self, response: Response, cell: Any) -> Rows:
        merged = response.merged(cell, True)
        ratio = response.y / merged.y[cell]
        return replace(self.terms(merged), extra=(float(response.weights @ (ratio - 1 - np.log(ratio))),))

    def first_fit(self, rows: Rows) -> tuple[Array, Array]:
        return 0 * rows.a, rows.a

    def first_parameters(self, rows: Rows, eta: Array) -> Array:
        return 1 / ((eta**2 @ rows.a + 2 * rows.extra[0]) / rows.a.sum()).clip(1e-6, 10)

    def first_spread(self, rows: Rows) -> float:
        return float(np.std(np.asarray(rows.offset)).clip(1e-3, 1))

    def working_weight(self, rows: Rows, eta: Array, parameters: Array) -> Weights:
        return Weights(parameters * rows.a * np.exp(-eta))

    def typical(self, response: Response) -> tuple[float, float]:
        return log_mean_exp(response, -np.asarray(self.terms(response).offset)), 1.0

    def parameter_prior(self, response: Response) -> tuple[str, float, float]:
        """The shape is one over the squared coefficient of variation, which may be anything from 10 to 0.001."""
        return "halfcauchy", 0, 10

    def mean(self, eta: Array, parameters: Array) -> Array:
        return elementwise.exp(eta)

    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        shape, log_y = parameters, np.log(response.y)
        small, large = shape.clip(max=_STIRLING), shape.clip(_STIRLING)
        direct = small * np.log(small) - small - special().gammaln(small)
        constant = np.where(shape < _STIRLING, direct, np.log(large / (2 * np.pi)) / 2 - _stirling(large))
        excess = log_y - eta
        return constant - log_y - shape * (np.expm1(excess) - excess)

    def draw(self, response: Response, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        return _gamma_draws(eta, parameters, rng).clip(np.finfo(float).tiny)


class Labels(Family):
    """a is the weight and b the level."""

    has_levels = True

    def terms(self, response: Response) -> Rows:
        return Rows(self, response.weights, response.y, response.offset, extra=(response.levels,))

    def first_fit(self, rows: Rows) -> tuple[Array, Array]:
        return 0 * rows.a, rows.a / 4

    def draw(self, response: Response, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        below = np.cumsum(self.mean(eta, parameters)[..., :-1], axis=-1)
        return (below <= rng.random((*below.shape[:-1], 1))).sum(axis=-1, dtype=float)


class Ordinal(Labels):
    name, link, has_cutpoints = "ordinal", links.OrdinalLink, True

    def parameter_names(self, response: Response) -> tuple[str, ...]:
        return tuple(f"cutpoint[{k}]" for k in range(response.levels - 1))

    def first_parameters(self, rows: Rows, eta: Array) -> Array:
        below = np.cumsum(np.bincount(rows.b.astype(np.intp), rows.a, rows.extra[0]) + 0.5)
        return np.log(below[:-1] / (below[-1] - below[:-1]))

    def working_weight(self, rows: Rows, eta: Array, parameters: Array) -> Weights:
        edges, level = _edges(parameters), rows.b.astype(np.intp)
        return Weights(rows.a * (logistic_density(edges[level] - eta) + logistic_density(edges[level + 1] - eta)))

    def parameter_prior(self, response: Response) -> tuple[str, float, float]:
        """Twice an intercept's scale, since several cutpoints must fit within it."""
        return "norm", -self.typical(response)[0], 5

    def mean(self, eta: Array, parameters: Array) -> Array:
        edges = _edges(parameters)[:, None]
        above, below = edges[..., 1:] - eta[..., None], eta[..., None] - edges[..., :-1]
        return elementwise.expit(above) * elementwise.expit(below) * -np.expm1(-np.diff(edges))

    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        edges, level = _edges(parameters), response.y.astype(np.intp)
        with np.errstate(divide="ignore"):
            gaps = np.log(-np.expm1(-np.diff(edges)))
        sides = elementwise.log_expit(edges[:, level + 1] - eta) + elementwise.log_expit(eta - edges[:, level])
        return sides + gaps[:, level]


def _edges(cutpoints: Array) -> Array:
    """With one more at each end, so far out that its factor is one."""
    end = np.full((*cutpoints.shape[:-1], 1), 1e300)
    return np.concatenate([-end, cutpoints, end], axis=-1)


class Categorical(Labels):
    name, link = "categorical", links.CategoricalLink

    def predictors(self, response: Response) -> int:
        return response.levels - 1

    def working_weight(self, rows: Rows, eta: Array, parameters: Array) -> Weights:
        chance = np.exp(_log_softmax(eta[None])[0, 1:])
        return Weights(rows.a * chance * (1 - chance), (np.sqrt(rows.a) * chance,))

    def mean(self, eta: Array, parameters: Array) -> Array:
        return elementwise.exp(_log_softmax(eta)).transpose(0, 2, 1)

    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        return _log_softmax(eta)[:, response.y.astype(np.intp), np.arange(eta.shape[-1])]


def _log_softmax(eta: Array) -> Array:
    """(draws, levels, rows), with a predictor of zero for the first level."""
    eta = eta.reshape(len(eta), -1, eta.shape[-1])
    eta = np.concatenate([np.zeros_like(eta[:, :1]), eta], axis=1)
    eta -= eta.max(axis=1, keepdims=True)
    eta -= np.log(elementwise.exp(eta).sum(axis=1, keepdims=True))
    return eta


def family_of(name: Any, noise_scale: Any) -> Family:
    return FAMILIES[checks.choice("family", name, FAMILIES)].given(noise_scale)
