"""What `distances`, `mixing` and `cutoff` return."""

from __future__ import annotations

import math
import textwrap
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from fastprox._diagnostics._table import as_text
from fastprox._mixing.plot import plot_cutoff, plot_mixing
from fastprox._validation.levels import level, window_level
from fastprox.theory._crossing import first_time
from fastprox.theory.bracket import Bracket

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from fastprox._mixing.problem import Problem
    from fastprox.samplers import Sampler
    from fastprox.theory._laws import Laws


@dataclass(frozen=True, eq=False)
class Distances:
    """Distances from the law of a process to its target.

    Attributes
    ----------
    times : ndarray
        Steps, or continuous time for `Langevin`. The other arrays have the same shape.
    tv, kl, wasserstein, chi2 : ndarray
        Total variation, KL(law | target), the 2-Wasserstein distance and chi2(law | target). On a
        grid, `chi2` is NaN where it is decided in tails too thin to resolve.
    poincare : ndarray
        The Poincare constant of the law itself. On a grid it is that of the law without its far tails,
        which reads up to a few percent low where those are exponential.
    sampler : Sampler
        With the step size and oracle really used.
    """

    times: np.ndarray
    tv: np.ndarray
    kl: np.ndarray
    wasserstein: np.ndarray
    chi2: np.ndarray
    poincare: np.ndarray
    sampler: Sampler


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mixing:
    """The total-variation distance of a chain from its target over time, exactly or as a band.

    Attributes
    ----------
    times : ndarray, shape (time,)
        Steps, or continuous time for `Langevin`.
    lower, upper : ndarray, shape (time,)
        The ends of the band, which holds at all times at once. They are equal when exact.
    method : {"exact", "coupling"}
    against : {"target", "limit"}
        What the distance is measured to.
    certified : bool
        Whether `confidence` holds at this sample size. If not, the ends are estimates.
    confidence : float
        1 when exact.
    bias : float or None
        The distance from the chain's stationary law to the target, where it is known.
    sampler : Sampler
        With the step size and oracle really used.
    notes : tuple of str
        What the result rests on, and how to improve it.
    """

    times: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    method: str
    against: str
    certified: bool
    confidence: float
    bias: float | None
    sampler: Sampler
    notes: tuple[str, ...]
    _problem: Problem
    _laws: Laws | None = None
    _crossings: dict[float, float] = field(default_factory=dict)

    def mixing_time(self, eps: float = 0.25) -> Bracket:
        """The first time at which the distance is at most `eps`.

        Parameters
        ----------
        eps : float, default 0.25
            In (0, 1).

        Returns
        -------
        Bracket
            An exact result has equal ends, and is not limited to `times`. ``high`` is ``inf`` if the
            band never falls to `eps`; both ends are ``inf`` if the chain never gets that close.

        Warns
        -----
        UserWarning
            If LMC passes within `eps` of the target and then settles further away.
        """
        eps = level("eps", eps)
        if remark := self._passing_remark(eps):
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
        end, opening = self._crossing(eps), self._crossing(1 - eps)
        if end.low == math.inf:
            return end
        return Bracket(max(0, end.low - opening.high), end.high - opening.low)

    def summary(self, eps: float = 0.25) -> str:
        """The mixing time and window at level `eps`, the theory's bounds, and what they all rest on."""
        eps = level("eps", eps)
        unit = "time" if self._problem.continuous else "steps"
        rows = [[f"in {unit}, at eps = {eps:g}", self._quality], ["mixing time", str(self._crossing(eps))]]
        if eps < 0.5:
            rows.append(["window", str(self.window(eps))])
        notes = [*self.notes, self._passing_remark(eps)]
        if self._laws is None and self._problem.monotone and eps < self.upper[-1] < 1:
            notes.append(
                f"The upper end only fell to {self.upper[-1]:.2g}; a smaller eps needs more chains= or steps=."
            )
        if self.bias:
            notes.append(f"The chain is biased: its own limit is at distance {self.bias:.4g} from the target.")
        if isinstance(known := self._problem.guarantees, str):
            notes.append(f"No theoretical bound is shown: {known}.")
        else:
            bounds = [known.mixing_time(eps), *([self._window_bound(eps)] if eps < 0.5 else [])]
            for row, cell in zip(rows, ["theory", *map(_at_most, bounds)], strict=True):
                row.append(cell)
            notes.append(
                f"The theory column has fastprox's constants, from Poincare constant {known.poincare} and "
                f"starting Wasserstein distance at most {known.wasserstein:.4g}. The cutoff ratio, which "
                f"diverges along a family that meets the product condition, is {self._cutoff_ratio(eps)}."
            )
        return _report(f"Total variation to {self._goal}: {self.sampler}", rows, notes)

    def plot(self, eps: float = 0.25, *, ax: Axes | None = None) -> Figure:
        """Plot the curve or its band, with the mixing time and window at level `eps`, on `ax` if given."""
        eps = level("eps", eps)
        return plot_mixing(
            self.times,
            self.lower,
            self.upper,
            eps=eps,
            mixing_time=self._crossing(eps),
            window_start=self._crossing(max(eps, 1 - eps)),
            band_label=self._quality,
            time_label="time" if self._problem.continuous else "steps",
            distance_label=f"total variation to {self._goal}",
            ax=ax,
        )

    def __repr__(self) -> str:
        return f"<Mixing to {self._goal}, {self._quality}: mixing_time(0.25) = {self._crossing(0.25)}>"

    @property
    def _goal(self) -> str:
        return "the target" if self.against == "target" else "the chain's own limit"

    @property
    def _quality(self) -> str:
        if self.method == "exact":
            return "exact"
        return f"{100 * self.confidence:g}% confidence" if self.certified else "estimate, not certified"

    def _crossing(self, eps: float) -> Bracket:
        if self._laws is not None:
            if eps not in self._crossings:
                self._crossings[eps] = first_time(self._laws, eps, to_limit=self.against == "limit")
            return Bracket(self._crossings[eps], self._crossings[eps])
        too_far = self.lower > eps
        if not self._problem.monotone:
            # A distance that may rise again is known to exceed eps only at the steps that were examined.
            too_far = np.logical_and.accumulate(too_far & (self.times == np.arange(len(self.times))))
        early, late = self.times[too_far].tolist(), self.times[self.upper <= eps].tolist()
        low = early[-1] + (0 if self._problem.continuous else 1) if early else 0
        return Bracket(low, late[0] if late else math.inf)

    def _passing_remark(self, eps: float) -> str:
        if self.against == "target" and self.bias and self.bias > eps and self._crossing(eps).high < math.inf:
            return (
                f"LMC only passes within {eps:g} of the target, and settles at distance {self.bias:.3g}; "
                "take a smaller step_size."
            )
        return ""

    def _window_bound(self, eps: float) -> float:
        if isinstance(self._problem.guarantees, str):
            return math.inf
        return self._problem.guarantees.window(eps, self._crossing(1 - eps).high if self.certified else math.inf)

    def _cutoff_ratio(self, eps: float) -> Bracket:
        if isinstance(self._problem.guarantees, str):
            return Bracket(0, math.inf)
        return self._problem.guarantees.cutoff_ratio(self._crossing(eps))


