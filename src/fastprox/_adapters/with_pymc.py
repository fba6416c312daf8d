"""PyMC models, traced from their graphs, or else compiled by Numba."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._adapters.pytensor_graphs import Evaluator
from fastprox._adapters.target import Model, ModelTarget, Site, discrete_error, empty_error, site
from fastprox._native.density import Density
from fastprox._tracing.array import GRAPH, Traced, traced
from fastprox._tracing.errors import OversizedTraceError, UntraceableError
from fastprox._tracing.program import Program
from fastprox._tracing.trace import tracing
from fastprox._validation.checks import Array
from fastprox._validation.variables import Axis
from fastprox.targets._callbacks import CDensity
from fastprox.targets.target import Target


def from_pymc(model: Any = None) -> Target:
    """The posterior of a PyMC model, as a target for `sample`.

    Its coordinates are the entries of the model's unobserved variables, on their own scales, and of its smaller
    deterministic variables. They keep the model's dims and coords. It takes a copy of the model's data.
    The model is traced, so nothing is compiled. If that fails, a warning says why, and Numba compiles it.

    Parameters
    ----------
    model : pymc.Model, optional
        All its unobserved variables must be continuous. The default is the model of the enclosing `with` block.
    """
    import pymc

    if model is not None and not isinstance(model, pymc.Model):
        raise TypeError(f"model is a {type(model).__name__}; pass a pymc.Model.")
    return ModelTarget(_PyMCModel(pymc.modelcontext(model)))


class _PyMCModel(Model):
    """It holds PyTensor's graphs of u, which pickle. One that has no trace is compiled by Numba on first use."""

    cost = "Numba will compile it, which takes seconds, and it will run a chain at a time, several times slower."

    def __init__(self, model: Any) -> None:
        import pytensor
        import pytensor.tensor as pt
        from pymc.pytensorf import join_nonshared_inputs

        _check_variables(model)
        with pytensor.config.change_flags(mode="FAST_COMPILE"):  # this graph runs once, so compiling does not pay
            point = model.initial_point(random_seed=0)
        named = [*model.free_RVs, *model.deterministics]
        values = [model.rvs_to_values[variable] for variable in model.free_RVs]
        graphs, self.u = join_nonshared_inputs(point, [_logp(model), *model.replace_rvs_by_values(named)], values)
        self.log_density, *reported = _with_data_fixed(graphs)
        super().__init__(np.concatenate([np.ravel(point[value.name]) for value in values]))
        self.is_transformed = any(model.rvs_to_transforms[variable] for variable in model.free_RVs)

        with np.errstate(all="ignore"):
            shapes = map(np.shape, self._evaluate([self.u], reported, [self.initial]))
        sites = [_site(model, variable.name, shape) for variable, shape in zip(named, shapes, strict=True)]
        self.free = sites[: len(values)]
        self.report(sites[len(values) :])
        kept = [graph for graph, each in zip(reported, sites, strict=True) if each in self.free + self.deterministic]
        self.forward = _joined(kept)
        self.x = pt.dvector("x")
        self.backward = _inverse(model, self.x, self.free)

    @cached_property
    def _evaluate(self) -> Evaluator:
        return Evaluator()

    def _at(self, graph: Any, u: Any) -> Any:
        with np.errstate(all="ignore"):
            return self._evaluate([self.u], [graph], [u])[0]

    def lower_potential(self, u: Traced) -> Any:
        return -self._at(self.log_density, u)

    def lower_reported(self, u: Traced) -> Any:
        return self._at(self.forward, u)

    def library_potential(self, point: Array) -> float:
        return -float(self._at(self.log_density, point))

    def agrees_with(self, program: Program, points: Array) -> bool:
        """PyTensor's slow rewrites are needed only where its plain arithmetic fails even at the initial point."""
        if super().agrees_with(program, points):
            return True
        stable = self.shifted(self.origin)
        stable.log_density = _stabilised(self.log_density)
        return Model.agrees_with(stable, program, points)

    def library_reported(self, points: Array) -> Array:
        return np.array([self._at(self.forward, point) for point in points])

    @cached_property
    def _density(self) -> Any:
        import numba
        from numba import types
        from pytensor.gradient import grad

        stable = _stabilised(self.log_density)
        both = _compiled(self.u, [stable, grad(stable, self.u, disconnected_inputs="ignore")])
        numbers = types.CPointer(types.float64)

        @numba.cfunc(types.intc(types.uintp, numbers, numbers, numbers, numbers))
        def density(dim: Any, u: Any, gradient: Any, log_density: Any, unused: Any) -> int:
            try:
                value, slope = both(numba.carray(u, dim).copy())
            except Exception:  # such as a matrix that is not positive definite
                return 1
            log_density[0] = value.item()
            for j in range(dim):
                gradient[j] = slope[j]
            return 0

        return density

    @cached_property
    def _forward(self) -> Callable[[Array], Any]:
        return _compiled(self.u, [self.forward])

    def library_density(self) -> Density:
        return CDensity(self, self._density.address, 0, self.dim)

    def library_constrain(self, u: Array) -> Array:
        return np.array([self._forward(point)[0] for point in u])

    def library_unconstrain(self, x: Array) -> Array:
        if self._backward is not None:
            return self._backward(np.ascontiguousarray(x))
        return np.array([self._evaluate([self.x], [self.backward], [point])[0] for point in x])

    @cached_property
    def _backward(self) -> Callable[[Array], Array] | None:
        """The trace of the map from the free variables to u, if it has one that brings a trial point back."""
        try:
            with tracing(self.free_size) as x:
                (u,) = self._evaluate([self.x], [self.backward], [x])
                routine = Program.of(GRAPH.get(), traced(u).slots).routine(0)
        except (UntraceableError, OversizedTraceError):
            return None
        trial = self.initial + np.random.default_rng(0).uniform(-1, 1, (1, self.dim))
        free = self.library_reported(trial)[:, : self.free_size]
        return routine if np.allclose(routine(np.ascontiguousarray(free)), trial, rtol=1e-9, atol=1e-9) else None


