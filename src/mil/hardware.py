"""How much of the machine this process may use."""

import ctypes
import functools
import platform
from pathlib import Path

import joblib
import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@functools.cache
def cores() -> int:
    """Physical cores, within the limits of CPU affinity and the container."""
    return int(joblib.cpu_count(only_physical_cores=True))


def free_memory() -> int:
    """Bytes available, within the container's limit."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    available = int(psutil.virtual_memory().available)
    return available if text == "max" else min(available, int(text))


def keep_freed_memory() -> None:
    """Make this process reuse its memory.

    By default glibc hands each step's tensors back to the kernel, and the next step faults them in again.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_M_TRIM_THRESHOLD, 2**29), (_M_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)
