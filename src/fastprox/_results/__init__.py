"""What `evolve` and `sample` return."""

from fastprox._results.fit import Fit
from fastprox._results.run import Run
from fastprox._state.stats import Stats

__all__ = ["Fit", "Run", "Stats"]
