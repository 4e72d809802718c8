"""One two-photon experiment of the Allen Brain Observatory, in NWB 1 or NWB 2."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from whatwhere._io.reading import open_hdf5, reading
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray, IntArray, Pixels
from whatwhere._utils.errors import InputError

INDEX = "ophys_experiments.json"
SCENES = "natural_scenes"
UNKNOWN_MOUSE = "unknown"
"""One subject for all experiments that name no mouse: they cannot be counted as independent."""
NO_EVENTS = "without events (--signal dff reads them)"

_NWB1_PIPELINE = "processing/brain_observatory_pipeline"
_NWB1_PLANE = "general/optophysiology/imaging_plane_1"
_NWB1_DFF = f"{_NWB1_PIPELINE}/DfOverF/imaging_plane_1"
_NWB1_CELLS = f"{_NWB1_PIPELINE}/ImageSegmentation/cell_specimen_ids"
_NWB2_PLANE = "general/optophysiology/ImagingPlane"
_NWB2_DFF = "processing/ophys/DfOverF/DfOverF"
_NWB2_EVENTS = "processing/ophys/DfOverF/DfOverFEvents/data"
_NWB2_CELLS = "processing/ophys/ImageSegmentation/PlaneSegmentation/id"


@dataclass(frozen=True)
class Experiment:
    """What is known without reading the traces. Unknown values are empty, or None."""

    id: str
    area: str = ""
    depth: int | None = None
    """In micrometres."""
    cre: str = ""
    mouse: str = ""
    failed: bool = False
    kind: str = ""
    """The kind of session, such as "three_session_A"."""
    has_container: bool = True
    """False where the index lists it without one, so that its quality is not on record."""


@dataclass(frozen=True)
class Session:
    """An experiment's traces, over the stretch in which one stimulus was shown."""

    cells: IntArray
    """(n_cells,) ids, which are the same in a cell's other experiments."""
    traces: FloatArray
    """(n_samples, n_cells)"""
    times: FloatArray
    """(n_samples,) in seconds."""
    shown: IntArray
    """(n_presentations,) the number of the frame or scene, from 0."""
    onsets: FloatArray
    """(n_presentations,) rising, on the clock of `times`."""


class UnusableSessionError(Exception):
    """The experiment lacks what was asked for. The message completes "3 experiments are ..."."""


def is_observatory_file(path: Path) -> bool:
    """Whether an NWB file holds the Observatory's pipeline, or its traces and its first movie."""
    with contextlib.suppress(InputError), open_hdf5(path) as file:
        if _NWB1_PIPELINE in file:
            return True
        return _NWB2_DFF in file and _presentations(file, "natural_movie_one") is not None
    return False


def read_index(path: Path) -> dict[str, Experiment]:
    """Experiments by id. The index also lists other projects', which may lack any field."""
    with reading(path):
        records = json.loads(path.read_text("utf-8"))
        if not isinstance(records, list):
            raise ValueError("it is not a list of experiments")
    listed = [_listed_experiment(record) for record in records if _field(record, "id") is not None]
    return {experiment.id: experiment for experiment in listed}


def _field(record: Any, *keys: str) -> Any:
    """The value under nested `keys`, or None if any is missing or null."""
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _listed_experiment(record: dict[str, Any]) -> Experiment:
    donor = _field(record, "specimen", "donor")
    drivers = [
        _field(line, "name") or ""
        for line in _field(donor, "transgenic_lines") or ()
        if _field(line, "transgenic_line_type_name") == "driver"
    ]
    return Experiment(
        id=str(record["id"]),
        area=_field(record, "targeted_structure", "acronym") or "",
        depth=_field(record, "imaging_depth"),
        cre=next((name for name in drivers if "Cre" in name), ""),
        mouse=str(_field(donor, "external_donor_name") or ""),
        failed=bool(_field(record, "experiment_container", "failed")),
        kind=_field(record, "stimulus_name") or "",
        has_container=bool(_field(record, "experiment_container")),
    )


