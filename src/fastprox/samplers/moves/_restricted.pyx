"""A normal law times an l1 factor, on an interval: a mixture of two truncated normals, in log space."""
from fastprox._native.simd.functions cimport exp, expm1, log, log1p, log_ndtr, ndtri_exp
from fastprox._native.simd.lanes cimport clip, flags, larger, less, magnitude, mask, smaller, splat, where


cdef struct Piece:  # a truncated normal, mirrored so that its upper end B is the one nearer the centre
    vec centre
    vec near  # that end, in x
    vec end  # B, in standard units
    vec width  # in standard units
    vec log_end  # log Phi(B)
    vec log_share  # log Phi(A) - log Phi(B)
    vec log_mass  # relative to the density at the piece's peak, so that no large square enters
    mask mirrored
    mask steep  # its mass lies within 1e-4 sd of B


cdef Piece measure(vec centre, double sd, double lower, double upper) noexcept nogil:
    cdef Piece p
    cdef vec unused, rate, a = (lower - centre) * (1 / sd), b = (upper - centre) * (1 / sd)
    p.centre = centre
    p.width = splat((upper - lower) / sd)
    p.mirrored = less(-b, a)
    p.near = where(p.mirrored, splat(lower), splat(upper))
    p.end = where(p.mirrored, -a, b)
    p.log_end = log_ndtr(p.end, &unused)
    if upper - lower == INFINITY:
        p.log_share = splat(-INFINITY)
        p.log_mass = p.log_end
    else:
        p.log_share = log_ndtr(where(p.mirrored, -b, a), &unused) - p.log_end
        p.log_mass = p.log_end + log(-expm1(p.log_share))
    rate = larger(splat(1e-100), -p.end)
    p.log_mass += 0.5 * rate * rate
    # So close to an end, differences of log Phi are mostly rounding, and the law is exponential to 1e-8.
    p.steep = less(p.width, splat(1e-4)) | less(p.end, splat(-1e4))
    if flags(p.steep):
        p.log_mass = where(p.steep, log(-expm1(-rate * p.width) / rate) - 0.9189385332046728, p.log_mass)
    return p


cdef inline vec log_peak(const Piece* p, vec centre, double sd, double slope, double kink) noexcept nogil:
    """The highest value on the piece of -(x - centre)^2 / (2 sd^2) - slope |x - kink|."""
    cdef vec x = where(less(p.end, splat(0)), p.near, p.centre), t = (x - centre) * (1 / sd)
    return -0.5 * t * t - slope * magnitude(x - kink)


cdef Piece either(mask first, const Piece* a, const Piece* b) noexcept nogil:
    cdef Piece p
    cdef size_t k
    for k in range(sizeof(Piece) // sizeof(vec)):
        (<vec*>&p)[k] = where(first, (<const vec*>a)[k], (<const vec*>b)[k])
    return p


cdef vec quantile(const Piece* p, double sd, vec u) noexcept nogil:
    """Increasing in u and in the centre, so that shared uniforms draw two chains together."""
    cdef vec rate, beyond = where(p.mirrored, u, 1 - u), scale = where(p.mirrored, splat(-sd), splat(sd))
    cdef vec x = p.centre + scale * ndtri_exp(p.log_end + log1p(beyond * expm1(p.log_share)))
    if flags(p.steep):
        rate = larger(splat(1e-100), -p.end)
        x = where(p.steep, p.near + scale * log1p(beyond * expm1(-rate * p.width)) / rate, x)
    return x


cdef vec split(const Restriction* r, Py_ssize_t j, vec centre, double sd, Piece* left, Piece* right,
               vec* left_share) noexcept nogil:
    """Measure the pieces on each side of the kink, and return the log normaliser up to a constant."""
    cdef double slope = r.l1[j], kink = r.kink[j], lower = r.lower[j], upper = r.upper[j]
    cdef vec low, high, odds
    cdef double shift = slope * sd * sd
    if slope == 0 or kink <= lower or kink >= upper:
        if kink >= upper:
            shift = -shift
        right[0] = measure(centre - shift, sd, lower, upper)
        left[0] = right[0]
        left_share[0] = splat(0)
        return right.log_mass + log_peak(right, centre, sd, slope, min(max(kink, lower), upper))
    left[0] = measure(centre + shift, sd, lower, kink)
    right[0] = measure(centre - shift, sd, kink, upper)
    low = log_peak(left, centre, sd, slope, kink)
    high = log_peak(right, centre, sd, slope, kink)
    # Both peaks may be the kink, with a value so large that it would swallow the masses.
    cdef vec lead = (high - low) + (right.log_mass - left.log_mass)
    cdef mask right_heavier = less(splat(0), lead)
    odds = exp(-magnitude(lead))
    left_share[0] = where(right_heavier, odds, splat(1)) / (1 + odds)
    return where(right_heavier, high + right.log_mass, low + left.log_mass) + log1p(odds)


cdef vec restricted_draw(const Restriction* r, Py_ssize_t j, vec centre, double sd, vec u,
                         vec* log_mass) noexcept nogil:
    """The u-quantile of coordinate j. Its log normaliser is added to `log_mass`."""
    cdef Piece left, right
    cdef vec share
    log_mass[0] += split(r, j, centre, sd, &left, &right, &share)
    cdef mask on_left = less(u, share)
    cdef Piece chosen = either(on_left, &left, &right)
    u = where(on_left, u, u - share) / where(on_left, share, 1 - share)
    return clip(quantile(&chosen, sd, clip(u, 1.1102230246251565e-16, 0.9999999999999999)), r.lower[j], r.upper[j])


cdef vec restricted_log_mass(const Restriction* r, Py_ssize_t dim, const vec* centre, double sd) noexcept nogil:
    cdef Piece left, right
    cdef vec share, total = splat(0)
    cdef Py_ssize_t j
    for j in range(dim):
        if not is_free(r, j):
            total += split(r, j, centre[j], sd, &left, &right, &share)
    return total


cdef vec penalty(const Restriction* r, Py_ssize_t dim, const vec* x) noexcept nogil:
    """The sum of l1 |x - kink|."""
    cdef vec total = splat(0)
    cdef Py_ssize_t j
    if r != NULL:
        for j in range(dim):
            total += r.l1[j] * magnitude(x[j] - r.kink[j])
    return total


cdef vec shrink(const Restriction* r, Py_ssize_t j, vec x, vec step) noexcept nogil:
    """The proximal map of coordinate j: soft-threshold, then clip."""
    cdef vec reach = step * r.l1[j]
    return clip(larger(x - reach, smaller(x + reach, splat(r.kink[j]))), r.lower[j], r.upper[j])
