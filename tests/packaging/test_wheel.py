"""From the checkout to an sdist, a wheel, an installation and a downstream package, with one full build."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
GENERATED = shutil.ignore_patterns(".*", "build", "dist", "site", "*.egg-info", "__pycache__", "*.so", "*.pyd")


def python(*arguments, cwd, path=(), emulator=()):
    """Run a fresh interpreter, with `path` ahead of the fastprox that is being developed."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path))}
    environment.pop("FASTPROX_SIMD", None)
    command = [*emulator, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def install(source, site, path=()):
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    python("-m", "pip", "install", *offline, "--target", site, source, cwd=site, path=path)
    return site


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """`build` makes the sdist, and then the wheel from the sdist alone."""
    folder = tmp_path_factory.mktemp("dist")
    checkout = shutil.copytree(ROOT, folder / "checkout", ignore=GENERATED)
    python("-m", "build", "--no-isolation", "--outdir", folder, checkout, cwd=folder)
    shutil.rmtree(checkout)
    return folder


@pytest.fixture(scope="module")
def site(dist, tmp_path_factory):
    folder = install(*dist.glob("*.whl"), tmp_path_factory.mktemp("site"))
    where = python("-c", "import fastprox; print(fastprox.get_include())", cwd=dist, path=[folder])
    assert Path(where.strip()).is_relative_to(folder)
    return folder


def test_the_sdist_holds_nothing_generated(dist):
    with tarfile.open(*dist.glob("*.tar.gz")) as archive:
        suffixes = {Path(name).suffix for name in archive.getnames() if not name.endswith("bench/fma.c")}
    assert ".pyx" in suffixes
    assert not suffixes & {".c", ".o", ".so", ".pyd", ".pyc"}


def test_the_wheel_holds_what_users_need_and_no_more(dist):
    with zipfile.ZipFile(*dist.glob("*.whl")) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name and not name.endswith("/")}
    source, compiled = ROOT / "src", sysconfig.get_config_var("EXT_SUFFIX")
    modules = {path.relative_to(source).as_posix() for kind in ("*.py", "*.pyi") for path in source.rglob(kind)}
    interface = {"fastprox/py.typed", "fastprox/api.pxd", "fastprox/include/fastprox_api.h"}
    assert {name for name in names if not name.endswith(compiled)} == modules | interface


def test_the_wheel_samples_and_leaves_subnormals_alone(site):
    assert "subnormals survive" in python(HERE / "smoke.py", cwd=site, path=[site])


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs x86-64 and qemu-user"
)
def test_the_wheel_samples_on_a_processor_without_avx(site, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would name the real processor's kernels
    output = python(HERE / "smoke.py", cwd=site, path=[site], emulator=["qemu-x86_64", "-cpu", "Nehalem"])
    assert "instruction set: baseline" in output
    assert "subnormals survive" in output


def test_a_downstream_package_builds_against_the_wheel_and_has_the_right_law(site, tmp_path):
    source = shutil.copytree(ROOT / "examples" / "huber", tmp_path / "source", ignore=GENERATED)
    path = [site, install(source, tmp_path, [site]), ROOT / "tests" / "support"]
    assert "the law holds" in python(HERE / "downstream.py", cwd=tmp_path, path=path)


def test_a_module_built_for_another_version_fails_to_import(site, tmp_path, monkeypatch):
    header = (site / "fastprox" / "include" / "fastprox_api.h").read_text()
    (tmp_path / "fastprox_api.h").write_text(re.sub(r"(define FASTPROX_API_VERSION) \d+", r"\1 1000", header))
    shutil.copy(ROOT / "tests" / "support" / "bowl.pyx", tmp_path)
    monkeypatch.setenv("CFLAGS", "-O0")
    python("-m", "Cython.Build.Cythonize", "--inplace", "bowl.pyx", cwd=tmp_path, path=[site])
    with pytest.raises(AssertionError, match=r"ImportError: bowl was compiled for version 1000 .* rebuild it"):
        python("-c", "import bowl", cwd=tmp_path, path=[site])
