/* Single precision, for steering a proposal or for a value with a bound. One register holds FP_PACKED groups. */
#pragma once
#include "coefficients.h"
#include "lanes.h"

#if FP_LANES == 1
#define FP_PACKED 1
typedef float fp_single_vec;
typedef uint32_t fp_single_words;
#else
#define FP_PACKED 2
typedef float fp_single_vec __attribute__((vector_size(8 * FP_LANES)));
typedef uint32_t fp_single_words __attribute__((vector_size(8 * FP_LANES)));
typedef float fp_single_group __attribute__((vector_size(4 * FP_LANES)));
#endif

typedef union {
    fp_single_vec vec;
    fp_single_words words;
    float real[FP_PACKED * FP_LANES];
} fp_single_view;

FP_INLINE fp_single_vec fp_single_splat(float x) { fp_single_vec zero = {0}; return x - zero; }

FP_INLINE fp_single_vec fp_single_fma(fp_single_vec a, fp_single_vec b, fp_single_vec c) {
#if defined(FP_X86) && defined(__FMA__)
    return FP_X86(fmadd_ps)(a, b, c);
#elif defined(__aarch64__)
    fp_single_view x, y, z;
    x.vec = a, y.vec = b, z.vec = c;
    FP_EACH(FP_PACKED * FP_LANES) z.real[k] = fmaf(x.real[k], y.real[k], z.real[k]);
    return z.vec;
#else
    return a * b + c;
#endif
}

/* NaN passes through. */
FP_INLINE fp_single_vec fp_single_clip(fp_single_vec x, float limit) {
#if defined(FP_X86)
    return FP_X86(min_ps)(fp_single_splat(limit), FP_X86(max_ps)(fp_single_splat(-limit), x));
#else
    fp_single_view view;
    view.vec = x;
    FP_EACH(FP_PACKED * FP_LANES) view.real[k] = view.real[k] > limit ? limit : view.real[k];
    FP_EACH(FP_PACKED * FP_LANES) view.real[k] = view.real[k] < -limit ? -limit : view.real[k];
    return view.vec;
#endif
}

/* Round one group's `rows` into part `part` of as many registers, and back. */
FP_INLINE void fp_narrow(fp_single_vec *to, int part, const fp_vec *from, ptrdiff_t rows) {
    for (ptrdiff_t j = 0; j < rows; j++) {
#if FP_LANES == 1
        to[j] = (float)from[j];
#else
        ((fp_single_group *)(to + j))[part] = __builtin_convertvector(from[j], fp_single_group);
#endif
    }
}

FP_INLINE void fp_widen(fp_vec *to, const fp_single_vec *from, int part, ptrdiff_t rows) {
    for (ptrdiff_t j = 0; j < rows; j++) {
#if FP_LANES == 1
        to[j] = from[j];
#else
        to[j] = __builtin_convertvector(((const fp_single_group *)(from + j))[part], fp_vec);
#endif
    }
}

#define FP_NUMBER float
#define FP_OF(name) fp_single_##name
#include "tiles.h"

/* max(a, b), or b if either is NaN. */
FP_INLINE fp_single_vec fp_single_max(fp_single_vec a, fp_single_vec b) {
#if defined(FP_X86)
    return FP_X86(max_ps)(a, b);
#else
    fp_single_view x, y;
    x.vec = a, y.vec = b;
    FP_EACH(FP_PACKED * FP_LANES) y.real[k] = x.real[k] > y.real[k] ? x.real[k] : y.real[k];
    return y.vec;
#endif
}

/* x <- 2^x to about 4e-6. x is first brought within 40 of zero, so that no later product is subnormal. */
FP_INLINE void fp_single_exp2(int n, fp_single_vec *x) {
    const float rounder = 0x1.8p23f + 127;
    fp_single_view power[4];
    fp_single_vec sum[4];
    FP_EACH(n) x[k] = fp_single_clip(x[k], 40);
    FP_EACH(n) power[k].vec = x[k] + rounder;
    FP_EACH(n) x[k] = x[k] - (power[k].vec - rounder);
    FP_EACH(n) sum[k] = fp_single_splat((float)FP_ROUGH_EXP2[4]);
    FP_UNROLL for (int i = 3; i >= 0; i--) {
        FP_EACH(n) sum[k] = fp_single_fma(sum[k], x[k], fp_single_splat((float)FP_ROUGH_EXP2[i]));
    }
    FP_EACH(n) power[k].words = power[k].words << 23;
    FP_EACH(n) x[k] = sum[k] * power[k].vec;
}

/* The slopes of rows of unit weight, to about 1e-5, replace eta. */
FP_INLINE void fp_single_logistic_rows(int n, fp_single_vec *eta, const float *label) {
    fp_single_vec odds[4];
    FP_EACH(n) odds[k] = eta[k] * -0x1.715476p0f;
    fp_single_exp2(n, odds);
    FP_EACH(n) eta[k] = 1.0f / (odds[k] + 1.0f) - label[k];
}

FP_INLINE void fp_single_poisson_rows(int n, fp_single_vec *eta, const float *label) {
    fp_single_vec rate[4];
    FP_EACH(n) rate[k] = eta[k] * 0x1.715476p0f;
    fp_single_exp2(n, rate);
    FP_EACH(n) eta[k] = rate[k] - label[k];
}

/* At s = |eta|, the outcome that eta opposes has the slope phi(s) / Phi(-s). That is s plus a rational function,
 * which was fitted for the least relative error. The other outcome's slope, phi(s) / Phi(s), follows from it. */
