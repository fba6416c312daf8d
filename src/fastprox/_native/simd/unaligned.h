/* For the few loops whose lanes hold consecutive numbers of a plain array, and not chains. */
#pragma once
#include "lanes.h"

FP_INLINE fp_vec fp_load(const double *numbers) {
    fp_vec out;
    memcpy(&out, numbers, sizeof out);
    return out;
}

/* Lane l of register k of `to` gets lane k of register l of `from`. The strides separate each side's registers. */
FP_INLINE void fp_transpose(fp_vec *to, ptrdiff_t to_stride, const fp_vec *from, ptrdiff_t from_stride) {
    const double *sources[FP_LANES];
    FP_EACH(FP_LANES) sources[k] = (const double *)(from + k * from_stride);
    FP_EACH(FP_LANES / 2) fp_load_pairs(sources, 2 * k, to + 2 * k * to_stride, to + (2 * k + 1) * to_stride);
    if (FP_LANES == 1) *to = *from;
}

FP_INLINE double fp_largest_lane(fp_vec x) {
#if FP_LANES == 8 && defined(FP_X86)
    return _mm512_reduce_max_pd(x);
#else
    fp_view view;
    view.vec = x;
    FP_EACH(FP_LANES) view.real[0] = view.real[k] > view.real[0] ? view.real[k] : view.real[0];
    return view.real[0];
#endif
}
