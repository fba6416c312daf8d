"""The work that a result took."""

from dataclasses import dataclass
from typing import Self

from fastprox._engine.chains import ACCEPTED, DIVERGENCES, TESTED, Chains


@dataclass(frozen=True)
class Stats:
    """Totals over all chains.

    Attributes
    ----------
    values, gradients : int
        Evaluations of V and of its gradient. The direct oracle of a product counts each coordinate's own,
        here and in `trials`. Warm-up counts all its chains, kept or not, but not its searches for a mode or its probes.
    trials : int
        Proposals tested; one per chain and step where there is no test.
    acceptance : float
        The share of trials accepted, or their mean acceptance probability.
    invalid : int
        Proposals rejected because V or its gradient was NaN.
    seconds : float
    warmup : Stats or None
        The same for the warm-up of `sample`, which the other fields leave out.
    divergences : int
        Proposals rejected because their error in energy was over 1,000, or not finite. On a log-concave
        target they only waste time. On any other they mark a region that the chains cannot enter.
    """

    values: int
    gradients: int
    trials: int
    acceptance: float
    invalid: int
    seconds: float
    warmup: "Stats | None" = None
    divergences: int = 0

    @classmethod
    def of(cls, chains: Chains, seconds: float = 0, warmup: "Stats | None" = None) -> Self:
        values, gradients, trials, accepted, invalid = chains.counts.tolist()
        if tested := int(chains.tally[:, TESTED].sum()):
            trials = tested
            accepted = float(chains.tally[:, ACCEPTED].sum())
        if not trials:
            trials = accepted = len(chains) * chains.step
        acceptance = accepted / trials if trials else 1.0
        divergences = int(chains.tally[:, DIVERGENCES].sum())
        return cls(values, gradients, trials, acceptance, invalid, seconds, warmup, divergences)

    def plus(self, other: "Stats") -> Self:
        trials = self.trials + other.trials
        accepted = self.acceptance * self.trials + other.acceptance * other.trials
        return type(self)(
            self.values + other.values,
            self.gradients + other.gradients,
            trials,
            accepted / trials if trials else 1.0,
            self.invalid + other.invalid,
            self.seconds + other.seconds,
            divergences=self.divergences + other.divergences,
        )
