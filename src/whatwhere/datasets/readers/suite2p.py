"""A subject whose folder holds the output of suite2p. Its pickles, ops.npy and stat.npy, are never opened."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import BoolArray, FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import spans
from whatwhere.datasets.combined import side_by_side
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import RecordedSpan, read_times
from whatwhere.datasets.readers.folder.unit_list import FoundUnits, accepted_units
from whatwhere.datasets.recording import Recording, TimeCourse
from whatwhere.datasets.stored_rows import BLOCK_VALUES, StoredRows, map_npy, store_rows
from whatwhere.datasets.traces import Traces

_PLANE = re.compile(r"plane(\d+)")
_COMBINED = "combined"
"""A copy of all planes, side by side."""
_OUTPUT = re.compile(r"(F|Fneu|spks|iscell|redcell|ops|stat|db|settings|\w+_outputs)(_chan2)?\.npy")


class Suite2pReader:
    """suite2p/plane0/F.npy and the files beside it; the folders above F.npy may be left out."""

    expected = "suite2p/plane0/, with trials.csv and times.csv"
    tables = ("trials", "units", "times")
    is_raw = True

    def opens(self, path: Path) -> bool:
        return False

    def files(self, folder: Path) -> list[Path]:
        planes = _plane_folders(folder)
        if planes == [folder]:
            return [path for path in layout.children(folder) if _OUTPUT.fullmatch(path.name)]
        if planes and planes[0].parent != folder:
            return [planes[0].parent]
        if not planes:
            return []
        return list(filter(_is_plane_or_combined, layout.children(folder)))

    def read(self, subject: SubjectFolder, files: list[Path]) -> Recording:
        planes = [_read_plane(subject, folder) for folder in _plane_folders(subject.path)]
        found = FoundUnits(
            noun="roi",
            ids=np.concatenate([np.arange(len(plane.is_cell)) for plane in planes]),
            is_accepted=np.concatenate([plane.is_cell for plane in planes]),
            part_noun="plane",
            parts=[plane.folder.name for plane in planes for _ in plane.is_cell],
        )
        if not found.is_accepted.any():
            raise InputError(
                f"None of the {len(found.ids):,} ROIs of {subject.path} is a cell by iscell.npy; "
                "accept some in suite2p."
            )
        units = accepted_units(subject, found)
        times = _frame_times(subject, planes)

        def around(onsets: FloatArray) -> TimeCourse:
            traces = [
                Traces(plane.values, plane_times, onsets)
                for plane, plane_times in zip(planes, times, strict=True)
                if plane.is_cell.any()
            ]
            return side_by_side(traces, len(onsets))

        return subject.from_time_course(around, RecordedSpan.of_samples(times[0]), units)


def _is_plane_or_combined(path: Path) -> bool:
    return path.is_dir() and (path.name == _COMBINED or bool(_PLANE.fullmatch(path.name)))


def _plane_folders(folder: Path) -> list[Path]:
    """Those with traces, in order. The combined folder counts only where the planes are gone."""
    has_companion = (folder / "Fneu.npy").exists() or (folder / "iscell.npy").exists()
    if (folder / "F.npy").is_file() and has_companion:
        return [folder]
    for parent in [*layout.find_all(folder, "suite2p", [""]), folder]:
        inner = filter(_is_plane_or_combined, layout.children(parent)) if parent.is_dir() else []
        with_traces = [path for path in inner if (path / "F.npy").is_file()]
        if with_traces:
            return [path for path in with_traces if path.name != _COMBINED] or with_traces
    return []


@dataclass(frozen=True)
class _Plane:
    folder: Path
    is_cell: BoolArray
    """(n_rois,)"""
    values: FloatArray | StoredRows
    """(n_frames, n_cells)"""


def _terms(subject: SubjectFolder) -> tuple[dict[str, float], str]:
    """The files whose weighted sum is the signal, and that sum in words."""
    series = [name.removesuffix(".npy") for name in subject.options.series or ["F"]]
    if series == ["spks"]:
        return {"spks.npy": 1.0}, "spks.npy"
    if series != ["F"]:
        raise InputError(f"The series of suite2p's output is F or spks, not {some(series)}.")
    weight = subject.options.neuropil
    if not weight:
        return {"F.npy": 1.0}, "F.npy"
    return {"F.npy": 1.0, "Fneu.npy": -weight}, f"F.npy less {weight:g} times Fneu.npy"


def _read_plane(subject: SubjectFolder, folder: Path) -> _Plane:
    weights, signal = _terms(subject)
    for name in [*weights, "iscell.npy"]:
        if not (folder / name).is_file():
            held = some(path.name for path in layout.children(folder))
            advice = "; --neuropil 0 does without it" if name == "Fneu.npy" else ""
            raise InputError(f"{folder} has no {name}, but {held}{advice}.")
    is_cell = _read_is_cell(folder / "iscell.npy")
    shapes = {name: map_npy(folder / name).shape for name in weights}
    shape = next(iter(shapes.values()))
    if len(set(shapes.values())) > 1 or len(shape) != 2 or shape[0] != len(is_cell):
        sizes = " and ".join(f"{name} has shape {size}" for name, size in shapes.items())
        raise InputError(
            f"In {folder}, {sizes}, for the {len(is_cell):,} ROIs of iscell.npy. All must be of one "
            "run of suite2p, as ROIs by frames."
        )
    cells = np.flatnonzero(is_cell)
    n_frames = shape[1]

    def blocks() -> Iterator[FloatArray]:
        for frames in spans(n_frames, BLOCK_VALUES // max(len(cells), 1)):
            block = np.zeros((len(cells), frames.stop - frames.start), np.float32)
            # Mapped anew for a few cells at a time, so that the pages read do not stay resident.
            for rows in spans(len(cells), 8 * BLOCK_VALUES // n_frames):
                for name, weight in weights.items():
                    block[rows] += weight * map_npy(folder / name)[cells[rows], frames]
            yield block.T

    stamps = [file_stamp(folder / name) for name in weights]
    key = digest("suite2p-1", stamps, weights, cells)
    values = store_rows(blocks, (n_frames, len(cells)), np.float32, subject.cache, key)
    place = folder.relative_to(subject.path).as_posix()
    subject.understood.append(
        f"{'The folder' if place == '.' else place} holds {n_frames:,} frames of {len(is_cell):,} "
        f"ROIs, of which iscell.npy accepts {len(cells):,}. The signal is {signal}."
    )
    return _Plane(folder, is_cell, values)


def _read_is_cell(path: Path) -> BoolArray:
    """The first column is the decision; the second is only the classifier's probability."""
    stored = map_npy(path)
    decisions = stored[:, 0] if stored.ndim == 2 and stored.shape[1] else stored
    if decisions.ndim != 1 or not np.isin(decisions, (0, 1)).all():
        raise InputError(f"{path} must have a row for each ROI that begins with 0 or 1.")
    return np.array(decisions == 1)


