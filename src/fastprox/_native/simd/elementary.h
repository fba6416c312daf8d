/* exp, log, sine and cosine without branches. The _batch forms work on n <= FP_BATCH registers. */
#pragma once
#include "coefficients.h"
#include "lanes.h"

#define FP_LOG2_E 0x1.71547652b82fep0
#define FP_LOG2_HIGH 0x1.62e42fee00000p-1 /* short enough that its products with exponents are exact */
#define FP_LOG2_LOW 0x1.a39ef35793c76p-33
#define FP_ROUNDER (0x1.8p52 + 1023) /* adding it leaves a biased exponent in the low bits */
#define FP_POLYNOMIAL(out, x, table, n) fp_horner(out, x, table, sizeof(table) / sizeof(double), n)

FP_INLINE void fp_horner(fp_vec *out, const fp_vec *x, const double *table, int terms, int n) {
    FP_EACH(n) out[k] = fp_splat(table[terms - 1]);
    FP_UNROLL for (int i = terms - 2; i >= 0; i--) {
        FP_EACH(n) out[k] = fp_fma(out[k], x[k], fp_splat(table[i]));
    }
}

FP_INLINE fp_vec fp_power_of_two(fp_vec rounded) { return fp_real(fp_bits(rounded) << 52); }

/* exp(x) = 2^m exp(r), with rounded = m + FP_ROUNDER. */
FP_INLINE void fp_exp_reduce(fp_vec *rounded, fp_vec *r, const fp_vec *x, int n) {
    fp_vec m[FP_BATCH];
    FP_EACH(n) rounded[k] = fp_fma(x[k], fp_splat(FP_LOG2_E), fp_splat(FP_ROUNDER));
    FP_EACH(n) m[k] = rounded[k] - FP_ROUNDER;
    FP_EACH(n) r[k] = fp_fma(m[k], fp_splat(-FP_LOG2_HIGH), x[k]);
    FP_EACH(n) r[k] = fp_fma(m[k], fp_splat(-FP_LOG2_LOW), r[k]);
}

/* exp(x) = 2^m (1 + rest). */
FP_INLINE void fp_exp_split(fp_vec *rounded, fp_vec *rest, const fp_vec *x, int n) {
    fp_vec r[FP_BATCH];
    fp_exp_reduce(rounded, r, x, n);
    FP_POLYNOMIAL(rest, r, FP_EXP_TAIL, n);
    FP_EACH(n) rest[k] = fp_fma(rest[k], r[k] * r[k], r[k]);
}

/* -|x|, but no lower than where its exponential is flushed to zero. */
FP_INLINE fp_vec fp_decay_exponent(fp_vec x) { return fp_max(fp_splat(-709.1), fp_real(fp_bits(x) | FP_SIGN)); }

/* exp(-|x|). */
FP_INLINE void fp_decay_batch(fp_vec *out, const fp_vec *x, int n) {
    fp_vec rounded[FP_BATCH], rest[FP_BATCH];
    FP_EACH(n) out[k] = fp_decay_exponent(x[k]);
    fp_exp_split(rounded, rest, out, n);
    FP_EACH(n) out[k] = fp_fma(rest[k], fp_power_of_two(rounded[k]), fp_power_of_two(rounded[k]));
}

/* exp(x) = power above / below, for x from -709.1 to 700. The last two are under 1,200. It takes a third fewer
 * multiplications than the polynomial, and suits callers that divide anyway or need only a product of many. */
FP_INLINE void fp_exp_fraction(fp_vec *power, fp_vec *above, fp_vec *below, const fp_vec *x, int n) {
    fp_vec r[FP_BATCH], z[FP_BATCH], odd[FP_BATCH], even[FP_BATCH];
    fp_exp_reduce(power, r, x, n);
    FP_EACH(n) z[k] = r[k] * r[k];
    fp_horner(odd, z, FP_TANH, 3, n);
    FP_EACH(n) even[k] = fp_fma(z[k] + FP_TANH[4], z[k], fp_splat(FP_TANH[3]));
    FP_EACH(n) {
        above[k] = fp_fma(odd[k], r[k], even[k]);
        below[k] = fp_fma(-odd[k], r[k], even[k]);
        power[k] = fp_power_of_two(power[k]);
    }
}

/* exp(-|x|) = above / below. */
FP_INLINE void fp_decay_fraction(fp_vec *above, fp_vec *below, const fp_vec *x, int n) {
    fp_vec power[FP_BATCH], exponent[FP_BATCH];
    FP_EACH(n) exponent[k] = fp_decay_exponent(x[k]);
    fp_exp_fraction(power, above, below, exponent, n);
    FP_EACH(n) above[k] = above[k] * power[k];
}

/* exp(x) - less, accurate for less = 0 and less = 1. 2^m is applied in two factors, so that
 * subnormal and nearly overflowing results are right. */
