import numpy as np
from numpy.typing import NDArray

from fastprox._form._link import Link
from fastprox._form._remainder import Remainder
from fastprox._native.density import Density
from fastprox._validation.checks import Array

class RoundingBound:
    def __init__(self, weight: Array, offset: Array | None, lengths: Array, precision: Array) -> None: ...
    def at(self, squared_length: float, terms: float) -> float: ...

class RoundedLogistic(Density):
    def __init__(
        self,
        exact: Density,
        bound: RoundingBound,
        precision: Array,
        slope: Array | None,
        constant: float,
        link: Link,
        X: NDArray[np.float32],
        offset: Array | None,
        a: Array,
        b: Array,
    ) -> None: ...

class RoundingError(Remainder):
    def __init__(self, rounded: RoundedLogistic) -> None: ...
