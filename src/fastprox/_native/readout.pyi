from collections.abc import Callable

from fastprox._native.compiled import Compiled
from fastprox._native.linear import Linear
from fastprox._validation.checks import Array

class Readout(Compiled):
    def __init__(self, dim: int) -> None: ...
    def raise_any_error(self) -> None: ...

class Mapped(Readout):
    def __init__(self, map: Linear) -> None: ...

class Chained(Readout):
    def __init__(self, first: Readout, second: Readout) -> None: ...

class Clipped(Readout):
    def __init__(self, inner: Readout, lower: Array, upper: Array) -> None: ...

class Completed(Readout):
    def __init__(self, centre: Array, scale: Array, directions: Array) -> None: ...

class Called(Readout):
    def __init__(self, function: Callable[[Array], Array], inner: int, dim: int) -> None: ...
