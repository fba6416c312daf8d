/* One SFC64 stream per lane. */
#pragma once
#include "elementary.h"

typedef struct {
    fp_mask a, b, c, counter;
} fp_stream;

FP_INLINE fp_mask fp_rotate_24(fp_mask x) {
#if FP_LANES == 4 && defined(FP_X86) /* AVX2 cannot rotate, but 24 bits are whole bytes */
    const long long low = 0x0403020100070605, high = 0x0c0b0a09080f0e0d;
    return (fp_mask)_mm256_shuffle_epi8((__m256i)x, _mm256_set_epi64x(high, low, high, low));
#else
    return (x << 24) | (x >> 40);
#endif
}

FP_INLINE fp_mask fp_next(fp_stream *stream) {
    fp_mask out = stream->a + stream->b + stream->counter;
    stream->counter = stream->counter + 1;
    stream->a = stream->b ^ (stream->b >> 11);
    stream->b = stream->c + (stream->c << 3);
    stream->c = fp_rotate_24(stream->c) + out;
    return out;
}

/* An odd multiple of 2^-53, so strictly inside (0, 1) and symmetric about 1/2. */
FP_INLINE fp_vec fp_unit(fp_mask bits) { return fp_real((bits >> 12) | FP_ONE) - (1 - 0x1p-53); }
FP_INLINE fp_vec fp_uniform(fp_stream *stream) { return fp_unit(fp_next(stream)); }

FP_INLINE fp_vec fp_log_uniform(fp_stream *stream) {
    fp_vec out, uniform = fp_uniform(stream);
    fp_log_batch(&out, &uniform, 1);
    return out;
}
