"""Opening a data set, whatever its layout."""

import os
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.dataset import Dataset, as_names
from whatwhere.datasets.readers import algonauts
from whatwhere.datasets.readers.allen import reader as allen
from whatwhere.datasets.readers.folder import reader as folder
from whatwhere.datasets.readers.nsd import reader as nsd
from whatwhere.datasets.stimuli.collect import with_white


def load_dataset(
    path: str | os.PathLike[str] | Dataset,
    *,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    white: float | None = None,
    **options: Any,
) -> Dataset:
    """Read your folder, Allen, NSD or Algonauts 2023, told apart by their layout.

    Stimuli are matched by id here, and decoded when a model needs them.

    Parameters
    ----------
    path
        The folder, or a data set that is already loaded.
    subjects, areas
        Only these. By default all.
    white
        The stored value that is white, in images of more than 8 bits.
    **options
        For your folder, `variable`: the array to read from files that hold several, such as
        "data.responses", or a list of such names; and `orientation`: "trials-by-units" or
        "units-by-trials", for responses that are square. For NSD, `space`: "func1pt8mm" or
        "fsaverage". For Allen, `stimulus` ("natural_movie_one", "natural_scenes" ...), `signal`
        ("events" or "dff"), `depths` ("175-275" or "any") and `cre`.

    Returns
    -------
    Dataset
    """
    subjects = as_names(subjects)
    areas = as_names(areas)
    if isinstance(path, Dataset):
        _require_options(options, ())
        dataset = path.select(subjects, areas)
    else:
        dataset = _read(Path(path).expanduser(), subjects, areas, options).select(subjects, areas)
    return replace(dataset, stimuli=with_white(dataset.stimuli, white))


def _read(
    root: Path, subjects: Sequence[str] | None, areas: Sequence[str] | None, options: dict[str, Any]
) -> Dataset:
    if not root.is_dir():
        raise InputError(f"The data set {root} is not a folder.")
    if nsd.is_nsd(root):
        _require_options(options, ["space"])
        return nsd.read_nsd(root, subjects, options.get("space"))
    if allen.is_allen(root):
        _require_options(options, [field.name for field in fields(allen.Choice)])
        return allen.read_allen(root, subjects, areas, allen.Choice(**options))
    if algonauts.is_algonauts(root):
        _require_options(options, ())
        return algonauts.read_algonauts(root, subjects)
    _require_options(options, folder.OPTIONS)
    return folder.read_folder(root, subjects, **options)


def _require_options(options: dict[str, Any], known: Collection[str]) -> None:
    unknown = [name for name in options if name not in known]
    if unknown:
        raise InputError(f"This kind of data set has no choice of {some(unknown)}.")
