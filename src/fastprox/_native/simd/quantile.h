/* The normal law's tails and quantiles, outside log space. They are for callers that keep within 37 sigma and
 * wait for each answer, so their polynomials are split into short, independent runs. */
#pragma once
#include "normal_law.h"

#define FP_SPLIT_POLYNOMIAL(x, table) fp_split_polynomial(x, table, sizeof(table) / sizeof(double))

/* Four interleaved Horner sums in x^4. */
FP_INLINE fp_vec fp_split_polynomial(fp_vec x, const double *table, int terms) {
    const fp_vec square = x * x, fourth = square * square;
    fp_vec sum[4];
    FP_UNROLL for (int i = terms - 1; i >= 0; i--) {
        sum[i % 4] = i + 4 < terms ? fp_fma(sum[i % 4], fourth, fp_splat(table[i])) : fp_splat(table[i]);
    }
    return fp_fma(fp_fma(sum[3], x, sum[2]), square, fp_fma(sum[1], x, sum[0]));
}

/* Phi(t) and Phi(-t), each to a relative error of about t^2 ulp, and exp(-t^2 / 2). */
FP_INLINE fp_vec fp_normal_tails(fp_vec t, fp_vec *below, fp_vec *above) {
    const fp_vec s = fp_min(fp_splat(40), fp_abs(t)), square = 0.5 * s * s;
    const fp_vec both = 1.0 / ((s + FP_MILLS_PIVOT) * (s + 1.0));
    const fp_vec q = fp_fma(both, (-2 * FP_MILLS_PIVOT) * (s + 1.0), fp_splat(1));
    const fp_mask left = fp_less(t, fp_splat(0));
    fp_vec bell;
    fp_decay_batch(&bell, &square, 1);
    const fp_vec tail = FP_SPLIT_POLYNOMIAL(q, FP_MILLS) * (both * (s + FP_MILLS_PIVOT)) * bell;
    *below = fp_select(left, tail, 1.0 - tail);
    *above = fp_select(left, 1.0 - tail, tail);
    return bell;
}

/* The t with Phi(t) = below and Phi(-t) = above. It reads the smaller, which must be at least 1e-305. */
FP_INLINE fp_vec fp_normal_quantile(fp_vec below, fp_vec above) {
    const fp_vec tail = fp_min(below, above);
    fp_vec logarithm;
    fp_log_batch(&logarithm, &tail, 1);
    const fp_vec t = fp_sqrt(-logarithm) - 0x1.aa4499161cd47p-1; /* sqrt(log 2) */
    const fp_vec signed_t = fp_select(fp_less(below, above), -t, t);
    return signed_t * FP_SPLIT_POLYNOMIAL(t, FP_QUANTILE_ABOVE) / FP_SPLIT_POLYNOMIAL(t, FP_QUANTILE_BELOW);
}
