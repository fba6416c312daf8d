from fastprox._engine.kernel import Kernel, Oracle
from fastprox._native.compiled import Compiled
from fastprox._native.density import Density
from fastprox._validation.checks import Array

class Combination(Compiled):
    def __init__(
        self, first: Array, second: Array, third: Array | None, mean_gradient: Array | None, log_determinant: float
    ) -> None: ...

class WeightedProximal(Kernel):
    def __init__(
        self,
        density: Density,
        oracle: Oracle,
        step_size: float,
        first_step: int,
        means: Array,
        transport: Combination,
        backward: Combination,
        from_point: bool,
    ) -> None: ...

class WeightedLMC(Kernel):
    def __init__(
        self, density: Density, step_size: float, first_step: int, means: Array, backward: Combination | None
    ) -> None: ...
