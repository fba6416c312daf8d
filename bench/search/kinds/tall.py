"""Regressions with so many rows that they are subsampled. Few rows are distinct, which keeps the reference cheap."""

import numpy as np

from bench.search.families import FAMILIES, Outcomes
from bench.search.kinds.glms import design, in_units
from bench.search.problem import Generator, Problem, Units, log_uniform, pick
from bench.search.smooth import Smooth


def problem(rng: Generator) -> Problem:
    dim = int(rng.integers(1, 5))
    family = pick(rng, ["logistic", "probit", "poisson"])
    units = Units.random(rng, dim)
    distinct = design(rng, 16, dim)
    # The first row is rare and may lie far out, so that the expansion about the mode suits it worst.
    distinct[0, 1:] *= pick(rng, [1, 10, 100])
    rows = np.append(rng.integers(1, len(distinct), int(log_uniform(rng, 5e3, 6e4))), [0] * pick(rng, [1, 5, 50]))
    eta = np.clip(distinct @ rng.normal(0, 0.4, dim) + pick(rng, [0, -1, -3]), -6, 1)
    y = FAMILIES[family].simulate(rng, eta[rows])
    pairs, counts = np.unique(y * len(distinct) + rows, return_counts=True)
    merged = Outcomes(family, pairs // len(distinct), {"weights": counts * 1.0})
    prior_scale = np.full(dim, pick(rng, [1.0, 10.0]))
    return Smooth(
        f"GLM, {family} on {len(rows)} rows, {dim} columns",
        units,
        lambda: in_units(distinct[rows], Outcomes(family, y, {}), prior_scale, units),
        lambda u: merged.log_likelihood(distinct[pairs % len(distinct)] @ u.T) - u**2 @ prior_scale**-2 / 2,
        samplers=(None,),  # a named sampler reads every row on every move
    ).alone()
