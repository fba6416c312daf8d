"""The most that this machine can do on all its cores, with the instruction set that fastprox is using."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from bench.timing import cores

_FLAGS = {"baseline": [], "avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma"]}


def peak_flops() -> float:
    """Compile fma.c with $CC, run a copy on each core, and return the best total of five rounds."""
    from fastprox._native.dispatch import INSTRUCTION_SET

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "fma")
        compiler = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-ffp-contract=fast"]
        source = Path(__file__).with_name("fma.c")
        subprocess.run([*compiler, *_FLAGS[INSTRUCTION_SET], source, "-o", program], check=True)

        def total() -> float:
            copies = [subprocess.Popen(program, stdout=subprocess.PIPE) for _ in range(cores())]
            return sum(float(copy.communicate()[0]) for copy in copies)

        return max(total() for _ in range(5))


def peak_normals() -> float:
    """Return normal numbers per second: the bare generator's best rate on one thread, times the cores."""
    from fastprox._native.probe import normal_rate

    return cores() * max(normal_rate(100_000_000) for _ in range(5))
