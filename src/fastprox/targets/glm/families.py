"""The laws that a GLM's outcomes may have. Each is one class here, beside one compiled link in `_links.pyx`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from fastprox._native import elementwise
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets.glm import _links

FAMILIES: dict[str, "Family"] = {}


@dataclass(frozen=True, eq=False)
class Response:
    """One entry per row. `trials` and `noise_scale` are None unless they were given."""

    y: Array
    weights: Array
    offset: Array | None = None
    trials: Array | None = None
    noise_scale: Array | None = None

    def take(self, rows: Any) -> Self:
        return replace(self, **{name: array[rows] for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows' terms in the form that the family's link computes. They fall short of V by `constant`."""

    family: "Family"
    a: Array
    b: Array
    offset: Array | None
    constant: float = 0.0

    @property
    def weight(self) -> Array:
        """Each row's term is proportional to this, so a row with zero carries no information."""
        return self.family.weight(self)

    def link(self) -> _links.Link:
        return self.family.link(self.a, self.b)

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


class Family(ABC):
    """The law of an outcome given its linear predictor eta. A subclass with a `name` is in `FAMILIES`.

    Attributes
    ----------
    options : tuple of str
        Which of `trials` and `noise_scale` it takes.
    curvature_bound : float or None
        The most that a row's second derivative can be, per unit of weight.
    is_quadratic : bool
        A row's term is a eta^2 / 2.
    is_self_concordant : bool
        Its third derivative is never larger in size than its second.
    """

    name: ClassVar[str]
    link: ClassVar[type[_links.Link]]
    options: ClassVar[tuple[str, ...]] = ()
    curvature_bound: ClassVar[float | None] = None
    is_quadratic: ClassVar[bool] = False
    is_self_concordant: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls()

    @abstractmethod
    def rows(self, response: Response) -> Rows:
        """Check the outcomes, and turn them into the link's constants a and b."""

    def weight(self, rows: Rows) -> Array:
        return rows.a

    @abstractmethod
    def slope(self, rows: Rows, eta: Array) -> Array: ...

    @abstractmethod
    def curvature(self, rows: Rows, eta: Array) -> Array: ...

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The inverse link."""

    @abstractmethod
    def log_probability(self, response: Response, eta: Array) -> Array:
        """Normalised and unweighted, for eta of shape (..., rows)."""


class Binomial(Family):
    """a and b are the weighted successes and failures."""

    options = ("trials",)

    @abstractmethod
    def log_mean(self, eta: Array) -> Array: ...

    def rows(self, response: Response) -> Rows:
        y, trials = response.y, response.trials
        if trials is None:
            cure = f"family={self.name!r} needs labels 0 and 1, or trials= with counts of successes"
            checks.require("y", y, (y == 0) | (y == 1), cure, item="row")
        else:
            checks.require("trials", trials, _is_count(trials), "pass whole numbers >= 0", item="row")
            cure = "it must count successes, from 0 to that row's trials"
            checks.require("y", y, _is_count(y) & (y <= trials), cure, item="row")
        failures = (1 if trials is None else trials) - y
        return Rows(self, response.weights * y, response.weights * failures, response.offset)

    def weight(self, rows: Rows) -> Array:
        return rows.a + rows.b

    def log_probability(self, response: Response, eta: Array) -> Array:
        y, trials = response.y, response.trials
        if trials is None:
            return self.log_mean((2 * y - 1) * eta)
        ways = -_special().betaln(y + 1, trials - y + 1) - np.log1p(trials)
        return y * self.log_mean(eta) + (trials - y) * self.log_mean(-eta) + ways


class Logistic(Binomial):
    name, link, curvature_bound = "logistic", _links.LogisticLink, 0.25

    def slope(self, rows: Rows, eta: Array) -> Array:
        return rows.weight / (1 + np.exp(-eta)) - rows.a

    def curvature(self, rows: Rows, eta: Array) -> Array:
        decay = np.exp(-abs(eta))
        return rows.weight * decay / (1 + decay) ** 2

    def mean(self, eta: Array) -> Array:
        return elementwise.expit(eta)

    def log_mean(self, eta: Array) -> Array:
        return elementwise.log_expit(eta)


class Probit(Binomial):
    name, link, curvature_bound = "probit", _links.ProbitLink, 1.0

    def slope(self, rows: Rows, eta: Array) -> Array:
        return rows.b * _mills(-eta) - rows.a * _mills(eta)

    def curvature(self, rows: Rows, eta: Array) -> Array:
        return rows.a * _mills_slope(eta) + rows.b * _mills_slope(-eta)

    def mean(self, eta: Array) -> Array:
        return elementwise.ndtr(eta)

    def log_mean(self, eta: Array) -> Array:
        return elementwise.log_ndtr(eta)


class Poisson(Family):
    """The term is the deviance a (exp(eta) - b - b eta), with eta measured from the log count and b = min(y, 1)."""

    name, link = "poisson", _links.PoissonLink
    is_self_concordant = True

    def rows(self, response: Response) -> Rows:
        y, weights = response.y, response.weights
        cure = "family='poisson' needs whole counts >= 0. For rates, pass the counts as y, and offset=np.log(exposure)"
        checks.require("y", y, _is_count(y), cure, item="row")
        size = np.maximum(y, 1)
        constant = float(np.sum(weights * y * (1 - np.log(size))))
        return Rows(self, weights * size, np.minimum(y, 1), response.offset, constant).shifted(-np.log(size))

    def slope(self, rows: Rows, eta: Array) -> Array:
        return rows.a * (np.exp(eta) - rows.b)

    def curvature(self, rows: Rows, eta: Array) -> Array:
        return rows.a * np.exp(eta)

    def mean(self, eta: Array) -> Array:
        return elementwise.exp(eta)

    def log_probability(self, response: Response, eta: Array) -> Array:
        return response.y * eta - self.mean(eta) - _special().gammaln(response.y + 1)


class KnownNoise(Family):
    """The term is a eta^2 / 2, with eta measured from the outcome."""

    name, link, options = "gaussian", _links.GaussianLink, ("noise_scale",)
    curvature_bound, is_quadratic = 1.0, True

    def rows(self, response: Response) -> Rows:
        if (noise := response.noise_scale) is None:
            raise ValueError("noise_scale is missing; family='gaussian' needs the standard deviation of the noise.")
        checks.require("noise_scale", noise, noise > 0, "it must be positive", item="row")
        return Rows(self, response.weights / noise**2, 0 * noise, response.offset).shifted(-response.y)

    def slope(self, rows: Rows, eta: Array) -> Array:
        return rows.a * eta

    def curvature(self, rows: Rows, eta: Array) -> Array:
        return rows.a

    def mean(self, eta: Array) -> Array:
        return eta

    def log_probability(self, response: Response, eta: Array) -> Array:
        noise = np.asarray(response.noise_scale)
        return -0.5 * ((response.y - eta) / noise) ** 2 - np.log(noise * np.sqrt(2 * np.pi))


def _special() -> Any:
    from scipy import special  # on first use, since it takes longer to import than a small fit does to run

    return special


def _mills(t: Array) -> Array:
    """phi(t) / Phi(t)."""
    return np.sqrt(2 / np.pi) / _special().erfcx(-t / np.sqrt(2))


def _mills_slope(t: Array) -> Array:
    t = np.clip(t, -1e4, 37)  # beyond, the sum below cancels or the ratio underflows
    return np.clip(_mills(t) * (_mills(t) + t), 0, 1)


def _is_count(values: Array) -> Any:
    return (values >= 0) & (values == np.floor(values))
