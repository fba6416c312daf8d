"""Normal laws, in each of the forms that `Gaussian` takes."""

import numpy as np
from scipy import sparse

import fastprox as fp
from bench.search.problem import Generator, Problem, Units, log_uniform, pick, rotation
from bench.search.smooth import WITH_GIBBS, Smooth


def smooth(rng: Generator, dim: int, worst: float = 1e3) -> Smooth:
    """`worst` bounds the condition number in tame coordinates."""
    units = Units.random(rng, dim)
    form = pick(rng, ["diagonal", "covariance", "precision", "sparse"])
    condition = 1 if form == "diagonal" else log_uniform(rng, 1, worst)
    if form == "sparse":
        differences = np.diff(np.eye(dim), axis=0)
        precision = np.eye(dim) + condition / 4 * differences.T @ differences
    else:
        axes = np.eye(dim) if form == "diagonal" else rotation(rng, dim)
        precision = axes * condition ** rng.random(dim) @ axes.T
    root = np.linalg.inv(np.linalg.cholesky(precision))
    outer = np.outer(units.scale, units.scale)
    arguments = {
        "diagonal": {"cov": units.scale**2},
        "covariance": {"cov": root.T @ root * outer},
        "precision": {"precision": (precision + precision.T) / 2 / outer},
        "sparse": {"precision": sparse.csr_array(precision / outer)},
    }
    return Smooth(
        f"Gaussian ({form}) in {dim} dimensions, condition {condition:.0e}",
        units,
        lambda: fp.Gaussian(units.loc, **arguments[form]),
        lambda u: -np.einsum("ij,ij->i", u @ precision, u) / 2,
        lambda rng, count: rng.standard_normal((count, dim)) @ root,
        WITH_GIBBS,
    )


def problem(rng: Generator) -> Problem:
    return smooth(rng, int(log_uniform(rng, 1, 80)), worst=1e9).alone()