def identify_experiment(path: Path, index: dict[str, Experiment]) -> Experiment:
    """A file's experiment: from the index, and from the file whatever the index does not state."""
    in_name = re.search(r"ses-(\d+)|^(\d+)$", path.stem)
    experiment_id = (in_name[1] or in_name[2]) if in_name else ""
    listed = index.get(experiment_id)
    if listed and all((listed.area, listed.depth, listed.cre, listed.mouse)):
        return listed
    with open_hdf5(path) as file:
        # The whole path, as two folders may each hold a session.nwb.
        experiment_id = experiment_id or _text(file, "general/session_id") or str(path)
        area = _text(file, f"{_NWB1_PLANE}/location", f"{_NWB2_PLANE}/location")
        depth = re.search(r"\d+", _text(file, f"{_NWB1_PLANE}/imaging depth"))
        genotype = _text(file, "general/subject/genotype")
        mouse = _text(file, "general/subject/subject_id")
    listed = index.get(experiment_id) or Experiment(experiment_id)
    return replace(
        listed,
        area=listed.area or area,
        depth=listed.depth or (int(depth[0]) if depth else None),
        cre=listed.cre or re.split("[;/]", genotype)[0].strip(),
        mouse=listed.mouse or mouse or UNKNOWN_MOUSE,
    )


def _text(file: Any, *names: str) -> str:
    """The first of these fields that the file has."""
    value = next((file[name][()] for name in names if name in file), b"")
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def read_session(
    path: Path, experiment_id: str, stimulus: str, signal: str, cache: Cache
) -> Session:
    """Cached, since a tenth of the events is wanted but their archive can only be unpacked whole."""
    archive = next(_event_archives(path, experiment_id), None) if signal == "events" else None
    stamps = [file_stamp(source) for source in (path, archive) if source]
    key = digest("session-1", stamps, stimulus, signal)
    arrays = cache.arrays(key, lambda: vars(_read_session(path, archive, stimulus, signal)))
    return Session(**arrays)


def _event_archives(path: Path, experiment_id: str) -> Iterator[Path]:
    """NWB 1 files have their events in a file beside them, or in AllenSDK's folder."""
    for folder in (path.parent, path.parent.parent / "ophys_experiment_events"):
        archive = folder / f"{Path(experiment_id).stem}_events.npz"
        if archive.exists():
            yield archive


def _presentations(file: Any, stimulus: str) -> Any:
    """The group that tells which frame was shown when, or None."""
    names = [f"stimulus/presentation/{stimulus}{ending}" for ending in ("_stimulus", "")]
    return next((file[name] for name in names if name in file), None)


def _read_session(path: Path, archive: Path | None, stimulus: str, signal: str) -> Session:
    with open_hdf5(path) as file:
        presentations = _presentations(file, stimulus)
        if presentations is None:
            raise UnusableSessionError(f"without {stimulus}")
        onsets = presentations["timestamps"][()]
        shown = presentations["data"][()].astype(np.int64)

        is_nwb1 = _NWB1_PIPELINE in file
        dff = file[_NWB1_DFF if is_nwb1 else _NWB2_DFF]
        cells = file[_NWB1_CELLS if is_nwb1 else _NWB2_CELLS][()]
        times = dff["timestamps"][()]
        if signal == "dff":
            stored = dff["data"]
        elif is_nwb1 and archive:
            stored = _read_events(archive)
        elif _NWB2_EVENTS in file:
            stored = file[_NWB2_EVENTS]
        else:
            raise UnusableSessionError(NO_EVENTS)

        expected_shape = (len(cells), len(times)) if is_nwb1 else (len(times), len(cells))
        if stored.shape != expected_shape:
            raise InputError(
                f"The {signal} of {path} have shape {stored.shape}, for {len(cells)} cells and "
                f"{len(times):,} samples."
            )
        stretch = slice(*np.searchsorted(times, [onsets.min() - 1, onsets.max() + 1]))
        traces = stored[:, stretch].T if is_nwb1 else stored[stretch]
    order = np.argsort(onsets, kind="stable")
    return Session(
        cells=cells.astype(np.int64),
        traces=traces.astype(np.float32),
        times=times[stretch],
        shown=shown[order],
        onsets=onsets[order],
    )


def _read_events(archive: Path) -> FloatArray:
    """(n_cells, n_samples)"""
    with reading(archive), archive.open("rb") as file:
        return np.load(file, allow_pickle=False)["ev"]


def read_template(path: Path, stimulus: str) -> Pixels:
    """(n_frames or n_scenes, height, width), grey."""
    with open_hdf5(path) as file:
        templates = file["stimulus/templates"]
        scenes = templates.get(f"{stimulus}_template")
        if scenes is not None:
            names = [name for name in scenes if name.startswith("NaturalScene")]
            # The numbers in the names are not padded with zeros.
            names.sort(key=lambda name: int(name.removeprefix("NaturalScene")))
            return np.stack([scenes[name][()] for name in names]).astype(np.uint8)
        name = f"{stimulus}_image_stack" if _NWB1_PIPELINE in file else stimulus
        return templates[name]["data"][()].astype(np.uint8, copy=False)
