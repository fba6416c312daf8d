"""Which compiled kernel serves a sampler on a target, and which pairs are refused."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._engine.kernel import Kernel, Oracle
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox.errors import SamplingError
from fastprox.samplers import LMC, MALA, Hamiltonian, Langevin, OracleFunction, Proximal, Sampler
from fastprox.samplers import _hamiltonian as hamiltonian
from fastprox.samplers import _lmc as lmc
from fastprox.samplers import _mala as mala
from fastprox.samplers import _proximal as proximal
from fastprox.samplers.moves import _walls as walls
from fastprox.samplers.oracles import _approximate as approximate
from fastprox.samplers.oracles import _custom as custom
from fastprox.samplers.oracles import _foreign as foreign
from fastprox.samplers.oracles import _gaussian as gaussian
from fastprox.samplers.oracles import _inner as inner
from fastprox.samplers.oracles import _metropolis as metropolis
from fastprox.samplers.oracles import _rejection as rejection
from fastprox.samplers.oracles import _separable as separable
from fastprox.samplers.oracles import _tangent as tangent
from fastprox.samplers.step_sizes import approximate_bound, mala_order, stiffness
from fastprox.targets import Gaussian, Target
from fastprox.targets.compiled import own_oracle
from fastprox.targets.glm.posterior import Regression
from fastprox.targets.glm.surrogate import Guide
from fastprox.targets.terms.coordinate import Terms
from fastprox.targets.transformed import Folded

_MOST_MOVES = 10**8  # per step of the diffusion
_WORST_CONDITION = 1000  # of the inner oracle's problem


def check_pairing(target: Target, sampler: Sampler) -> Sampler:
    """Refuse a method that does not apply, and replace the oracle "auto"."""
    method = sampler.method
    if method in ("lmc", "approximate", "inner") and not target.is_smooth:
        name = "LMC" if method == "lmc" else f"oracle={method!r}"
        raise ValueError(
            f"{name} needs a smooth target, but this one has an l1 term or a box, which is never smoothed. "
            "Use Proximal(oracle='rejection'), Proximal(oracle='metropolis'), MALA() or Hamiltonian()."
        )
    if method in ("approximate", "inner") and target.smoothness is None:
        raise ValueError(
            f"oracle={method!r} needs the target's smoothness, which is None. Give the Potential one, "
            "or use oracle='rejection' or 'metropolis', which need none."
        )
    if method in ("auto", "direct", "rejection") and isinstance(target, Folded):
        raise ValueError(
            "tuning.scale mixes coordinates that have an l1 term or a bound, so no exact oracle applies. "
            "Make those rows of it diagonal, or use oracle='metropolis' or Hamiltonian()."
        )
    if method == "langevin" and isinstance(target, Folded) and target.terms.bounded.any():
        raise ValueError(
            "tuning.scale mixes coordinates that have a bound, so Langevin cannot reflect at the walls. "
            "Make those rows of it diagonal, or use Hamiltonian()."
        )
    if method in ("auto", "direct") and isinstance(sampler, Proximal):
        has_direct = any(part is not None for part in (own_oracle(target), target.as_gaussian(), target._separable()))
        if method == "direct" and not has_direct:
            raise ValueError(
                "oracle is 'direct', but the target is neither Gaussian nor separable, and has no compiled oracle "
                "that holds under its tuning and terms; use 'rejection'."
            )
        return replace(sampler, oracle="direct" if has_direct else "rejection")
    return sampler


def make_kernel(target: Target, sampler: Sampler, *, whitened: bool, guide: Guide | None = None) -> Kernel:
    """`sampler` has passed `check_pairing` and has a step size. In `whitened` coordinates V is near |u|^2 / 2."""
    h = sampler.step_size or 0.0
    match sampler:
        case LMC():
            _check_stable(target, h)
            if isinstance(target, Gaussian) and (precision := target._hessian(target.mean)).ndim == 1:
                return lmc.DiagonalLMC(target._compile(), h, target.mean, precision)
            return lmc.LMC(target._compile(), h)
        case MALA():
            return mala.MALA(*_parts(target), h)
        case Langevin():
            return _diffusion(target, h)
        case Hamiltonian(leaps=leaps):
            box = walls_of(target)
            density = target._compile_for_leaps(h) if guide is None else guide.steering(target._compile())
            return hamiltonian.Hamiltonian(density, box, h, leaps or 1, whitened and box is None and h <= math.pi / 2)
        case Proximal(oracle="metropolis"):
            return metropolis.Metropolised(*_parts(target), h, 1.0 if whitened else target.convexity)
    assert isinstance(sampler, Proximal)
    return proximal.Proximal(make_oracle(target, sampler), h)


def make_oracle(target: Target, sampler: Proximal) -> Oracle:
    h, beta = sampler.step_size or 0.0, target.smoothness or 0.0
    if callable(sampler.oracle):
        return custom.PythonOracle(_CustomCall(sampler.oracle, h, target), target.dim)
    if sampler.oracle == "direct":
        return _direct(target, h)
    if sampler.oracle == "approximate":
        if h > (bound := approximate_bound(target, sampler.accuracy)) * (1 + 1e-12):
            raise ValueError(
                f"step_size is {h:g}, but oracle='approximate' reaches accuracy={sampler.accuracy:g} only up to "
                f"{bound:.4g}. Lower it, or pass step_size=None."
            )
        return approximate.Approximate(tangent.Tangent(target._compile(), 0, math.inf, target.dim / 2), h)
    if sampler.oracle == "inner":
        if (beta + 1 / h) / (target.convexity + 1 / h) > _WORST_CONDITION:
            raise ValueError(f"step_size is {h:g}, far too large for oracle='inner'; pass about {0.5 / beta:.4g}.")
        return inner.Inner(tangent.Tangent(target._compile(), target.convexity, beta, 0.01), h, sampler.accuracy)
    return _rejection(target._smooth, target._terms, h)


def _compiled(terms: Terms | None) -> Any:
    return None if terms is None else terms.compile()


def _parts(target: Target) -> tuple[Any, Any]:
    return target._smooth._compile(), _compiled(target._terms)


def _rejection(smooth: Target, terms: Terms | None, h: float) -> rejection.Rejection:
    beta, refuge = smooth.smoothness, None
    if beta is None and isinstance(smooth, Regression):  # exp overflows far out
        refuge = smooth._refuge if terms is None else np.clip(smooth._refuge, terms.lower, terms.upper)
    plane = tangent.Tangent(smooth._compile(), smooth.convexity, math.inf if beta is None else beta, 1, refuge)
    return rejection.Rejection(plane, _compiled(terms), h)


def _direct(target: Target, h: float) -> Oracle:
    if (source := own_oracle(target)) is not None:
        return foreign.ForeignOracle(source, h)
    normal, parts, terms = target.as_gaussian(), target._separable(), target._terms
    if normal is not None:
        kept = normal.variances / (normal.variances + h)
        return gaussian.Autoregression(normal.mean, normal.axes, kept, np.sqrt(kept * h))
    assert parts is not None
    standard = None if terms is None else terms.in_terms_of(parts.loc, parts.scale)
    marginal = _rejection(parts.marginal, None, h)
    return separable.Coordinatewise(marginal, parts.loc, parts.scale, _compiled(terms), _compiled(standard))


def _diffusion(target: Target, time: float) -> Kernel:
    normal = target.as_gaussian()
    if normal is not None:
        rate = time / normal.variances
        spread = np.sqrt(-normal.variances * np.expm1(-2 * rate))
        return proximal.Proximal(gaussian.Autoregression(normal.mean, normal.axes, np.exp(-rate), spread), 0)
    # At this size MALA rejects under 1% of its moves, and its drift is within about 1% of the diffusion's.
    moves = time * stiffness(target) * target.dim ** (1 / mala_order(target)) / 0.02
    if moves > _MOST_MOVES:
        raise ValueError(
            f"step_size is {time:g}, which on this target takes {moves:.2g} fine moves per step; "
            f"pass at most {time * _MOST_MOVES / moves:.2g}."
        )
    return mala.MALA(*_parts(target), time / max(1, math.ceil(moves)), max(1, math.ceil(moves)))


def _check_stable(target: Target, h: float) -> None:
    """Refuse a step at which LMC is certain to diverge, however few steps are asked for."""
    normal = target.as_gaussian()
    floor = target.convexity if normal is None else normal.smoothness
    if isinstance(target, Regression):
        floor = max(floor, target._prior_spectrum.max())
    if h * floor >= 2:
        raise SamplingError(
            f"step_size is {h:g}, and LMC diverges on this target from {2 / floor:.4g} up. "
            f"Try step_size={1 / stiffness(target):.3g}."
        )


def walls_of(target: Target) -> walls.Walls | None:
    terms = target.terms if isinstance(target, Folded) else target._terms
    if terms is None or not terms.bounded.any():
        return None
    if not isinstance(target, Folded):
        return walls.Walls(terms.lower, terms.upper)
    box, centre = terms.take(terms.bounded), target.map.centre[terms.bounded]
    checks.fits_in_memory("the walls of the box", 2.0 * len(centre) * target.dim, "use a diagonal tuning.scale")
    normals = target.map.rows(terms.bounded)
    return walls.SlantedWalls(box.lower - centre, box.upper - centre, normals, normals @ normals.T)


class _CustomCall:
    def __init__(self, function: OracleFunction, step_size: float, target: Target) -> None:
        self.function, self.step_size, self.lower, self.upper = function, step_size, target.lower, target.upper

    def __call__(self, y: Array, seed: list[int]) -> Array:
        name = "the oracle's result"
        x = checks.floats(name, self.function(y, self.step_size, np.random.default_rng(seed)), copy=False)
        if x.shape != y.shape:
            raise ValueError(f"oracle returned shape {x.shape}; it must return one point per chain, shape {y.shape}.")
        good = np.isfinite(x) & (x >= self.lower) & (x <= self.upper)
        checks.require(name, x, good, "it must be finite and inside the target's box")
        return x
