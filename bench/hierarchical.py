"""Is `sample` as trustworthy as NUTS on targets that are not log-concave?

Both sample one compiled PyMC log density, over many seeds and with default settings. A run is *clean* if its library
raises no flag (for nutpie: no divergence, R-hat under 1.01 and 400 effective draws), and *right* if the mean and the sd
of the model's first group scale, and of its logarithm, agree with quadrature.
"""

import ctypes
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
from scipy import LowLevelCallable

import fastprox
from bench import console, samplers
from bench.hierarchical_models import MODELS, Model

# In posterior sds, and as a ratio. At 400 effective draws they are 4 standard errors, the sd's for a kurtosis of 9.
MEAN_TOLERANCE, SD_TOLERANCE = 0.2, 0.28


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
    agreed = samplers.by_arviz("rhat", draws).max() < 1.01 and samplers.by_arviz("ess", draws).min() > 400
    return bool(agreed and not trace["sample_stats"]["diverging"].any()), draws


def compare(name: str, model: Model, seeds: range, peers: list[str]) -> bool:
    """Print one model's rows. False if fastprox was ever wrong and clean, or did worse than nutpie on a seed."""
    compiled = nutpie.compile_pymc_model(model.graph)
    start = model.graph.initial_point()
    names = [f"{key}[{index}]" if np.ndim(start[key]) else key for key in start for index in range(np.size(start[key]))]
    outcomes = {}
    for contestant in ("fastprox", *peers):
        began, run = time.perf_counter(), run_fastprox if contestant == "fastprox" else run_nutpie
        results = (run(compiled, names, seed) for seed in seeds)
        outcomes[contestant] = [
            (clean, draws is not None and is_right(model, draws, names)) for clean, draws in results
        ]
        counts, seconds = Counter(outcomes[contestant]), (time.perf_counter() - began) / len(seeds)
        flagged = counts[False, True] + counts[False, False]
        console.row(name, contestant, counts[True, True], flagged, counts[True, False], f"{seconds:.2f}")
    ours, theirs = outcomes["fastprox"], outcomes.get("nutpie", outcomes["fastprox"])
    return (True, False) not in ours and all(all(mine) for mine, other in zip(ours, theirs, strict=True) if all(other))


def main() -> int:
    parser = console.parser(__doc__, MODELS)
    parser.add_argument("--data", type=Path, required=True, help="the folder of radon.csv and sleepstudy.csv")
    parser.add_argument("--seeds", type=int, default=20)
    console.add_peers(parser, ["nutpie"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    console.row("", "", "clean, right", "flagged", "clean, WRONG", "seconds a run")
    passed = [
        compare(name, MODELS[name](options.data), range(options.seeds), options.peers) for name in options.workloads
    ]
    print(f"As trustworthy as nutpie on every seed, and never wrong and converged: {console.outcome(all(passed))}")
    return not all(passed)


if __name__ == "__main__":
    raise SystemExit(main())
