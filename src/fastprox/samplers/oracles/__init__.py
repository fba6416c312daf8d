"""The restricted Gaussian oracles of the Proximal Sampler, each beside its kernel."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
