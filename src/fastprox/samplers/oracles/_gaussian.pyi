from fastprox._engine.kernel import Oracle
from fastprox._validation.checks import Array

class Autoregression(Oracle):
    def __init__(self, mean: Array, axes: Array | None, factor: Array, sd: Array) -> None: ...
