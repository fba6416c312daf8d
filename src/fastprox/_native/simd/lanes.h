/* One double per chain, FP_LANES chains per register. The compiler's flags pick the width. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if !defined(FP_LANES)
#if !defined(__GNUC__)
#define FP_LANES 1
#elif defined(__AVX512F__)
#define FP_LANES 8
#elif defined(__AVX2__)
#define FP_LANES 4
#else
#define FP_LANES 2
#endif
#endif

#if FP_LANES == 1
#define FP_INLINE static inline
#define FP_UNROLL
#define FP_TRUTH(comparison) (0 - (fp_mask)(comparison))
typedef double fp_vec;
typedef uint64_t fp_mask;
#else
#define FP_INLINE static inline __attribute__((always_inline))
#if defined(__clang__) /* given a count, it unrolls before inlining has made the bound a constant */
#define FP_UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define FP_UNROLL _Pragma("GCC unroll 32")
#endif
#define FP_TRUTH(comparison) ((fp_mask)(comparison))
typedef double fp_vec __attribute__((vector_size(8 * FP_LANES)));
typedef uint64_t fp_mask __attribute__((vector_size(8 * FP_LANES)));
#endif

#if FP_LANES == 8 && defined(__AVX512F__)
#include <immintrin.h>
#define FP_X86(name) _mm512_##name
#elif FP_LANES == 4 && defined(__AVX2__)
#include <immintrin.h>
#define FP_X86(name) _mm256_##name
#elif FP_LANES == 2 && defined(__SSE2__)
#include <emmintrin.h>
#define FP_X86(name) _mm_##name
#endif

/* Independent chains of arithmetic, written side by side so that they hide each other's latency. */
#define FP_BATCH 8 /* at most */
#define FP_EACH(n) FP_UNROLL for (int k = 0; k < (n); k++)

#define FP_SIGN UINT64_C(0x8000000000000000)
#define FP_MANTISSA UINT64_C(0x000fffffffffffff)
#define FP_ONE UINT64_C(0x3ff0000000000000)

typedef union {
    fp_vec vec;
    fp_mask mask;
    double real[FP_LANES];
    uint64_t word[FP_LANES];
} fp_view;

FP_INLINE fp_mask fp_bits(fp_vec x) { fp_view view; view.vec = x; return view.mask; }
FP_INLINE fp_vec fp_real(fp_mask x) { fp_view view; view.mask = x; return view.vec; }
FP_INLINE fp_vec fp_splat(double x) { fp_vec zero = {0}; return x - zero; }
FP_INLINE fp_mask fp_words(uint64_t x) { fp_mask zero = {0}; return x + zero; }

FP_INLINE fp_mask fp_less(fp_vec a, fp_vec b) { return FP_TRUTH(a < b); }
FP_INLINE fp_mask fp_at_most(fp_vec a, fp_vec b) { return FP_TRUTH(a <= b); }
FP_INLINE fp_mask fp_equal(fp_vec a, fp_vec b) { return FP_TRUTH(a == b); }
FP_INLINE fp_vec fp_abs(fp_vec x) { return fp_real(fp_bits(x) & ~FP_SIGN); }
FP_INLINE fp_mask fp_finite(fp_vec x) { return fp_less(fp_abs(x), fp_splat(INFINITY)); }
FP_INLINE fp_vec fp_keep(fp_mask mask, fp_vec x) { return fp_real(mask & fp_bits(x)); }

FP_INLINE fp_vec fp_select(fp_mask mask, fp_vec yes, fp_vec no) {
#if FP_LANES == 4 && defined(FP_X86)
    return _mm256_blendv_pd(no, yes, fp_real(mask));
#else
    return fp_real((mask & fp_bits(yes)) | (~mask & fp_bits(no)));
#endif
}

/* As fp_select, but reads only the top bit of each lane. */
FP_INLINE fp_vec fp_select_by_sign(fp_mask sign, fp_vec yes, fp_vec no) {
#if FP_LANES == 4 && defined(FP_X86)
    return fp_select(sign, yes, no);
#else
    return fp_select(0 - (sign >> 63), yes, no);
#endif
}

/* Bit l is set where lane l is. */
FP_INLINE unsigned fp_flags(fp_mask mask) {
#if FP_LANES == 8 && defined(FP_X86)
    return _mm512_movepi64_mask((__m512i)mask);
#elif defined(FP_X86)
    return FP_X86(movemask_pd)(fp_real(mask));
#else
    fp_view view;
    unsigned flags = 0;
    view.mask = mask;
    FP_EACH(FP_LANES) flags |= (unsigned)(view.word[k] >> 63) << k;
    return flags;
#endif
}

FP_INLINE int fp_count(fp_mask mask) {
    unsigned flags = fp_flags(mask);
    flags = (flags & 0x55) + (flags >> 1 & 0x55);
    flags = (flags & 0x33) + (flags >> 2 & 0x33);
    return (flags & 15) + (flags >> 4);
}

/* The place of the lowest bit that is set; there must be one. */
FP_INLINE int fp_lowest(uint64_t flags) {
#if defined(__GNUC__)
    return __builtin_ctzll(flags);
#else
    int place = 0;
    while (!(flags >> place & 1)) place++;
    return place;
#endif
}

