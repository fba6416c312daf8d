"""Effective draws per second: one score, and one judge, for every contestant that returns draws."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from bench import console
from bench.agreement import Estimates, verdict
from bench.timing import median_of

ESS = 10_000  # what fastprox is asked for, and what peers aim at
FEWEST = 100  # effective draws, below which their estimate and the check of the answer mean little
SCREENED = 100  # coordinates, since an ESS for each of thousands would take longer than the contest
SUSPECTS = 3  # coordinates that ArviZ judges, for each kind of ESS
HEADINGS = ("Seconds", "ESS/s", "Peer", "Its ESS/s", "Ratio")


@dataclass(frozen=True)
class Score:
    """A contestant's median time and ESS, and the means and variances that its last call found."""

    seconds: float
    ess: float
    estimates: Estimates

    @property
    def rate(self) -> float:
        return self.ess / self.seconds

    @property
    def is_too_short(self) -> bool:
        """Whether the ESS is only an upper bound."""
        return self.ess <= FEWEST


def measure(run: Callable[[int], Any], calls: int, draws_of: Callable[[Any], np.ndarray] = np.asarray) -> Score:
    """Score ``run(seed)``. Off the clock, `draws_of` turns its result into a (chain, draw, dim) array."""
    seeds = count()
    verdicts = []
    timing = median_of(lambda: run(next(seeds)), calls, lambda result: verdicts.append(judge(draws_of(result))))
    sizes, estimates = zip(*verdicts, strict=True)
    return Score(timing.seconds, statistics.median(sizes), estimates[-1])


def judge(draws: np.ndarray) -> tuple[float, Estimates]:
    """Return the least ESS, bulk or tail, and the means and variances of an even spread of coordinates.

    The ESS is ArviZ's, of the coordinates that fastprox's quicker estimate finds worst. Where it is too small to be
    estimated, the contestant gets the benefit of the doubt: `FEWEST`, or its number of draws.
    """
    from fastprox.diagnostics import ess

    spread = np.unique(np.linspace(0, draws.shape[2] - 1, SCREENED).astype(int))
    screened = draws[..., _slowest_and(spread, draws)].astype(float)
    bulk = screened[..., np.argsort(ess(screened))[:SUSPECTS]]
    tail = screened[..., np.argsort(ess(screened, method="tail"))[:SUSPECTS]]
    least = np.nan_to_num([by_arviz("ess", bulk), by_arviz("ess", tail, method="tail", prob=0.05)]).min()
    credited = min(FEWEST, draws[..., 0].size)
    return max(float(least), credited), Estimates.from_draws(draws[..., spread])


def _slowest_and(others: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the coordinates whose batch means differ most, together with `others`, but none that is constant."""
    varied = np.flatnonzero(np.ptp(draws[0], axis=0) > 1e-12 * abs(draws[0]).max())
    parts = np.array_split(draws, min(8, draws.shape[1]), axis=1)
    batch_means = np.concatenate([part.mean(axis=1) for part in parts])
    thinned = draws[:, :: 1 + draws.shape[1] // 200]
    slowness = batch_means.var(axis=0)[varied] / thinned.var(axis=(0, 1))[varied]
    return np.union1d(varied[np.argsort(-slowness)[:SCREENED]], np.intersect1d(others, varied))


def by_arviz(statistic: str, draws: np.ndarray, **options: object) -> np.ndarray:
    """Return ArviZ's "ess" or "rhat" of each coordinate."""
    from arviz_stats.base import array_stats

    return getattr(array_stats, statistic)(draws, chain_axis=0, draw_axis=1, **options)


def report(label: str, ours: Score, peers: dict[str, Score]) -> bool:
    """Print a row under `HEADINGS` for the fastest peer, and return whether every peer's answer agreed with ours."""
    own_cells = [label, console.figure(ours.seconds), console.figure(ours.rate)]
    if not peers:
        console.cells(*own_cells, "", "", "")
        return True
    agreed = {name: peer.is_too_short or peer.estimates.agree_with(ours.estimates) for name, peer in peers.items()}
    for name, peer in peers.items():
        answer = "is too short to check" if peer.is_too_short else verdict(agreed[name])
        console.note(f"{label}: {name} takes {peer.seconds:.3f} s for an ESS of {peer.ess:,.0f}, and {answer}")
    name = max(peers, key=lambda name: peers[name].rate)
    rate = console.figure(peers[name].rate)
    ratio = console.ratio(ours.rate / peers[name].rate)
    if peers[name].is_too_short:
        console.cells(*own_cells, f"`{name}`", f"at most {rate}", f"over {ratio}")
    else:
        console.cells(*own_cells, f"`{name}`", rate, ratio)
    return all(agreed.values())
