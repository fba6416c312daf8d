"""The four GLM families: their responses, and their row constants for `_simd/links.h`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.targets.glm._links import Link

FAMILIES = ("logistic", "probit", "poisson", "gaussian")
BINOMIAL = ("logistic", "probit")
CURVATURE_BOUND = {"logistic": 0.25, "probit": 1.0, "gaussian": 1.0}  # per unit of `Rows.weight`


@dataclass(frozen=True, eq=False)
class Rows:
    """What the compiled likelihood needs beside X. Its value falls short of V by `constant`."""

    family: str
    a: Array
    b: Array
    offset: Array | None
    constant: float = 0.0

    @property
    def weight(self) -> Array:
        return self.a + self.b if self.family in BINOMIAL else self.a

    def link(self) -> Link:
        return Link(self.family, self.a, self.b)

    def take(self, index: Any) -> Self:
        offset = None if self.offset is None else self.offset[index]
        return type(self)(self.family, self.a[index], self.b[index], offset, self.constant)

    def shifted(self, offset: Array) -> Self:
        total = offset if self.offset is None else self.offset + offset
        return type(self)(self.family, self.a, self.b, total, self.constant)

    def slope(self, product: Array) -> Array:
        """Each row's derivative, given X x of shape (..., rows)."""
        eta = product if self.offset is None else product + self.offset
        if self.family == "logistic":
            return self.weight / (1 + np.exp(-eta)) - self.a
        if self.family == "probit":
            return self.b * _mills(-eta) - self.a * _mills(eta)
        return self.a * (np.exp(eta) - self.b if self.family == "poisson" else eta)

    def curvature(self, product: Array) -> Array:
        """Each row's second derivative, given X x."""
        eta = product if self.offset is None else product + self.offset
        if self.family == "logistic":
            decay = np.exp(-abs(eta))
            return self.weight * decay / (1 + decay) ** 2
        if self.family == "probit":
            return self.a * _probit_curvature(eta) + self.b * _probit_curvature(-eta)
        return self.a * np.exp(eta) if self.family == "poisson" else self.a


def _mills(t: Array) -> Array:
    """phi(t) / Phi(t)."""
    from scipy.special import erfcx

    return np.sqrt(2 / np.pi) / erfcx(-t / np.sqrt(2))


def _probit_curvature(t: Array) -> Array:
    t = np.clip(t, -1e4, 37)
    mills = _mills(t)
    return np.clip(mills * (mills + t), 0, 1)


@dataclass(frozen=True, eq=False)
class Response:
    """Checked outcomes, one entry per row. `trials` and `noise_scale` are None outside their families."""

    family: str
    y: Array
    weights: Array
    offset: Array | None
    trials: Array | None
    noise_scale: Array | None

    def __post_init__(self) -> None:
        y, family = self.y, self.family
        checks.require("weights", self.weights, self.weights >= 0, "pass non-negative numbers", item="row")
        if (self.noise_scale is None) == (family == "gaussian"):
            raise ValueError(
                "noise_scale is missing; family='gaussian' needs the standard deviation of the noise."
                if family == "gaussian"
                else f"noise_scale was given with family={family!r}; only 'gaussian' has one, so leave it out."
            )
        if self.noise_scale is not None:
            checks.require("noise_scale", self.noise_scale, self.noise_scale > 0, "it must be positive", item="row")
        if self.trials is not None:
            if family not in BINOMIAL:
                raise ValueError(f"trials was given with family={family!r}; only 'logistic' and 'probit' have it.")
            checks.require("trials", self.trials, _is_count(self.trials), "pass whole numbers >= 0", item="row")
            cure = "it must count successes, from 0 to that row's trials"
            checks.require("y", y, _is_count(y) & (y <= self.trials), cure, item="row")
        elif family in BINOMIAL:
            cure = f"family={family!r} needs labels 0 and 1, or trials= with counts of successes"
            checks.require("y", y, (y == 0) | (y == 1), cure, item="row")
        elif family == "poisson":
            checks.require("y", y, _is_count(y), "family='poisson' needs whole counts >= 0", item="row")

    def rows(self) -> Rows:
        y, weights = self.y, self.weights
        if self.noise_scale is not None:
            return Rows(self.family, weights / self.noise_scale**2, np.zeros_like(y), self.offset).shifted(-y)
        if self.family == "poisson":
            size = np.maximum(y, 1)
            constant = float(np.sum(weights * y * (1 - np.log(size))))
            return Rows("poisson", weights * size, np.minimum(y, 1), self.offset, constant).shifted(-np.log(size))
        failures = (1 if self.trials is None else self.trials) - y
        return Rows(self.family, weights * y, weights * failures, self.offset)

    def log_likelihood(self, product: Array) -> Array:
        """Weighted, normalised log probabilities, given X x of shape (..., rows)."""
        from scipy import special

        y, eta = self.y, product if self.offset is None else product + self.offset
        if self.noise_scale is not None:
            each = -0.5 * ((y - eta) / self.noise_scale) ** 2 - np.log(self.noise_scale * np.sqrt(2 * np.pi))
        elif self.family == "poisson":
            each = y * eta - np.exp(eta) - special.gammaln(y + 1)
        else:
            log_cdf = special.log_expit if self.family == "logistic" else special.log_ndtr
            if self.trials is None:
                each = log_cdf((2 * y - 1) * eta)
            else:
                ways = -special.betaln(y + 1, self.trials - y + 1) - np.log1p(self.trials)
                each = y * log_cdf(eta) + (self.trials - y) * log_cdf(-eta) + ways
        return self.weights * each


def inverse_link(family: str, eta: Array) -> Array:
    from scipy import special

    return {"logistic": special.expit, "probit": special.ndtr, "poisson": np.exp, "gaussian": np.asarray}[family](eta)


def _is_count(values: Array) -> Any:
    return (values >= 0) & (values == np.floor(values))
