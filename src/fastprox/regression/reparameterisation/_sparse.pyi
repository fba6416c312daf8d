from typing import Any

from numpy.typing import NDArray

def add_rows(
    index: NDArray,
    values: NDArray,
    columns: NDArray,
    weight: NDArray,
    k: int,
    mixed: NDArray,
    entries: NDArray,
    starts: NDArray | None,
    places: NDArray | None,
) -> None: ...
def solve(
    matrix: Any, order: NDArray, band: NDArray, rhs: NDArray, ridge: float, most_work: float
) -> NDArray | None: ...
