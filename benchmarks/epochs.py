"""Opening simulated epochs and averaging 200 windows, at a usual size and at ten times that."""

import shutil

import numpy as np

from benchmarks.measure import measure, report, scratch

N_TRIALS = 2000
N_CHANNELS = 64
TIMES = np.arange(-50, 201) / 250


def write_fif(folder, values, ids, n_runs):
    import mne
    import pandas as pd

    info = mne.create_info(N_CHANNELS, 250, "eeg")
    metadata = pd.DataFrame({"stimulus": ids})
    epochs = mne.EpochsArray(values, info, tmin=TIMES[0], metadata=metadata, verbose="error")
    epochs.save(folder / "run0-epo.fif", verbose="error")
    for run in range(1, n_runs):
        shutil.copy(folder / "run0-epo.fif", folder / f"run{run}-epo.fif")


def write_netcdf(folder, values, ids, n_runs):
    import netCDF4

    with netCDF4.Dataset(folder / "responses.nc", "w") as file:
        sizes = {"repeat": n_runs, "stimulus": N_TRIALS, "channel": N_CHANNELS, "time": len(TIMES)}
        for name, size in sizes.items():
            file.createDimension(name, size)
        file.createVariable("time", "f8", "time")[:] = TIMES
        file.createVariable("stimulus", "i4", "stimulus")[:] = ids
        responses = file.createVariable("responses", "f4", tuple(sizes))
        for run in range(n_runs):
            responses[run] = values


def job(write, n_runs):
    import whatwhere as ww

    values = np.random.default_rng(0).standard_normal((N_TRIALS, N_CHANNELS, len(TIMES)), "f4")
    write(scratch(), values, np.arange(N_TRIALS), n_runs)
    expected = values[..., 249:251].mean(axis=-1)

    def open_and_average():
        (recording,) = ww.load_dataset(scratch()).subjects.values()
        for start in TIMES[50:250]:
            means = recording.time_course.mean(start, start + 0.02)
        np.testing.assert_allclose(means[-N_TRIALS:], expected, atol=1e-6)

    return open_and_average


def main(sizes=(1, 10)):
    for title, write in (("-epo.fif", write_fif), (".nc", write_netcdf)):
        for n_runs in sizes:
            name = (
                f"200 windows of {n_runs * N_TRIALS:,} epochs of {N_CHANNELS} channels in {title}"
            )
            report(name, measure(job, write, n_runs, repeats=1))
