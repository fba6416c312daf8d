from fastprox._engine.kernel import Oracle
from fastprox._native.density import Terms
from fastprox._validation.checks import Array
from fastprox.samplers.oracles._rejection import Rejection

class Coordinatewise(Oracle):
    def __init__(
        self, marginal: Rejection, loc: Array, scale: Array, terms: Terms | None, standard: Terms | None
    ) -> None: ...
