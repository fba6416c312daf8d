/* The normal distribution function Phi in log space. Phi itself underflows before 40 sigma. */
#pragma once
#include "elementary.h"

#define FP_INVERSE_ROOT_TWO_PI 0x1.9884533d43651p-2

/* For s >= 0: scaled = Phi(-s) exp(s^2 / 2) and bell = exp(-s^2 / 2). */
FP_INLINE void fp_tail_batch(fp_vec *scaled, fp_vec *bell, const fp_vec *s, int n) {
    fp_vec q[FP_BATCH], square[FP_BATCH], lost[FP_BATCH];
    FP_EACH(n) q[k] = 1.0 - (2 * FP_MILLS_PIVOT) / (s[k] + FP_MILLS_PIVOT);
    FP_POLYNOMIAL(scaled, q, FP_MILLS, n);
    FP_EACH(n) {
        /* Rounding s^2 would cost s^2 / 2 ulp in the exponential; `lost` is that rounding error. */
        fp_vec capped = fp_min(fp_splat(40), s[k]);
        fp_vec high = fp_real(fp_bits(capped) & UINT64_C(0xfffffffff8000000));
        square[k] = 0.5 * capped * capped;
        lost[k] = (0.5 * high * high - square[k]) + 0.5 * (capped - high) * (capped + high);
        scaled[k] = scaled[k] / (s[k] + 1.0);
    }
    fp_decay_batch(bell, square, n);
    FP_EACH(n) bell[k] = fp_fma(-lost[k], bell[k], bell[k]);
}

/* log Phi(t), and its derivative phi(t) / Phi(t). */
static inline fp_vec fp_log_ndtr(fp_vec t, fp_vec *slope) {
    fp_vec scaled, bell, logarithm, s = fp_min(fp_splat(1e200), fp_abs(t));
    fp_mask left = fp_less(t, fp_splat(0));
    fp_tail_batch(&scaled, &bell, &s, 1);
    fp_vec tail = scaled * bell, inner = fp_select(left, scaled, 1.0 - tail);
    fp_log_batch(&logarithm, &inner, 1);
    fp_vec inverse = 1.0 / inner;
    *slope = FP_INVERSE_ROOT_TWO_PI * inverse * fp_select(left, fp_splat(1), bell);
    return logarithm + fp_select(left, -0.5 * s * s, ((1.0 - inner) - tail) * inverse);
}

/* The t with log Phi(t) = level. Hastings' approximation (Abramowitz and Stegun 26.2.23) is within
 * 4.5e-4 on the lower half, so two Newton steps reach rounding error. */
static inline fp_vec fp_ndtri_exp(fp_vec level) {
    fp_mask upper = fp_less(fp_splat(-0x1.62e42fefa39efp-1), level);
    fp_vec slope, goal = fp_select(upper, fp_log(-fp_expm1(fp_min(fp_splat(-1e-300), level))), level);
    fp_vec s = fp_sqrt(-2.0 * goal);
    fp_vec t = (2.515517 + s * (0.802853 + s * 0.010328))
        / (1.0 + s * (1.432788 + s * (0.189269 + s * 0.001308))) - s;
    for (int i = 0; i < 2; i++) {
        fp_vec excess = fp_log_ndtr(t, &slope) - goal;
        t = t - excess / slope;
    }
    return fp_select(upper, -t, t);
}
