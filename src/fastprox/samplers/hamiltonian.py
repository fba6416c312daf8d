"""Hamiltonian Monte Carlo."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastprox._form._remainder import Remainder
from fastprox._form.form import NormalForm, memoised
from fastprox._form.terms.rows import RowTerms
from fastprox._native.density import Density
from fastprox._native.points import evaluate_points
from fastprox._numerics.operators import Diagonal, Operator, Sparse, stacked
from fastprox._prepare import geometry
from fastprox._validation import checks
from fastprox.samplers import _hamiltonian
from fastprox.samplers.base import OPTIONAL, Sampler, Transition, power_norm
from fastprox.samplers.moves._momenta import MomentumCoupling
from fastprox.samplers.moves._walls import SlantedWalls, Walls

MOST_LEAPS = 256  # the library chooses no more, since a target that needs more is better served by whitening it
_VARIED_PERIOD = 64  # moves after which the path lengths repeat, where the target is not convex
_WIDEST = 8  # the most lanes of any build, since a form and its walls may be sent to another machine


@dataclass(frozen=True)
class Hamiltonian(Sampler):
    """Hamiltonian Monte Carlo: `leaps` gradient steps, then one accept step. The default of `sample`.

    Each move draws a momentum p = xi and a step e, `step_size` times a uniform on (0.6, 1.4), or one
    time in twenty a quarter of that. In the whitened coordinates u of a `Tuning`, a leap is::

        p -= e/2 (grad V(u) - u);  rotate (u, p) by the angle e;  p -= e/2 (grad V(u) - u)

    With up to three such leaps, the uniform is on (0.75, 1.25). With three or more, the first and last kicks and
    rotations are shorter by e/6, and e is longer to make up the path.

    Without a tuning, in a box or with `step_size` above pi / 2, a leap is the leapfrog step, reflected at
    the walls. With a tuning, a gradient too steep for a stable leap reflects p like a wall.
    Under a `guided` tuning a cheaper gradient steers the leaps; the accept step keeps the chain exact.
    Under a `subsampled` one the accept step reads only a few random rows, and is still exact.

    Every `period` moves are followed by one short leap, at which `mixing`'s pairs can meet on any target. With
    one leap a move, on a Gaussian, or with ``period=1``, they can meet on every move.
    """

    _: KW_ONLY
    leaps: int | None = None
    period: int = field(default=8, metadata={OPTIONAL: True})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.leaps is not None:
            object.__setattr__(self, "leaps", checks.count("leaps", self.leaps))
        object.__setattr__(self, "period", checks.count("period", self.period))


class HamiltonianTransition(Transition):
    name = "hamiltonian"
    settings = Hamiltonian
    adjusted = True
    needs_separate_terms = False

    @property
    def period(self) -> int:  # type: ignore[override]
        return math.lcm(self.sampler.period, 1 if self._has_light_tails else _VARIED_PERIOD)

    @property
    def _has_light_tails(self) -> bool:
        return self.tuning.convex or self.tuning.locally_convex

    def default_step(self) -> float:
        form = self.form
        jumps = 0.0
        if geometry.has_oblique_terms(form):  # a leap across a kink or a wall errs at first order in its size
            terms = RowTerms.of(form)
            slopes = evaluate_points(form.smooth.compile(), geometry.anchor(form)[None], False, True)[1]
            jumps = float(np.sum(slopes**2) + np.sum((terms.l1 * terms.norms) ** 2))
        elif form.terms is not None:
            slopes = np.maximum(form.terms.l1, abs(form.evaluate(geometry.mode(form)[None], terms=False)[1][0]))
            jumps = float(np.sum(slopes**2))
        return 1 / math.sqrt(max(power_norm(geometry.spectrum(form), 2), 1.2 * geometry.spectrum(form).max(), jumps))

    def completed(self) -> Self:
        """With `leaps` too, for a path as long as the tuning's, or else a quarter turn of the softest direction."""
        done = super().completed()
        tuning = self.tuning
        if self.sampler.leaps is not None:
            return done
        if tuning.suits(self.name) and tuning.leaps is not None:
            return done.using(leaps=max(1, round(tuning.leaps * (tuning.step_size or done.step_size) / done.step_size)))
        quarter_turn = math.pi / 2 / math.sqrt(geometry.spectrum(self.form).min())
        return done.using(leaps=math.ceil(min(quarter_turn / done.step_size, MOST_LEAPS)))

    def shortened(self, factor: float) -> Self:
        """A divergence is also evidence that the potential is not convex wherever the chains go."""
        leaps = min(math.ceil(self.sampler.leaps / factor), 2 * MOST_LEAPS)
        cautious = replace(self, tuning=replace(self.tuning, locally_convex=False))
        return cautious.using(step_size=self.step_size * factor, leaps=leaps)

    def diffusion_time(self) -> float:
        return (self.step_size * self.sampler.leaps) ** 2 / 2

    def kernel(self, coupling: MomentumCoupling | None = None) -> _hamiltonian.Hamiltonian:
        """`coupling` says how the two chains of a coupled pair share their momenta."""
        walls = _walls_of(self.form)
        whitened = self.tuning.whitens
        density, remainder = self._density()
        has_unit_scale = whitened and self.step_size <= math.pi / 2 and self._has_light_tails
        rotates = has_unit_scale and walls is None
        reflects = has_unit_scale and self.tuning.convex and self.form.smooth.log_concave is not False
        varies = not self._has_light_tails
        settings = (self.step_size, self.sampler.leaps, rotates, reflects, varies, self.sampler.period)
        return _hamiltonian.Hamiltonian(density, walls, *settings, coupling, remainder)

    def _density(self) -> tuple[Density, Remainder | None]:
        """What moves are made on, and if its value is only a stand-in for V, the test of the rest."""
        form, remainder = self._split() if self.tuning.subsampled else (self.form, None)
        guided = self.tuning.whitens and self.tuning.guided
        if guided and remainder is None and form.is_smooth and form.surrogate is not None:
            return form.surrogate.rounded(form.compile())
        return form.compile(leap_size=self.step_size, guided=guided), remainder

    def _split(self) -> tuple[NormalForm, Remainder | None]:
        """The stand-in that moves are made on, and the test of the rest of V. A form with no expansion stays whole."""
        if self.form.origin is None:
            return self.form, None
        stated, map = self.form.origin
        expansion = geometry.expansion(stated)
        if expansion is None:
            return self.form, None
        stand_in, remainder = expansion.split(map, self.form.compile())
        return NormalForm(stand_in), remainder


