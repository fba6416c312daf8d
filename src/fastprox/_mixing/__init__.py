"""How far a chain is from its target, and how long it must run."""

from fastprox._mixing.cutoff import cutoff
from fastprox._mixing.distances import distances
from fastprox._mixing.mixing import mixing
from fastprox._mixing.results import Cutoff, Distances, Mixing

__all__ = ["Cutoff", "Distances", "Mixing", "cutoff", "distances", "mixing"]
