"""One planted signal, written as NWB files, as Kilosort's output and as suite2p's."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from PIL import Image
from pynwb import NWBHDF5IO, NWBFile
from pynwb.file import Subject
from pynwb.ophys import DfOverF, ImageSegmentation, OpticalChannel

from tests.helpers import images, responses_to

SECONDS = 0.5
FRAME_RATE = 20.0
SAMPLE_RATE = 25_000


@dataclass
class Planted:
    """A trial a second. Units respond for half of it, and do something else in the other half."""

    images: np.ndarray
    shown: np.ndarray
    onsets: np.ndarray
    counts: np.ndarray
    """(n_trials, n_units) spikes in the half second after each onset."""
    areas: list[str]

    @property
    def rates(self):
        return self.counts / SECONDS

    @property
    def ids(self):
        return [f"img{number}" for number in self.shown]

    def spike_times(self, unit):
        """On the sampling grid, with one on the very start of a window and one on its very stop."""
        during = [
            onset + 0.004 * np.arange(count)
            for onset, count in zip(self.onsets, self.counts[:, unit], strict=True)
        ]
        return np.sort(np.concatenate([*during, self.onsets + SECONDS]))

    def traces(self):
        """(n_samples,) times and (n_samples, n_units) values."""
        times = 1.01 + np.arange((len(self.onsets) + 2) * FRAME_RATE) / FRAME_RATE
        values = np.full((len(times), len(self.areas)), -3.0)
        for onset, rates in zip(self.onsets, self.rates, strict=True):
            values[(times >= onset) & (times < onset + SECONDS)] = rates
        return times, values

    def write_stimuli(self, folder):
        folder.mkdir(parents=True)
        for number, image in enumerate(self.images):
            Image.fromarray(image).save(folder / f"img{number}.png")

    def write_trials(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        trials = pd.DataFrame({"stimulus": self.ids, "onset": self.onsets, "duration": SECONDS})
        trials.to_csv(folder / "trials.csv", index=False)


def plant(seed=0, n_stimuli=12, n_units=8):
    rng = np.random.default_rng(seed)
    stimuli = images(n_stimuli)
    signal = responses_to(stimuli, n_units, n_repeats=2, seed=seed).reshape(-1, n_units)
    order = rng.permutation(len(signal))
    counts = np.round(20 + 5 * signal[order]).astype(int).clip(1)
    areas = ["V1"] * (n_units // 2) + ["MT"] * (n_units // 2)
    return Planted(stimuli, order % n_stimuli, 2.1 + np.arange(len(order)), counts, areas)


def write_plain(folder, planted):
    planted.write_trials(folder)
    np.save(folder / "responses.npy", planted.rates)
    pd.DataFrame({"area": planted.areas}).to_csv(folder / "units.csv", index=False)


def new_nwb(subject="m1", day=1):
    began = datetime(2024, 1, day, tzinfo=UTC)
    return NWBFile("planted", f"{subject}-{day}", began, subject=Subject(subject_id=subject))


def save_nwb(nwb, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)
    return path


def add_trials(nwb, planted, name="trials", **columns):
    """By default with a column `stimulus`."""
    columns = columns or {"stimulus": planted.ids}
    for row, onset in enumerate(planted.onsets):
        times = {"start_time": onset, "stop_time": onset + SECONDS}
        if name == "trials":
            nwb.add_trial(**times)
        else:
            table = nwb.intervals[name] if row else nwb.create_time_intervals(name)
            table.add_row(**times)
    table = nwb.trials if name == "trials" else nwb.intervals[name]
    for column, values in columns.items():
        table.add_column(column, column, data=list(values))
    return nwb


def add_units(nwb, planted, *, located_by="electrodes", observed=None, **columns):
    """Electrodes are listed in the reverse order of their units, and spikes in no order."""
    device = nwb.create_device("probe")
    n_units = len(planted.areas)
    groups = {
        area: nwb.create_electrode_group(area, "", area if located_by == "group" else "n/a", device)
        for area in set(planted.areas)
    }
    for unit, area in reversed(list(enumerate(planted.areas))):
        location = area if located_by == "electrodes" else "unknown"
        nwb.add_electrode(group=groups[area], location=location, x=float(unit), y=2.0, z=3.0)
    rng = np.random.default_rng(0)
    for unit in range(n_units):
        more = {"obs_intervals": observed[unit]} if observed else {}
        spikes = rng.permutation(planted.spike_times(unit))
        nwb.add_unit(spike_times=spikes, electrodes=[n_units - 1 - unit], id=10 * unit, **more)
    for column, values in columns.items():
        nwb.units.add_column(column, column, data=list(values))
    return nwb


def add_rois(nwb, planted, containers=((DfOverF, "DfOverF", 1.0),)):
    """A plane for each area: one stamped, one with a rate. Each has a rejected ROI, and is scaled."""
    times, values = planted.traces()
    module = nwb.create_processing_module("ophys", "")
    segmentation = ImageSegmentation()
    module.add(segmentation)
    for kind, name, _ in containers:
        module.add(kind(name=name))
    device = nwb.create_device("microscope")
    for number, area in enumerate(dict.fromkeys(planted.areas)):
        plane = nwb.create_imaging_plane(
            name=f"plane{number}",
            optical_channel=OpticalChannel(name="green", description="", emission_lambda=500.0),
            description="",
            device=device,
            excitation_lambda=900.0,
            indicator="GCaMP",
            location=area,
        )
        cells = values[:, np.array(planted.areas) == area]
        stored = np.column_stack([cells, np.full(len(times), 99.0)])
        table = segmentation.create_plane_segmentation(
            description="", imaging_plane=plane, name=f"rois{number}"
        )
        for roi in range(stored.shape[1]):
            table.add_roi(pixel_mask=[(roi, 0, 1.0)])
        table.add_column("iscell", "", data=np.array([[0, 0.9]] + [[1, 0.1]] * cells.shape[1]))
        clock = {"rate": FRAME_RATE, "starting_time": times[0]} if number else {"timestamps": times}
        for _, name, gain in containers:
            module[name].create_roi_response_series(
                name=f"plane{number}",
                data=np.round((gain * stored - 5) * 4).astype(np.int16),
                conversion=0.25,
                offset=5.0,
                unit="a.u.",
                rois=table.create_roi_table_region("", list(range(len(table)))[::-1]),
                **clock,
            )
    return nwb


def write_kilosort(folder, planted, units=slice(None)):
    """Unit k is cluster 3k + 2, and cluster 1 is noise. Returns the units' clusters."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = np.arange(len(planted.areas))[units]
    trains = [planted.onsets + 0.1, *map(planted.spike_times, numbers)]
    clusters = np.repeat([1, *(3 * numbers + 2)], list(map(len, trains)))
    samples = np.round(np.concatenate(trains) * SAMPLE_RATE).astype(np.uint64)
    order = np.argsort(samples)
    np.save(folder / "spike_times.npy", samples[order, None])
    np.save(folder / "spike_clusters.npy", clusters[order].astype(np.int32))
    np.save(folder / "spike_templates.npy", np.zeros(len(order), np.uint32))
    np.save(folder / "ops.npy", {"fs": 1})
    (folder / "params.py").write_text(
        f"raise SystemExit\ndat_path = 'C:\\Users\\x.bin'\nsample_rate = {SAMPLE_RATE}.  # Hz\n"
    )
    labels = pd.DataFrame({"cluster_id": np.unique(clusters), "KSLabel": "good"})
    labels.to_csv(folder / "cluster_KSLabel.tsv", sep="\t", index=False)
    (folder / "cluster_group.tsv").write_text("cluster_id\tgroup\n1\tnoise\n2\tmua\n")
    return 3 * numbers + 2


