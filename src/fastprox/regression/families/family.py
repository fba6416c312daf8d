"""What the rest of the package asks of a family, and the families whose links in `_links.pyx` are written by hand.

Those with parameters of their own are in `parametric.py`. Any other is traced from its definition, in `traced.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastprox._form._link import Link
from fastprox._native import elementwise
from fastprox._validation.checks import Array
from fastprox.regression.families import _links
from fastprox.regression.families.continuous import GAUSSIAN
from fastprox.regression.families.definition import FUNCTION_FOR, BuiltIn, Family, Parameter
from fastprox.regression.families.discrete import POISSON, log_ways
from fastprox.regression.families.response import LEFT, RIGHT, Response
from fastprox.regression.families.special import special
from fastprox.regression.families.supports import Successes, Support
from fastprox.regression.priors import Law


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Minus the log likelihood of some rows, in the form that the family's link computes.

    Each family says what its per-row constants `a` and `b` are. The rows' sum falls short of V by `constant`.
    """

    family: "BaseFamily"
    a: Array
    b: Array
    offset: Array | None
    constant: float = 0.0
    extra: tuple = ()  # the further arguments of the link, which are the same for all rows

    @property
    def weight(self) -> Array:
        """Each row's term is proportional to this, so a row with zero carries no information."""
        return self.family.weight(self)

    @property
    def is_quadratic(self) -> bool:
        return self.family.is_quadratic

    @property
    def curvature_bound(self) -> float | None:
        return self.family.curvature_bound

    def link(self) -> Link:
        return self.family.link(self.a, self.b, *self.extra)

    def take(self, index: Any) -> Self:
        offset = None if self.offset is None else self.offset[index]
        return replace(self, a=self.a[index], b=self.b[index], offset=offset)

    def shifted(self, offset: Array) -> Self:
        return replace(self, offset=self.predictor(offset))

    def predictor(self, product: Array) -> Array:
        return product if self.offset is None else product + self.offset

    def slope(self, product: Array) -> Array:
        """Each row's derivative, given X x of shape (..., rows)."""
        return self.family.slope(self, self.predictor(product))

    def curvature(self, product: Array) -> Array:
        """Each row's second derivative, given X x."""
        return self.family.curvature(self, self.predictor(product))


class Weights(NamedTuple):
    """Each row's Hessian in its linear predictors, in a form whose size is linear in their number.

    Attributes
    ----------
    diagonal : (predictors, rows) array
    factors : tuple of such arrays
        Off the diagonal, the Hessian is minus the sum of their outer products with themselves.
    """

    diagonal: Array
    factors: tuple[Array, ...] = ()

    @classmethod
    def mean(cls, items: Sequence["Weights"]) -> "Weights":
        factors = tuple(factor / np.sqrt(len(items)) for item in items for factor in item.factors)
        return cls(np.asarray(sum(item.diagonal for item in items)) / len(items), factors)

    def column(self, k: int) -> Array:
        """The entries between predictor k and each predictor, (predictors, rows)."""
        column = np.zeros(self.diagonal.shape)
        for factor in self.factors:
            column -= factor * factor[k]
        column[k] = self.diagonal[k]
        return column

    def apply(self, eta: Array) -> Array:
        """Each row's Hessian times its entries of a (predictors, rows) array."""
        product = self.diagonal * eta
        for factor in self.factors:
            product -= factor * (np.sum(factor * eta, axis=0) - factor * eta)
        return product


