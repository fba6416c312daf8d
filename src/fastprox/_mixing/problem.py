"""A chain, its start and the law that it is compared with."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._inference.plan import Plan, make_plan
from fastprox._inference.start import begin, check_start, points_of
from fastprox._mixing.guarantees import Guarantees, find_guarantees
from fastprox._numerics.operators import Diagonal
from fastprox._numerics.tuning import Tuning
from fastprox._prepare import geometry
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.samplers import Sampler
from fastprox.targets import Gaussian
from fastprox.targets.prepared import Prepared, prepare
from fastprox.targets.target import Target, check_target
from fastprox.theory._exact import exact_laws
from fastprox.theory._laws import ExactLaws, OutOfReach, Process, Start
from fastprox.theory._premises import false_constant, is_refuted, why_not_log_concave, with_convexity_tested


@dataclass(frozen=True, eq=False)
class Problem:
    """A chain and its `start`: a Gaussian, or rows of equally likely points, in the user's coordinates."""

    plan: Plan
    start: Gaussian | Array
    against: str
    simulated: bool = False

    @property
    def step_size(self) -> float:
        assert self.plan.sampler.step_size is not None
        return self.plan.sampler.step_size

    @property
    def continuous(self) -> bool:
        return self.plan.transition.process == "langevin"

    @property
    def monotone(self) -> bool:
        """Whether the distance is to the chain's own stationary law, and so never increases."""
        return self.against == "limit" or not self.plan.sampler.biased

    @property
    def has_built_in_moves(self) -> bool:
        """Whether the library's own code draws every move. Another package's oracle is tested, which is no proof."""
        transition = self.plan.transition
        return transition.trusted and not (transition.name == "direct" and transition.form.own_oracle is not None)

    @property
    def has_exact_moves(self) -> bool:
        """The exact oracles reject from under a tangent plane, which takes a convex V."""
        return self.has_built_in_moves and (self.log_concave or self.plan.transition.process != "proximal")

    @property
    def keeps_target(self) -> bool:
        return self.has_exact_moves and not self.plan.sampler.biased

    @property
    def log_concave(self) -> bool:
        """False only if the target is known not to be, as reported or in the chain's coordinates."""
        return False not in (self.plan.frame.prepared.log_concave, self.plan.frame.form.smooth.log_concave)

    @property
    def discretised(self) -> bool:
        """Whether a chain is standing in for the diffusion."""
        return self.simulated and self.continuous and self.plan.frame.inner.as_gaussian() is None

    @property
    def is_singular(self) -> bool:
        """Whether the start lies in fewer dimensions than the target, which may itself lie in a plane."""
        rank = np.count_nonzero(self.start.variances) if isinstance(self.start, Gaussian) else 0
        return bool(rank < self.plan.frame.form.dim)

    @property
    def is_refuted(self) -> bool:
        """Whether a test found that V is not convex, so that chains from one start may all miss a mode."""
        return is_refuted(self.plan.frame.prepared)

    @property
    def doubts(self) -> list[str]:
        """A note for each reason why no simulation of this problem can be certified."""
        notes = []
        if not self.has_built_in_moves:
            notes.append(
                "Nothing here can vouch for an oracle from outside, so nothing is certified. An upper end assumes "
                "that it is exact."
            )
        if not self.log_concave:
            cause = why_not_log_concave(self.plan.frame.prepared)
            notes.append(f"The target is {cause}, so nothing is certified: every chain may have missed a mode.")
        return notes

    def reported(self, points: Array) -> Array:
        """Points in the chain's coordinates, taken to the user's."""
        return self.plan.frame.leave(Chains.begin(points, np.random.default_rng(0)))

    def tested_at(self, points: Array) -> "Problem":
        """With what a further test of convexity finds at these points of the chain, where no probe may have been."""
        frame = self.plan.frame
        frame = replace(frame, prepared=with_convexity_tested(frame.prepared, self.reported(points)))
        return replace(self, plan=replace(self.plan, frame=frame))

    def laws(self, most_blocks: int) -> ExactLaws:
        """The exact laws, or `OutOfReach` with the reason why there are none."""
        return exact_laws(self.plan.frame.inner, self._process(), self.step_size, self.start_law, most_blocks)

    def guarantees(self, *, laws: ExactLaws | None = None, draws: Array | None = None) -> Guarantees | str:
        """What the theory's bounds need, or why they do not apply. `draws` are from the chain's stationary law."""
        try:
            process = self._process()
            start = self.start_law
        except OutOfReach as reason:
            return str(reason)
        if not self.monotone:
            return "LMC's bounds are on the distance to its own limit, which against='limit' measures"
        if refutation := false_constant(self.plan.frame.target, points_of(self.start)):
            return refutation
        known = find_guarantees(self.plan.frame.inner, process, self.step_size, start, laws, draws)
        return known if isinstance(known, str) else replace(known, discretised=self.discretised)

    def _process(self) -> Process:
        if self.plan.transition.process is None:
            raise OutOfReach("the theory covers only Langevin, LMC and Proximal with a built-in exact oracle")
        if not self.log_concave:
            raise OutOfReach(f"the target is {why_not_log_concave(self.plan.frame.prepared)}")
        return self.plan.transition.process

    @cached_property
    def start_law(self) -> Start:
        """The start in the chain's own coordinates, or `OutOfReach` if there it is neither a point nor Gaussian."""
        frame = self.plan.frame
        start = self.start
        if not isinstance(start, Gaussian):
            if len(start) > 1:
                raise OutOfReach("the start is several points, not one point or a Gaussian")
            return Start(frame.enter(start)[0], np.zeros(frame.form.dim))
        if frame.prepared.coordinates is not None:
            raise OutOfReach("the chain has coordinates of its own, in which the start need not be Gaussian")
        mean = frame.enter(start.mean[None])[0]
        root = start.normal.root
        maps = [getattr(change, "matrix", None) for change in frame.changes]
        if all(isinstance(matrix, Diagonal) for matrix in (root, *maps)):
            return Start(mean, (root.array / np.prod([matrix.array for matrix in maps if matrix], axis=0)) ** 2)
        rows = frame.enter(start.mean + root.toarray().T) - mean if frame.changes else root.toarray().T
        return Start(mean, rows.T @ rows)


