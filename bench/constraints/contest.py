"""Effective draws per second among walls and kinks: `sample` with its defaults, beside each workload's peers.

ESS is the least, over coordinates, of bulk and tail. Our time includes building the target and warm-up; a peer's
compilation is left out. Each figure is the median of `--repeats` calls with a new seed each. A peer that would
need more than `--cap` seconds for the ESS runs once for about that long, and its warm-up is then left out too.

Confined to one core, as by `taskset -c 0`, it counts processor time, which other work on the machine disturbs little.
"""

import statistics
import time
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bench import console
from bench.agreement import Estimates, verdict
from bench.constraints.models import Run, all_models
from bench.timing import cores, isolated

ESS = 10_000
JUDGED = 200  # coordinates: the slowest half by their batch means, and an even spread of the others
FEWEST = 100  # effective draws, below which their estimate and the check of the answer mean little


@dataclass(frozen=True)
class Peer:
    module: str
    package: str
    pilot: int  # draws or sweeps per chain of a first run, which sets the length of the others


PEERS = {
    "numba_gibbs": Peer("by_numba", "numba", 1000),
    "park_casella": Peer("by_numba", "numba", 500),
    "tmg_hmc": Peer("by_packages", "tmg_hmc", 8),
    "numpyro": Peer("by_nuts", "numpyro", 1000),
    "nutpie": Peer("by_nuts", "nutpie", 1000),
    "hopsy": Peer("by_packages", "hopsy", 100),
    "hopsy_billiards": Peer("by_packages", "hopsy", 20),
}
NUTS, HOPSY = ("numpyro", "nutpie"), ("hopsy", "hopsy_billiards")


def goal_and_peers(name: str) -> tuple[float, tuple[str, ...]]:
    if name.startswith(("orthant", "lkj", "box")):  # tmg-hmc takes minutes for a few draws of the hardest
        return 3, ("numba_gibbs",) if name.endswith(("1600", "lkj_400")) else ("numba_gibbs", "tmg_hmc")
    others = {"lasso": (3, ("numba_gibbs", "park_casella", *NUTS)), "ovarian": (20, NUTS)}
    return others.get(name, (5, HOPSY) if name in ("ecoli", "ijo1366") else (10, NUTS))


@dataclass(frozen=True)
class Score:
    first: float
    seconds: float
    ess: float
    estimates: Estimates
    note: str

    @property
    def rate(self) -> float:
        return self.ess / self.seconds


def timed(run: Run, length: int, seed: int) -> tuple[float, tuple[np.ndarray, float]]:
    clock = time.process_time if cores() == 1 else time.perf_counter
    began = clock()
    result = run(length, seed)
    return clock() - began, result


def judge(draws: np.ndarray) -> tuple[float, Estimates]:
    """The least ESS, and the means and mean squares of an even spread of coordinates."""
    from fastprox.diagnostics import ess, mcse

    varied = np.flatnonzero(np.ptp(draws[0], axis=0) > 1e-12 * abs(draws[0]).max())
    spread = np.unique(np.linspace(0, draws.shape[2] - 1, JUDGED // 2).astype(int))
    batches = np.concatenate([part.mean(axis=1) for part in np.array_split(draws, min(8, draws.shape[1]), axis=1)])
    slowness = batches.var(axis=0)[varied] / draws[:, :: -(-draws.shape[1] // 200)].var(axis=(0, 1))[varied]
    judged = draws[..., np.union1d(varied[np.argsort(-slowness)[: JUDGED // 2]], np.intersect1d(spread, varied))]
    least = np.nan_to_num([ess(judged), ess(judged, method="tail")]).min()
    moments = np.concatenate([draws[..., spread], draws[..., spread] ** 2], axis=2)
    return float(least), Estimates(moments.mean(axis=(0, 1)), np.nan_to_num(mcse(moments)) + 1e-9)


def repeated(run: Run, length: int, repeats: int, note: str = "") -> Score:
    times, sizes = [], []
    for seed in range(1, repeats + 1):
        seconds, (draws, _) = timed(run, length, seed)
        size, estimates = judge(draws)
        times.append(seconds)
        sizes.append(size)
        del draws
    return Score(times[0], statistics.median(times), statistics.median(sizes), estimates, note)


def measure_ours(model: Any, ess: int, repeats: int) -> Score:
    import fastprox as fp

    used = []

    def run(length: int, seed: int) -> tuple[np.ndarray, float]:
        fit = fp.sample(model.target(fp), ess=length, rng=seed, progress=False)
        used.append(fit.sampler.method)
        return fit.draws, 1

    score = repeated(run, ess, repeats)
    return Score(score.first, score.seconds, score.ess, score.estimates, "/".join(sorted(set(used))))


def measure_peer(model: Any, name: str, repeats: int, cap: float) -> Score:
    run, length = import_module(f"bench.constraints.{PEERS[name].module}").prepare(model, name), PEERS[name].pilot
    while True:
        seconds, (draws, share) = timed(run, length, 0)
        size, estimates = judge(draws)
        wanted = ESS / size if size > FEWEST else np.inf
        if wanted * seconds * share < cap and (size > 10 * FEWEST or name in NUTS):
            return repeated(run, int(length * wanted), repeats)
        if seconds > cap / 2:
            size = max(size, min(FEWEST, draws[..., 0].size))  # too few to estimate, so each counts as effective
            return Score(seconds, seconds * share, size, estimates, "capped")
        length = int(length * min(cap / seconds, wanted, 8))


def show(name: str, score: Score, *further: str) -> None:
    size = f"{score.ess:,.0f}" if score.ess > FEWEST else f"({score.ess:.0f})"
    console.row(name, f"{score.first:.3f}", f"{score.seconds:.3f}", size, f"{score.rate:,.1f}", score.note, *further)


def compare(name: str, model: Any, options: Any) -> bool:
    """Print one workload's table, and return whether every peer that could be checked agreed with us."""
    goal, peers = goal_and_peers(name)
    print(f"\n{name}")
    console.row("", "first call, s", "median, s", "ESS", "ESS/s", "", "answer")
    ours = isolated(measure_ours, model, options.ess, options.repeats)
    show("fastprox", ours)
    scores, agreed = {}, []
    for peer in (peer for peer in peers if peer in options.peers):
        if find_spec(PEERS[peer].package) is None:
            print(f"  {peer} is left out: install {PEERS[peer].package}")
            continue
        score = scores[peer] = isolated(measure_peer, model, peer, options.repeats, options.cap)
        agreed.append(score.ess <= FEWEST or score.estimates.agree_with(ours.estimates))
        show(peer, score, verdict(agreed[-1]) if score.ess > FEWEST else "too short")
    if scores:
        fastest = max(scores, key=lambda peer: scores[peer].rate)
        print(f"  against {fastest}, the fastest peer: {console.at_least(ours.rate / scores[fastest].rate, goal)}")
    return all(agreed)


def main() -> int:
    parser = console.parser(__doc__, all_models(None))
    parser.add_argument("--data", type=Path, help="the folder of data sets, which only ovarian needs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cap", type=float, default=20, help="seconds for one run of a peer")
    parser.add_argument("--ess", type=int, default=ESS, help="what to ask of fastprox")
    console.add_peers(parser, PEERS)
    options = parser.parse_args()
    models = all_models(options.data)
    return sum(not compare(name, models[name](), options) for name in options.workloads)
