"""A GLM's terms as functions of the rows' linear predictors."""
from fastprox._native.simd cimport functions


cdef class Link(Compiled):
    """`_simd/links.h` says what a and b mean in each family."""

    def __init__(self, str family, a, b):
        self.family = <Family><int>("logistic", "probit", "poisson", "gaussian").index(family)
        self.rows = len(a)
        self.a = self.hold(a, self.rows)
        self.b = self.hold(b, self.rows)
        self.unit_weights = self.family == LOGISTIC and (a + b == 1).all()

    cdef void apply(self, Py_ssize_t first, Py_ssize_t rows, int lone, vec* eta, vec* value,
                    bint slopes) noexcept nogil:
        """Add the terms of `rows` rows to `value`, unless it is NULL. With `slopes`, they replace `eta`.

        Only lane `lone` matters, unless it is -1.
        """
        if self.family == LOGISTIC and lone >= 0 and value == NULL:
            functions.logistic_lane(rows, eta, self.a + first, self.b + first, lone)
        elif self.family == LOGISTIC:
            functions.logistic(rows, eta, self.a + first, self.b + first, value, self.unit_weights, slopes)
        elif self.family == PROBIT:
            functions.probit(rows, eta, self.a + first, self.b + first, value)
        elif self.family == POISSON:
            functions.poisson(rows, eta, self.a + first, self.b + first, value)
        else:
            functions.squares(rows, eta, self.a + first, value)
