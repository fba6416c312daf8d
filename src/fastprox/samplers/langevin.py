"""The Langevin diffusion."""

import math
from dataclasses import dataclass

import numpy as np

from fastprox._engine.chains import ACCEPTED, TESTED, Chains
from fastprox._engine.engine import Engine
from fastprox._engine.kernel import Kernel
from fastprox._form.form import NormalForm, memoised
from fastprox._native.readout import Readout
from fastprox._native.threads import serial_blas
from fastprox._prepare import geometry
from fastprox._prepare.curvature import hessian_of
from fastprox._prepare.edges import edge_height
from fastprox._validation.checks import Array
from fastprox.errors import SamplingError
from fastprox.samplers import _langevin, _mala, _proximal, mala
from fastprox.samplers.base import Sampler, Transition, stiffness
from fastprox.samplers.oracles._gaussian import Autoregression

# A fine move's size, in units of MALA's usual step. It rejects under 1%, and drifts within 1% of the diffusion.
_FINE = 0.02
_MOST_MOVES = 10**8  # per step, which at this many takes minutes
# On the way down from a steep start, V's curvature at time t is about 1 / t. These constants suit a start that is
# 100,000 times as stiff as the mode.
_DESCENT_LEVELS = 12  # the first moves are smaller by this power of 2
_DESCENT_MOVES = 24  # moves double in size once the time has reached this many of the next size

_HIGHEST_EDGE = 1e3  # an edge that V rises more than this to reach is taken for an overflow
# Near an edge, moves come in sweeps: this many of one size, and one each that is smaller by these powers of 2. A chain
# that is too near a barrier for the large moves climbs away by the small ones.
_SWEEP_MOVES = 16
_RUNGS = np.array([14.0, 11.0, 8.0, 6.0, 4.0, 2.0])
_SWEEP_TIME = _SWEEP_MOVES + float(np.sum(2**-_RUNGS))
_PILOT_CHAINS = 128
_PILOT_SWEEPS = 8  # with those chains, these measure a rate of rejection of 0.5% to about a fifth
_MOST_REJECTED = 0.005  # the chains' clock runs slow by about this share
_MOST_STUCK = 1e-4  # this share of the chains may lag beside an edge, which adds little to that error
_MOST_HALVINGS = 10  # a move that must be smaller still makes a run take a thousand times as long
_LEVELS = 42  # the first moves are smaller by this power of 2, which suits a start 1e-7 widths from an edge
_FEWEST_SWEEPS = 4  # a level waits for this many of its own sweeps' time, so that no chain is left behind
_BOLDEST = 6.0  # early moves are at most this many times too large to be fine, or chains would fall behind


@dataclass(frozen=True)
class Langevin(Sampler):
    """The diffusion dX = -grad V(X) dt + sqrt(2) dB, observed every `step_size` units of time.

    Transitions are exact on a Gaussian. Elsewhere each step is a run of fine MALA moves: the target
    is exactly invariant, and the path approximates the diffusion's. V may be infinite or NaN outside a
    convex set, as a log-gas is outside its ordered chamber.
    """


class LangevinTransition(Transition):
    name = "langevin"
    settings = Langevin
    process = "langevin"
    reducible = False

    @classmethod
    def searches(cls, sampler: Sampler, form: NormalForm) -> bool:
        return True

    def checked(self) -> Transition:
        if self.form.constraints and not (self.form.smooth.is_callback and self.has_edge):
            raise ValueError(
                "Langevin reflects only at a box, but a constraint, or a tuning's scale, mixes the bounded "
                "coordinates. Use Hamiltonian(), or with a box alone make those rows of tuning.scale diagonal."
            )
        return self

    @property
    def has_edge(self) -> bool:
        """Whether chains can come near a barrier, or a wall that moves cannot be restricted to."""
        return edge_height(self.form) < _HIGHEST_EDGE

    def default_step(self) -> float:
        return 0.1 / _curvatures(self.form).max()  # a tenth of the quickest direction's relaxation time

    def whitened_step(self) -> float:
        return 1.0  # one relaxation time

    def kernel(self) -> Kernel:
        time = self.step_size
        normal = self.form.normal
        if normal is not None:
            variances, axes = normal.eigen
            spread = np.sqrt(-variances * np.expm1(-2 * time / variances))
            return _proximal.Proximal(Autoregression(normal.centre, axes, np.exp(-time / variances), spread), 0)
        moves = time / _move_near_edges(self.form) if self.has_edge else _moves(self.form, time)
        if moves > _MOST_MOVES:
            raise ValueError(
                f"step_size is {time:g}, which on this target takes {moves:.2g} fine moves per step; "
                f"pass at most {time * _MOST_MOVES / moves:.2g}."
            )
        if self.has_edge:
            sweeps = math.ceil(moves / _SWEEP_TIME)
            ends = _level_ends(_spreading_time(self.form) * sweeps / time, moves / (sweeps * _SWEEP_TIME))
            return _sweeps(self.form, time, sweeps, ends)
        count = max(1, math.ceil(moves))
        # With a known smoothness, no start is steeper than the usual moves allow for.
        levels = _DESCENT_LEVELS if self.form.smooth.smoothness is None else 0
        ends = _DESCENT_MOVES * 0.5 ** np.arange(levels)
        return _graded(self.form, time / count, count, ends, np.zeros(0), 1)

    def check_chains(self, chains: Chains) -> None:
        tested = chains.tally[:, TESTED]
        is_stuck = (tested >= 10) & (chains.tally[:, ACCEPTED] < tested / 2)
        if not is_stuck.any() or (self.has_edge and is_stuck.mean() < _MOST_STUCK):
            return
        finer = self.step_size * chains.step / tested.max()
        cure = (
            "So it is on the very edge of the set where it is finite. Pass a start further inside, or nearer the mode."
            if self.has_edge
            else f"Pass a step_size well below {finer:.2g}, or start nearer the mode."
        )
        raise SamplingError(
            "A Langevin chain rejected most of its fine moves, so it has not followed the diffusion: V is far "
            f"stiffer there than about the mode. {cure}"
        )


