/* Negative log likelihoods of one tile of rows. Each replaces the linear predictors `eta` by the
 * slopes and, unless `value` is NULL, adds the tile's sum to it. a[i] and b[i] are row constants. */
#pragma once
#include "normal_law.h"

/* Each link takes the batch at which it measured fastest. */
#define FP_OVER_ROWS(batch, body, ...)                                 \
    ptrdiff_t i = 0;                                                   \
    for (; i + batch <= rows; i += batch) body(batch, i, __VA_ARGS__); \
    for (; i < rows; i++) body(1, i, __VA_ARGS__)

enum { FP_SLOPE_BATCH = FP_LANES == 8 ? 8 : 6 }; /* AVX-512 has twice the registers */
enum { FP_SLOPES = 1, FP_UNIT_VALUE = 2, FP_WEIGHTED_VALUE = 4 };

typedef struct {
    fp_vec sum, excess, scale;
} fp_logistic_total;

FP_INLINE fp_vec fp_logistic_slope(fp_mask sign, fp_vec above, fp_vec below, fp_vec hit, fp_vec miss) {
    const fp_vec success = fp_select_by_sign(sign, above, below), failure = fp_select_by_sign(sign, below, above);
    return fp_fma(miss, success, -(hit * failure)) / (above + below);
}

/* a log(1 + exp(-eta)) + b log(1 + exp(eta)). With a + b = 1, excess / scale gathers the product of the
 * factors 1 + e, less one so that tiny terms survive, and the tile takes a single logarithm. */
FP_INLINE void fp_logistic_rows(int n, ptrdiff_t i, int wanted, fp_vec *eta, const double *a, const double *b,
                                fp_logistic_total *total) {
    fp_vec above[FP_BATCH], below[FP_BATCH], e[FP_BATCH], logarithm[FP_BATCH];
    fp_decay_fraction(above, below, eta + i, n);
    if (wanted & FP_WEIGHTED_VALUE) {
        FP_EACH(n) e[k] = above[k] / below[k];
        fp_log1p_batch(logarithm, e, n);
    }
    FP_EACH(n) {
        const fp_vec t = eta[i + k], hit = fp_splat(a[i + k]), miss = fp_splat(b[i + k]), both = above[k] + below[k];
        const fp_mask sign = fp_bits(t);
        if (wanted != FP_SLOPES) total->sum = fp_fma(t, fp_select_by_sign(sign, -hit, miss), total->sum);
        if (wanted & FP_WEIGHTED_VALUE) total->sum = fp_fma(hit + miss, logarithm[k], total->sum);
        if (wanted & FP_UNIT_VALUE) {
            total->excess = fp_fma(total->excess, both, total->scale * above[k]);
            total->scale = total->scale * below[k];
        }
        if (wanted & FP_SLOPES) eta[i + k] = fp_logistic_slope(sign, above[k], below[k], hit, miss);
    }
}

/* `rows` must stay below 90, or the product overflows. Without `slopes`, they may be left out. */
static inline void fp_logistic(ptrdiff_t rows, fp_vec *eta, const double *a, const double *b,
                               fp_vec *value, int unit_weights, int slopes) {
    fp_logistic_total total = {fp_splat(0), fp_splat(0), fp_splat(1)};
    if (!value) {
        FP_OVER_ROWS(FP_SLOPE_BATCH, fp_logistic_rows, FP_SLOPES, eta, a, b, &total);
        return;
    }
    if (!unit_weights) {
        FP_OVER_ROWS(4, fp_logistic_rows, FP_SLOPES | FP_WEIGHTED_VALUE, eta, a, b, &total);
    } else if (slopes) {
        FP_OVER_ROWS(FP_SLOPE_BATCH, fp_logistic_rows, FP_SLOPES | FP_UNIT_VALUE, eta, a, b, &total);
    } else {
        FP_OVER_ROWS(6, fp_logistic_rows, FP_UNIT_VALUE, eta, a, b, &total);
    }
    *value = *value + (unit_weights ? total.sum + fp_log1p(total.excess / total.scale) : total.sum);
}

/* The same slopes for a single chain, whose rows fill the lanes. */
static inline void fp_logistic_lane(ptrdiff_t rows, fp_vec *eta, const double *a, const double *b, int lane) {
    for (; rows >= 3 * FP_LANES; rows -= 3 * FP_LANES) {
        fp_vec t[3], above[3], below[3], hit, miss;
        fp_view view;
        for (int i = 0; i < 3; i++) {
            FP_EACH(FP_LANES) view.real[k] = ((double *)(eta + i * FP_LANES + k))[lane];
            t[i] = view.vec;
        }
        fp_decay_fraction(above, below, t, 3);
        for (int i = 0; i < 3; i++, eta += FP_LANES, a += FP_LANES, b += FP_LANES) {
            memcpy(&hit, a, sizeof hit), memcpy(&miss, b, sizeof miss);
            view.vec = fp_logistic_slope(fp_bits(t[i]), above[i], below[i], hit, miss);
            FP_EACH(FP_LANES) ((double *)(eta + k))[lane] = view.real[k];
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
        fp_mask sign = fp_bits(eta[i + k]) & FP_SIGN;
        fp_vec agreeing = fp_select_by_sign(sign, fp_splat(b[i + k]), fp_splat(a[i + k]));
        fp_vec opposing = fp_select_by_sign(sign, fp_splat(a[i + k]), fp_splat(b[i + k]));
        fp_vec slope = (opposing / scaled[k] - agreeing * bell[k] / (1.0 + tail[k])) * FP_INVERSE_ROOT_TWO_PI;
        if (sum) *sum = *sum + (0.5 * opposing * s[k] * s[k] - opposing * log_scaled[k] - agreeing * log_bulk[k]);
        eta[i + k] = fp_real(fp_bits(slope) ^ sign);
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

/* As in fp_decay_fraction, exp(-|x|) = power above / below. Here it is only ever added to one, so its absolute error is
 * all that counts, and one step of reduction is enough. */
FP_INLINE void fp_standard_logistic_rows(int n, ptrdiff_t i, const fp_vec *x, fp_vec *slope,
                                         fp_vec *sum, fp_vec *product, fp_vec *scale) {
    fp_vec rounded[FP_BATCH], r[FP_BATCH], z[FP_BATCH], odd[FP_BATCH], even[FP_BATCH];
    FP_EACH(n) z[k] = fp_decay_exponent(x[i + k]);
    FP_EACH(n) rounded[k] = fp_fma(z[k], fp_splat(0x1.71547652b82fep0), fp_splat(FP_ROUNDER));
    FP_EACH(n) r[k] = fp_fma(rounded[k] - FP_ROUNDER, fp_splat(-(FP_LOG2_HIGH + FP_LOG2_LOW)), z[k]);
    FP_EACH(n) z[k] = r[k] * r[k];
    fp_horner(odd, z, FP_TANH, 3, n);
    FP_EACH(n) even[k] = fp_fma(z[k] + FP_TANH[4], z[k], fp_splat(FP_TANH[3]));
    FP_EACH(n) {
        const fp_vec above = fp_fma(odd[k], r[k], even[k]), below = fp_fma(-odd[k], r[k], even[k]);
        const fp_vec power = fp_power_of_two(rounded[k]), both = fp_fma(above, power, below);
        *sum = *sum - fp_real(fp_bits(x[i + k]) | FP_SIGN);
        *product = *product * both, *scale = *scale * below;
        if (slope) slope[i + k] = fp_real(fp_bits(fp_fma(-above, power, below) / both) ^ (fp_bits(x[i + k]) & FP_SIGN));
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
