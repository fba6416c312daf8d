"""One file per sampler, each beside its compiled kernel."""

from fastprox._native.dispatch import variant_folders

__path__ += variant_folders(__path__)

from fastprox.samplers.base import LMC, MALA, Hamiltonian, Langevin, OracleFunction, Proximal, Sampler, check_sampler
