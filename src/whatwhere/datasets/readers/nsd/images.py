"""NSD's images, which are all in one HDF5 file."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from whatwhere._io.reading import open_hdf5
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import Pixels
from whatwhere._utils.errors import InputError
from whatwhere.datasets.stimuli.collect import LazyFrame


def image_id(row: int) -> str:
    """Counted from 0, as in Algonauts 2023."""
    return f"nsd-{row:05}"


class ImageFile:
    """The file of all the images, opened when first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def stamp(self) -> str:
        return file_stamp(self.path) if self.path.exists() else ""

    def read(self, row: int) -> Pixels:
        """(height, width, 3)"""
        with open_hdf5(self.path) as file:
            images = file["imgBrick"]
            if row >= len(images):
                raise InputError(
                    f"{self.path} has {len(images):,} images, and {image_id(row)} is not among them."
                )
            return images[row]


@dataclass(frozen=True)
class ImageRow:
    """One image, as the source of a stimulus."""

    file: ImageFile
    row: int

    def frames(self) -> Iterator[LazyFrame]:
        return iter([functools.partial(self.file.read, self.row)])

    def fingerprint(self) -> str:
        return digest(self.file.stamp, self.row)
