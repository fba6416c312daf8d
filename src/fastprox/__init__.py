"""Fast, exact sampling of log-concave distributions, and how long its chains must run."""

import importlib
from typing import TYPE_CHECKING, Any

from fastprox._config import show_config
from fastprox._inference.evolve import evolve
from fastprox._inference.resume import resume
from fastprox._inference.rgo import rgo
from fastprox._inference.sample import sample
from fastprox._numerics.tuning import Tuning
from fastprox._results import Fit, Run
from fastprox._state.stats import Stats
from fastprox._storage.archive import ArchiveError
from fastprox._version import __version__
from fastprox.api import get_include
from fastprox.errors import ConvergenceError, ConvergenceWarning, ReliabilityWarning, SamplingError, TooLargeError
from fastprox.regression.comparison import Comparison, compare
from fastprox.regression.estimates import Estimates
from fastprox.regression.families.definition import Family
from fastprox.regression.fit import RegressionFit
from fastprox.regression.formula.target import Regression
from fastprox.regression.glm.target import GLM
from fastprox.regression.loo import Loo
from fastprox.samplers import LMC, MALA, Gibbs, Hamiltonian, Langevin, Proximal, Sampler
from fastprox.targets import (
    CompiledTarget,
    Composite,
    Constraint,
    Gaussian,
    Polytope,
    Potential,
    Product,
    Radial,
    Target,
)

if TYPE_CHECKING:
    from fastprox._adapters import from_numpyro, from_pymc
    from fastprox._mixing import Cutoff, Distances, Mixing
    from fastprox._mixing.cutoff import cutoff
    from fastprox._mixing.distances import distances
    from fastprox._mixing.mixing import mixing
    from fastprox.regression.loading import load

# No fit needs these names, and their modules would take a third of the time of importing the package.
_ON_FIRST_USE = {
    **dict.fromkeys(["from_numpyro", "from_pymc"], "_adapters"),
    **dict.fromkeys(["Cutoff", "Distances", "Mixing", "cutoff", "distances", "mixing"], "_mixing"),
    "load": "regression.loading",
}

__all__ = [
    "GLM",
    "LMC",
    "MALA",
    "ArchiveError",
    "Comparison",
    "CompiledTarget",
    "Composite",
    "Constraint",
    "ConvergenceError",
    "ConvergenceWarning",
    "Cutoff",
    "Distances",
    "Estimates",
    "Family",
    "Fit",
    "Gaussian",
    "Gibbs",
    "Hamiltonian",
    "Langevin",
    "Loo",
    "Mixing",
    "Polytope",
    "Potential",
    "Product",
    "Proximal",
    "Radial",
    "Regression",
    "RegressionFit",
    "ReliabilityWarning",
    "Run",
    "Sampler",
    "SamplingError",
    "Stats",
    "Target",
    "TooLargeError",
    "Tuning",
    "__version__",
    "compare",
    "cutoff",
    "distances",
    "evolve",
    "from_numpyro",
    "from_pymc",
    "get_include",
    "load",
    "mixing",
    "resume",
    "rgo",
    "sample",
    "show_config",
]


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    if name in ("diagnostics", "summary", "theory"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_ON_FIRST_USE]
