"""Automatic step sizes. They depend on the target alone, so that short runs can be blocks of a Gibbs sampler."""

import math
from dataclasses import replace

import numpy as np

from fastprox._native.points import evaluate_points
from fastprox._validation.checks import Array
from fastprox.samplers import Hamiltonian, Proximal, Sampler
from fastprox.targets import Target
from fastprox.targets.mode.curvature import diagonal_of

MOST_LEAPS = 256


def with_step_size(target: Target, sampler: Sampler) -> Sampler:
    """The sampler with every setting that was None chosen. Its oracle must not be "auto"."""
    if sampler.step_size is None:
        sampler = replace(sampler, step_size=_step_size(target, sampler))
    if isinstance(sampler, Hamiltonian) and sampler.leaps is None:
        quarter_period = math.pi / 2 / math.sqrt(target._spectrum.min())
        sampler = replace(sampler, leaps=math.ceil(min(quarter_period / (sampler.step_size or 1), MOST_LEAPS)))
    return sampler


def _step_size(target: Target, sampler: Sampler) -> float:
    match sampler.method:
        case "lmc":
            return 0.1 / stiffness(target)
        case "langevin":
            return 0.1 / target._spectrum.max()
        case "mala":
            return 1 / _norm(target._spectrum, mala_order(target))
        case "hamiltonian":
            return 1 / math.sqrt(max(_norm(target._spectrum, 2), 1.2 * target._spectrum.max(), _jumps(target)))
        case "metropolis":
            return 1 / max(_norm(target._spectrum - target.convexity, 2), target._spectrum.min() / 4)
        case "approximate" if isinstance(sampler, Proximal):
            return min(approximate_bound(target, sampler.accuracy), 1e300)
        case "inner":
            return 0.5 / stiffness(target)
        case "direct":
            parts = target._separable()
            quadratic = parts is None or parts.marginal.convexity == parts.marginal.smoothness
            return 1 / (target._spectrum.min() if quadratic else target._spectrum.max())
        case "rejection":
            if "rejection" not in target._step_sizes:
                target._step_sizes["rejection"] = _two_trial_step(target)
            return target._step_sizes["rejection"]
    raise ValueError("step_size is None, but only you know what suits your own oracle; pass a step_size.")


def mala_order(target: Target) -> int:
    """MALA's step must shrink like dim^(-1 / order); splitting its noise for an l1 term or a box costs one."""
    return 3 if target._terms is None else 2


def _jumps(target: Target) -> float:
    """The sum of the squared slopes at kinks and walls. A leap across one errs at first order in its size."""
    if target._terms is None:
        return 0.0
    slopes = np.maximum(target._terms.l1, abs(target._smooth._evaluate(target._mode[None])[1][0]))
    return float(np.sum(slopes**2))


def _norm(values: Array, power: int) -> float:
    largest = values.max()
    return float(largest * np.sum((values / largest) ** power) ** (1 / power)) if largest > 0 else 0.0


def stiffness(target: Target) -> float:
    """The smoothness where it is known, and else the largest curvature about the mode."""
    return target.smoothness or max(target._smooth.smoothness or 0, float(target._spectrum.max()))


def approximate_bound(target: Target, accuracy: float) -> float:
    """The largest step at which the approximate oracle's error is at most `accuracy`."""
    scale = math.pi * (target.smoothness or 0) * math.sqrt(target.dim + 1) * (2 - math.log2(accuracy))
    return 2 / scale if scale else math.inf


def _two_trial_step(target: Target) -> float:
    """The step at which a fixed set of proposals about the mode is accepted half the time."""
    generator, mode = np.random.default_rng(0), target._mode
    noise = generator.standard_normal((max(4, min(32, 4096 // target.dim)), target.dim))
    noise = np.concatenate([noise, -noise]) / np.sqrt(np.mean(noise**2))
    step = _half_accepted(target, mode[None], noise)
    if target._smooth.smoothness is not None:
        return step
    # V may be flat at its mode and steep where the chain spends its time, as x^4 is.
    typical = mode + generator.standard_normal(noise.shape) / np.sqrt(diagonal_of(target._curvature_at(mode)))
    return min(step, _half_accepted(target, np.clip(typical, target.lower, target.upper), noise))


def _half_accepted(target: Target, anchors: Array, noise: Array) -> float:
    density, alpha = target._smooth._compile(), target.convexity
    with np.errstate(all="ignore"):
        base, slope = evaluate_points(density, anchors, True, True)
    step, longest = float(1 / target._spectrum.sum()), float(4 / target._spectrum.min())
    short, long = 0.0, math.inf
    for _ in range(40):
        points = np.clip(anchors + noise / math.sqrt(alpha + 1 / step), target.lower, target.upper)
        moves = points - anchors
        with np.errstate(all="ignore"):
            gap = evaluate_points(density, points, True, False)[0] - base
            gap -= np.sum(moves * (slope + alpha / 2 * moves), axis=1)
            # Beyond the potential's domain no step size helps, so only points inside it count.
            excess = -np.log2(np.mean(np.exp(-gap.clip(0)[np.isfinite(gap)]))) if np.isfinite(gap).any() else 1.0
        if abs(excess - 1) < 0.05 or (excess < 1 and step >= longest):
            break
        short, long = (step, long) if excess < 1 else (short, step)
        step = math.sqrt(short * long) if short and long < math.inf else min(step / np.clip(excess, 0.1, 10), longest)
    return float(step)
