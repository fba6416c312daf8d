/* Normal numbers by the ziggurat method (Marsaglia and Tsang, 2000), all lanes at once.
 *
 * Equal-area layers cover the bell. Of one 64-bit word, the top 11 bits pick a layer and the low 52 a
 * point across it. 99.8% of the points lie under the next layer, and so under the bell; a lane whose
 * point does not is finished alone, from its own stream. */
#pragma once
#include "random.h"

enum { FP_LAYER_SHIFT = 53, FP_PART = 128, FP_AHEAD = 8 };

#if defined(__GNUC__)
#define FP_RARELY(condition) __builtin_expect(!!(condition), 0)
#define FP_APART __attribute__((noinline))
#else
#define FP_RARELY(condition) (condition)
#define FP_APART
#endif

static double fp_edges[FP_LAYERS + 1];  /* half-widths, from the base up to zero */
static double fp_drops[FP_LAYERS];      /* a layer's thickness over the height of its top */

FP_INLINE double fp_first(fp_vec x) { fp_view view; view.vec = x; return view.real[0]; }

/* With our own exp and log, so that the table does not depend on the C library. */
static inline void fp_build_ziggurat(void) {
    double height = fp_first(fp_exp(fp_splat(-0.5 * FP_BASE_EDGE * FP_BASE_EDGE)));
    fp_edges[0] = FP_LAYER_AREA / height;
    fp_edges[1] = FP_BASE_EDGE;
    for (int i = 1; i < FP_LAYERS; i++) {
        double thickness = FP_LAYER_AREA / fp_edges[i];
        height += thickness;
        fp_drops[i] = thickness / height;
        fp_edges[i + 1] = i + 1 < FP_LAYERS ? sqrt(-2 * fp_first(fp_log(fp_splat(height)))) : 0;
    }
}

/* Uniform on [-1, 1). */
FP_INLINE fp_vec fp_across(fp_mask bits) {
    return fp_real((bits & FP_MANTISSA) | UINT64_C(0x4000000000000000)) - 3.0;
}

/* The same number, for one lane. */
FP_INLINE double fp_across_in_lane(uint64_t bits) { return (int64_t)(bits & FP_MANTISSA) * 0x1p-51 - 1; }

FP_INLINE uint64_t fp_next_in_lane(uint64_t *state) {
    uint64_t a = state[0], b = state[FP_LANES], c = state[2 * FP_LANES], out = a + b + state[3 * FP_LANES]++;
    state[0] = b ^ (b >> 11);
    state[FP_LANES] = c + (c << 3);
    state[2 * FP_LANES] = ((c << 24) | (c >> 40)) + out;
    return out;
}

FP_INLINE double fp_uniform_in_lane(uint64_t *state) {
    return ((int64_t)(fp_next_in_lane(state) >> 12) + 0.5) * 0x1p-52;
}

FP_INLINE double fp_finish_lane(uint64_t *state, uint64_t bits) {
    for (;; bits = fp_next_in_lane(state)) {
        const int layer = (int)(bits >> FP_LAYER_SHIFT);
        const double x = fp_across_in_lane(bits) * fp_edges[layer], inner = fp_edges[layer + 1];
        if (fabs(x) < inner) return x;
        while (layer == 0) { /* the tail beyond the base, by rejection from an exponential */
            const double beyond = -fp_first(fp_log(fp_splat(fp_uniform_in_lane(state)))) / FP_BASE_EDGE;
            if (-2 * fp_first(fp_log(fp_splat(fp_uniform_in_lane(state)))) > beyond * beyond) {
                return copysign(FP_BASE_EDGE + beyond, x);
            }
        }
        /* Accept if 1 - depth < exp(-t). Two Taylor bounds nearly always decide it. */
        const double t = 0.5 * (x - inner) * (x + inner), depth = fp_uniform_in_lane(state) * fp_drops[layer];
        if (depth > t || (depth > t - 0.5 * t * t && depth > -fp_first(fp_expm1(fp_splat(-t))))) return x;
    }
}

/* The points under the next layer, and zero in the other lanes, whose flags go to `unfinished`. */
FP_INLINE fp_vec fp_shape(const fp_view *bits, uint8_t *unfinished) {
    const double *edges[FP_LANES];
    fp_vec outer, inner;
    FP_EACH(FP_LANES) edges[k] = fp_edges + (bits->word[k] >> FP_LAYER_SHIFT);
    fp_load_pairs(edges, 0, &outer, &inner);
    const fp_vec x = fp_across(bits->mask) * outer;
#if FP_LANES == 8 && defined(FP_X86) /* the comparison gives the flags themselves */
    const __mmask8 outside = _mm512_cmp_pd_mask(inner, fp_abs(x), _CMP_LE_OQ);
    *unfinished = outside;
    return _mm512_mask_mov_pd(x, outside, fp_splat(0));
#else
    const fp_mask outside = fp_at_most(inner, fp_abs(x));
    *unfinished = (uint8_t)fp_flags(outside);
    return fp_keep(~outside, x);
#endif
}

