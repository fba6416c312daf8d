"""What `mixing` returns."""

import math
import textwrap
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from fastprox._diagnostics._table import as_text as table_text
from fastprox._mixing.guarantees import Guarantees, WindowBound
from fastprox._mixing.plot import Band, plot_mixing
from fastprox._mixing.saving import SAVED_LEVELS, can_save, put_curve
from fastprox._storage.record import Path, Record
from fastprox._validation.checks import frozen, level, window_level
from fastprox.samplers import Sampler
from fastprox.theory._crossing import first_time, interpolated_time
from fastprox.theory._laws import ExactLaws, OutOfReach
from fastprox.theory.bracket import Bracket, as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TILDE = "A figure after ~ is an estimate, and so are both ends of a bracket after ~."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mixing:
    """The total-variation distance of a chain from its target over time, exactly or as a band.

    Attributes
    ----------
    times : ndarray, shape (time,)
        Steps, or continuous time for `Langevin`.
    lower, upper : ndarray, shape (time,)
        The ends of the band, which if `certified` holds at all times at once. They are equal when exact.
    estimate : ndarray, shape (time,)
        A best guess inside the band. It is no bound, and errs low if its statistic misses a difference.
    method : {"exact", "coupling", "draws"}
        "coupling" is everything that `mixing` simulates, and "draws" is `mixing_from_draws`.
    against : {"target", "limit"}
        What the distance is measured to.
    certified : bool
        Whether `confidence` is proved to hold at this sample size. If not, the ends are estimates too.
    confidence : float
        1 when exact.
    bias : float or None
        The distance from the chain's stationary law to the target, where it is known.
    poincare : Bracket or None
        The Poincare constant of the stationary law in the chain's coordinates, where the theory applies.
        If the bounds on it are far apart, it has an estimate.
    sampler : Sampler or None
        With the step size and oracle really used. None for another library's draws.
    notes : tuple of str
        What the result rests on, and how to improve it.
    """

    times: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    estimate: np.ndarray
    method: str
    against: str
    certified: bool
    confidence: float
    bias: float | None
    sampler: Sampler | None
    notes: tuple[str, ...]
    _continuous: bool
    _monotone: bool  # the distance is known never to increase
    _guarantees: Guarantees | str  # or the reason why there are none
    _laws: ExactLaws | None = None
    _exact_times: dict[float, float] = field(default_factory=dict)  # mixing times found so far, by level

    def __post_init__(self) -> None:
        for array in (self.times, self.lower, self.upper, self.estimate):
            frozen(array)

    @property
    def poincare(self) -> Bracket | None:
        return None if isinstance(self._guarantees, str) else self._guarantees.poincare

    def mixing_time(self, eps: float = 0.25) -> Bracket:
        """The first time at which the distance is at most `eps`.

        Parameters
        ----------
        eps : float, default 0.25
            In (0, 1).

        Returns
        -------
        Bracket
            An exact result has equal ends, and is not limited to `times`. ``high`` is ``inf`` if the band
            never falls to `eps`, and so is ``estimate`` if the estimated curve never does. Both ends are
            ``inf`` if the chain never gets that close.

        Warns
        -----
        UserWarning
            If LMC passes within `eps` of the target and then settles further away.
        """
        eps = level("eps", eps)
        if remark := self._note_on_bias(eps):
            warnings.warn(remark, stacklevel=2)
        return self._crossing(eps)

    def window(self, eps: float = 0.25) -> Bracket:
        """The time that the distance takes to fall from ``1 - eps`` to `eps`.

        Parameters
        ----------
        eps : float, default 0.25
            In (0, 1/2).

        Returns
        -------
        Bracket
        """
        eps = window_level(eps)
        end = self._crossing(eps)
        opening = self._crossing(1 - eps)
        if end.low == math.inf:
            return end
        assert end.estimate is not None and opening.estimate is not None
        estimate = math.inf if end.estimate == math.inf else end.estimate - opening.estimate
        return Bracket(max(0, end.low - opening.high), end.high - opening.low, estimate, certified=self.certified)

    def summary(self, eps: float = 0.25) -> str:
        """The mixing time and window at level `eps`, the theory's bounds, and what they all rest on."""
        eps = level("eps", eps)
        names = ["mixing time", "window"] if eps < 0.5 else ["mixing time"]
        brackets = [self._crossing(eps), *([self.window(eps)] if eps < 0.5 else [])]
        columns = [[f"in {self._unit}, at eps = {eps:g}", *names], [self._quality, *(found.ends for found in brackets)]]
        if self.method != "exact":
            columns.append(["estimate", *map(_estimate_of, brackets)])
        notes = [*self.notes, self._note_on_bias(eps)]
        if self.method == "coupling" and self._monotone and eps < self.upper[-1] < 1:
            notes.append(
                f"The upper end only fell to {self.upper[-1]:.2g}; a smaller eps needs more chains= or steps=."
            )
        if self.bias:
            notes.append(f"The chain is biased: its own limit is at distance {self.bias:.4g} from the target.")
        if not self.certified:
            notes.append(TILDE)
        theory_columns, theory_notes = self._theory(eps)
        rows = zip(*columns, *theory_columns, strict=True)
        subject = "" if self.sampler is None else f": {self.sampler}"
        return report(f"Total variation to {self._goal}{subject}", rows, [*notes, *theory_notes])

    def plot(self, eps: float = 0.25, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the curve, or its estimate and band, with the mixing time and window at level `eps`.

        It is drawn on `ax` if that is given.
        """
        eps = level("eps", eps)
        window = self.window(eps) if eps < 0.5 else None
        return plot_mixing(self._band, eps, self._crossing(eps), window, self._unit, ax)

    def save(self, path: Path) -> None:
        """Write it to a file that `fastprox.load` reads. The file holds neither the target nor any code.

        An exact curve on a product has no closed form to save. Once loaded, it knows its mixing times at the
        usual levels and at any that were asked for, and brackets the others between two of its `times`.
        """
        record = Record.new("mixing")
        self._put(record, "curve")
        record.write(path)

    def __repr__(self) -> str:
        return f"<Mixing to {self._goal}, {self._quality}: mixing_time(0.25) = {self._crossing(0.25)}>"

    @property
    def _goal(self) -> str:
        return "the target" if self.against == "target" else "the chain's own limit"

    @property
    def _unit(self) -> str:
        return "time" if self._continuous else "steps"

    @property
    def _quality(self) -> str:
        if self.method == "exact":
            return "exact"
        return f"{100 * self.confidence:g}% confidence" if self.certified else "not certified"

    @property
    def _band(self) -> Band:
        return Band(self.times, self.lower, self.estimate, self.upper, self._quality, self._goal, self.certified)

    def _put(self, record: Record, group: str, *levels: float) -> None:
        if self._laws is not None and not can_save(self._laws):
            for eps in (*SAVED_LEVELS, *levels):
                with suppress(OutOfReach):
                    self._crossing(eps)
        put_curve(record, group, vars(self))

    def _crossing(self, eps: float) -> Bracket:
        if self._laws is not None and eps not in self._exact_times:
            self._exact_times[eps] = first_time(self._laws, eps, to_limit=self.against == "limit")
        if eps in self._exact_times:
            return Bracket(self._exact_times[eps], self._exact_times[eps])
        too_far = self.lower > eps
        if not self._monotone:
            # A distance that may rise again is known to exceed eps only at the steps that were examined.
            too_far = np.logical_and.accumulate(too_far & (self.times == np.arange(len(self.times))))
        early = self.times[too_far].tolist()
        late = self.times[self.upper <= eps].tolist()
        low = early[-1] + (0 if self._continuous else 1) if early else 0
        estimate = interpolated_time(self.times, self.estimate, eps)
        whole = estimate if self._continuous or estimate == math.inf else math.ceil(estimate)
        return Bracket(low, late[0] if late else math.inf, whole, certified=self.certified)

    def _note_on_bias(self, eps: float) -> str:
        if self._monotone or self.sampler is None or self._crossing(eps).high == math.inf:
            return ""
        final = self.lower[-1] if self.bias is None else self.bias
        if final <= eps:
            return ""
        hedge = "at least" if self.certified else "about"
        distance = f"{hedge} {final:.3g}" if self.bias is None else f"{final:.3g}"
        return (
            f"LMC only passes within {eps:g} of the target, and settles at distance {distance}; "
            "take a smaller step_size."
        )

    def _theory(self, eps: float) -> tuple[list[list[str]], list[str]]:
        """The columns and the notes that the theory adds to a summary."""
        known = self._guarantees
        if isinstance(known, str):
            return [], [f"No theoretical bound is shown: {known}."]
        column = ["theory", theory_text(known.mixing_time(eps), not known.discretised)]
        subject = "is for the diffusion, so for this chain it is an estimate. It " if known.discretised else ""
        notes = [
            f"The theory column {subject}has fastprox's constants, from Poincare constant {known.poincare.ends} and "
            f"starting Wasserstein distance at most {known.wasserstein.high:.4g}. The cutoff ratio, which diverges "
            f"along a family that meets the product condition, is {self._cutoff_ratio(eps)}."
        ]
        if eps < 0.5:
            window = self._theory_window(eps)
            column.append(theory_text(window.value, window.certified))
            notes.extend(window.remarks)
        guess = known.estimated
        if guess is None:
            return [column], notes
        opening = self._crossing(1 - eps).estimate or 0
        values = [guess.mixing_time(eps), *([guess.window(eps, Bracket(opening, opening)).value] if eps < 0.5 else [])]
        notes.append(
            f"The last column is no bound. It takes estimates from the reference draws: Poincare constant "
            f"{guess.poincare.high:.3g}, and starting distance {guess.wasserstein.high:.3g}."
        )
        return [column, ["theory, estimated", *(as_text(value, 3) for value in values)]], notes

    def _theory_window(self, eps: float) -> WindowBound:
        if isinstance(self._guarantees, str):
            return WindowBound.missing(self._guarantees)
        return self._guarantees.window(eps, self._crossing(1 - eps))

    def _cutoff_ratio(self, eps: float) -> Bracket:
        if isinstance(self._guarantees, str):
            return Bracket(0, math.inf)
        return self._guarantees.cutoff_ratio(self._crossing(eps))


def theory_text(value: float, certified: bool) -> str:
    if value == math.inf:
        return "none"
    if not certified:
        return f"~{as_text(value, 3)}"
    # The figure is rounded up, so that what is printed is still a bound.
    unit = min(1.0, 10.0 ** (math.floor(math.log10(value)) - 3)) if value else 1.0
    return f"<= {math.ceil(value / unit - 1e-9) * unit:.10g}"


def _estimate_of(bracket: Bracket) -> str:
    return "none" if bracket.estimate is None else as_text(bracket.estimate, 3)


def report(title: str, rows: Iterable[Iterable[str]], notes: list[str]) -> str:
    remarks = [textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in notes if note]
    return "\n".join([title, "", table_text(list(map(list, rows))), "", *remarks])
