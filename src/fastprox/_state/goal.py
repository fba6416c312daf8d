"""When `sample` may stop, and when it should give up. Both are decided by counts, never by the clock."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastprox._engine.chains import LONGEST
from fastprox._state.batches import Assessment
from fastprox._state.run_state import Collection

_RHAT = 1.01
_RHAT_TO_STOP = 1.007  # with room for the rank-based R-hat that users will compute
_DRIFT = 5.5  # standard errors
_KURTOSIS = 100  # a log-concave law's is at most 9
_BULKY, _MANY = 2**23, 2**17  # numbers and draws stored, from which thinning is considered
_PATIENCE = 100  # times the sampler's natural correlation time


@dataclass(frozen=True)
class Goal:
    """`ess` for every coordinate, and half of it for every centred square.

    With `draws` the length is fixed. `thins` says whether the library may raise `thin`.
    """

    ess: int
    draws: int | None
    thins: bool

    def could_be_met(self, kept: Collection) -> bool:
        return kept.batches.worth_a_look and kept.count * len(kept.chains) >= self._needed(kept)

    def _needed(self, kept: Collection) -> float:
        """A run that chooses its own length goes two standard errors further, so that `ess` is really there."""
        return self.ess * (1 if self.draws else 1 + 2 * kept.batches.error)

    def shortfall(self, kept: Collection, found: Assessment, names: Sequence[str]) -> str | None:
        """What keeps the draws from being trusted, if anything."""
        tally, steps = kept.chains.tally, kept.chains.step
        if not (found.rhat < (_RHAT if self.draws else _RHAT_TO_STOP)).all():
            worst = np.nan_to_num(found.rhat, nan=np.inf, posinf=np.inf).max(axis=0)
            return f"the chains disagree: R-hat is {worst.max():.3f} for {names[int(worst.argmax())]!r}"
        if found.drift.max() > _DRIFT:
            return f"the chains are still drifting together in {names[int(found.drift.max(axis=0).argmax())]!r}"
        if found.kurtosis.max() > _KURTOSIS:
            return f"{names[int(found.kurtosis.argmax())]!r} has tails too heavy for a log-concave law"
        if (longest := tally[:, LONGEST].max()) > max(30, steps / 20):
            return f"a chain was stuck for {longest:.0f} of its {steps} steps"
        sizes = np.minimum(found.ess[0], 2 * found.ess[1])
        sizes *= kept.count / kept.finished_batches().draws
        if not sizes.min() >= self._needed(kept):
            name = names[int(sizes.argmin())]
            return f"{name!r} has about {sizes.min():.0f} effective draws, against ess={self.ess}"
        return None

    def should_thin(self, kept: Collection) -> bool:
        """Halving costs under a tenth of the ESS once draws are this correlated."""
        draws = kept.count * len(kept.chains)
        bulky = draws * len(kept.centre) >= _BULKY
        if kept.store is None or not self.thins or not (bulky or draws >= _MANY):
            return False
        return bool(draws / kept.batches.assess().ess[0].min() > (4 if bulky else 8))

    def is_hopeless(self, kept: Collection, found: Assessment, natural: int, nested: bool) -> bool:
        """`natural` is the number of steps per effective draw that the sampler should need."""
        steps, chains = kept.chains.step, len(kept.chains)
        if steps < 2 * _PATIENCE * natural:
            return False
        # (R-hat - 1) times the length estimates the correlation time, even if that exceeds a batch.
        slow = not ((found.rhat - 1) * steps * (max(1, chains / 32) if nested else 1) < _PATIENCE * natural).all()
        endless = steps > _PATIENCE * max(natural, kept.thin) * max(1000, 4 * self.ess / chains)
        return slow or endless or bool(found.kurtosis.max() > _KURTOSIS)
