"""Is `sample` as trustworthy as NUTS on targets that are not log-concave?

Both sample one compiled PyMC log density, over many seeds and with default settings. A run is *clean* if its library
raises no flag (for nutpie: no divergence, R-hat under 1.01 and 400 effective draws), and *right* if the mean and the sd
of the model's first group scale, and of its logarithm, agree with quadrature.
"""

import ctypes
import warnings
from collections import Counter
from typing import Any

import numpy as np
import nutpie
from scipy import LowLevelCallable

import fastprox
from bench import console, score
from bench.hierarchical_models import MODELS, Model

# In posterior sds, and as a ratio. At 400 effective draws they are 4 standard errors, the sd's for a kurtosis of 9.
MEAN_TOLERANCE, SD_TOLERANCE = 0.2, 0.28
OUTCOMES = ("right", "flagged", "wrong")


def is_right(model: Model, draws: np.ndarray, names: list[str]) -> bool:
    log_scale = model.power * draws[..., names.index(model.variable)]
    return all(
        abs(values.mean() - mean) < MEAN_TOLERANCE * sd and abs(values.std() / sd - 1) < SD_TOLERANCE
        for values, (mean, sd) in zip((np.exp(log_scale), log_scale), model.exact, strict=True)
    )


def run_fastprox(compiled: Any, names: list[str], seed: int) -> tuple[bool, np.ndarray | None]:
    function = LowLevelCallable(compiled.compiled_logp_func.ctypes, compiled.user_data.ctypes.data_as(ctypes.c_void_p))
    target = fastprox.Potential.from_log_density(function, dim=compiled.n_dim, names=names)
    try:
        fit = fastprox.sample(target, rng=seed, progress=False)
    except fastprox.ConvergenceError as error:
        fit = error.result
    return (False, None) if fit is None else (fit.converged, fit.draws)


def run_nutpie(compiled: Any, names: list[str], seed: int) -> tuple[bool, np.ndarray | None]:
    trace = nutpie.sample(
        compiled, chains=4, seed=seed, save_warmup=False, progress_bar=False, store_unconstrained=True
    )
    draws = trace["sample_stats"]["unconstrained_draw"].to_numpy()
    agreed = score.by_arviz("rhat", draws).max() < 1.01 and score.by_arviz("ess", draws).min() > 400
    return bool(agreed and not trace["sample_stats"]["diverging"].any()), draws


def compare(name: str, model: Model, seeds: range, peers: list[str]) -> bool:
    """Print one model's row. Return False if fastprox was ever clean and wrong."""
    compiled = nutpie.compile_pymc_model(model.graph)
    start = model.graph.initial_point()
    names = [f"{key}[{index}]" if np.ndim(start[key]) else key for key in start for index in range(np.size(start[key]))]
    runs = {"fastprox": run_fastprox, "nutpie": run_nutpie}
    counts = {contestant: Counter() for contestant in ("fastprox", *peers)}
    for contestant, tally in counts.items():
        for seed in seeds:
            clean, draws = runs[contestant](compiled, names, seed)
            tally["flagged" if not clean else "right" if is_right(model, draws, names) else "wrong"] += 1
    console.cells(f"`{name}`", *(tally[outcome] for tally in counts.values() for outcome in OUTCOMES))
    return not counts["fastprox"]["wrong"]


def main() -> int:
    parser = console.parser(__doc__, MODELS)
    console.add_data(parser)
    parser.add_argument("--seeds", type=int, default=20)
    console.add_peers(parser, ["nutpie"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    console.table("Model", *(f"{name}: {outcome}" for name in ("fastprox", *options.peers) for outcome in OUTCOMES))
    passed = [
        compare(name, MODELS[name](options.data), range(options.seeds), options.peers) for name in options.workloads
    ]
    return not all(passed)


if __name__ == "__main__":
    raise SystemExit(main())
