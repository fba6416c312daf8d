"""Gibbs sweeps: every chain of a block moves along the same lines, one line after another.

A chain's working state z is x, then the rows of its constraints and penalties, then the linear predictors of a
regression. It is rebuilt from x at each step, so rounding cannot pile up and x is all that needs saving.
`samplers/lines.py` lists, for each line, the entries of z that it reads and those that it moves.
"""
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t

from fastprox._engine.kernel cimport Block, Kernel, evaluate, follows
from fastprox._native.compiled cimport Compiled
from fastprox._native.density cimport Density, Terms
from fastprox._native.linear cimport Linear, Product, multiply, row_major, transposed
from fastprox._native.memory cimport take
from fastprox._native.simd.functions cimport log
from fastprox._native.simd.lanes cimport (
    LANES, at_most, clip, copy, copy_where, count, equal, finite, flags, fma, keep, larger, less, magnitude, mask,
    smaller, splat, vec, where, words
)
from fastprox._native.streams cimport STREAM_ROWS, Stream, log_uniform, normals, uniform
from fastprox._native.watch cimport OK, STOPPED, spend
from fastprox.samplers.moves._conditional cimport Conditional, has_quantiles, quantile, rise, slice_ends
from fastprox._form._link cimport TILE, Link

cdef enum:
    PANEL = 16  # coordinates whose slopes come from one matrix product
    CYCLE = 4
    # A plain coordinate tries up to this many normal numbers. At one sd from both walls, all fail 3% of the time.
    CANDIDATES = 3
    WALL_BEHIND = 1
    WALL_AHEAD = 2
    PLAIN = 4  # a coordinate with curvature, no kink, and no wall but its own bounds

PANEL_SIZE = PANEL
PERIOD = CYCLE

# Successive steps multiply the mean number of reflecting sweeps by these factors. A fixed number would bring some
# direction of a Gaussian back to where it began.
cdef double[CYCLE] SHARES = [1, 0.6, 1.3, 1.1]

# Successive sweeps multiply the curvature in an adjusted move's model of V by these factors. Without that, steps in
# an exponential tail would be as short as in the middle, and the way back would take dozens.
cdef double[CYCLE] SOFTENINGS = [1, 0.3, 1, 0.06]

# A coupled pair tries to meet only once its coordinates differ by at most this many conditional widths in all, since a
# failed try drives the two chains apart again.
cdef double CLOSE = 0.5


# A line's entries in each list start at these indices, and end where the next line's start.
cdef struct Line:
    int64_t slopes, moves, walls, kinks
    double offset, curvature, sd
    int64_t kind  # a sum of WALL_BEHIND, WALL_AHEAD and PLAIN


cdef struct Entry:
    int64_t at
    double weight


cdef struct Wall:  # the step t lies between (behind - z[at]) inverse and (ahead - z[at]) inverse
    int64_t at
    double inverse, behind, ahead


cdef struct Kink:  # at the step t = (place - z[at]) inverse
    int64_t at
    double inverse, place


cdef struct Draw:  # one group's move along one line
    Conditional law
    vec t, u
    vec level  # the slice's height above the present point
    vec low, high  # the interval that t was drawn from
    mask exact  # t came from the conditional law itself, and not from its slice
    mask joined  # the follower of a pair took its leader's point
    mask close


cdef struct Sweep:
    Block* block
    vec* z
    Draw* draws
    vec* spare
    Py_ssize_t turn, count  # this sweep's place in its step, and their number
    bint reflects, meets


cdef class Panels(Compiled):
    """The dense part of the coordinates' slopes: `matrix` times the entries of z from `first` on.

    `gram[j, i]` is how slope j changes with coordinate i of its own panel. With `residuals`, those entries
    are a regression's residuals, which move along the matrix's rows.
    """

    cdef const double* matrix
    cdef const double* gram
    cdef Py_ssize_t first, columns
    cdef bint residuals

    def __init__(self, matrix, gram, bint residuals, Py_ssize_t first):
        self.dim, self.columns = matrix.shape
        self.matrix = self.hold(matrix, matrix.size)
        self.gram = self.hold(gram, self.dim * PANEL)
        self.residuals = residuals
        self.first = first


