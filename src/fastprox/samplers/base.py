"""A sampler is its settings, which users see, and its transition, which holds all of its behaviour."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastprox._engine.chains import Chains
from fastprox._engine.kernel import Kernel
from fastprox._form.form import NormalForm
from fastprox._form.terms.rows import RowTerms
from fastprox._numerics.tuning import Tuning
from fastprox._prepare import geometry
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox._validation.records import altered

TRANSITIONS: dict[str, type["Transition"]] = {}  # by `Sampler.method`
SAMPLERS: dict[str, type["Sampler"]] = {}  # by class name, as saved files have it
OPTIONAL = "optional"  # marks a setting that a saved file leaves out when it has its default
# At a step h, walls at distances s multiply the trials by about exp(sqrt(h) sum of 1 / s / _WALL_COST), and kinks
# by about exp(h sum of l1^2 / 2).
_WALL_COST = 0.8


@dataclass(frozen=True)
class Sampler:
    """What all samplers share. A `step_size` of None lets the library choose."""

    step_size: float | None = None

    def __post_init__(self) -> None:
        if self.step_size is not None:
            object.__setattr__(self, "step_size", checks.positive("step_size", self.step_size))

    @property
    def biased(self) -> bool:
        """Whether the chain's stationary law differs from the target."""
        return TRANSITIONS[self.method].biased

    @property
    def method(self) -> str:
        """The name of the transition; a step size suits one method only."""
        return _class_name(self).lower()


@dataclass(frozen=True, eq=False)
class Transition:
    """A sampler's Markov transition on one target, whose `form` is in the inner coordinates of the `tuning`.

    A subclass with a `name` is registered. It needs `settings`, `default_step` and `kernel`.

    Attributes
    ----------
    name : str
        The `method` of the samplers that it serves.
    settings : type
        Their class.
    biased : bool
        Its stationary law is not the target.
    trusted : bool
        False if the user's own code draws the moves, so that nothing vouches for them.
    process : {"langevin", "lmc", "proximal"} or None
        The process of the theory that it is.
    adjusted : bool
        It has an accept step, so its kernel knows V and an acceptance probability.
    acceptance_goal : float or None
        Warm-up moves the step size towards this mean acceptance.
    period : int
        The kernel repeats after this many steps.
    reducible : bool
        Only its stationary law matters, so directions that can be drawn exactly may be left out of the chain.
    needs_separate_terms : bool
        Warm-up must not mix coordinates that have an l1 term or a bound.
    preconditioners : tuple of str
        The values of `Tuning.kind` whose coordinates it runs in. Under the others it keeps the target's own.
    """

    sampler: Any
    form: NormalForm
    tuning: Tuning

    name: ClassVar[str]
    settings: ClassVar[type[Sampler]]
    biased: ClassVar[bool] = False
    trusted: ClassVar[bool] = True
    process: ClassVar[Literal["langevin", "lmc", "proximal"] | None] = None
    adjusted: ClassVar[bool] = False
    acceptance_goal: ClassVar[float | None] = None
    period: ClassVar[int] = 1
    reducible: ClassVar[bool] = True
    needs_separate_terms: ClassVar[bool] = True
    preconditioners: ClassVar[tuple[str, ...]] = ("no", "diagonal", "low-rank", "dense")

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TRANSITIONS[cls.name] = cls
            SAMPLERS[cls.settings.__name__] = cls.settings

    @property
    def step_size(self) -> float:
        return self.sampler.step_size

    @classmethod
    def takes_preconditioner(cls, form: NormalForm) -> bool:
        """Whether warm-up should whiten this form for it. A user's oracle knows only the target's own units."""
        return cls.trusted

    @classmethod
    def check_gradient(cls, form: NormalForm) -> None:
        """Raise if the form's gradient is only approximate, and the law of the chain would depend on it."""
        if form.smooth.gradient_from == "differences" and cls.trusted and not cls.adjusted:
            raise ValueError(
                f"{cls.settings.__name__} needs an exact gradient here, but this Potential has none and could not be "
                "traced. Pass its gradient, make it traceable, or use Hamiltonian(), MALA() or "
                "Proximal(oracle='metropolis')."
            )

    @classmethod
    def searches(cls, sampler: Sampler, form: NormalForm) -> bool:
        """Whether setting it up looks for the mode or an edge, and so needs a point at which V is defined."""
        return sampler.step_size is None

    def checked(self) -> "Transition":
        """Itself, or the transition that it stands for. If it cannot serve the target, it names one that can."""
        return self

    def default_step(self) -> float:
        """The step to use if none is given. It depends on the target alone, so that a short run is an exact move."""
        raise NotImplementedError

    def step_for_drift(self, drift: float) -> float:
        """The step size whose proposal moves by this multiple of the gradient, or infinity if none does."""
        return math.inf

    def whitened_step(self) -> float:
        """The step that `sample` begins with, once warm-up has whitened the target."""
        return self.step_size

    def kernel(self) -> Kernel:
        raise NotImplementedError

    def completed(self) -> Self:
        """With every setting that was None taken from the tuning, or else chosen."""
        tuned = self.tuning.step_size if self.tuning.suits(self.name) else None
        return self.using(step_size=self.sampler.step_size or tuned or self.default_step())

    def using(self, **settings: Any) -> Self:
        return altered(self, sampler=replace(self.sampler, **settings))

    def shortened(self, factor: float) -> Self:
        """With a smaller step, after this one has diverged."""
        return self.using(step_size=self.step_size * factor)

    def diffusion_time(self) -> float:
        """Roughly how much time of the Langevin diffusion one step is worth."""
        return self.step_size

    def safer_step(self, start: Array) -> float:
        """A step to suggest once this one has failed on chains from `start`."""
        return self.default_step()

    def check_chains(self, chains: Chains) -> None:
        """Raise if the chains' records show that they are not following this transition."""

    def verify(self, points: Array) -> None:
        """Raise if code from outside the library draws the moves, and draws them wrongly near these points."""

    def require_smooth(self, subject: str) -> None:
        if not self.form.is_smooth:
            raise ValueError(
                f"{subject} needs a smooth target, but this one has a penalty or a box, which is never smoothed. "
                "Use Proximal(oracle='rejection'), Proximal(oracle='metropolis'), MALA() or Hamiltonian()."
            )


