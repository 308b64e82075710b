"""Timing a whole command, with the peak memory of all its processes."""

import contextlib
import subprocess
import tempfile
import time

import psutil


def timed(*command, **options):
    """Seconds, peak MB (shared pages counted once) and what the command printed."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, **options)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_full_info().pss for p in [parent, *parent.children(True)]))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(2, 0.2 + (time.perf_counter() - started) / 10))
        seconds = time.perf_counter() - started
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{text}")
    return seconds, peak / 1e6, text
