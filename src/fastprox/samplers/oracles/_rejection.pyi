from collections.abc import Callable

from fastprox._engine.kernel import Oracle
from fastprox._native.density import Terms
from fastprox._validation.checks import Array
from fastprox.samplers.oracles._tangent import Tangent

class Rejection(Oracle):
    def __init__(
        self,
        tangent: Tangent,
        terms: Terms | None,
        step_size: float,
        alternative: Callable[[Array, Array, int], Array | None] | None = None,
    ) -> None: ...
