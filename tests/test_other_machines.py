"""Windows' code pages and locks, and the limits of containers and schedulers, all simulated."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import whatwhere as ww
from tests.helpers import command, write_folder
from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import Budget
from whatwhere._utils import limits
from whatwhere._utils.progress import logger

MB = 2**20


def test_a_western_code_page_neither_stops_a_command_nor_reaches_its_files(tmp_path):
    write_folder(tmp_path / "data", n=12)
    (tmp_path / "data/areas.csv").unlink()
    areas = ["4C\N{GREEK SMALL LETTER ALPHA}", "視覚"]
    pd.DataFrame({"area": areas * 15}).to_csv(tmp_path / "data/m1/units.csv", index=False)
    western = {"PYTHONIOENCODING": "cp1252", "PYTHONWARNDEFAULTENCODING": "1"}
    words = ["compare", tmp_path / "data", "--model", "pixels", "--out", tmp_path / "out"]
    done = command(*words, env=os.environ | western, encoding="cp1252")
    assert done.returncode == 0, done.stderr
    assert "4Calpha" in done.stdout
    assert r"\u8996\u899a" in done.stdout
    unstated = [line for line in done.stderr.splitlines() if "EncodingWarning" in line]
    assert not [line for line in unstated if "site-packages" not in line and "whatwhere" in line]
    assert set(ww.load_result(tmp_path / "out").summary["area"]) == set(areas)


def test_a_remark_survives_a_strict_stream(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\n"))
    # Without pytest's handlers, which cannot pass such a remark between processes.
    monkeypatch.setattr(logger, "handlers", logger.handlers[:1])
    logger.info("τ é \udc80")
    assert sys.stderr.buffer.getvalue() == b"tau \xe9 \\udc80\n"


@pytest.fixture
def locking(monkeypatch):
    """As on Windows, a file that is open or mapped cannot be replaced."""
    if not hasattr(psutil.Process, "memory_maps"):
        pytest.skip("this system does not list mapped files")
    plain = os.replace

    def strict(source, target):
        process = psutil.Process()
        held = {file.path for file in (*process.open_files(), *process.memory_maps())}
        if str(Path(target).resolve()) in held:
            raise PermissionError(13, "Access is denied", str(target))
        plain(source, target)

    monkeypatch.setattr(os, "replace", strict)


def test_a_run_resumes_where_files_are_locked(tmp_path, locking):
    small = {"out": tmp_path, "preset": "tiny", "batch_size": 2, "validation_batches": 1}
    ww.train("cpc", steps=1, **small)
    loaded = ww.load_model(tmp_path)
    ww.train("cpc", steps=2, **small)
    assert pd.read_csv(tmp_path / "metrics.csv")["step"].tolist() == [0, 1, 2]
    assert not loaded.module.stem.conv.weight.equal(ww.load_model(tmp_path).module.stem.conv.weight)


def test_an_open_cache_entry_can_be_made_again(locking):
    cache = Cache()
    cache.store("key", {"values": np.arange(3)})
    held = cache.open("key")
    cache.store("key", {"values": np.arange(3)})
    assert cache.load("key")["values"].tolist() == [0, 1, 2]
    assert not held.file.closed


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


V2 = {
    "membership": "0::/job/step",
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": 900 * MB,
    "job/memory.current": 800 * MB,
    "job/memory.stat": f"anon {500 * MB}\ninactive_file {300 * MB}",
    "job/cpu.max": "250000 100000",
}
V1_CONTAINER = {
    "membership": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
    "memory/memory.limit_in_bytes": 900 * MB,
    "memory/memory.usage_in_bytes": 500 * MB,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
    "cpu/docker/abc/cpu.cfs_quota_us": 300000,
    "cpu/docker/abc/cpu.cfs_period_us": 100000,
}


@pytest.mark.parametrize("files", [V2, V1_CONTAINER])
def test_defaults_stay_within_a_control_group(cgroups, files):
    assert limits.usable_cores() == 64
    cgroups(files)
    assert limits.usable_cores() == 3
    assert Budget().room() == pytest.approx(200 * MB, rel=0.05)


@pytest.mark.parametrize("memory", [{"MEM_PER_NODE": 4000}, {"MEM_PER_CPU": 1000}])
def test_defaults_stay_within_a_slurm_job(cgroups, monkeypatch, memory):
    for name, value in (memory | {"CPUS_ON_NODE": 4}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert limits.usable_cores() == 4
    assert limits.memory_left(1000 * MB) == 3000 * MB