def _check_variables(model: Any) -> None:
    if not model.free_RVs:
        raise empty_error()
    if model.discrete_value_vars:
        raise discrete_error([model.values_to_rvs[value].name for value in model.discrete_value_vars])
    for value in model.value_vars:
        if value.dtype != "float64":
            raise ValueError(
                f"model holds {value.name!r} as {value.dtype}, which is too coarse for an accept step; "
                "build it with pytensor.config.floatX = 'float64'."
            )


def _logp(model: Any) -> Any:
    """A model may ask that its parameters' ranges go unchecked."""
    from pymc.logprob.utils import local_remove_check_parameter
    from pytensor.graph import clone_replace, rewrite_graph
    from pytensor.graph.rewriting.basic import in2out

    if model.check_bounds:
        return model.logp()
    return rewrite_graph(clone_replace(model.logp()), include=(), custom_rewrite=in2out(local_remove_check_parameter))


def _stabilised(graph: Any) -> Any:
    from pymc.pytensorf import rewrite_pregrad
    from pytensor.graph import clone_replace

    return rewrite_pregrad(clone_replace(graph))


def _with_data_fixed(graphs: list[Any]) -> list[Any]:
    """Replace `pymc.Data` and the dims' lengths by constants, so that `set_data` cannot change a target."""
    from pytensor.compile import SharedVariable
    from pytensor.graph import clone_replace, graph_inputs
    from pytensor.tensor.random.type import RandomType

    shared = [each for each in graph_inputs(graphs) if isinstance(each, SharedVariable)]
    if any(isinstance(each.type, RandomType) for each in shared):
        raise ValueError("model draws random numbers as it is evaluated, as with a Minibatch; pass all the data.")
    return _without_dims(clone_replace(graphs, {each: each.type.make_constant(each.get_value()) for each in shared}))


def _without_dims(graphs: list[Any]) -> list[Any]:
    """The operations of `pymc.dims` have no code until they are rewritten as plain ones."""
    import pytensor.tensor as pt
    from pytensor.graph import ancestors, rewrite_graph

    if all(type(each.type).__name__ != "XTensorType" for each in ancestors(graphs)):
        return graphs
    plain = [pt.as_tensor(graph, allow_xtensor_conversion=True) for graph in graphs]
    return rewrite_graph(plain, include=("lower_xtensor",))


def _inverse(model: Any, x: Any, sites: list[Site]) -> Any:
    """The graph that computes u from `x`.

    A transform's bounds may depend on other variables, which it takes from `x` too.
    """
    import pytensor.tensor as pt
    from pytensor.graph import clone_replace

    parts = []
    given = {}
    first = 0
    for variable, each in zip(model.free_RVs, sites, strict=True):
        given[variable] = variable.type.filter_variable(pt.reshape(x[first : first + each.size], each.shape))
        transform = model.rvs_to_transforms[variable]
        parts.append(transform.forward(given[variable], *variable.owner.inputs) if transform else given[variable])
        first += each.size
    observed = {variable: model.rvs_to_values[variable] for variable in model.observed_RVs}
    return _with_data_fixed([clone_replace(_joined(parts), given | observed, rebuild_strict=False)])[0]


def _joined(graphs: list[Any]) -> Any:
    import pytensor.tensor as pt

    plain = [pt.as_tensor(graph, allow_xtensor_conversion=True) for graph in graphs]
    return pt.concatenate([graph.ravel().astype("float64") for graph in plain])


def _compiled(argument: Any, results: list[Any]) -> Any:
    """A Numba function. PyMC's own rewrites make a parameter out of range give -inf, and not an error."""
    from pymc.pytensorf import compile

    return compile([argument], results, mode="NUMBA", on_unused_input="ignore").vm.jit_fn


def _site(model: Any, name: str, shape: Any) -> Site:
    axes = {}
    for at, dimension in enumerate(model.named_vars_to_dims.get(name, ())[: len(shape)]):
        if dimension is not None:
            labels = model.coords.get(dimension)
            labels = range(shape[at]) if labels is None else labels
            axes[at] = Axis.of(dimension, labels)
    return site(name, shape, axes)
