"""What checkpoints and a Dask cluster add to a long job: MALA on the breast-cancer posterior, on two cores."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fastprox
from bench import console
from bench.data import breast_cancer
from bench.timing import Timing, isolated, median_of

CHAINS = 1024
DRAWS = 100
THREADS = 2

Job = partial[fastprox.Run]


def on_threads(job: Job, calls: int) -> Timing[fastprox.Run]:
    return median_of(partial(job, threads=THREADS), calls)


def with_checkpoints(job: Job, calls: int) -> Timing[fastprox.Run]:
    def run() -> fastprox.Run:
        with tempfile.TemporaryDirectory() as folder:
            return job(threads=THREADS, checkpoint=Path(folder, "run.npz"))

    return median_of(run, calls)


def on_dask(job: Job, calls: int) -> Timing[fastprox.Run]:
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=THREADS, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        return median_of(partial(job, executor=client), calls)


WAYS = {"threads": on_threads, "checkpoint": with_checkpoints, "dask": on_dask}


def measure(way: str, every: int, calls: int) -> Timing[np.ndarray]:
    """Return the seconds and the last positions."""
    options = {"steps": every * DRAWS, "every": every, "chains": CHAINS, "rng": np.random.default_rng(0)}
    job = partial(fastprox.evolve, breast_cancer().target(), fastprox.MALA(), **options, progress=False)
    seconds, run = WAYS[way](job, calls)
    return Timing(seconds, run.positions)


def main() -> None:
    parser = console.parser(__doc__, list(WAYS)[1:])
    parser.add_argument("--every", type=int, default=100, help=f"steps for each of a chain's {DRAWS} draws")
    console.add_calls(parser)
    options = parser.parse_args()
    console.table("Way", "Seconds", "Times as long")
    plain, expected = isolated(measure, "threads", options.every, options.calls)
    console.cells("`threads`", console.figure(plain), "")
    for way in options.workloads:
        seconds, positions = isolated(measure, way, options.every, options.calls)
        np.testing.assert_array_equal(positions, expected)
        console.cells(f"`{way}`", console.figure(seconds), f"{seconds / plain:.2f}")


if __name__ == "__main__":
    main()
