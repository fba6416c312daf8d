"""The draws that `sample` has kept so far, with all that it needs to go on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Recording
from fastprox._state.batches import Batches
from fastprox._state.moments import pool
from fastprox._validation import checks
from fastprox._validation.checks import Array


@dataclass(frozen=True, eq=False)
class Collection:
    """Draw k is the state after step (k + 1) `thin`. The unfinished batch is in `chains.moments`.

    `store` and `trace` have room for more draws than have been taken, and are None if none are kept.
    """

    chains: Chains
    centre: Array
    thin: int
    store: Array | None
    trace: Array | None
    batches: Batches

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.trimmed())

    @property
    def count(self) -> int:
        return self.chains.step // self.thin

    @property
    def draws(self) -> Array | None:
        return None if self.store is None else self.store[:, : self.count]

    @property
    def recording(self) -> Recording:
        return Recording(self.thin, 0, self.store, self.trace, self.centre)

    def trimmed(self) -> Self:
        """Without spare room, so that the next draw goes into a new array."""
        return replace(self, store=self.draws, trace=None if self.trace is None else self.trace[:, : self.count])

    def with_room(self, draws: int, spare: float = 1) -> Self:
        """Able to hold `draws` per chain; if it has to grow, `spare` times as many."""
        if self.store is None or self.trace is None or draws <= self.store.shape[1]:
            return self
        chains, _, dim = self.store.shape
        checks.fits_in_memory(
            f"{draws} draws of {chains} chains in {dim} dimensions",
            float(draws) * chains * (dim + 2),
            "lower ess, draws or chains, or pass keep='moments'",
        )
        # Room that is never written takes up to a huge page per chain, and the system may refuse to promise much.
        roomy = draws * chains * dim < (1e8 if chains <= 64 else 1e6)
        room = int(draws * (spare if roomy else min(spare, 1.25)))
        store, trace = np.empty((chains, room, dim)), np.empty((chains, room, 2))
        store[:, : self.count], trace[:, : self.count] = self.store[:, : self.count], self.trace[:, : self.count]
        return replace(self, store=store, trace=trace)

    def at(self, chains: Chains) -> Self:
        """After a job, which must not have run past the end of a batch."""
        if chains.moments is None or chains.seen < self.batches.size:
            return replace(self, chains=chains)
        return replace(self, chains=chains.without_moments(), batches=self.batches.plus(chains.moments))

    def merged(self) -> Self:
        return replace(self, batches=self.batches.merged())

    def halved(self) -> Self:
        """Every second draw, in half as many batches. The batches must be full."""
        assert self.store is not None and self.trace is not None
        store, trace = (np.array(array[:, 1 : self.count : 2]) for array in (self.store, self.trace))
        batches = Batches.of(store, self.batches.size, self.centre)
        return replace(self, thin=2 * self.thin, store=store, trace=trace, batches=batches)

    def finished_batches(self) -> Batches:
        """For a run shorter than one batch, the unfinished one."""
        if self.batches.done or self.chains.moments is None:
            return self.batches
        return Batches(self.chains.seen, (self.chains.moments,))

    def moments(self) -> tuple[Array, Array]:
        if not self.count:
            return np.full(len(self.centre), np.nan), np.full(len(self.centre), np.nan)
        mean, variance = self.finished_batches().moments()
        if self.chains.moments is None or not self.batches.done:
            return mean, variance
        means, squares = np.hsplit(self.chains.moments, 4)[:2]
        last_mean, last_variance = pool(means, squares, self.chains.seen)
        share, shift = self.chains.seen / self.count, last_mean - mean
        return mean + share * shift, (1 - share) * (variance + share * shift**2) + share * last_variance
