from numpy.typing import NDArray

from fastprox._native.compiled import Compiled
from fastprox._native.density import Density
from fastprox._native.readout import Readout

class Stage(Compiled): ...

class Reparameterised(Density):
    def __init__(self, joint: Density, last: Stage, shared: int, outer: int) -> None: ...

class Reported(Readout):
    def __init__(self, dim: int, last: Stage, shared: int, outer: int) -> None: ...
    def of(self, u: NDArray) -> NDArray: ...
