"""Straight-line motion that reflects at the walls of a box."""
from libc.math cimport INFINITY, NAN

from fastprox._native.linear cimport Product, multiply, row_major
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport LANES, flags, fma, lane_of, less, mask, splat, where, words

# A path with more reflections than this per wall is rejected. Its reverse has as many, so that is exact.
cdef enum:
    REFLECTIONS = 64


cdef class Walls(Compiled):
    """lower <= x <= upper, coordinate by coordinate."""

    def __init__(self, lower, upper):
        self.dim = self.count = len(lower)
        self.cost = self.count
        self.lower = self.hold(lower, self.count)
        self.upper = self.hold(upper, self.count)

    cdef void drift(self, Py_ssize_t groups, vec* x, vec* p, const vec* time, vec* scratch) noexcept nogil:
        """Move x along p for `time`, turning p at each wall."""
        cdef Py_ssize_t g, j, at, bounce
        cdef vec lower, upper
        cdef mask below, above
        for g in range(groups):
            for j in range(self.dim):
                at, lower, upper = g * self.dim + j, splat(self.lower[j]), splat(self.upper[j])
                x[at] = fma(time[g], p[at], x[at])
                for bounce in range(REFLECTIONS + 1):
                    below, above = less(x[at], lower), less(upper, x[at])
                    if not flags(below | above):
                        break
                    x[at] = where(below, lower + (lower - x[at]), where(above, upper + (upper - x[at]), x[at]))
                    p[at] = where(below | above, -p[at], p[at])
                    if bounce == REFLECTIONS:
                        x[at] = where(below | above, splat(NAN), x[at])


cdef class SlantedWalls(Walls):
    """lower <= normals x <= upper: a box seen through a dense preconditioner. `gram` is N N^T."""

    cdef const double* normals
    cdef const double* gram

    def __init__(self, lower, upper, normals, gram):
        Walls.__init__(self, lower, upper)
        self.dim = normals.shape[1]
        self.normals = self.hold(normals, self.count * self.dim)
        self.gram = self.hold(gram, self.count * self.count)
        self.scratch, self.cost = 2 * self.count, normals.size

    cdef void drift(self, Py_ssize_t groups, vec* x, vec* p, const vec* time, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, i, j, lane, slot, d = self.dim, n = self.count
        cdef vec* height = take(&scratch, groups * n)
        cdef vec* speed = take(&scratch, groups * n)
        cdef Product product = row_major(self.normals, n, d)
        cdef vec end, left
        cdef mask crossing
        multiply(&product, groups, x, d, height, n)
        multiply(&product, groups, p, d, speed, n)
        for g in range(groups):
            crossing, left = words(0), time[g]
            for i in range(n):  # the box is convex: a line that ends inside never left it
                end = fma(left, speed[g * n + i], height[g * n + i])
                crossing |= less(end, splat(self.lower[i])) | less(splat(self.upper[i]), end)
            for lane in range(LANES):
                if flags(crossing) >> lane & 1:
                    slot = g * LANES + lane
                    self.bounce(lane_of(x, d, slot), lane_of(p, d, slot), lane_of(height, n, slot),
                                lane_of(speed, n, slot), <double*>&left + lane)
            for j in range(g * d, g * d + d):
                x[j] = fma(left, p[j], x[j])

    cdef void bounce(self, double* x, double* p, double* height, double* speed, double* left) noexcept nogil:
        """Take one lane to its last reflection, and leave in `left` the time that remains."""
        cdef Py_ssize_t i, j, wall, d = self.dim, n = self.count
        cdef double wait, first, v, turn
        for _ in range(REFLECTIONS * n):
            first, wall = INFINITY, 0
            for i in range(n):
                v = speed[i * LANES]
                wait = ((self.upper[i] if v > 0 else self.lower[i]) - height[i * LANES]) / v
                if v != 0 and wait < first:
                    first, wall = wait, i
            if not first < left[0]:
                return
            first = max(first, 0.0)
            left[0] -= first
            turn = 2 * speed[wall * LANES] / self.gram[wall * n + wall]
            for j in range(d):
                x[j * LANES] += first * p[j * LANES]
                p[j * LANES] -= turn * self.normals[wall * d + j]
            for i in range(n):
                height[i * LANES] += first * speed[i * LANES]
                speed[i * LANES] -= turn * self.gram[wall * n + i]
        left[0] = NAN
