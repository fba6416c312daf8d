from typing import Any

from fastprox._native.density import Density
from fastprox._validation.checks import Array

class GuidedRows(Density):
    def __init__(
        self,
        exact: Density,
        is_logistic: bool,
        weights: Array,
        labels: Array,
        reference: Array,
        offset: Array,
        dense: int,
        index: Any,
        values: Array,
    ) -> None: ...