class BaseFamily(ABC):
    """The law of an outcome given its linear predictor eta.

    After a fit, eta has shape (draws, rows), or (draws, predictors, rows) where a row has several, and the
    family's own `parameters` have shape (draws, their number).

    Attributes
    ----------
    options : tuple of str
        Which of `trials` and `noise_scale` it takes.
    curvature_bound : float or None
        The most that a row's second derivative can be, per unit of weight.
    is_squares, is_quadratic : bool
        A row's term is a eta^2 / 2, over a variance that is unknown unless it `is_quadratic`.
    is_self_concordant : bool
        Its third derivative is never larger in size than its second.
    has_third_bound : bool
        `third_bound` works, so a tall model's accept step can be subsampled.
    averages_outcomes : bool
        `merged` is right for rows whose outcomes differ, as it is where a row's term is linear in its outcome.
    dispersion_power : float
        The power of its first parameter that is the noise's variance; zero if it has no such parameter.
    noise_can_vanish : bool
        The likelihood of an exact fit grows without end as that variance falls. That of counts tends to a limit.
    is_log_concave : bool
        In eta and in the predictors of any `modelled` parameters, given the other parameters.
    modelled : tuple of str
        The parameters that have formulas of their own. After a fit, eta then has a predictor for each after its own.
    has_levels, has_cutpoints : bool
        Its outcomes are labels; and its parameters are ordered thresholds between them.
    """

    name: str
    link: ClassVar[type[Link]]
    options: tuple[str, ...] = ()
    curvature_bound: ClassVar[float | None] = None
    is_squares: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False
    is_self_concordant: ClassVar[bool] = False
    has_third_bound: ClassVar[bool] = False
    averages_outcomes: ClassVar[bool] = False
    dispersion_power: float = 0
    noise_can_vanish: bool = False
    is_log_concave: bool = True
    is_traced: ClassVar[bool] = False
    modelled: tuple[str, ...] = ()
    has_levels: ClassVar[bool] = False
    has_cutpoints: ClassVar[bool] = False

    @property
    def has_predictor_per_level(self) -> bool:
        """Each label but the first has a linear predictor of its own."""
        return self.has_levels and not self.has_cutpoints

    @property
    def label(self) -> str:
        """As a user would write it."""
        return repr(self.name)

    def estimates(self, option: str) -> bool:
        """Whether it has an unknown quantity where it could have had this option."""
        return False

    def scale_of(self, name: str) -> str:
        """What the formula of a `modelled` parameter is for, such as its logarithm."""
        raise NotImplementedError

    def typical_of(self, response: Response, formula: int) -> tuple[float, float]:
        """As `typical`, for the outcome's formula, which is number 0, or for a `modelled` parameter's."""
        return self.typical(response)

    def predictors(self, response: Response) -> int:
        return 1

    def parameter_names(self, response: Response) -> tuple[str, ...]:
        return ()

    def parameter_supports(self, response: Response) -> Sequence[tuple[float, float]]:
        """The least and greatest value of each parameter. One that is bounded above must be bounded below."""
        return [(-np.inf if self.has_cutpoints else 0.0, np.inf)] * len(self.parameter_names(response))

    # The likelihood.

    def check(self, response: Response, name: str = "y") -> None:  # noqa: B027
        """Refuse outcomes that the family cannot produce, calling them `name`."""

    def check_censoring(self, sides: Array) -> None:
        if sides.any():
            raise ValueError(f"censored was given with family={self.label}, which has no tails; leave it out.")

    @abstractmethod
    def likelihood(self, response: Response) -> Likelihood:
        """Turn the outcomes into the link's constants a and b."""

    def merged(self, response: Response, cell: Any) -> Likelihood:
        """The same terms, with one row for each cell of rows that share a linear predictor.

        Unless the family `averages_outcomes`, they share their outcome and their trials too.
        """
        return self.likelihood(response.merged(cell, self.averages_outcomes))

    def weight(self, likelihood: Likelihood) -> Array:
        return likelihood.a

    def slope(self, likelihood: Likelihood, eta: Array) -> Array:
        """Each row's derivative in eta. Only a family with one predictor and no parameter has this and `curvature`."""
        raise NotImplementedError

    def curvature(self, likelihood: Likelihood, eta: Array) -> Array:
        raise NotImplementedError

    def third_bound(self, likelihood: Likelihood, eta: Array, curvature: Array, reach: Array) -> Array:
        """The most that each row's third derivative can be in size, within `reach` of `eta`."""
        raise NotImplementedError

    # First guesses and approximations, which affect only speed. Here eta has shape (predictors, rows).

    def first_fit(self, likelihood: Likelihood) -> tuple[Array, Array]:
        """For each row, a value of eta that suits its outcome, and the curvature there."""
        eta = np.zeros(len(likelihood.a))
        return eta, self.curvature(likelihood, eta)

    def first_parameters(self, likelihood: Likelihood, eta: Array) -> Array:
        """A guess at each parameter, or NaN to take one from its prior."""
        return np.array(np.nan)

    def first_spread(self, likelihood: Likelihood) -> float:
        """A plausible size for varying effects."""
        return 1.0

    def working_weight(self, likelihood: Likelihood, eta: Array, parameters: Array) -> Weights:
        return Weights(self.curvature(likelihood, eta[0])[None])

    def dispersion_share(self, likelihood: Likelihood, weight: Array, parameter: float) -> float:
        """How much of the working noise, one over `weight`, is proportional to the dispersion."""
        return 1.0

    # Priors.

    def typical(self, response: Response) -> tuple[float, float]:
        """The centre and the spread of X x that the outcomes suggest, for default priors."""
        return Support().typical(response)

    def parameter_priors(self, response: Response) -> Sequence[Law]:
        """The default of each parameter in turn."""
        return ()

    def bounds_parameter(self, likelihood: Likelihood, flat_coefficients: int) -> bool:
        """Whether a flat prior on the dispersion parameter leaves the posterior proper."""
        return True

    # After a fit.

    @abstractmethod
    def mean(self, eta: Array, parameters: Array) -> Array:
        """The inverse link; with levels, each one's probability along a new last axis."""

    @abstractmethod
    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        """Normalised and unweighted, (draws, rows)."""

    @abstractmethod
    def draw(self, response: Response, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        """New outcomes, (draws, rows)."""


class Defined(BaseFamily):
    """A family whose outcomes, default priors and work after a fit are those of its `definition`."""

    definition: Family

    @property
    def unknown(self) -> Mapping[str, Parameter]:
        """The definition's parameters that are single quantities of the model."""
        known = [self.definition._options.get(option) for option in self.options]
        return {
            name: each for name, each in self.definition._parameters.items() if name not in (*known, *self.modelled)
        }

    def estimates(self, option: str) -> bool:
        return option not in self.options and self.definition._options.get(option) in self.definition._parameters

    def parameter_names(self, response: Response) -> tuple[str, ...]:
        return tuple(self.unknown)

    def parameter_supports(self, response: Response) -> Sequence[tuple[float, float]]:
        return [(each.lower, each.upper) for each in self.unknown.values()]

    def parameter_priors(self, response: Response) -> Sequence[Law]:
        return [each.prior(response) for each in self.unknown.values()]

    def check(self, response: Response, name: str = "y") -> None:
        self.definition._support.check(response, name, self.name)

    def check_censoring(self, sides: Array) -> None:
        for side, word in ((LEFT, "left"), (RIGHT, "right")):
            if (sides == side).any() and FUNCTION_FOR[side] not in self.definition._functions:
                cure = "leave it out" if isinstance(self.definition, BuiltIn) else f"give Family a {FUNCTION_FOR[side]}"
                raise ValueError(
                    f"censored is {word!r} at row {np.argmax(sides == side)}, but family={self.label} has no such "
                    f"tail; {cure}."
                )

    def typical(self, response: Response) -> tuple[float, float]:
        return self.definition._support.typical(response)

    def keywords(self, response: Response | None, unknown: Iterable[Any], predictors: Iterable[Any]) -> dict[str, Any]:
        """The further arguments of the definition's functions, given the predictors of the `modelled` ones."""
        keywords = dict(zip(self.unknown, unknown, strict=True))
        for name, predictor in zip(self.modelled, predictors, strict=True):
            keywords[name] = self.definition._parameters[name].from_line(predictor)
        for option, name in self.definition._options.items():
            if (column := getattr(response, option, None)) is not None:
                keywords[name] = column
        return keywords

    def _arguments(self, response: Response | None, eta: Array, parameters: Array) -> tuple[Array, dict[str, Any]]:
        own, *further = eta.swapaxes(0, 1) if self.modelled else [eta]
        return own, self.keywords(response, parameters.T[..., None], further)

    def mean(self, eta: Array, parameters: Array) -> Array:
        eta, keywords = self._arguments(None, eta, parameters)
        return self.definition._call("mean", eta, **keywords)

    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        return self.definition._log_likelihood(response, *self._arguments(response, eta, parameters))

    def draw(self, response: Response, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        eta, keywords = self._arguments(response, eta, parameters)
        return self.definition._call("draw", rng, eta, **keywords)


class Binomial(BaseFamily):
    """a and b are the weighted successes and failures. A failure at eta is as likely as a success at -eta."""

    options = ("trials",)
    averages_outcomes = True
    has_third_bound = True

    @abstractmethod
    def log_mean(self, eta: Array) -> Array:
        """The log of the chance of a success."""

    def check(self, response: Response, name: str = "y") -> None:
        Successes().check(response, name, self.name)

    def likelihood(self, response: Response) -> Likelihood:
        failures = (1 if response.trials is None else response.trials) - response.y
        return Likelihood(self, response.weights * response.y, response.weights * failures.clip(0), response.offset)

    def weight(self, likelihood: Likelihood) -> Array:
        return likelihood.a + likelihood.b

    def log_probability(self, response: Response, eta: Array, parameters: Array) -> Array:
        y = response.y
        trials = response.trials
        if trials is None:
            return self.log_mean((2 * y - 1) * eta)
        return y * self.log_mean(eta) + (trials - y) * self.log_mean(-eta) + log_ways(y, trials)

    def draw(self, response: Response, eta: Array, parameters: Array, rng: np.random.Generator) -> Array:
        chance = self.mean(eta, parameters)
        if response.trials is None:
            return (rng.random(out=np.empty_like(chance)) < chance).astype(float)
        return rng.binomial(response.trials.astype(np.int64), chance).astype(float)


class Logistic(Binomial):
    name = "logistic"
    link = _links.LogisticLink
    curvature_bound = 0.25

    def slope(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.weight * elementwise.expit(eta) - likelihood.a

    def curvature(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.weight * logistic_density(eta)

    def third_bound(self, likelihood: Likelihood, eta: Array, curvature: Array, reach: Array) -> Array:
        """The third derivative, p (1 - p) (1 - 2 p), is below the curvature, which grows at most exponentially."""
        return np.fmin(likelihood.weight * 108**-0.5, curvature * np.exp(reach))

    def mean(self, eta: Array, parameters: Array) -> Array:
        return elementwise.expit(eta)

    def log_mean(self, eta: Array) -> Array:
        return elementwise.log_expit(eta)


class Probit(Binomial):
    name = "probit"
    link = _links.ProbitLink
    curvature_bound = 1.0

    def slope(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.b * _mills(-eta) - likelihood.a * _mills(eta)

    def curvature(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.a * _mills_slope(eta) + likelihood.b * _mills_slope(-eta)

    def third_bound(self, likelihood: Likelihood, eta: Array, curvature: Array, reach: Array) -> Array:
        return likelihood.a * _mills_bend_bound(eta - reach) + likelihood.b * _mills_bend_bound(-eta - reach)

    def mean(self, eta: Array, parameters: Array) -> Array:
        return elementwise.ndtr(eta)

    def log_mean(self, eta: Array) -> Array:
        return elementwise.log_ndtr(eta)


class Poisson(Defined):
    """The term is the deviance a (exp(eta) - b - b eta), with eta measured from the log count and b = min(y, 1)."""

    name = "poisson"
    link = _links.PoissonLink
    definition = POISSON
    is_self_concordant = True
    has_third_bound = True
    averages_outcomes = True

    def likelihood(self, response: Response) -> Likelihood:
        y = response.y
        weights = response.weights
        size = np.maximum(y, 1)
        constant = float(np.sum(weights * y * (1 - np.log(size))))
        return Likelihood(self, weights * size, np.minimum(y, 1), response.offset, constant).shifted(-np.log(size))

    def slope(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.a * (np.exp(eta) - likelihood.b)

    def curvature(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.a * np.exp(eta)

    def third_bound(self, likelihood: Likelihood, eta: Array, curvature: Array, reach: Array) -> Array:
        return curvature * np.exp(reach)


class GaussianFamily(Defined):
    """The term is a eta^2 / 2, with eta measured from the outcome."""

    name = "gaussian"
    definition = GAUSSIAN
    is_squares = True


class KnownNoise(GaussianFamily):
    link = _links.GaussianLink
    options = ("noise_scale",)
    curvature_bound = 1.0
    is_quadratic = True

    def likelihood(self, response: Response) -> Likelihood:
        noise = np.asarray(response.noise_scale)
        return Likelihood(self, response.weights / noise**2, 0 * noise, response.offset).shifted(-response.y)

    def first_spread(self, likelihood: Likelihood) -> float:
        assert likelihood.offset is not None
        return float(max(np.std(likelihood.offset), np.median(likelihood.a) ** -0.5))

    def slope(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.a * eta

    def curvature(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.a


def excess_share(weight: Array, counts: Array, shape: float) -> float:
    """The share of some counts' working noise that is in excess of Poisson's. Each row stands for `counts` rows."""
    return float(np.clip(weight @ (weight / counts) / (shape * weight.sum() + 1e-300), 0, 0.999))


def logistic_density(t: Array) -> Array:
    decay = np.exp(-abs(t))
    return decay / (1 + decay) ** 2


def _mills(t: Array) -> Array:
    """phi(t) / Phi(t)."""
    return np.sqrt(2 / np.pi) / special().erfcx(-t / np.sqrt(2))


def _mills_slope(t: Array) -> Array:
    t = np.clip(t, -1e4, 37)  # beyond, the sum below cancels or the ratio underflows
    return np.clip(_mills(t) * (_mills(t) + t), 0, 1)


def _mills_bend_bound(least: Array) -> Array:
    """A bound on the third derivative of log Phi(t), for t >= `least`. docs/mathematics/tall.md derives it."""
    half_square = np.maximum(least, np.sqrt(2)) ** 2 / 2
    return np.minimum(0.3, half_square * np.exp(-half_square))
