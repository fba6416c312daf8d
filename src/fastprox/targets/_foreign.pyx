"""A potential that another package has compiled against `fastprox.api`."""
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.math cimport NAN
from libc.string cimport memset

from fastprox._native.density cimport Density, Query, finite_lanes
from fastprox._native.flat cimport flat_lanes, flat_scratch, flatten, unflatten
from fastprox._native.watch cimport FATAL_CODE, spend
from fastprox._native.simd.lanes cimport LANES, has, mask, splat, vec, where
from fastprox.api cimport CAPSULE_NAME, VERSION, Block, Target

from fastprox.targets._callbacks import BAD_POINT

cdef double OUTSIDE = BAD_POINT  # the interface lets NaN mark a point outside the support
API_VERSION = VERSION


def check_version(int version, name):
    """Raise ImportError unless `name` was compiled for the interface that this fastprox has."""
    if version != VERSION:
        raise ImportError(
            f"{name} was compiled for version {version} of fastprox.api, but the installed fastprox has "
            f"version {VERSION}; rebuild it against this fastprox."
        )


cdef check_size(field, size, least, name):
    if not least <= size < 2**40:
        raise ValueError(f"{field} is {size} in the target from {name}; set it from {least} to 2**40.")


cdef class Foreign(Density):
    def __init__(self, capsule, name):
        if not PyCapsule_IsValid(capsule, CAPSULE_NAME):
            raise TypeError(f"{name} returned {capsule!r:.60}; it must return fastprox.api.to_capsule(target, owner).")
        cdef const Target* target = <const Target*>PyCapsule_GetPointer(capsule, CAPSULE_NAME)
        check_version(target.version, name)
        if target.evaluate == NULL:
            raise ValueError(f"evaluate is NULL in the target from {name}; set it to the potential's function.")
        check_size("dim", target.dim, 1, name)
        check_size("scratch", target.scratch, 0, name)
        check_size("normals", target.normals, 0, name)
        self.held.append(capsule)
        self.target = target[0]
        self.dim = target.dim
        self.cost = 20 + 10 * target.dim
        self.scratch = 1 + flat_scratch(2 * target.dim + 1 + target.scratch)

    def curvature(self):
        return self.target.convexity, self.target.smoothness

    def terms(self):
        """Those of l1, lower and upper that it has."""
        terms = {"l1": self.read(self.target.l1), "lower": self.read(self.target.lower),
                 "upper": self.read(self.target.upper)}
        return {name: terms[name] for name in terms if terms[name]}

    def has_oracle(self):
        return self.target.oracle != NULL

    cdef list read(self, const double* numbers):
        return [numbers[j] for j in range(self.dim if numbers else 0)]

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t lane, d = self.dim, groups = query.groups, lanes = flat_lanes(groups)
        cdef const mask* asked = finite_lanes(query, d, &scratch)
        cdef double* x = <double*>scratch
        cdef double* value = x + d * lanes
        cdef double* gradient = value + lanes
        cdef Block block = Block(lanes, x, NULL, NULL, gradient + d * lanes)
        if query.value:
            block.value = <double*>memset(value, 0, lanes * sizeof(double))
        if query.gradient:
            block.gradient = <double*>memset(gradient, 0, d * lanes * sizeof(double))
        cdef int code = self.target.evaluate(&block, self.target.data) if gather(query, d, asked, x) else 0
        if code:
            query.watch.detail = code
            return FATAL_CODE
        for lane in range(lanes if query.value else 0):
            if value[lane] != value[lane]:
                value[lane] = OUTSIDE
        scatter(query.value, value, asked, groups, 1)
        scatter(query.gradient, gradient, asked, groups, d)
        return spend(query.watch, 1e5)  # its true cost is unknown, so look at the clock every time


cdef bint gather(const Query* query, Py_ssize_t dim, const mask* asked, double* x) noexcept nogil:
    """Flatten the points; false if none is worth asking. Idle and lost lanes repeat a sound one."""
    cdef Py_ssize_t j, slot, sound = 0, slots = query.groups * LANES, lanes = flat_lanes(query.groups)
    while sound < slots and not has(asked, sound):
        sound += 1
    if sound == slots:
        return False
    flatten(x, query.x, query.groups, dim)
    for slot in range(lanes):
        if slot >= slots or not has(asked, slot):
            for j in range(dim):
                x[j * lanes + slot] = x[j * lanes + sound]
    return True


cdef void scatter(vec* out, const double* flat, const mask* asked, Py_ssize_t groups, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t g, j
    if out == NULL:
        return
    unflatten(out, flat, groups, rows)
    for g in range(groups):
        for j in range(rows):
            out[g * rows + j] = where(asked[g], out[g * rows + j], splat(NAN))
