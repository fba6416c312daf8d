from typing import Any

from fastprox._native.density import Density
from fastprox._native.linear import Linear
from fastprox.targets._remainder import Remainder

class TaylorRemainder(Remainder):
    def __init__(self, expansion: Any, exact: Density, whiten: Linear) -> None: ...