/* Both return their second argument when either is NaN. */
#if defined(FP_X86)
FP_INLINE fp_vec fp_max(fp_vec a, fp_vec b) { return FP_X86(max_pd)(a, b); }
FP_INLINE fp_vec fp_min(fp_vec a, fp_vec b) { return FP_X86(min_pd)(a, b); }
#else
FP_INLINE fp_vec fp_max(fp_vec a, fp_vec b) { return fp_select(fp_less(b, a), a, b); }
FP_INLINE fp_vec fp_min(fp_vec a, fp_vec b) { return fp_select(fp_less(a, b), a, b); }
#endif

FP_INLINE fp_vec fp_clip(fp_vec x, double low, double high) {
    return fp_min(fp_splat(high), fp_max(fp_splat(low), x));
}

FP_INLINE fp_vec fp_sqrt(fp_vec x) {
#if defined(FP_X86)
    return FP_X86(sqrt_pd)(x);
#else
    fp_view view;
    view.vec = x;
    FP_EACH(FP_LANES) view.real[k] = sqrt(view.real[k]);
    return view.vec;
#endif
}

/* a b + c. Fusing is explicit and the compiler's own is off, so that no bit depends on which
 * specialisation of a loop a chain happens to fall in. */
FP_INLINE fp_vec fp_fma(fp_vec a, fp_vec b, fp_vec c) {
#if defined(FP_X86) && defined(__FMA__)
    return FP_X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
    fp_view x, y, z;
    x.vec = a, y.vec = b, z.vec = c;
    FP_EACH(FP_LANES) z.real[k] = fma(x.real[k], y.real[k], z.real[k]);
    return z.vec;
#else
    return a * b + c;
#endif
}

/* Rounds as fp_fma does. */
FP_INLINE double fp_scalar_fma(double a, double b, double c) {
#if (defined(FP_X86) && defined(__FMA__)) || defined(__aarch64__)
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

FP_INLINE fp_vec fp_dot(const fp_vec *a, const fp_vec *b, ptrdiff_t length) {
    fp_vec sum[4];
    ptrdiff_t j = 0;
    FP_EACH(4) sum[k] = fp_splat(0);
    for (; j + 4 <= length; j += 4) {
        FP_EACH(4) sum[k] = fp_fma(a[j + k], b[j + k], sum[k]);
    }
    for (; j < length; j++) sum[0] = fp_fma(a[j], b[j], sum[0]);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

FP_INLINE void fp_copy(fp_vec *to, const fp_vec *from, ptrdiff_t length) {
    memcpy(to, from, length * sizeof(fp_vec));
}

FP_INLINE void fp_fill(fp_vec *to, double value, ptrdiff_t length) {
    for (ptrdiff_t j = 0; j < length; j++) to[j] = fp_splat(value);
}

FP_INLINE void fp_copy_where(fp_mask mask, fp_vec *to, const fp_vec *from, ptrdiff_t length) {
    if (!fp_flags(mask)) return;
    for (ptrdiff_t j = 0; j < length; j++) to[j] = fp_select(mask, from[j], to[j]);
}

/* Row j of `to` gets element j * FP_LANES of each of the FP_LANES sources. */
FP_INLINE void fp_interleave(fp_vec *to, const double **sources, ptrdiff_t length) {
    const double *from[FP_LANES];
    FP_EACH(FP_LANES) from[k] = sources[k];
    for (ptrdiff_t j = 0; j < length; j++) {
        fp_view view;
        FP_EACH(FP_LANES) view.real[k] = from[k][j * FP_LANES];
        to[j] = view.vec;
    }
}

/* Lane l of `first` and `second` gets elements `at` and `at` + 1 of source l. */
FP_INLINE void fp_load_pairs(const double **sources, ptrdiff_t at, fp_vec *first, fp_vec *second) {
#define FP_PAIR(l) _mm_loadu_pd(sources[l] + at)
#define FP_TWO_PAIRS(l) _mm256_insertf128_pd(_mm256_castpd128_pd256(FP_PAIR(l)), FP_PAIR(l + 2), 1)
#define FP_FOUR_PAIRS(l) _mm512_insertf64x4(_mm512_castpd256_pd512(FP_TWO_PAIRS(l)), FP_TWO_PAIRS(l + 4), 1)
#if defined(FP_X86)
#if FP_LANES == 8
    const fp_vec even = FP_FOUR_PAIRS(0), odd = FP_FOUR_PAIRS(1);
#elif FP_LANES == 4
    const fp_vec even = FP_TWO_PAIRS(0), odd = FP_TWO_PAIRS(1);
#else
    const fp_vec even = FP_PAIR(0), odd = FP_PAIR(1);
#endif
    *first = FP_X86(unpacklo_pd)(even, odd), *second = FP_X86(unpackhi_pd)(even, odd);
#else
    fp_view one, two;
    FP_EACH(FP_LANES) one.real[k] = sources[k][at], two.real[k] = sources[k][at + 1];
    *first = one.vec, *second = two.vec;
#endif
}

/* gradient <- x - step gradient. Returns the gradient's squared length. */
FP_INLINE fp_vec fp_descend(const fp_vec *x, double step, fp_vec *gradient, ptrdiff_t length) {
    fp_vec sum[4];
    ptrdiff_t j = 0;
    FP_EACH(4) sum[k] = fp_splat(0);
#define FP_DESCEND(at, total) \
    total = fp_fma(gradient[at], gradient[at], total), gradient[at] = fp_fma(fp_splat(-step), gradient[at], x[at])
    for (; j + 4 <= length; j += 4) FP_EACH(4) FP_DESCEND(j + k, sum[k]);
    for (; j < length; j++) FP_DESCEND(j, sum[0]);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}
