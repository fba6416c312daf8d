"""The interface of a potential that is a sum over rows, each a function of its linear predictor."""


cdef class Link(Compiled):
    """a and b are constants of each row. The family's `likelihood` method makes them, and says what they mean."""

    def __init__(self, a, b):
        self.rows = len(a)
        self.predictors = 1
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
