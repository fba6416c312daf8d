"""Straight-line motion that reflects at walls: billiards."""
cimport cython
from libc.math cimport NAN

import numpy as np

from fastprox._native.linear cimport Linear
from fastprox._native.memory cimport take
from fastprox._native.simd.lanes cimport (
    LANES, fill, flags, fma, larger, less, lowest, magnitude, mask, splat, where, words
)
from fastprox._native.simd.unaligned cimport largest_lane, load


cdef enum:
    # A path with more reflections than this per wall is rejected. Its reverse has as many, so that is exact.
    REFLECTIONS = 64
    # Each bounce waits for the one before it, so this many chains take turns, and the processor overlaps their work.
    ABREAST = 4
    FEW_WALLS = 256  # with more, one bounce keeps the processor busy, and several chains would overflow its cache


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
                at = g * self.dim + j
                lower = splat(self.lower[j])
                upper = splat(self.upper[j])
                x[at] = fma(time[g], p[at], x[at])
                for bounce in range(REFLECTIONS + 1):
                    below = less(x[at], lower)
                    above = less(upper, x[at])
                    if not flags(below | above):
                        break
                    x[at] = where(below, lower + (lower - x[at]), where(above, upper + (upper - x[at]), x[at]))
                    p[at] = where(below | above, -p[at], p[at])
                    if bounce == REFLECTIONS:
                        x[at] = where(below | above, splat(NAN), x[at])


cdef struct Flight:  # the state of one chain's path; here the lanes hold walls, and not chains
    vec* height
    vec* speed
    double* impulse  # the sum of the wall's pushes on p, in units of its normal
    double* lever  # each push times the time that was left after it, summed: the wall's effect on x
    double left  # the time until the path ends, from its last bounce
    double wait, turn  # the time up to that bounce, and its push, which `height` and `speed` have yet to show
    Py_ssize_t wall, bounces
    Py_ssize_t lane  # of its chain, or -1 if no chain is using it


