"""Adaptive Hamiltonian moves that bring chains to equilibrium and whiten the target on the way."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastprox._engine.chains import ACCEPTED, LATEST, LOST, TESTED, Chains
from fastprox._form.form import NormalForm
from fastprox._inference.warmup.agreement import Window, strides
from fastprox._inference.warmup.causes import likely_cause
from fastprox._inference.warmup.extreme_directions import with_extreme_directions
from fastprox._inference.warmup.request import Request
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.tuning import Tuning
from fastprox._numerics.whitening import refit
from fastprox._prepare.propriety import improper
from fastprox._validation.checks import Array
from fastprox._validation.records import altered
from fastprox.errors import ConvergenceError
from fastprox.samplers.hamiltonian import MOST_LEAPS, Hamiltonian, HamiltonianTransition

# However many chains are kept, this many fill two threads' vector groups and are enough to judge agreement.
WARMUP_CHAINS = 32
OWN_CHAINS = 16  # at least this many of them begin at our own starts and not the user's
# The mean acceptance that the step aims at. The optimum for a normal law is 0.65, but a shorter step is safer in the
# tails, and the more so where V is not convex.
_ACCEPTANCE = 0.8
_CAUTIOUS_ACCEPTANCE = 0.9
# Moves in a window. Eight of each chain whiten a near-normal law, and 1,024 whiten whatever can be whitened.
_FIRST_WINDOW = 8
_LAST_WINDOW = 1024
_MOST_LEAPS_TAKEN = 30_000  # by each chain, after which no new window opens
SPLIT = 0.8  # only separate regions explain so large a disagreement in a window of `_SPLIT_WINDOW` moves
_SPLIT_WINDOW = 128
_STUCK = 0.01  # a chain with a lower acceptance over `_STUCK_WINDOW` moves is in a region of another scale
_STUCK_WINDOW = 32
# A quarter turn makes draws independent. Short steps and rejections lose about a tenth of it.
_PATH = 1.1 * math.pi / 2
_SHORTEST_PATH = 0.02
_SETTLED = 0.45  # warm-up may end once a window changes the log of no scale by more than this
_NEARLY_NORMAL = 0.05  # after so small a change, chains that began from the first whitening were as good as stationary
_RUNAWAY = 1e6  # chains that are this many first sds out, in a window of `_LATE_WINDOW` moves, have run off
_LATE_WINDOW = 256
# On mildly skewed log-gamma laws, 5 v^(1/4) leaps keep the 0.1% tail's correlation time under 2, where v is the
# variance of the kick. On more skewed ones a fourth leap shortens it by only as much as it costs.
_TAIL_LEAPS = 5
_MOST_TAIL_LEAPS = 3
_WALLED_LEAPS = 48  # a whitened law that needs more has steep walls; the most skewed benchmark posterior takes half
_WHITENED = Tuning(centre=0, scale=1)


def adapted(step_size: float, acceptance: float, goal: float, look: int) -> float:
    """A Robbins-Monro update towards the `goal`, whose gain falls with the number of looks so far."""
    return step_size * math.exp(1.5 * (acceptance - goal) / math.sqrt(1 + look))


class Candidate(NamedTuple):
    """A place that may hold mass which the chains will miss: the map's centre, with the scale of its surroundings."""

    map: AffineMap
    most_log_mass: float = math.inf


class Starts(NamedTuple):
    """A first preconditioner and chains in its coordinates.

    `convex` is False if V has proved not to be. It may still be `locally_convex`, wherever the chains have found mass.
    """

    map: AffineMap
    chains: Chains
    convex: bool = True
    candidates: tuple[Candidate, ...] = ()
    locally_convex: bool = False


