# Elementary and special functions of a vector of lanes. Each is right for every argument, infinite or NaN too.
from libc cimport math
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, M_LN2, M_PI, M_SQRT2, NAN

from fastprox._native.simd cimport functions
from fastprox._native.simd.functions cimport expm1, log_batch, ndtri_exp, sincos, tail_batch
from fastprox._native.simd.lanes cimport (
    LANES, at_most, equal, finite, flags, fma, keep, larger, less, magnitude, mask, root, smaller, splat, vec, where)


cdef extern from "elementary.h" nogil:
    void decay_fraction "fp_decay_fraction"(vec* above, vec* below, const vec* x, int n)
    void exp_split "fp_exp_split"(vec* rounded, vec* rest, const vec* x, int n)
    vec power_of_two "fp_power_of_two"(vec rounded)


cdef enum:
    BATCH = 4  # long polynomials that are computed side by side, so that none waits for its own last term
    SHIFT = 10  # from here up, seven terms of Stirling's series and of its derivatives reach rounding error


cdef inline vec indicator(mask lanes) noexcept nogil:
    return keep(lanes, splat(1))


cdef inline mask has_zero(vec a, vec b) noexcept nogil:
    return equal(a, splat(0)) | equal(b, splat(0))


cdef inline vec times(vec a, vec b) noexcept nogil:
    """a b, which is zero if either is, even beside an infinity or a NaN."""
    return keep(~has_zero(a, b), a * b)


cdef inline vec times_add(vec a, vec b, vec c) noexcept nogil:
    return where(has_zero(a, b), c, fma(a, b, c))


cdef inline vec maximum(vec a, vec b) noexcept nogil:
    return where(equal(a, a), larger(a, b), a)


cdef inline vec minimum(vec a, vec b) noexcept nogil:
    return where(equal(a, a), smaller(a, b), a)


cdef inline vec step(vec a, vec b) noexcept nogil:
    """One where a is the larger, and a half at a tie."""
    return where(equal(a, b), splat(0.5), indicator(less(b, a)))


cdef inline vec sign(vec x) noexcept nogil:
    return where(less(splat(0), x), splat(1), where(less(x, splat(0)), splat(-1), x))


cdef inline vec signed_like(vec x, vec size) noexcept nogil:
    return where(less(x, splat(0)), -size, size)


cdef inline vec nearest(vec x) noexcept nogil:
    """The nearest integer, and the even one at a tie. From 2^52 up, every number is an integer."""
    cdef vec size = magnitude(x), whole = splat(4503599627370496.0)
    return where(less(size, whole), signed_like(x, (size + whole) - whole), x)


cdef inline vec floor(vec x) noexcept nogil:
    cdef vec rounded = nearest(x)
    return rounded - indicator(less(x, rounded))


cdef inline vec exp(vec x) noexcept nogil:
    """Far from overflow, a shorter form gives the same bits. So it does for the logarithms below."""
    cdef vec rounded, rest
    if flags(less(splat(690), magnitude(x))):
        return functions.exp(x)
    exp_split(&rounded, &rest, &x, 1)
    return fma(rest, power_of_two(rounded), power_of_two(rounded))


cdef inline bint are_normal(vec x) noexcept nogil:
    return flags(at_most(splat(DBL_MIN), x)) & flags(less(x, splat(INFINITY))) == (1 << LANES) - 1


cdef inline vec log(vec x) noexcept nogil:
    cdef vec result
    if not are_normal(x):
        return functions.log(x)
    log_batch(&result, &x, 1)
    return result


cdef inline vec log1p(vec x) noexcept nogil:
    """The quotient restores what rounding 1 + x lost."""
    cdef vec total = x + 1.0
    if are_normal(total):
        return functions.log1p(x)
    cdef vec logarithm = functions.log(total)
    return logarithm + keep(finite(logarithm), (x - (total - 1.0)) / total)


cdef inline vec power(vec base, vec exponent, vec log_size) noexcept nogil:
    """`log_size` is log |base|."""
    cdef vec size = exp(times(exponent, log_size))
    cdef mask is_negative = less(base, splat(0))
    if not flags(is_negative):
        return size
    size = where(is_negative & equal(magnitude(exponent - 2.0 * nearest(0.5 * exponent)), splat(1)), -size, size)
    return where(is_negative & finite(base) & ~equal(nearest(exponent), exponent), splat(NAN), size)


cdef inline vec logistic_tail(vec x) noexcept nogil:
    """1 / (1 + exp(|x|)), from which the logistic function, its complement and their logarithms all follow."""
    cdef vec above, below
    decay_fraction(&above, &below, &x, 1)
    return above / (above + below)


