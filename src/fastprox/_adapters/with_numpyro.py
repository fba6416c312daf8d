"""NumPyro models, compiled by JAX for all chains at once."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._adapters.target import BATCH, Program, ProgramTarget, Site, affordable, discrete_error, site
from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox._validation.variables import Axis
from fastprox.targets.potential import python_density
from fastprox.targets.target import Target


def from_numpyro(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Target:
    """The posterior of a NumPyro model, as a target for `sample`.

    Its coordinates are the entries of the model's unobserved variables, on their own scales, and of its smaller
    deterministic sites. Plates name their dimensions. It computes in float64, whatever JAX's own setting.

    Parameters
    ----------
    model : callable
        All its unobserved variables must be continuous.
    *args, **kwargs
        What the model is called with, as in `numpyro.infer.MCMC.run`.
    """
    if not callable(model):
        raise TypeError(f"model is {model!r:.40}; pass a function that calls numpyro.sample.")
    return ProgramTarget(_NumPyroProgram(model, args, kwargs))


class _NumPyroProgram(Program):
    batched = True

    def __init__(self, model: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> None:
        import jax

        args, kwargs = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, (args, kwargs))
        self.call = model, args, kwargs
        with jax.enable_x64(True):
            jax.eval_shape(self._inspect)  # which runs the model without compiling anything
        super().__init__(np.zeros(sum(map(math.prod, self.shapes.values()))))

    def _inspect(self) -> None:
        from numpyro import handlers
        from numpyro.distributions.transforms import IdentityTransform, biject_to
        from numpyro.infer import init_to_feasible

        def first_value(message: dict[str, Any]) -> Any:
            if _is_free(message) and message["fn"].support.is_discrete:
                raise discrete_error([message["name"]])
            if message["type"] == "plate" and message["args"][1] not in (None, message["args"][0]):
                raise ValueError(f"The plate {message['name']!r} takes a subsample; remove its subsample_size.")
            return init_to_feasible(message)

        model, args, kwargs = self.call
        seeded = handlers.substitute(handlers.seed(model, 0), substitute_fn=first_value)
        messages = handlers.trace(seeded).get_trace(*args, **kwargs).values()
        self.free = [_site(message) for message in messages if _is_free(message)]
        derived = [each for each in messages if each["type"] == "deterministic" and _is_real(each["value"])]
        self.deterministic = affordable([_site(message) for message in derived], self.free)
        transforms = [biject_to(message["fn"].support) for message in messages if _is_free(message)]
        self.shapes = {
            each.name: map.inverse_shape(each.shape) for each, map in zip(self.free, transforms, strict=True)
        }
        bases = (getattr(map, "base_transform", map) for map in transforms)
        self.is_transformed = not all(isinstance(base, IdentityTransform) for base in bases)

    @cached_property
    def _functions(self) -> dict[str, Callable[..., Any]]:
        import jax
        import jax.numpy as jnp
        from numpyro.infer import util

        def split(vector: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
            parts = jnp.split(vector, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
            return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

        def joined(values: dict[str, Any], sites: list[Site]) -> Any:
            return jnp.concatenate([jnp.ravel(jnp.asarray(values[each.name], float)) for each in sites])

        def potential(u: Any) -> Any:
            return util.potential_energy(*self.call, split(u, self.shapes))

        def constrain(u: Any) -> Any:
            values = util.constrain_fn(*self.call, split(u, self.shapes), return_deterministic=True)
            return joined(values, self.free + self.deterministic)

        def unconstrain(x: Any) -> Any:
            values = split(x, {each.name: each.shape for each in self.free})
            return joined(util.unconstrain_fn(*self.call, values), self.free)

        functions = {"both": jax.value_and_grad(potential), "constrain": constrain, "unconstrain": unconstrain}
        return {name: jax.jit(jax.vmap(function)) for name, function in functions.items()}

    def _call(self, name: str, points: Array) -> Any:
        import jax

        with jax.enable_x64(True):  # for this thread, and only meanwhile
            return self._functions[name](points)

    def _in_batches(self, name: str, points: Array) -> Array:
        """All of one shape, since JAX compiles again for each new one."""
        batches = np.resize(points, (-(-len(points) // BATCH), BATCH, points.shape[1]))
        return np.concatenate([self._call(name, batch) for batch in batches])[: len(points)]

    def compile(self) -> Density:
        return python_density(lambda u: self._call("both", u + self.origin), True, self.dim, vectorized=True)

    def constrain(self, u: Array) -> Array:
        return self._in_batches("constrain", u + self.origin)

    def unconstrain(self, x: Array) -> Array:
        return self._in_batches("unconstrain", x) - self.origin


def _is_free(message: dict[str, Any]) -> bool:
    return message["type"] == "sample" and not message["is_observed"]


def _is_real(value: Any) -> bool:
    return isinstance(value, int | float) or (hasattr(value, "dtype") and np.dtype(value.dtype).kind in "biuf")


def _site(message: dict[str, Any]) -> Site:
    shape = np.shape(message["value"])
    batch = len(shape) - (message["fn"].event_dim if message["type"] == "sample" else 0)
    plates = {batch + each.dim: Axis(each.name, tuple(range(each.size))) for each in message["cond_indep_stack"]}
    return site(message["name"], shape, plates)
