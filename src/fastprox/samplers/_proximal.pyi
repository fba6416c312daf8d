from fastprox._engine.kernel import Kernel, Oracle
from fastprox._validation.checks import Array

class Proximal(Kernel):
    def __init__(self, oracle: Oracle, step_size: float, fallback_start: Array | None = None) -> None: ...
