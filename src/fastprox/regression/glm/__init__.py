"""Generalised linear models from arrays, their potential, and its cheap stand-ins."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
