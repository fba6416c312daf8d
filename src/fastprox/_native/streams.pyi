import numpy as np
from numpy.typing import ArrayLike, NDArray

def seed_streams(key: ArrayLike, chains: int) -> NDArray[np.uint64]: ...
