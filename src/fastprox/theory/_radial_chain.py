"""The law of the radius under LMC and the Proximal Sampler, from the centre."""

import math
from functools import cached_property

import numpy as np

from fastprox.theory._laws import OutOfReach, Process
from fastprox.theory._panels import RadialLaw, positive_part
from fastprox.theory._radial_kernels import BandedKernel, Masses, log_noise_kernel
from fastprox.theory._radius import Radius

_PANEL = 5.0  # standard deviations of the narrowest kernel in a panel; sums are then right to about 1e-9
_MOST_PANELS = 300_000  # laying out more would take seconds
_MOST_WORK = 3e10  # matrix entries, which is about half a minute
_STEP_WORK = 5e4  # what a step costs beside its entries
_SETTLED = 1e-13  # a step that moves less mass than this changes the law by rounding alone
_CHECKPOINTS = 512  # laws kept along the way, for the search to go on from


class RadialChain:
    """Each step is one or two banded Markov kernels, applied only where the law has mass."""

    def __init__(self, target: Radius, process: Process, step_size: float) -> None:
        self.target, self.process, self.step_size = target, process, step_size
        self._check_affordable()
        if process == "lmc":
            self.edges = self._grid(self._lmc_reach())
            self.kernels = [BandedKernel(self.edges, self.edges, self._lmc_kernel)]
        else:
            self.edges = self._grid(target.span[1])
            sd = math.sqrt(step_size)
            top = math.sqrt(self.edges[-1] ** 2 + step_size * target.dim) + 10 * sd
            noisy = np.linspace(0, top, math.ceil(top / (_PANEL * sd / math.sqrt(2))) + 1)
            self.kernels = [
                BandedKernel(self.edges, noisy, self._forward_kernel),
                BandedKernel(noisy, self.edges, self._backward_kernel),
            ]
        first = self.kernels[0].from_point(1e-300)
        self.known = {1: first if process == "lmc" else self.kernels[1].push(first)}
        self.settled: float = math.inf

    def law(self, step: float) -> RadialLaw:
        held = self._after(step)
        return RadialLaw(self.target, self.edges[held.first : held.end + 1], held.masses, 1e-17)

    def tv_between(self, step: float, other: float) -> float:
        held = self._after(step)
        return min(1.0, positive_part(held.masses - self._after(other).over(held.first, held.end)))

    def _forward_kernel(self, r: np.ndarray, noisy: np.ndarray) -> np.ndarray:
        return log_noise_kernel(self.target.dim, self.step_size, r, noisy)

    def _backward_kernel(self, noisy: np.ndarray, r: np.ndarray) -> np.ndarray:
        return log_noise_kernel(self.target.dim, self.step_size, noisy, r) - self.target.potential(r)

    def _lmc_kernel(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return log_noise_kernel(self.target.dim, 2 * self.step_size, self._drifted(before), after)

    def _drifted(self, r: np.ndarray | float) -> np.ndarray:
        """|x - h grad V(x)|. The gradient at the centre itself is zero."""
        moved = np.abs(r - self.step_size * self.target.stiffness(r) * r)
        return np.where(np.less_equal(r, 1e-300), 0.0, np.minimum(moved, 1e100))

    def _after(self, step: float) -> Masses:
        step = min(step, self.settled)
        done = max(known for known in self.known if known <= step)
        law = self.known[done]
        allowed = self._work() + done * _STEP_WORK + _MOST_WORK
        while done < step:
            previous = law
            for kernel in self.kernels:
                law = kernel.push(law)
            done += 1
            if self.process == "lmc" and law.end == len(self.edges) - 1 and law.masses[-1] > 1e-13:
                raise OutOfReach("LMC spreads far beyond the target at this step_size; take a smaller one")
            if done % self._stride == 0:
                self.known[done] = law
                if self._work() + done * _STEP_WORK > allowed:
                    raise OutOfReach("the law of the radius would need too many steps; take a larger step_size")
                if np.abs(law.masses - previous.over(law.first, law.end)).sum() < _SETTLED:
                    self.settled = step = done
        if len(self.known) < 4 * _CHECKPOINTS:
            self.known[done] = law
        return law

    def _work(self) -> float:
        return sum(kernel.work for kernel in self.kernels)

    @cached_property
    def _steps(self) -> float:
        """About how many steps the law takes to reach the target."""
        growth = 1 if self.target.is_ball else 1 + math.log(self.target.dim) / self.target.power
        return growth * (1 + self.target.variance / (2 * self.step_size))

    @cached_property
    def _stride(self) -> int:
        return math.ceil(4 * self._steps / _CHECKPOINTS)

    def _check_affordable(self) -> None:
        # The law covers some 20 of its own deviations, with about 1,000 entries for each deviation of the noise.
        entries = 2e4 * math.sqrt(self.target.variance / (2 * self.step_size))
        if self._steps * (entries + _STEP_WORK) > _MOST_WORK / 2:
            raise OutOfReach(f"the law of the radius needs about {self._steps:.2g} steps; take a larger step_size")

    def _lmc_reach(self) -> float:
        """A radius that LMC does not pass. Its own limit lies outside the target."""
        noise = 2 * self.step_size * self.target.dim
        r = top = math.sqrt(noise)
        for _ in range(math.ceil(4 * self._steps) + 100):
            r = math.sqrt(float(self._drifted(r)) ** 2 + noise)
            top = max(top, r)
            if top > 1e3 * self.target.span[1]:
                raise OutOfReach("LMC spreads far beyond the target at this step_size; take a smaller one")
        typical = math.sqrt(self.target.moment(2))
        margin = 1.5 * (self.target.span[1] - typical) + 10 * math.sqrt(2 * self.step_size)
        return max(top, typical) + margin

    def _grid(self, top: float) -> np.ndarray:
        """The edges of panels from 0 to `top` that resolve both the noise and the target."""
        dim, power = self.target.dim, self.target.power
        # No law lies nearer the centre than the first step's, so the curvature further in does not matter.
        nearest = min(math.sqrt(self.step_size * dim), math.sqrt(self.target.moment(2))) / 2
        furthest = self.target.span[1]

        def width(r: float) -> float:
            if self.target.is_ball:  # the density climbs towards the wall at a rate of about dim
                return min(_PANEL * math.sqrt(self.step_size), max((1 - r) / 2, 2 / dim), _PANEL / 2 / math.sqrt(dim))
            r = min(max(r, nearest), furthest)
            curvature = power * float(self.target.stiffness(r)) + dim / r**2
            return _PANEL / math.sqrt(1 / self.step_size + curvature)

        # |x|^power is not smooth at the centre, where a law in few dimensions has mass.
        edges = [0.0, *(min(width(nearest), nearest) * 4.0 ** np.arange(-5, 0)).tolist()]
        while edges[-1] < top:
            step = width(edges[-1])
            while step > 1.5 * width(min(edges[-1] + step, top)):
                step /= 1.5
            edges.append(min(edges[-1] + step, top))
            if len(edges) > _MOST_PANELS:
                raise OutOfReach("the grid of radii would be too large; take a larger step_size")
        return np.array(edges)
