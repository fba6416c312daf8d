"""The families with parameters of their own, or several predictors. Their links are in `_parametric_links.pyx`."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._native import elementwise
from fastprox._validation.checks import Array
from fastprox.regression.families import _parametric_links as links
from fastprox.regression.families.continuous import GAMMA
from fastprox.regression.families.discrete import NEGATIVE_BINOMIAL
from fastprox.regression.families.family import (
    BaseFamily,
    Defined,
    GaussianFamily,
    Likelihood,
    Weights,
    excess_share,
    logistic_density,
)
from fastprox.regression.families.response import Response
from fastprox.regression.families.supports import check_total
from fastprox.regression.priors import Law


class UnknownNoise(GaussianFamily):
    link = links.UnknownNoiseLink
    dispersion_power = 2
    noise_can_vanish = True

    def likelihood(self, response: Response) -> Likelihood:
        return Likelihood(self, response.weights, 0 * response.y, response.offset).shifted(-response.y)

    def first_spread(self, likelihood: Likelihood) -> float:
        return self.typical(Response(np.asarray(likelihood.offset), likelihood.a))[1]

    def first_fit(self, likelihood: Likelihood) -> tuple[Array, Array]:
        return likelihood.b, likelihood.a / self.first_spread(likelihood) ** 2

    def first_parameters(self, likelihood: Likelihood, eta: Array) -> Array:
        # With as many coefficients as rows, no residual is left although the noise may be large.
        return np.sqrt(eta**2 @ likelihood.a / likelihood.a.sum()).clip(1e-3 * self.first_spread(likelihood))

    def bounds_parameter(self, likelihood: Likelihood, flat_coefficients: int) -> bool:
        return bool(likelihood.a.sum() > flat_coefficients + 1)


class NegativeBinomial(Defined):
    """a is the weighted count and b the weight."""

    name = "negative_binomial"
    link = links.NegativeBinomialLink
    definition = NEGATIVE_BINOMIAL
    dispersion_power = -1
    averages_outcomes = True

    def check(self, response: Response, name: str = "y") -> None:
        super().check(response, name)
        check_total(response, name)

    def likelihood(self, response: Response) -> Likelihood:
        counts, which = np.unique(response.y, return_inverse=True)
        extra = counts, np.bincount(which, response.weights)
        return Likelihood(self, response.weights * response.y, response.weights, response.offset, extra=extra)

    def merged(self, response: Response, cell: Any) -> Likelihood:
        return replace(super().merged(response, cell), extra=self.likelihood(response).extra)

    def weight(self, likelihood: Likelihood) -> Array:
        return likelihood.b

    def first_fit(self, likelihood: Likelihood) -> tuple[Array, Array]:
        mean = likelihood.a / likelihood.b + 0.5
        return np.log(mean), likelihood.b * mean / (1 + mean)

    def first_parameters(self, likelihood: Likelihood, eta: Array) -> Array:
        return np.ones(1)

    def working_weight(self, likelihood: Likelihood, eta: Array, parameters: Array) -> Weights:
        return Weights((likelihood.a + likelihood.b * parameters) * logistic_density(eta - np.log(parameters)))

    def dispersion_share(self, likelihood: Likelihood, weight: Array, parameter: float) -> float:
        return excess_share(weight, likelihood.b, parameter)

    def bounds_parameter(self, likelihood: Likelihood, flat_coefficients: int) -> bool:
        return False  # the likelihood tends to the Poisson one


class Gamma(Defined):
    """a is the weight, and eta is measured from the log outcome."""

    name = "gamma"
    link = links.GammaLink
    definition = GAMMA
    dispersion_power = -1
    noise_can_vanish = True
    averages_outcomes = True

    def likelihood(self, response: Response) -> Likelihood:
        likelihood = Likelihood(self, response.weights, np.ones(len(response.y)), response.offset, extra=(0.0,))
        return likelihood.shifted(-np.log(response.y))

    def merged(self, response: Response, cell: Any) -> Likelihood:
        merged = response.merged(cell, True)
        ratio = response.y / merged.y[cell]
        return replace(self.likelihood(merged), extra=(float(response.weights @ (ratio - 1 - np.log(ratio))),))

    def first_fit(self, likelihood: Likelihood) -> tuple[Array, Array]:
        return 0 * likelihood.a, likelihood.a

    def first_parameters(self, likelihood: Likelihood, eta: Array) -> Array:
        return 1 / ((eta**2 @ likelihood.a + 2 * likelihood.extra[0]) / likelihood.a.sum()).clip(1e-6, 10)

    def first_spread(self, likelihood: Likelihood) -> float:
        return float(np.std(np.asarray(likelihood.offset)).clip(1e-3, 1))

    def working_weight(self, likelihood: Likelihood, eta: Array, parameters: Array) -> Weights:
        return Weights(parameters * likelihood.a * np.exp(-eta))


class Labels(BaseFamily):
    """a is the weight and b the level."""

    has_levels = True

    def likelihood(self, response: Response) -> Likelihood:
        return Likelihood(self, response.weights, response.y, response.offset, extra=(response.levels,))

    def first_fit(self, likelihood: Likelihood) -> tuple[Array, Array]:
        return 0 * likelihood.a, likelihood.a / 4

    def draw(self, response: Response, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        below = np.cumsum(self.mean(eta, parameters)[..., :-1], axis=-1)
        return (below <= rng.random((*below.shape[:-1], 1))).sum(axis=-1, dtype=float)


class Ordinal(Labels):
    name = "ordinal"
    link = links.OrdinalLink
    has_cutpoints = True

    def parameter_names(self, response: Response) -> tuple[str, ...]:
        return tuple(f"cutpoint[{k}]" for k in range(response.levels - 1))

    def first_parameters(self, likelihood: Likelihood, eta: Array) -> Array:
        below = np.cumsum(np.bincount(likelihood.b.astype(np.intp), likelihood.a, likelihood.extra[0]) + 0.5)
        return np.log(below[:-1] / (below[-1] - below[:-1]))

    def working_weight(self, likelihood: Likelihood, eta: Array, parameters: Array) -> Weights:
        edges = _edges(parameters)
        level = likelihood.b.astype(np.intp)
        return Weights(likelihood.a * (logistic_density(edges[level] - eta) + logistic_density(edges[level + 1] - eta)))

    def parameter_priors(self, response: Response) -> list[Law]:
        """Twice an intercept's scale, since several cutpoints must fit within it."""
        return [Law("norm", -self.typical(response)[0], 5)] * (response.levels - 1)

    def mean(self, eta: Array, parameters: Array) -> Array:
        edges = np.ascontiguousarray(_edges(parameters).T)[:, None]
        above = edges[1:-1] - eta.T  # labels come first, so that each one's chances lie in memory as eta does
        chances = np.ones((len(above) + 1, *above.shape[1:]))
        chances[:-1] = elementwise.expit(above)
        chances[1:] *= elementwise.expit(-above)
        chances *= -np.expm1(edges[:-1] - edges[1:])
        return chances.T

    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        edges = _edges(parameters)
        level = response.y.astype(np.intp)
        with np.errstate(divide="ignore"):
            gaps = np.log(-np.expm1(-np.diff(edges)))
        sides = elementwise.log_expit(edges[:, level + 1] - eta) + elementwise.log_expit(eta - edges[:, level])
        return sides + gaps[:, level]


def _edges(cutpoints: Array) -> Array:
    """The cutpoints and one more at each end, so far out that it changes no probability."""
    end = np.full((*cutpoints.shape[:-1], 1), 1e300)
    return np.concatenate([-end, cutpoints, end], axis=-1)


class Categorical(Labels):
    name = "categorical"
    link = links.CategoricalLink

    def predictors(self, response: Response) -> int:
        return response.levels - 1

    def working_weight(self, likelihood: Likelihood, eta: Array, parameters: Array) -> Weights:
        chance = np.exp(_log_softmax(eta[None])[0, 1:])
        return Weights(likelihood.a * chance * (1 - chance), (np.sqrt(likelihood.a) * chance,))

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
