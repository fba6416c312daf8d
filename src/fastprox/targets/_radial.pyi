from fastprox._native.density import Density

class Power(Density):
    def __init__(self, dim: int, power: float, scale: float) -> None: ...
