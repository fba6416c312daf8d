from typing import Any

from fastprox._native.density import Density
from fastprox._validation.checks import Array

def evaluate_points(density: Density, x: Array, value_wanted: bool, gradient_wanted: bool) -> tuple[Any, Any]: ...
