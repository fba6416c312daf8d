"""Mixing along a family of problems of growing size."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fastprox._inference.interrupts import wants_result
from fastprox._mixing.curve import Mixing
from fastprox._mixing.family import Cutoff
from fastprox._mixing.mixing import mixing
from fastprox._validation import checks
from fastprox._validation.checks import Seed
from fastprox._validation.levels import window_level
from fastprox.samplers import Sampler
from fastprox.targets import Target


def cutoff(
    problem: Callable[[Any], tuple[Target, Sampler, Any] | Mapping[str, Any]],
    sizes: Iterable[float],
    *,
    eps: float = 0.25,
    method: str = "auto",
    against: str = "target",
    chains: int | None = None,
    steps: int | None = None,
    confidence: float = 0.95,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
) -> Cutoff:
    """Compare the mixing window with the mixing time as a problem grows.

    A family has cutoff if their ratio tends to zero: the distance to the target stays near 1, and then
    drops to 0 all at once.

    Parameters
    ----------
    problem : callable
        ``problem(size)`` returns (target, sampler, start), or a dict of `mixing`'s arguments. A dict can give
        each size its own `tuning` and `reference`, and it overrides the options here.
    sizes : iterable of numbers
        Usually dimensions.
    eps : float, default 0.25
        The window runs from level ``1 - eps`` to `eps`, which must be below 1/2.
    method, against, chains, steps, confidence, rng, threads, progress, executor
        As in `mixing`. The confidence is for each size by itself.

    Returns
    -------
    Cutoff

    Raises
    ------
    KeyboardInterrupt
        Its ``result`` is a `Cutoff` of the sizes that were finished. So is that of a `SamplingError`.

    Examples
    --------
    >>> import numpy as np, fastprox as fp
    >>> family = fp.cutoff(lambda d: (fp.Gaussian(np.zeros(d)), fp.Langevin(), np.ones(d)), [256, 10**6])
    >>> [round(ratio.high, 2) for ratio in family.ratios]
    [0.4, 0.17]
    """
    eps, generator = window_level(eps), checks.generator(rng)
    values = np.asarray(list(sizes) if isinstance(sizes, Iterable) else sizes)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf":
        raise ValueError(f"sizes is {sizes!r:.60}; pass one or more numbers, such as [10, 100, 1000].")
    options: dict[str, Any] = {"method": method, "against": against, "chains": chains, "steps": steps}
    options |= {
        "confidence": confidence,
        "rng": generator,
        "threads": threads,
        "progress": progress,
        "executor": executor,
    }
    curves = []
    try:
        for size in values.tolist():
            curves.append(mixing(**(options | _arguments(problem(size), size))))
    except BaseException as stop:
        if wants_result(stop) or isinstance(getattr(stop, "result", None), Mixing):
            stop.result = Cutoff(tuple(values[: len(curves)].tolist()), eps, tuple(curves))  # type: ignore[attr-defined]
        raise
    return Cutoff(tuple(values.tolist()), eps, tuple(curves))


def _arguments(parts: Any, size: float) -> dict[str, Any]:
    if isinstance(parts, tuple | list) and len(parts) == 3:
        return dict(zip(("target", "sampler", "start"), parts, strict=True))
    if not isinstance(parts, Mapping):
        raise TypeError(
            f"problem({size}) returned {parts!r:.60}; return (target, sampler, start), or a dict of mixing's arguments."
        )
    try:
        inspect.signature(mixing).bind(**parts)
    except TypeError as error:
        raise TypeError(f"problem({size}) returned a dict that mixing cannot take: {error}.") from None
    return dict(parts)
