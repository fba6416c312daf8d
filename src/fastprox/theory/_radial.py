"""Exact laws of the three processes on a radial target, from its centre."""

import math
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from fastprox._native.threads import serial_blas
from fastprox.theory._laws import ExactLaws, Measures, OutOfReach, Process
from fastprox.theory._radial_chain import RadialChain
from fastprox.theory._radius import RadialLaw, Radius, nodes_of

_MOST_POINTS = 400  # with more Chebyshev points, rounding spoils the second derivative
_TOLERANCE = 1e-8  # the error allowed in the distribution function in one time step
_FREE = 1e-10  # until V is this large where the law lies, the diffusion is Brownian motion
_RELAXATIONS = 60  # after this many times the variance of a coordinate, the law no longer changes


class RadialLaws(ExactLaws):
    """Every law is rotation-invariant, so each distance is that between two laws of the radius."""

    basis = "the law of the distance from the centre, on a grid"

    def __init__(self, process: Process, step_size: float, dim: int, power: float, scale: float) -> None:
        self.process = process
        self.step_size = step_size
        self.scale = scale
        self.target = Radius(dim, power)
        self.time_scale = self.target.variance * scale**2 / (2 if process == "langevin" else 2 * step_size)

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name not in ("_chain", "_diffusion")}

    def tv(self, time: float, other: float | None = None) -> float:
        if time == 0:
            return 1.0
        if other is not None:
            return self._chain.tv_between(time, other)
        return 0.0 if time == math.inf and self.process != "lmc" else self._law(time).tv()

    def measures(self, time: float) -> Measures:
        if time == 0:
            return Measures(1.0, math.inf, self.scale * math.sqrt(self.target.moment(2)), math.inf, 0.0)
        if time == math.inf and self.process != "lmc":
            return Measures(0.0, 0.0, 0.0, 0.0, self.scale**2 * self._stationary().poincare())
        law = self._law(time)
        return Measures(law.tv(), law.kl(), self.scale * law.wasserstein(), law.chi2(), self.scale**2 * law.poincare())

    @cached_property
    def _chain(self) -> RadialChain:
        return RadialChain(self.target, self.process, self.step_size / self.scale**2)

    @cached_property
    def _diffusion(self) -> "RadialDiffusion":
        with serial_blas():
            return RadialDiffusion(self.target)

    def _law(self, time: float) -> RadialLaw:
        return self._diffusion.law(time / self.scale**2) if self.process == "langevin" else self._chain.law(time)

    def _stationary(self) -> RadialLaw:
        low, high = self.target.span
        edges = low + (high - low) * (1 - np.cos(np.linspace(0, math.pi, 128))) / 2
        radii, weights = nodes_of(edges)
        return RadialLaw(self.target, edges, weights * np.exp(self.target.log_density(radii)), 1e-17)


