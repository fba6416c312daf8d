"""Effective draws per second among walls and kinks: `sample` with its defaults, beside each workload's peers.

A peer that would need more than `--cap` seconds for the ESS runs for about that long in each call, and its warm-up is
then left out.
"""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench import console, score
from bench.constraints.models import all_models
from bench.score import ESS, FEWEST, Score, judge
from bench.timing import isolated, timed


@dataclass(frozen=True)
class Peer:
    module: str
    pilot: int  # draws or sweeps per chain of a first run, which sets the length of the others


PEERS = {
    "numba_gibbs": Peer("by_numba", 1000),
    "park_casella": Peer("by_numba", 500),
    "tmg_hmc": Peer("by_packages", 8),
    "numpyro": Peer("by_nuts", 200),
    "nutpie": Peer("by_nuts", 200),
    "hopsy": Peer("by_packages", 100),
    "hopsy_billiards": Peer("by_packages", 20),
}
NUTS = ("numpyro", "nutpie")


def peers_of(name: str) -> tuple[str, ...]:
    if name.startswith(("orthant", "lkj", "box")):  # tmg-hmc takes minutes for a few draws of the hardest.
        return ("numba_gibbs",) if name.endswith(("1600", "lkj_400")) else ("numba_gibbs", "tmg_hmc")
    if name in ("ecoli", "ijo1366"):
        return ("hopsy", "hopsy_billiards")
    return ("numba_gibbs", "park_casella", *NUTS) if name == "lasso" else NUTS


def measure_ours(model: Any, calls: int) -> Score:
    import fastprox as fp

    return score.measure(lambda seed: fp.sample(model.target(fp), ess=ESS, rng=seed, progress=False).draws, calls)


def measure_peer(model: Any, name: str, calls: int, cap: float) -> Score:
    """Lengthen a pilot run until it tells the length that reaches `ESS`, or nears the cap. Then score that length."""
    run = import_module(f"bench.constraints.{PEERS[name].module}").prepare(model, name)
    length = PEERS[name].pilot
    while True:
        seconds, (draws, share) = timed(partial(run, length, 0))
        size, _ = judge(draws)
        growth = ESS / size if size > FEWEST else np.inf
        if growth * seconds * share < cap and (size > 10 * FEWEST or name in NUTS):
            return score.measure(partial(run, int(length * growth)), calls, lambda result: result[0])
        if seconds > cap / 2:
            capped = score.measure(partial(run, length), calls, lambda result: result[0])
            return replace(capped, seconds=share * capped.seconds)
        length = int(length * min(cap / seconds, growth, 8))


def main() -> int:
    parser = console.parser(__doc__, all_models(None))
    parser.add_argument("--cap", type=float, default=20, help="seconds for one call of a peer")
    console.add_data(parser)
    console.add_peers(parser, PEERS)
    console.add_calls(parser)
    options = parser.parse_args()
    console.table("Workload", *score.HEADINGS)
    agreed = []
    for name in options.workloads:
        model = all_models(options.data)[name]()
        ours = isolated(measure_ours, model, options.calls)
        peers = [peer for peer in peers_of(name) if peer in options.peers]
        scores = {peer: isolated(measure_peer, model, peer, options.calls, options.cap) for peer in peers}
        agreed.append(score.report(f"`{name}`", ours, scores))
    return agreed.count(False)
