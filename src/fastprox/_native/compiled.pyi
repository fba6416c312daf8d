LANES: int

class Compiled:
    dim: int
    scratch: int
    cost: float
    needs_python: bool
