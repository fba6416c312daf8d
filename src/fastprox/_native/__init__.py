"""What every compiled part shares: random streams, linear maps, the density interface, checks."""

import os

# OpenMP reads these once, as it loads. Threads that spin for long make a small fit ten times slower whenever
# another program holds a core; this many spins just bridge the Python between two jobs. The settings are taken
# back, so that other libraries keep their default.
_waiting = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "3000"}
_ours = {} if _waiting.keys() & os.environ.keys() else _waiting
os.environ.update(_ours)
try:
    from fastprox._native.dispatch import variant_folders
finally:
    for _name in _ours:
        del os.environ[_name]

__path__ += variant_folders(__path__)
