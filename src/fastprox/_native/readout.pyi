from fastprox._native.compiled import Compiled
from fastprox._native.density import Terms
from fastprox._native.linear import Linear
from fastprox._validation.checks import Array

class Readout(Compiled):
    def __init__(self, dim: int) -> None: ...

class Mapped(Readout):
    def __init__(self, map: Linear, terms: Terms | None) -> None: ...

class Completed(Readout):
    def __init__(self, map: Linear, centre: Array, scale: Array, directions: Array) -> None: ...
