"""What a container or a scheduler allows this process, which may be far less than the machine has."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file", "active_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file", "total_active_file"),
)
"""For cgroup v2 and v1: the files of the limit and the usage, and the counts of cached pages."""


def _words(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8", "replace").split()
    except OSError:
        return []


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and all above them: each one's limit holds."""
    # Inside a container the mounted root is the container's group, whatever path is listed.
    yield CGROUP_ROOT
    yield CGROUP_ROOT / controller
    for line in _words(CGROUP_MEMBERSHIP):
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        mount = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents[:-1]):
            yield mount / level


def _slurm_number(name: str) -> int:
    """0 where it is not set."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _cgroup_memory_left() -> Iterator[int]:
    for group in _cgroups("memory"):
        for limit_file, usage_file, *cached_keys in _MEMORY_FILES:
            limit = _words(group / limit_file)
            if not limit or not limit[0].isdecimal():
                continue
            usage = _words(group / usage_file) or ["0"]
            words = _words(group / "memory.stat")
            counts = dict(zip(words[::2], words[1::2], strict=False))
            # The kernel drops cached pages of files before it refuses memory.
            cached = sum(int(counts.get(key, 0)) for key in cached_keys)
            yield int(limit[0]) - max(int(usage[0]) - cached, 0)


def memory_left(resident: int) -> float:
    """Bytes that a process which holds `resident` may still take; infinite without a limit."""
    slurm_mebibytes = (
        _slurm_number("MEM_PER_NODE")
        or _slurm_number("MEM_PER_CPU") * (_slurm_number("CPUS_ON_NODE") or _slurm_cores() or 1)
        or _slurm_number("MEM_PER_GPU") * (_slurm_number("GPUS_ON_NODE") or 1)
    )
    slurm_left = slurm_mebibytes * 2**20 - resident if slurm_mebibytes else math.inf
    return max(min([slurm_left, *_cgroup_memory_left()]), 0)


def _slurm_cores() -> int:
    return _slurm_number("CPUS_PER_TASK") or _slurm_number("CPUS_ON_NODE")


def usable_cores() -> int:
    """The least of the affinity mask, the control groups' quotas and SLURM's allocation."""
    limits = [os.process_cpu_count() or 1, _slurm_cores()]
    for group in _cgroups("cpu"):
        words = _words(group / "cpu.max")
        words = words or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        # Without a quota, v2 has "max" and v1 has -1.
        with contextlib.suppress(ValueError):
            quota, period = map(int, words)
            limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)
