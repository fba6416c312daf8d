from fastprox._native.simd.lanes cimport vec


cdef extern from "links.h" nogil:
    vec exp "fp_exp"(vec x)
    vec expm1 "fp_expm1"(vec x)
    vec log "fp_log"(vec x)
    vec log1p "fp_log1p"(vec x)
    void sincos "fp_sincos"(vec angle, vec* sine, vec* cosine)
    vec log_ndtr "fp_log_ndtr"(vec t, vec* slope)
    vec ndtri_exp "fp_ndtri_exp"(vec level)

    # These take n vectors, and compute them side by side.
    void decay "fp_decay_batch"(vec* out, const vec* x, int n)
    void exp_less "fp_exp_less_batch"(vec* out, const vec* x, const vec* less, int n)
    void log_batch "fp_log_batch"(vec* out, const vec* x, int n)
    void log1p_batch "fp_log1p_batch"(vec* out, const vec* x, int n)
    void tail_batch "fp_tail_batch"(vec* scaled, vec* bell, const vec* s, int n)

    void logistic "fp_logistic"(
        Py_ssize_t rows, vec* eta, const double* a, const double* b, vec* value, bint unit_weights, bint slopes)
    void logistic_lane "fp_logistic_lane"(Py_ssize_t rows, vec* eta, const double* a, const double* b, int lane)
    void probit "fp_probit"(Py_ssize_t rows, vec* eta, const double* a, const double* b, vec* value)
    void poisson "fp_poisson"(Py_ssize_t rows, vec* eta, const double* a, const double* b, vec* value)
    void squares "fp_squares"(Py_ssize_t rows, vec* eta, const double* a, vec* value)
    void standard_logistic "fp_standard_logistic"(Py_ssize_t count, const vec* x, vec* value, vec* slope)

cdef extern from "quantile.h" nogil:
    vec normal_tails "fp_normal_tails"(vec t, vec* below, vec* above)
    vec normal_quantile "fp_normal_quantile"(vec below, vec above)
