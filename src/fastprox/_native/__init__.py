"""What every compiled part shares: random streams, linear maps, the density interface, threads."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
