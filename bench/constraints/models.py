"""Targets with walls and kinks, as plain arrays that every contestant reads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from bench import data

# Given draws or sweeps per chain and a seed: (chain, draw, dim) draws, and the share of the time that made them.
Run = Callable[[int, int], tuple[np.ndarray, float]]


@dataclass(frozen=True)
class TruncatedNormal:
    """N(0, cov) on the box [lower, upper] in every coordinate."""

    cov: np.ndarray
    lower: float
    upper: float

    def target(self, fp: Any) -> Any:
        return fp.Composite(fp.Gaussian(np.zeros(len(self.cov)), self.cov), lower=self.lower, upper=self.upper)


@dataclass(frozen=True)
class Lasso:
    """A regression with unit noise or logistic outcomes, and Laplace priors of weight `l1`."""

    X: np.ndarray
    y: np.ndarray
    l1: float
    family: str

    def target(self, fp: Any) -> Any:
        noise = {"noise_scale": 1.0} if self.family == "gaussian" else {}
        return fp.Composite(fp.GLM(self.X, self.y, family=self.family, prior_scale=np.inf, **noise), l1=self.l1)


@dataclass(frozen=True)
class Signal:
    """y = x + noise, where x has the prior exp(-l1 |D x|) or, if `l1` is None, is increasing."""

    y: np.ndarray
    noise: float
    D: Any
    l1: float | None

    def target(self, fp: Any) -> Any:
        likelihood = fp.Gaussian(self.y.ravel(), self.noise**2)
        if self.l1 is None:
            return fp.Composite(likelihood, constraints=LinearConstraint(self.D, 0, np.inf))
        return fp.Composite(likelihood, l1=self.l1, l1_matrix=self.D)


@dataclass(frozen=True)
class Network:
    """Fluxes with S v = 0 and lower <= v <= upper."""

    S: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def target(self, fp: Any) -> Any:
        return fp.Polytope(LinearConstraint(self.S, 0, 0), lower=self.lower, upper=self.upper)


def equal_correlations(dim: int, correlation: float, lower: float = 0, upper: float = np.inf) -> TruncatedNormal:
    return TruncatedNormal(correlation + (1 - correlation) * np.eye(dim), lower, upper)


def lkj(dim: int) -> TruncatedNormal:
    """A uniformly random correlation matrix: a Wishart with dim + 1 degrees of freedom, scaled to a unit diagonal."""
    rows = np.random.default_rng(0).standard_normal((dim, dim + 1))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return TruncatedNormal(rows @ rows.T, 0, np.inf)


def linear_lasso(rows: int = 100, columns: int = 1000) -> Lasso:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    y = X[:, :5] @ np.linspace(1, 3, 5) + rng.standard_normal(rows)
    return Lasso(X, y, np.sqrt(rows * np.log(columns) / 2), "gaussian")


def ovarian(folder: Path | None) -> Lasso:
    """The same rule for the weight, halved since a logistic outcome's sd is at most a half."""
    model = data.load("ovarian", folder)
    return Lasso(model.X, model.y, np.sqrt(len(model.y) * np.log(model.X.shape[1]) / 2) / 2, "logistic")


def differences(size: int) -> Any:
    return sparse.eye_array(size - 1, size, k=1, format="csr") - sparse.eye_array(size - 1, size, format="csr")


def monotone(size: int = 400) -> Signal:
    place = np.linspace(0, 1, size)
    truth = place + np.tanh(10 * (place - 0.5))
    return Signal(truth + 0.3 * np.random.default_rng(0).standard_normal(size), 0.3, differences(size), None)


def steps(size: int = 400) -> Signal:
    truth = np.array([0, 2, -1, 1, 0.5])[np.arange(size) * 5 // size]
    return Signal(truth + 0.5 * np.random.default_rng(0).standard_normal(size), 0.5, differences(size), 10.0)


def image(side: int = 64) -> Signal:
    down, across = np.mgrid[:side, :side] / side
    truth = 1.0 * (np.hypot(down - 0.4, across - 0.4) < 0.25) + 0.5 * ((down > 0.55) & (across > 0.5))
    identity, D = sparse.eye_array(side), differences(side)
    both = sparse.vstack([sparse.kron(identity, D), sparse.kron(D, identity)], format="csr")
    return Signal(truth + 0.2 * np.random.default_rng(0).standard_normal(truth.shape), 0.2, both, 8.0)


def network(name: str) -> Network:
    """One of the models that come with cobra."""
    if find_spec("cobra") is None:
        raise SystemExit("The metabolic networks come with cobra; install it.")
    import cobra

    model = cobra.io.read_sbml_model(Path(cobra.__file__).parent / "data" / f"{name}.xml.gz")
    lower, upper = np.transpose([reaction.bounds for reaction in model.reactions])
    return Network(cobra.util.create_stoichiometric_matrix(model), lower, upper)


def all_models(folder: Path | None) -> dict[str, Callable[[], Any]]:
    models: dict[str, Callable[[], Any]] = {}
    for dim in (100, 400, 1600):
        models[f"orthant5_{dim}"] = partial(equal_correlations, dim, 0.5)
        models[f"orthant9_{dim}"] = partial(equal_correlations, dim, 0.9)
        models[f"lkj_{dim}"] = partial(lkj, dim)
        models[f"box_{dim}"] = partial(equal_correlations, dim, 0.5, -1, 1)
    return models | {
        "lasso": linear_lasso,
        "ovarian": partial(ovarian, folder),
        "monotone": monotone,
        "tv_1d": steps,
        "tv_2d": image,
        "ecoli": partial(network, "textbook"),
        "ijo1366": partial(network, "iJO1366"),
    }
