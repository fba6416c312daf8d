"""Take chains through a kernel: blocks, threads, interrupts, progress and shards."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)
