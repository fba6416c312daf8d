from fastprox._native.compiled import Compiled
from fastprox._validation.checks import Array

class Density(Compiled): ...

class Terms(Compiled):
    def __init__(self, l1: Array, kink: Array, lower: Array, upper: Array) -> None: ...
