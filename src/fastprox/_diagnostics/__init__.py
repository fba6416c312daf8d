"""Estimators on plain arrays. `fastprox.diagnostics` is their public face."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
