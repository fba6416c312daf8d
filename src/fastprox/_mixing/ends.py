"""What `distances` returns."""

from dataclasses import dataclass, field

import numpy as np

from fastprox._mixing.curve import report
from fastprox.samplers import Sampler
from fastprox.theory._laws import Measures
from fastprox.theory.bracket import as_text


@dataclass(frozen=True, eq=False)
class Ends:
    """The `lower` or the `upper` ends of a `Distances`, which describes them."""

    times: np.ndarray
    tv: np.ndarray
    kl: np.ndarray
    wasserstein: np.ndarray
    chi2: np.ndarray
    poincare: np.ndarray
    certified: dict[str, bool]


@dataclass(frozen=True, eq=False)
class Distances:
    """Distances from the law of a process to its target: exact, or estimates between two ends.

    Attributes
    ----------
    times : ndarray
        Steps, or continuous time for `Langevin`. The other arrays have the same shape.
    tv, kl, wasserstein, chi2 : ndarray
        Total variation, KL(law | target), the 2-Wasserstein distance and chi2(law | target). On a
        grid, `chi2` is NaN where it is decided in tails too thin to resolve. By simulation it is only
        exp(2 KL) - 1, its value for a shifted Gaussian.
    poincare : ndarray
        The Poincare constant of the law itself. On a grid it is that of the law without its far tails,
        which reads up to a few percent low where those are exponential.
    lower, upper
        Each has the six arrays above, for one end, and a dict `certified` that says for which distances that end is
        proved. The others are estimates too. An end that cannot be had is 0 below, and 1 or ``inf`` above.
    sampler : Sampler
        With the step size and oracle really used.
    method : {"exact", "coupling"}
    certified : bool
        Whether every end is, which takes the exact method.
    confidence : float
        The probability that all the certified ends hold, at all the times. It is 1 when exact.
    notes : tuple of str
        What the result rests on, and how to improve it.
    """

    times: np.ndarray
    tv: np.ndarray
    kl: np.ndarray
    wasserstein: np.ndarray
    chi2: np.ndarray
    poincare: np.ndarray
    sampler: Sampler
    method: str = "exact"
    confidence: float = 1.0
    notes: tuple[str, ...] = field(default=(), repr=False)
    _ends: tuple[Ends, Ends] | None = field(default=None, repr=False)  # None if the distances are exact

    @property
    def lower(self) -> Ends:
        return self._exact_ends if self._ends is None else self._ends[0]

    @property
    def upper(self) -> Ends:
        return self._exact_ends if self._ends is None else self._ends[1]

    @property
    def certified(self) -> bool:
        return all(self.lower.certified.values()) and all(self.upper.certified.values())

    def summary(self) -> str:
        """A row for each time, with the three distances and their ends, and what those rest on."""
        columns = [["time", *map(as_text, self.times.flat)]]
        for name, heading in (("tv", "TV"), ("kl", "KL"), ("wasserstein", "Wasserstein")):
            columns.append([heading, *(as_text(value, 3) for value in getattr(self, name).flat)])
            if self._ends is not None:
                low, high = (_as_texts(end, name) for end in self._ends)
                columns.append(["between", *(f"[{a}, {b}]" for a, b in zip(low, high, strict=True))])
        title = "Exact distances" if self._ends is None else "Estimated distances"
        key = f"An end after ~ is not certified. The others hold together with {100 * self.confidence:g}% confidence."
        notes = [] if self._ends is None else [key, *self.notes]
        return report(f"{title} to the target: {self.sampler}", zip(*columns, strict=True), notes)

    @property
    def _exact_ends(self) -> Ends:
        arrays = {name: getattr(self, name) for name in Measures._fields}
        return Ends(self.times, **arrays, certified=dict.fromkeys(arrays, True))


def _as_texts(end: Ends, name: str) -> list[str]:
    mark = "" if end.certified[name] else "~"
    return [mark + as_text(value, 3) for value in getattr(end, name).flat]
