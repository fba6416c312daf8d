"""A regression under nutpie's NUTS, as a PyMC model compiled by Numba, one chain per core, with centred predictors."""

from collections.abc import Callable

import numpy as np
import nutpie
import pymc
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from bench.regression_cases import Case
from bench.timing import cores


def prepare(case: Case, metric: str, centred: bool, warmup: int, draws: int) -> Callable[[int], dict[str, np.ndarray]]:
    """Compile, and return a call that warms up from a seed and gives the draws."""
    y, frame, groups = case.arrays()
    means = np.append(0, frame.to_numpy(float).mean(axis=0)[1:])
    with pymc.Model() as graph:
        shifted = pymc.Flat("shifted", shape=len(means))
        beta = pymc.Deterministic("beta", pt.inc_subtensor(shifted[0], -(means * shifted).sum()))
        pymc.Potential("prior", -0.5 * (beta**2).sum() / case.scales["coefficients"] ** 2)
        eta = pt.dot(frame.to_numpy(float) - means, shifted)
        for group in groups:
            name, shape = group.name, (len(group.labels), len(group.columns))
            sd = pymc.Exponential(f"sd_{name}", scale=case.scales["sd"], shape=shape[1])
            cor = pymc.Uniform(f"cor_{name}", -1, 1) if shape[1] == 2 else None
            first = pymc.Normal(f"first_{name}", 0, sd[0] if centred else 1, shape=shape[0])
            columns = [first if centred else sd[0] * first]
            if cor is not None:
                mean, rest = cor * sd[1] / sd[0] * columns[0], sd[1] * pt.sqrt(1 - cor**2)
                second = pymc.Normal(f"second_{name}", mean if centred else 0, rest if centred else 1, shape=shape[0])
                columns.append(second if centred else mean + rest * second)
                eta += columns[1][group.level] * group.values[:, 1]
            pymc.Deterministic(f"b_{name}", pt.stack(columns, axis=1))
            eta += columns[0][group.level]
        if case.family == "gaussian":
            sigma = pymc.Exponential("sigma", scale=case.scales["sigma"])
            pymc.Potential("y", -0.5 * ((y - eta) ** 2).sum() / sigma**2 - len(y) * pt.log(sigma))
        elif case.family == "logistic":
            pymc.Potential("y", -pymc.math.log1pexp((1 - 2 * y) * eta).sum())
        else:
            size = pymc.Exponential("shape", scale=case.scales["shape"])
            pymc.NegativeBinomial("y", mu=pt.exp(eta), alpha=size, observed=y)
    compiled = nutpie.compile_pymc_model(graph)
    threadpool_limits(1, "blas")  # every core already has a chain

    def run(seed: int) -> dict[str, np.ndarray]:
        settings = {"draws": draws, "tune": warmup, "chains": cores(), "cores": cores(), "seed": seed}
        settings["low_rank_modified_mass_matrix"] = metric == "low_rank"
        trace = nutpie.sample(compiled, **settings, save_warmup=False, progress_bar=False)
        return {name: values.to_numpy() for name, values in trace["posterior"].data_vars.items()}

    return run
