"""A subject whose folder holds the output of Kilosort, perhaps curated in phy."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bs4 import UnicodeDammit

from whatwhere._io import tables
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere._utils.parallel import spans
from whatwhere.datasets.combined import side_by_side
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import RecordedSpan
from whatwhere.datasets.readers.folder.unit_list import FoundUnits, accepted_units
from whatwhere.datasets.recording import Recording, TimeCourse
from whatwhere.datasets.spikes import Spikes, SpikeTrains, accepted_by_quality
from whatwhere.datasets.stored_rows import BLOCK_VALUES, map_npy, store_rows

_TIMES = "spike_times.npy"
_OUTPUT_SUFFIXES = (".npy", ".dat", ".mat")
_LABEL_FILES = (
    ("cluster_kslabel.tsv", "kslabel"),
    ("cluster_info.tsv", "kslabel"),
    ("cluster_group.tsv", "kslabel"),
    ("cluster_groups.csv", "group"),
    ("cluster_info.tsv", "group"),
    ("cluster_group.tsv", "group"),
)
"""Files and their columns. A later label replaces an earlier one: curation overrules Kilosort."""
_SAMPLE_RATE = re.compile(r"(?:^|[\r\n])sample_rate\s*=([^#\r\n]*)")
_MOST_CLUSTERS = 10**7


class KilosortReader:
    """spike_times.npy and spike_clusters.npy, in the subject's folder or in folders inside it."""

    expected = "Kilosort's output, with trials.csv"
    tables = ("trials", "units")
    is_raw = True

    def opens(self, path: Path) -> bool:
        return False

    def files(self, folder: Path) -> list[Path]:
        if (folder / _TIMES).is_file():
            return list(filter(_is_output, layout.children(folder)))
        # Only trials.csv tells a subject with a folder for each probe from a set of subjects.
        return _sortings(folder) if layout.has_table(folder, "trials") else []

    def read(self, subject: SubjectFolder, files: list[Path]) -> Recording:
        sortings = [_read_sorting(subject, folder) for folder in _chosen_folders(subject)]
        found = FoundUnits(
            noun="cluster",
            ids=np.concatenate([sorting.clusters for sorting in sortings]),
            is_accepted=np.concatenate([sorting.is_accepted for sorting in sortings]),
            part_noun="probe",
            parts=[sorting.name for sorting in sortings for _ in sorting.clusters],
        )
        labels = np.concatenate([sorting.labels for sorting in sortings])
        units = accepted_units(subject, found).assign(quality=labels[found.is_accepted])

        def around(onsets: FloatArray) -> TimeCourse:
            return side_by_side([Spikes(each.trains, onsets) for each in sortings], len(onsets))

        stop = min(sorting.trains.recorded_span()[1] for sorting in sortings)
        return subject.from_time_course(around, RecordedSpan(0.0, stop), units)


def _is_output(path: Path) -> bool:
    return path.suffix in _OUTPUT_SUFFIXES or path.name.startswith("cluster_")


def _sortings(folder: Path) -> list[Path]:
    """The folders of spikes, up to three levels down."""
    patterns = [_TIMES, f"*/{_TIMES}", f"*/*/{_TIMES}"]
    return [
        path.parent
        for inner in layout.possible_subjects(folder)
        for pattern in patterns
        for path in sorted(inner.glob(pattern))
    ]


def _name(subject: SubjectFolder, folder: Path) -> str:
    return folder.relative_to(subject.path).as_posix()


def _chosen_folders(subject: SubjectFolder) -> list[Path]:
    """Several may be probes, or the same spikes sorted twice, which would then count twice."""
    if (subject.path / _TIMES).is_file():
        return [subject.path]
    folders = {_name(subject, folder): folder for folder in _sortings(subject.path)}
    if len(folders) == 1:
        return list(folders.values())
    if not subject.options.series:
        raise InputError(
            f"{subject.path} holds several sortings: {some(folders, 10)}. Name the one to read with "
            "--series (in Python, series=), or each of them if they are probes on one clock."
        )
    for name in subject.options.series:
        require_known("sorting", name, folders)
    return [folder for name, folder in folders.items() if name in subject.options.series]


@dataclass(frozen=True)
class _Sorting:
    name: str
    clusters: IntArray
    """(n_clusters,) the rising ids of those that have spikes."""
    labels: np.ndarray
    is_accepted: np.ndarray
    trains: SpikeTrains
    """Of the accepted clusters."""


def _read_sorting(subject: SubjectFolder, folder: Path) -> _Sorting:
    times_path = folder / _TIMES
    clusters_path = _clusters_path(folder)
    n_spikes = _count_spikes(times_path, clusters_path)
    rate, rate_source = _sample_rate(folder, subject.options.sample_rate)
    n_by_id = _spikes_by_cluster(clusters_path, n_spikes)
    clusters = np.flatnonzero(n_by_id)
    label_of, label_files = _read_labels(folder)
    labels = np.array([label_of.get(cluster, "unsorted") for cluster in clusters.tolist()], str)
    is_accepted = accepted_by_quality(labels, subject.options.quality, folder)

    accepted = clusters[is_accepted]
    stops = np.cumsum(n_by_id[accepted])
    ranges = np.column_stack([stops - n_by_id[accepted], stops])

    def blocks() -> Iterator[FloatArray]:
        batch_of_cluster = ranges[:, 0] // BLOCK_VALUES
        for batch in np.unique(batch_of_cluster):
            is_wanted = np.zeros(len(n_by_id), bool)
            is_wanted[accepted[batch_of_cluster == batch]] = True
            yield _samples_by_cluster(times_path, clusters_path, is_wanted, n_spikes) / rate

    key = digest("kilosort-1", file_stamp(times_path), file_stamp(clusters_path), rate, accepted)
    times = store_rows(blocks, (int(stops[-1]),), np.float64, subject.cache, key)
    labelled = (
        f"by the labels in {' and '.join(label_files)}" if label_files else "as none has a label"
    )
    subject.understood.append(
        f"{_name(subject, times_path)} holds {n_spikes:,} spikes, in samples at {rate:,.10g} Hz "
        f"(from {rate_source}), and {clusters_path.name} their {len(clusters):,} clusters. "
        f"{len(accepted):,} are kept, {labelled}."
    )
    trains = SpikeTrains(times, ranges)
    return _Sorting(_name(subject, folder), clusters, labels, is_accepted, trains)


