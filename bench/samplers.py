"""The contestants on whole posteriors. None is imported until it is asked for."""

from collections.abc import Callable
from importlib import import_module

import numpy as np

from bench.models import LogisticRegression

HARD_PEER = "hmc_whitened"
NUTS = ("nutpie_diagonal", "numpyro_dense", "nutpie_low_rank", "numpyro_diagonal")
_SUSPECTS = 3  # coordinates that ArviZ judges, for each kind of ESS


def prepare(contestant: str, model: LogisticRegression, length: int) -> Callable[[int], np.ndarray]:
    """Compile a contestant, and return a call that takes a seed and gives (chain, draw, dim) draws.

    `length` is the draws per chain to ask of NUTS, or the ESS to ask of the others.
    """
    if contestant == "fastprox":
        import fastprox

        return lambda seed: np.asarray(fastprox.sample(model.target(), ess=length, rng=seed, progress=False).draws)
    if contestant == HARD_PEER:
        return import_module("bench.peers.whitened_hmc").prepare(model, length, least_ess)
    library, metric = contestant.split("_", 1)
    return import_module(f"bench.peers.with_{library}").prepare(model, metric, length)


def least_ess(draws: np.ndarray) -> float:
    """Return ArviZ's smallest ESS, bulk or tail, over coordinates.

    ArviZ would take minutes over thousands of coordinates, so our own estimate picks the worst few for it.
    """
    from fastprox.diagnostics import ess

    bulk = draws[..., np.argsort(ess(draws))[:_SUSPECTS]].astype(float)
    tail = draws[..., np.argsort(ess(draws, method="tail"))[:_SUSPECTS]].astype(float)
    return min(by_arviz("ess", bulk).min(), by_arviz("ess", tail, method="tail", prob=0.05).min())


def by_arviz(statistic: str, draws: np.ndarray, **options: object) -> np.ndarray:
    """Return ArviZ's "ess" or "mcse" of each coordinate: one judge for all contestants."""
    from arviz_stats.base import array_stats

    return getattr(array_stats, statistic)(draws, chain_axis=0, draw_axis=1, **options)
