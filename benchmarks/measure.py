"""Timing side by side. Each job runs in a fresh process, so that its peak memory is its own."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    value: Any


def peak_memory():
    """This process's highest resident memory so far, in bytes. Linux only."""
    line = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    return int(line.split()[1]) * 1024


def _run(prepare, arguments, repeats):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["WHATWHERE_CACHE"] = cache
        job, times = prepare(*arguments), []
        for _ in range(repeats):
            start = time.perf_counter()
            value = job()
            times.append(time.perf_counter() - start)
    return Measured(min(times), peak_memory(), value)


def measure(prepare, *arguments, repeats=3):
    """The best time of the job that ``prepare(*arguments)`` returns. The cache starts empty."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, prepare, arguments, repeats).result()


def report(title, ours, peers, target=None):
    """Print one row, against the fastest of `peers`."""
    name, peer = min(peers.items(), key=lambda item: item[1].seconds)
    ratio = peer.seconds / ours.seconds
    verdict = f", target {target}x {'met' if ratio >= target else 'MISSED'}" if target else ""
    print(
        f"{title}: {ours.seconds:.3g} s, {ours.peak_bytes / 1e9:.2f} GB | "
        f"{name}: {peer.seconds:.3g} s, {peer.peak_bytes / 1e9:.2f} GB | "
        f"{ratio:.1f}x{verdict}",
        flush=True,
    )