@cython.final
cdef class SlantedWalls(Walls):
    """lower <= N x <= upper. `normals` is N with a zero offset, and `gram` is N N^T, dense or CSR.

    Each chain meets other walls than its neighbours do, so here the lanes hold walls and not chains. A bounce
    updates the walls' speeds from one row of `gram`, and x and p wait for one product at the end.
    """

    cdef Linear normals
    cdef const double* gram
    # A reflection takes from p this multiple of the wall's normal, for each unit of speed.
    cdef const double* turns
    cdef const Py_ssize_t* columns  # NULL if `gram` is dense
    cdef const Py_ssize_t* starts
    cdef Py_ssize_t vectors, stride, abreast

    def __init__(self, lower, upper, Linear normals, gram):
        cdef Py_ssize_t count = len(lower)
        self.normals = normals
        self.vectors = (count + LANES - 1) // LANES
        # The last vector is filled with walls that are never reached.
        far = np.full(self.vectors * LANES - count, np.inf)
        Walls.__init__(self, np.append(lower, -far), np.append(upper, far))
        self.dim = normals.dim
        self.count = count
        self.abreast = ABREAST if count <= FEW_WALLS else 1
        self.cost = 0
        self.turns = self.hold(2 / gram.diagonal()[:count], count)
        if isinstance(gram, np.ndarray):
            self.stride = max(gram.shape[1], self.vectors * LANES)
            self.gram = self.hold(gram, count * self.stride)
        else:
            self.gram = self.hold(gram.data, gram.nnz)
            self.columns = self.hold_indices(gram.indices, gram.nnz)
            self.starts = self.hold_indices(gram.indptr, count + 1)
        self.uses(normals, 2 * count + self.dim + 4 * self.abreast * self.vectors, 4)

    cdef void drift(self, Py_ssize_t groups, vec* x, vec* p, const vec* time, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, i, j, d = self.dim, n = self.count
        cdef vec* height = take(&scratch, groups * n)
        cdef vec* speed = take(&scratch, groups * n)
        cdef vec* change = take(&scratch, groups * d)
        cdef vec* own = take(&scratch, 4 * self.abreast * self.vectors)
        cdef vec end
        cdef mask crossing
        cdef bint any_crossing = False
        self.normals.forward(groups, x, height, scratch)
        self.normals.forward(groups, p, speed, scratch)
        for g in range(groups):
            crossing = words(0)
            for i in range(n):  # the set is convex: a line that ends inside never left it
                end = fma(time[g], speed[g * n + i], height[g * n + i])
                crossing |= less(end, splat(self.lower[i])) | less(splat(self.upper[i]), end)
            any_crossing |= flags(crossing) != 0
            self.fly(flags(crossing), height + g * n, speed + g * n, <const double*>(time + g), own)
            for i in range(g * n, g * n + n):
                height[i] = where(crossing, height[i], splat(0))
                speed[i] = where(crossing, speed[i], splat(0))
            for j in range(g * d, g * d + d):
                x[j] = fma(time[g], p[j], x[j])
        if any_crossing:
            self.normals.backward(groups, height, change, scratch)
            for j in range(groups * d):
                x[j] -= change[j]
            self.normals.backward(groups, speed, change, scratch)
            for j in range(groups * d):
                p[j] -= change[j]

    cdef void fly(self, int lanes, vec* height, vec* speed, const double* time, vec* own) noexcept nogil:
        """Follow the chains in the flagged lanes. Their heights become levers, and their speeds impulses."""
        cdef Flight[ABREAST] flights
        cdef Py_ssize_t k, flying = 0
        for k in range(self.abreast):
            flights[k].lane = -1
        while lanes or flying:
            for k in range(self.abreast):
                if flights[k].lane < 0 and lanes:
                    self.launch(flights + k, lowest(lanes), height, speed, time, own + 4 * k * self.vectors)
                    lanes &= lanes - 1
                    flying += 1
                if flights[k].lane >= 0 and not self.bounces(flights + k):
                    self.land(flights + k, height, speed)
                    flying -= 1

    cdef void launch(self, Flight* flight, int lane, const vec* height, const vec* speed, const double* time,
                     vec* own) noexcept nogil:
        cdef Py_ssize_t i, vectors = self.vectors
        fill(own, 0, 4 * vectors)
        flight[0] = Flight(own, own + vectors, <double*>(own + 2 * vectors), <double*>(own + 3 * vectors),
                           left=time[lane], wait=0, turn=0, wall=0, bounces=0, lane=lane)
        for i in range(self.count):
            (<double*>flight.height)[i] = (<const double*>(height + i))[lane]
            (<double*>flight.speed)[i] = (<const double*>(speed + i))[lane]

    cdef void land(self, Flight* flight, vec* height, vec* speed) noexcept nogil:
        cdef Py_ssize_t i, lane = flight.lane
        for i in range(self.count):
            (<double*>(height + i))[lane] = flight.lever[i]
            (<double*>(speed + i))[lane] = flight.impulse[i]
        flight.lane = -1

    cdef inline bint bounces(self, Flight* flight) noexcept nogil:
        """Take the next bounce, or return False if the path is over."""
        cdef double rate = self.next_wall(flight)
        if not rate * flight.left > 1:
            return False
        flight.wait = 1 / rate
        flight.left -= flight.wait
        flight.turn = (<double*>flight.speed)[flight.wall] * self.turns[flight.wall]
        flight.impulse[flight.wall] += flight.turn
        flight.lever[flight.wall] += flight.turn * flight.left
        flight.bounces += 1
        if flight.bounces < REFLECTIONS * self.count:
            return True
        flight.lever[flight.wall] = NAN
        return False

    cdef inline double next_wall(self, Flight* flight) noexcept nogil:
        """Bring the heights and speeds up to the last bounce. Then find the next wall, and one over the time to it."""
        cdef Py_ssize_t i, vectors = self.vectors
        cdef vec* heights = flight.height
        cdef vec* speeds = flight.speed
        cdef const double* lower = self.lower
        cdef const double* upper = self.upper
        cdef double wait = flight.wait, turn = flight.turn
        cdef const double* row = self.gram + flight.wall * self.stride
        cdef vec height, speed, rate, place = splat(0), best = splat(0), best_place = splat(0)
        cdef bint dense = self.columns == NULL
        if not dense:
            for i in range(vectors):
                heights[i] = fma(splat(wait), speeds[i], heights[i])
            for i in range(self.starts[flight.wall], self.starts[flight.wall + 1]):
                (<double*>speeds)[self.columns[i]] -= turn * self.gram[i]
        for i in range(vectors):
            height = heights[i]
            speed = speeds[i]
            if dense:
                height = fma(splat(wait), speed, height)
                speed = fma(splat(-turn), load(row + i * LANES), speed)
                heights[i] = height
                speeds[i] = speed
            rate = where(less(splat(0), speed), load(upper + i * LANES) - height, height - load(lower + i * LANES))
            rate = magnitude(speed) / larger(rate, splat(1e-200))  # rounding may have crossed the wall
            best_place = where(less(best, rate), place, best_place)
            best = larger(rate, best)
            place += LANES
        return greatest(best, best_place, &flight.wall)


cdef inline double greatest(vec values, vec places, Py_ssize_t* place) noexcept nogil:
    """The largest lane. `place` gets that lane of `places`, plus the lane's number."""
    cdef double top = largest_lane(values)
    cdef int lane = lowest(flags(~less(values, splat(top))))
    place[0] = <Py_ssize_t>(<const double*>&places)[lane] + lane
    return top