cdef inline vec logaddexp(vec a, vec b, vec tail) noexcept nogil:
    """`tail` is the logistic tail of a - b, which is NaN for equal infinities."""
    return where(equal(a, b), a + M_LN2, larger(a, b) - functions.log1p(-tail))


cdef inline vec tanh(vec x) noexcept nogil:
    cdef vec decay = expm1(-2.0 * magnitude(x))
    return signed_like(x, -decay / (decay + 2.0))


cdef inline vec cosh(vec x) noexcept nogil:
    cdef vec growth = exp(magnitude(x))
    return 0.5 * (growth + splat(1) / growth)


cdef inline vec sinh(vec x) noexcept nogil:
    cdef vec growth = expm1(magnitude(x))
    return signed_like(x, 0.5 * growth * (1.0 + splat(1) / (growth + 1.0)))


cdef inline vec sine_or_cosine(vec x, bint is_sine) noexcept nogil:
    """2 pi is split in three, so that its multiples are exact. That holds to 1e6, and the C library does the rest."""
    cdef vec sine, cosine, turns = nearest(x * (0.5 / M_PI))
    cdef vec angle = fma(turns, splat(-6.2831853069365025), x)
    angle = fma(turns, splat(-2.4308402025215864e-10), angle)
    sincos(fma(turns, splat(-8.089064995183803e-21), angle), &sine, &cosine)
    cdef vec result = sine if is_sine else cosine
    cdef unsigned far = flags(less(splat(1e6), magnitude(x)))
    cdef int lane
    for lane in range(LANES if far else 0):
        if far >> lane & 1:
            (<double*>&result)[lane] = math.sin((<double*>&x)[lane]) if is_sine else math.cos((<double*>&x)[lane])
    return result


cdef inline vec arctan(vec x) noexcept nogil:
    """The angle is halved twice, which leaves a tangent under 0.2 for Taylor's series."""
    cdef mask is_steep = less(splat(1), magnitude(x))
    cdef vec t = where(is_steep, splat(1) / magnitude(x), magnitude(x)), total = splat(0)
    cdef int k
    for _ in range(2):
        t = t / (1.0 + root(fma(t, t, splat(1))))
    for k in range(23, 0, -2):
        total = fma(total, -t * t, splat(1.0 / k))
    total = 4.0 * t * total
    return signed_like(x, where(is_steep, 0.5 * M_PI - total, total))


cdef inline vec reflected(vec x, vec* sine, vec* cosine) noexcept nogil:
    """1 - x where x is negative, and x elsewhere. Also the sine and cosine of pi x, up to a sign that they share."""
    sincos(M_PI * (x - nearest(x)), sine, cosine)
    return where(less(x, splat(0)), 1.0 - x, x)


cdef inline vec gammaln(vec x) noexcept nogil:
    """log |Gamma(x)|, by Stirling's series at an argument that is raised by SHIFT if it is small."""
    cdef mask is_negative = less(x, splat(0))
    cdef vec sine = splat(0), cosine, y = reflected(x, &sine, &cosine) if flags(is_negative) else x
    cdef mask is_small = less(y, splat(SHIFT))
    cdef vec product = y
    cdef int k
    for k in range(1, SHIFT):
        product = product * (y + <double>k)
    y = y + keep(is_small, splat(SHIFT))
    cdef vec r = splat(1) / y
    cdef vec s = r * r
    cdef vec total = 1.0 / 1188 - s * (691.0 / 360360 - s * (1.0 / 156))
    total = r * (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s * total))))
    total = fma(y - 0.5, log(y) - 1.0, total + 0.41893853320467274) - keep(is_small, log(product))
    if flags(is_negative):
        return where(is_negative, log(splat(M_PI) / magnitude(sine)) - total, total)
    return total


cdef inline vec digamma(vec x) noexcept nogil:
    cdef mask is_negative = less(x, splat(0))
    cdef vec sine = splat(0), cosine = splat(0), y = reflected(x, &sine, &cosine) if flags(is_negative) else x
    cdef mask is_small = less(y, splat(SHIFT))
    cdef vec product = y, slope = splat(1)
    cdef int k
    for k in range(1, SHIFT):  # slope / product is the sum of 1 / (y + k), for the price of one division
        slope = fma(slope, y + <double>k, product)
        product = product * (y + <double>k)
    y = y + keep(is_small, splat(SHIFT))
    cdef vec r = splat(1) / y
    cdef vec s = r * r
    cdef vec total = 1.0 / 132 - s * (691.0 / 32760 - s * (1.0 / 12))
    total = s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s * total))))
    total = log(y) - 0.5 * r - total - keep(is_small, slope / product)
    if flags(is_negative):
        total = where(is_negative, total - M_PI * cosine / sine, total)
        return where(is_negative & equal(sine, splat(0)), splat(NAN), total)
    return total