@dataclass(frozen=True, eq=False, repr=False)
class Cutoff:
    """Mixing times and windows along a family of problems. Each tuple has one entry per size.

    Attributes
    ----------
    sizes : tuple
    eps : float
    curves : tuple of Mixing
    """

    sizes: tuple[float, ...]
    eps: float
    curves: tuple[Mixing, ...]

    @property
    def mixing_times(self) -> tuple[Bracket, ...]:
        """The mixing times at level `eps`."""
        return tuple(curve._crossing(self.eps) for curve in self.curves)

    @property
    def windows(self) -> tuple[Bracket, ...]:
        """The times taken to fall from ``1 - eps`` to `eps`."""
        return tuple(curve.window(self.eps) for curve in self.curves)

    @property
    def ratios(self) -> tuple[Bracket, ...]:
        """Window over mixing time, which tends to zero under cutoff."""
        ratios = []
        for curve, end in zip(self.curves, self.mixing_times, strict=True):
            opening = curve._crossing(1 - self.eps)
            low = 1 - opening.high / end.low if opening.high < end.low < math.inf else 0.0
            ratios.append(Bracket(low, 1 - opening.low / end.high if 0 < end.high < math.inf else 1.0))
        return tuple(ratios)

    @property
    def product_ratios(self) -> tuple[Bracket, ...]:
        """`fastprox.theory.cutoff_ratio`, whose divergence implies cutoff; 0 to ``inf`` where it does not apply."""
        return tuple(curve._cutoff_ratio(self.eps) for curve in self.curves)

    @property
    def window_bounds(self) -> tuple[float, ...]:
        """The sharp form of `fastprox.theory.window_bound`; ``inf`` where it does not apply."""
        return tuple(curve._window_bound(self.eps) for curve in self.curves)

    def summary(self) -> str:
        """A table with one row per size."""
        rows = [["size", "mixing time", "window", "window/time", "product ratio", "window bound", "basis"]]
        columns = (self.mixing_times, self.windows, self.ratios, self.product_ratios)
        for size, *brackets, bound, curve in zip(self.sizes, *columns, self.window_bounds, self.curves, strict=True):
            rows.append([f"{size:,}", *map(str, brackets), _at_most(bound), curve._quality])
        note = (
            "Under cutoff, window/time tends to 0. It is enough that the product ratio tends to infinity. "
            "A finite table can suggest either limit, and proves neither."
        )
        return _report(f"Mixing to {self.curves[0]._goal} at eps = {self.eps:g}", rows, [note])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Plot the curves on time rescaled by each one's mixing time, on `ax` if given."""
        curves, labels = [], []
        for size, curve, (low, high) in zip(self.sizes, self.curves, self.mixing_times, strict=True):
            drawn = 0 < high < math.inf
            curves.append((curve.times / ((low + high) / 2 if drawn else math.nan), curve.lower, curve.upper))
            labels.append(f"{size:,}" if drawn else f"{size:,} (not drawn: mixing time {Bracket(low, high)})")
        return plot_cutoff(curves, labels, ax=ax)

    def __repr__(self) -> str:
        return f"<Cutoff at eps = {self.eps:g}, sizes {', '.join(map(str, self.sizes))}>"


def _at_most(bound: float) -> str:
    if bound == math.inf:
        return "none"
    # Rounded up, so that what is printed is still a bound.
    unit = min(1.0, 10.0 ** (math.floor(math.log10(bound)) - 3)) if bound else 1.0
    return f"<= {math.ceil(bound / unit - 1e-9) * unit:.10g}"


def _report(title: str, rows: list[list[str]], notes: list[str]) -> str:
    remarks = [textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in notes if note]
    return "\n".join([title, "", as_text(rows), "", *remarks])
