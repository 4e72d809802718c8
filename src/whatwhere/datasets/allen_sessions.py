"""One two-photon experiment of the Allen Brain Observatory, in NWB 1 or NWB 2."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from whatwhere.arrays import FloatArray, IntArray, Pixels
from whatwhere.datasets.reading import reading
from whatwhere.errors import InputError
from whatwhere.storage.cache import Cache
from whatwhere.storage.hashing import digest, file_stamp

INDEX = "ophys_experiments.json"
SCENES = "natural_scenes"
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


def read_index(path: Path) -> dict[str, Experiment]:
    experiments = {}
    with reading(path):
        for record in json.loads(path.read_text("utf-8")):
            donor = record["specimen"]["donor"]
            drivers = (
                line["name"]
                for line in donor["transgenic_lines"]
                if line["transgenic_line_type_name"] == "driver"
            )
            experiments[str(record["id"])] = Experiment(
                str(record["id"]),
                record["targeted_structure"]["acronym"],
                record["imaging_depth"],
                next((name for name in drivers if "Cre" in name), ""),
                str(donor["external_donor_name"]),
                bool((record["experiment_container"] or {}).get("failed", True)),
                record["stimulus_name"],
            )
    return experiments


def _text(file: h5py.File, *names: str) -> str:
    value = next((file[name][()] for name in names if name in file), b"")
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def describe(path: Path, index: dict[str, Experiment]) -> Experiment:
    """From the index where it has the experiment, and otherwise from the file."""
    named = re.search(r"ses-(\d+)|^(\d+)$", path.stem)
    if named and (known := index.get(named[1] or named[2])):
        return known
    with reading(path), h5py.File(path) as file:
        number = named[1] or named[2] if named else _text(file, "general/session_id") or path.stem
        plane = "general/optophysiology/imaging_plane_1"
        depth = re.search(r"\d+", _text(file, f"{plane}/imaging depth"))
        return index.get(number) or Experiment(
            number,
            _text(file, f"{plane}/location", "general/optophysiology/ImagingPlane/location"),
            int(depth[0]) if depth else None,
            _text(file, "general/subject/genotype").split(";")[0].split("/")[0].strip(),
            _text(file, "general/subject/subject_id") or f"experiment{number}",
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
    cache, archive = Cache(), _events_beside(path, number) if signal == "events" else None
    key = digest("session-1", [file_stamp(own) for own in (path, archive) if own], stimulus, signal)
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
    return next(filter(Path.exists, (own / f"{number}_events.npz" for own in folders)), None)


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
