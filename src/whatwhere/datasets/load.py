"""Opening a data set, whatever its format."""

import dataclasses
import inspect
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from whatwhere._storage.cache import Cache, open_cache
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.dataset import Dataset, as_names
from whatwhere.datasets.readers import READERS, Reader
from whatwhere.datasets.stimuli.collect import with_white


def load_dataset(
    path: str | os.PathLike[str] | Dataset,
    *,
    stimuli: str | os.PathLike[str] | None = None,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    format: str | None = None,
    window: tuple[float, float] | None = None,
    white: float | None = None,
    cache: bool | Cache = True,
    **options: Any,
) -> Dataset:
    """Read a data set: your folder, one recording's file, Allen, NSD or Algonauts 2023.

    Stimuli are matched by id here, and decoded when a model needs them.

    Parameters
    ----------
    path
        The data set's folder or file, or a data set that is already loaded.
    stimuli
        The folder of images or videos. By default stimuli/ in the data set's folder or beside its
        file, or the stimuli inside an NWB file.
    subjects
        Only these subjects. By default all.
    areas
        Only these areas. By default all.
    format
        The data set's format: folder, allen, nsd, algonauts, or one that was added. By default the
        one that its files match.
    window
        Start and stop of the response, in seconds after each onset, for spikes, traces and epochs.
        By default each trial's duration.
    white
        The stored value that is white, in images of more than 8 bits.
    cache
        Keep what is slow to prepare for later calls.
    **options
        For the format's reader. Your own files take `stimulus_column`, `area_column`, `variable`
        and more; NSD takes `space`; Allen takes `stimulus`, `signal`, `depths`, `cre` and
        `as_authors`. The manual's page on each format describes them.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> from pathlib import Path
    >>> import numpy as np
    >>> import whatwhere as ww
    >>> mouse = Path("recordings/mouse1")
    >>> mouse.mkdir(parents=True)
    >>> np.save(mouse / "responses.npy", np.arange(6.0).reshape(3, 2))
    >>> _ = (mouse / "trials.csv").write_text("stimulus\\ncat\\ndog\\ncat\\n")
    >>> _ = (mouse / "units.csv").write_text("area\\nV1\\nMT\\n")
    >>> ww.load_dataset("recordings", areas=["MT"])
    Dataset('recordings', 2 stimuli, subjects=['mouse1'], areas=['MT'])
    """
    subjects = as_names(subjects)
    areas = as_names(areas)
    if stimuli is not None:
        options = {"stimuli": stimuli, **options}
    if isinstance(path, Dataset):
        _refuse_misspelt(options)
        too_late = [*options] if format is None else ["format", *options]
        if too_late:
            raise InputError(
                f"The data set {path.name} is loaded already, so it has no choice of "
                f"{some(too_late)}. A reader's options go to the call that is given its path."
            )
        dataset = path
    else:
        location = Path(path).expanduser()
        if not location.exists():
            raise InputError(f"The data set {location} is not a folder or a file.")
        reader = _make_reader(format or _matching_format(location), options)
        dataset = reader.read(location, subjects=subjects, areas=areas, cache=open_cache(cache))
        if not isinstance(dataset, Dataset):
            raise InputError(
                f"{type(reader).__name__}.read returned a {type(dataset).__name__}. It must return "
                "a ww.Dataset, such as Dataset.from_arrays makes."
            )
    dataset = dataset.select(subjects, areas)
    if window is not None:
        if not hasattr(window, "__len__") or isinstance(window, str) or len(window) != 2:
            raise InputError(
                f"The window must be a start and a stop in seconds, as in (0.07, 0.17), not {window!r}."
            )
        dataset = dataset.window(*window)
    return dataclasses.replace(dataset, stimuli=with_white(dataset.stimuli, white))


def _matching_format(path: Path) -> str:
    formats = [name for name, reader in READERS.items() if reader.matches(path)]
    if len(formats) > 1:
        raise InputError(
            f"{path} matches several formats: {some(formats)}. Name one, as in --format "
            f"{formats[0]} (in Python, format='{formats[0]}')."
        )
    # The folder's reader explains what is missing.
    return formats[0] if formats else "folder"


def _make_reader(format: str, options: dict[str, Any]) -> Reader:
    reader = READERS[format]
    known = inspect.signature(reader).parameters
    unknown = [name for name in options if name not in known]
    if unknown:
        _refuse_misspelt(unknown)
        raise InputError(
            f"A data set of the format '{format}' has no choice of {some(unknown)}. Its options "
            f"are: {some(known, 20) or 'none'}."
        )
    required = [name for name, option in known.items() if option.default is option.empty]
    missing = [name for name in required if name not in options]
    if missing:
        raise InputError(
            f"A data set of the format '{format}' needs --{missing[0].replace('_', '-')} (in "
            f"Python, {missing[0]}=)."
        )
    return reader(**options)


def _refuse_misspelt(options: Iterable[str]) -> None:
    """Every call passes on the keywords that it does not know, so a misspelt one ends up here."""
    for name in options:
        if not any(name in inspect.signature(reader).parameters for reader in READERS.values()):
            raise InputError(
                f"There is no option '{name}', of this call or of any format of data sets. Check "
                "its spelling."
            )
