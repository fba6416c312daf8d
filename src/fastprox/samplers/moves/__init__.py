"""Compiled pieces that several samplers share: proposals, the accept step and reflections."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