cdef class Gibbs(Kernel):
    """Lines 0 to dim - 1 are the coordinates. A step is `sweeps` sweeps, which take the other lines first.

    The last sweep draws from each line's conditional law, or where that has no usable quantile function, from
    a slice of it. The sweeps before it overrelax: they reflect the point across a slice.
    """

    cdef const Line* lines
    cdef const Entry* slopes
    cdef const Entry* moves
    cdef const Wall* walls
    cdef const Kink* kinks
    cdef const double* weights
    cdef Py_ssize_t line_count, size, first_predictor, most_kinks, sweeps, candidates
    cdef Linear rows, predictors
    cdef Panels panels
    cdef Terms terms
    cdef Density density

    def __init__(self, table, Density density, Terms terms, Py_ssize_t sweeps):
        self.density = density
        self.terms = terms
        self.dim = terms.dim
        self.sweeps = sweeps
        self.line_count = len(table.lines) - 1
        self.most_kinks = table.most_kinks
        self.lines = <const Line*>self.hold(table.lines, 8 * len(table.lines))
        self.slopes = <const Entry*>self.hold(table.slopes, 2 * len(table.slopes))
        self.moves = <const Entry*>self.hold(table.moves, 2 * len(table.moves))
        self.walls = <const Wall*>self.hold(table.walls, 4 * len(table.walls))
        self.kinks = <const Kink*>self.hold(table.kinks, 3 * len(table.kinks))
        self.weights = self.hold(table.weights, len(table.kinks))
        self.candidates = table.candidates
        self.rows, self.predictors, self.panels = table.compile()
        self.first_predictor = self.dim + (0 if self.rows is None else self.rows.rows)
        self.size = self.first_predictor + (0 if self.predictors is None else self.predictors.rows)
        self.scratch = self.size + draw_rows() + self.most_kinks + (2 + CANDIDATES) * PANEL
        self.scratch += self.size - self.first_predictor
        self.cost = table.cost(sweeps)
        self.uses(density, 0, 0)

    cdef int begin(self, Block* block, vec* scratch) noexcept nogil:
        """Evaluate V once. It is only reported, so afterwards each move just adds its own change to it."""
        return evaluate(self.density, block, block.x, block.value, NULL, scratch)

    cdef int step(self, Block* block, vec* scratch) noexcept nogil:
        cdef Py_ssize_t g, j, turn, groups = block.groups, d = self.dim
        cdef Sweep sweep
        sweep.block = block
        sweep.z = take(&scratch, groups * self.size)
        sweep.draws = <Draw*>take(&scratch, groups * draw_rows())
        for g in range(groups):
            sweep.draws[g].law.kinks = take(&scratch, self.most_kinks)
        cdef vec* panel = take(&scratch, groups * (2 + CANDIDATES) * PANEL)
        sweep.spare = scratch
        sweep.count = 1 + <Py_ssize_t>(0.5 + (self.sweeps - 1) * SHARES[block.step % CYCLE])
        self.load(&sweep)
        for turn in range(sweep.count):
            sweep.turn = turn
            sweep.reflects = turn < sweep.count - 1
            sweep.meets = False
            for j in range(d, self.line_count):
                self.move(&sweep, j, NULL)
            if block.coupled and not sweep.reflects:
                self.find_close_pairs(&sweep)
            if self.move_coordinates(&sweep, panel):
                return STOPPED
        for g in range(groups):
            block.watch.gradients += sweep.count * count(block.live[g])  # a sweep costs about one gradient
            for j in range(d):
                block.x[g * d + j] = clip(sweep.z[g * self.size + j], self.terms.lower[j], self.terms.upper[j])
        self.finish(&sweep)
        return OK

    cdef void load(self, Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t g, d = self.dim, n = self.size - self.first_predictor
        cdef vec* z
        if n:
            self.predictors.forward(sweep.block.groups, sweep.block.x, sweep.spare, NULL)
        for g in range(sweep.block.groups):
            z = sweep.z + g * self.size
            copy(z, sweep.block.x + g * d, d)
            copy(z + self.first_predictor, sweep.spare + g * n, n)
            if self.rows is not None:
                self.rows.forward(1, z, z + d, NULL)

    cdef void finish(self, Sweep* sweep) noexcept nogil:
        """Record what the step's accept tests found. Exact moves have none."""

    cdef int move_coordinates(self, Sweep* sweep, vec* slopes) noexcept nogil:
        """`slopes` has room for each coordinate of a panel: for its dense slope, its step and its candidates."""
        cdef Py_ssize_t panel, first, size, g, i, groups = sweep.block.groups
        cdef vec* steps = slopes + groups * PANEL
        cdef vec* noise = steps + groups * PANEL
        # Coupled chains try no candidates: they draw by quantiles, which move both chains the same way.
        cdef Py_ssize_t tries = 0 if sweep.reflects or sweep.block.coupled else self.candidates
        cdef bint is_dense = self.panels is not None
        cdef Product product
        cdef double cost = self.cost * groups * LANES * PANEL / (self.dim * self.sweeps)
        for panel in range((self.dim + PANEL - 1) // PANEL):
            first = panel * PANEL
            size = min(<Py_ssize_t>PANEL, self.dim - first)
            if spend(sweep.block.watch, cost):
                return STOPPED
            for g in range(groups if tries else 0):
                normals(sweep.block.streams + g, noise + g * CANDIDATES * PANEL, tries * size)
            if is_dense:
                product = row_major(self.panels.matrix + first * self.panels.columns, size, self.panels.columns)
                multiply(&product, groups, sweep.z + self.panels.first, self.size, slopes, PANEL)
            for i in range(size):
                for g in range(groups if is_dense else 0):
                    catch_up(slopes + g * PANEL + i, self.panels.gram + (first + i) * PANEL, steps + g * PANEL, i)
                if tries and self.lines[first + i].kind & PLAIN:
                    for g in range(groups):
                        draw_plainly(self, sweep, first + i, g, slopes + g * PANEL + i if is_dense else NULL,
                                     noise + g * CANDIDATES * PANEL + tries * i)
                else:
                    self.move(sweep, first + i, slopes + i if is_dense else NULL)
                for g in range(groups):
                    steps[g * PANEL + i] = sweep.draws[g].t
            if is_dense and self.panels.residuals:
                product = transposed(product.matrix, size, self.panels.columns)
                product.accumulate = True
                multiply(&product, groups, steps, PANEL, sweep.z + self.panels.first, self.size)
        return OK

    cdef void move(self, Sweep* sweep, Py_ssize_t index, const vec* dense) noexcept nogil:
        """Move along one line. `dense` holds the rest of each group's slope, PANEL rows apart, or is NULL."""
        cdef const Line* line = self.lines + index
        cdef Py_ssize_t g, groups = sweep.block.groups
        cdef Draw* draw
        for g in range(groups):
            describe(self, line, sweep.z + g * self.size, dense + g * PANEL if dense else NULL, &sweep.draws[g].law)
        if sweep.reflects:
            for g in range(groups):
                draw = sweep.draws + g
                choose_level(sweep, g)
                slice_ends(&draw.law, draw.level, &draw.low, &draw.high)
                draw.t = draw.low + draw.high
        else:
            for g in range(groups):
                draw_step(sweep, g)
        if sweep.meets:
            try_to_meet(sweep, index, self.size)
        for g in range(groups):
            sweep.block.value[g] += rise(&sweep.draws[g].law, sweep.draws[g].t)
        shift(self, sweep, index)

    cdef void find_close_pairs(self, Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t pair, i, j
        cdef const vec* z
        cdef Conditional* law
        cdef vec distance, gap, sharpness
        sweep.meets = True
        for pair in range(sweep.block.groups // 2):
            z = sweep.z + 2 * pair * self.size
            law = &sweep.draws[2 * pair].law
            distance = splat(0)
            for j in range(self.dim):
                describe(self, self.lines + j, z, NULL, law)
                sharpness = self.sharpness(j) + 1 / magnitude(law.low) + 1 / magnitude(law.high)
                for i in range(law.count):
                    sharpness += law.weights[i]
                gap = magnitude(z[j] - z[self.size + j])
                distance += keep(less(splat(0), gap), gap * sharpness)
            sweep.draws[2 * pair + 1].close = less(splat(0), distance) & less(distance, splat(CLOSE))

    cdef double sharpness(self, Py_ssize_t index) noexcept nogil:
        """One over the standard deviation that the smooth part alone gives a line."""
        return sqrt(self.lines[index].curvature)


cdef class AdjustedGibbs(Gibbs):
    """For a likelihood that is not quadratic: slice moves with a proposal and an accept test.

    The step is uniform on the slice of a model of V: the likelihood's tangent at the present point, plus
    `curvature`. It is accepted if it lies in the true slice, with the ratio of the two models' slice lengths.

    `design` has a row per line: how the predictors move along it. If it is sparse, `link` has a row per entry.
    """

    cdef Link link
    cdef const double* design
    cdef const Py_ssize_t* starts
    cdef const Py_ssize_t* places  # NULL for a dense design
    cdef const double* curvature
    cdef Py_ssize_t n

    def __init__(self, table, Density density, Terms terms, Py_ssize_t sweeps, Link link, design, curvature):
        Gibbs.__init__(self, table, density, terms, sweeps)
        self.link = link
        self.n = self.predictors.rows
        self.curvature = self.hold(curvature, self.line_count)
        if hasattr(design, "indptr"):
            self.design = self.hold(design.data, link.rows)
            self.places = self.hold_indices(design.indices, link.rows)
            self.starts = self.hold_indices(design.indptr, self.line_count + 1)
        else:
            self.design = self.hold(design, self.line_count * link.rows)
        self.scratch += self.n + 3

    # A group's spare rows: its likelihood, its count of accepted moves, the uniform of its accept test, and the
    # rows' slopes at the present point and at the proposal.
    cdef inline vec* cache(self, Sweep* sweep, Py_ssize_t g) noexcept nogil:
        return sweep.spare + g * (2 * self.n + 3)

    cdef void load(self, Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t g
        cdef vec* cache
        Gibbs.load(self, sweep)
        for g in range(sweep.block.groups):
            cache = self.cache(sweep, g)
            cache[1] = splat(0)
            if self.places == NULL:
                cache[0] = self.likelihood(0, sweep.z + g * self.size, splat(0), cache + 3)

    cdef void finish(self, Sweep* sweep) noexcept nogil:
        cdef Py_ssize_t g
        for g in range(sweep.block.groups):
            sweep.block.tally[g].latest = self.cache(sweep, g)[1] * (1.0 / (sweep.count * self.line_count))
            sweep.block.tally[g].accepted += sweep.block.tally[g].latest
            sweep.block.tally[g].tested += 1

    cdef double sharpness(self, Py_ssize_t index) noexcept nogil:
        return sqrt(self.lines[index].curvature + self.curvature[index])

    cdef inline double bend(self, const Sweep* sweep, Py_ssize_t index) noexcept nogil:
        return self.curvature[index] * SOFTENINGS[(sweep.block.step + sweep.turn + index) % CYCLE]

    cdef inline Py_ssize_t start(self, Py_ssize_t index) noexcept nogil:
        return self.starts[index] if self.places else index * self.n

    cdef vec likelihood(self, Py_ssize_t index, const vec* z, vec t, vec* slopes) noexcept nogil:
        """The terms of the rows that a line moves, after a step t. Their derivatives go to `slopes`."""
        cdef Py_ssize_t i, tile, first = self.start(index), rows = self.start(index + 1) - first
        cdef const vec* eta = z + self.first_predictor
        cdef vec value = splat(0)
        for i in range(rows):
            slopes[i] = fma(t, splat(self.design[first + i]), eta[self.places[first + i] if self.places else i])
        for tile in range((rows + TILE - 1) // TILE):
            i = tile * TILE
            self.link.apply(first + i if self.places else i, min(<Py_ssize_t>TILE, rows - i), -1, slopes + i, &value,
                            True)
        return value

    cdef vec slope(self, Py_ssize_t index, const vec* slopes) noexcept nogil:
        cdef Py_ssize_t i, first = self.start(index)
        cdef vec a = splat(0), b = splat(0), c = splat(0), d = splat(0)
        for i in range(self.start(index + 1) - first):
            a, b, c, d = b, c, d, fma(splat(self.design[first + i]), slopes[i], a)
        return (a + b) + (c + d)

    cdef void move(self, Sweep* sweep, Py_ssize_t index, const vec* dense) noexcept nogil:
        cdef Py_ssize_t g, groups = sweep.block.groups
        cdef Draw* draw
        cdef Conditional model
        cdef vec* cache
        cdef vec* z
        for g in range(groups):
            draw = sweep.draws + g
            cache = self.cache(sweep, g)
            z = sweep.z + g * self.size
            describe(self, self.lines + index, z, dense + g * PANEL if dense else NULL, &draw.law)
            if self.places:
                cache[0] = self.likelihood(index, z, splat(0), cache + 3)
            model = draw.law
            model.slope += self.slope(index, cache + 3)
            model.curvature += self.bend(sweep, index)
            choose_level(sweep, g)
            choose_uniform(sweep, g)
            cache[2] = self.cache(sweep, g - 1)[2] if follows(sweep.block, g) else uniform(sweep.block.streams + g)
            slice_ends(&model, draw.level, &draw.low, &draw.high)
            draw.t = fma(draw.u, draw.high - draw.low, draw.low)
            draw.exact = words(0)
        if sweep.meets:
            try_to_meet(sweep, index, self.size)
        for g in range(groups):
            self.test(sweep, index, g)
        shift(self, sweep, index)

    cdef void test(self, Sweep* sweep, Py_ssize_t index, Py_ssize_t g) noexcept nogil:
        """Set the step to zero where it is rejected, and move the predictors."""
        cdef Py_ssize_t i, at, first = self.start(index)
        cdef Draw* draw = sweep.draws + g
        cdef vec* z = sweep.z + g * self.size
        cdef vec* cache = self.cache(sweep, g)
        cdef vec* slopes = cache + 3 + self.n
        cdef vec low, high, t = draw.t, value = self.likelihood(index, z, t, slopes)
        cdef vec level = draw.level - (rise(&draw.law, t) + (value - cache[0]))
        cdef Conditional back = draw.law
        back.slope += back.curvature * t + self.slope(index, slopes)
        back.curvature += self.bend(sweep, index)
        back.low = back.low - t
        back.high = back.high - t
        for i in range(back.count):
            back.kinks[i] -= t
        slice_ends(&back, larger(level, splat(0)), &low, &high)
        cdef mask accept = less(splat(0), level) & finite(back.slope) & at_most(low, -t) & at_most(-t, high)
        accept &= at_most(cache[2] * (high - low), draw.high - draw.low)
        draw.t = keep(accept, t)
        if follows(sweep.block, g):
            draw.joined &= accept & equal((draw - 1).t, (draw - 1).u)
        draw.u = t  # the proposal, so that a follower can tell whether its leader's was accepted
        sweep.block.value[g] += keep(accept, draw.level - level)
        cache[0] = where(accept, value, cache[0])
        cache[1] += keep(accept, splat(1))
        if self.places == NULL:
            copy_where(accept, cache + 3, slopes, self.n)
        for i in range(self.start(index + 1) - first):
            at = self.first_predictor + (self.places[first + i] if self.places else i)
            z[at] = fma(draw.t, splat(self.design[first + i]), z[at])


cdef inline Py_ssize_t draw_rows() noexcept nogil:
    return (sizeof(Draw) + sizeof(vec) - 1) // sizeof(vec)


cdef inline void catch_up(vec* slope, const double* gram, const vec* steps, Py_ssize_t taken) noexcept nogil:
    """Update a slope for the steps already `taken` in its panel.

    The latest step is added last, since the processor may still be computing it.
    """
    cdef vec total = slope[0]
    cdef Py_ssize_t i
    for i in range(taken):
        total = fma(splat(gram[i]), steps[i], total)
    slope[0] = total


cdef inline vec slope_along(Gibbs kernel, const Line* line, const vec* z, const vec* dense) noexcept nogil:
    cdef const Entry* slopes = kernel.slopes
    cdef vec a = splat(line.offset), b = splat(0), c = splat(0)
    cdef Py_ssize_t i
    for i in range(line.slopes, line[1].slopes):
        a, b, c = b, c, fma(splat(slopes[i].weight), z[slopes[i].at], a)
    a += b + c
    return a + dense[0] if dense else a


cdef inline void draw_plainly(Gibbs kernel, Sweep* sweep, Py_ssize_t index, Py_ssize_t g, const vec* dense,
                              const vec* noise) noexcept nogil:
    """Take a normal candidate that falls within the bounds. If all fail, the lane draws as any line does."""
    cdef const Line* line = kernel.lines + index
    cdef Draw* draw = sweep.draws + g
    cdef vec* z = sweep.z + g * kernel.size
    cdef vec slope = slope_along(kernel, line, z, dense), centre = slope * (-line.sd * line.sd), t = splat(0), trial
    cdef vec low = kernel.terms.lower[index] - z[index], high = kernel.terms.upper[index] - z[index]
    cdef mask inside, found = words(0)
    cdef Stream before
    cdef Py_ssize_t i
    for i in range(kernel.candidates):
        trial = fma(splat(line.sd), noise[i], centre)
        inside = less(low, trial) & less(trial, high)
        t = where(inside, trial, t)
        found |= inside
    if flags(~found):
        before = sweep.block.streams[g]
        describe(kernel, line, z, dense, &draw.law)
        draw_step(sweep, g)
        t = where(found, t, draw.t)
        copy_where(found, <vec*>(sweep.block.streams + g), <vec*>&before, STREAM_ROWS)
    draw.t = t
    z[index] += t
    sweep.block.value[g] = fma(t, fma(splat(0.5 * line.curvature), t, slope), sweep.block.value[g])


cdef inline void describe(Gibbs kernel, const Line* line, const vec* z, const vec* dense,
                          Conditional* law) noexcept nogil:
    """The conditional law along a line, for one group."""
    cdef Py_ssize_t i
    cdef const Wall* wall
    cdef const Kink* kink = kernel.kinks + line.kinks
    cdef vec* kinks = law.kinks
    cdef vec low = splat(-INFINITY), high = splat(INFINITY)
    for i in range(line.walls, line[1].walls):
        wall = kernel.walls + i
        low = larger((wall.behind - z[wall.at]) * wall.inverse, low)
        high = smaller((wall.ahead - z[wall.at]) * wall.inverse, high)
    for i in range(line[1].kinks - line.kinks):
        kinks[i] = (kink[i].place - z[kink[i].at]) * kink[i].inverse
    law.slope = slope_along(kernel, line, z, dense)
    law.low, law.high = smaller(low, splat(0)), larger(high, splat(0))  # rounding may have crossed a wall
    law.weights = kernel.weights + line.kinks
    law.count = line[1].kinks - line.kinks
    law.curvature = line.curvature
    law.sd = line.sd
    law.has_low = line.kind & WALL_BEHIND
    law.has_high = line.kind & WALL_AHEAD


cdef inline void shift(Gibbs kernel, Sweep* sweep, Py_ssize_t index) noexcept nogil:
    """Take each group's step."""
    cdef Py_ssize_t g, i, first = kernel.lines[index].moves, last = kernel.lines[index + 1].moves
    cdef const Entry* moves = kernel.moves
    cdef vec* z
    cdef vec t
    for g in range(sweep.block.groups):
        z = sweep.z + g * kernel.size
        t = sweep.draws[g].t
        for i in range(first, last):
            z[moves[i].at] = fma(splat(moves[i].weight), t, z[moves[i].at])
        if sweep.meets and follows(sweep.block, g):  # a follower that has joined gets its leader's exact bits
            z[index] = where(sweep.draws[g].joined, z[index - kernel.size], z[index])


cdef inline void choose_level(Sweep* sweep, Py_ssize_t g) noexcept nogil:
    cdef Draw* draw = sweep.draws + g
    draw.level = (draw - 1).level if follows(sweep.block, g) else -log_uniform(sweep.block.streams + g)


cdef inline void choose_uniform(Sweep* sweep, Py_ssize_t g) noexcept nogil:
    """Draw the uniform for a step.

    A coupled pair shares it, which brings the two chains together, until they are close enough to try to meet.
    """
    cdef Draw* draw = sweep.draws + g
    draw.u = uniform(sweep.block.streams + g)
    if follows(sweep.block, g):
        draw.u = where(draw.close, draw.u, (draw - 1).u) if sweep.meets else (draw - 1).u


cdef inline void draw_step(Sweep* sweep, Py_ssize_t g) noexcept nogil:
    cdef Draw* draw = sweep.draws + g
    cdef vec low, high
    choose_uniform(sweep, g)
    # `level` holds a uniform here. Its logarithm is needed only if some lane takes a slice.
    draw.level = (draw - 1).level if follows(sweep.block, g) else uniform(sweep.block.streams + g)
    draw.low = draw.law.low
    draw.high = draw.law.high
    draw.exact = words(0)
    if has_quantiles(&draw.law):
        draw.t = quantile(&draw.law, draw.u, &draw.exact)
    if flags(~draw.exact):
        slice_ends(&draw.law, -log(draw.level), &low, &high)
        draw.low = where(draw.exact, draw.low, low)
        draw.high = where(draw.exact, draw.high, high)
        draw.t = where(draw.exact, draw.t, fma(draw.u, high - low, low))


cdef inline vec log_density(const Draw* draw, vec t) noexcept nogil:
    """The log density at t of the law that the step was drawn from, up to a constant."""
    cdef mask inside = at_most(draw.low, t) & at_most(t, draw.high)
    return where(inside, keep(draw.exact, -rise(&draw.law, t)), splat(-INFINITY))


cdef void try_to_meet(Sweep* sweep, Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    """A close follower has drawn on its own, and takes an independence Metropolis step to its leader's point.

    That keeps its law, needs no normaliser, and fails about as often as a maximal coupling.
    """
    cdef Py_ssize_t pair
    cdef Draw* leader
    cdef Draw* follower
    cdef vec gap, log_ratio
    for pair in range(sweep.block.groups // 2):
        leader = sweep.draws + 2 * pair
        follower = sweep.draws + 2 * pair + 1
        gap = sweep.z[2 * pair * size + index] - sweep.z[(2 * pair + 1) * size + index]
        log_ratio = log_density(follower, leader.t + gap) - log_density(follower, follower.t)
        log_ratio += log_density(leader, follower.t - gap) - log_density(leader, leader.t)
        follower.joined = follower.close & at_most(log_uniform(sweep.block.streams + 2 * pair + 1), log_ratio)
        follower.t = where(follower.joined, leader.t + gap, follower.t)
