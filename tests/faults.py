"""Runs one comparison under faults, each in a fork, so that the libraries are loaded only once.

Use: python -m tests.faults FAULT FOLDER. It prints how many commands the fault ended.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
import traceback
from pathlib import Path

import pandas as pd

import whatwhere as ww
from tests.helpers import raw, small_cnn, write_folder
from whatwhere.comparison.reporting import report


def compare(seed):
    return ww.compare(raw(small_cnn()), "data", layers=["0"], seed=seed, device="cpu", out="out")


def start(seed, fault=lambda: None):
    process = os.fork()
    if process:
        return process
    try:
        fault()
        compare(seed)
    except OSError:
        os._exit(2)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def wait(process):
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def kill_at(number):
    count = itertools.count()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove")) and next(count) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    return lambda: sys.addaudithook(watch)


def full_at(n_bytes):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))


def whole_result(expected):
    """The seed of the result in the folder, all of which must be that seed's."""
    found = ww.load_result("out")
    seed = found.record["seed"]
    for name, table in expected[seed].tables.items():
        pd.testing.assert_frame_equal(found.tables[name], table)
    assert Path("out/report.html").read_text().count(f"seed {seed}") == 2
    return seed


def main(fault):
    write_folder(Path("data"))
    # Figures take most of the time, and are written as the tables are.
    report.sections = lambda findings: ()
    # Threads that a fork would lack are per process; the compiled code is kept.
    expected = {seed: compare(seed) for seed in (1, 0)}
    shutil.copytree("out", "earlier")
    faults = {
        "kill": (kill_at(number) for number in itertools.count(0, 2)),
        "disk": (full_at(50 * 4**power) for power in itertools.count()),
        "shared": [None] * 3,
    }
    ended = 0
    for each in faults[fault]:
        for folder in (os.environ["WHATWHERE_CACHE"], "out"):
            shutil.rmtree(folder)
        shutil.copytree("earlier", "out")
        if each is None:
            assert [wait(process) for process in [start(0), start(1), start(1)]] == [0, 0, 0]
        else:
            status = wait(start(1, each))
            if status == 0:
                break
            assert status == (-signal.SIGKILL if fault == "kill" else 2)
        whole_result(expected)
        compare(1)
        assert whole_result(expected) == 1
        ended += 1
    print(ended)


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    main(sys.argv[1])
