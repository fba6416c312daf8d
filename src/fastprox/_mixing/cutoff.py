"""Mixing along a family of problems of growing size."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprox._inference.loop import wants_result
from fastprox._mixing.curve import TILDE, Mixing, report, theory_text
from fastprox._mixing.mixing import mixing
from fastprox._mixing.plot import goal_of, plot_cutoff, plot_windows
from fastprox._mixing.saving import get_curve
from fastprox._storage.record import Path, Record, require
from fastprox._validation import checks
from fastprox._validation.checks import Seed, window_level
from fastprox.samplers import Sampler
from fastprox.targets import Target
from fastprox.theory.bracket import Bracket, as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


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
            high = 1 - opening.low / end.high if 0 < end.high < math.inf else 1.0
            estimate = None
            if opening.estimate is not None and end.estimate and end.estimate < math.inf:
                estimate = 1 - opening.estimate / end.estimate
            ratios.append(Bracket(low, high, estimate, certified=curve.certified))
        return tuple(ratios)

    @property
    def product_ratios(self) -> tuple[Bracket, ...]:
        """`fastprox.theory.cutoff_ratio`, whose divergence implies cutoff; 0 to ``inf`` where it does not apply."""
        return tuple(curve._cutoff_ratio(self.eps) for curve in self.curves)

    @property
    def window_bounds(self) -> tuple[float, ...]:
        """The sharp form of `fastprox.theory.window_bound`; ``inf`` where it does not apply.

        It takes the upper ends of the Poincare constant and of the mixing time at level ``1 - eps``. Where those are
        estimates, so is the result, and `window_bounds_certified` is False. For `LMC` it needs ``against="limit"``.
        """
        return tuple(curve._theory_window(self.eps).value for curve in self.curves)

    @property
    def window_bounds_certified(self) -> tuple[bool, ...]:
        """Whether each of `window_bounds` is a bound, at its curve's confidence, and not an estimate of one."""
        return tuple(curve._theory_window(self.eps).certified for curve in self.curves)

    def summary(self) -> str:
        """A table with one row per size."""
        rows = [["size", "mixing time", "window", "window/time", "product ratio", "window bound", "basis"]]
        windows = [curve._theory_window(self.eps) for curve in self.curves]
        columns = (self.mixing_times, self.windows, self.ratios, self.product_ratios)
        for size, *brackets, window, curve in zip(self.sizes, *columns, windows, self.curves, strict=True):
            bound = theory_text(window.value, window.certified)
            rows.append([f"{size:,}", *map(_cell, brackets), bound, curve._quality])
        notes = [
            "Under cutoff, window/time tends to 0. It is enough that the product ratio tends to infinity. "
            "A finite table can suggest either limit, and proves neither."
        ]
        if any("~" in cell for row in rows for cell in row):
            notes.append(TILDE)
        for remark in dict.fromkeys(remark for window in windows for remark in window.remarks):
            sizes = [f"{size:,}" for size, window in zip(self.sizes, windows, strict=True) if remark in window.remarks]
            notes.append(remark if len(sizes) == len(windows) else f"Size {' and '.join(sizes)}. {remark}")
        goal = goal_of([curve._band for curve in self.curves])
        return report(f"Mixing to {goal} at eps = {self.eps:g}", rows, notes)

    def to_dataframe(self) -> "DataFrame":
        """A pandas table with a row for each size.

        Returns
        -------
        pandas.DataFrame
            After "size", each of "mixing_time", "window", "ratio", "product_ratio" and "poincare" has a column for
            its exact value or estimate, which is NaN if there is none, and two for its ends, such as "window_low"
            and "window_high". Then come "window_bound" and "window_bound_certified", and each curve's "certified",
            "confidence", "method" and "against".
        """
        import pandas

        brackets = {
            "mixing_time": self.mixing_times,
            "window": self.windows,
            "ratio": self.ratios,
            "product_ratio": self.product_ratios,
            "poincare": [curve.poincare or Bracket(0, math.inf) for curve in self.curves],
        }
        columns: dict[str, Any] = {"size": self.sizes}
        for name, found in brackets.items():
            for suffix, part in (("", "estimate"), ("_low", "low"), ("_high", "high")):
                columns[name + suffix] = np.array([getattr(bracket, part) for bracket in found], dtype=float)
        columns |= {"window_bound": self.window_bounds, "window_bound_certified": self.window_bounds_certified}
        for name in ("certified", "confidence", "method", "against"):
            columns[name] = [getattr(curve, name) for curve in self.curves]
        return pandas.DataFrame(columns)

    def plot(self, kind: str = "curves", *, ax: "Axes | None" = None) -> "Figure":
        """Plot the family, on `ax` if that is given.

        Parameters
        ----------
        kind : {"curves", "window"}
            "curves" has the distances, on time rescaled by each one's mixing time or its estimate. "window" has the
            window, the mixing time and `window_bounds` against size.
        ax : matplotlib.axes.Axes, optional
        """
        bands = [curve._band for curve in self.curves]
        if checks.choice("kind", kind, ("curves", "window")) == "curves":
            return plot_cutoff(bands, self.sizes, self.mixing_times, self.eps, ax)
        theory = [curve._theory_window(self.eps) for curve in self.curves]
        unit = " or ".join(dict.fromkeys(curve._unit for curve in self.curves))
        return plot_windows(bands, self.sizes, self.mixing_times, self.windows, theory, self.eps, unit, ax)

    def save(self, path: Path) -> None:
        """Write it to a file that `fastprox.load` reads. See `Mixing.save`."""
        record = Record.new("cutoff")
        record.put(sizes=list(self.sizes), eps=self.eps)
        for index, curve in enumerate(self.curves):
            curve._put(record, f"curve{index}", self.eps, 1 - self.eps)
        record.write(path)

    def __repr__(self) -> str:
        return f"<Cutoff at eps = {self.eps:g}, sizes {', '.join(map(str, self.sizes))}>"