cdef inline vec trigamma(vec x) noexcept nogil:
    cdef mask is_negative = less(x, splat(0))
    cdef vec sine = splat(0), cosine, y = reflected(x, &sine, &cosine) if flags(is_negative) else x
    cdef vec r = splat(1) / (y + <double>SHIFT)
    cdef vec s = r * r
    cdef vec total = 5.0 / 66 - s * (691.0 / 2730 - s * (7.0 / 6))
    total = r + 0.5 * s + r * s * (1.0 / 6 - s * (1.0 / 30 - s * (1.0 / 42 - s * (1.0 / 30 - s * total))))
    cdef int k
    for k in range(SHIFT):
        total = total + splat(1) / ((y + <double>k) * (y + <double>k))
    if flags(is_negative):
        return where(is_negative, splat(M_PI * M_PI) / (sine * sine) - total, total)
    return total


cdef inline void normal_tails(vec* scaled, vec* bell, const vec* x, int n) noexcept nogil:
    """Phi(-|x|) is `scaled` times `bell`, which is exp(-x^2 / 2). The three functions below take those."""
    cdef vec sizes[BATCH]
    cdef int k
    for k in range(n):
        sizes[k] = smaller(splat(1e200), magnitude(x[k]))
    if n == BATCH:
        tail_batch(scaled, bell, sizes, BATCH)
    else:
        for k in range(n):
            tail_batch(scaled + k, bell + k, sizes + k, 1)


cdef inline vec ndtr(vec x, vec scaled, vec bell) noexcept nogil:
    return where(less(x, splat(0)), scaled * bell, 1.0 - scaled * bell)


cdef inline vec log_ndtr(vec x, vec scaled, vec bell) noexcept nogil:
    cdef mask is_left = less(x, splat(0))
    cdef vec inner = where(is_left, scaled, 1.0 - scaled * bell)
    return log(inner) + where(is_left, -0.5 * x * x, ((1.0 - inner) - scaled * bell) / inner)


cdef inline vec inverse_mills(vec x, vec scaled, vec bell) noexcept nogil:
    """The normal density over the distribution function, which is the slope of `log_ndtr`."""
    cdef mask is_left = less(x, splat(0))
    return 0.3989422804014327 * where(is_left, splat(1), bell) / where(is_left, scaled, 1.0 - scaled * bell)


cdef inline vec erf(vec x) noexcept nogil:
    """Near zero, where 1 - erfc would cancel, it is Taylor's series."""
    cdef vec total = splat(0)
    cdef int k
    for k in range(9, -1, -1):
        total = fma(total, x * x * (-1.0 / (k + 1)), splat(1.0 / (2 * k + 1)))
    cdef vec scaled, bell, stretched = M_SQRT2 * x
    normal_tails(&scaled, &bell, &stretched, 1)
    cdef vec far = signed_like(x, 1.0 - 2.0 * scaled * bell)
    return where(less(magnitude(x), splat(0.25)), 1.1283791670955126 * x * total, far)


cdef inline vec ndtri(vec p) noexcept nogil:
    cdef vec tail = smaller(1.0 - p, p)
    cdef vec size = where(equal(tail, splat(0)), splat(INFINITY), -ndtri_exp(log(tail)))
    return where(at_most(splat(0), tail), signed_like(p - 0.5, size), splat(NAN))


cdef inline vec scaled_bessel(int order, vec x) noexcept nogil:
    """exp(-|x|) I(x) of order 0 or 1. At 20, both the power series and the asymptotic one reach rounding error."""
    cdef vec size = magnitude(x), near = splat(1), far = splat(1)
    cdef vec square = 0.25 * x * x, inverse = splat(0.125) / size
    cdef int k
    for k in range(36, 0, -1):
        near = fma(near, square * (1.0 / (k * (k + order))), splat(1))
        far = fma(far, inverse * (((2.0 * k - 1) * (2 * k - 1) - 4 * order) / k), splat(1))
    near = near * exp(-size) * (0.5 * size if order else splat(1))
    size = where(less(size, splat(20)), near, far / root(2 * M_PI * size))
    return signed_like(x, size) if order else size
