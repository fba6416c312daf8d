"""A mixed model's default posterior beside lme4's and glmmTMB's point estimates, in processor time on one thread.

The peers need R with those packages, as from conda-forge's r-lme4 and r-glmmtmb.
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import fastprox as fp
from bench import console, data
from bench.timing import isolated

SCRIPT = Path(__file__).parent / "peers" / "point_estimates.R"
PEERS = ("lme4", "glmmTMB")


class Model(NamedTuple):
    formula: str
    family: str


MODELS = {
    "verbagg": Model("agrees ~ Anger + Gender + btype + situ + (1|item) + (1|id)", "logistic"),
    "election": Model(
        "y ~ black * female + v_prev_full + (1|age) + (1|edu) + (1|age_edu) + (1|state) + (1|region_full)", "logistic"
    ),
    "grouseticks": Model("TICKS ~ C(YEAR) + cHEIGHT + (1|BROOD) + (1|INDEX) + (1|LOCATION)", "poisson"),
    "insteval": Model("rating ~ service + (1|student) + (1|lecturer)", "gaussian"),
    "simulated": Model("y ~ x + (1|g)", "logistic"),
}


def simulated(rows: int = 100_000, groups: int = 3000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    g = rng.integers(groups, size=rows)
    return pd.DataFrame({"y": rng.binomial(1, special.expit(x / 2 + rng.normal(size=groups)[g])), "x": x, "g": g})


def ours(path: Path, model: Model, calls: int) -> tuple[float, np.ndarray, np.ndarray]:
    """The median time from the table to a fit, and the last fit's means and sds."""
    table = pd.read_csv(path)
    seconds = []
    for seed in range(1 + calls):
        fit = None  # so that each call may use the last one's memory
        began = time.process_time()
        fit = fp.sample(fp.Regression(model.formula, table, family=model.family), rng=seed, threads=1, progress=False)
        seconds.append(time.process_time() - began)
    return statistics.median(seconds[1:]), fit.mean, np.sqrt(fit.variance)


def theirs(rscript: str, peer: str, path: Path, model: Model, calls: int) -> tuple[float, np.ndarray]:
    command = [rscript, SCRIPT, peer, path, *model, str(calls)]
    seconds, *coefficients = map(float, subprocess.check_output(command, text=True).split())
    return seconds, np.array(coefficients)


def main() -> None:
    parser = console.parser(__doc__, MODELS)
    console.add_data(parser)
    console.add_calls(parser)
    console.add_peers(parser, PEERS)
    parser.add_argument("--rscript", default="Rscript", help="the program that runs R")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    console.table("Data", "Seconds", "Faster peer", "Its seconds", "Ratio", "Largest gap, in sds")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            table = simulated() if name == "simulated" else pd.read_csv(data.find(name, options.data))
            table.to_csv(path, index=False)
            seconds, mean, sd = isolated(ours, path, MODELS[name], options.calls)
            found = {peer: theirs(options.rscript, peer, path, MODELS[name], options.calls) for peer in options.peers}
        cells = []
        if found:
            peer = min(found, key=lambda each: found[each][0])
            own, estimate = found[peer]
            gap = (abs(estimate - mean[: len(estimate)]) / sd[: len(estimate)]).max()
            cells = [peer, console.figure(own), console.ratio(own / seconds), f"{gap:.2f}"]
        console.cells(f"`{name}`, {len(table):,} rows", console.figure(seconds), *cells)


if __name__ == "__main__":
    main()
