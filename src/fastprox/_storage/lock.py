"""The lock that keeps a second run out of a checkpoint, and that a killed run does not leave in the way."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Some network file systems have no locks, and say so in one of these ways.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
# The holder renews a lease five times in this many seconds, so that a slow server does not lose it.
LEASE = 5.0


@contextmanager
def locked(path: Path, shown: str) -> Iterator[None]:
    """Hold the checkpoint `path`, which errors call `shown`."""
    import filelock

    try:
        lock = _acquire(path)
    except filelock.Timeout as error:
        raise ValueError(
            f"checkpoint {shown} is in use by another run, which holds {error.lock_file!r}. Wait for that run to end, "
            "or give each its own path."
        ) from None
    except OSError as error:
        message = f"checkpoint {shown} cannot be locked ({error}); choose a path in another folder."
        raise OSError(error.errno, message) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file, and filelock does it there
            os.unlink(path.with_name(f".{path.name}.lock"))
        lock.release()


def _acquire(path: Path) -> Any:
    """The system's lock, which ends with its process, or else a lease, which ends when it is not renewed."""
    import filelock

    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
        return lock
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    file = path.with_name(f".{path.name}.lease")
    lease = filelock.SoftFileLease(file, lease_duration=LEASE, heartbeat_interval=LEASE / 5)
    lease.acquire(timeout=1.5 * LEASE)
    return lease
