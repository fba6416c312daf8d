"""Everything about regressions. It is a client of the core, which imports none of it."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
