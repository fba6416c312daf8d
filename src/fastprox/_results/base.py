"""What a `Run` and a `Fit` both offer."""

from abc import ABC, abstractmethod
from functools import cached_property

from fastprox._storage.record import Path, Record
from fastprox._validation.checks import Array
from fastprox.samplers import Sampler


class Result(ABC):
    sampler: Sampler

    @property
    def biased(self) -> bool:
        return self.sampler.biased

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def variance(self) -> Array:
        return self._moments[1]

    def save(self, path: Path) -> None:
        """Write a file for `load` and `resume`. It holds no target, and no function of yours.

        Parameters
        ----------
        path : str or path-like
            Used as given. Whatever happens, it holds either its old contents or the whole result.
        """
        self._to_record().write(path)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._pooled()

    @abstractmethod
    def _pooled(self) -> tuple[Array, Array]:
        """The mean and the variance."""

    @abstractmethod
    def _to_record(self) -> Record: ...
