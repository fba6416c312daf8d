from fastprox._native.compiled cimport Compiled
from fastprox._native.simd.lanes cimport vec


cdef struct Point:  # one group of chains, or the gradient of V in the same quantities
    vec* u  # the chain's own coordinates
    vec* outer  # those that the rest is conditional on, at their places in u, after `Marginals` has reshaped them
    vec* x  # the reported quantities
    vec* shared  # what stages pass to later ones: variance components, and the data's relative precisions


cdef class Stage(Compiled):
    cdef Stage previous
    cdef Py_ssize_t tape_start, tape_end

    cdef void follow(self, Stage previous, Py_ssize_t tape, Py_ssize_t scratch) noexcept
    cdef void forward(self, const Point* point, vec* tape, vec* value, vec* scratch) noexcept nogil
    cdef void backward(self, const Point* point, vec* tape, const Point* gradient, vec* scratch) noexcept nogil