def _walls_of(form: NormalForm) -> Walls | None:
    if not form.constraints:
        return Walls(form.lower, form.upper) if form.has_walls else None
    lower, upper, normals, gram = _slanted(form)
    return SlantedWalls(lower, upper, normals.compile(np.zeros(len(lower))), gram)


@memoised
def _slanted(form: NormalForm) -> tuple[Any, ...]:
    """The bounds, normals and Gram matrix of every wall, those of the box included."""
    parts = [(rows.lower - rows.offset, rows.upper - rows.offset, rows.matrix) for rows in form.constraints]
    if form.terms is not None and form.terms.bounded.any():
        boxed = form.terms.bounded
        parts.append((form.lower[boxed], form.upper[boxed], Diagonal(np.ones(form.dim)).take(boxed)))
    lower, upper, matrices = zip(*parts, strict=True)
    normals = stacked(list(matrices))
    return np.concatenate(lower), np.concatenate(upper), normals, _gram(normals)


def _gram(normals: Operator) -> Any:
    """N N^T as the kernel reads it: a CSR matrix, or dense rows that are padded to whole vectors."""
    count = normals.shape[0]
    entries = min(np.sum(normals.column_entries.astype(float) ** 2), count**2)
    cure = "use Gibbs(), or a diagonal tuning in place of a dense one"
    checks.fits_in_memory(f"reflections among {count} walls", 2.0 * entries, cure)
    gram = normals.row_gram()
    return gram.array if isinstance(gram, Sparse) else np.pad(gram.array, [(0, 0), (0, -count % _WIDEST)])
