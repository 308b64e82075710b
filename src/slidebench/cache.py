"""Knowing whether a cache is in use. Locks end with their process, however it ends."""

import atexit
import functools
import uuid
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def gate(cache: Path) -> BaseFileLock:
    """Held to start using the cache, and for as long as it is being deleted."""
    (cache / ".users").mkdir(parents=True, exist_ok=True)
    return FileLock(cache / ".gate")


@functools.cache
def hold(cache: Path) -> BaseFileLock:
    """Keep `slidebench cache clear=…` away until this process ends."""
    with gate(cache):
        lock = FileLock(file := cache / ".users" / uuid.uuid4().hex)
        lock.acquire()
    atexit.register(file.unlink, missing_ok=True)
    return lock


def is_locked(file: Path) -> bool:
    try:
        with FileLock(file, timeout=0):
            return False
    except (Timeout, PermissionError):  # a lock that we may not even try could well be held
        return True


def in_use(cache: Path) -> bool:
    return any(map(is_locked, (cache / ".users").iterdir()))
