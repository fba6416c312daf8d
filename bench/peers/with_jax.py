"""The kernels in JAX: jit and scan over arrays that hold all chains."""

from collections.abc import Callable
from functools import partial
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np

from bench.workloads import Workload

jax.config.update("jax_enable_x64", True)

State = tuple[jax.Array, jax.Array, jax.Array]


def prepare(workload: Workload) -> Callable[[], np.ndarray]:
    """Return a call that runs the workload and gives the last positions."""
    return scanned(partial({"lmc": _lmc, "proximal": _proximal}[workload.method], workload), workload)


def scanned(step: Callable[[jax.Array, jax.Array], jax.Array], workload: Workload) -> Callable[[], np.ndarray]:
    """Compile the loop over ``step(key, positions)``."""

    @jax.jit
    def run(seed: int, start: jax.Array) -> jax.Array:
        keys = jax.random.split(jax.random.key(seed), workload.steps)
        return jax.lax.scan(lambda x, key: (step(key, x), None), start, keys)[0]

    seeds, start = count(), jnp.tile(workload.model.mode, (workload.chains, 1))
    return lambda: np.asarray(run(next(seeds), start))


def _lmc(workload: Workload, key: jax.Array, x: jax.Array) -> jax.Array:
    h = workload.step_size
    return x - h * workload.model.gradient(x, jnp) + np.sqrt(2 * h) * jax.random.normal(key, x.shape)


def _proximal(workload: Workload, key: jax.Array, x: jax.Array) -> jax.Array:
    model, h = workload.model, workload.step_size
    variance = 1 / (model.convexity + 1 / h)
    key, forward = jax.random.split(key)
    y = x + np.sqrt(h) * jax.random.normal(forward, x.shape)
    value, slope = model.potential(y, jnp), model.gradient(y, jnp)

    def trial(state: State) -> State:
        key, x, waiting = state
        key, noise, test = jax.random.split(key, 3)
        move = np.sqrt(variance) * jax.random.normal(noise, x.shape) - variance * slope
        tangent = value + jnp.sum(move * (slope + model.convexity / 2 * move), axis=1)
        again = jax.random.exponential(test, waiting.shape) < model.potential(y + move, jnp) - tangent
        return key, jnp.where(waiting[:, None], y + move, x), waiting & again

    return jax.lax.while_loop(lambda state: state[2].any(), trial, (key, x, jnp.ones(len(x), bool)))[1]