class Exploration:
    """All chains share one step size and path length, tuned on their mean acceptance.

    Attributes
    ----------
    map : AffineMap
    chains : Chains
        In the map's coordinates.
    tuning : Tuning
        It has no map, and says only what is known of convexity.
    path : float
        The length of a path, in whitened standard deviations.
    path_share : float
        The share of that length which seldom leaves the potential's domain.
    last_window : Window
        In the coordinates of `last_map`. Once the chains agree, its `window_length` is several correlation times.
    """

    def __init__(self, form: NormalForm, starts: Starts, request: Request) -> None:
        self.form = form
        self.request = request
        self.tuning = altered(_WHITENED, convex=starts.convex, locally_convex=starts.locally_convex)
        self.is_cautious = not (starts.convex or starts.locally_convex)
        self.chains = starts.chains
        self.map = self.last_map = self.first_map = starts.map
        self.last_window = Window([])
        self.window_length = 0
        self.step_size = min(1.0, 2 * form.dim**-0.25)
        self.path = math.pi / 2
        self.path_share = 1.0
        self.leaps_taken = 0
        self.is_settled = False
        self.meets_walls = False
        self.has_sought_directions = form.smooth.is_whitened

    @property
    def leaps(self) -> int:
        """A path may fall a little short rather than take one more leap."""
        return max(1, min(math.ceil(self.path_share * self.path / self.step_size - 0.2), MOST_LEAPS))

    @property
    def frozen_step_size(self) -> float:
        """Rounding the path up instead would make draws antithetic: better means, worse variances."""
        return min(self.step_size, self.path_share * self.path / self.leaps)

    @property
    def is_split(self) -> bool:
        """Whether the chains are in regions that they do not cross between, or one of them cannot move at all."""
        if self.form.smooth.log_concave or self.window_length < _STUCK_WINDOW:
            return False
        first, last = (self.last_window.looks[end].tally[:, [ACCEPTED, TESTED]] for end in (0, -1))
        accepted, tested = (last - first).T
        is_stuck = bool((accepted < _STUCK * tested).any())
        return is_stuck or (self.window_length >= _SPLIT_WINDOW and self.last_window.agreement.disagreement > SPLIT)

    def run(self, moves: int | None) -> Self:
        """Take exactly `moves`, or as many as the chains need to agree."""
        last_moves = _FIRST_WINDOW if moves is None else min(_FIRST_WINDOW, moves)  # to fit the step to the last map
        left = math.inf if moves is None else moves - last_moves
        length = _FIRST_WINDOW
        while left > 0:
            length = int(left) if left < 3 * length else length
            if length < _FIRST_WINDOW:  # the user's warm-up is too short to whiten by, or to judge
                self._move(length)
                self.is_settled = True
                break
            self.is_settled = self.run_window(length)
            left -= length
            is_spent = length >= _LAST_WINDOW or self.leaps_taken > _MOST_LEAPS_TAKEN
            if moves is None and (self.is_settled or self.is_split or is_spent):
                break
            length *= 2
        self._shorten_for_tails(self._move(last_moves))
        if self.frozen_step_size * self.leaps < _SHORTEST_PATH:
            raise ConvergenceError(
                f"In warm-up the step size fell to {self.frozen_step_size:.2g} standard deviations, too short to "
                f"explore the target. {likely_cause(self.chains, self.form.smooth.cures, self.form.smooth.log_concave)}"
            )
        return self

    def _shorten_for_tails(self, window: Window) -> None:
        """One long rotation is nearly an independent normal proposal, which a long tail rejects again and again.

        Mean acceptance hardly shows that, so the number of leaps also follows the least normal direction.
        """
        if not window.looks or self.leaps >= _MOST_TAIL_LEAPS or self.form.has_walls or self.form.normal is not None:
            return
        kicks = window.rows("gradient") - window.rows("positions")
        kicks = kicks - kicks.mean(axis=0)
        gram = kicks.T @ kicks if len(kicks) > self.form.dim else kicks @ kicks.T
        variance = np.linalg.eigvalsh(gram)[-1] / len(kicks)
        leaps = min(math.ceil(_TAIL_LEAPS * abs(variance) ** 0.25), _MOST_TAIL_LEAPS)
        if leaps > self.leaps:
            self.step_size = self.path_share * self.path / leaps

    def kernel(self) -> Any:
        """The move as it is tuned so far, in the map's coordinates."""
        sampler = Hamiltonian(self.frozen_step_size, leaps=self.leaps)
        return HamiltonianTransition(sampler, self.form.mapped(self.map), self.tuning).kernel()

    def _move(self, moves: int) -> Window:
        """Adapt the step size and the path at each look, under one preconditioner."""
        if not moves:
            return Window([])
        kernel = self.kernel()
        goal = _CAUTIOUS_ACCEPTANCE if self.is_cautious else _ACCEPTANCE
        most_leaps = 4 * max(moves, self.window_length)  # long paths are wasted until the target is whitened
        count = len(self.chains)
        looks = []
        for look, stride in enumerate(strides(moves)):
            leaps = min(self.leaps, most_leaps)
            kernel.set_path(self.frozen_step_size, leaps)
            before = self.chains.tally
            self.chains = self.request.advance(kernel, self.chains, stride)
            lost = float((self.chains.tally[:, LOST] - before[:, LOST]).sum()) / (stride * count)
            # A path that leaves the domain is too long, whatever its step size.
            acceptance = self.chains.tally[:, LATEST].sum() / count / (1 - 0.9 * lost)
            self.step_size = min(math.pi / 2, adapted(self.step_size, min(acceptance, 1), goal, look))
            self.path_share = min(1.0, adapted(self.path_share, 1 - lost, 0.5, look))
            self.meets_walls |= self.window_length > 0 and lost > 0.2
            self.leaps_taken += stride * leaps * (2 if self.is_cautious else 1)
            looks.append(self.chains)
        return Window(looks)

    def run_window(self, length: int) -> bool:
        """Move, then whiten anew. True if there was little left to learn."""
        first = self.window_length == 0
        window = self.last_window = self._move(length)
        self.window_length = length
        self.last_map = self.map
        u = window.rows("positions")
        # Gradients whiten any smooth target at once. If they have not, its shape is set by walls that they miss.
        is_dense = self.map.matrix.is_dense and self.form.is_smooth and not self.is_cautious
        self.meets_walls |= is_dense and length > 2 * _FIRST_WINDOW and self.leaps > _WALLED_LEAPS
        gradient = None if self.form.has_walls or self.meets_walls else window.rows("gradient")
        self._check_nearby(gradient)
        if self.is_cautious:  # a heavy tail has no variance to estimate
            u = u.clip(*np.quantile(u, [0.01, 0.99], axis=0))
        separable = self.form.separable is not None
        diagonal = separable or length <= 2 * _FIRST_WINDOW
        new = refit(self.map, u, gradient, diagonal=diagonal)
        map = new.map
        lacks_directions = new.map.matrix.is_diagonal and not separable
        has_gradients = gradient is not None and self.form.is_smooth
        if lacks_directions and has_gradients and not first and not self.has_sought_directions:
            map = with_extreme_directions(self.form, map)
            self.has_sought_directions = True
        self.chains = self.chains.moved_to(map.enter(self.map.leave(self.chains.positions)))
        # Along a funnel, the draws spread much further than the gradients suggest.
        spread = new.spread.max() if self.is_cautious else np.sqrt(np.mean(new.spread**2))
        self.path = _PATH * (max(1, spread) if map is new.map else 1)
        self.map = map
        if first:
            trusted = self.form.smooth.has_hessian and gradient is not None and not lacks_directions
            return trusted and new.change < _NEARLY_NORMAL and self.leaps <= 2
        if map is not new.map or (diagonal and lacks_directions and self.leaps > 8):
            return False
        return new.change < _SETTLED and window.agreement.holds

    def _check_nearby(self, gradient: Array | None) -> None:
        """A box can hide an endless direction from the search for the mode."""
        moves = self.map.leave(self.chains.positions) - self.first_map.centre
        distance = abs(moves / self.first_map.widths).max(axis=0)
        limit = _RUNAWAY if self.window_length >= _LATE_WINDOW and self.form.smooth.convexity == 0 else 1e100
        if not distance.max() <= limit or (gradient is not None and not abs(gradient).max() < 1e100):
            raise improper(self.form, np.nan_to_num(distance, nan=np.finfo(float).max), "lets the chains run off")
