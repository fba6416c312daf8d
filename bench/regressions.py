"""Effective draws per second of `sample(Regression(...))` beside NUTS in NumPyro and nutpie.

Our time includes reading the formula, tuning and warm-up; a peer's compilation is left out. Each time is the median of
the same number of calls, with a new seed each. The ESS is the least, over all quantities, of bulk and tail. A peer
is named library:metric:effects, and runs a fixed number of draws, which caps its time.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench import console
from bench.agreement import Estimates, verdict
from bench.regression_cases import Case
from bench.timing import isolated

PEERS = [
    f"{library}:{metric}:{effects}"
    for library, metrics in (("numpyro", ("diagonal", "dense")), ("nutpie", ("diagonal", "low_rank")))
    for metric in metrics
    for effects in ("centred", "noncentred")
]


@dataclass(frozen=True)
class Workload:
    """The goal, our `ess`, and the peers' warm-up and draws per chain."""

    goal: float
    ess: int
    warmup: int
    draws: int
    left_out: tuple[str, ...] = ()


WORKLOADS = {
    "radon": Workload(20, 10_000, 500, 8000),
    "sleepstudy": Workload(20, 10_000, 500, 8000),
    "ticks_negative_binomial": Workload(20, 10_000, 500, 6000, ("noncentred",)),
    "verbagg": Workload(20, 10_000, 400, 1500),
    "insteval": Workload(10, 1000, 300, 500, ("dense", "low_rank")),
}


@dataclass(frozen=True)
class Score:
    first: float
    seconds: float
    ess: float
    estimates: Estimates

    @property
    def rate(self) -> float:
        return self.ess / self.seconds

    def show(self, name: str, *further: str) -> None:
        figures = f"{self.first:.3f}", f"{self.seconds:.3f}", f"{self.ess:,.0f}", f"{self.rate:,.0f}"
        console.row(f"{name:28}", *figures, *further)


def ours(case: Case, ess: int, threads: int | None) -> Callable[[int], Any]:
    from scipy import stats

    import fastprox as fp

    priors = {name: law and getattr(stats, law[0])(*law[1:]) for name, law in case.priors.items()}

    def run(seed: int) -> fp.Fit:
        model = fp.Regression(case.formula, case.table, family=case.family, priors=priors)
        return fp.sample(model, ess=ess, rng=seed, threads=threads, progress=False)

    return run


def measure(contestant: str, case: Case, workload: Workload, calls: int, cpu: bool) -> Score:
    from fastprox.diagnostics import ess, mcse

    if contestant == "fastprox":
        run = ours(case, workload.ess, 1 if cpu else None)
    else:
        library, metric, effects = contestant.split(":")
        prepare = import_module(f"bench.peers.regression_{library}").prepare
        run = prepare(case, metric, effects == "centred", workload.warmup, workload.draws)
    clock, times, sizes = time.process_time if cpu else time.perf_counter, [], []
    for seed in range(1, calls + 1):
        began = clock()
        result = run(seed)
        times.append(clock() - began)
        named = {name: result[name] for name in result.names} if contestant == "fastprox" else case.named(result)
        draws = np.stack([named[name] for name in sorted(named)], axis=-1)
        del result, named
        sizes.append(min(ess(draws).min(), ess(draws, method="tail").min()))
    estimates = Estimates(draws.mean(axis=(0, 1)), mcse(draws))
    return Score(times[0], float(np.median(times)), float(np.median(sizes)), estimates)


def compare(name: str, case: Case, peers: list[str], calls: int, cpu: bool) -> bool:
    """Print one table, and return whether every peer's means agreed with ours."""
    workload = WORKLOADS[name]
    print(f"\n{name}: {case.formula}, {len(case.table):,} rows; peers keep {workload.draws} draws a chain")
    console.row(" " * 28, "first call, s", "median, s", "ESS", "ESS/s", "answer")
    own = isolated(measure, "fastprox", case, workload, calls, cpu)
    own.show("fastprox")
    scores, agreed = {}, []
    for peer in peers:
        if not set(peer.split(":")) & set(workload.left_out):
            scores[peer] = isolated(measure, peer, case, workload, calls, cpu)
            agreed.append(scores[peer].estimates.agree_with(own.estimates))
            scores[peer].show(peer, verdict(agreed[-1]))
    if scores:
        fastest = max(scores, key=lambda peer: scores[peer].rate)
        ratio = console.at_least(own.rate / scores[fastest].rate, workload.goal)
        print(f"  against {fastest}, the fastest peer: {ratio}")
    return all(agreed)


def main() -> int:
    parser = console.parser(__doc__, WORKLOADS)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds cases.json and its data")
    parser.add_argument("--calls", type=int, default=3, help="per contestant")
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds, with fastprox on one thread")
    console.add_peers(parser, PEERS)
    options = parser.parse_args()
    cases = {name: Case.load(name, options.data) for name in options.workloads}
    return sum(not compare(name, case, options.peers, options.calls, options.cpu) for name, case in cases.items())


if __name__ == "__main__":
    raise SystemExit(main())
