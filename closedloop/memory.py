"""How much memory a method may plan for, and how much it took."""

import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> float:
    """Bytes that this process can still take, within its container's limit and its own."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or no limit
            room.append(int(Path(path).read_text()) - used.rss)
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        room.append(limit - used.vms)
    return float(min(room))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.3g} GB"


class PeakMemory:
    """Watches the process within a `with` block. `added` is the most bytes by which it grew."""

    def __enter__(self) -> PeakMemory:
        self.added, self._done = 0, threading.Event()
        self._before = psutil.Process().memory_info().rss
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._watcher.join()

    def _watch(self) -> None:
        process, is_last = psutil.Process(), False
        while not is_last:
            is_last = self._done.wait(0.02)
            self.added = max(self.added, process.memory_info().rss - self._before)


# Freeing one large block tells glibc to keep smaller ones for reuse. Otherwise it hands each step's temporary arrays
# back to the system, and a small solve spends a quarter of its time on page faults.
np.empty(16 << 20, np.uint8)
