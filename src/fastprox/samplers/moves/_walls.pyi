from fastprox._native.compiled import Compiled
from fastprox._validation.checks import Array

class Walls(Compiled):
    def __init__(self, lower: Array, upper: Array) -> None: ...

class SlantedWalls(Walls):
    def __init__(self, lower: Array, upper: Array, normals: Array, gram: Array) -> None: ...
