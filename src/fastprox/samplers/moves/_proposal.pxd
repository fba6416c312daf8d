from fastprox._engine.kernel cimport Block
from fastprox.samplers.moves._restricted cimport Restriction
from fastprox._native.simd.lanes cimport vec


cdef void add_noise(Block* block, Py_ssize_t dim, const vec* centre, double sd, vec* out) noexcept nogil
cdef void propose(Block* block, Py_ssize_t dim, const vec* x, const vec* gradient, double drift, double sd,
                  const Restriction* restriction, vec* out, vec* log_mass, vec* spare) noexcept nogil
