"""How much of the machine this process may use."""

import functools
from pathlib import Path

import joblib
import psutil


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
