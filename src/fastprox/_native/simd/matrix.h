/* Matrix products in double precision, for blocks of chains and for a single one. */
#pragma once
#include "lanes.h"

#define FP_NUMBER double
#define FP_OF(name) fp_##name
#include "tiles.h"

/* For a single chain and a matrix whose columns are contiguous, the lanes hold rows instead. The sums run
 * in the same order as a tile's, so the bits are the same. The last register may overlap the one before. */
FP_INLINE void fp_lone_tile(const int height, const fp_product *p, ptrdiff_t row, const double *x, int lane,
                            fp_vec *out) {
    const ptrdiff_t last = p->rows - FP_LANES < row + (height - 1) * FP_LANES ? p->rows - FP_LANES
                                                                             : row + (height - 1) * FP_LANES;
    const double *column = p->matrix, *end = x + p->columns * FP_LANES;
    fp_vec sum[8], entries;
    fp_view view;
#define FP_TOP(i) (i + 1 < height ? row + i * FP_LANES : last)
    FP_UNROLL for (int i = 0; i < height; i++) {
        sum[i] = fp_splat(0);
        if (p->accumulate) {
            FP_EACH(FP_LANES) view.real[k] = ((double *)(out + FP_TOP(i) + k))[lane];
            sum[i] = view.vec;
        } else if (p->offset) {
            memcpy(&entries, p->offset + FP_TOP(i), sizeof entries);
            sum[i] = entries;
        }
    }
    for (; x < end; x += FP_LANES, column += p->column_stride) {
        FP_UNROLL for (int i = 0; i < height; i++) {
            memcpy(&entries, column + FP_TOP(i), sizeof entries);
            sum[i] = fp_fma(entries, fp_splat(*x), sum[i]);
        }
    }
    FP_UNROLL for (int i = 0; i < height; i++) {
        view.vec = sum[i];
        FP_EACH(FP_LANES) out[FP_TOP(i) + k] = fp_splat(view.real[k]);
    }
}

#define FP_LONE_CASE(height) \
    case height: fp_lone_tile(height, p, row, (const double *)x + lane, lane, out); break

/* One lane of one group; `row_stride` must be 1. The other lanes of `out` are overwritten. */
static inline void fp_multiply_lane(const fp_product *p, int lane, const fp_vec *x, fp_vec *out) {
    if (p->rows < FP_LANES) {
        fp_multiply(p, 1, x, 0, out, 0);
        return;
    }
    ptrdiff_t left = (p->rows + FP_LANES - 1) / FP_LANES, height;
    for (ptrdiff_t row = 0; left > 0; row += height * FP_LANES, left -= height) {
        switch (height = left >= 16 ? 8 : left > 8 ? left / 2 : left) {
            FP_LONE_CASE(1); FP_LONE_CASE(2); FP_LONE_CASE(3); FP_LONE_CASE(4);
            FP_LONE_CASE(5); FP_LONE_CASE(6); FP_LONE_CASE(7); FP_LONE_CASE(8);
        }
    }
}
