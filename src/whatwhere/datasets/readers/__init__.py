"""The formats of whole data sets. A new one is one file here, and one line in `READERS`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from whatwhere._storage.cache import Cache
from whatwhere._utils.errors import InputError
from whatwhere._utils.registry import Registry
from whatwhere.datasets.dataset import Dataset


class Reader(Protocol):
    """One format of data sets.

    A reader is a frozen dataclass. Its fields are the format's options, each with a default and an
    entry under Parameters in the class's docstring: they become keywords of `load_dataset`, flags
    and study keys. Every reader is imported to ask whether it matches, so it imports its format's
    library only inside the functions that need it.
    """

    @staticmethod
    def matches(path: Path) -> bool:
        """Tell quickly, and without raising, whether a file or folder is of this format.

        Parameters
        ----------
        path
            It exists.

        Returns
        -------
        bool
        """

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        """Read the data set.

        Parameters
        ----------
        path
            The file or folder.
        subjects, areas
            Those that are wanted, or None for all. A reader may skip the others to save time;
            `load_dataset` drops whatever is left of them.
        cache
            For whatever is slow to prepare.

        Returns
        -------
        Dataset
        """


READERS: Registry[type[Reader]] = Registry(
    "format",
    "whatwhere.readers",
    {
        "folder": "whatwhere.datasets.readers.folder.reader:FolderReader",
        "allen": "whatwhere.datasets.readers.allen.reader:AllenReader",
        "nsd": "whatwhere.datasets.readers.nsd.reader:NsdReader",
        "algonauts": "whatwhere.datasets.readers.algonauts:AlgonautsReader",
    },
)


def register_reader(name: str, reader: type[Reader]) -> None:
    """Add a format that `load_dataset`, and every call that takes a data set, can read.

    An installed package names its reader under the entry point group "whatwhere.readers" instead.

    Parameters
    ----------
    name
        What `format=` calls it.
    reader
        A dataclass with the methods of `Reader`.

    Returns
    -------
    None

    Examples
    --------
    >>> import dataclasses
    >>> import numpy as np
    >>> import whatwhere as ww
    >>> @dataclasses.dataclass(frozen=True)
    ... class LabReader:
    ...     @staticmethod
    ...     def matches(path):
    ...         return path.name.endswith(".lab.npz")
    ...
    ...     def read(self, path, *, subjects, areas, cache):
    ...         with np.load(path) as file:
    ...             return ww.Dataset.from_arrays(file["images"], file["rates"], areas="V1")
    >>> ww.register_reader("lab", LabReader)
    >>> np.savez("day1.lab.npz", images=np.zeros((4, 8, 8, 3), "uint8"), rates=np.eye(4, 6))
    >>> ww.load_dataset("day1.lab.npz")
    Dataset('arrays', 4 stimuli, subjects=['subject'], areas=['V1'])
    """
    is_dataclass = isinstance(reader, type) and dataclasses.is_dataclass(reader)
    if not (is_dataclass and hasattr(reader, "matches") and hasattr(reader, "read")):
        raise InputError(
            f"The reader '{name}' must be a dataclass (the class itself) with the methods "
            f"`matches` and `read`, not {reader!r}."
        )
    READERS.register(name, reader)
