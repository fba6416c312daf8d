from fastprox._native.compiled import Compiled
from fastprox._validation.checks import Array

class MomentumCoupling(Compiled):
    def __init__(self, dim: int, curvatures: Array | None, axes: Array | None) -> None: ...
