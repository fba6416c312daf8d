from typing import Any

from fastprox._native.compiled import Compiled
from fastprox._native.density import Density
from fastprox._native.linear import Linear

class Remainder(Compiled):
    def __init__(self, expansion: Any, exact: Density, whiten: Linear) -> None: ...
