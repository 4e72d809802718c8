"""Peak memory of opening large files and reading all that they hold, against reading them whole.

Each file is generated at ten times a usual size. A number after the command scales that.
"""

import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.io

from benchmarks.measure import HEADER, measure, report

N_UNITS = 5000
N_SUBJECTS = 15
N_STIMULI = 92


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("rates", data=values, chunks=True, compression="lzf")


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["rates"][()]


FORMATS = {
    "mat": (
        "scipy.io.loadmat",
        lambda path, x: scipy.io.savemat(path, {"data": {"rates": x}}, do_compression=True),
        lambda path: scipy.io.loadmat(path)["data"]["rates"].item(),
    ),
    "h5": ("h5py", write_hdf5, read_hdf5),
    "npz": ("numpy.load", np.savez, lambda path: np.load(path)["arr_0"]),
    "csv": (
        "pandas.read_csv",
        lambda path, x: np.savetxt(path, x, "%.3f", ","),
        lambda path: pd.read_csv(path, header=None).to_numpy(),
    ),
}


def write_column(path, name, values):
    pd.DataFrame({name: values}).to_csv(path, index=False)


def our_responses(folder):
    from whatwhere import load_dataset

    def job():
        (recording,) = load_dataset(folder).subjects.values()
        batches = np.array_split(np.arange(recording.responses.shape[1]), 20)
        return np.hstack([recording.responses[:, units].sum(0, float) for units in batches])

    return job


def whole_responses(path):
    return lambda: FORMATS[path.suffix[1:]][2](path).sum(0, float)


def our_matrices(folder):
    from whatwhere import load_dataset

    def job():
        subjects = load_dataset(folder, window=(0.0, 0.05)).subjects.values()
        return np.array([-subject.areas["MEG"].similarity.sum() for subject in subjects])

    return job


def whole_matrices(path):
    return lambda: scipy.io.loadmat(path)["rdms"][:, :50].mean(1, float).sum((1, 2))


def compare(title, ours, peer_name, peer):
    np.testing.assert_allclose(ours.value, peer.value, rtol=1e-6, atol=1e-6)
    report(title, ours, {peer_name: peer}, ("under 0.5 GB", ours.peak_bytes < 5e8))


def responses(folder, ending, n_trials):
    peer_name, write, _ = FORMATS[ending]
    path = folder / f"responses.{ending}"
    # Copies of one block compress quickly, and cost no less to read.
    block = np.random.default_rng(0).random((50, N_UNITS), np.float32)
    write(path, np.tile(block, (n_trials // 50, 1)))
    write_column(folder / "trials.csv", "stimulus", range(n_trials))
    write_column(folder / "units.csv", "area", ["V1"] * N_UNITS)
    ours = measure(our_responses, folder, repeats=1)
    peer = measure(whole_responses, path, repeats=1)
    compare(f"{n_trials:,} trials of {N_UNITS:,} units, .{ending}", ours, peer_name, peer)


def matrices(folder, n_times):
    path = folder / "MEG.rdm.mat"
    stack = np.random.default_rng(0).random((N_SUBJECTS, n_times, N_STIMULI, N_STIMULI), np.float32)
    scipy.io.savemat(path, {"rdms": stack + stack.mT})
    del stack
    write_column(folder / "subjects.csv", "subject", range(N_SUBJECTS))
    write_column(folder / "times.csv", "time", np.arange(n_times) / 1000)
    write_column(folder / "stimuli.csv", "stimulus", range(N_STIMULI))
    ours = measure(our_matrices, folder, repeats=1)
    peer = measure(whole_matrices, path, repeats=1)
    title = f"Matrices of {N_SUBJECTS} subjects at {n_times:,} times, .mat"
    compare(title, ours, "scipy.io.loadmat", peer)


def main(scale=1.0):
    print(HEADER)
    for ending in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            n_trials = 4000 if ending == "csv" else 30_000
            responses(Path(folder), ending, 50 * round(scale * n_trials / 50))
    with tempfile.TemporaryDirectory() as folder:
        matrices(Path(folder), round(scale * 1200))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
