"""Which files of a data set folder are read, so that none that looks like data is passed over."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from whatwhere._io import array_files, tables
from whatwhere._storage.output import RECORD
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import is_hidden, natural_key

MATRIX_NAME = re.compile(r".+\.(rdm|rsm)\.\w+", re.IGNORECASE)
_NAMED_LIKE_DATA = re.compile(r"(?<![a-z])(responses?|rdms?|rsms?)(?![a-z])", re.IGNORECASE)
_OTHER_ARRAYS = (
    ".nwb",
    ".nii",
    ".gii",
    ".img",
    ".mgz",
    ".nc",
    ".fif",
    ".pkl",
    ".pickle",
    ".parquet",
    ".rds",
)
_ARRAYS = (*array_files.BINARY_SUFFIXES, *_OTHER_ARRAYS)
_DATA = (*_ARRAYS, *tables.SUFFIXES, ".xlsx", ".xls", ".pt", ".dat", ".zip")
_SHARED_FOLDERS = ("stimuli", "depth", "masks")
_ANATOMY = re.compile(r"(.*[._-])?(atlas|mask)([._-].*)?\.(nii|gii|img|mgz)(\.gz)?", re.IGNORECASE)
_MESH = ".surf.gii"


def children(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not is_hidden(path.name))
    return sorted(visible, key=lambda path: natural_key(path.name))


def find_all(folder: Path, stem: str, suffixes: Sequence[str]) -> list[Path]:
    """The files of this name, in any letter case."""
    names = {stem + suffix for suffix in suffixes}
    return [path for path in children(folder) if path.name.lower() in names]


def only_file(found: Sequence[Path]) -> Path:
    """Refuse several files where one is needed."""
    if len(found) > 1:
        names = some(path.name for path in found)
        raise InputError(f"{found[0].parent} has {names}; keep one of them.")
    return found[0]


def find(folder: Path, stem: str, suffixes: Sequence[str] = tables.SUFFIXES) -> Path | None:
    """The one file of this name, if there is any."""
    found = find_all(folder, stem, suffixes)
    return only_file(found) if found else None


def has_table(folder: Path, stem: str) -> bool:
    return bool(find_all(folder, stem, tables.SUFFIXES))


def possible_subjects(root: Path) -> list[Path]:
    """The folders inside, other than those of stimuli, depth maps and masks."""
    folders = [path for path in children(root) if path.is_dir()]
    return [folder for folder in folders if folder.name.lower() not in _SHARED_FOLDERS]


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
    return name.lower().startswith("responses.") or bool(MATRIX_NAME.fullmatch(name))


def subject_folders(root: Path, stimuli: Path | None) -> tuple[list[Path], list[str]]:
    """The folders that hold recordings, readable or not, and notes on what else is not read."""
    folders = []
    unread = []
    for path in children(root):
        if path.is_symlink() and not path.exists():
            raise InputError(f"{path} is a link to {path.readlink()}, which is not there.")
        if not path.is_dir():
            is_shared = _ANATOMY.fullmatch(path.name) or path.name.lower().endswith(_MESH)
            is_data = _suffix(path) in (*_ARRAYS, ".zip") or _is_named_like_data(path)
            if is_data and not is_shared:
                unread.append(path)
        elif path.name.lower() not in _SHARED_FOLDERS and not (stimuli and path.samefile(stimuli)):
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
    return folders, unread_notes(unread, root)


def _is_recording(path: Path) -> bool:
    return (
        _suffix(path) in _ARRAYS or _is_named_like_data(path) or _is_table(path, "trials", "units")
    )


def unread_notes(paths: list[Path], root: Path) -> list[str]:
    names = [path.relative_to(root).as_posix() for path in paths]
    return [f"These files are not read: {some(names, 10)}."] if names else []


def unread_files(folder: Path, read: Sequence[Path], table_stems: Sequence[str]) -> list[Path]:
    """A subject's files of data, other than those in `read` (files or folders) and its tables."""
    known = set(read)
    return [
        path
        for path in _data_files(folder)
        if known.isdisjoint([path, *path.parents])
        and not path.name.lower().endswith(_MESH)
        and path.relative_to(folder).parts[0].lower() not in _SHARED_FOLDERS
        and not (path.parent == folder and _is_table(path, "areas", *table_stems))
    ]


def is_named_like_trials(path: Path) -> bool:
    """Whether a file's name says that it holds responses, matrices, or their trials."""
    return _is_named_like_data(path) or _is_table(path, "trials")


def refuse_stray_files(folder: Path, stray: Sequence[Path], expected: str) -> None:
    """Refuse recordings that would not be read. `expected` says what a subject may hold."""
    if stray:
        names = some(path.relative_to(folder).as_posix() for path in stray)
        raise InputError(
            f"{folder} holds {names}, which would not be read. Directly in its folder, a subject "
            f"has {expected}. Rename or move what is there, or choose other subjects with --subjects."
        )


def table_above(folder: Path, stem: str) -> str:
    """For a message on a missing table: the user may have named suite2p/ in place of its subject."""
    above = folder.resolve().parent
    with contextlib.suppress(OSError):
        if has_table(above, stem):
            return f" If the one in {above} is meant, give that folder."
    return ""


def missing_file(folder: Path, name: str) -> InputError:
    return InputError(f"{folder / name} is missing; a subject needs responses, trials and units.")
