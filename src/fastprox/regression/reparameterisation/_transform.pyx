"""A change of variables from a chain's coordinates u to the reported x, as a sequence of stages."""
import numpy as np

from fastprox._native.density cimport Density, Query
from fastprox._native.memory cimport Table, aligned, load_lane, store_lane, table_of, take
from fastprox._native.readout cimport Readout
from fastprox._native.simd.lanes cimport LANES, fill, vec
from fastprox._native.streams cimport Stream


cdef class Stage(Compiled):
    """A stage makes some entries of x from the same number of entries of u, and from what earlier stages made."""

    cdef void follow(self, Stage previous, Py_ssize_t tape, Py_ssize_t scratch) noexcept:
        """Come after `previous`, which may be None, and keep `tape` rows from `forward` for `backward`."""
        self.previous = previous
        self.scratch = scratch
        self.tape_start = 0 if previous is None else previous.tape_end
        self.tape_end = self.tape_start + tape
        if previous is not None:
            self.uses(previous, 0, 1)

    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
        """Write this stage's outputs. Subtract its log Jacobian from `value[0]`, unless `value` is NULL."""

    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil:
        """From the gradient in the outputs, write that in its own u and add to that in its other inputs.

        The gradient of minus its log Jacobian is included.
        """


cdef void run_forward(Stage stage, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil:
    if stage.previous is not None:
        run_forward(stage.previous, point, tape, value, scratch)
    stage.forward(point, tape + stage.tape_start, value, scratch)


cdef void run_backward(Stage stage, const Point* point, vec* tape, const Point* gradient,
                       vec* scratch) noexcept nogil:
    stage.backward(point, tape + stage.tape_start, gradient, scratch)
    if stage.previous is not None:
        run_backward(stage.previous, point, tape, gradient, scratch)


cdef class Reparameterised(Density):
    """The potential of u, when x has the potential `joint`. `last` is the last stage.

    `shared` and `outer` are the rows that those members of a `Point` need.
    """

    cdef Density joint
    cdef Stage last
    cdef Py_ssize_t shared, outer

    def __init__(self, Density joint, Stage last, Py_ssize_t shared, Py_ssize_t outer):
        self.joint = joint
        self.last = last
        self.shared = shared
        self.outer = outer
        self.dim = joint.dim
        cdef Py_ssize_t rows = 2 * (self.dim + shared + outer) + last.tape_end + 1
        self.uses(joint, rows, 1)
        self.uses(last, rows, 2)

    cdef int evaluate(self, const Query* query, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, d = self.dim, groups = query.groups, length = self.last.tape_end
        cdef vec* x = take(&scratch, groups * d)
        cdef vec* x_gradient = take(&scratch, groups * d)
        cdef vec* shared = take(&scratch, groups * self.shared)
        cdef vec* shared_gradient = take(&scratch, self.shared)
        cdef vec* outer = take(&scratch, groups * self.outer)
        cdef vec* outer_gradient = take(&scratch, self.outer)
        cdef vec* tape = take(&scratch, groups * length)
        cdef vec* jacobian = take(&scratch, groups)
        cdef Point point, gradient
        fill(jacobian, 0, groups)
        for g in range(groups):
            point = Point(<vec*>query.x + g * d, outer + g * self.outer, x + g * d, shared + g * self.shared)
            run_forward(self.last, &point, tape + g * length, jacobian + g if query.value else NULL, scratch)
        cdef Query inner = query[0]
        inner.x = x
        inner.gradient = x_gradient if query.gradient else NULL
        cdef int status = self.joint.evaluate(&inner, scratch)
        for g in range(groups):
            if query.value:
                query.value[g] += jacobian[g]
            if query.gradient:
                point = Point(<vec*>query.x + g * d, outer + g * self.outer, x + g * d, shared + g * self.shared)
                gradient = Point(query.gradient + g * d, outer_gradient, x_gradient + g * d, shared_gradient)
                fill(shared_gradient, 0, self.shared)
                run_backward(self.last, &point, tape + g * length, &gradient, scratch)
        return status


cdef class Reported(Readout):
    """x itself. The potential that is recorded with it stays that of u, as the energy diagnostic needs."""

    cdef Stage last
    cdef Py_ssize_t shared, outer

    def __init__(self, Py_ssize_t dim, Stage last, Py_ssize_t shared, Py_ssize_t outer):
        self.dim = dim
        self.last = last
        self.shared = shared
        self.outer = outer
        self.uses(last, shared + outer + last.tape_end, 1)

    cdef void apply(self, Py_ssize_t groups, const vec* u, const Stream* streams, vec* x, vec* value,
                    vec* scratch) noexcept nogil:
        cdef Py_ssize_t g
        cdef vec* shared = take(&scratch, self.shared)
        cdef vec* outer = take(&scratch, self.outer)
        cdef vec* tape = take(&scratch, self.last.tape_end)
        cdef Point point
        for g in range(groups):
            point = Point(<vec*>u + g * self.dim, outer, x + g * self.dim, shared)
            run_forward(self.last, &point, tape, NULL, scratch)

    def of(self, u):
        """x at each row of a (points, dim) array."""
        x = np.empty((len(u), self.dim))
        buffer = np.empty((2 * self.dim + self.scratch) * LANES + 8)
        cdef Table given = table_of(u), found = table_of(x)
        if given.columns != self.dim:
            raise ValueError(f"expected {self.dim} columns")
        cdef Py_ssize_t count = len(u), first = 0, slot, lanes
        cdef vec* scratch = aligned(buffer)
        cdef vec* inner = take(&scratch, self.dim)
        cdef vec* outer = take(&scratch, self.dim)
        with nogil:
            while first < count:
                lanes = min(LANES, count - first)
                for slot in range(LANES):
                    load_lane(inner, slot, given, first + min(slot, lanes - 1))
                self.apply(1, inner, NULL, outer, NULL, scratch)
                for slot in range(lanes):
                    store_lane(outer, slot, found, first + slot)
                first += lanes
        return x
