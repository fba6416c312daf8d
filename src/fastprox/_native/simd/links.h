/* Negative log likelihoods of one tile of rows. Each replaces the linear predictors `eta` by the
 * slopes and, unless `value` is NULL, adds the tile's sum to it. a[i] and b[i] are row constants. */
#pragma once
#include "normal_law.h"
#include "unaligned.h"

/* Each link takes the batch at which it measured fastest. */
#define FP_OVER_ROWS(batch, body, ...)                                 \
    ptrdiff_t i = 0;                                                   \
    for (; i + batch <= rows; i += batch) body(batch, i, __VA_ARGS__); \
    for (; i < rows; i++) body(1, i, __VA_ARGS__)

/* x, negated where `sign` is negative. */
FP_INLINE fp_vec fp_flip_sign(fp_vec x, fp_vec sign) { return fp_real(fp_bits(x) ^ (fp_bits(sign) & FP_SIGN)); }

enum { FP_LOGISTIC_BATCH = FP_LANES == 8 ? 8 : 6 }; /* AVX-512 has twice the registers */

/* The slopes of a log(1 + exp(-eta)) + b log(1 + exp(eta)). */
FP_INLINE void fp_logistic_slopes(int n, fp_vec *eta, const fp_vec *a, const fp_vec *b) {
    fp_vec above[FP_BATCH], below[FP_BATCH];
    fp_decay_fraction(above, below, eta, n);
    FP_EACH(n) {
        const fp_vec success = fp_select_by_sign(fp_bits(eta[k]), above[k], below[k]);
        const fp_vec failure = fp_select_by_sign(fp_bits(eta[k]), below[k], above[k]);
        eta[k] = fp_fma(b[k], success, -(a[k] * failure)) / (above[k] + below[k]);
    }
}

FP_INLINE void fp_logistic_slope_rows(int n, ptrdiff_t i, fp_vec *eta, const double *a, const double *b) {
    fp_vec hit[FP_BATCH], miss[FP_BATCH];
    FP_EACH(n) hit[k] = fp_splat(a[i + k]), miss[k] = fp_splat(b[i + k]);
    fp_logistic_slopes(n, eta + i, hit, miss);
}

/* log(1 + above / below) for 0 <= above <= below, with one division. It is 2 atanh(s) for a small s, plus log(2)
 * where the argument is nearer to 2. */
FP_INLINE void fp_log1p_fraction(fp_vec *out, const fp_vec *above, const fp_vec *below, int n) {
    fp_vec s[FP_BATCH], z[FP_BATCH], shift[FP_BATCH];
    FP_EACH(n) {
        const fp_mask large = fp_less(0.41421356 * below[k], above[k]); /* sqrt(2) - 1 */
        const fp_vec extra = fp_keep(large, below[k]);
        s[k] = (above[k] - extra) / fp_fma(fp_splat(2), below[k], above[k] + extra);
        shift[k] = fp_keep(large, fp_splat(FP_LOG2_HIGH + FP_LOG2_LOW));
    }
    FP_EACH(n) z[k] = s[k] * s[k];
    FP_POLYNOMIAL(out, z, FP_LOG_TAIL, n);
    FP_EACH(n) out[k] = fp_fma(fp_fma(out[k], z[k], fp_splat(2)), s[k], shift[k]);
}

typedef struct {
    fp_vec sum, excess, scale;
} fp_logistic_total;

/* A row's term is its asymptote plus (a + b) log(1 + e), with e = exp(-|eta|). With `unit_weights`, excess / scale
 * gathers the product of the factors 1 + e, less one so that tiny terms survive, and the tile takes one logarithm. */
FP_INLINE void fp_logistic_rows(int n, ptrdiff_t i, int unit_weights, int slopes, fp_vec *eta, const double *a,
                                const double *b, fp_logistic_total *total) {
    fp_vec above[FP_BATCH], below[FP_BATCH], logarithm[FP_BATCH];
    fp_decay_fraction(above, below, eta + i, n);
    if (!unit_weights) fp_log1p_fraction(logarithm, above, below, n);
    FP_EACH(n) {
        const fp_vec t = eta[i + k], both = above[k] + below[k];
        const fp_vec far_slope = fp_select_by_sign(fp_bits(t), fp_splat(-a[i + k]), fp_splat(b[i + k]));
        const fp_vec weight = fp_splat(unit_weights ? 1 : a[i + k] + b[i + k]);
        total->sum = fp_fma(t, far_slope, total->sum);
        if (unit_weights) {
            total->excess = fp_fma(total->excess, both, total->scale * above[k]);
            total->scale = total->scale * below[k];
        } else {
            total->sum = fp_fma(weight, logarithm[k], total->sum);
        }
        if (slopes) eta[i + k] = fp_fma(-weight, fp_flip_sign(above[k] / both, t), far_slope);
    }
}

