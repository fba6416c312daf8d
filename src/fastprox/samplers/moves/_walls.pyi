from typing import Any

from fastprox._native.compiled import Compiled
from fastprox._native.linear import Linear
from fastprox._validation.checks import Array

class Walls(Compiled):
    def __init__(self, lower: Array, upper: Array) -> None: ...

class SlantedWalls(Walls):
    def __init__(self, lower: Array, upper: Array, normals: Linear, gram: Any) -> None: ...
