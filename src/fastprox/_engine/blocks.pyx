"""The parallel loop: each thread takes a block of chains through all its steps while it is in cache."""
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic
from cython.parallel cimport prange
from libc.stdint cimport uint64_t

import os
import threading
import time

import numpy as np

from fastprox._native.memory cimport Table, aligned, load_lane, store_lane, table_of, take
from fastprox._native.streams cimport Stream
from fastprox._native.watch cimport OK, STOPPED, Watch, keep_error, new_watch, spend
from fastprox._engine.recorder cimport Recorder
from fastprox._engine.kernel cimport Block, Kernel, Tally
from fastprox._native.simd.lanes cimport LANES, equal, fill, has, mask, smaller, splat, vec, where, words

from fastprox._native.failures import KernelError
from fastprox._native.threads import launch


# The calling thread works beside the OpenMP team but is no member of it, so OpenMP's own schedules cannot share
# out the blocks. The threads count them instead, atomically, which also makes each one's writes visible.
cdef extern from * nogil:
    """
    #if defined(_MSC_VER)
    #include <intrin.h>
    #define fp_fetch_add(counter, amount) _InterlockedExchangeAdd64(counter, amount)
    #define fp_swap(slot, old, new) (_InterlockedCompareExchange64(slot, new, old) == (old))
    #else
    #define fp_fetch_add(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_SEQ_CST)
    #define fp_swap(slot, old, new) __sync_bool_compare_and_swap(slot, old, new)
    #endif
    #if defined(_WIN32)
    __declspec(dllimport) int __stdcall SwitchToThread(void);
    #define fp_give_way SwitchToThread
    #else
    #include <sched.h>
    #define fp_give_way sched_yield
    #endif
    """
    Py_ssize_t fetch_add "fp_fetch_add"(Py_ssize_t* counter, Py_ssize_t amount)
    bint swap "fp_swap"(Py_ssize_t* slot, Py_ssize_t old, Py_ssize_t new)  # only if the slot holds `old`
    void give_way "fp_give_way"()  # to any other thread that waits for this core


cdef enum:
    WORKER_DOUBLES = 32  # room for a Worker at the head of a thread's memory, in whole cache lines
    PADDING = 512  # doubles between two threads' memory: a page, which the checked build's guards may poison

cdef enum:  # what a team's `offer` holds when that is not the address of a job
    WAITING = 0
    DISBANDED = 1

# A thread spins this long for another before it sleeps, since a sleep takes 1e-4 s or more.
cdef double SPIN_SECONDS = 5e-4

cdef object idle = threading.local()  # its `team` is the one that helped with this thread's last job


cdef enum Field:
    POSITIONS, STREAMS, VALUE, GRADIENT, TALLY, MOMENTS, FIELDS


cdef struct Worker:  # what each thread keeps for itself
    Watch watch
    int status


