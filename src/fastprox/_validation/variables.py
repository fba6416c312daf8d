"""How a target's coordinates group into named variables."""

from typing import NamedTuple


class Variable(NamedTuple):
    """One coordinate, at `start`; or with a `dimension`, one for each of its `labels`, `stride` apart.

    Varying effects are marked `is_effect`. They follow the population's quantities, which a summary leads with.
    """

    name: str
    start: int
    dimension: str | None = None
    labels: tuple[str, ...] = ()
    stride: int = 1
    is_effect: bool = False

    @property
    def names(self) -> list[str]:
        return [self.name] if self.dimension is None else [f"{self.name}[{label}]" for label in self.labels]

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.stride * (len(self.labels) or 1) - self.stride + 1, self.stride)
