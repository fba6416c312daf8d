from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastprox._engine.kernel import Kernel
from fastprox._engine.recorder import Recorder

class Job:
    rows: int
    def __init__(
        self,
        kernel: Kernel,
        recorder: Recorder | None,
        before: Sequence[Any],
        after: Sequence[Any],
        *,
        coupled: bool,
        first_step: int,
        steps: int,
        first_record: int,
        every: int,
        seen: int,
        batch: int,
        batches: NDArray[np.float64] | None,
    ) -> None: ...
    def run(self, threads: int, width: int) -> NDArray[np.int64]: ...
