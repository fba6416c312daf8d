"""A regression under NumPyro's NUTS, one chain per core under pmap, with centred predictors."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import initialize_model

from bench.regression_cases import Case
from bench.timing import cores

numpyro.set_host_device_count(cores())
numpyro.enable_x64()


def prepare(case: Case, metric: str, centred: bool, warmup: int, draws: int) -> Callable[[int], dict[str, np.ndarray]]:
    """Compile, and return a call that warms up from a seed and gives the draws."""
    y, frame, groups = case.arrays()
    means = np.append(0, frame.to_numpy(float).mean(axis=0)[1:])
    X = frame.to_numpy(float) - means

    def model() -> None:
        shifted = numpyro.sample("shifted", dist.ImproperUniform(dist.constraints.real_vector, (), (len(means),)))
        beta = numpyro.deterministic("beta", jnp.asarray(shifted).at[0].add(-means @ shifted))
        numpyro.factor("prior", -0.5 * beta @ beta / case.scales["coefficients"] ** 2)
        eta = X @ shifted
        for group in groups:
            shape = len(group.labels), len(group.columns)
            sd = numpyro.sample(f"sd_{group.name}", dist.Exponential(1 / case.scales["sd"]).expand(shape[1:]))
            factor = jnp.diag(sd)
            if shape[1] == 2:
                cor = numpyro.sample(f"cor_{group.name}", dist.Uniform(-1, 1))
                factor = sd[:, None] * jnp.array([[1, 0], [cor, jnp.sqrt(1 - cor**2)]])
            if not centred:
                z = numpyro.sample(f"z_{group.name}", dist.Normal().expand(shape))
                b = numpyro.deterministic(f"b_{group.name}", z @ factor.T)
            elif shape[1] == 2:
                b = numpyro.sample(f"b_{group.name}", dist.MultivariateNormal(scale_tril=factor).expand(shape[:1]))
            else:
                b = numpyro.sample(f"b_{group.name}", dist.Normal(0, sd).expand(shape))
            eta += b[:, 0][group.level] + (b[:, 1][group.level] * group.values[:, 1] if shape[1] == 2 else 0)
        if case.family == "gaussian":
            sigma = numpyro.sample("sigma", dist.Exponential(1 / case.scales["sigma"]))
            numpyro.factor("y", -0.5 * jnp.sum((y - eta) ** 2) / sigma**2 - len(y) * jnp.log(sigma))
        elif case.family == "logistic":
            numpyro.factor("y", -jax.nn.softplus((1 - 2 * y) * eta).sum())
        else:
            size = numpyro.sample("shape", dist.Exponential(1 / case.scales["shape"]))
            numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(eta), size), obs=y)

    first = numpyro.infer.init_to_value(values={"shifted": np.zeros(len(means))})
    start, potential, constrain, _ = initialize_model(jax.random.PRNGKey(0), model, init_strategy=first)
    kernel = numpyro.infer.NUTS(potential_fn=potential, dense_mass=metric == "dense")

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, constrain(state.z)

    # MCMC.run would compile again on every call, so the loop is written out.
    def chain(key: jax.Array) -> Any:
        states = jax.lax.scan(step, kernel.init(key, warmup, start.z, (), {}), length=warmup + draws)[1]
        return jax.tree.map(lambda series: series[warmup:], states)

    def keys(seed: int) -> jax.Array:
        return jax.random.split(jax.random.PRNGKey(seed), cores())

    compiled = jax.pmap(chain).lower(keys(0)).compile()
    return lambda seed: jax.tree.map(np.asarray, compiled(keys(seed)))
