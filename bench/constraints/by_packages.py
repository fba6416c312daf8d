"""The packages made for these targets: hopsy for polytopes, and tmg-hmc for truncated normals."""

import multiprocessing
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np

from bench.constraints.models import Network, Run, TruncatedNormal
from bench.timing import cores


def prepare(model: Network | TruncatedNormal, peer: str) -> Run:
    return with_tmg_hmc(model) if isinstance(model, TruncatedNormal) else with_hopsy(model, peer)


def with_hopsy(model: Network, peer: str) -> Run:
    """Rounding is not timed. hopsy's own takes hours on a large network, so it is given the one from a fit of ours."""
    import fastprox as fp

    target = model.target(fp)
    tuning, hull = fp.sample(target, fp.Hamiltonian(), ess=400, rng=0, progress=False).tuning, target.coordinates
    centre, matrix = hull.leave(tuning.centre), hull.matrix.toarray() @ tuning.scale
    free = ~target.fixed
    normals = np.vstack([matrix[free], -matrix[free]])
    slacks = np.append((model.upper - centre)[free], (centre - model.lower)[free])
    lengths = np.linalg.norm(normals, axis=1)
    walls = np.column_stack([normals, slacks]) / lengths[:, None]
    # A wall more than 30 standard deviations out is never met, and of parallel walls only the nearest is.
    walls = walls[walls[:, -1] < 30]
    walls = walls[np.argsort(walls[:, -1])]
    walls = walls[np.unique(walls[:, :-1].round(7) + 0.0, axis=0, return_index=True)[1]]
    pool = workers()

    def run(draws: int, seed: int) -> tuple[np.ndarray, float]:
        chains = pool.map(partial(hopsy_chain, walls, peer, draws, seed), range(cores()))
        return centre + np.array(list(chains)) @ matrix.T, 1

    run(1, 0)  # imports
    return run


def hopsy_chain(walls: np.ndarray, peer: str, draws: int, seed: int, stream: int) -> np.ndarray:
    import hopsy

    dim = walls.shape[1] - 1
    problem = hopsy.Problem(walls[:, :-1], walls[:, -1])
    if peer == "hopsy_billiards":
        proposal = hopsy.BilliardWalkProposal(problem, np.zeros(dim), max_reflections=100 * dim, stepsize=3 * dim**0.5)
    else:
        proposal = hopsy.UniformCoordinateHitAndRunProposal(problem, np.zeros(dim))
    chain = hopsy.MarkovChain(problem, proposal)
    thinning = 1 if peer == "hopsy_billiards" else max(1, dim**2 // 6)
    found = hopsy.sample(chain, hopsy.RandomNumberGenerator(seed, stream), draws + draws // 20, thinning)[1]
    return found[0, draws // 20 :]


def with_tmg_hmc(model: TruncatedNormal) -> Run:
    pool = workers()

    def run(draws: int, seed: int) -> tuple[np.ndarray, float]:
        began = time.perf_counter()
        chains, seconds = zip(*pool.map(partial(tmg_chain, model, draws), seed * 100 + np.arange(cores())), strict=True)
        return np.array(chains), max(seconds) / (time.perf_counter() - began)

    list(pool.map(partial(tmg_chain, TruncatedNormal(np.eye(2), 0, 1), 1), range(cores())))  # imports
    return run


def tmg_chain(model: TruncatedNormal, draws: int, seed: int) -> tuple[np.ndarray, float]:
    from threadpoolctl import threadpool_limits
    from tmg_hmc import TMGSampler

    threadpool_limits(1)
    np.random.seed(seed)  # noqa: NPY002, since that is the generator that it draws from
    dim = len(model.cov)
    sampler = TMGSampler(np.zeros((dim, 1)), model.cov)
    for axis in np.eye(dim):
        sampler.add_constraint(f=axis[:, None], c=-model.lower)
        if np.isfinite(model.upper):
            sampler.add_constraint(f=-axis[:, None], c=model.upper)
    start = np.full((dim, 1), min(model.lower + 1, (model.lower + model.upper) / 2))
    began = time.perf_counter()
    return sampler.sample(start, draws, burn_in=2), time.perf_counter() - began


def workers() -> Executor:
    if cores() == 1:  # so that this process's clock sees the work
        return ThreadPoolExecutor(1)
    return ProcessPoolExecutor(cores(), mp_context=multiprocessing.get_context("spawn"))