FP_INLINE void fp_exp_less_batch(fp_vec *out, const fp_vec *x, const fp_vec *less, int n) {
    fp_vec rounded[FP_BATCH], rest[FP_BATCH];
    FP_EACH(n) out[k] = fp_clip(x[k], -746, 710);
    fp_exp_split(rounded, rest, out, n);
    FP_EACH(n) {
        fp_vec main = fp_clip(rounded[k], FP_ROUNDER - 1000, FP_ROUNDER + 1000);
        fp_vec scale = fp_power_of_two(main), extra = fp_power_of_two(rounded[k] - main + FP_ROUNDER);
        fp_vec tiny = fp_keep(fp_less(extra, fp_splat(1)), less[k]);
        out[k] = fp_fma(rest[k], scale, scale - (less[k] - tiny)) * extra - tiny;
    }
}

FP_INLINE fp_vec fp_exp_less(fp_vec x, double less) {
    fp_vec out, subtracted = fp_splat(less);
    fp_exp_less_batch(&out, &x, &subtracted, 1);
    return out;
}

FP_INLINE fp_vec fp_exp(fp_vec x) { return fp_exp_less(x, 0); }
FP_INLINE fp_vec fp_expm1(fp_vec x) { return fp_exp_less(x, 1); }

/* log(x) for normal, positive, finite x. */
FP_INLINE void fp_log_batch(fp_vec *out, const fp_vec *x, int n) {
    const uint64_t root_half = UINT64_C(0x3fe6a09e667f3bcd);
    fp_vec m[FP_BATCH], f[FP_BATCH], s[FP_BATCH], z[FP_BATCH], tail[FP_BATCH];
    FP_EACH(n) {
        fp_mask shifted = fp_bits(x[k]) + (FP_ONE - root_half);
        m[k] = fp_real((shifted >> 52) | UINT64_C(0x4330000000000000)) - (0x1p52 + 1023);
        f[k] = fp_real((shifted & FP_MANTISSA) + root_half) - 1.0;
        s[k] = f[k] / (f[k] + 2.0);
    }
    FP_EACH(n) z[k] = s[k] * s[k];
    FP_POLYNOMIAL(tail, z, FP_LOG_TAIL, n);
    FP_EACH(n) tail[k] = fp_fma(s[k], fp_fma(z[k], tail[k], -f[k]), f[k]);
    FP_EACH(n) out[k] = fp_fma(m[k], fp_splat(0x1.62e42fefa39efp-1), tail[k]);
}

FP_INLINE fp_vec fp_log(fp_vec x) {
    fp_mask small = fp_less(x, fp_splat(0x1p-1022));
    fp_vec out, scaled = fp_select(small, x * 0x1p54, x);
    fp_log_batch(&out, &scaled, 1);
    out = out - fp_keep(small, fp_splat(54 * 0x1.62e42fefa39efp-1));
    out = fp_select(fp_less(x, fp_splat(INFINITY)), out, x);
    out = fp_select(fp_equal(x, fp_splat(0)), fp_splat(-INFINITY), out);
    return fp_select(fp_less(x, fp_splat(0)), fp_splat(NAN), out);
}

/* log(1 + x) for finite x > -1: the quotient restores what rounding 1 + x lost. */
FP_INLINE void fp_log1p_batch(fp_vec *out, const fp_vec *x, int n) {
    fp_vec sum[FP_BATCH];
    FP_EACH(n) sum[k] = x[k] + 1.0;
    fp_log_batch(out, sum, n);
    FP_EACH(n) out[k] = out[k] + (x[k] - (sum[k] - 1.0)) / sum[k];
}

FP_INLINE fp_vec fp_log1p(fp_vec x) {
    fp_vec out;
    fp_log1p_batch(&out, &x, 1);
    return out;
}

/* Sine and cosine of pi t / 2, for |t| <= 1/2. */
FP_INLINE void fp_arc_batch(fp_vec *sine, fp_vec *cosine, const fp_vec *t, int n) {
    fp_vec z[FP_BATCH];
    FP_EACH(n) z[k] = t[k] * t[k];
    FP_POLYNOMIAL(sine, z, FP_SINE, n);
    FP_POLYNOMIAL(cosine, z, FP_COSINE, n);
    FP_EACH(n) sine[k] = sine[k] * t[k];
}

/* For |angle| <= pi. */
FP_INLINE void fp_sincos(fp_vec angle, fp_vec *sine, fp_vec *cosine) {
    fp_vec t = angle * 0x1.45f306dc9c883p-3;
    fp_arc_batch(sine, cosine, &t, 1);
    FP_EACH(2) {
        fp_vec s = *sine, c = *cosine;
        *sine = 2.0 * s * c;
        *cosine = (c - s) * (c + s);
    }
}
