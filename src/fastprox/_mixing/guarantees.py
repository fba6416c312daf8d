"""The constants that let the theory's bounds be applied to one problem."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastprox import theory
from fastprox.targets import Target
from fastprox.theory._exact import Start, gaussian_laws
from fastprox.theory._laws import Process
from fastprox.theory.bracket import Bracket


@dataclass(frozen=True)
class Guarantees:
    """Constants of the stationary law and the start. `options` names the process, as the bounds take it."""

    options: dict[str, Any]
    poincare: Bracket
    start_poincare: float
    wasserstein: float

    def mixing_time(self, eps: float) -> float:
        if self.wasserstein == math.inf:
            return math.inf
        return theory.mixing_time_bound(self.wasserstein, eps, sharp=True, **self.options)

    def window(self, eps: float, opening: float) -> float:
        """`opening` is an upper bound on the mixing time at level ``1 - eps``, possibly ``inf``."""
        opening = min(opening, self.mixing_time(1 - eps))
        if math.inf in (opening, self.poincare.high):
            return math.inf
        return theory.window_bound(
            self.poincare.high, opening, eps, start_poincare=self.start_poincare, sharp=True, **self.options
        )

    def cutoff_ratio(self, mixing_time: Bracket) -> Bracket:
        def ratio(time: float, poincare: float) -> float:
            return theory.cutoff_ratio(time, poincare, start_poincare=self.start_poincare, **self.options)

        (early, late), (least, most) = mixing_time, self.poincare
        return Bracket(
            0.0 if math.inf in (early, most) else ratio(early, most),
            math.inf if late == math.inf or least == 0 else ratio(late, least),
        )


def find_guarantees(target: Target, process: Process, step_size: float, start: Start) -> Guarantees | str:
    """The constants, or the reason why the bounds do not apply. For LMC they are those of its own limit."""
    options: dict[str, Any] = {"process": process}
    if process != "langevin":
        options["step_size"] = step_size
    if process == "lmc":
        if not target.is_smooth or target.smoothness is None or step_size * target.smoothness >= 2:
            return "LMC's bounds need a smooth target and step_size < 2/smoothness"
        options["smoothness"] = target.smoothness

    if (gaussian := target.as_gaussian()) is not None:
        laws = gaussian_laws(gaussian, process, step_size, start)
        largest = float(np.max(laws.variances + laws.bias))
        return Guarantees(options, Bracket(largest, largest), start.poincare, laws.wasserstein(0, math.inf))

    variances = start.spread if start.spread.ndim == 1 else np.diag(start.spread)
    distance = math.sqrt(np.sum((start.mean - target.mode()) ** 2) + variances.sum())
    if process == "lmc":
        # The drift contracts towards the mode by this factor, and the noise adds 2h to each variance.
        factor = max(abs(1 - step_size * curvature) for curvature in (target.convexity, options["smoothness"]))
        most = 2 * step_size / (1 - factor**2) if factor < 1 else math.inf
        poincare, wasserstein = Bracket(2 * step_size, most), distance + math.sqrt(target.dim * most)
    else:
        poincare = theory.poincare_constant(target)
        wasserstein = distance + float(np.linalg.norm(target.upper - target.lower))
        if target.convexity > 0:
            wasserstein = min(wasserstein, theory.starting_distance_bound(distance, target.dim, target.convexity))
        if target.as_product() is not None:
            # A unimodal law has its mean within sqrt(3) standard deviations of its mode.
            wasserstein = min(wasserstein, distance + 2 * math.sqrt(target.dim * poincare.high))
    if poincare.high == math.inf:
        return "the bounds need a finite Poincare constant, and none is known for a target with convexity 0"
    return Guarantees(options, poincare, start.poincare, wasserstein)
