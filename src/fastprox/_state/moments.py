"""Pool running moments."""

from fastprox._validation.checks import Array


def pool(means: Array, squares: Array, count: int) -> tuple[Array, Array]:
    """The mean and variance of all draws, from rows that each sum up `count` of them."""
    mean = means.mean(axis=0)
    return mean, squares.mean(axis=0) / count + ((means - mean) ** 2).mean(axis=0)