cdef class Job:
    """Read the chains' arrays in `before` and write those in `after`, so that a stop loses only this job.

    Both list positions, streams, value, gradient, tally and moments. None in `before` reads as zeros;
    a missing value makes the kernel begin afresh. Draw k of the recorder is taken after step
    `first_record + k * every`, and the moments have already seen `seen` draws. Unless `batch` is 0, they begin
    again after every `batch` draws, and the finished ones fill the (batch, chain, column) array `batches`.
    """

    cdef Kernel kernel
    cdef Recorder recorder
    cdef Table before[<int>FIELDS]
    cdef Table after[<int>FIELDS]
    cdef Table batches
    cdef Py_ssize_t chains
    cdef Py_ssize_t size  # groups of lanes in a unit, which must stay together: 2 if coupled, else 1
    cdef Py_ssize_t units  # the number of units; a block is a run of them
    cdef Py_ssize_t blocks, claimed, finished
    cdef int threads, stop
    cdef double* memory  # `stride` doubles for each thread: its Worker, then its block and scratch
    cdef Py_ssize_t stride
    cdef long long first_step, last_step, first_record, every, seen, batch
    cdef tuple arrays
    cdef readonly Py_ssize_t rows

    def __init__(self, Kernel kernel, Recorder recorder, before, after, *, bint coupled, long long first_step,
                 long long steps, long long first_record, long long every, long long seen, long long batch, batches):
        before = [array if array is None or array.flags.aligned else array.copy() for array in before]
        self.kernel = kernel
        self.recorder = recorder
        self.arrays = (before, after, batches)
        self.chains = len(before[STREAMS])
        self.size = 2 if coupled else 1
        self.units = (self.chains // self.size + LANES - 1) // LANES
        self.first_step = first_step
        self.last_step = first_step + steps
        self.first_record = first_record
        self.every = every
        self.seen = seen
        self.batch = batch
        self.batches = table_of(None if batches is None else batches.reshape(-1, batches.shape[2]))
        self.rows = 3 + max(kernel.scratch, 0 if recorder is None else recorder.scratch)
        for field in range(<int>FIELDS):
            self.before[field] = table_of(before[field])
            self.after[field] = table_of(after[field])
            if before[field] is not None and before[field].shape != after[field].shape:
                raise ValueError(f"the chains' state has shape {before[field].shape}, not {after[field].shape}")
            self.rows += self.after[field].columns

    def run(self, int threads, Py_ssize_t width):
        """Run in blocks of at most `width` chains. Returns values, gradients, trials, accepts, invalid."""
        cdef Py_ssize_t widest = max(1, width // (LANES * self.size))
        cdef int thread
        cdef list errors = []
        self.threads = threads = min(threads, self.units)
        # Take the fewest blocks that are narrow enough, and round that up to a multiple of the threads.
        self.blocks = min(self.units, ((self.units + widest - 1) // widest + threads - 1) // threads * threads)
        widest = (self.units + self.blocks - 1) // self.blocks
        self.stride = (widest * self.size * self.rows * LANES + 7) // 8 * 8 + WORKER_DOUBLES + PADDING
        buffer = np.empty(threads * self.stride + 8)
        self.memory = <double*>aligned(buffer)
        for thread in range(threads):
            self.worker(thread)[0] = Worker(new_watch(&self.stop, errors), OK)
            self.worker(thread).watch.polls = thread == 0
        cdef Team team = None
        try:
            if threads > 1:
                team = vars(idle).pop("team", None)  # a signal's handler may run a job within this one
                if team is None or not team.is_offered(self):
                    team = Team(self)
                    launch(team.serve)
        except BaseException as error:  # Ctrl-C, perhaps with the team already at work
            keep_error(&self.worker(0).watch, error)
        with nogil:
            self.work(self.worker(0))
            self.wait()
        if team is not None and team.has_taken(self):
            idle.team = team
        # The team keeps this job, in which nothing is left to claim. It should keep no memory alive.
        self.arrays = self.kernel = self.recorder = None
        if errors:
            raise errors[0]
        cdef long long values = 0, gradients = 0, trials = 0, accepts = 0, invalid = 0
        cdef Worker* worker
        for thread in range(threads):
            worker = self.worker(thread)
            if worker.status > STOPPED:
                raise KernelError(worker.status, worker.watch.detail)
            values += worker.watch.values
            gradients += worker.watch.gradients
            trials += worker.watch.trials
            accepts += worker.watch.accepts
            invalid += worker.watch.invalid
        return np.array((values, gradients, trials, accepts, invalid), np.int64)

    cdef void run_team(self) noexcept nogil:
        """The work of every thread but the caller's."""
        cdef int thread
        for thread in prange(1, self.threads, num_threads=self.threads - 1, schedule="static"):
            self.work(self.worker(thread))

    cdef inline Worker* worker(self, int thread) noexcept nogil:
        return <Worker*>(self.memory + thread * self.stride)

    cdef void wait(self) noexcept nogil:
        """Wait for the blocks that other threads have claimed. Only this thread can hear Ctrl-C meanwhile."""
        cdef double deadline = monotonic() + SPIN_SECONDS
        while fetch_add(&self.finished, 0) < self.blocks:
            if monotonic() > deadline:
                sleep_and_check_signals(&self.worker(0).watch)

    cdef void work(self, Worker* worker) noexcept nogil:
        """Claim blocks and run them, until none is left."""
        cdef Py_ssize_t index = fetch_add(&self.claimed, 1)
        while index < self.blocks:
            if not worker.watch.stop[0]:
                worker.status = self.run_block(index, &worker.watch, <vec*>(<double*>worker + WORKER_DOUBLES))
                if worker.status:
                    worker.watch.stop[0] = 1
            fetch_add(&self.finished, 1)
            index = fetch_add(&self.claimed, 1)

    cdef int run_block(self, Py_ssize_t index, Watch* watch, vec* scratch) noexcept nogil:
        """Transpose a block's chains into lanes, take their steps, and transpose them back."""
        cdef Py_ssize_t first = index * self.units // self.blocks, slot, field, pair
        cdef Py_ssize_t groups = ((index + 1) * self.units // self.blocks - first) * self.size
        cdef Py_ssize_t pairs = self.chains // self.size
        cdef Py_ssize_t* chain = <Py_ssize_t*>take(&scratch, groups)
        cdef uint64_t* live = <uint64_t*>take(&scratch, groups)
        cdef vec* data[<int>FIELDS]
        for slot in range(groups * LANES):  # padding lanes repeat the last chain
            pair = (first + slot // LANES // self.size) * LANES + slot % LANES
            chain[slot] = min(pair, pairs - 1) * self.size + slot // LANES % self.size
            live[slot] = -<uint64_t>(pair < pairs)
        for field in range(<int>FIELDS):
            data[field] = take(&scratch, groups * self.after[field].columns)
            if self.before[field].data == NULL:
                fill(data[field], 0, groups * self.after[field].columns)
            else:
                for slot in range(groups * LANES):
                    load_lane(data[field], slot, self.before[field], chain[slot])
        cdef Block block = Block(groups, self.size == 2, self.first_step, data[<int>POSITIONS], data[<int>VALUE],
                                 data[<int>GRADIENT], <Stream*>data[<int>STREAMS], <mask*>live,
                                 <Tally*>data[<int>TALLY], watch)
        cdef int status = self.run_steps(
            &block, chain, data[<int>MOMENTS] if self.after[<int>MOMENTS].data else NULL, scratch)
        for field in range(<int>FIELDS):
            for slot in range(groups * LANES):
                if live[slot]:
                    store_lane(data[field], slot, self.after[field], chain[slot])
        return status

    cdef int run_steps(self, Block* block, const Py_ssize_t* chain, vec* moments, vec* scratch) noexcept nogil:
        cdef long long draw = 0, seen = self.seen
        cdef int status = OK
        if self.before[<int>VALUE].data == NULL:
            status = self.kernel.begin(block, scratch)
        while not status:
            if block.coupled:
                record_meetings(block, self.kernel.dim)
            if self.recorder is not None and block.step == self.first_record + draw * self.every:
                seen += 1
                self.recorder.record(block, chain, draw, moments, seen, scratch)
                if seen == self.batch:
                    self.finish_batch(block, chain, (self.seen + draw) // self.batch, moments)
                    seen = 0
                draw += 1
            if block.step == self.last_step:
                break
            status = (spend(block.watch, self.kernel.dim * block.groups * LANES)
                      or self.kernel.step(block, scratch))
            block.step += 1
        return status

    cdef void finish_batch(self, const Block* block, const Py_ssize_t* chain, Py_ssize_t index,
                           vec* moments) noexcept nogil:
        cdef Py_ssize_t slot
        for slot in range(block.groups * LANES):
            if has(block.live, slot):
                store_lane(moments, slot, self.batches, index * self.chains + chain[slot])
        fill(moments, 0, block.groups * self.batches.columns)


cdef class Team:
    """The threads that help one caller, for as long as its jobs follow each other closely.

    Waking a thread takes as long as a move of warm-up, and it then competes with the caller for the GIL. So after a
    job the team waits briefly for the next, without the GIL. The caller never waits for it to come.
    """

    cdef Py_ssize_t offer
    cdef Job taken  # The team may still be leaving this job, until it has taken another.
    cdef object process

    def __init__(self, Job job):
        self.offer = <Py_ssize_t><void*>job
        self.process = os.getpid()

    cdef bint is_offered(self, Job job) except -1:
        """Offer it the job, unless it has disbanded or was left behind by a fork."""
        return self.process == os.getpid() and swap(&self.offer, WAITING, <Py_ssize_t><void*>job)

    cdef bint has_taken(self, Job job) noexcept:
        """Whether it came in time for a job that is now finished. If not, it is disbanded."""
        if swap(&self.offer, <Py_ssize_t><void*>job, DISBANDED):
            return False
        self.taken = job
        return True

    def serve(self):
        cdef double deadline = monotonic() + SPIN_SECONDS
        cdef Py_ssize_t offer = WAITING
        with nogil:
            while offer != DISBANDED:
                offer = fetch_add(&self.offer, 0)
                if offer == WAITING and monotonic() > deadline:
                    swap(&self.offer, WAITING, DISBANDED)
                elif offer == WAITING:
                    give_way()
                elif offer != DISBANDED and swap(&self.offer, offer, WAITING):
                    (<Job><void*>offer).run_team()
                    deadline = monotonic() + SPIN_SECONDS


cdef void sleep_and_check_signals(Watch* watch) noexcept with gil:
    try:
        time.sleep(1e-4)
        PyErr_CheckSignals()
    except BaseException as error:
        keep_error(watch, error)


cdef void record_meetings(Block* block, Py_ssize_t dim) noexcept nogil:
    """Record the step at which each coupled pair first agrees in every coordinate."""
    cdef Py_ssize_t pair, j
    cdef const vec* x
    cdef Tally* tally
    cdef mask same
    for pair in range(block.groups // 2):
        x = block.x + 2 * pair * dim
        tally = block.tally + 2 * pair
        same = ~words(0)
        for j in range(dim):
            same &= equal(x[j], x[dim + j])
        tally[0].met = where(same, smaller(tally[0].met, splat(block.step)), tally[0].met)
        tally[1].met = tally[0].met
