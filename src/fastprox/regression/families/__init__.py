"""The laws that an outcome may have, each beside its compiled link."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
