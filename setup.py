"""Compile every Cython module once per instruction set; `fastprox._native.dispatch` picks one at import."""

import copy
import os
import runpy
import sysconfig
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

SOURCE = Path("src")
DETECTOR = "fastprox._native.cpu"  # runs before the choice is made, so it is built once
CHECKED = os.environ.get("FASTPROX_CHECKED") == "1"
MSVC = sysconfig.get_platform().startswith("win")
JOBS = min(os.cpu_count() or 1, 16)

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
# A universal2 build for macOS compiles each file for ARM too, which would refuse these flags.
if sysconfig.get_platform().endswith("x86_64") and "arm64" not in os.environ.get("ARCHFLAGS", ""):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]
WIDE_BUILDS = len(INSTRUCTION_SETS) > 1
if CHECKED and (only := os.environ.get("FASTPROX_SIMD")):  # the tests will then load no other
    INSTRUCTION_SETS = {only: INSTRUCTION_SETS[only]}

# Contraction is off because fused and unfused copies of one loop would round differently.
FLAGS = ["-O2", "-g0", "-Wno-unknown-pragmas", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]
SANITIZERS = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "binding": False,
    "boundscheck": CHECKED,
    "cdivision": True,
    "freethreading_compatible": True,
    "wraparound": False,
}
MODULES = {str(path): ".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in SOURCE.rglob("*.pyx")}


def variants() -> Iterator[Extension]:
    for source, module in sorted(MODULES.items()):
        package, _, name = module.rpartition(".")
        for label, flags in INSTRUCTION_SETS.items():
            yield Extension(
                module if module == DETECTOR else f"{package}.{label}.{name}",
                [source],
                include_dirs=[str(SOURCE / "fastprox" / folder) for folder in ("_native/simd", "include")],
                depends=[header.as_posix() for header in SOURCE.rglob("*.h")],
                define_macros=[("FP_WIDE_BUILDS", str(int(WIDE_BUILDS)))],
                extra_compile_args=[] if MSVC else FLAGS + flags + SANITIZERS,
                extra_link_args=list(SANITIZERS),
            )
            if module == DETECTOR:
                break


class BuildVariants(build_ext):
    def build_extensions(self) -> None:
        # Translating here, and not on import, spares the steps that only want metadata or an sdist.
        translated = cythonize(
            [Extension(module, [source]) for source, module in MODULES.items()],
            build_dir="build/checked" if CHECKED else "build/cython",
            include_path=[str(SOURCE)],
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        )
        c_files = {module.name: module.sources for module in translated}
        if CHECKED:
            guarded = runpy.run_path("tools/scratch_guard.py")["guarded"]
            c_files = {name: [guarded(source)] for name, (source,) in c_files.items()}
        compile_flags, link_flags = self.openmp_flags()
        jobs = [copy.copy(extension) for extension in self.extensions]
        for job in jobs:
            job.sources = c_files[MODULES[job.sources[0]]]
            job.extra_compile_args = job.extra_compile_args + compile_flags
            job.extra_link_args = job.extra_link_args + link_flags
        if MSVC:
            self.compiler.initialize()  # it would otherwise do so in every thread at once
        with ThreadPoolExecutor(JOBS) as pool:
            list(pool.map(self.build_apart, jobs))

    def build_apart(self, extension: Extension) -> None:
        """Variants share a C file, so each needs a folder of its own for the object file."""
        builder = copy.copy(self)
        builder.build_temp = os.path.join(self.build_temp, extension.name)
        builder.build_extension(extension)

    def copy_extensions_to_source(self) -> None:
        for extension in self.extensions:
            SOURCE.joinpath(*extension.name.split(".")[:-1]).mkdir(exist_ok=True)
        super().copy_extensions_to_source()

    def openmp_flags(self) -> tuple[list[str], list[str]]:
        if MSVC:
            return ["/openmp"], []
        # The second spelling is Apple's clang with a separately installed libomp.
        for flags in ((["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])):
            with tempfile.TemporaryDirectory() as folder:
                probe = Path(folder, "probe.c")
                probe.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }\n")
                try:
                    objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags[0])
                    self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags[1])
                except (CompileError, LinkError):
                    continue
            return flags
        self.warn("this compiler has no OpenMP: fastprox will run on one thread")
        return [], []


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(ext_modules=list(variants()), cmdclass={"build_ext": BuildVariants})
