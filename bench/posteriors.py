"""Effective draws per second of `sample`, beside whitened HMC in BlackJAX (the hard peer) and NUTS.

Each contestant makes a first call and then the same number of timed ones, each with a new seed; the figures are
medians. Finding the mode and warming up count, and a peer's compilation does not. The ESS is the smallest over
coordinates, of bulk and tail.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import console, data, samplers
from bench.agreement import Estimates, verdict
from bench.models import LogisticRegression
from bench.samplers import HARD_PEER, NUTS
from bench.timing import isolated, timed

ESS = 10_000


@dataclass(frozen=True)
class Posterior:
    """The goals against the hard peer and NUTS, and NUTS's draws per chain: enough to outweigh its warm-up."""

    hard_goal: float
    nuts_goal: float
    draws: int
    left_out: tuple[str, ...] = ()


POSTERIORS = {
    "german_credit": Posterior(8, 20, 8000),
    "breast_cancer": Posterior(8, 20, 6000),
    "musk": Posterior(8, 50, 2000),
    "ovarian": Posterior(2, 50, 1500, left_out=("numpyro_dense", "nutpie_low_rank")),
}


@dataclass(frozen=True)
class Score:
    """One contestant's first call, its medians, and its last call's means and variances."""

    first: float
    seconds: float
    ess: float
    rate: float
    estimates: Estimates

    def show(self, name: str, *further: str) -> None:
        console.row(name, f"{self.first:.4f}", f"{self.seconds:.4f}", f"{self.ess:,.0f}", f"{self.rate:,.0f}", *further)


def measure(contestant: str, model: LogisticRegression, length: int, calls: int) -> Score:
    """Score a contestant."""
    run = samplers.prepare(contestant, model, length)
    first = timed(lambda: run(0))[0]
    scores = []
    for seed in range(1, calls + 1):
        draws = None  # held, they would make this call pay for memory that is new to the process
        seconds, draws = timed(lambda: run(seed))  # noqa: B023
        ess = samplers.least_ess(draws)
        scores.append((seconds, ess, ess / seconds))
    return Score(first, *np.median(scores, axis=0), Estimates.from_draws(draws))


def compare(name: str, model: LogisticRegression, peers: list[str], calls: int) -> bool:
    """Print one posterior's table, and return whether every peer's answer agreed with ours."""
    posterior = POSTERIORS[name]
    print(f"\n{name}: {model.X.shape[0]} x {model.X.shape[1]}; medians of {calls} calls")
    console.row("", "first call, s", "seconds", "ESS", "ESS/s", "answer")
    ours = isolated(measure, "fastprox", model, ESS, calls)
    ours.show("fastprox")
    rates, agreed = {}, []
    for peer in peers:
        if peer in posterior.left_out:
            print(f"  {peer} is left out: learning this metric takes minutes in so many dimensions")
            continue
        score = isolated(measure, peer, model, ESS if peer == HARD_PEER else posterior.draws, calls)
        rates[peer] = score.rate
        agreed.append(score.estimates.agree_with(ours.estimates))
        score.show(peer, verdict(agreed[-1]))
    if HARD_PEER in rates:
        print(f"  against the hard peer: {console.at_least(ours.rate / rates.pop(HARD_PEER), posterior.hard_goal)}")
    if rates:
        fastest = max(rates, key=rates.__getitem__)
        ratio = console.at_least(ours.rate / rates[fastest], posterior.nuts_goal)
        print(f"  against {fastest}, the fastest NUTS: {ratio}")
    return all(agreed)


def main() -> int:
    parser = console.parser(__doc__, POSTERIORS)
    parser.add_argument(
        "--data", type=Path, help="the folder of data sets (see bench/data.py); breast_cancer needs none"
    )
    console.add_peers(parser, (HARD_PEER, *NUTS))
    console.add_calls(parser)
    options = parser.parse_args()
    models = {name: data.load(name, options.data) for name in options.workloads}
    return sum(not compare(name, model, options.peers, options.calls) for name, model in models.items())


if __name__ == "__main__":
    raise SystemExit(main())
