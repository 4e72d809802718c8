"""Opening a data set, whatever its layout."""

import os
from pathlib import Path

from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.folder import read_folder
from whatwhere.errors import InputError


def load_dataset(path: str | os.PathLike[str] | Dataset) -> Dataset:
    """Read a data set folder. Stimuli are matched by id here, and decoded when needed."""
    if isinstance(path, Dataset):
        return path
    root = Path(path).expanduser()
    if not root.is_dir():
        raise InputError(f"The data set {root} is not a folder.")
    return read_folder(root)
