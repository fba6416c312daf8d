"""How this installation runs."""

from fastprox._native import cpu
from fastprox._native.compiled import LANES
from fastprox._native.dispatch import INSTRUCTION_SET
from fastprox._native.threads import thread_count
from fastprox._version import __version__


def show_config() -> None:
    """Print the instruction set in use, whether OpenMP was built in, and the default thread count.

    Setting FASTPROX_SIMD to baseline, avx2 or avx512 before import caps the instruction set.
    """
    print(f"fastprox {__version__}")
    print(f"instruction set: {INSTRUCTION_SET} ({LANES} chains per register)")
    print(f"OpenMP: {'yes' if cpu.has_openmp() else 'no, so everything runs on one thread'}")
    print(f"threads: {thread_count(None)}")
