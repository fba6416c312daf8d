"""A target, a sampler and a tuning, resolved into the one chain that they describe."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from fastprox._engine.chains import ACCEPTED, TESTED, Chains
from fastprox._engine.engine import Engine
from fastprox._geometry.tuning import Tuning
from fastprox._inference.frame import Frame, make_frame
from fastprox._native.failures import DIVERGED, HOPELESS, KernelError
from fastprox._native.threads import serial_blas, thread_count
from fastprox._validation.checks import Array
from fastprox.errors import ConvergenceError, SamplingError
from fastprox.samplers import LMC, Hamiltonian, Langevin, Sampler, check_sampler
from fastprox.samplers._hamiltonian import PERIOD
from fastprox.samplers.kernels import check_pairing, make_kernel
from fastprox.samplers.step_sizes import with_step_size
from fastprox.targets.base import Target, check_target
from fastprox.targets.glm.surrogate import Guide, make_guide
from fastprox.targets.mode.curvature import diagonal_of

_SLOWEST = 1e6  # steps per effective draw


@dataclass(frozen=True, eq=False)
class Plan:
    """`sampler` has its step size and oracle chosen. A plan can be pickled, and an engine cannot."""

    sampler: Sampler
    frame: Frame
    whitened: bool = False
    guide: Guide | None = None

    @property
    def period(self) -> int:
        """The transition repeats after this many steps."""
        return PERIOD if isinstance(self.sampler, Hamiltonian) else 1

    @property
    def correlation_time(self) -> int:
        """Roughly the steps per effective draw, if the target is as well whitened as can be."""
        step = self.sampler.step_size or 0.0
        if isinstance(self.sampler, Hamiltonian):
            step = (step * (self.sampler.leaps or 1)) ** 2 / 2
        variance = 1.0 if self.whitened else 1 / self.frame.target._spectrum.min()
        if 2 * variance > _SLOWEST * step:
            raise ConvergenceError(
                f"With {self.sampler} a chain needs about {2 * variance / step:.2g} steps per effective draw. "
                "Raise step_size, or use the default sampler."
            )
        return max(4, math.ceil(2 * variance / step))

    def engine(self, threads: int | None = None) -> Engine:
        with nullcontext() if self.frame.map is None else serial_blas():
            kernel = make_kernel(self.frame.target, self.sampler, whitened=self.whitened, guide=self.guide)
        return Engine(kernel, self.frame.readout(), thread_count(threads))

    def check(self, chains: Chains) -> None:
        """The diffusion's fine moves follow it only while nearly all of them are accepted."""
        tested = chains.tally[:, TESTED]
        if isinstance(self.sampler, Langevin) and ((tested >= 10) & (chains.tally[:, ACCEPTED] < tested / 2)).any():
            raise SamplingError(
                "A Langevin chain rejected most of its fine moves, so it has not followed the diffusion: V is far "
                f"stiffer there than about the mode. Pass a step_size well below "
                f"{(self.sampler.step_size or 0) * chains.step / tested.max():.2g}, or start nearer the mode."
            )

    @contextmanager
    def advising(self, start: Array) -> Iterator[None]:
        """Add a step size that should work to the errors that a bad one causes."""
        try:
            yield
        except KernelError as error:
            if error.status not in (DIVERGED, HOPELESS):
                raise
            advice = f"It is {self.sampler.step_size:g}; try step_size={self._safer_step(start):.3g}."
            raise KernelError(error.status, error.detail, advice) from None

    def _safer_step(self, start: Array) -> float:
        target, step = self.frame.target, (self.sampler.step_size or 0) / 4
        with suppress(SamplingError), np.errstate(all="ignore"):
            if not isinstance(self.sampler, LMC):
                return min(step, with_step_size(target, replace(self.sampler, step_size=None)).step_size or step)
            if target.smoothness:
                return min(step, 1 / target.smoothness)
            for point in (start, target._mode):
                step = min(step, 0.5 / diagonal_of(target._hessian(point)).sum())
        return step


def make_plan(target: Target, sampler: Sampler, tuning: Tuning | None = None) -> Plan:
    target, sampler = check_target(target), check_sampler(sampler)
    if tuning is None:
        return Plan(with_step_size(target, check_pairing(target, sampler)), Frame(target, target))
    if not isinstance(tuning, Tuning):
        raise TypeError(f"tuning is a {type(tuning).__name__}; pass a Tuning, such as fit.tuning.")
    with serial_blas():
        frame = make_frame(target, tuning.map_for(target.dim), reduce=may_reduce(sampler))
        sampler = check_pairing(frame.target, sampler)
        if tuning.method in (None, sampler.method):
            if isinstance(sampler, Hamiltonian) and sampler.leaps is None:
                sampler = replace(sampler, leaps=_same_path(tuning, sampler.step_size))
            sampler = replace(sampler, step_size=sampler.step_size or tuning.step_size)
        whitened = tuning.centre is not None and tuning.scale is not None
        guide = make_guide(frame.target) if tuning.guided and whitened and isinstance(sampler, Hamiltonian) else None
        return Plan(with_step_size(frame.target, sampler), frame, whitened, guide)


def may_reduce(sampler: Sampler) -> bool:
    """Whether part of the state may be drawn afresh. These three are defined by their dynamics."""
    return sampler.method not in ("lmc", "langevin", "custom")


def _same_path(tuning: Tuning, step_size: float | None) -> int | None:
    if tuning.leaps is None or tuning.step_size is None or step_size is None:
        return tuning.leaps
    return max(1, round(tuning.leaps * tuning.step_size / step_size))
