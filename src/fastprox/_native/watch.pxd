# One thread's link to the outside while it runs without the GIL: work counts, failures, Ctrl-C.
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.time cimport monotonic


cdef enum Status:  # worded in failures.py
    OK = 0
    STOPPED = 1  # another thread failed, or a Python exception waits in `errors`
    DIVERGED = 2
    NOT_CONVEX = 3
    NOT_A_NUMBER = 4
    HOPELESS = 5
    FATAL_CODE = 6
    UNWRITTEN = 7


cdef struct Watch:
    long long values, gradients, trials, accepts, invalid
    double detail  # the number that a failure's message quotes
    double allowance  # rough nanoseconds of work until the next look at the clock
    double next_poll
    bint polls  # only the calling thread can run signal handlers
    volatile int* stop
    PyObject* errors  # a list, shared by the threads


cdef inline int keep_error(Watch* watch, error) noexcept:
    (<list>watch.errors).append(error)
    watch.stop[0] = 1
    return STOPPED


cdef inline void run_signal_handlers(Watch* watch) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        keep_error(watch, error)


cdef inline int spend(Watch* watch, double cost) noexcept nogil:
    """Account for work. Anything long calls this often, and gives up if it returns STOPPED."""
    watch.allowance -= cost
    if watch.allowance > 0:
        return OK
    watch.allowance = 1e5
    if watch.polls and monotonic() > watch.next_poll:
        run_signal_handlers(watch)
        watch.next_poll = monotonic() + 0.05
    return STOPPED if watch.stop[0] else OK


cdef inline Watch new_watch(volatile int* stop, list errors) noexcept:
    return Watch(0, 0, 0, 0, 0, 0, 1e5, monotonic() + 0.05, True, stop, <PyObject*>errors)
