"""Seconds from the start of a new Python process to 4,000 effective draws on German credit.

A pilot run tells a peer how many draws it needs, and the first call fills each contestant's disk caches.
"""

import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench import console, data, posteriors, score
from bench.timing import median_of

ESS = 4000
POSTERIOR = "german_credit"
_PILOT_DRAWS = 2000
_SCRIPT = """
import pathlib, sys, numpy
from bench import data, posteriors
contestant, posterior, folder, length, output = sys.argv[1:]
numpy.save(output, posteriors.prepare(contestant, data.load(posterior, pathlib.Path(folder)), int(length))(0))
"""


def measure(contestant: str, folder: Path, calls: int) -> float:
    """Return the median time of new processes."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "draws.npy")

        def launch(length: int) -> None:
            command = [sys.executable, "-c", _SCRIPT, contestant, POSTERIOR, folder, length, output]
            subprocess.run(list(map(str, command)), check=True)

        length = ESS
        if contestant != "fastprox":
            launch(_PILOT_DRAWS)
            reached, _ = score.judge(np.load(output))
            length = math.ceil(_PILOT_DRAWS * ESS / reached)
        return median_of(partial(launch, length), calls).seconds


def main() -> None:
    parser = console.parser(__doc__)
    console.add_data(parser)
    console.add_peers(parser, posteriors.NUTS)
    console.add_calls(parser)
    options = parser.parse_args()
    data.load(POSTERIOR, options.data)
    console.table("Contestant", "Seconds", "Ratio")
    ours = measure("fastprox", options.data, options.calls)
    console.cells("fastprox", console.figure(ours), "")
    for peer in options.peers:
        seconds = measure(peer, options.data, options.calls)
        console.cells(f"`{peer}`", console.figure(seconds), console.ratio(seconds / ours))


if __name__ == "__main__":
    main()
