"""Which files of a data set folder are read, so that none that looks like data is passed over."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from whatwhere._io import array_files, tables
from whatwhere._storage.output import RECORD
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import is_hidden, natural_key

_MATRIX = re.compile(r"(.+)\.(rdm|rsm)(\.\w+)", re.IGNORECASE)
_NAMED_LIKE_DATA = re.compile(r"(?<![a-z])(responses?|rdms?|rsms?)(?![a-z])", re.IGNORECASE)
_OTHER_ARRAYS = (".nwb", ".nii", ".gii", ".nc", ".fif", ".pkl", ".pickle", ".parquet", ".rds")
_ARRAYS = (*array_files.BINARY_SUFFIXES, *_OTHER_ARRAYS)
_DATA = (*_ARRAYS, *tables.SUFFIXES, ".xlsx", ".xls", ".pt", ".dat", ".zip")
_MEDIA_FOLDERS = ("stimuli", "depth")


def children(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not is_hidden(path.name))
    return sorted(visible, key=lambda path: natural_key(path.name))


def find(folder: Path, stem: str, suffixes: Sequence[str] = tables.SUFFIXES) -> Path | None:
    """The one file of this name, in any letter case."""
    names = {stem + suffix for suffix in suffixes}
    found = [path for path in children(folder) if path.name.lower() in names]
    if len(found) > 1:
        raise InputError(f"{folder} has {some(path.name for path in found)}; keep one of them.")
    return found[0] if found else None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_table(path: Path, *stems: str) -> bool:
    return path.stem.lower() in stems and path.suffix.lower() in tables.SUFFIXES


def _is_named_like_data(path: Path) -> bool:
    return _suffix(path) in _DATA and bool(_NAMED_LIKE_DATA.search(path.name))


def _data_files(folder: Path) -> Iterator[Path]:
    """At any depth. A result that whatwhere wrote there is not data."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        if RECORD in names and not any(map(_is_subject_file, names)):
            folders.clear()
            continue
        paths = (Path(parent, name) for name in names if not is_hidden(name))
        yield from sorted(path for path in paths if _suffix(path) in _DATA)


def _is_subject_file(name: str) -> bool:
    return name.lower().startswith("responses.") or bool(_MATRIX.fullmatch(name))


def subject_folders(root: Path) -> tuple[list[Path], list[str]]:
    """The folders that hold recordings, readable or not, and notes on what else is not read."""
    folders = []
    unread = []
    for path in children(root):
        if path.is_symlink() and not path.exists():
            raise InputError(f"{path} is a link to {path.readlink()}, which is not there.")
        if not path.is_dir():
            if _suffix(path) in (*_ARRAYS, ".zip") or _is_named_like_data(path):
                unread.append(path)
        elif path.name.lower() not in _MEDIA_FOLDERS:
            files = list(_data_files(path))
            if any(map(_is_recording, files)):
                folders.append(path)
            else:
                unread += files
    responses = [path.name for path in unread if path.stem.lower() == "responses"]
    if responses:
        raise InputError(
            f"{root} holds {some(responses)} outside any subject; move it, with its trials.csv "
            "and units.csv, into a folder named after the subject."
        )
    return folders, _unread_notes(unread, root)


def _is_recording(path: Path) -> bool:
    return (
        _suffix(path) in _ARRAYS or _is_named_like_data(path) or _is_table(path, "trials", "units")
    )


def _unread_notes(paths: list[Path], root: Path) -> list[str]:
    names = [path.relative_to(root).as_posix() for path in paths]
    return [f"These files are not read: {some(names, 10)}."] if names else []


@dataclass(frozen=True)
class MatrixPath:
    path: Path
    area: str
    kind: str
    """Either rdm or rsm."""


@dataclass(frozen=True)
class SubjectFiles:
    """Either `responses` or `matrices`."""

    responses: Path | None
    matrices: list[MatrixPath]
    notes: list[str]


def subject_files(folder: Path) -> SubjectFiles:
    """What to read of a subject. Other responses or matrices are refused, and other data noted."""
    responses = find(folder, "responses", array_files.SUFFIXES)
    matrices = []
    for path in children(folder):
        parts = _MATRIX.fullmatch(path.name)
        if parts and parts[3].lower() in array_files.SUFFIXES:
            matrices.append(MatrixPath(path, parts[1], parts[2].lower()))
    if matrices and responses:
        names = some(matrix.path.name for matrix in matrices)
        raise InputError(f"{folder} has both {responses.name} and {names}; keep one kind.")

    read = {responses, *(matrix.path for matrix in matrices)}
    table_names = ("stimuli",) if matrices else ("trials", "units", "times")
    unread = [
        path
        for path in _data_files(folder)
        if path not in read and not (path.parent == folder and _is_table(path, *table_names))
    ]
    if matrices or responses:
        stray = [path for path in unread if _is_named_like_data(path) or _is_table(path, "trials")]
    else:
        stray = unread
    if stray:
        names = some(path.relative_to(folder).as_posix() for path in stray)
        raise InputError(
            f"{folder} holds {names}, which would not be read. A subject has one file named "
            f"responses, or matrices named like V1.rdm.csv, directly in its folder and ending in "
            f"{some(array_files.SUFFIXES, 8)}. Rename or move what is there, or choose other "
            "subjects with --subjects."
        )
    if not matrices and not responses:
        raise missing_file(folder, "responses.npy")
    return SubjectFiles(responses, matrices, _unread_notes(unread, folder.parent))


def missing_file(folder: Path, name: str) -> InputError:
    return InputError(f"{folder / name} is missing; a subject needs responses, trials and units.")
