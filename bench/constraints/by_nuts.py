"""NUTS in NumPyro and in nutpie, a chain to a core. An increasing signal is sampled as the logarithms of its steps."""

import time
from typing import Any

import numpy as np

from bench.constraints.models import Lasso, Run, Signal
from bench.timing import cores

WARMUP = 400


def potential(model: Lasso | Signal, u: Any, xp: Any, softplus: Any) -> Any:
    """In the array library `xp`."""
    if isinstance(model, Lasso):
        eta = xp.dot(model.X, u)
        fit = xp.sum(softplus((1 - 2 * model.y) * eta) if model.family == "logistic" else (eta - model.y) ** 2 / 2)
        return fit + model.l1 * xp.sum(xp.abs(u))
    if model.l1 is None:
        return xp.sum((increasing(u, xp) - model.y) ** 2) / (2 * model.noise**2) - xp.sum(u[1:])
    x = u.reshape(model.y.shape)
    variation = xp.sum(xp.abs(x[1:] - x[:-1])) + (xp.sum(xp.abs(x[:, 1:] - x[:, :-1])) if model.y.ndim == 2 else 0)
    return xp.sum((x - model.y) ** 2) / (2 * model.noise**2) + model.l1 * variation


def increasing(u: Any, xp: Any) -> Any:
    return xp.cumsum(xp.concatenate([u[..., :1], xp.exp(u[..., 1:])], axis=-1), axis=-1)


def prepare(model: Lasso | Signal, peer: str) -> Run:
    is_ordered = isinstance(model, Signal) and model.l1 is None
    start = np.zeros(model.X.shape[1]) if isinstance(model, Lasso) else model.y.ravel()
    if is_ordered:
        start = np.append(model.y[:10].mean(), np.full(len(start) - 1, np.log(np.ptp(model.y) / len(start))))
    run = (with_numpyro if peer == "numpyro" else with_nutpie)(model, start)

    def reported(draws: int, seed: int) -> tuple[np.ndarray, float]:
        u, share = run(draws, seed)
        return increasing(u, np) if is_ordered else u, share

    return reported


def with_numpyro(model: Lasso | Signal, start: np.ndarray) -> Run:
    import jax
    import numpyro

    numpyro.set_host_device_count(cores())
    numpyro.enable_x64()
    kernel = numpyro.infer.NUTS(potential_fn=lambda u: potential(model, u, jax.numpy, jax.nn.softplus))
    begin = jax.pmap(lambda key: kernel.init(key, WARMUP, jax.numpy.asarray(start), (), {}))

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, state.z

    first = begin(jax.random.split(jax.random.PRNGKey(0), cores()))
    hundred = jax.pmap(lambda state: jax.lax.scan(step, state, length=100)).lower(first).compile()

    def run(draws: int, seed: int) -> tuple[np.ndarray, float]:
        state, parts, times = begin(jax.random.split(jax.random.PRNGKey(seed), cores())), [], [time.perf_counter()]
        for _ in range((WARMUP + draws + 99) // 100):
            state, part = hundred(state)
            parts.append(np.asarray(part))
            times.append(time.perf_counter())
        share = (times[-1] - times[WARMUP // 100]) / (times[-1] - times[0])
        return np.concatenate(parts[WARMUP // 100 :], axis=1), share

    return run


def with_nutpie(model: Lasso | Signal, start: np.ndarray) -> Run:
    import nutpie
    import pymc
    import pytensor.tensor as pt
    from threadpoolctl import threadpool_limits

    with pymc.Model() as graph:
        pymc.Potential("V", -potential(model, pymc.Flat("u", shape=len(start)), pt, pt.softplus))
    compiled = nutpie.compile_pymc_model(graph, initial_points={"u": start}, jitter_rvs=set())
    threadpool_limits(1, "blas")

    def run(draws: int, seed: int) -> tuple[np.ndarray, float]:
        options = {"chains": cores(), "cores": cores(), "seed": seed, "progress_bar": False}
        trace = nutpie.sample(compiled, draws=draws, tune=WARMUP, **options)
        kept, warm = (float(trace[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats"))
        return trace["posterior"]["u"].to_numpy(), kept / (kept + warm)

    return run
