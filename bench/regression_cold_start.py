"""Seconds from the start of a new Python process to a printed summary of the sleep study, beside Bambi.

Each uses its own default priors, and Bambi its default length on one chain a core. An untimed first run fills the disk
caches, so that Bambi's compilation is at its quickest. The time is the median of the calls.
"""

import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from bench import console
from bench.timing import timed

GOAL = 5
_READ = "import sys, pandas; data, formula = pandas.read_csv(sys.argv[1]), 'Reaction ~ Days + (Days | Subject)'\n"
_BAMBI = "import arviz, bambi; print(arviz.summary(bambi.Model(formula, data).fit(progressbar=False{})))"
SCRIPTS = {
    "fastprox": "import fastprox as fp; print(fp.sample(fp.Regression(formula, data)).summary())",
    "bambi": _BAMBI.format(""),
    "bambi_nutpie": _BAMBI.format(", inference_method='nutpie'"),
}


def measure(contestant: str, folder: Path, calls: int) -> float:
    command = [sys.executable, "-c", _READ + SCRIPTS[contestant], str(folder / "sleepstudy.csv")]
    launch = partial(subprocess.run, command, check=True, capture_output=True)
    first, *times = (timed(launch)[0] for _ in range(1 + calls))
    console.row(contestant, f"{first:.2f}", f"{statistics.median(times):.2f}")
    return statistics.median(times)


def main() -> None:
    parser = console.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds sleepstudy.csv")
    parser.add_argument("--calls", type=int, default=3, help="per contestant")
    console.add_peers(parser, list(SCRIPTS)[1:])
    options = parser.parse_args()
    console.row("", "first run, s", "median, s")
    ours, *peers = (measure(name, options.data, options.calls) for name in ["fastprox", *options.peers])
    if peers:
        print(f"  against the fastest peer: {console.at_least(min(peers) / ours, GOAL)}")


if __name__ == "__main__":
    main()
