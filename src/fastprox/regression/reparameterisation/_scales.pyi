from typing import Any

from fastprox._validation.checks import Array
from fastprox.regression.reparameterisation._transform import Stage

class Marginals(Stage):
    def __init__(self, source: int, pieces: Array, first: float, spacing: float, mixing: Array | None) -> None: ...

class Polar(Stage):
    def __init__(self, previous: Stage, length: int, ratio: int) -> None: ...

class Elliptic(Stage):
    def __init__(self, previous: Stage, intercept: int, slope: int, pair: int, mean: float) -> None: ...

class Uncentred(Stage):
    def __init__(self, previous: Stage, at: int, component: int, first: Any, shift: Array) -> None: ...

class Given(Stage):
    def __init__(self, count: int) -> None: ...

class Shifted(Uncentred):
    def __init__(self, previous: Stage, at: int, first: Any, shift: Array, effects: int, levels: int) -> None: ...

class Ceiling(Stage):
    def __init__(self, previous: Stage, at: int, ceiling: float) -> None: ...

class Parameter(Stage):
    def __init__(self, previous: Stage, at: int, origin: float, unit: float) -> None: ...

class Dispersion(Stage):
    def __init__(self, previous: Stage, source: int, at: int, lower: float, power: float) -> None: ...

class Covariance(Stage):
    def __init__(
        self, previous: Stage, source: int, at: int, component: int, first: Any, lower: Array, powers: Array
    ) -> None: ...

class Cutpoints(Stage):
    def __init__(self, previous: Stage, source: int, at: int, upper: Array, anchor: int) -> None: ...
