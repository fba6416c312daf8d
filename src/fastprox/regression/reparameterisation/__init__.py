"""Regressions with unknown scales, cutpoints, several predictors or varying effects.

`docs/mathematics/regression.md` derives the change of variables in which their chains run.
"""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
