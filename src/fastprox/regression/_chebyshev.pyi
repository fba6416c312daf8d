from numpy.typing import NDArray

def exp_of_series(
    coefficients: NDArray, lengths: NDArray, x: NDArray, y: NDArray, centres: NDArray, scales: NDArray, most: float
) -> NDArray: ...
