"""Models written for other libraries, as targets. Each library is imported on first use."""

from fastprox._adapters.with_numpyro import from_numpyro
from fastprox._adapters.with_pymc import from_pymc
