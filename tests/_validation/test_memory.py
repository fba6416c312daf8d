"""Limits on memory are seen before anything is allocated."""

import sys

import psutil
import pytest

from fastprox._validation import memory
from fastprox.errors import TooLargeError


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("limit", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_is_seen(limit, use):
    process, resource = psutil.Process(), getattr(psutil, limit)
    before = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), use) + 300_000_000, before[1]))
    try:
        memory.fits_in_memory("draws", 2e7, "keep fewer")
        with pytest.raises(TooLargeError, match=r"draws would take 0\.4 GB .* but 0\.[23]\d* GB is available; keep"):
            memory.fits_in_memory("draws", 5e7, "keep fewer")
    finally:
        process.rlimit(resource, before)


def group(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(f"{text}\n")


def test_a_batch_jobs_quota_binds_its_steps_and_file_cache_counts_as_free(tmp_path):
    group(tmp_path / "job", {"max": 1000, "current": 900, "stat": "anon 600\ninactive_file 200\nactive_file 100"})
    group(tmp_path / "job" / "step", {"max": "max", "current": 500, "stat": "anon 500"})
    assert list(memory._room_in_cgroups("0::/job/step\n", tmp_path)) == [400]


def test_a_container_sees_its_quota_at_the_root(tmp_path):
    group(tmp_path / "memory", {"limit_in_bytes": 1000, "usage_in_bytes": 300, "stat": "total_inactive_file 50"})
    assert list(memory._room_in_cgroups("5:cpu:/other\n4:memory:/docker/abc\n0::/\n", tmp_path)) == [750]
