"""The constants that let the theory's bounds be applied to one problem."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastprox import theory
from fastprox._validation.checks import Array
from fastprox.targets import Target
from fastprox.targets.radial import radial_part
from fastprox.theory._exact import gaussian_laws
from fastprox.theory._gaussian import GaussianLaws
from fastprox.theory._laws import ExactLaws, Process, Start
from fastprox.theory.bracket import Bracket
from fastprox.theory.poincare import FEWEST_DRAWS, poincare_bracket

_NARROW = 1.2  # draws cannot improve on a bracket of the Poincare constant whose ends are within this ratio


@dataclass(frozen=True)
class Guarantees:
    """Constants of the stationary law and the start. `options` names the process, as the bounds take it.

    `wasserstein` brackets the distance between the two. It and `poincare` may have estimates from draws.
    """

    options: dict[str, Any]
    poincare: Bracket
    start_poincare: float
    wasserstein: Bracket

    @property
    def estimated(self) -> "Guarantees | None":
        """The estimates taken as the constants, if they came from draws. What follows from them is no bound."""
        poincare = self.poincare.estimate
        distance = self.wasserstein.estimate
        if poincare is None or distance is None or self.poincare.low == self.poincare.high:
            return None
        return Guarantees(self.options, Bracket(poincare, poincare), self.start_poincare, Bracket(distance, distance))

    def mixing_time(self, eps: float) -> float:
        if self.wasserstein.high == math.inf:
            return math.inf
        return theory.mixing_time_bound(self.wasserstein.high, eps, sharp=True, **self.options)

    def window(self, eps: float, opening: float) -> float:
        """Bound the window. `opening` is an upper bound on the mixing time at level ``1 - eps``, possibly ``inf``."""
        opening = min(opening, self.mixing_time(1 - eps))
        if math.inf in (opening, self.poincare.high):
            return math.inf
        return theory.window_bound(
            self.poincare.high, opening, eps, start_poincare=self.start_poincare, sharp=True, **self.options
        )

    def cutoff_ratio(self, mixing_time: Bracket) -> Bracket:
        def ratio(time: float, poincare: float) -> float:
            return theory.cutoff_ratio(time, poincare, start_poincare=self.start_poincare, **self.options)

        early, late = mixing_time
        least, most = self.poincare
        time = mixing_time.estimate
        poincare = (least + most) / 2 if most <= _NARROW * least else self.poincare.estimate
        return Bracket(
            0.0 if math.inf in (early, most) else ratio(early, most),
            math.inf if late == math.inf or least == 0 else ratio(late, least),
            None if time is None or time == math.inf or not poincare else ratio(time, poincare),
        )


def find_guarantees(
    target: Target, process: Process, step_size: float, start: Start, laws: ExactLaws | None, draws: Array | None
) -> Guarantees | str:
    """The constants, or the reason why the bounds do not apply. For LMC they are those of its own limit."""
    options: dict[str, Any] = {"process": process}
    if process != "langevin":
        options["step_size"] = step_size
    if process == "lmc":
        if not target.is_smooth or target.smoothness is None or step_size * target.smoothness >= 2:
            return "LMC's bounds need a smooth target and step_size < 2/smoothness"
        options["smoothness"] = target.smoothness

    start_poincare = float(start.variances.max())
    gaussian = target.as_gaussian()
    if gaussian is not None:
        laws = laws if isinstance(laws, GaussianLaws) else gaussian_laws(gaussian, process, step_size, start)
        largest = float(np.max(laws.variances + laws.bias))
        distance = laws.wasserstein(0, math.inf)
        return Guarantees(options, Bracket(largest, largest), start_poincare, Bracket(distance, distance))

    spread = float(start.variances.sum())
    to_mode = math.sqrt(np.sum((start.mean - target.mode()) ** 2) + spread)
    poincare, from_mode = _of_lmc_limit(target, step_size) if process == "lmc" else _of_target(target)
    wasserstein = Bracket(0.0, to_mode + from_mode)
    if draws is not None and len(draws) >= FEWEST_DRAWS and poincare.high > _NARROW * poincare.low:
        poincare = Bracket(*poincare, theory.estimate_poincare_constant(draws))
        wasserstein = Bracket(*wasserstein, math.sqrt(np.sum((draws - start.mean) ** 2) / len(draws) + spread))
    elif poincare.high == math.inf:
        return "the bounds need a finite Poincare constant, and none is known for a target with convexity 0"
    return Guarantees(options, poincare, start_poincare, wasserstein)


def _of_target(target: Target) -> tuple[Bracket, float]:
    """The target's Poincare constant, and a bound on the root mean square of its distance from the mode."""
    poincare = poincare_bracket(target)
    distance = float(np.linalg.norm(target.upper - target.lower))
    radial = radial_part(target.form)
    if radial is not None:
        return poincare, math.sqrt(radial.moment(2))
    if target.convexity > 0:
        distance = min(distance, theory.starting_distance_bound(0, target.dim, target.convexity))
    if target.as_product() is not None:
        # A unimodal law has its mean within sqrt(3) standard deviations of its mode.
        distance = min(distance, 2 * math.sqrt(target.dim * poincare.high))
    return poincare, distance


def _of_lmc_limit(target: Target, step_size: float) -> tuple[Bracket, float]:
    """As `_of_target`, for LMC's limit. Its drift contracts to the mode, and its noise adds 2h to each variance."""
    contraction = max(abs(1 - step_size * curvature) for curvature in (target.convexity, target.smoothness or 0))
    most = 2 * step_size / (1 - contraction**2) if contraction < 1 else math.inf
    return Bracket(2 * step_size, most), math.sqrt(target.dim * most)
