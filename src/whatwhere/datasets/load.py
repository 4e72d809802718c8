"""Opening a data set, whatever its layout."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from whatwhere.datasets import algonauts, allen, nsd
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.folder import read_folder
from whatwhere.errors import InputError


def load_dataset(
    path: str | os.PathLike[str] | Dataset,
    *,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    **options: Any,
) -> Dataset:
    """Read your own folder, Allen, NSD or Algonauts 2023, told apart by their layout.

    Stimuli are matched by id here, and decoded when a model needs them.

    Parameters
    ----------
    options
        For NSD, `space`: "func1pt8mm" or "fsaverage". For Allen, `stimulus` ("natural_movie_one",
        "natural_scenes" ...), `signal` ("events" or "dff"), `depths` ("175-275" or "any") and `cre`.
    """
    subjects, areas = ([names] if isinstance(names, str) else names for names in (subjects, areas))
    root = None if isinstance(path, Dataset) else Path(path).expanduser()
    if root and not root.is_dir():
        raise InputError(f"The data set {root} is not a folder.")
    is_nsd, is_allen = (bool(root and test(root)) for test in (nsd.is_nsd, allen.is_allen))
    known = (
        ["space"] if is_nsd else [field.name for field in fields(allen.Choice)] if is_allen else []
    )
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"This kind of data set has no choice of {unknown[0]}.")
    if root is None:
        dataset = path
    elif is_nsd:
        dataset = nsd.read_nsd(root, subjects, options.get("space"))
    elif is_allen:
        dataset = allen.read_allen(root, subjects, areas, allen.Choice(**options))
    elif algonauts.is_algonauts(root):
        dataset = algonauts.read_algonauts(root, subjects)
    else:
        dataset = read_folder(root)
    assert isinstance(dataset, Dataset)
    return dataset.select(subjects, areas)
