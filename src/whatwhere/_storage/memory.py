"""The memory budget, and sizes as people write them."""

import contextlib
import ctypes
import platform
import re
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from whatwhere._utils.errors import InputError
from whatwhere._utils.limits import memory_left

_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BINARY = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_SMALLEST_ROOM = 64 * 10**6

# The numbers of glibc's settings for mallopt.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4
_MAY_REUSE = threading.Event()


def parse_size(size: str | float) -> int:
    """Bytes, from a number or from text such as "8GB", "512 MiB" or "1.5g"."""
    if not isinstance(size, str):
        return int(size)
    match = re.fullmatch(r"\s*(\d+(?:[.,]\d{1,2})?)\s*([kmgt])(i?)b?\s*", size.lower())
    if not match:
        raise InputError(f"'{size}' is not a size; write it like 8GB or 500MB.")
    number, prefix, binary = match.groups()
    return int(float(number.replace(",", ".")) * (_BINARY if binary else _UNITS)[prefix])


def format_size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.0f} MB"


class Budget:
    """A limit on this process's resident memory.

    By default, half of what is free, within the limits of a container or a SLURM job.
    """

    def __init__(self, memory: str | float | None = None, *, default_share: float = 0.5) -> None:
        self._process = psutil.Process()
        if memory is None:
            used = self._used()
            free = min(psutil.virtual_memory().available, memory_left(used))
            self.total = used + int(default_share * free)
        else:
            self.total = parse_size(memory)

    def _used(self) -> int:
        return int(self._process.memory_info().rss)

    def room(self) -> int:
        """Bytes left. Work goes on in small pieces where the interpreter alone fills the budget."""
        return max(self.total - self._used(), _SMALLEST_ROOM)

    def how_many(self, item_bytes: float, at_most: int) -> int:
        """How many items to hold at once, leaving half of the room for what is made from them."""
        return int(max(1, min(at_most, self.room() // 2 // max(item_bytes, 1))))

    def require(self, n_bytes: float, purpose: str) -> None:
        if n_bytes > self.room():
            needed = format_size(self._used() + n_bytes + 5e7)
            raise InputError(
                f"{purpose} needs about {needed} of memory, but the budget is "
                f"{format_size(self.total)}; raise --memory."
            )


def require_disk(
    folder: Path,
    n_bytes: float,
    purpose: str,
    reclaimable: int = 0,
    *,
    advice: str = "set WHATWHERE_CACHE to a larger disk",
) -> None:
    free = shutil.disk_usage(folder).free + reclaimable
    if n_bytes > free:
        raise InputError(
            f"{purpose} needs {format_size(n_bytes)} of disk in {folder}, which has "
            f"{format_size(free)} free; {advice}."
        )


def allow_memory_reuse() -> None:
    """Switch `reusing_memory` on. Only the command does: a library must leave its host's allocator."""
    if platform.libc_ver()[0] == "glibc":
        _MAY_REUSE.set()


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed blocks for the next batch.

    Left alone it hands large ones back to the system, and faulting them in again takes a third of
    a training step on a CPU.
    """
    if not _MAY_REUSE.is_set():
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # The values that glibc settles on by itself, which it stops doing once any is set.
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 1 << 25)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 26)
        libc.malloc_trim(0)
