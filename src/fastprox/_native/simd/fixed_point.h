/* Matrix products to four digits, for gradients that only steer a proposal.
 *
 * x86 multiplies pairs of 16-bit integers as fast as single floats, so there a 32-bit word holds two entries.
 * Elsewhere it holds one float. Each row of the matrix and each chain's vector is scaled to the length FP_FULL_SCALE,
 * so by the Cauchy-Schwarz inequality no sum overflows. */
#pragma once
#include "single.h"

#define FP_FULL_SCALE 32760
#define FP_STRIP 4 /* rows of the matrix whose words are interleaved */

#if defined(FP_X86)
#define FP_PER_WORD 2
typedef int32_t fp_fixed_word;
typedef int32_t fp_fixed_vec __attribute__((vector_size(8 * FP_LANES)));
typedef long long fp_x86_integers __attribute__((vector_size(8 * FP_LANES)));
#define FP_ADD_PRODUCT(sum, a, b) \
    sum + (fp_fixed_vec)FP_X86(madd_epi16)((fp_x86_integers)(a + (fp_fixed_vec){0}), (fp_x86_integers)b)
#define FP_AS_SINGLE(sum) __builtin_convertvector(sum, fp_single_vec)
#define FP_ROUNDED(x) ((fp_single_words)FP_X86(cvtps_epi32)(x))
#define FP_WORD(first, second) (fp_fixed_vec)((FP_ROUNDED(first) & 0xffff) | FP_ROUNDED(second) << 16)
#else
#define FP_PER_WORD 1
typedef float fp_fixed_word;
typedef fp_single_vec fp_fixed_vec;
#define FP_ADD_PRODUCT(sum, a, b) fp_single_fma(fp_single_splat(a), b, sum)
#define FP_AS_SINGLE(sum) (sum)
#define FP_WORD(first, second) (first)
#endif

/* Every processor that runs the AVX-512 build has its BW part. Most have VNNI too, which gives the same sum in one
 * instruction, 1.6 times as fast. GCC's intrinsic for that copies each sum twice, and loses the gain. */
#if defined(FP_X86) && FP_LANES == 8
#define FP_FIXED_TARGET __attribute__((target("avx512bw")))
#define FP_CAN_FUSE __builtin_cpu_supports("avx512vnni")
#define FP_FUSED_ADD_PRODUCT(sum, a, b) __asm__("vpdpwssd %1%{1to16%}, %2, %0" : "+v"(sum) : "m"(a), "v"(b))
#else
#define FP_FIXED_TARGET
#define FP_CAN_FUSE 0
#define FP_FUSED_ADD_PRODUCT(sum, a, b) (void)0
#endif

/* Entry (i, j) is unit[i] times number j of row i. Word w of that row is words[i / FP_STRIP][w][i % FP_STRIP]. */
typedef struct {
    const void *words;
    const float *unit;
    ptrdiff_t strips, width, stride; /* a row has `stride` words, of which the first `width` are used */
} fp_fixed_matrix;

/* Write `count` numbers as words, and after those their unit. It is not finite if their length overflows. */
static inline void fp_to_fixed(const fp_single_vec *x, ptrdiff_t count, fp_single_vec *out) {
    fp_single_vec sum[4], scale;
    fp_single_view length;
    fp_fixed_vec *word = (fp_fixed_vec *)out;
    ptrdiff_t j = 0;
    FP_EACH(4) sum[k] = fp_single_splat(1e-30f);
    for (; j + 4 <= count; j += 4) FP_EACH(4) sum[k] = fp_single_fma(x[j + k], x[j + k], sum[k]);
    for (; j < count; j++) sum[0] = fp_single_fma(x[j], x[j], sum[0]);
    length.vec = (sum[0] + sum[1]) + (sum[2] + sum[3]);
#if defined(FP_X86)
    length.vec = FP_X86(sqrt_ps)(length.vec);
#else
    FP_EACH(FP_PACKED * FP_LANES) length.real[k] = sqrtf(length.real[k]);
#endif
    scale = (float)FP_FULL_SCALE / length.vec;
    for (j = 0; j + FP_PER_WORD <= count; j += FP_PER_WORD) *word++ = FP_WORD(x[j] * scale, x[j + 1] * scale);
    if (j < count) *word++ = FP_WORD(x[j] * scale, fp_single_splat(0));
    *(fp_single_vec *)word = length.vec * (1.0f / FP_FULL_SCALE);
}

