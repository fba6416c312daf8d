from fastprox._native.compiled import Compiled
from fastprox._native.density import Density
from fastprox._validation.checks import Array

class Tangent(Compiled):
    def __init__(
        self, density: Density, convexity: float, smoothness: float, tolerance: float, refuge: Array | None = None
    ) -> None: ...
