"""The Wasserstein distance by simulation: from above by pairs that share their noise, and from below by moments.

Both rest on the means of unbounded quantities, so their margins are asymptotic and nothing here is certified.
"""

import math
from dataclasses import replace

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.engine import Engine
from fastprox._engine.pacing import Pacer
from fastprox._mixing.bands import deviations
from fastprox._mixing.paths._shadow import ShadowedLMC
from fastprox._mixing.simulator import Simulator
from fastprox._native.readout import Readout
from fastprox._validation.checks import Array
from fastprox.targets import Gaussian
from fastprox.theory._exact import gaussian_laws
from fastprox.theory._laws import Start

_BATCHES = 32  # the jackknife leaves out one of this many batches at a time
_MOST_ROTATED = 256  # in more dimensions, turning to the principal axes would cost more than the chains do
_ENOUGH_APART = 16  # a mean square that fewer pairs than this make up may have missed rarer and wider ones
# LMC's shadow makes this many moves a step. It then rejects about 180 times less often than it would with one.
_SHADOW_MOVES = 32
_SHADOW_SHARE = 16  # one chain in this many has a shadow, so that the shadows cost about what the pairs do
_FEWEST_SHADOWS = 128


class SynchronousPairs:
    """Chains from the start, and `partners` that are given the same random numbers."""

    def __init__(self, simulator: Simulator, partners: Array) -> None:
        self.simulator = simulator
        self.chains = simulator.fresh(len(partners))
        self.partners = replace(self.chains, positions=partners)
        self._stride = 1

    def advance_to(self, step: int) -> None:
        """A rejection may use up more of one chain's stream than of its partner's. Both then get new ones."""
        simulator = self.simulator
        while self.chains.step < step:
            stop = min(self.chains.step + self._stride, step)
            self.chains = simulator.advance_to(self.chains, stop)
            self.partners = simulator.advance_to(self.partners, stop)
            if np.array_equal(self.chains.streams, self.partners.streams):
                self._stride *= 2
            else:
                streams = Chains.begin(self.chains.positions, simulator.rng).streams
                self.chains = replace(self.chains, streams=streams)
                self.partners = replace(self.partners, streams=streams)
                self._stride = 1


class GapLimit:
    """Upper limits on the root mean square distance within pairs, at successive times. Each has this `risk`."""

    def __init__(self, risk: float) -> None:
        self.risk = risk
        self._widest = 0.0

    def __call__(self, first: Array, second: Array, met: int = 0) -> float:
        """The pairs are the rows of `first` and `second`, and `met` further ones with no gap."""
        gaps = first - second
        squares = np.append(np.einsum("ij,ij->i", gaps, gaps), np.zeros(met))
        count = len(squares)
        is_broad = squares.sum() > _ENOUGH_APART * squares.max()
        self._widest = squares.max() if is_broad else max(self._widest, squares.max())
        # This is Bernstein's margin, with the widest gap seen in place of a bound on it.
        skew = -math.log(self.risk) * max(self._widest - squares.mean(), 0) / count
        return math.sqrt(squares.mean() + deviations(self.risk, count) * squares.std() / math.sqrt(count) + skew)


def lmc_bias(simulator: Simulator, draws: Array, steps: list[int], risk: float) -> Array:
    """Upper limits on how far LMC from the target has moved from it after these steps. Each has this `risk`."""
    frame = simulator.plan.frame
    step_size = simulator.plan.sampler.step_size
    normal = None if frame.changes else frame.target.as_gaussian()
    if normal is not None:
        centre = np.zeros(normal.dim)  # a rotation to its own axes changes no distance
        laws = gaussian_laws(Gaussian(centre, normal.variances), "lmc", step_size, Start(centre, normal.variances))
        return np.array([laws.wasserstein(step) for step in steps])
    draws = draws[: max(len(draws) // _SHADOW_SHARE, _FEWEST_SHADOWS)]
    kernel = ShadowedLMC(frame.form.compile(), step_size, _SHADOW_MOVES)
    engine = Engine(kernel, Readout(2 * frame.form.dim), simulator.runner.threads)
    pacer = Pacer(engine, kernel.cost, simulator.bar)
    simulator.bar.restart("bias", steps[-1])
    both = Chains.begin(np.hstack([draws, draws]), simulator.rng)
    limit = GapLimit(risk)
    limits = []
    for step in steps:
        both = pacer.advance(both, step - both.step)
        lmc, shadow = (frame.leave(both.moved_to(half.copy())) for half in np.hsplit(both.positions, 2))
        limits.append(limit(lmc, shadow))
    return np.array(limits)


def decorrelating_rotation(draws: Array) -> Array | None:
    """The columns of a rotation, or None if the coordinates must serve."""
    count, dim = draws.shape
    return np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))[1] if dim <= min(_MOST_ROTATED, count // 4) else None


def moment_gap(x: Array, y: Array, risk: float) -> tuple[float, float]:
    """A lower limit on the distance between the laws of the rows of x and of y, and an estimate that errs low.

    Its square is at least the sum, over the columns, of the squared gaps in mean and in standard deviation.
    Row i of x may depend on row i of y, and the more it does the smaller the margin.
    """
    count = min(_BATCHES, len(x))
    means, variances = zip(*(_batch_moments(rows, count) for rows in (x, y)), strict=True)
    spreads = sum(np.sqrt(each.mean(axis=0)) for each in variances)
    gaps = np.hstack([means[0] - means[1], (variances[0] - variances[1]) / np.where(spreads > 0, spreads, 1)])
    # Products of different batches have no sampling bias.
    products = gaps @ gaps.T
    others = (products.sum(axis=1) - products.diagonal()) / (count - 1)
    square = others.mean()
    error = 2 * others.std() * (count - 1) ** 0.5 / (count - 2)  # the jackknife's standard error
    return math.sqrt(max(square - deviations(risk, count) * error, 0)), math.sqrt(max(square, 0))


def _batch_moments(rows: Array, count: int) -> tuple[Array, Array]:
    batches = rows[: len(rows) // count * count].reshape(count, -1, rows.shape[1])
    means = batches.mean(axis=1)
    offsets = batches - means.mean(axis=0)
    return means, np.einsum("kij,kij->kj", offsets, offsets) / batches.shape[1]