FP_FIXED_TARGET FP_INLINE void fp_fixed_tile(const int strips, const int packs, const int fused,
                                             const fp_fixed_matrix *m, ptrdiff_t row, const float *offset,
                                             const fp_single_vec *x, fp_single_vec *out, ptrdiff_t out_stride) {
    const ptrdiff_t width = m->width, stride = m->stride;
    const fp_fixed_word *entry = (const fp_fixed_word *)m->words + row * stride;
    const fp_fixed_vec *word = (const fp_fixed_vec *)x, zero = {0};
    const float *unit = m->unit + row;
    fp_fixed_vec sum[4 * FP_STRIP][2];
    fp_single_vec x_unit[2];
    FP_UNROLL for (int i = 0; i < strips * FP_STRIP; i++) FP_EACH(packs) sum[i][k] = zero;
    for (ptrdiff_t w = 0; w < width; w++, entry += FP_STRIP) {
        FP_UNROLL for (int i = 0; i < strips * FP_STRIP; i++) {
            const fp_fixed_word *factor = entry + i / FP_STRIP * FP_STRIP * stride + i % FP_STRIP;
            FP_EACH(packs) {
                fp_fixed_vec total = sum[i][k];
                if (fused) FP_FUSED_ADD_PRODUCT(total, *factor, word[k * (width + 1) + w]);
                sum[i][k] = fused ? total : FP_ADD_PRODUCT(total, *factor, word[k * (width + 1) + w]);
            }
        }
    }
    FP_EACH(packs) x_unit[k] = x[k * (width + 1) + width];
    out += row;
    FP_UNROLL for (int i = 0; i < strips * FP_STRIP; i++) FP_EACH(packs) {
        const fp_single_vec start = offset ? fp_single_splat(offset[row + i]) : out[k * out_stride + i];
        out[k * out_stride + i] = fp_single_fma(FP_AS_SINGLE(sum[i][k]), x_unit[k] * unit[i], start);
    }
}

#define FP_FIXED_CASE(strips)                                                                                     \
    case strips:                                                                                                  \
        if (strips <= tallest) fp_fixed_tile(strips, packs, fused, m, at * FP_STRIP, offset, x, out, out_stride); \
        break

/* The registers must hold a tile of `tallest` strips. */
FP_FIXED_TARGET FP_INLINE void fp_fixed_panel(const int tallest, const int packs, const int fused,
                                              const fp_fixed_matrix *m, const float *offset, const fp_single_vec *x,
                                              fp_single_vec *out, ptrdiff_t out_stride) {
    for (ptrdiff_t at = 0; at < m->strips; at += tallest) {
        switch (m->strips - at < tallest ? m->strips - at : tallest) {
            FP_FIXED_CASE(1); FP_FIXED_CASE(2); FP_FIXED_CASE(3); FP_FIXED_CASE(4);
        }
    }
}

/* out = (offset, or out if that is NULL) + m x, in whole strips. Each pack of x is as fp_to_fixed left it. */
FP_FIXED_TARGET static void fp_fixed_multiply(const fp_fixed_matrix *m, const float *offset, ptrdiff_t packs,
                                              const fp_single_vec *x, fp_single_vec *out, ptrdiff_t out_stride) {
    enum { STRIPS = FP_TILE / FP_STRIP };
    for (; FP_CAN_FUSE && packs; packs--, x += m->width + 1, out += out_stride) {
        fp_fixed_panel(4, 1, 1, m, offset, x, out, out_stride);
    }
    for (; packs >= 2; packs -= 2, x += 2 * (m->width + 1), out += 2 * out_stride) {
        fp_fixed_panel(STRIPS, 2, 0, m, offset, x, out, out_stride);
    }
    if (packs) fp_fixed_panel(2 * STRIPS, 1, 0, m, offset, x, out, out_stride);
}
