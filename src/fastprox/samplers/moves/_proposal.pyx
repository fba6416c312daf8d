"""Gaussian draws for a block, and the couplings that let two chains meet."""
from fastprox._native.streams cimport STREAM_ROWS, Stream, log_uniform, noisy, noisy_descent, normals, uniform
from fastprox._engine.kernel cimport follows
from fastprox.samplers.moves._restricted cimport is_free, restricted_draw
from fastprox._native.simd.lanes cimport at_most, copy_where, fma, keep, less, mask, splat, where


cdef void add_noise(Block* block, Py_ssize_t dim, const vec* centre, double sd, vec* out) noexcept nogil:
    """out = centre + sd xi. The two must not overlap."""
    cdef Py_ssize_t g
    for g in range(block.groups):
        if not block.coupled:
            noisy(block.streams + g, centre, sd, out, dim)
        elif not follows(block, g):
            normals(block.streams + g, out, dim)
            reflect(block.streams + g, dim, centre, sd, out)
        centre += dim
        out += dim


cdef void reflect(Stream* stream, Py_ssize_t dim, const vec* centre, double sd, vec* out) noexcept nogil:
    """The maximal coupling whose residual is the mirror image. On entry `out` holds the leader's xi."""
    cdef const vec* other = centre + dim
    cdef vec z, x, scale = splat(sd), along = splat(0), length = splat(0)
    cdef double inverse = 1 / sd
    cdef Py_ssize_t j
    for j in range(dim):
        z = (centre[j] - other[j]) * inverse
        along = fma(out[j], z, along)
        length = fma(z, z, length)
    cdef mask meet = at_most(log_uniform(stream), -along - 0.5 * length)
    cdef vec mirror = keep(~meet, -2 * along / length)
    for j in range(dim):
        x = fma(scale, out[j], centre[j])
        out[dim + j] = where(meet, x, fma(scale, out[j], fma(mirror, centre[j] - other[j], other[j])))
        out[j] = x


cdef vec draw_group(Stream* stream, Py_ssize_t dim, const vec* centre, double sd,
                    const Restriction* restriction, vec* out) noexcept nogil:
    cdef Py_ssize_t j, first = 0
    cdef vec log_mass = splat(0)
    for j in range(dim + 1):
        if j < dim and is_free(restriction, j):
            continue
        noisy(stream, centre + first, sd, out + first, j - first)
        if j < dim:
            out[j] = restricted_draw(restriction, j, centre[j], sd, uniform(stream), &log_mass)
        first = j + 1
    return log_mass


cdef void propose(Block* block, Py_ssize_t dim, const vec* x, const vec* gradient, double drift, double sd,
                  const Restriction* restriction, vec* out, vec* log_mass, vec* spare) noexcept nogil:
    """out = x - drift gradient + sd xi, under the restriction if there is one; then `log_mass` gets its normaliser.

    `spare` has room for `dim` rows.
    """
    cdef Py_ssize_t g, j
    if restriction == NULL and not block.coupled:
        for g in range(block.groups):
            noisy_descent(block.streams + g, x + g * dim, gradient + g * dim, drift, sd, out + g * dim, dim)
        return
    for j in range(block.groups * dim):
        spare[j] = fma(splat(-drift), gradient[j], x[j])
    if restriction == NULL:
        add_noise(block, dim, spare, sd, out)
    else:
        add_restricted_noise(block, dim, spare, sd, restriction, out, log_mass)


cdef void add_restricted_noise(Block* block, Py_ssize_t dim, const vec* centre, double sd,
                               const Restriction* restriction, vec* out, vec* log_mass) noexcept nogil:
    """As `add_noise`, under a restriction.

    Distant pairs share their random numbers, which draws them together. In a close pair the follower
    draws on its own and then takes an independence Metropolis step to the leader's point. That keeps
    its law, needs no normaliser, and fails about as often as a maximal coupling.
    """
    cdef Py_ssize_t g, j
    cdef Stream shared, own
    cdef mask close
    cdef vec shift, length, log_ratio
    for g in range(block.groups):
        if not follows(block, g):
            shared = block.streams[g]
            log_mass[g] = draw_group(block.streams + g, dim, centre, sd, restriction, out)
        else:
            length = splat(0)
            for j in range(dim):
                shift = (centre[j] - centre[j - dim]) / splat(sd)
                length = fma(shift, shift, length)
            close = less(length, splat(0.1))
            own = shared
            copy_where(close, <vec*>&own, <vec*>(block.streams + g), STREAM_ROWS)
            log_mass[g] = draw_group(&own, dim, centre, sd, restriction, out)
            copy_where(close, <vec*>(block.streams + g), <vec*>&own, STREAM_ROWS)
            log_ratio = splat(0)
            for j in range(dim):
                shift = (centre[j] - centre[j - dim]) / splat(sd)
                log_ratio = fma((out[j - dim] - out[j]) / splat(sd), shift, log_ratio)
            copy_where(close & at_most(log_uniform(block.streams + g), log_ratio), out, out - dim, dim)
        centre += dim
        out += dim
