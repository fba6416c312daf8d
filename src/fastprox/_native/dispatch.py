"""Choose the instruction set, once per process.

Each compiled module is built into one subfolder per instruction set. A package adds the chosen
subfolder to its `__path__`, after which its modules import under their plain names.
"""

import os
from collections.abc import Iterable

from fastprox._native.cpu import instruction_sets

KNOWN = ("baseline", "avx2", "avx512")


def _choose() -> str:
    cap = os.environ.get("FASTPROX_SIMD", "").lower() or KNOWN[-1]
    if cap not in KNOWN:
        raise ValueError(f"FASTPROX_SIMD is {cap!r}; unset it or use one of {', '.join(KNOWN)}.")
    return [name for name in instruction_sets() if KNOWN.index(name) <= KNOWN.index(cap)][-1]


INSTRUCTION_SET = _choose()


def variant_folders(package_path: Iterable[str]) -> list[str]:
    return [os.path.join(folder, INSTRUCTION_SET) for folder in package_path]