def write_suite2p(folder, planted):
    """A plane for each area, in which ROI 1 is no cell; and the combined copy."""
    times, values = planted.traces()
    rng = np.random.default_rng(0)
    planes = {}
    for number, area in enumerate(dict.fromkeys(planted.areas)):
        signal = np.insert(values[:, np.array(planted.areas) == area].T, 1, 99.0, axis=0)
        neuropil = 10.0 * rng.integers(5, size=signal.shape)
        is_cell = np.column_stack([np.arange(len(signal)) != 1, np.full(len(signal), 0.4)])
        planes[f"plane{number}"] = (signal + 0.7 * neuropil, neuropil, 2 * signal, is_cell)
    planes["combined"] = tuple(map(np.vstack, zip(*planes.values(), strict=True)))
    for name, arrays in planes.items():
        plane = folder / "suite2p" / name
        plane.mkdir(parents=True)
        for stem, array in zip(("F", "Fneu", "spks", "iscell"), arrays, strict=True):
            np.save(plane / stem, array.astype(np.float32))
        for stem in ("ops", "stat"):
            (plane / f"{stem}.npy").write_text("A pickle, which nothing may open.")
    pd.DataFrame({"time": times}).to_csv(folder / "times.csv", index=False)
    planted.write_trials(folder)
    (folder / "units.csv").write_text("plane,area\n0,V1\n1,MT\n")


def assert_planted(dataset, planted, expected=None, subject=None):
    recording = dataset.subjects[subject or next(iter(dataset.subjects))]
    assert [
        dataset.stimuli[index].name.split("/")[-1] for index in recording.stimulus
    ] == planted.ids
    assert recording.units["area"].tolist() == planted.areas
    expected = planted.rates if expected is None else expected
    np.testing.assert_allclose(recording.responses[:, np.arange(8)], expected, rtol=1e-6)
