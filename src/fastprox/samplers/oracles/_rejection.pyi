from fastprox._engine.kernel import Oracle
from fastprox._native.density import Terms
from fastprox.samplers.oracles._tangent import Tangent

class Rejection(Oracle):
    def __init__(self, tangent: Tangent, terms: Terms | None, step_size: float) -> None: ...
