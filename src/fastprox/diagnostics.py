"""Diagnostics on plain (chain, draw, ...) arrays, from this or any other sampler."""

from fastprox._diagnostics.agreement import nested_rhat, rhat
from fastprox._diagnostics.effective_size import ess, mcse
from fastprox._mixing.from_draws import mixing_from_draws
from fastprox._mixing.two_samples import tv_lower

__all__ = ["ess", "mcse", "mixing_from_draws", "nested_rhat", "rhat", "tv_lower"]
