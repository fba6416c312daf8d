"""What this processor and this build can do."""

cdef extern from *:
    """
    #if FP_WIDE_BUILDS
    #define FP_HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define FP_HAS(feature) 0
    #endif
    #define FP_HAS_AVX2 (FP_HAS("avx2") && FP_HAS("fma"))
    #define FP_HAS_AVX512 (FP_HAS("avx512f") && FP_HAS("avx512bw") && FP_HAS("avx512dq") && FP_HAS("avx512vl"))
    #if defined(_OPENMP)
    #define FP_OPENMP 1
    #else
    #define FP_OPENMP 0
    #endif
    """
    bint FP_HAS_AVX2, FP_HAS_AVX512, FP_OPENMP


def instruction_sets():
    """The usable instruction sets, narrowest first."""
    usable = {"baseline": True, "avx2": FP_HAS_AVX2, "avx512": FP_HAS_AVX512}
    return [name for name in usable if usable[name]]


def has_openmp():
    return FP_OPENMP
