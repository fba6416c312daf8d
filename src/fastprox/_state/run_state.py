"""Everything about a run of `evolve` or `sample` at one moment. It is what is saved, and what results show."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastprox._engine.chains import TRACE, Chains
from fastprox._engine.engine import Recording
from fastprox._numerics.tuning import Tuning
from fastprox._state.batches import Batches, pool
from fastprox._state.source import Source
from fastprox._state.stats import Stats
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox._validation.memory import available_memory
from fastprox._validation.records import altered
from fastprox._validation.variables import Variable
from fastprox.samplers import Sampler

# A system may refuse to promise much memory, even if it is never written. So an array of over `_LARGE` numbers asks for
# spare room only up to one of `_SHARES` of the free memory, though always for `_LEAST_SPARE` so that copies are few.
_LARGE = 2**25
_SHARES = 4
_LEAST_SPARE = 1.25
UNFINISHED = "it was stopped early"  # the `shortfall` of a fit that is under way


@dataclass(frozen=True)
class Goal:
    """What was asked for: `steps` in a run of `evolve`; else `ess`, within a fixed number of `draws` if that is given.

    `thins` says whether the library may raise the steps per draw, and `restarts` how many more times it may answer
    a divergence by shortening the step and beginning the draws again. A fit of under `least_steps` has not converged.
    """

    steps: int | None = None
    ess: int = 0
    draws: int | None = None
    thins: bool = False
    restarts: int = 0
    least_steps: int = 0


@dataclass(frozen=True, eq=False)
class RunState:
    """Draw k is the chains' position after step (k + 1) `every`.

    Attributes
    ----------
    store, trace : (chain, room, column) arrays, or None
        The draws and their sample statistics, with room for more.
    positions : (chain, dim) array or None
        In a run of `evolve`, the chains in the user's coordinates.
    names : tuple of str
        Empty in a run of `evolve` whose target has the default names.
    batches, centre, variables, warmup
        For `sample` only. The unfinished batch is in `chains.moments`, and `centre` is a rough mean.
    shortfall : str or None
        Why a fit has not converged.
    fixed : tuple of int
        In a fit, the coordinates that are constant, and so are not judged.
    unvaried : tuple of int
        Those of them that nothing holds constant: deterministic variables that happened not to vary.
    log_concave : bool or None
        What was known of the target or found out about it.
    """

    sampler: Sampler
    tuning: Tuning | None
    chains: Chains
    goal: Goal
    source: Source
    every: int | None
    store: Array | None = None
    trace: Array | None = None
    positions: Array | None = None
    batches: Batches | None = None
    centre: Array | None = None
    names: tuple[str, ...] = ()
    variables: tuple[Variable, ...] | None = None
    warmup: Stats | None = None
    shortfall: str | None = None
    log_concave: bool | None = None
    seconds: float = 0.0
    fixed: tuple[int, ...] = ()
    unvaried: tuple[int, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.trimmed())

    @property
    def is_fit(self) -> bool:
        return self.batches is not None

    @property
    def thin(self) -> int:
        """Steps per draw, or one in a run that records none."""
        return self.every or 1

    @property
    def count(self) -> int:
        """Draws per chain."""
        return self.chains.step // self.every if self.every else 0

    @property
    def recording(self) -> Recording | None:
        batch = 0 if self.batches is None else self.batches.size
        return Recording(self.every, 0, self.store, self.trace, self.centre, batch) if self.every else None

    @property
    def is_finished(self) -> bool:
        return self.shortfall != UNFINISHED if self.is_fit else self.chains.step == self.goal.steps

    @property
    def own_dim(self) -> int:
        """The dimension of the form that the chains ran on. A low-rank tuning may confine them to fewer."""
        if self.tuning is not None and self.tuning.directions is not None:
            return len(self.tuning.directions)
        return self.chains.positions.shape[1]

    def towards(self, goal: Goal) -> Self:
        """With a goal that it may not have reached."""
        shortfall = UNFINISHED if self.is_fit and goal != self.goal else self.shortfall
        return altered(self, goal=goal, shortfall=shortfall)

    def restarted(self, chains: Chains) -> Self:
        """A fit whose draws begin again from these chains. The draws so far count as warm-up."""
        assert self.warmup is not None
        return altered(
            self,
            chains=chains.restarted(),
            goal=altered(self.goal, restarts=self.goal.restarts - 1),
            batches=Batches.first(len(chains)),
            warmup=self.warmup.plus(Stats.of(self.chains)),
        ).trimmed()

    def trimmed(self) -> Self:
        """Without spare room, so that the next draw goes into a new array."""
        store, trace = (None if array is None else array[:, : self.count] for array in (self.store, self.trace))
        return altered(self, store=store, trace=trace)

    def with_room(self, draws: int, spare: float = 1) -> Self:
        """Able to hold `draws` per chain; if it has to grow, up to `spare` times as many.

        Growing copies the draws, so a run of unknown length asks for plenty. Its arrays lie draw after draw in
        memory, so that their spare room is all at the end, on pages that cost nothing until they are written.
        """
        if self.store is None or draws <= self.store.shape[1]:
            return self
        chains, _, dim = self.store.shape
        check_room(chains, draws, dim, self.is_fit)
        room = int(draws * spare)
        if spare > 1 and chains * room * dim > _LARGE:
            affordable = available_memory() // (_SHARES * 8 * chains * (dim + len(TRACE)))
            room = min(room, max(affordable, int(_LEAST_SPARE * draws)))

        def grown(array: Array) -> Array:
            columns = array.shape[2]
            larger = (
                np.empty((room, chains, columns)).swapaxes(0, 1) if spare > 1 else np.empty((chains, room, columns))
            )
            larger[:, : self.count] = array[:, : self.count]
            return larger

        return altered(self, store=grown(self.store), trace=None if self.trace is None else grown(self.trace))

    def at(self, chains: Chains) -> Self:
        """After a job."""
        if self.batches is None or not chains.batches:
            return altered(self, chains=chains)
        return altered(self, chains=altered(chains, batches=()), batches=self.batches.plus(chains.batches))

    def finished_batches(self) -> Batches:
        """For a fit shorter than one batch, the unfinished one."""
        assert self.batches is not None
        if self.batches.done or self.chains.moments is None:
            return self.batches
        return Batches(self.chains.seen, (self.chains.moments,))

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of the draws, stored or not. Without draws, those of any `positions`."""
        if not self.count:
            points = np.full((1, len(self.names)), np.nan) if self.positions is None else self.positions
            return points.mean(axis=0), points.var(axis=0)
        if self.chains.moments is None:
            return self.finished_batches().moments()
        means, squares = np.hsplit(self.chains.moments, 4 if self.is_fit else 2)[:2]
        last_mean, last_variance = pool(means, squares, self.chains.seen)
        if self.chains.seen == self.count:
            return last_mean, last_variance
        mean, variance = self.finished_batches().moments()
        share = self.chains.seen / self.count
        shift = last_mean - mean
        return mean + share * shift, (1 - share) * (variance + share * shift**2) + share * last_variance


def check_room(chains: int, draws: int, dim: int, is_fit: bool, working: float = 0) -> None:
    cure = "lower ess, draws or chains" if is_fit else "raise every, lower steps or chains"
    doubles = working + float(chains) * draws * (dim + len(TRACE) * is_fit)
    what = f"{draws} draws of {chains} chains in {dim} dimensions"
    checks.fits_in_memory(what, doubles, f"{cure}, or pass keep='moments'")
