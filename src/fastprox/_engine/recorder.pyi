from fastprox._native.compiled import Compiled
from fastprox._native.readout import Readout
from fastprox._validation.checks import Array

class Recorder(Compiled):
    def __init__(self, readout: Readout, draws: Array | None, trace: Array | None, centre: Array | None) -> None: ...