def _clusters_path(folder: Path) -> Path:
    """Until phy has saved a sorting, its templates are its clusters."""
    for name in ("spike_clusters.npy", "spike_templates.npy"):
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"{folder} has {_TIMES} but no spike_clusters.npy to tell whose each spike is."
    )


def _count_spikes(times_path: Path, clusters_path: Path) -> int:
    shapes = [map_npy(path).shape for path in (times_path, clusters_path)]
    lengths = {max(shape, default=0) for shape in shapes} | {np.prod(shape) for shape in shapes}
    if len(lengths) > 1 or 0 in lengths:
        raise InputError(
            f"{times_path} has shape {shapes[0]} and {clusters_path.name} has {shapes[1]}, but "
            "each needs one number for every spike."
        )
    return max(shapes[0])


def _whole_numbers(path: Path, spikes: slice) -> IntArray:
    # Mapped anew for each stretch, so that the pages read do not stay resident.
    values = map_npy(path).reshape(-1)[spikes]
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        raise InputError(
            f"{path} holds fractions, but must count samples or clusters as Kilosort writes them. "
            "Times in seconds must be multiplied by the sample rate, and rounded."
        )
    return values.astype(np.int64) if values.dtype.kind in "fb" else values


def _spikes_by_cluster(path: Path, n_spikes: int) -> IntArray:
    """(highest id + 1,)"""
    counts = np.zeros(0, np.int64)
    for spikes in spans(n_spikes, BLOCK_VALUES):
        ids = _whole_numbers(path, spikes).astype(np.int64)
        if ids.min() < 0 or ids.max() > _MOST_CLUSTERS:
            raise InputError(
                f"{path} holds numbers from {ids.min()} to {ids.max()}, but clusters count from 0."
            )
        more = np.bincount(ids, minlength=len(counts))
        more[: len(counts)] += counts
        counts = more
    return counts


def _samples_by_cluster(
    times_path: Path, clusters_path: Path, is_wanted: np.ndarray, n_spikes: int
) -> IntArray:
    """The spikes of the wanted clusters, one cluster after another."""
    samples = []
    owners = []
    # NumPy sorts 16-bit numbers in linear time.
    small_type = np.min_scalar_type(len(is_wanted))
    lowest, highest = np.flatnonzero(is_wanted)[[0, -1]].tolist()
    for spikes in spans(n_spikes, BLOCK_VALUES):
        ids = _whole_numbers(clusters_path, spikes)
        # Comparing all ids is many times quicker than looking each up.
        chosen = np.flatnonzero((ids >= lowest) & (ids <= highest))
        chosen = chosen[is_wanted[ids[chosen]]]
        owners.append(ids[chosen].astype(small_type))
        samples.append(_whole_numbers(times_path, spikes)[chosen])
    return np.concatenate(samples)[np.argsort(np.concatenate(owners), kind="stable")]


def _sample_rate(folder: Path, given: float | None) -> tuple[float, str]:
    """In Hz, and where it is from. params.py is a program, so it is searched and never run."""
    if given:
        return float(given), "the option"
    path = folder / "params.py"
    cause = f"{folder} has no params.py"
    if path.is_file():
        values = _SAMPLE_RATE.findall(UnicodeDammit(path.read_bytes()).unicode_markup or "")
        is_number = values and re.fullmatch(r"\s*\d(_?\d)*\.?\d*([eE]\+?\d)?\s*", values[-1])
        if is_number and float(values[-1]) > 0:
            return float(values[-1]), path.name
        cause = f"{path} has no line such as 'sample_rate = 30000'"
    raise InputError(
        f"{cause}, so the spikes' samples cannot be turned into seconds. Give the rate in Hz with "
        "--sample-rate (in Python, sample_rate=)."
    )


def _read_labels(folder: Path) -> tuple[dict[int, str], list[str]]:
    """Each labelled cluster's label, such as "good", and the files that gave any."""
    labels = {}
    used = {}
    for name, column in _LABEL_FILES:
        path = layout.find(folder, name, [""])
        if path is None or not path.stat().st_size:
            continue
        table, id_column = _label_table(path)
        if column not in table:
            continue
        texts = table.text(column, optional=True)
        for cluster, text in zip(table.integers(id_column).tolist(), texts, strict=True):
            if not tables.is_missing(text) and text.lower() != "unsorted":
                labels[cluster] = text.lower()
                used[path.name] = True
    return labels, list(used)


def _label_table(path: Path) -> tuple[tables.Table, str]:
    """With the name of its column of ids, which early versions of phy call "id"."""
    try:
        table = tables.read_table(path, "cluster_id")
    except tables.NoHeaderError:
        table = tables.read_table(path, "id")
    if path.stem.lower() != "cluster_info" and not ("group" in table or "kslabel" in table):
        raise InputError(f"{path} has no column 'group' or 'KSLabel', but {some(table.names)}.")
    return table, "cluster_id" if "cluster_id" in table else "id"
