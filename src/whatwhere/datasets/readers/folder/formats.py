"""The formats of a subject's files.

A new format is one file with a `SubjectReader`, and one line in `SUBJECT_READERS`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from whatwhere._utils.errors import InputError, some
from whatwhere._utils.registry import Registry
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.recording import Matrices, Recording

type Subjects = Mapping[str, Recording | Matrices]


class SubjectReader(Protocol):
    """One format of a subject's files. Its options are fields of `FolderReader`.

    A file that the user names alone is read if `files` finds it in its folder. A reader that takes
    such a file under other names too says so with a method `opens(path) -> bool`.

    A reader with `is_raw = True` gives way to any other, as responses may lie beside their source.
    """

    expected: str
    """For messages, to complete "A subject has ...": "matrices named like V1.rdm.csv"."""
    tables: Sequence[str]
    """The tables that it reads, without their endings. Any other is named in a note."""

    def files(self, folder: Path) -> list[Path]:
        """The files or folders of this format that a subject's folder holds; perhaps none."""

    def read(self, subject: SubjectFolder, files: list[Path]) -> Recording | Matrices | Subjects:
        """Read what `files` found. Files that hold several subjects give them by name."""


SUBJECT_READERS: Registry[type[SubjectReader]] = Registry(
    "format of a subject",
    "whatwhere.subject_readers",
    {
        "responses": "whatwhere.datasets.readers.folder.responses:ResponsesReader",
        "matrices": "whatwhere.datasets.readers.folder.matrices:MatricesReader",
        "maps": "whatwhere.datasets.readers.imaging.reader:ImagingReader",
        "mne": "whatwhere.datasets.readers.epochs.mne_epochs:MneReader",
        "netcdf": "whatwhere.datasets.readers.epochs.assemblies:NetcdfReader",
        "nwb": "whatwhere.datasets.readers.nwb.reader:NwbReader",
        "kilosort": "whatwhere.datasets.readers.kilosort:KilosortReader",
        "suite2p": "whatwhere.datasets.readers.suite2p:Suite2pReader",
    },
)


def _readers() -> list[SubjectReader]:
    return [reader_class() for reader_class in SUBJECT_READERS.values()]


def matching_readers(folder: Path) -> list[tuple[SubjectReader, list[Path]]]:
    """The readers that find files in a subject's folder, with those files."""
    found = [(reader, reader.files(folder)) for reader in _readers()]
    found = [(reader, files) for reader, files in found if files]
    prepared = [(reader, files) for reader, files in found if not getattr(reader, "is_raw", False)]
    return prepared or found


def file_readers(path: Path) -> list[SubjectReader]:
    """The readers that take a file which the user names alone."""
    return [
        reader
        for reader in _readers()
        if (reader.opens(path) if hasattr(reader, "opens") else path in reader.files(path.parent))
    ]


def is_one_subject(folder: Path) -> bool:
    """Whether a folder is itself a subject's, rather than a data set with a folder for each."""
    read = [path for _, files in matching_readers(folder) for path in files]
    inner = [path for path in layout.possible_subjects(folder) if matching_readers(path)]
    has_inner_trials = any(layout.has_table(path, "trials") for path in inner)
    are_parts = {place for file in read for place in (file, *file.parents)} >= set(inner)
    return bool(read) and are_parts and not has_inner_trials


def read_subject(subject: SubjectFolder) -> Subjects:
    """By the one reader that matches. As a rule the result is one subject."""
    choose = _folder_reader if subject.source.is_dir() else _file_reader
    reader, files = choose(subject)
    found = reader.read(subject, files)
    return found if isinstance(found, Mapping) else {subject.name: found}


def _expected() -> str:
    return "; or ".join(reader.expected for reader in _readers())


def _file_reader(subject: SubjectFolder) -> tuple[SubjectReader, list[Path]]:
    readers = file_readers(subject.source)
    if not readers:
        raise InputError(
            f"The data set {subject.source} is not a folder, nor a file that is read alone. Give a "
            f"folder with stimuli/ and a folder for each subject. A subject has {_expected()}."
        )
    return readers[0], [subject.source]


def _folder_reader(subject: SubjectFolder) -> tuple[SubjectReader, list[Path]]:
    """Other recordings in the folder are refused, and other data is noted."""
    folder = subject.path
    matches = matching_readers(folder)
    if len(matches) > 1:
        kinds = [some(path.name for path in files) for _, files in matches]
        raise InputError(f"{folder} has both {' and '.join(kinds)}; keep one kind.")
    if not matches:
        unread = layout.unread_files(folder, [], ["trials", "units", "times"])
        layout.refuse_stray_files(folder, unread, _expected())
        raise layout.missing_file(folder, "responses.npy")
    reader, files = matches[0]
    unread = layout.unread_files(folder, files, reader.tables)
    stray = list(filter(layout.is_named_like_trials, unread))
    layout.refuse_stray_files(folder, stray, _expected())
    subject.notes += layout.unread_notes(unread, folder.parent)
    return reader, files
