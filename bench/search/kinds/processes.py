"""A Gaussian process on a grid, whose covariance may be nearly singular, under bounds. The reference is rejection."""

import numpy as np
from scipy.optimize import LinearConstraint

import fastprox as fp
from bench.search.problem import DRAWS, Generator, Problem, Weighted, log_uniform, pick


def problem(rng: Generator) -> Problem:
    dim = int(log_uniform(rng, 10, 200))
    length = rng.uniform(0.1, 0.5)
    jitter = log_uniform(rng, 1e-10, 1e-2)
    distances = abs(np.subtract.outer(*[np.linspace(0, 1, dim)] * 2)) / length
    kernels = {"squared": np.exp(-(distances**2) / 2), "Matern": (1 + distances) * np.exp(-distances)}
    kernel = pick(rng, ["squared", "squared", "Matern"])
    covariance = kernels[kernel] + jitter * np.eye(dim)
    lower, upper = pick(rng, [(-np.inf, 0.7), (-np.inf, 2), (-np.inf, 10), (-1.5, 2)])
    rise = np.eye(dim)[-1] - np.eye(dim)[0]
    least_rise = pick(rng, [-np.inf, -np.inf, -0.5])

    def reference(rng: Generator) -> Weighted:
        x = rng.standard_normal((DRAWS, dim)) @ np.linalg.cholesky(covariance).T
        return Weighted.equally(x[(x.min(axis=1) >= lower) & (x.max(axis=1) <= upper) & (x @ rise >= least_rise)])

    constraints = {"constraints": LinearConstraint(rise, least_rise)} if np.isfinite(least_rise) else {}
    return Problem(
        f"{kernel} process on {dim} points, length {length:.2f}, jitter {jitter:.0e}, in ({lower}, {upper}), "
        f"rise over {least_rise}",
        lambda: fp.Composite(fp.Gaussian(np.zeros(dim), covariance), lower=lower, upper=upper, **constraints),
        reference,
    )