/* Add sd xi to the lanes that fp_shape left out, looking through eight rows' flags at a time. */
static FP_APART void fp_finish_lanes(fp_stream *stream, const fp_view *words, uint8_t *unfinished, ptrdiff_t rows,
                                     double sd, fp_vec *out) {
    memset(unfinished + rows, 0, 8);
    for (ptrdiff_t first = 0; first < rows; first += 8) {
        uint64_t flags = 0;
        FP_EACH(8) flags |= (uint64_t)(unfinished + first)[k] << 8 * k;
        for (; FP_RARELY(flags); flags &= flags - 1) {
            const ptrdiff_t row = first + fp_lowest(flags) / 8, lane = fp_lowest(flags) % 8;
            const double x = fp_finish_lane((uint64_t *)stream + lane, words[row].word[lane]);
            double *place = (double *)(out + row) + lane;
            *place = fp_scalar_fma(sd, x, *place);
        }
    }
}

/* What the noise is added to: x, x - drift gradient, or x + rate (mean - x), as `kind` says, or else nothing. */
typedef struct {
    enum { FP_ORIGIN, FP_POINT, FP_DOWNHILL, FP_RELAXED } kind;
    const fp_vec *x, *gradient;
    double drift;
    const double *mean, *rate;
} fp_centre;

FP_INLINE fp_vec fp_centre_at(fp_centre c, ptrdiff_t j) {
    if (c.kind == FP_DOWNHILL) return fp_fma(fp_splat(-c.drift), c.gradient[j], c.x[j]);
    if (c.kind == FP_RELAXED) return fp_fma(fp_splat(c.rate[j]), c.mean[j] - c.x[j], c.x[j]);
    return c.x[j];
}

/* out = centre + sd xi. Making the centre here hides the wait for memory behind the generator's arithmetic.
 *
 * Words are drawn ahead of their use, so that the table is indexed from memory while the generator's
 * latency is hidden. The rare lanes wait until the end of a part, which keeps branches out of the loop. */
FP_INLINE void fp_add_normals(fp_stream *stream, fp_centre centre, double sd, fp_vec *out, ptrdiff_t count) {
    for (ptrdiff_t first = 0; first < count; first += FP_PART) {
        const ptrdiff_t part = count - first < FP_PART ? count - first : FP_PART;
        fp_view words[FP_PART];
        uint8_t unfinished[FP_PART + 8], any = 0;
        fp_stream local = *stream;
        for (ptrdiff_t i = 0; i < FP_AHEAD && i < part; i++) words[i].mask = fp_next(&local);
        for (ptrdiff_t i = 0, j = first; i < part; i++, j++) {
            if (i + FP_AHEAD < part) words[i + FP_AHEAD].mask = fp_next(&local);
            const fp_vec x = fp_shape(words + i, unfinished + i);
            any |= unfinished[i];
            out[j] = centre.kind == FP_ORIGIN ? x : fp_fma(fp_splat(sd), x, fp_centre_at(centre, j));
        }
        *stream = local;
        if (any) fp_finish_lanes(stream, words, unfinished, part, sd, out + first);
    }
}

FP_INLINE void fp_normals(fp_stream *stream, fp_vec *out, ptrdiff_t count) {
    fp_add_normals(stream, (fp_centre){FP_ORIGIN}, 1, out, count);
}

FP_INLINE void fp_noisy(fp_stream *stream, const fp_vec *x, double sd, fp_vec *out, ptrdiff_t count) {
    fp_add_normals(stream, (fp_centre){FP_POINT, x}, sd, out, count);
}

FP_INLINE void fp_noisy_descent(fp_stream *stream, const fp_vec *x, const fp_vec *gradient, double drift, double sd,
                                fp_vec *out, ptrdiff_t count) {
    fp_add_normals(stream, (fp_centre){FP_DOWNHILL, x, gradient, drift}, sd, out, count);
}

FP_INLINE void fp_relax(fp_stream *stream, fp_vec *x, const double *mean, const double *rate, double sd,
                        ptrdiff_t count) {
    fp_add_normals(stream, (fp_centre){FP_RELAXED, x, .mean = mean, .rate = rate}, sd, x, count);
}

/* The bits that fp_relax would give lane `lane`, at the cost of one lane. */
static inline void fp_relax_lane(fp_stream *stream, int lane, fp_vec *x, const double *mean, const double *rate,
                                 double sd, ptrdiff_t count) {
    for (ptrdiff_t first = 0; first < count; first += FP_PART) {
        const ptrdiff_t part = count - first < FP_PART ? count - first : FP_PART;
        fp_view words[FP_PART];
        uint8_t unfinished[FP_PART + 8] = {0};
        uint64_t local[4 * FP_LANES], *state = (uint64_t *)stream + lane;
        FP_EACH(4) local[k * FP_LANES] = state[k * FP_LANES];
        for (ptrdiff_t i = 0, j = first; i < part; i++, j++) {
            const uint64_t bits = fp_next_in_lane(local);
            const double *edges = fp_edges + (bits >> FP_LAYER_SHIFT);
            double *place = (double *)(x + j) + lane, xi = fp_across_in_lane(bits) * edges[0];
            if (FP_RARELY(fabs(xi) >= edges[1])) words[i].word[lane] = bits, unfinished[i] = 1 << lane, xi = 0;
            *place = fp_scalar_fma(sd, xi, fp_scalar_fma(rate[j], mean[j] - *place, *place));
        }
        FP_EACH(4) state[k * FP_LANES] = local[k * FP_LANES];
        fp_finish_lanes(stream, words, unfinished, part, sd, x + first);
    }
}
