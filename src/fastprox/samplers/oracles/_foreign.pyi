from fastprox._engine.kernel import Oracle
from fastprox.targets._foreign import Foreign

class ForeignOracle(Oracle):
    def __init__(self, source: Foreign, step_size: float) -> None: ...
