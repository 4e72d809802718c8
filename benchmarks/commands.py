"""Commands as users type them, from start to exit: with an empty cache, and then again."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import whatwhere as ww
from benchmarks.measure import SIZES_HEADER, peak_memory, report_sizes
from whatwhere.datasets.readers.folder.write import write_folder

SIZED = {
    "check mouse-{}": ("subjects", 1, 2),
    "areas mouse-{}": ("subjects", 1, 2),
    "compare mouse-{} --model untrained-2p --model gabor --model pixels": ("subjects", 1, 2),
    "compare human-{} --method encoding --model gabor --model pixels": ("units an area", 10, 100),
    "train cpc world --preset tiny --steps {}": ("steps", 2, 20),
}
UNSIZED = (
    "--help",
    "layers untrained-2p",
    "similarity mouse-1 --model untrained-2p",
    "probe untrained-2p --task shape --samples 200",
    "study sarch2023 --quick",
    "demo",
)
AFTER_INSTALLING = "compare mouse-1 --model untrained-2p --model gabor --model pixels"


# The system's figure for a child would include this process's peak.
_PROGRAM = """
import atexit
from whatwhere.cli import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main()
"""


def twice(words, folder, **variables):
    """As `measure.first_and_again`."""
    times = []
    peaks = []
    with tempfile.TemporaryDirectory() as scratch:
        arguments = words.split()
        if not words.startswith(("--help", "layers", "check")):
            arguments.append(f"--out={scratch}/out")
        for _ in range(2):
            start = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-c", _PROGRAM, *arguments],
                cwd=folder,
                env=os.environ | {"WHATWHERE_CACHE": f"{scratch}/cache"} | variables,
                capture_output=True,
                text=True,
                check=True,
            )
            times.append(time.perf_counter() - start)
            peaks.append(peak_memory(done.stdout))
    return times, max(peaks)


def report_one(title, measured):
    (first, again), peak = measured
    print(f"| {title} | {first:.1f} / {again:.1f} s | | | {peak / 1e9:.1f} GB |", flush=True)


def main():
    print(SIZES_HEADER)
    with tempfile.TemporaryDirectory() as folder:
        for n in (1, 2, 20):
            write_folder(ww.simulate("mouse", n_subjects=n).dataset, Path(folder, f"mouse-{n}"))
        for n in (10, 100, 1000):
            write_folder(ww.simulate("human", n_units=n).dataset, Path(folder, f"human-{n}"))
        for words, (unit, small, larger) in SIZED.items():
            measured = {n: twice(words.format(n), folder) for n in (small, larger, 10 * larger)}
            report_sizes(f"`{words.format('N')}`: {unit}", measured)
        for words in UNSIZED:
            report_one(f"`{words}`", twice(words, folder))
        measured = twice(AFTER_INSTALLING, folder, NUMBA_CACHE_DIR=f"{folder}/kernels")
        report_one("The first `compare` above, with no kernel compiled yet", measured)