def check_sampler(sampler: Any) -> Sampler:
    if _class_name(sampler) not in SAMPLERS:
        raise TypeError(f"sampler is {sampler!r:.60}; pass an instance of {', '.join(SAMPLERS)}, such as MALA().")
    return sampler


def saved_fields(sampler: Sampler) -> dict[str, Any]:
    """Its class's name and its settings. A function is saved as the method's name."""
    name = _class_name(sampler)
    saved: dict[str, Any] = {"name": name}
    for field in fields(SAMPLERS[name]):
        value = getattr(sampler, field.name)
        if OPTIONAL not in field.metadata or value != field.default:
            saved[field.name] = sampler.method if callable(value) else value
    return saved


def _class_name(sampler: Sampler) -> str:
    """A user's subclass behaves as the sampler that it extends."""
    return next((name for name, kind in SAMPLERS.items() if isinstance(sampler, kind)), "Sampler")


def stiffness(form: NormalForm) -> float:
    """The smoothness where it is known, and else the largest curvature about the mode."""
    return form.smoothness or max(form.smooth.smoothness or 0, float(geometry.spectrum(form).max()))


def power_norm(values: Array, power: int) -> float:
    """The p-norm, without overflow."""
    largest = values.max()
    return float(largest * np.sum((values / largest) ** power) ** (1 / power)) if largest > 0 else 0.0


def step_among_rows(form: NormalForm) -> float:
    """The variance of a normal step that the rows' walls and kinks reject about half the time."""
    if not form.matrix_terms:
        return math.inf
    terms = RowTerms.of(form)
    heights = terms.heights(geometry.centre(form).x)
    nearness = terms.norms * (1 / (heights - terms.lower) + 1 / (terms.upper - heights))
    walls = nearness[form.dim :].sum() / _WALL_COST
    kinks = np.sum((terms.l1 * terms.norms)[form.dim :] ** 2)
    return float(1 / max(walls**2 + kinks, 1e-300))
