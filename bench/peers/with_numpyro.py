"""NUTS in NumPyro, one chain per core under pmap."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from bench.models import LogisticRegression
from bench.timing import cores

numpyro.set_host_device_count(cores())
numpyro.enable_x64()

WARMUP = {"diagonal": 500, "dense": 1000}


def prepare(model: LogisticRegression, metric: str, draws: int) -> Callable[[int], np.ndarray]:
    """Compile, and return a call on a seed that warms up and gives the draws."""

    def potential(x: jax.Array) -> jax.Array:
        return jax.nn.softplus(model.signed @ x).sum() + model.convexity * (x @ x) / 2

    kernel = numpyro.infer.NUTS(potential_fn=potential, dense_mass=metric == "dense")
    warmup = WARMUP[metric]

    def step(state: Any, _: None) -> tuple[Any, jax.Array]:
        state = kernel.sample(state, (), {})
        return state, state.z

    # MCMC.run would compile again on every call, so the loop is written out.
    def chain(key: jax.Array) -> jax.Array:
        state = kernel.init(key, warmup, jnp.zeros(model.X.shape[1]), (), {})
        return jax.lax.scan(step, state, length=warmup + draws)[1][warmup:]

    def keys(seed: int) -> jax.Array:
        return jax.random.split(jax.random.PRNGKey(seed), cores())

    compiled = jax.pmap(chain).lower(keys(0)).compile()
    return lambda seed: np.asarray(compiled(keys(seed)))
