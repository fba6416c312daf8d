from collections.abc import Callable

from fastprox._engine.kernel import Oracle
from fastprox._validation.checks import Array

class PythonOracle(Oracle):
    def __init__(self, function: Callable[[Array, list[int]], Array], dim: int) -> None: ...
