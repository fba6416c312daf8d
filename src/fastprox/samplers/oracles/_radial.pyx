"""The exact oracle of a radial target, by rejection in two dimensions whatever the target's own."""
from libc.math cimport INFINITY

from fastprox._engine.kernel cimport Block, Oracle, follows
from fastprox._native.streams cimport Stream, log_uniform, normals, side_stream
from fastprox._native.watch cimport HOPELESS, OK, STOPPED, Watch, spend
from fastprox._native.simd.functions cimport exp, log
from fastprox._native.simd.lanes cimport (
    at_most, clip, count, dot, flags, fma, keep, larger, less, magnitude, mask, root, smaller, splat, vec, where
)

cdef enum:
    NEWTON_STEPS = 100  # a few are usual
    PATIENCE = 10000000  # a draw gives up after this many trials, which take about a second
    # A coupled pair reflects its noise only beyond this squared distance, in units of h. Nearer chains would be thrown
    # past each other.
    DISTANT = 4


cdef struct Envelope:  # V >= base + bend (t^2 + rho^2) / 2 + slope_t t + slope_rho rho, which is tight near `rho`
    vec base, bend, slope_t, slope_rho, rho


cdef class RadialOracle(Oracle):
    """Write x = t y / |y| + rho n, where n is a unit vector across y. In units of `scale`,

        n is uniform, and (t, rho) has density exp(-V(r) - ((t - |y|)^2 + rho^2) / (2 h)) rho^(dim - 2).

    V is bounded below by its tangent in r^2 where the power is at least 2, and by its tangent plane
    otherwise. With the tangent of log rho that makes a Gaussian envelope. Any tangent point gives an
    exact draw, and one near the mode gives few trials. A coupled pair shares its random numbers.
    """

    cdef double power, scale, h

    def __init__(self, Py_ssize_t dim, double power, double scale, double step_size):
        self.dim = dim
        self.power = power
        self.scale = scale
        self.h = step_size / (scale * scale)
        self.scratch = dim
        self.cost = 3 * dim + 60

    cdef int draw(self, Block* block, const vec* y, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, d = self.dim
        cdef vec* noise = scratch
        cdef vec* axis
        cdef Stream shared, trials
        cdef vec length, along, t, rho
        cdef mask at_centre
        cdef int status
        for g in range(block.groups):
            if not follows(block, g):
                # Lanes need different numbers of trials, so those must not advance the chains' own streams.
                shared = side_stream(block.streams + g)
                normals(block.streams + g, noise, d)
            else:
                self.mirror(y + (g - 1) * d, y + g * d, noise)
            trials = shared
            length = root(dot(y + g * d, y + g * d, d))
            status = self.draw_plane(&trials, block.live[g], length * (1 / self.scale), &t, &rho, block.watch)
            if status:
                return status

            axis = block.x + g * d
            at_centre = at_most(length, splat(1e-150))
            length = keep(~at_centre, 1 / length)
            for j in range(d):
                axis[j] = length * y[g * d + j]
            axis[0] = where(at_centre, splat(1), axis[0])
            along = dot(noise, axis, d)
            length = splat(1e-300)
            for j in range(d):
                length += (noise[j] - along * axis[j]) * (noise[j] - along * axis[j])
            t = self.scale * t
            rho = self.scale * rho / root(length)
            for j in range(d):
                axis[j] = fma(t, axis[j], rho * (noise[j] - along * axis[j]))
        return OK

    cdef void mirror(self, const vec* leader, const vec* follower, vec* noise) noexcept nogil:
        """Reflect the noise along the line between a distant pair, as the forward move does, to meet sooner."""
        cdef vec along = splat(0), length = splat(0)
        cdef Py_ssize_t j
        for j in range(self.dim):
            along = fma(noise[j], leader[j] - follower[j], along)
            length = fma(leader[j] - follower[j], leader[j] - follower[j], length)
        along = keep(less(splat(DISTANT * self.h * self.scale * self.scale), length), -2 * along / length)
        for j in range(self.dim):
            noise[j] = fma(along, leader[j] - follower[j], noise[j])

    cdef int draw_plane(self, Stream* stream, mask waiting, vec length, vec* t, vec* rho,
                        Watch* watch) noexcept nogil:
        cdef Envelope envelope = self.envelope(length)
        cdef double order = max(self.dim - 2, 0)  # in the plane rho takes both signs, and on the line it is zero
        cdef vec variance = 1 / (1 / self.h + envelope.bend)
        cdef vec centre_t = variance * (length * (1 / self.h) - envelope.slope_t)
        cdef vec centre_rho = variance * (splat(order) / envelope.rho - envelope.slope_rho)
        cdef vec sd = root(variance), new_t, new_rho, square, ratio, gap
        cdef vec noise[2]
        cdef mask accepted
        t[0] = splat(0)
        rho[0] = splat(0)
        for _ in range(PATIENCE):
            normals(stream, noise, 2)
            new_t = fma(sd, noise[0], centre_t)
            new_rho = fma(sd, noise[1], centre_rho) if self.dim > 1 else splat(0)
            square = new_t * new_t + new_rho * new_rho
            gap = self.potential(square) - envelope.base - 0.5 * envelope.bend * square
            gap -= envelope.slope_t * new_t + envelope.slope_rho * new_rho
            accepted = waiting
            if order > 0:
                ratio = new_rho / envelope.rho
                accepted &= less(splat(0), ratio)
                gap += order * (ratio - 1 - log(larger(ratio, splat(1e-300))))
            accepted &= at_most(log_uniform(stream), -gap)
            t[0] = where(accepted, new_t, t[0])
            rho[0] = where(accepted, new_rho, rho[0])
            watch.trials += count(waiting)
            watch.accepts += count(accepted)
            waiting &= ~accepted
            if not flags(waiting):
                return OK
            if spend(watch, 100):
                return STOPPED
        watch.detail = PATIENCE
        return HOPELESS

    cdef vec potential(self, vec square) noexcept nogil:
        if self.power == INFINITY:  # the margin keeps the rounding of x from carrying it out of the ball
            return keep(~less(square, splat(1 - 1e-13)), splat(INFINITY))
        return exp(0.5 * self.power * log(larger(square, splat(1e-300)))) * (1 / self.power)

    cdef Envelope envelope(self, vec length) noexcept nogil:
        """The tangent at the mode, where r^2 p^2 = (|y| / h)^2 + order p, with p = 1 / h + V'(r) / r."""
        cdef double order = max(self.dim - 2, 1), pull = 1 / self.h
        cdef vec pulled = (length * pull) * (length * pull), stiffness, square, precision, t, slope
        cdef Envelope envelope
        if self.power == INFINITY:
            square = splat(1)
            stiffness = larger(0.5 * (order + root(order * order + 4 * pulled)) - pull, splat(0))
            envelope.base = -0.5 * stiffness
        else:
            square = self.log_mode(pulled, order)
            stiffness = exp((self.power - 2) * square)
            square = exp(2 * square)
            envelope.base = stiffness * square * (1 / self.power - (0.5 if self.power >= 2 else 1))
        precision = pull + stiffness
        envelope.rho = root(splat(order) / precision)
        if self.power >= 2:
            envelope.bend = stiffness
            envelope.slope_t = splat(0)
            envelope.slope_rho = splat(0)
        else:
            t = length * pull / precision
            slope = stiffness * root(square / (t * t + envelope.rho * envelope.rho))
            envelope.bend = splat(0)
            envelope.slope_t = slope * t
            envelope.slope_rho = slope * envelope.rho if self.dim > 2 else splat(0)
        return envelope

    cdef vec log_mode(self, vec pulled, double order) noexcept nogil:
        """log r at the mode, by Newton's method from where it would be without V."""
        cdef double pull = 1 / self.h, exponent = self.power - 2
        cdef vec log_r = 0.5 * log(self.h * (self.h * pulled + order)), stiffness, precision, right, move
        cdef mask moving = less(splat(0), splat(1))
        if exponent > 0:  # start where the stiffness does not overflow
            log_r = smaller(log_r, splat(200 / exponent))
        for _ in range(NEWTON_STEPS):
            stiffness = exp(exponent * log_r)
            precision = pull + stiffness
            right = pulled + order * precision
            move = 2 * log_r + log(precision * precision / right)
            move = move / (2 + exponent * stiffness * (2 / precision - splat(order) / right))
            log_r -= keep(moving, clip(move, -1, 1))
            moving &= less(splat(1e-7 / self.power), magnitude(move))
            if not flags(moving):
                break
        return log_r
