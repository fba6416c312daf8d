/* For the few loops whose lanes hold consecutive numbers of a plain array, and not chains. */
#pragma once
#include "lanes.h"

FP_INLINE fp_vec fp_load(const double *numbers) {
    fp_vec out;
    memcpy(&out, numbers, sizeof out);
    return out;
}