def default_start(prepared: Prepared) -> Array:
    """Where `evolve` starts unless told otherwise, as one row: the mode or, among linear constraints, a centre."""
    anchor = geometry.anchor(prepared.form)[None]
    target = prepared.target
    return np.clip(prepared.coordinates.leave(anchor), target.lower, target.upper) if prepared.coordinates else anchor


def _is_a_point(prepared: Prepared) -> bool:
    """The chains of such a target have one coordinate, from 0 to 1, that moves nothing."""
    if prepared.coordinates is None or prepared.form.dim > 1:
        return False
    return np.array_equal(*prepared.coordinates.leave(np.array([[0.0], [1.0]])))


def make_problem(target: Target, sampler: Sampler, start: Any, tuning: Tuning | None, against: str) -> Problem:
    checks.choice("against", against, ("target", "limit"))
    origin, _ = check_start(check_target(target), start, None, 1)
    if isinstance(origin, Gaussian) and not origin.variances.any():
        origin, _ = check_start(target, origin.mean, None, 1)
    prepared = with_convexity_tested(prepare(target).defined_at(points_of(origin)), points_of(origin))
    if _is_a_point(prepared):
        raise ValueError("target is a single point, so a chain has nothing to mix; widen a bound or a constraint.")
    plan = make_plan(prepared, sampler, tuning)
    if plan.frame.form.own_oracle is not None and plan.transition.trusted:  # its answers will be called certified
        plan.transition.verify(geometry.mode(plan.frame.form)[None])
    if isinstance(origin, Gaussian):
        return Problem(plan, origin, against)
    if origin is None:
        origin = default_start(prepared)
    points = np.array(origin[:1] if np.all(origin == origin[0]) else origin)
    if target.as_gaussian() is None:
        begin(plan.frame, points, len(points), np.random.default_rng(0))  # refuses an infinite potential
    return Problem(plan, points, against)
