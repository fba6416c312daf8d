"""A target, a sampler and a tuning, resolved into the one chain that they describe."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastprox._engine.engine import Engine
from fastprox._inference.frame import Frame
from fastprox._native.failures import DIVERGED, HOPELESS, KernelError
from fastprox._native.threads import serial_blas, thread_count
from fastprox._numerics.tuning import UNTUNED, Tuning, matched
from fastprox._prepare import geometry
from fastprox._validation.checks import Array
from fastprox._validation.records import altered
from fastprox.errors import ConvergenceError, SamplingError
from fastprox.samplers.base import TRANSITIONS, Sampler, Transition, check_sampler
from fastprox.targets.prepared import Prepared

_SLOWEST = 1e6  # steps per effective draw; a default fit would then take four billion


@dataclass(frozen=True, eq=False)
class Plan:
    """The transition has every setting chosen. A plan can be pickled, and an engine cannot."""

    frame: Frame
    transition: Transition

    @property
    def sampler(self) -> Any:
        return self.transition.sampler

    @property
    def correlation_time(self) -> int:
        """Roughly the steps per effective draw, if the target is as well whitened as can be."""
        variance = 1.0 if self.transition.tuning.whitens else 1 / geometry.spectrum(self.frame.form).min()
        steps = 2 * variance / self.transition.diffusion_time()
        if steps > _SLOWEST:
            raise ConvergenceError(
                f"With {self.sampler} a chain needs about {steps:.2g} steps per effective draw. "
                "Raise step_size, or use the default sampler."
            )
        return max(4, math.ceil(steps))

    def using(self, **settings: Any) -> "Plan":
        return Plan(self.frame, self.transition.using(**settings))

    def with_tuning(self, **options: Any) -> "Plan":
        """For options of the tuning that leave its preconditioner as it is."""
        return Plan(self.frame, altered(self.transition, tuning=altered(self.transition.tuning, **options)))

    @property
    def frozen_tuning(self) -> Tuning:
        """The tuning that gives this very chain to a sampler of the same method with no settings of its own."""
        used = self.sampler
        counts = {name: getattr(used, name, None) for name in ("leaps", "sweeps")}
        return altered(self.transition.tuning, step_size=used.step_size, method=used.method, **counts)

    def engine(self, threads: int) -> Engine:
        with serial_blas() if self.frame.changes else nullcontext():
            return Engine(self.transition.kernel(), self.frame.readout(), thread_count(threads))

    @contextmanager
    def advising(self, start: Array) -> Iterator[None]:
        """Add a step size that should work to the errors that a bad one causes."""
        try:
            yield
        except KernelError as error:
            if error.status not in (DIVERGED, HOPELESS):
                raise
            safer = self.sampler.step_size / 4
            with suppress(SamplingError), np.errstate(all="ignore"):
                safer = min(safer, self.transition.safer_step(start))
            advice = f"It is {self.sampler.step_size:g}; try step_size={safer:.3g}."
            raise KernelError(error.status, error.detail, advice) from None


def make_plan(prepared: Prepared, sampler: Sampler, tuning: Tuning | None = None, near: Array | None = None) -> Plan:
    """`near` has rows of points at which V is defined, at which any search can begin."""
    kind = TRANSITIONS[check_sampler(sampler).method]
    kind.check_gradient(prepared.form)
    if kind.searches(sampler, prepared.form):
        prepared = prepared.defined_at(near)
    if prepared.coordinates and not kind.trusted:
        raise ValueError(
            "oracle is a function, but this target's chains move in coordinates of their own, as under equality "
            "constraints, which it cannot know. Use Proximal() or Hamiltonian()."
        )
    with nullcontext() if tuning is None else serial_blas():
        tuning = matched(tuning, prepared.target.labels) or UNTUNED
        tuning.map_for(prepared.form.dim)  # which checks it, even for a sampler that has no use for it
        usable = tuning if tuning.kind in kind.preconditioners else UNTUNED
        frame = Frame.tuned(prepared, usable, reducible=kind.reducible)
        return Plan(frame, kind(sampler, frame.form, tuning).checked().completed())
