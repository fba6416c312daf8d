"""An upper bound on total variation from weighted paths, with no coupling."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
