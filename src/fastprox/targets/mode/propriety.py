"""Tell whether a potential rises in every direction from the point where the search for its mode ended."""

from collections.abc import Callable, Iterator

import numpy as np

from fastprox._numerics.operators import Dense, Diagonal
from fastprox._validation.checks import Array, Mask
from fastprox.errors import ConvergenceError
from fastprox.targets.mode.curvature import curvature_at
from fastprox.targets.objective import Objective


def check_proper(target: Objective, x: Array, last_step: Array, descend: Callable[[Array], Array]) -> None:
    """Look along the directions in which V is least likely to rise. `descend` minimises V from a point."""
    curvature = curvature_at(target, x).finite()
    diagonal = curvature.diagonal()
    if (diagonal <= 0).any():
        raise improper(target, (diagonal <= 0).astype(float), "is flat")
    unit, (values, gradients) = np.sqrt(diagonal), target.evaluate(x[None])
    scaled = curvature.array / unit / unit[:, None] if isinstance(curvature, Dense) else None
    suspects = [last_step * unit]
    if scaled is not None:
        flattest = np.linalg.eigh(scaled)[1][:, 0]
        suspects += [flattest, -flattest]
    else:
        # Coordinates that slide away by themselves still have a long way to go; the others have none.
        step = -gradients[0] / diagonal
        suspects.append(np.where(abs(step) > 1e-3 * abs(step).max(), step, 0) * unit)
        suspects += [step * unit for step in _in_flat_columns(target, x)]
    for direction in suspects:
        direction = np.where(_has_prior(target), 0, direction)  # however vague, a prior ends any direction
        if not direction.any():
            continue
        direction = direction / abs(direction).max()
        bend = float(direction @ (direction if scaled is None else scaled @ direction))
        far = x + 100 * direction / unit / np.sqrt(max(bend, 1e-15))
        # What sticks out of the box is rounding, or else the box itself makes this direction proper.
        inside = np.clip(far, target.lower, target.upper)
        if abs((far - inside) * unit).max() >= 1 or not target.evaluate(inside[None])[0][0] < values[0] + 1e-2:
            continue
        # A user's potential may hold a vague prior, which is too flat to see here but draws a search back.
        if not target.smooth.is_callback or abs((descend(inside) - x) * unit).max() > abs((far - x) * unit).max() / 2:
            raise improper(target, direction, "does not rise")


def _has_prior(target: Objective) -> Mask:
    parts = target.smooth.parts()
    if parts is None or not isinstance(parts.precision, Diagonal):
        return np.zeros(target.dim, bool)
    return parts.precision.array > 0


def _in_flat_columns(target: Objective, x: Array) -> Iterator[Array]:
    """Suspects from the full Hessian of the coordinates that no prior, l1 term or bound holds."""
    free = np.ones(target.dim, bool) if target.terms is None else ~target.terms.restricted
    if (found := target.smooth.flat_hessian(x, free)) is None:
        return
    from scipy.linalg import lu_factor, lu_solve

    flat, hessian = found
    unit = np.sqrt(np.diag(hessian))
    factors = lu_factor(hessian / unit / unit[:, None] + 1e-12 * np.eye(len(unit)), check_finite=False)

    def solve(slope: Array) -> Array:
        step = np.zeros(target.dim)
        step[flat] = -lu_solve(factors, slope / unit, check_finite=False) / unit
        return step

    for _ in range(3):  # the first Newton steps finish the proper directions, and leave only an endless one
        x = x + (step := solve(target.evaluate(x[None], terms=False)[1][0, flat]))
    yield step
    step[flat] = np.random.default_rng(0).standard_normal(len(unit)) / unit
    for _ in range(3):  # inverse iteration, towards the flattest direction
        step = solve(step[flat] * unit**2 / abs(step[flat] * unit).max())
    yield step
    yield -step


def improper(target: Objective, direction: Array, behaviour: str) -> ConvergenceError:
    size = abs(direction)
    involved = [target.names[index] for index in np.argsort(-size) if size[index] >= 0.02 * size.max()]
    listed = ", ".join(map(repr, involved[:8])) + (f" and {len(involved) - 8} more" if len(involved) > 8 else "")
    if target.smooth.convexity > 0:
        return ConvergenceError(
            f"The target is proper, but so much wider in some directions than in others that float64 lacks the "
            f"precision to sample it. Give {listed} a tighter prior, or rescale them."
        )
    cure = target.smooth.cures.improper
    return ConvergenceError(
        f"The target is improper: its potential {behaviour} along a direction made of {listed}. {cure}."
    )
