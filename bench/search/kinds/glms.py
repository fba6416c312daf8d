"""Log-concave regressions from arrays, with columns in any units, and at times sparse or nearly collinear."""

import numpy as np
from scipy import sparse

import fastprox as fp
from bench.search.families import LOG_CONCAVE, Outcomes
from bench.search.problem import Array, Generator, Problem, Units, log_uniform, pick
from bench.search.smooth import WITH_GIBBS, Smooth


def design(rng: Generator, rows: int, dim: int) -> Array:
    """An intercept, and columns that are normal, skewed, binary or nearly the same as the one before."""
    columns = [np.ones(rows)]
    for _ in range(dim - 1):
        normal = rng.normal(size=rows)
        columns.append(pick(rng, [normal, normal, np.exp(normal) / 2, normal > 0.5, columns[-1] + normal / 100]))
    return np.column_stack(columns)


def in_units(X: Array, outcomes: Outcomes, prior_scale: Array, units: Units, layout=np.asarray) -> fp.GLM:
    """The model whose coefficients are `units.leave` of those of X."""
    options = dict(outcomes.options)
    if units.loc.any():
        options["offset"] = options.get("offset", 0) - X @ (units.loc / units.scale)
    priors = {"prior_mean": units.loc, "prior_scale": prior_scale * units.scale}
    return fp.GLM(layout(X / units.scale), outcomes.y, family=outcomes.family, **priors, **options)


def smooth(rng: Generator, dim: int) -> Smooth:
    units = Units.random(rng, dim)
    X = design(rng, int(log_uniform(rng, 3, 40)), dim)
    outcomes = Outcomes.random(rng, pick(rng, LOG_CONCAVE), X @ rng.normal(0, 0.6, dim))
    prior_scale = np.full(dim, log_uniform(rng, 0.5, 30))
    layout = pick(rng, [np.asarray, np.asarray, np.asfortranarray, sparse.csr_array])
    return Smooth(
        f"GLM, {outcomes}, {dim} columns ({layout.__name__}), prior {prior_scale[0]:.2g}",
        units,
        lambda: in_units(X, outcomes, prior_scale, units, layout),
        lambda u: outcomes.log_likelihood(X @ u.T) - u**2 @ prior_scale**-2 / 2,
        samplers=WITH_GIBBS,
    )


def problem(rng: Generator) -> Problem:
    return smooth(rng, int(rng.integers(1, 8))).alone()
