# The law of a step t along one line, with its exact draws and its slices. All of it is inlined into the sweep.
from libc.math cimport INFINITY

from fastprox._native.simd.functions cimport normal_quantile, normal_tails
from fastprox._native.simd.lanes cimport (
    at_most, clip, flags, fma, larger, less, magnitude, mask, root, smaller, splat, vec, where
)


cdef enum:
    FEW_KINKS = 4  # up to this many, solving on every piece is faster than searching for the right one
    # Both in conditional standard deviations. They keep every mass in `kinked_quantile` above 1e-290.
    STEEPEST_KINK = 12
    DEEPEST_WALL = 8


cdef struct Conditional:  # exp(-curvature t^2 / 2 - slope t - sum of weight |t - kink|) for low <= t <= high
    vec slope, low, high  # low <= 0 <= high, since t = 0 is the chain's present point
    vec* kinks
    const double* weights
    Py_ssize_t count
    double curvature, sd
    bint has_low, has_high  # false if that end is infinite in every lane


cdef inline vec rise(const Conditional* law, vec t) noexcept nogil:
    """The potential at t, less that at 0."""
    cdef vec total = t * fma(splat(0.5 * law.curvature), t, law.slope)
    cdef Py_ssize_t i
    for i in range(law.count):
        total = fma(splat(law.weights[i]), magnitude(t - law.kinks[i]) - magnitude(law.kinks[i]), total)
    return total


cdef inline bint has_quantiles(const Conditional* law) noexcept nogil:
    return law.curvature > 0 and (law.count == 0 or (law.count == 1 and law.weights[0] * law.sd <= STEEPEST_KINK))


cdef inline vec quantile(const Conditional* law, vec u, mask* reliable) noexcept nogil:
    """The u-quantile, for a law that `has_quantiles`.

    It is not `reliable` deep in a tail or between very close walls, where the normal distribution function
    runs out of digits. That depends on the law and not on the present point, so those lanes may move another way.
    """
    cdef double inverse = law.curvature * law.sd
    cdef vec shift = law.slope * law.sd, z
    cdef vec low = fma(law.low, splat(inverse), shift), high = fma(law.high, splat(inverse), shift)
    cdef vec below_low = splat(0), above_low = splat(1), below_high = splat(1), above_high = splat(0)
    reliable[0] = less(splat(1e-5), high - low)
    if law.count:
        z = kinked_quantile(law, low, fma(law.kinks[0], splat(inverse), shift), high, u, reliable)
    else:
        if law.has_low:
            normal_tails(low, &below_low, &above_low)
        if law.has_high:
            normal_tails(high, &below_high, &above_high)
        reliable[0] &= less(low, splat(30)) & less(splat(-30), high)
        z = normal_quantile(fma(u, below_high, (1 - u) * below_low), fma(u, above_high, (1 - u) * above_low))
    return larger(law.low, smaller(law.high, (z - shift) * law.sd))


cdef inline vec kinked_quantile(const Conditional* law, vec low, vec kink, vec high, vec u,
                                mask* reliable) noexcept nogil:
    """In standard units: a normal about +w to the left of the kink, joined to one about -w to its right."""
    cdef double w = law.weights[0] * law.sd
    cdef vec below_low = splat(0), above_low = splat(1), below_high = splat(1), above_high = splat(0)
    cdef vec below_left, above_left, below_right, above_right
    reliable[0] &= less(low - w, splat(DEEPEST_WALL)) & less(splat(-DEEPEST_WALL), high + w)
    # A kink further out has under 1e-17 of the mass beyond it, so it can be brought in to where nothing underflows.
    kink = clip(larger(low, smaller(high, kink)), -w - STEEPEST_KINK, w + STEEPEST_KINK)
    cdef vec left_bell = normal_tails(kink - w, &below_left, &above_left)
    cdef vec right_bell = normal_tails(kink + w, &below_right, &above_right)
    cdef vec left = below_left, right = above_right
    if law.has_low:
        normal_tails(low - w, &below_low, &above_low)
        left = where(less(low, splat(w)), below_left - below_low, above_low - above_left)
    if law.has_high:
        normal_tails(high + w, &below_high, &above_high)
        right = where(less(splat(-w), high), above_right - above_high, below_high - below_right)
    # The two normals are scaled to agree at the kink.
    cdef vec total = fma(left, right_bell, right * left_bell)
    cdef mask on_left = less(u * total, left * right_bell)
    reliable[0] &= less(splat(1e-290), total)
    cdef vec outer = where(on_left, u, 1 - u) * (total / where(on_left, right_bell, left_bell))
    cdef vec inner = larger(splat(0), where(on_left, left, right) - outer)
    cdef vec below = where(on_left, below_low + outer, below_right + inner)
    cdef vec above = where(on_left, above_left + inner, above_high + outer)
    return normal_quantile(below, above) + where(on_left, splat(w), splat(-w))


