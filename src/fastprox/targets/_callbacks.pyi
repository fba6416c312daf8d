from collections.abc import Callable
from typing import Any

from fastprox._native.density import Density
from fastprox._validation.checks import Array, Mask

BAD_POINT: float

def is_bad_point(values: Array) -> Mask: ...

class PythonDensity(Density):
    def __init__(self, function: Callable[[Array, bool, bool], Any], dim: int) -> None: ...

class CDensity(Density):
    def __init__(self, owner: object, function: int, user_data: int, dim: int) -> None: ...
