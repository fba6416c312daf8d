"""Normal models with varying effects in PyMC, each with its exact answer.

Radon is posteriordb's radon_mn (Gelman and Hill, 2006), with columns log_radon, floor and county. Sleepstudy is lme4's
(Belenky and others, 2003), with columns Reaction, Days and Subject. The eight schools are Rubin's (1981).
"""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from bench import data

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


class Model(NamedTuple):
    """The first group scale's log is `power` times `variable`. `exact` has the mean and sd of it, then of its log."""

    graph: pm.Model
    variable: str
    power: float
    exact: np.ndarray


def _effects(name: str, mean: object, scale: object, count: int, centred: bool) -> object:
    return pm.Normal(name, mean, scale, shape=count) if centred else mean + scale * pm.Normal(name, shape=count)


def _moments(log_scale: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    weights = np.exp(log_density - log_density.max())
    values = np.array([np.exp(log_scale), log_scale])
    mean = np.average(values, axis=1, weights=weights)
    return np.column_stack([mean, np.average((values.T - mean) ** 2, axis=0, weights=weights) ** 0.5])


def _schools_likelihood(log_scale: np.ndarray, errors: np.ndarray) -> np.ndarray:
    covariances = (np.diag(errors**2 + np.exp(2 * value)) + 25 for value in log_scale)
    return np.array([stats.multivariate_normal.logpdf(EFFECTS, cov=cov) for cov in covariances])


def schools(folder: Path, centred: bool) -> Model:
    with pm.Model() as graph:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        pm.Normal("y", _effects("theta", mu, tau, 8, centred), ERRORS, observed=EFFECTS)
    grid = np.linspace(-14, 6, 1000)
    prior = stats.halfcauchy.logpdf(np.exp(grid), scale=5) + grid
    return Model(graph, "tau_log__", 1, _moments(grid, prior + _schools_likelihood(grid, ERRORS)))


def funnel(folder: Path) -> Model:
    """The highest mode is in the neck, which holds 2% of the mass and which no chain can leave or enter."""
    with pm.Model() as graph:
        mu, precision = pm.Normal("mu", 0, 5), pm.Gamma("precision", 1, 5e-5)
        pm.Normal("y", pm.Normal("theta", mu, tau=precision, shape=8), ERRORS / 3.5, observed=EFFECTS)
    grid = np.linspace(-8, 6, 1000)
    prior = -2 * grid - 5e-5 * np.exp(-2 * grid)
    return Model(graph, "precision_log__", -0.5, _moments(grid, prior + _schools_likelihood(grid, ERRORS / 3.5)))


def _mixed(y: np.ndarray, x: np.ndarray, group: np.ndarray, slopes: bool, unit: float, centred: bool) -> Model:
    """y ~ x + (1 | group), with independent varying slopes if asked. Priors are N(0, 10 unit) and half-normal(unit)."""
    levels = int(group.max()) + 1
    with pm.Model() as graph:
        beta, sigma = pm.Normal("beta", 0, 10 * unit, shape=2), pm.HalfNormal("sigma", unit)
        intercept = _effects("a", beta[0], pm.HalfNormal("tau", unit), levels, centred)[group]
        slope = _effects("b", beta[1], pm.HalfNormal("tau_b", unit), levels, centred)[group] if slopes else beta[1]
        pm.Normal("y", intercept + slope * x, sigma, observed=y)
    member = np.eye(levels)[group]
    Z = np.column_stack([np.ones(len(y)), x, member, *([member * x[:, None]] if slopes else [])])
    gram, moment = Z.T @ Z, Z.T @ y

    def log_density(sigma: float, *scales: float) -> float:
        """Of the logs of the scales, with all else integrated out."""
        sds = np.concatenate([[10 * unit] * 2, np.repeat(scales, levels)])
        precision = gram / sigma**2 + np.diag(sds**-2)
        residual = y @ y / sigma**2 - moment @ np.linalg.solve(precision, moment) / sigma**4
        log_det = np.linalg.slogdet(precision)[1] + 2 * np.log(sds).sum() + 2 * len(y) * np.log(sigma)
        return sum(np.log(scale) - (scale / unit) ** 2 / 2 for scale in (sigma, *scales)) - (residual + log_det) / 2

    noise = np.std(y - Z @ np.linalg.lstsq(Z, y)[0])
    axes = [noise * np.geomspace(0.7, 1.6, 24), *[y.std() * np.geomspace(0.005, 2, 50)] * (1 + slopes)]
    points = np.array(list(itertools.product(*axes)))
    return Model(graph, "tau_log__", 1, _moments(np.log(points[:, 1]), np.array([log_density(*at) for at in points])))


def _from_file(name: str, columns: list[str], slopes: bool, unit: float, folder: Path, centred: bool) -> Model:
    y, x, group = (pd.read_csv(data.find(name, folder))[column].to_numpy() for column in columns)
    return _mixed(y, x.astype(float), pd.factorize(group)[0], slopes, unit, centred)


_BOTH_FORMS: dict[str, Callable[..., Model]] = {
    "schools": schools,
    "radon": partial(_from_file, "radon", ["log_radon", "floor", "county"], False, 1),
    "sleepstudy": partial(_from_file, "sleepstudy", ["Reaction", "Days", "Subject"], True, 50),
}
MODELS: dict[str, Callable[[Path], Model]] = {
    f"{name}_{form}": partial(build, centred=form == "centred")
    for name, build in _BOTH_FORMS.items()
    for form in ("centred", "noncentred")
} | {"funnel": funnel}