class RadialDiffusion:
    """The distribution function F of the radius solves dF/dt = F'' + (V' - (dim - 1) / r) F'.

    It is held at Chebyshev points of an interval that travels with the law. The interval's ends are
    fixed multiples of a typical radius c, which follows d(c^2)/dt = 2 dim - 2 c V'(c), until they reach
    those of the target. The unknowns are log c and the inner values of F, as functions of log t.
    """

    def __init__(self, target: Radius) -> None:
        from scipy.integrate import solve_ivp

        self.target = target
        self.gaussian = Radius(target.dim, 2.0)
        typical = 1.0 if target.is_ball else target.dim ** (1 / target.power)
        own = np.divide(target.span, typical)
        free = np.divide(self.gaussian.span, math.sqrt(target.dim))
        self.ratios = np.array([min(own[0], free[0]), max(own[1], free[1])])
        if self.ratios[0] <= 0.05:  # an end so near the centre is better put on it
            self.ratios[0] = 0
        self.limits = np.array([self.ratios[0] * typical, target.span[1]])
        self.points = -np.cos(np.linspace(0, math.pi, self._size()))
        self.to_series = np.linalg.inv(chebyshev.chebvander(self.points, len(self.points) - 1))
        slopes = chebyshev.chebval(self.points, chebyshev.chebder(self.to_series)).T
        self.first = slopes[1:-1]
        self.second = (slopes @ slopes)[1:-1]

        reach = 0.5 if target.is_ball else min(0.5, _FREE ** (1 / target.power))
        self.free_until = (reach / self.ratios[1]) ** 2 / (2 * target.dim)
        self.settled = (_RELAXATIONS + math.log(target.dim)) * target.variance
        solution = solve_ivp(
            self._change,
            (math.log(self.free_until), math.log(self.settled)),
            self._brownian(self.free_until),
            method="Radau",
            jac=self._jacobian,
            max_step=1.0,  # longer trial steps leave the range of floating point
            rtol=1e-3 * _TOLERANCE,
            atol=np.append(_TOLERANCE / math.sqrt(target.dim), np.full(len(self.first), _TOLERANCE)),
            dense_output=True,
        )
        unresolved = np.abs(self.to_series[-4:, 1:-1] @ solution.y[1:] + self.to_series[-4:, -1:]).max()
        if not solution.success or unresolved > 100 * _TOLERANCE:
            raise OutOfReach("the target's edge is too sharp to follow; use a lower power, or power=inf")
        self.solution = solution.sol

    def law(self, time: float) -> RadialLaw:
        state = self._brownian(time) if time <= self.free_until else self.solution(math.log(min(time, self.settled)))
        low, high = self._ends(state[0])
        places = -np.cos(np.linspace(0, math.pi, len(self.points) // 4))
        nodes, weights = nodes_of(places)
        density = chebyshev.chebval(nodes, chebyshev.chebder(self.to_series @ self._values(state)))
        return RadialLaw(self.target, low + (high - low) * (places + 1) / 2, weights * density, 1e-10)

    def _size(self) -> int:
        """Chebyshev points crowd at the ends, so an edge of width w needs about 1 / sqrt(w) of them."""
        target = self.target
        sharpness = target.dim if target.is_ball else 4 * math.sqrt(target.dim * target.power) + target.power
        size = 64 + 5 * math.sqrt(sharpness * (1 - self.limits[0] / self.limits[1]))
        return min(int(size), _MOST_POINTS)

    def _brownian(self, time: float) -> np.ndarray:
        from scipy.special import gammainc

        log_typical = math.log(2 * self.target.dim * time) / 2
        radii = self._between(self._ends(log_typical))
        return np.append(log_typical, gammainc(self.target.dim / 2, radii**2 / (4 * time)))

    def _ends(self, log_typical: float) -> np.ndarray:
        return np.minimum(self.ratios * math.exp(log_typical), self.limits)

    def _between(self, ends: np.ndarray) -> np.ndarray:
        return ends[0] + (ends[1] - ends[0]) * (self.points[1:-1] + 1) / 2

    def _values(self, state: np.ndarray) -> np.ndarray:
        return np.concatenate([[0.0], state[1:], [1.0]])

    def _coefficients(self, log_typical: float) -> tuple[float, float, np.ndarray]:
        """d(log c)/dt, and the factors of the second and first derivatives of F along the Chebyshev interval."""
        log_typical = min(max(log_typical, -100), 100)  # the solver's trial states may be anywhere
        dim = self.target.dim
        typical = math.exp(log_typical)
        growth = dim / typical**2 - float(self.target.stiffness(typical))
        ends = self._ends(log_typical)
        radii = self._between(ends)
        velocities = self._between(np.where(ends < self.limits, growth * ends, 0))
        stretch = 2 / (ends[1] - ends[0])
        return growth, stretch**2, stretch * (self.target.stiffness(radii) * radii - (dim - 1) / radii + velocities)

    def _change(self, log_time: float, state: np.ndarray) -> np.ndarray:
        growth, diffusion, drift = self._coefficients(state[0])
        values = self._values(state)
        return math.exp(log_time) * np.append(
            growth, diffusion * (self.second @ values) + drift * (self.first @ values)
        )

    def _jacobian(self, log_time: float, state: np.ndarray) -> np.ndarray:
        _, diffusion, drift = self._coefficients(state[0])
        jacobian = np.zeros((len(state), len(state)))
        jacobian[1:, 1:] = math.exp(log_time) * (diffusion * self.second + drift[:, None] * self.first)[:, 1:-1]
        nudged = np.append(state[0] + 1e-7, state[1:])
        jacobian[0, 0] = (self._change(log_time, nudged)[0] - self._change(log_time, state)[0]) / 1e-7
        return jacobian
