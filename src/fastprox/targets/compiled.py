"""A target that another package supplies through `fastprox.api`."""

from collections.abc import Callable, Iterable
from typing import Any

from fastprox._validation import checks
from fastprox.targets._foreign import Foreign
from fastprox.targets.base import Restricted, Target
from fastprox.targets.composite import Composite


class CompiledTarget(Restricted):
    """A potential written in Cython or C for whole blocks of chains. Packages usually subclass it.

    Parameters
    ----------
    build : callable
        `build(*arguments)` returns `fastprox.api.to_capsule(target, owner)`.
    *arguments
        They are kept, not copied, so pass arrays that nothing else will change. A pickle holds `build`
        and these, and the process that loads it calls `build` again.
    names : sequence of str, optional
    """

    _base: "_SmoothPart"

    def __init__(self, build: Callable[..., object], *arguments: Any, names: Iterable[str] | None = None) -> None:
        if not callable(build):
            raise TypeError(f"build is {build!r:.40}; pass the function that returns the capsule, and its arguments.")
        smooth = _SmoothPart(build, arguments, names)
        super().__init__(smooth, Composite(smooth, **smooth._compile().terms())._terms)


def own_oracle(target: Target) -> Foreign | None:
    """The compiled object whose oracle serves this very target. Added terms or a tuning make another one."""
    return target._base._compile() if isinstance(target, CompiledTarget) and target._base._has_oracle else None


class _SmoothPart(Target):
    convexity: float = 0.0
    smoothness: float | None = None
    _recipe: tuple[Callable[..., object], tuple[Any, ...]]
    _density: Foreign
    _has_oracle: bool

    def __init__(self, build: Callable[..., object], arguments: tuple[Any, ...], names: Iterable[str] | None) -> None:
        self.__setstate__({"_recipe": (build, arguments)})
        alpha, beta = self._density.curvature()
        alpha, beta = checks.positive("convexity", alpha, zero=True), checks.positive("smoothness", beta, zero=True)
        if 0 < beta < alpha:
            raise ValueError(f"smoothness is {beta:g}, below convexity {alpha:g}; it bounds the Hessian from above.")
        self._set(
            dim=self._density.dim,
            convexity=alpha,
            smoothness=beta or None,
            _has_oracle=self._density.has_oracle(),
            _names=None if names is None else checks.labels(names, self._density.dim),
        )

    def __repr__(self) -> str:
        return f"CompiledTarget(dim={self.dim})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_density"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        build, arguments = state["_recipe"]
        self._set(**state, _density=Foreign(build(*arguments), getattr(build, "__qualname__", "build")))

    def _compile(self) -> Foreign:
        return self._density
