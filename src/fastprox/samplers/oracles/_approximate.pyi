from fastprox._engine.kernel import Oracle
from fastprox.samplers.oracles._tangent import Tangent

class Approximate(Oracle):
    def __init__(self, tangent: Tangent, step_size: float) -> None: ...
