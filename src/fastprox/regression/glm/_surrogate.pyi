import numpy as np
from numpy.typing import NDArray

from fastprox._form._link import Link
from fastprox._native.density import Density

_Singles = NDArray[np.float32]

class Guided(Density):
    def __init__(
        self,
        density: Density,
        link: Link,
        family: str | None,
        weights: NDArray[np.float64],
        labels: NDArray[np.float64],
        X: _Singles,
        offset: NDArray[np.float64] | None,
        levels: _Singles,
        precision: _Singles,
        slope: _Singles,
    ) -> None: ...