FP_INLINE void fp_single_probit_rows(int n, fp_single_vec *eta, const float *label) {
    fp_single_vec bell[4];
    FP_EACH(n) bell[k] = eta[k] * eta[k] * -0x1.715476p-1f;
    fp_single_exp2(n, bell);
    FP_EACH(n) {
        fp_single_view t, share, slope;
        t.vec = eta[k];
        const fp_single_words sign = t.words & 0x80000000u;
        t.words = t.words ^ sign;
        const fp_single_vec s = fp_single_clip(t.vec, 1e4f), density = bell[k] * 0.39894228f;
        const fp_single_vec top = (0.055239532f * s + 0.31498089f) * s + 0.79788456f;
        const fp_single_vec bottom = ((0.055239532f * s + 0.31880498f) * s + 0.85036391f) * s + 1.0f;
        const fp_single_vec opposed = t.vec + top / bottom, favoured = density * opposed / (opposed - density);
        share.vec = fp_single_splat(label[k] - 0.5f);
        share.words = share.words ^ sign;
        slope.vec = (0.5f - share.vec) * opposed - (0.5f + share.vec) * favoured;
        slope.words = slope.words ^ sign;
        eta[k] = slope.vec;
    }
}

#define FP_SINGLE_LINK(name)                                                                     \
    static inline void fp_single_##name(ptrdiff_t rows, fp_single_vec *eta, const float *label) {\
        ptrdiff_t i = 0;                                                                         \
        for (; i + 4 <= rows; i += 4) fp_single_##name##_rows(4, eta + i, label + i);            \
        for (; i < rows; i++) fp_single_##name##_rows(1, eta + i, label + i);                    \
    }
FP_SINGLE_LINK(logistic)
FP_SINGLE_LINK(poisson)
FP_SINGLE_LINK(probit)

/* A row's term is max(-a t, b t), which goes to sum[k], plus (a + b) log(1 + exp(-|t|)). With `unit_weights`
 * the logarithm's argument multiplies rest[k], and otherwise that term is added to it.
 * Both series are Taylor's, and each is cut off at a relative error under 3 * 2^-24. */
FP_INLINE void fp_single_softplus_rows(int n, int unit_weights, const fp_single_vec *eta, const float *offset,
                                       const float *a, const float *b, fp_single_vec *sum, fp_single_vec *rest) {
    static const float exp2_series[] = {1, 0.693147181f, 0.240226507f, 0.0555041087f, 0.00961812911f, 0.00133335581f,
                                        0.000154035304f};
    const float rounder = 0x1.8p23f + 127;
    fp_single_view power[4];
    fp_single_vec t[4], e[4], square[4];
    FP_EACH(n) power[k].vec = t[k] = eta[k] + offset[k];
    FP_EACH(n) sum[k] = sum[k] + fp_single_max(t[k] * -a[k], t[k] * b[k]);
    FP_EACH(n) power[k].words = power[k].words | 0x80000000u;
    FP_EACH(n) t[k] = fp_single_max(fp_single_splat(-40), power[k].vec * 0x1.715476p0f);
    FP_EACH(n) power[k].vec = t[k] + rounder;
    FP_EACH(n) t[k] = t[k] - (power[k].vec - rounder);
    FP_EACH(n) e[k] = fp_single_splat(exp2_series[6]);
    FP_UNROLL for (int i = 5; i >= 0; i--) FP_EACH(n) e[k] = fp_single_fma(e[k], t[k], fp_single_splat(exp2_series[i]));
    FP_EACH(n) power[k].words = power[k].words << 23;
    FP_EACH(n) e[k] = e[k] * power[k].vec;
    if (unit_weights) {
        FP_EACH(n) rest[k] = fp_single_fma(rest[k], e[k], rest[k]);
        return;
    }
    FP_EACH(n) t[k] = e[k] / (e[k] + 2.0f); /* log(1 + e) = 2 artanh(t) */
    FP_EACH(n) square[k] = fp_single_max(t[k] * t[k], fp_single_splat(0x1p-40f)); /* so that no product is subnormal */
    FP_EACH(n) e[k] = fp_single_splat(2.0f / 11);
    FP_UNROLL for (int i = 9; i > 0; i -= 2) {
        FP_EACH(n) e[k] = fp_single_fma(e[k], square[k], fp_single_splat(2.0f / i));
    }
    FP_EACH(n) rest[k] = fp_single_fma(e[k] * t[k], fp_single_splat(a[k] + b[k]), rest[k]);
}

/* The logistic terms of at most 48 rows add up to total[0], plus log(total[1]) if there are `unit_weights`. */
FP_INLINE void fp_single_softplus(const int unit_weights, ptrdiff_t rows, const fp_single_vec *eta, const float *offset,
                                  const float *a, const float *b, fp_single_vec *total) {
    fp_single_vec sum[4], rest[4];
    ptrdiff_t i = 0;
    FP_EACH(4) sum[k] = fp_single_splat(0), rest[k] = fp_single_splat(unit_weights ? 1 : 0);
    for (; i + 4 <= rows; i += 4) {
        fp_single_softplus_rows(4, unit_weights, eta + i, offset + i, a + i, b + i, sum, rest);
    }
    for (; i < rows; i++) fp_single_softplus_rows(1, unit_weights, eta + i, offset + i, a + i, b + i, sum, rest);
    if (!unit_weights) FP_EACH(4) sum[k] = sum[k] + rest[k];
    total[0] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
    if (unit_weights) total[1] = (rest[0] * rest[1]) * (rest[2] * rest[3]);
}
