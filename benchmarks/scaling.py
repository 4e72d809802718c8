"""Ten times the clips, voxels or stimuli, within a memory budget."""

import numpy as np
import pandas as pd

import whatwhere as ww
from benchmarks.measure import measure, report
from whatwhere._storage.cache import cache_folder

BUDGET = 1.6e9


def clips(n):
    rng = np.random.default_rng(0)
    stimuli, extract = rng.integers(256, size=(n, 5, 32, 32, 3), dtype=np.uint8), ww.extract
    layers = ["path1.block10", "path2.block10"]
    return lambda: len(extract("untrained-2p", stimuli, layers=layers, memory=BUDGET, device="cpu"))


def _features(n):
    values = np.random.default_rng(0).standard_normal((n, 200), np.float32)
    return ww.Features({"a": values[:, :100], "b": values[:, 100:]})


def voxels(n):
    """From a folder, whose larger responses.npy alone is most of the budget."""
    folder, rng = cache_folder() / "data/subject", np.random.default_rng(1)
    folder.mkdir(parents=True)
    with (folder / "responses.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1500, n)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(1500):
            file.write(rng.random(n, np.float32).data)
    pd.DataFrame({"stimulus": range(1500)}).to_csv(folder / "trials.csv", index=False)
    pd.DataFrame({"area": ["V1"] * n}).to_csv(folder / "units.csv", index=False)
    features, compare = _features(1500), ww.compare
    return lambda: len(
        compare(features, folder.parent, method="encoding", memory=BUDGET, device="cpu").units
    )


def stimuli(n):
    responses = np.random.default_rng(1).standard_normal((n, 100), np.float32)
    data = ww.Dataset.from_arrays(np.zeros((n, 1, 1, 3), np.uint8), responses, simulated=True)
    features, compare = _features(n), ww.compare
    return lambda: len(compare(features, data, memory=BUDGET, device="cpu").scores)


def main():
    jobs = (
        ("Extraction, clips", clips, 200),
        ("Encoding, voxels", voxels, 20_000),
        ("RSA, stimuli", stimuli, 250),
    )
    for title, job, n in jobs:
        small, large = measure(job, n, repeats=2), measure(job, 10 * n, repeats=1)
        growth = large.seconds / small.seconds
        met = growth <= 11 and large.peak_bytes <= BUDGET
        report(
            f"{title}: {10 * n:,}, which take {growth:.1f} times as long as {n:,}",
            large,
            target=(f"11 times at most, {BUDGET / 1e9} GB", met),
        )
