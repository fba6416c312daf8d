"""The result of `evolve`."""

from fastprox._results.base import Result
from fastprox._validation.checks import Array, frozen


class Run(Result):
    """Chains after a fixed number of steps. Its arrays are read-only."""

    def __repr__(self) -> str:
        count, dim = self.positions.shape
        note = "; biased: its stationary law is not the target" if self.biased else ""
        return f"Run({count} chains in {dim} dimensions, {self.steps} steps of {self.sampler}{note})"

    @property
    def positions(self) -> Array:
        """(chain, dim), after the last step."""
        assert self._state.positions is not None
        return frozen(self._state.positions.view())

    @property
    def steps(self) -> int:
        """The steps that each chain has taken, including any before a `resume`."""
        return self._state.chains.step

    @property
    def every(self) -> int | None:
        """Steps per draw."""
        return self._state.every
