"""Estimators on plain arrays. `fastprox.diagnostics` is their public face."""
