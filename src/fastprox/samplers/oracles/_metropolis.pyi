from fastprox._engine.kernel import Kernel
from fastprox._native.density import Density, Terms

class Metropolised(Kernel):
    def __init__(self, density: Density, terms: Terms | None, step_size: float, curvature: float) -> None: ...
