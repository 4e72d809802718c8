"""One sentence for a large public file that is missing or was cut off."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whatwhere._utils.errors import InputError, first_line


@contextlib.contextmanager
def reading(path: Path, *others: type[Exception]) -> Iterator[None]:
    """`others` are the errors of the library that reads it."""
    if not path.exists():
        raise InputError(f"{path} is missing.")
    faults: tuple[type[Exception], ...] = (
        OSError,
        EOFError,
        KeyError,
        ValueError,
        TypeError,
        zlib.error,
        zipfile.BadZipFile,
        *others,
    )
    try:
        yield
    except InputError:
        raise
    except faults as error:
        raise InputError(
            f"{path} is damaged or cut off ({first_line(error)}); download it again."
        ) from error


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """An h5py file, whose faults are reported as by `reading`."""
    import h5py

    with reading(path), h5py.File(path) as file:
        yield file
