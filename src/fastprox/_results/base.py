"""What a `Run` and a `Fit` both offer."""

from dataclasses import dataclass
from functools import cached_property

from fastprox._numerics.tuning import Tuning
from fastprox._state.run_state import RunState
from fastprox._state.stats import Stats
from fastprox._storage.format import to_record
from fastprox._storage.record import Path
from fastprox._validation.checks import Array, frozen
from fastprox.samplers import Sampler


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A read-only view of the state that a run ended in."""

    _state: RunState

    @property
    def draws(self) -> Array | None:
        """(chain, draw, dim), in the target's own coordinates; None if none were stored."""
        store = self._state.trimmed().store
        return None if store is None else frozen(store)

    @property
    def mean(self) -> Array:
        """Of the draws, stored or not; of a run's `positions` if it has none."""
        return frozen(self._moments[0])

    @property
    def variance(self) -> Array:
        """Each coordinate's variance, over the same points as `mean`."""
        return frozen(self._moments[1])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self._state.moments()

    @property
    def sampler(self) -> Sampler:
        """With the settings that were used, in the units of `tuning`."""
        return self._state.sampler

    @property
    def biased(self) -> bool:
        """Whether the sampler's stationary law differs from the target."""
        return self.sampler.biased

    @property
    def tuning(self) -> Tuning | None:
        """The preconditioner and step size, which `sample`, `evolve` and `mixing` all take. A fit always has one."""
        return self._state.tuning

    @property
    def stats(self) -> Stats:
        """Counts of the work done, the acceptance rate and the divergences."""
        return Stats.of(self._state.chains, self._state.seconds, self._state.warmup)

    def save(self, path: Path) -> None:
        """Write a file for `load` and `resume`. It holds no rows of data, and no function of yours.

        Whatever happens, `path` holds either its old contents or the whole result.
        """
        to_record(self._state).write(path)
