/* For the few loops whose lanes hold consecutive numbers of a plain array, and not chains. */
#pragma once
#include "lanes.h"

FP_INLINE fp_vec fp_load(const double *numbers) {
    fp_vec out;
    memcpy(&out, numbers, sizeof out);
    return out;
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
