"""Generalised linear models: families, the potential and its cheap surrogate."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
