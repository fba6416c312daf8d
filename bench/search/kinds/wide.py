"""Regressions with more columns than rows, at times with a bound and a penalty on the first coefficient."""

import numpy as np

import fastprox as fp
from bench.search.families import LOG_CONCAVE, Outcomes
from bench.search.importance import PILOT, importance
from bench.search.kinds.glms import design, in_units
from bench.search.problem import Array, Generator, Problem, Units, Weighted, log_uniform, pick
from bench.search.smooth import WITH_GIBBS


def problem(rng: Generator) -> Problem:
    rows = int(rng.integers(2, 7))
    dim = int(log_uniform(rng, 10, 60))
    units = Units.random(rng, dim)
    X = design(rng, rows, dim) * log_uniform(rng, 1, 6) / np.sqrt(dim)
    outcomes = Outcomes.random(rng, pick(rng, LOG_CONCAVE), X @ rng.normal(size=dim))
    first = np.arange(dim) == 0
    lower = pick(rng, [-np.inf, -np.inf, 0.5])
    l1 = 0 if units.loc.any() else pick(rng, [0, 2])
    # Across these directions the posterior is the prior.
    basis = np.linalg.qr(np.column_stack([first, X.T]))[0]

    def log_density(z: Array) -> Array:
        value = outcomes.log_likelihood(X @ basis @ z.T) - (z**2).sum(axis=1) / 2 - l1 * abs(z @ basis[0])
        return np.where(z @ basis[0] >= lower, value, -np.inf)

    def reference(rng: Generator) -> Weighted:
        z, log_weights = importance(log_density, rng.normal(size=(PILOT, rows + 1)), rng)
        noise = rng.standard_normal((len(z), dim))
        return Weighted(units.leave(noise + (z - noise @ basis) @ basis.T), log_weights)

    def build() -> fp.Target:
        model = in_units(X, outcomes, np.ones(dim), units)
        if lower == -np.inf and not l1:
            return model
        return fp.Composite(model, lower=units.leave(np.where(first, lower, -np.inf)), l1=l1 * first / units.scale)

    return Problem(f"GLM, {outcomes}, {dim} columns, lower {lower}, l1 {l1}, {units}", build, reference, WITH_GIBBS)
