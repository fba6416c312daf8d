from fastprox._native.density import Density

class Logistic(Density):
    def __init__(self, dim: int) -> None: ...

class Repeated(Density):
    def __init__(self, marginal: Density, dim: int) -> None: ...