def _frame_times(subject: SubjectFolder, planes: list[_Plane]) -> list[FloatArray]:
    """Each plane's (n_frames,) seconds: from times.csv in its folder, or else in the subject's."""
    shared = layout.find(subject.path, "times")
    rate = subject.options.sample_rate
    if shared and rate:
        raise InputError(f"{shared} and --sample-rate both give the frames' times; keep one.")
    times = []
    accounts = []
    for plane in planes:
        path = layout.find(plane.folder, "times") or shared
        if path:
            rows, how = _rows_of_plane(path, plane, planes, subject.options.variable or ())
            times.append(rows)
            accounts.append(f"{path.relative_to(subject.path).as_posix()}, {how}")
        elif rate:
            times.append(np.arange(len(plane.values)) / rate)
            accounts.append(f"the option, {rate:g} Hz from 0 s")
        else:
            raise InputError(
                f"{subject.path / 'times.csv'} is missing. It gives the time of each of the "
                f"{len(plane.values):,} frames, in seconds on the clock of the onsets in trials.csv. "
                "If that clock starts with the first frame, a plane's --sample-rate in Hz will do."
                + (layout.table_above(subject.path, "times") if subject.is_alone else "")
            )
    subject.understood.append(f"The frames' times come from {'; '.join(dict.fromkeys(accounts))}.")
    return times


def _rows_of_plane(
    path: Path, plane: _Plane, planes: list[_Plane], sheets: Sequence[str]
) -> tuple[FloatArray, str]:
    """The table has a row for each volume, or for each frame of the planes in turn."""
    times = read_times(path, sheets)
    n_frames = len(plane.values)
    if len(times) == n_frames:
        return times, "a row a frame of each plane"
    # A recording that stops within a volume leaves its last planes a frame short.
    if len(times) == n_frames + 1 == max(len(each.values) for each in planes):
        return times[:-1], "a row a frame of each plane"
    number = _PLANE.fullmatch(plane.folder.name)
    if number and path.parent != plane.folder:
        n_planes = sum(bool(_PLANE.fullmatch(each.name)) for each in plane.folder.parent.iterdir())
        in_turn = times[int(number[1]) :: n_planes]
        if len(in_turn) == n_frames and int(number[1]) < n_planes:
            return in_turn, f"whose rows go to the {n_planes} planes in turn"
    raise InputError(
        f"{path} has {len(times):,} rows but {plane.folder.name} has {n_frames:,} frames. Each "
        "frame needs one row."
    )
