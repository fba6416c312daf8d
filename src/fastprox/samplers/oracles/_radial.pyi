from fastprox._engine.kernel import Oracle

class RadialOracle(Oracle):
    def __init__(self, dim: int, power: float, scale: float, step_size: float) -> None: ...
