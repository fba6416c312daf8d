from fastprox._native.compiled import Compiled

class Kernel(Compiled):
    keeps_gradient: bool
    width: int

class Oracle(Compiled): ...