/* `rows` must stay below 90, or the product overflows. Without `slopes`, they may be left out. */
static inline void fp_logistic(ptrdiff_t rows, fp_vec *eta, const double *a, const double *b,
                               fp_vec *value, int unit_weights, int slopes) {
    fp_logistic_total total = {fp_splat(0), fp_splat(0), fp_splat(1)};
    if (!value) {
        FP_OVER_ROWS(FP_LOGISTIC_BATCH, fp_logistic_slope_rows, eta, a, b);
        return;
    }
    if (!unit_weights) {
        FP_OVER_ROWS(6, fp_logistic_rows, 0, 1, eta, a, b, &total);
    } else if (slopes) {
        FP_OVER_ROWS(6, fp_logistic_rows, 1, 1, eta, a, b, &total);
    } else {
        FP_OVER_ROWS(6, fp_logistic_rows, 1, 0, eta, a, b, &total);
    }
    if (unit_weights) total.sum = total.sum + fp_log1p(total.excess / total.scale);
    *value = *value + total.sum;
}

/* The same slopes for a single chain, whose rows fill the lanes. */
static inline void fp_logistic_lane(ptrdiff_t rows, fp_vec *eta, const double *a, const double *b, int lane) {
    enum { BATCH = 3, ROWS = BATCH * FP_LANES };
    for (; rows >= ROWS; rows -= ROWS, eta += ROWS, a += ROWS, b += ROWS) {
        fp_vec t[BATCH], hit[BATCH], miss[BATCH];
        fp_view view;
        for (int i = 0; i < BATCH; i++) {
            FP_EACH(FP_LANES) view.real[k] = ((double *)(eta + i * FP_LANES + k))[lane];
            t[i] = view.vec;
        }
        FP_EACH(BATCH) hit[k] = fp_load(a + k * FP_LANES), miss[k] = fp_load(b + k * FP_LANES);
        fp_logistic_slopes(BATCH, t, hit, miss);
        for (int i = 0; i < BATCH; i++) {
            view.vec = t[i];
            FP_EACH(FP_LANES) ((double *)(eta + i * FP_LANES + k))[lane] = view.real[k];
        }
    }
    fp_logistic(rows, eta, a, b, NULL, 0, 1);
}

/* -a log Phi(eta) - b log Phi(-eta). */
FP_INLINE void fp_probit_rows(int n, ptrdiff_t i, fp_vec *eta, const double *a, const double *b, fp_vec *sum) {
    fp_vec s[FP_BATCH], scaled[FP_BATCH], bell[FP_BATCH], tail[FP_BATCH], log_scaled[FP_BATCH], log_bulk[FP_BATCH];
    FP_EACH(n) s[k] = fp_abs(eta[i + k]);
    fp_tail_batch(scaled, bell, s, n);
    FP_EACH(n) tail[k] = -scaled[k] * bell[k];
    if (sum) {
        fp_log_batch(log_scaled, scaled, n);
        fp_log1p_batch(log_bulk, tail, n);
    }
    FP_EACH(n) {
        fp_mask sign = fp_bits(eta[i + k]);
        fp_vec agreeing = fp_select_by_sign(sign, fp_splat(b[i + k]), fp_splat(a[i + k]));
        fp_vec opposing = fp_select_by_sign(sign, fp_splat(a[i + k]), fp_splat(b[i + k]));
        fp_vec slope = (opposing / scaled[k] - agreeing * bell[k] / (1.0 + tail[k])) * FP_INVERSE_ROOT_TWO_PI;
        if (sum) *sum = *sum + (0.5 * opposing * s[k] * s[k] - opposing * log_scaled[k] - agreeing * log_bulk[k]);
        eta[i + k] = fp_flip_sign(slope, eta[i + k]);
    }
}

