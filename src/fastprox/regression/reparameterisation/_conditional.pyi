import numpy as np
from numpy.typing import NDArray

from fastprox._native.linear import Linear
from fastprox._validation.checks import Array
from fastprox.regression.reparameterisation._transform import Stage

class Precisions(Stage):
    def __init__(self, previous: Stage, variances: Linear) -> None: ...

class Independent(Stage):
    def __init__(
        self, previous: Stage, basis: Linear, lower: Array, weights: int, prior: Array, pull: Array
    ) -> None: ...

class Factored(Stage):
    def __init__(
        self,
        previous: Stage,
        basis: Linear,
        lower: Array,
        entries: Linear,
        pattern: NDArray[np.bool_],
        covariances: list[tuple[int, int]],
        effects: int,
    ) -> None: ...

class Corrected(Linear):
    def __init__(self, main: Linear, down: Linear, up: Linear) -> None: ...

class Effects(Stage):
    def __init__(self, previous: Stage, pulls: Linear, information: Array, component: int, weight: int) -> None: ...

class SingleEffects(Effects): ...

class Reflection(Stage):
    def __init__(self, previous: Stage, at: int, levels: int, q: int, pivot: int) -> None: ...

class Rotation(Stage):
    def __init__(self, previous: Stage, at: int, turn: Linear) -> None: ...
