"""The samplers' settings. They hold no state; `evolve` and `sample` run them."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array

ORACLES = ("auto", "direct", "rejection", "approximate", "inner", "metropolis")
OracleFunction: TypeAlias = Callable[[Array, float, np.random.Generator], Any]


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
        return False

    @property
    def method(self) -> str:
        """The name of the transition; a step size suits one method only."""
        return type(self).__name__.lower()


@dataclass(frozen=True)
class LMC(Sampler):
    """Langevin Monte Carlo: x <- x - h grad V(x) + sqrt(2 h) xi, with h = `step_size`.

    There is no accept step, so its stationary law is not the target: on N(0, 1) it has variance
    1 / (1 - h / 2). It is stable for h < 2 / smoothness. None means a tenth of 1 / smoothness.

    Examples
    --------
    >>> LMC(0.1).biased
    True
    """

    @property
    def biased(self) -> bool:
        return True


@dataclass(frozen=True)
class MALA(Sampler):
    """The proposal x - h grad V(x) + sqrt(2 h) xi with an accept step, which makes it exact.

    On a `Composite` the noise comes in two halves; the second is restricted to the box and tilted by
    the l1 term.
    """


@dataclass(frozen=True)
class Langevin(Sampler):
    """The diffusion dX = -grad V(X) dt + sqrt(2) dB, observed every `step_size` units of time.

    Transitions are exact on a Gaussian. Elsewhere each step is a run of fine MALA moves: the target
    is exactly invariant, and the path approximates the diffusion's.
    """


@dataclass(frozen=True)
class Hamiltonian(Sampler):
    """Hamiltonian Monte Carlo: `leaps` gradient steps, then one accept step. The default of `sample`.

    Each move draws a momentum p = xi and a step e, `step_size` times a uniform on (0.6, 1.4), or one
    time in twenty a quarter of that. In the whitened coordinates u of a `Tuning`, a leap is::

        p -= e/2 (grad V(u) - u);  rotate (u, p) by the angle e;  p -= e/2 (grad V(u) - u)

    Without a tuning, in a box or with `step_size` above pi / 2, it is the leapfrog step, reflected at
    the walls. Every eighth move is followed by one short leap, which lets coupled chains meet.
    Under a `guided` tuning a cheaper gradient steers the leaps; the accept step keeps the chain exact.
    """

    _: KW_ONLY
    leaps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.leaps is not None:
            object.__setattr__(self, "leaps", checks.count("leaps", self.leaps))


@dataclass(frozen=True)
class Proximal(Sampler):
    """The Proximal Sampler: y = x + sqrt(h) xi, then x from exp(-V(x) - |x - y|^2 / (2 h)).

    Parameters
    ----------
    step_size : float, optional
        h. With an exact oracle the target is stationary for every h.
    oracle : str or callable
        How the second draw, the restricted Gaussian oracle, is made.

        - "direct": exact, at any h, for Gaussian and separable targets.
        - "rejection": exact, for any convex V. None picks an h that needs about two trials.
        - "auto": "direct" where the target allows it, else "rejection".
        - "approximate", "inner": inexact, for a known smoothness; larger steps in high dimension.
        - "metropolis": one Metropolis-Hastings move. The target is exactly invariant, but this is
          another chain, to which the Proximal Sampler's theory does not apply.
        - A function `(y, step_size, rng) -> x` on (chain, dim) arrays.
    accuracy : float
        The total-variation error allowed per call of an inexact oracle. For "inner" it is nominal.

    Examples
    --------
    >>> Proximal(0.1, oracle="inner").biased
    True
    """

    _: KW_ONLY
    oracle: str | OracleFunction = "auto"
    accuracy: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.oracle):
            checks.choice("oracle", self.oracle, ORACLES)
        object.__setattr__(self, "accuracy", checks.number("accuracy", self.accuracy))
        if not 0 < self.accuracy <= 0.5:
            raise ValueError(f"accuracy is {self.accuracy}; pass a number above 0 and at most 0.5.")

    @property
    def biased(self) -> bool:
        return self.oracle in ("approximate", "inner")

    @property
    def method(self) -> str:
        return self.oracle if isinstance(self.oracle, str) else "custom"


def check_sampler(sampler: Any) -> Sampler:
    if not isinstance(sampler, LMC | MALA | Langevin | Hamiltonian | Proximal):
        raise TypeError(
            f"sampler is {sampler!r:.60}; pass an instance such as Proximal(), LMC(0.01), MALA(), "
            "Hamiltonian() or Langevin()."
        )
    return sampler
