"""Seconds from the start of a new Python process to 4,000 effective draws on German credit.

An untimed first run fills each contestant's disk caches and tells a peer how many draws it needs.
"""

import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench import console, data, samplers
from bench.timing import median_of

ESS = 4000
GOAL = 5
POSTERIOR = "german_credit"
_PILOT_DRAWS = 2000
_SCRIPT = """
import pathlib, sys, numpy
from bench import data, samplers
contestant, posterior, folder, length, output = sys.argv[1:]
numpy.save(output, samplers.prepare(contestant, data.load(posterior, pathlib.Path(folder)), int(length))(0))
"""


def measure(contestant: str, folder: Path) -> float:
    """Print and return the median time of three new processes."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "draws.npy")

        def launch(length: int) -> None:
            command = [sys.executable, "-c", _SCRIPT, contestant, POSTERIOR, folder, length, output]
            subprocess.run(list(map(str, command)), check=True)

        def reached() -> float:
            return samplers.least_ess(np.load(output))

        length = ESS if contestant == "fastprox" else _PILOT_DRAWS
        launch(length)
        if contestant != "fastprox":
            length = math.ceil(length * ESS / reached())
        seconds = median_of(partial(launch, length), calls=3).seconds
        console.row(contestant, f"{seconds:.2f}", f"{reached():,.0f}")
    return seconds


def main() -> None:
    parser = console.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    console.add_peers(parser, samplers.NUTS)
    options = parser.parse_args()
    data.load(POSTERIOR, options.data)
    console.row("", "seconds", "ESS")
    ours = measure("fastprox", options.data)
    if times := [measure(peer, options.data) for peer in options.peers]:
        print(f"  against the fastest peer: {console.at_least(min(times) / ours, GOAL)}")


if __name__ == "__main__":
    main()
