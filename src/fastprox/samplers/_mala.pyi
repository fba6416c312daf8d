from fastprox._engine.kernel import Kernel
from fastprox._native.density import Density, Terms

class MALA(Kernel):
    def __init__(self, density: Density, terms: Terms | None, step_size: float) -> None: ...
