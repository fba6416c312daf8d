"""NUTS in nutpie, on a PyMC model compiled by Numba, one chain per core."""

from collections.abc import Callable

import numpy as np
import nutpie
import pymc
from threadpoolctl import threadpool_limits

from bench.models import LogisticRegression
from bench.timing import cores


def prepare(model: LogisticRegression, metric: str, draws: int) -> Callable[[int], np.ndarray]:
    """Compile, and return a call on a seed that warms up for nutpie's default length and gives the draws."""
    with pymc.Model() as graph:
        x = pymc.Normal("x", 0, model.prior_scale, shape=model.X.shape[1])
        pymc.Potential("y", -pymc.math.log1pexp(model.signed @ x).sum())
    compiled = nutpie.compile_pymc_model(graph)
    # Every core already has a chain.
    threadpool_limits(1, "blas")

    def run(seed: int) -> np.ndarray:
        trace = nutpie.sample(
            compiled,
            draws=draws,
            chains=cores(),
            cores=cores(),
            low_rank_modified_mass_matrix=metric == "low_rank",
            seed=1 + seed,
            save_warmup=False,
            progress_bar=False,
        )
        return trace["posterior"]["x"].to_numpy()

    return run
