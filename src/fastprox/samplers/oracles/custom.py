"""The user's own function as the oracle."""

from typing import Any, NoReturn

import numpy as np

from fastprox._engine.kernel import Oracle
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.samplers.oracles._custom import PythonOracle
from fastprox.samplers.oracles.verification import verify_oracle
from fastprox.samplers.proximal import ProximalTransition


class Custom(ProximalTransition):
    name = "custom"
    trusted = False
    reducible = False

    def default_step(self) -> float:
        raise ValueError("step_size is None, but only you know what suits your own oracle; pass a step_size.")

    def oracle(self) -> Oracle:
        return PythonOracle(self._call, self.form.dim)

    def verify(self, points: Array) -> None:
        verify_oracle(self.form, self.oracle(), self.step_size, points)

    def _call(self, y: Array, seed: list[int]) -> Array:
        name = "the oracle's result"
        x = checks.floats(name, self.sampler.oracle(y, self.step_size, np.random.default_rng(seed)), copy=False)
        if x.shape != y.shape:
            raise ValueError(f"oracle returned shape {x.shape}; it must return one point per chain, shape {y.shape}.")
        good = np.isfinite(x) & (x >= self.form.lower) & (x <= self.form.upper)
        checks.require(name, x, good, "it must be finite and inside the target's box")
        return x


def unsaved_oracle(*arguments: Any) -> NoReturn:
    """Stands in for a user's oracle in a loaded result."""
    raise ValueError("The oracle was your own function, which a file cannot hold; pass it to resume as oracle=.")