@memoised
def _curvatures(form: NormalForm) -> Array:
    """V's own about the anchor. The form's spectrum also counts each constraint as a barrier, which V already has."""
    spectrum = geometry.spectrum(form)
    if not form.constraints:
        return spectrum
    with serial_blas():
        return np.maximum(hessian_of(form, geometry.anchor(form)).eigenvalues(), spectrum.min())


def _moves(form: NormalForm, time: float) -> float:
    """How many fine moves this time takes, if V is nowhere much stiffer than about its mode."""
    stiffest = _curvatures(form).max() if form.constraints else stiffness(form)
    return time * stiffest * form.dim ** (1 / mala.order(form)) / _FINE


def _sweeps(form: NormalForm, time: float, count: int, ends: Array) -> Kernel:
    """A step that takes this time, in `count` sweeps once the last of the levels' `ends` has passed."""
    return _graded(form, time / (count * _SWEEP_TIME), count, ends, _RUNGS, _SWEEP_MOVES)


def _graded(form: NormalForm, size: float, sweeps: int, ends: Array, rungs: Array, moves: int) -> Kernel:
    """`size` is that of the largest move. The other arguments are those of `Graded`."""
    density = form.compile(terms=False)
    terms = form.compile_terms()
    sizes = size / 2 ** np.arange(len(ends) + rungs.max(initial=0) + 1)
    return _langevin.Graded([_mala.MALA(density, terms, each) for each in sizes], ends, rungs, moves, sweeps)


@memoised
def _move_near_edges(form: NormalForm) -> float:
    """The size at which few moves are rejected, by a pilot. The curvature at the mode says little of an edge."""
    move = _power_of_two(1 / _moves(form, 1))

    def advanced(chains: Chains, size: float, sweeps: int) -> Chains:
        kernel = _sweeps(form, size * _SWEEP_TIME, 1, np.zeros(0))
        return Engine(kernel, Readout(form.dim), 1).advance(chains.cleared(), sweeps)

    chains = Chains.begin(np.tile(geometry.anchor(form), (_PILOT_CHAINS, 1)), np.random.default_rng(0))
    # Larger moves spread the chains out sooner, but only smaller ones can enter the layer beside an edge.
    for coarseness in (32, 8, 2):
        chains = advanced(chains, coarseness * move, _PILOT_SWEEPS)
    for _ in range(_MOST_HALVINGS + 1):
        chains = advanced(chains, move, _PILOT_SWEEPS)
        rejected = 1 - chains.tally[:, ACCEPTED].sum() / chains.tally[:, TESTED].sum()
        if rejected <= _MOST_REJECTED:
            return move
        move /= 2
    raise ValueError(
        f"Langevin cannot follow the diffusion on this target: {rejected:.1%} of even very fine moves are rejected. V "
        "stays finite up to a wall, or rises too slowly there to keep the chains away. If that wall bounds single "
        "coordinates, state it with Composite(target, lower=..., upper=...). Otherwise use Hamiltonian()."
    )


def _spreading_time(form: NormalForm) -> float:
    """How long chains from a corner take to fill the set. At an earlier time t, V is stiffer by about this over t."""
    spectrum = _curvatures(form)
    # The cap is a log-gas's value. A direction that is slower still has nothing to do with the edge.
    return _power_of_two(min(1 / spectrum.min(), form.dim / spectrum.max())) / 2


def _power_of_two(value: float) -> float:
    """The nearest one, so that the moves do not depend on where the search for the mode began."""
    return 2.0 ** round(math.log2(value))


def _level_ends(spreading: float, largest: float) -> Array:
    """Until when moves must be smaller than level k's, for each k. Both times are counted in the largest sweeps.

    At a share s of the `spreading` time, a move of sqrt(s) times the pilot's size loses little time to rejections.
    Level 0's moves are `largest` times that size, which is far less than 1 if the steps are short.
    """
    sizes = 0.5 ** np.arange(_LEVELS)
    return np.ceil(np.maximum(spreading * largest * np.maximum(largest * sizes, 1 / _BOLDEST), _FEWEST_SWEEPS)) * sizes
