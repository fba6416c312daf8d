"""The constants that let the theory's bounds be applied to one problem."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastprox import theory
from fastprox._prepare import geometry
from fastprox._validation.checks import Array
from fastprox.targets import Target
from fastprox.targets.radial import radial_part
from fastprox.theory._exact import gaussian_laws
from fastprox.theory._gaussian import GaussianLaws
from fastprox.theory._laws import ExactLaws, OutOfReach, Process, Start
from fastprox.theory.bracket import Bracket
from fastprox.theory.poincare import FEWEST_DRAWS, poincare_bracket

_NARROW = 1.2  # draws cannot improve on a bracket of the Poincare constant whose ends are within this ratio
_PROBES = 30  # with the mode and the start, this many draws fill a block of chains
_PROBE_LENGTH = 0.01  # curvature is measured over this share of the length of a step's noise
_POWER_ITERATIONS = 30  # these come within about 2% of the top of an evenly spread spectrum
_UNKNOWN = (
    "no limit on the Poincare constant follows from the target's convexity, and there are too few draws from "
    "chains that have mixed to estimate it; pass more steps= or chains="
)


class WindowBound(NamedTuple):
    """The value of the window's formula. It is a bound only if `certified`, and `remarks` say what went into it."""

    value: float
    certified: bool
    remarks: tuple[str, ...]

    @classmethod
    def missing(cls, reason: str) -> "WindowBound":
        return cls(math.inf, False, (f"No window bound is shown: {reason}.",))


@dataclass(frozen=True)
class Guarantees:
    """Constants of the stationary law and the start. `options` names the process, as the bounds take it.

    `wasserstein` brackets the distance between the two. It and `poincare` may have estimates from draws.
    `discretised` says that these are the diffusion's constants, while a chain that approximates it was measured.
    """

    options: dict[str, Any]
    poincare: Bracket
    start_poincare: float
    wasserstein: Bracket
    discretised: bool = False

    @property
    def estimated(self) -> "Guarantees | None":
        """The estimates taken as the constants, if they came from draws. What follows from them is no bound."""
        poincare = self.poincare.estimate
        distance = self.wasserstein.estimate
        if poincare is None or distance is None or self.poincare.low == self.poincare.high:
            return None
        return replace(self, poincare=Bracket(poincare, poincare), wasserstein=Bracket(distance, distance))

    def mixing_time(self, eps: float) -> float:
        if self.wasserstein.high == math.inf:
            return math.inf
        return theory.mixing_time_bound(self.wasserstein.high, eps, sharp=True, **self.options)

    def window(self, eps: float, opening: Bracket) -> WindowBound:
        """From the upper ends of the Poincare constant and of `opening`, the mixing time at level ``1 - eps``."""
        time = opening.high
        poincare = self.poincare.high
        estimates = []
        remarks = []
        crude = self.mixing_time(1 - eps)
        if crude < time:
            time = crude
            remarks.append(
                f"The measured time to level {1 - eps:g} has no upper end below the theory's own, so the theory's "
                "window takes that far cruder one; pass more steps= or chains=."
            )
        elif not opening.certified:
            estimates.append(f"the upper end of the time to level {1 - eps:g} is not certified")
        if self.discretised:
            estimates.append("it concerns the diffusion, and a discretised chain was measured")
        if poincare == math.inf and self.poincare.estimate:
            poincare = self.poincare.estimate
            constants = "convexity and smoothness" if self.options["process"] == "lmc" else "convexity"
            estimates.append(
                f"the Poincare constant is estimated, since no limit on it follows from a known {constants}"
            )
        if math.inf in (time, poincare):
            cure = f"the upper end never fell to {1 - eps:g}; pass more steps= or chains="
            return WindowBound.missing(cure if time == math.inf else _UNKNOWN)
        if estimates:
            remarks.append(f"The theory's window is an estimate, and no bound: {'; '.join(estimates)}.")
        value = theory.window_bound(poincare, time, eps, start_poincare=self.start_poincare, sharp=True, **self.options)
        return WindowBound(float(value), not estimates, tuple(remarks))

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
            certified=mixing_time.certified,
        )


def find_guarantees(
    target: Target, process: Process, step_size: float, start: Start, laws: ExactLaws | None, draws: Array | None
) -> Guarantees | str:
    """The constants, or the reason why the bounds do not apply. For LMC they are those of its own limit."""
    options: dict[str, Any] = {"process": process}
    if process != "langevin":
        options["step_size"] = step_size
    if process == "lmc":
        options["smoothness"] = _smoothness(target, step_size, start, draws)
        if step_size * options["smoothness"] >= 2:
            return f"LMC's bounds need step_size < 2/smoothness, which is about {2 / options['smoothness']:.2g}"

    start_poincare = float(start.variances.max())
    gaussian = target.as_gaussian()
    if gaussian is not None:
        laws = laws if isinstance(laws, GaussianLaws) else gaussian_laws(gaussian, process, step_size, start)
        largest = float(np.max(laws.variances + laws.bias))
        distance = laws.wasserstein(0, math.inf)
        return Guarantees(options, Bracket(largest, largest), start_poincare, Bracket(distance, distance))

    spread = float(start.variances.sum())
    poincare, from_mode = _of_lmc_limit(target, step_size) if process == "lmc" else _of_target(target)
    wasserstein = Bracket(0.0, math.inf)
    if from_mode < math.inf:
        wasserstein = Bracket(0.0, math.sqrt(np.sum((start.mean - target.mode()) ** 2) + spread) + from_mode)
    if draws is not None and len(draws) >= FEWEST_DRAWS and poincare.high > _NARROW * poincare.low:
        poincare = Bracket(*poincare, theory.estimate_poincare_constant(draws, target=target))
        wasserstein = Bracket(*wasserstein, math.sqrt(np.sum((draws - start.mean) ** 2) / len(draws) + spread))
    elif poincare.high == math.inf and laws is not None:
        with suppress(OutOfReach):  # a grid leaves out the far tails, so its constant is only an estimate
            poincare = Bracket(*poincare, laws.measures(math.inf).poincare)
    if poincare.high == math.inf and poincare.estimate is None:
        return _UNKNOWN
    return Guarantees(options, poincare, start_poincare, wasserstein)


def _smoothness(target: Target, step_size: float, start: Start, draws: Array | None) -> float:
    """The target's own, or else the most curvature found at the mode, the start and a few draws.

    That can refute LMC's premise and cannot prove it, so only estimates follow from it.
    """
    if target.smoothness is not None:
        return target.smoothness
    points = np.vstack([geometry.anchor(target.form), start.mean, *([] if draws is None else draws[:_PROBES])])
    gradients = target.form.evaluate(points)[1]
    changes = np.random.default_rng(0).standard_normal(points.shape)
    length = _PROBE_LENGTH * math.sqrt(step_size)
    with np.errstate(all="ignore"):
        for _ in range(_POWER_ITERATIONS):
            moves = length * np.nan_to_num(changes / np.linalg.norm(changes, axis=1, keepdims=True))
            changes = target.form.evaluate(points + moves)[1] - gradients
    return float(np.nanmax(np.linalg.norm(changes, axis=1), initial=0) / length)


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
    curvatures = target.convexity, math.inf if target.smoothness is None else target.smoothness
    contraction = max(abs(1 - step_size * curvature) for curvature in curvatures)
    most = 2 * step_size / (1 - contraction**2) if contraction < 1 else math.inf
    return Bracket(2 * step_size, most), math.sqrt(target.dim * most)
