"""Opening a data set, whatever its layout."""

import os
from collections.abc import Sequence
from pathlib import Path

from whatwhere.datasets import algonauts, nsd
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.folder import read_folder
from whatwhere.errors import InputError


def load_dataset(
    path: str | os.PathLike[str] | Dataset,
    *,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    space: str | None = None,
) -> Dataset:
    """Read your own folder, NSD or Algonauts 2023, told apart by their layout.

    Stimuli are matched by id here, and decoded when a model needs them. `space` chooses between
    NSD's "func1pt8mm" volumes and "fsaverage" surfaces, where both are present.
    """
    subjects = [subjects] if isinstance(subjects, str) else subjects
    root = None if isinstance(path, Dataset) else Path(path).expanduser()
    if space and not (root and nsd.is_nsd(root)):
        raise InputError("Only a folder of NSD has a choice of space.")
    if root is None:
        dataset = path
    elif not root.is_dir():
        raise InputError(f"The data set {root} is not a folder.")
    elif nsd.is_nsd(root):
        dataset = nsd.read_nsd(root, subjects, space)
    elif algonauts.is_algonauts(root):
        dataset = algonauts.read_algonauts(root, subjects)
    else:
        dataset = read_folder(root)
    assert isinstance(dataset, Dataset)
    return dataset.select(subjects, areas)