static inline void fp_probit(ptrdiff_t rows, fp_vec *eta, const double *a, const double *b, fp_vec *value) {
    fp_vec sum = fp_splat(0);
    if (!value) {
        FP_OVER_ROWS(6, fp_probit_rows, eta, a, b, NULL);
    } else {
        FP_OVER_ROWS(6, fp_probit_rows, eta, a, b, &sum);
        *value = *value + sum;
    }
}

/* a (exp(eta) - b - b eta), b in {0, 1}. With eta measured from log(count) this is the deviance,
 * which stays of order one however large the counts. Slopes are capped short of overflow, so that
 * a gradient still has a direction where the value is infinite. */
FP_INLINE void fp_poisson_rows(int n, ptrdiff_t i, fp_vec *eta, const double *a, const double *b, fp_vec *sum) {
    fp_vec less[FP_BATCH], excess[FP_BATCH];
    FP_EACH(n) less[k] = fp_splat(b[i + k]);
    fp_exp_less_batch(excess, eta + i, less, n);
    FP_EACH(n) {
        *sum = fp_fma(fp_splat(a[i + k]), excess[k] - less[k] * eta[i + k], *sum);
        eta[i + k] = fp_min(fp_splat(1e280), a[i + k] * excess[k]);
    }
}

static inline void fp_poisson(ptrdiff_t rows, fp_vec *eta, const double *a, const double *b, fp_vec *value) {
    fp_vec sum = fp_splat(0);
    FP_OVER_ROWS(4, fp_poisson_rows, eta, a, b, &sum);
    if (value) *value = *value + sum;
}

/* a eta^2 / 2, with eta measured from the response. */
static inline void fp_squares(ptrdiff_t rows, fp_vec *eta, const double *a, fp_vec *value) {
    fp_vec sum = fp_splat(0);
    for (ptrdiff_t i = 0; i < rows; i++) {
        fp_vec slope = a[i] * eta[i];
        sum = fp_fma(slope, eta[i], sum);
        eta[i] = slope;
    }
    if (value) *value = *value + 0.5 * sum;
}

/* A coordinate's term is |x| + 2 log(1 + exp(-|x|)). The logarithm's argument multiplies product / scale. */
FP_INLINE void fp_standard_logistic_rows(int n, ptrdiff_t i, const fp_vec *x, fp_vec *slope,
                                         fp_vec *sum, fp_vec *product, fp_vec *scale) {
    fp_vec exponent[FP_BATCH], power[FP_BATCH], above[FP_BATCH], below[FP_BATCH];
    FP_EACH(n) exponent[k] = fp_decay_exponent(x[i + k]);
    fp_exp_fraction(power, above, below, exponent, n);
    FP_EACH(n) {
        const fp_vec both = fp_fma(above[k], power[k], below[k]);
        *sum = *sum - fp_real(fp_bits(x[i + k]) | FP_SIGN);
        *product = *product * both;
        *scale = *scale * below[k];
        if (slope) slope[i + k] = fp_flip_sign(fp_fma(-above[k], power[k], below[k]) / both, x[i + k]);
    }
}

/* The standard logistic law's potential, summed over `count` coordinates, and its slopes. */
static inline void fp_standard_logistic(ptrdiff_t count, const fp_vec *x, fp_vec *value, fp_vec *slope) {
    enum { PART = 64, PARTS = 4 }; /* so many factors that their product stays finite */
    fp_vec sum = fp_splat(0), product = fp_splat(1), logarithm;
    for (ptrdiff_t first = 0; first < count; first += PART) {
        const ptrdiff_t rows = count - first < PART ? count - first : PART;
        fp_vec scale = fp_splat(1);
        if (slope) {
            FP_OVER_ROWS(4, fp_standard_logistic_rows, x + first, slope + first, &sum, &product, &scale);
        } else {
            FP_OVER_ROWS(4, fp_standard_logistic_rows, x + first, NULL, &sum, &product, &scale);
        }
        product = product / scale;
        if (first + rows == count || first / PART % PARTS == PARTS - 1) {
            fp_log_batch(&logarithm, &product, 1);
            sum = sum + 2.0 * logarithm, product = fp_splat(1);
        }
    }
    if (value) *value = sum;
}
