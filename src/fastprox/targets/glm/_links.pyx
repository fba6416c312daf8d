"""Each family's negative log likelihood as a function of the rows' linear predictors."""

from fastprox._native.simd cimport functions


cdef class Link(Compiled):
    """a and b are constants of each row. The family's `terms` method makes them, and says what they mean."""

    def __init__(self, a, b):
        self.rows, self.predictors = len(a), 1
        self.a = self.hold(a, self.rows)
        self.b = self.hold(b, self.rows)

    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil:
        """Add the terms of `rows` rows, from row `first` on, to `value[0]` unless `value` is NULL.

        With `slopes`, each row's derivative must replace `eta[i]`; without, `eta` may be left holding anything.
        Only lane `lone` matters, unless it is -1.
        """

    cdef void apply_given(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, const vec* parameters,
                          vec* value, vec* gradient) noexcept nogil:
        """The same for a family with `parameters`. Slopes are wanted, and theirs added, unless `gradient` is NULL."""
        self.apply(first, rows, lone, eta, value, gradient != NULL)

    cdef void add_rest(self, const vec* parameters, vec* value, vec* gradient) noexcept nogil:
        """Add the terms in the parameters that involve no linear predictor. Either output may be NULL."""


cdef class LogisticLink(Link):
    def __init__(self, a, b):
        Link.__init__(self, a, b)
        self.unit_weights = (a + b == 1).all()

    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil:
        if lone >= 0 and value == NULL:
            functions.logistic_lane(rows, eta, self.a + first, self.b + first, lone)
        else:
            functions.logistic(rows, eta, self.a + first, self.b + first, value, self.unit_weights, slopes)


cdef class ProbitLink(Link):
    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil:
        functions.probit(rows, eta, self.a + first, self.b + first, value)


cdef class PoissonLink(Link):
    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil:
        functions.poisson(rows, eta, self.a + first, self.b + first, value)


cdef class GaussianLink(Link):
    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil:
        functions.squares(rows, eta, self.a + first, value)
