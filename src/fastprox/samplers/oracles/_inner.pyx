"""The inner-sampler oracle (Altschuler and Chewi, 2024): underdamped Langevin warms up MALA."""
from libc.math cimport ceil, exp, expm1, log, log1p, sqrt

from fastprox._native.density cimport Density
from fastprox._native.memory cimport take
from fastprox._native.streams cimport normals
from fastprox._native.watch cimport NOT_A_NUMBER, OK
from fastprox.samplers.moves._adjusted cimport Move
from fastprox._engine.kernel cimport Block, Oracle, evaluate, follows
from fastprox.samplers.oracles._tangent cimport Backward, Plane, Tangent, take_plane
from fastprox._native.simd.lanes cimport copy, finite, flags, fma, splat, vec


cdef class Inner(Oracle):
    """Both stages take steps of s = 1 / (2 sqrt(d)) in w = sqrt(L) (x - z), where L = beta + 1/h."""

    cdef Density density
    cdef Tangent tangent
    cdef Move move
    cdef double h, s, unit
    cdef long long warm_steps, adjusted_steps

    def __init__(self, Tangent tangent, double step_size, double accuracy):
        self.tangent = tangent
        self.density = tangent.density
        self.dim = tangent.dim
        self.h = step_size
        cdef double stiffness = tangent.beta + 1 / step_size
        cdef double condition = stiffness / (tangent.alpha + 1 / step_size)
        self.s = 0.5 / sqrt(self.dim)
        self.unit = 1 / sqrt(stiffness)
        self.warm_steps = <long long>ceil(condition * log1p(self.dim) / self.s)
        self.adjusted_steps = <long long>ceil(-condition * log(accuracy) / self.s)
        self.move = Move(self.density, None, drift=self.s / stiffness, sd=sqrt(2 * self.s / stiffness),
                         pull=1 / step_size)
        self.uses(tangent, 2 * self.dim + 1, 1)
        self.uses(self.density, 5 * self.dim + 1, self.warm_steps)
        self.uses(self.move, 2 * self.dim + 1, self.adjusted_steps)

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        cdef Backward problem = Backward(y, self.h, NULL)
        cdef Plane plane = take_plane(&scratch, block.groups, self.dim)
        cdef Block chain = block[0]
        cdef Py_ssize_t g
        chain.x = plane.z
        chain.value = plane.value
        chain.gradient = plane.gradient
        chain.tally = NULL
        cdef int status = self.tangent.find(block, &problem, &plane, NULL, scratch)
        if status:
            return status
        if plane.z == y:
            copy(chain.x, y, block.groups * self.dim)
        status = (self.warm_up(&chain, y, scratch)
                  or evaluate(self.density, &chain, chain.x, chain.value, chain.gradient, scratch))
        if status:
            return status
        for g in range(block.groups):
            if flags(block.live[g] & ~finite(chain.value[g])):
                return NOT_A_NUMBER
        for _ in range(self.adjusted_steps):
            status = self.move.apply(&chain, y, scratch)
            if status:
                return status
        copy(block.x, chain.x, block.groups * self.dim)
        return OK

    cdef int warm_up(self, Block* chain, const vec* y, vec* scratch) noexcept nogil:
        """The exponential integrator at friction 2. Coupled pairs share all its noise."""
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec* velocity = take(&scratch, chain.groups * d)
        cdef vec* noise = take(&scratch, 2 * d)
        cdef vec* x = chain.x
        cdef double s = self.s, unit = self.unit, pull = 1 / self.h
        cdef double a = exp(-2 * s), b = -expm1(-2 * s) / 2, velocity_sd = sqrt(-expm1(-4 * s))
        cdef double shared = 2 * b * b / velocity_sd
        cdef double own = sqrt(max(0.0, s - 2 * b + velocity_sd * velocity_sd / 4 - shared * shared))
        cdef vec force, v
        cdef int status
        for g in range(chain.groups):
            if not follows(chain, g):
                normals(chain.streams + g, noise, 2 * d)
            for j in range(d):
                x[g * d + j] += unit * noise[j]
                velocity[g * d + j] = noise[d + j]
        for _ in range(self.warm_steps):
            status = evaluate(self.density, chain, x, NULL, chain.gradient, scratch)
            if status:
                return status
            for g in range(chain.groups):
                if not follows(chain, g):
                    normals(chain.streams + g, noise, 2 * d)
                for j in range(d):
                    force = unit * fma(splat(pull), x[g * d + j] - y[g * d + j], chain.gradient[g * d + j])
                    v = velocity[g * d + j]
                    x[g * d + j] += unit * (b * v - 0.5 * (s - b) * force + shared * noise[j] + own * noise[d + j])
                    velocity[g * d + j] = a * v - b * force + velocity_sd * noise[j]
        return OK
