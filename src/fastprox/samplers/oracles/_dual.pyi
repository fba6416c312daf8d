from typing import Any

from fastprox._native.density import Density, Terms
from fastprox._validation.checks import Array
from fastprox.samplers.oracles._tangent import Tangent

class DualTangent(Tangent):
    def __init__(
        self,
        density: Density,
        smooth: Density,
        convexity: float,
        smoothness: float,
        matrix: Any,
        offset: Array,
        rows: Terms,
    ) -> None: ...