cdef inline void narrow(double curvature, vec slope, vec level, vec* low, vec* high) noexcept nogil:
    """Cut [low, high] down to where curvature t^2 / 2 + slope t <= level, which is positive."""
    cdef mask rising = at_most(splat(0), slope)
    cdef vec reach = magnitude(slope) + root(fma(slope, slope, (2 * curvature) * level))
    cdef vec uphill = (2 * level) / reach  # this form of the root has no cancellation
    cdef vec downhill = reach * (1 / curvature) if curvature > 0 else splat(INFINITY)
    low[0] = larger(-where(rising, downhill, uphill), low[0])
    high[0] = smaller(where(rising, uphill, downhill), high[0])


cdef inline void slice_ends(const Conditional* law, vec level, vec* low, vec* high) noexcept nogil:
    """The interval on which `rise` is at most `level`.

    The potential is the largest of its quadratic pieces, so the interval is the intersection of theirs.
    """
    low[0] = law.low
    high[0] = law.high
    if law.count == 0:
        narrow(law.curvature, law.slope, level, low, high)
    elif law.count == 1:
        narrow_to_every_piece(law, 1, level, low, high)
    elif law.count == 2:
        narrow_to_every_piece(law, 2, level, low, high)
    elif law.count <= FEW_KINKS:
        narrow_to_every_piece(law, law.count, level, low, high)
    else:
        narrow_by_search(law, level, low, high)


cdef inline void narrow_to_piece(const Conditional* law, Py_ssize_t count, vec t, vec level, vec* low,
                                 vec* high) noexcept nogil:
    """`narrow` with the piece that lies just to the right of t."""
    cdef vec slope = law.slope, pull
    cdef Py_ssize_t i
    for i in range(count):
        pull = where(at_most(law.kinks[i], t), splat(law.weights[i]), splat(-law.weights[i]))
        slope += pull
        level += fma(pull, law.kinks[i], law.weights[i] * magnitude(law.kinks[i]))
    narrow(law.curvature, slope, level, low, high)


cdef inline void narrow_to_every_piece(const Conditional* law, Py_ssize_t count, vec level, vec* low,
                                       vec* high) noexcept nogil:
    cdef Py_ssize_t i
    narrow_to_piece(law, count, splat(-INFINITY), level, low, high)
    for i in range(count):
        narrow_to_piece(law, count, law.kinks[i], level, low, high)


cdef inline void narrow_by_search(const Conditional* law, vec level, vec* low, vec* high) noexcept nogil:
    """Newton's method from outside: each end gives the piece for the next. A lane that has arrived stays put."""
    cdef vec last_low, last_high, unused = splat(0)
    narrow_to_piece(law, law.count, splat(0), level, low, high)
    for _ in range(law.count + 1):
        last_low = low[0]
        last_high = high[0]
        narrow_to_piece(law, law.count, last_low, level, low, &unused)
        narrow_to_piece(law, law.count, last_high, level, &unused, high)
        if not flags(less(last_low, low[0]) | less(high[0], last_high)):
            return
