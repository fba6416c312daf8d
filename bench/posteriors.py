"""Effective draws per second of `sample` on logistic regressions, beside whitened HMC in BlackJAX and beside NUTS.

Every contestant pays for finding the mode and for warming up.
"""

from collections.abc import Callable
from importlib import import_module

import numpy as np

from bench import console, data, score
from bench.models import LogisticRegression
from bench.timing import isolated

HARD_PEER = "hmc_whitened"
NUTS = ("nutpie_diagonal", "numpyro_dense", "nutpie_low_rank", "numpyro_diagonal")
# The draws in each chain of NUTS, which are enough to outweigh its warm-up.
DRAWS = {"german_credit": 8000, "breast_cancer": 6000, "musk": 2000, "ovarian": 1500}
# Learning these metrics takes minutes in so many dimensions.
LEFT_OUT = {"ovarian": ("numpyro_dense", "nutpie_low_rank")}


def prepare(contestant: str, model: LogisticRegression, length: int) -> Callable[[int], np.ndarray]:
    """Compile a contestant, and return a call that takes a seed and gives (chain, draw, dim) draws.

    `length` is the draws per chain to ask of NUTS, or the ESS to ask of the others.
    """
    if contestant == "fastprox":
        import fastprox

        return lambda seed: fastprox.sample(model.target(), ess=length, rng=seed, progress=False).draws
    if contestant == HARD_PEER:
        return import_module("bench.peers.whitened_hmc").prepare(model, length)
    library, metric = contestant.split("_", 1)
    return import_module(f"bench.peers.with_{library}").prepare(model, metric, length)


def measure(contestant: str, model: LogisticRegression, length: int, calls: int) -> score.Score:
    return score.measure(prepare(contestant, model, length), calls)


def compare(name: str, model: LogisticRegression, peers: list[str], calls: int) -> bool:
    """Print a row for the hard peer and one for the fastest NUTS. Return whether every answer agreed with ours."""
    label = "`{}`, {:,} x {:,}".format(name, *model.X.shape)
    ours = isolated(measure, "fastprox", model, score.ESS, calls)
    if not peers:
        return score.report(label, ours, {})
    agreed = True
    for kind, length in ([HARD_PEER], score.ESS), (NUTS, DRAWS[name]):
        chosen = [peer for peer in kind if peer in peers and peer not in LEFT_OUT.get(name, ())]
        if chosen:
            agreed &= score.report(
                label, ours, {peer: isolated(measure, peer, model, length, calls) for peer in chosen}
            )
    return agreed


def main() -> int:
    parser = console.parser(__doc__, DRAWS)
    console.add_data(parser)
    console.add_peers(parser, (HARD_PEER, *NUTS))
    console.add_calls(parser)
    options = parser.parse_args()
    models = {name: data.load(name, options.data) for name in options.workloads}
    console.table("Data", *score.HEADINGS)
    return sum(not compare(name, model, options.peers, options.calls) for name, model in models.items())


if __name__ == "__main__":
    raise SystemExit(main())
