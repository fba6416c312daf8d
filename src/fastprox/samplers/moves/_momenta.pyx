"""Momenta that carry a pair of Hamiltonian chains to one point."""
from fastprox._native.linear cimport Product, multiply, row_major, transposed
from fastprox._native.memory cimport take
from fastprox._native.streams cimport log_uniform
from fastprox._native.simd.lanes cimport at_most, copy_where, dot, fma, keep, less, mask, splat, where

# A shift of length 2 succeeds one time in three. A longer one mostly fails, and its mirror image undoes the
# contraction that equal momenta would have given.
cdef double LONGEST_SQUARED = 4
cdef double ROUNDING_SQUARED = 1e-26  # end points at this relative squared distance differ only by rounding


cdef class MomentumCoupling(Compiled):
    """The end of a trajectory is affine in its momentum if there is one leap, or if V is quadratic.

    Some shift of the leader's momentum then takes the follower to the leader's end. The follower takes that
    momentum as often as a standard normal can, and otherwise the leader's, mirrored. Its law is right
    whatever the shift. For a quadratic V, `curvatures` and `axes` are the eigenvalues and eigenvectors of
    its Hessian, and `axes` is None if that is diagonal.
    """

    def __init__(self, Py_ssize_t dim, curvatures, axes):
        self.dim = dim
        self.scratch = 2 * dim
        self.curvatures, self.axes = self.hold(curvatures, dim), self.hold(axes, dim * dim)

    cdef void couple(self, Block* block, const Leaps* leaps, vec* p, vec* scratch) noexcept nogil:
        """On entry each follower has its leader's momentum."""
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec* shift = take(&scratch, d)
        cdef const vec* x
        cdef const vec* gradient
        cdef vec apart, force, along, length, weight
        cdef mask tries, meets
        if leaps.count > 1 and self.curvatures == NULL:
            return
        for g in range(1, block.groups, 2):
            if leaps.count > 1:
                self.shift_for_quadratic(block, leaps, g, shift, scratch)
            else:
                x, gradient = block.x + (g - 1) * d, block.gradient + (g - 1) * d
                weight = leaps.cosine[2 * g] / leaps.sine[2 * g] if leaps.rotates else 1 / leaps.step[g]
                for j in range(d):
                    apart, force = x[j] - x[d + j], gradient[j] - gradient[d + j]
                    shift[j] = weight * apart - 0.5 * leaps.step[g] * (force - apart if leaps.rotates else force)
            along, length = dot(p + g * d, shift, d), dot(shift, shift, d)
            tries = less(splat(0), length) & less(length, splat(LONGEST_SQUARED))
            meets = at_most(log_uniform(block.streams + g), -along - 0.5 * length)
            weight = where(meets, splat(1), -2 * along / length)
            for j in range(d):
                p[g * d + j] += keep(tries, weight * shift[j])

    cdef void shift_for_quadratic(self, const Block* block, const Leaps* leaps, Py_ssize_t g, vec* shift,
                                  vec* scratch) noexcept nogil:
        """Along each axis the end is a x + b p, and the leaps are run on (1, 0) and (0, 1) to find a and b."""
        cdef Py_ssize_t j, leap, d = self.dim
        cdef vec* apart = scratch if self.axes else shift
        cdef Product enter = transposed(self.axes, d, d), leave = row_major(self.axes, d, d)
        cdef vec sine = leaps.step[g], cosine = splat(1), turn = splat(0)
        cdef vec a, b, a_speed, b_speed, kick
        for j in range(d):
            shift[j] = block.x[(g - 1) * d + j] - block.x[g * d + j]
        if self.axes:
            multiply(&enter, 1, shift, d, apart, d)
        for j in range(d):
            kick = -leaps.step[g] * (self.curvatures[j] - leaps.rotates)
            a = splat(1)
            b = splat(0)
            a_speed = kick_after(leaps, 0) * kick
            b_speed = splat(1)
            for leap in range(leaps.count):
                if leaps.rotates:
                    sine = leaps.sine[angle_of(leaps, leap, g)]
                    cosine = leaps.cosine[angle_of(leaps, leap, g)]
                    turn = -sine
                a, a_speed = fma(sine, a_speed, cosine * a), fma(turn, a, cosine * a_speed)
                b, b_speed = fma(sine, b_speed, cosine * b), fma(turn, b, cosine * b_speed)
                a_speed, b_speed = fma(kick, a, a_speed), fma(kick, b, b_speed)
            apart[j] *= a / b
        if self.axes:
            multiply(&leave, 1, apart, d, shift, d)

    cdef void merge(self, const Block* block, vec* u, vec* value, vec* gradient) noexcept nogil:
        """Give the leader's very proposal to each follower whose own agrees with it up to rounding."""
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec gap, size
        cdef mask same
        for g in range(1, block.groups, 2):
            gap, size = splat(0), dot(u + g * d, u + g * d, d) + dot(block.x + g * d, block.x + g * d, d)
            for j in range(g * d, g * d + d):
                gap = fma(u[j] - u[j - d], u[j] - u[j - d], gap)
            same = less(gap, ROUNDING_SQUARED * size)
            copy_where(same, u + g * d, u + (g - 1) * d, d)
            copy_where(same, gradient + g * d, gradient + (g - 1) * d, d)
            copy_where(same, value + g, value + g - 1, 1)
