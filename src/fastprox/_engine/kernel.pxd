from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density, Query
from fastprox._native.streams cimport Stream, log_uniform
from fastprox._native.watch cimport STOPPED, Watch, spend
from fastprox._native.simd.lanes cimport LANES, count, mask, vec


cdef struct Tally:  # per chain; the columns of Chains.tally
    vec accepted  # the sum of acceptance probabilities
    vec tested  # the number of accept tests
    vec lost  # proposals whose potential was not finite
    vec rejections  # the current run of rejections
    vec longest  # the longest such run
    vec met  # the step at which a coupled pair first agreed, or inf
    vec latest  # the last acceptance probability
    vec divergences  # proposals whose error in energy was huge or not finite
    vec kinetic  # the kinetic energy that the last Hamiltonian move ended with
    vec log_step  # the log of this chain's own factor on a Hamiltonian step, which is zero outside warm-up


cdef struct Block:
    Py_ssize_t groups
    bint coupled  # each odd group follows the even group before it
    long long step  # steps already taken
    vec* x
    vec* value  # V and its gradient at x, for kernels that keep them
    vec* gradient
    Stream* streams
    const mask* live  # false in padding lanes
    Tally* tally
    Watch* watch


cdef class Kernel(Compiled):
    cdef readonly bint keeps_gradient
    cdef readonly Py_ssize_t width
    cdef int begin(self, Block* block, vec* scratch) noexcept nogil
    cdef int step(self, Block* block, vec* scratch) noexcept nogil


cdef class Oracle(Compiled):
    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil


cdef inline int evaluate(Density density, const Block* block, const vec* x, vec* value, vec* gradient,
                         vec* scratch) noexcept nogil:
    """Evaluate at x, count the work of the live lanes, and return a Status."""
    cdef Query query = Query(block.groups, x, value, gradient, block.live, block.watch)
    cdef Py_ssize_t g, lanes = 0
    for g in range(block.groups):
        lanes += count(block.live[g])
    block.watch.values += lanes if value else 0
    block.watch.gradients += lanes if gradient else 0
    if spend(block.watch, density.cost * block.groups * LANES):
        return STOPPED
    return density.evaluate(&query, scratch)


cdef inline bint follows(const Block* block, Py_ssize_t g) noexcept nogil:
    return block.coupled and g % 2 == 1


cdef inline void shared_log_uniforms(Block* block, vec* out) noexcept nogil:
    """log U for an accept test; a coupled pair shares it."""
    cdef Py_ssize_t g
    for g in range(block.groups):
        out[g] = out[g - 1] if follows(block, g) else log_uniform(block.streams + g)
