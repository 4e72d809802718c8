"""One two-photon experiment of the Allen Brain Observatory, in NWB 1 or NWB 2."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from whatwhere._io.reading import reading
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray, IntArray, Pixels
from whatwhere._utils.errors import InputError

INDEX = "ophys_experiments.json"
SCENES = "natural_scenes"
UNKNOWN_MOUSE = "unknown"
"""One subject for all experiments that name no mouse: they cannot be counted as independent."""
_PIPELINE = "processing/brain_observatory_pipeline"


@dataclass(frozen=True)
class Experiment:
    """What is known without reading the traces. Unknown values are empty, or None."""

    id: str
    area: str
    depth: int | None
    cre: str
    mouse: str
    failed: bool = False
    kind: str = ""
    has_container: bool = True
    """False where the index lists it without one, so that its quality is not on record."""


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


def read_index(path: Path) -> dict[str, Experiment]:
    """By id. The index also lists other projects' experiments, which may lack any field."""
    with reading(path):
        records = json.loads(path.read_text("utf-8"))
        if not isinstance(records, list):
            raise ValueError("it is not a list of experiments")
    listed = [_listed_experiment(record) for record in records if _field(record, "id") is not None]
    return {experiment.id: experiment for experiment in listed}


def _text(file: h5py.File, *names: str) -> str:
    value = next((file[name][()] for name in names if name in file), b"")
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def describe(path: Path, index: dict[str, Experiment]) -> Experiment:
    """From the index, and from the file whatever the index does not state."""
    named = re.search(r"ses-(\d+)|^(\d+)$", path.stem)
    number = (named[1] or named[2]) if named else ""
    listed = index.get(number)
    if listed and all((listed.area, listed.depth, listed.cre, listed.mouse)):
        return listed
    with reading(path), h5py.File(path) as file:
        # A path, as two folders may each hold a session.nwb.
        number = number or _text(file, "general/session_id") or str(path)
        plane = "general/optophysiology/imaging_plane_1"
        area = _text(file, f"{plane}/location", "general/optophysiology/ImagingPlane/location")
        depth = re.search(r"\d+", _text(file, f"{plane}/imaging depth"))
        cre = _text(file, "general/subject/genotype").split(";")[0].split("/")[0].strip()
        mouse = _text(file, "general/subject/subject_id")
    listed = index.get(number) or Experiment(number, "", None, "", "")
    return replace(
        listed,
        area=listed.area or area,
        depth=listed.depth or (int(depth[0]) if depth else None),
        cre=listed.cre or cre,
        mouse=listed.mouse or mouse or UNKNOWN_MOUSE,
    )


@dataclass(frozen=True)
class Session:
    cells: IntArray
    traces: FloatArray
    """(n_samples, n_cells), over the stretch in which the stimulus was shown."""
    times: FloatArray
    shown: IntArray
    onsets: FloatArray
    """Of each frame or scene, rising, on the clock of `times`."""


def read_session(path: Path, number: str, stimulus: str, signal: str) -> Session | str:
    """Or why it cannot serve: "" if it did not show `stimulus`, or that it has no events."""
    # A tenth of the events is wanted, but their archive can only be unpacked whole.
    cache = Cache()
    archive = _events_beside(path, number) if signal == "events" else None
    stamps = [file_stamp(source) for source in (path, archive) if source]
    key = digest("session-1", stamps, stimulus, signal)
    if known := cache.load(key):
        return Session(**known)
    session = _read_session(path, archive, stimulus, signal)
    return session if isinstance(session, str) else Session(**cache.store(key, vars(session)))


def _read_session(path: Path, archive: Path | None, stimulus: str, signal: str) -> Session | str:
    with reading(path), h5py.File(path) as file:
        names = (f"stimulus/presentation/{stimulus}{ending}" for ending in ("_stimulus", ""))
        if (group := next((file[name] for name in names if name in file), None)) is None:
            return ""
        order = np.argsort(onsets := group["timestamps"][()], kind="stable")
        first_version = _PIPELINE in file
        dff = file[
            f"{_PIPELINE}/DfOverF/imaging_plane_1"
            if first_version
            else "processing/ophys/DfOverF/DfOverF"
        ]
        cells = file[
            f"{_PIPELINE}/ImageSegmentation/cell_specimen_ids"
            if first_version
            else "processing/ophys/ImageSegmentation/PlaneSegmentation/id"
        ][()]
        stored: Any = dff["data"]
        if signal == "events":
            stored = (
                archive and _read_events(archive)
                if first_version
                else file.get("processing/ophys/DfOverF/DfOverFEvents/data")
            )
            if stored is None:
                return "has no events"
        times = dff["timestamps"][()]
        if stored.shape != (
            (len(cells), len(times)) if first_version else (len(times), len(cells))
        ):
            raise InputError(
                f"The {signal} of {path} have shape {stored.shape}, for {len(cells)} cells and "
                f"{len(times):,} samples."
            )
        span = slice(*np.searchsorted(times, [onsets.min() - 1, onsets.max() + 1]))
        traces = stored[:, span].T if first_version else stored[span]
        return Session(
            cells.astype(np.int64),
            traces.astype(np.float32),
            times[span],
            group["data"][()][order].astype(np.int64),
            onsets[order],
        )


def _events_beside(path: Path, number: str) -> Path | None:
    folders = (path.parent, path.parent.parent / "ophys_experiment_events")
    name = f"{Path(number).stem}_events.npz"
    return next(filter(Path.exists, (folder / name for folder in folders)), None)


def _read_events(archive: Path) -> FloatArray:
    with reading(archive), archive.open("rb") as file:
        return np.load(file, allow_pickle=False)["ev"]


def read_template(path: Path, stimulus: str) -> Pixels:
    """(n_frames or n_scenes, height, width), grey."""
    with reading(path), h5py.File(path) as file:
        templates = file["stimulus/templates"]
        if (scenes := templates.get(f"{stimulus}_template")) is not None:
            # The numbers in the names are not padded with zeros.
            names = sorted(
                (name for name in scenes if name.startswith("NaturalScene")),
                key=lambda name: int(name[12:]),
            )
            return np.stack([scenes[name][()] for name in names]).astype(np.uint8)
        return templates[f"{stimulus}_image_stack" if _PIPELINE in file else stimulus]["data"][
            ()
        ].astype(np.uint8, copy=False)