def _cell(bracket: Bracket) -> str:
    low, high = (as_text(end, 4 if bracket.certified else 3) for end in bracket)
    mark = "" if bracket.certified else "~"
    if low == high:
        return mark + low
    ends = f"{mark}[{low}, {high}]"
    return ends if bracket.estimate is None else f"~{as_text(bracket.estimate, 3)} {ends}"


def cutoff(
    problem: Callable[[Any], tuple[Target, Sampler, Any] | Mapping[str, Any]],
    sizes: Iterable[float],
    *,
    eps: float = 0.25,
    method: str = "auto",
    against: str = "target",
    chains: int | None = None,
    steps: int | None = None,
    confidence: float = 0.95,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
) -> Cutoff:
    """Compare the mixing window with the mixing time as a problem grows.

    A family has cutoff if their ratio tends to zero: the distance to the target stays near 1, and then
    drops to 0 all at once.

    Parameters
    ----------
    problem : callable
        ``problem(size)`` returns (target, sampler, start), or a dict of `mixing`'s arguments. A dict can give
        each size its own `tuning` and `reference`, and it overrides the options here.
    sizes : iterable of numbers
        Usually dimensions.
    eps : float, default 0.25
        The window runs from level ``1 - eps`` to `eps`, which must be below 1/2.
    method, against, chains, steps, confidence, rng, threads, progress, executor
        As in `mixing`. The confidence is for each size by itself.

    Returns
    -------
    Cutoff

    Raises
    ------
    KeyboardInterrupt
        Its ``result`` is a `Cutoff` of the sizes that were finished. So is that of a `SamplingError`.

    Examples
    --------
    >>> import numpy as np, fastprox as fp
    >>> family = fp.cutoff(lambda d: (fp.Gaussian(np.zeros(d)), fp.Langevin(), np.ones(d)), [256, 10**6])
    >>> [round(ratio.high, 2) for ratio in family.ratios]
    [0.4, 0.17]
    """
    if not callable(problem):
        raise TypeError(f"problem is {problem!r:.60}; pass a function from a size to (target, sampler, start).")
    eps = window_level(eps)
    values = np.asarray(list(sizes) if isinstance(sizes, Iterable) else sizes)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf":
        raise ValueError(f"sizes is {sizes!r:.60}; pass one or more numbers, such as [10, 100, 1000].")
    options: dict[str, Any] = {
        "method": method,
        "against": against,
        "chains": chains,
        "steps": steps,
        "confidence": confidence,
        "rng": checks.generator(rng),
        "threads": threads,
        "progress": progress,
        "executor": executor,
    }
    curves = []
    try:
        for size in values.tolist():
            curves.append(mixing(**(options | _arguments(problem(size), size))))
    except BaseException as stop:
        if wants_result(stop) or isinstance(getattr(stop, "result", None), Mixing):
            stop.result = Cutoff(tuple(values[: len(curves)].tolist()), eps, tuple(curves))  # type: ignore[attr-defined]
        raise
    return Cutoff(tuple(values.tolist()), eps, tuple(curves))


def _arguments(parts: Any, size: float) -> dict[str, Any]:
    if isinstance(parts, tuple | list) and len(parts) == 3:
        return dict(zip(("target", "sampler", "start"), parts, strict=True))
    if not isinstance(parts, Mapping):
        raise TypeError(
            f"problem({size}) returned {parts!r:.60}; return (target, sampler, start), or a dict of mixing's arguments."
        )
    try:
        inspect.signature(mixing).bind(**parts)
    except TypeError as error:
        raise TypeError(f"problem({size}) returned a dict that mixing cannot take: {error}.") from None
    return dict(parts)


def get_cutoff(record: Record) -> Cutoff:
    sizes = record.get("sizes", list)
    require(all(type(size) in (int, float) for size in sizes), "sizes are not numbers")
    curves = [Mixing(**get_curve(record, f"curve{index}")) for index in range(len(sizes))]
    return Cutoff(tuple(sizes), window_level(record.get("eps", float)), tuple(curves))
