"""What was understood of a data set, and what is wrong with it, without running a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._storage.cache import Cache, open_cache
from whatwhere._storage.memory import Budget
from whatwhere._utils.errors import InputError
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.dependence import measure_dependence
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices, SubjectArea
from whatwhere.comparison.rsa.ceilings import agreement_across_repeats
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.datasets.stimuli.collect import Stimulus, describe_stimuli, read_frames
from whatwhere.results.result import Folder


@dataclass(frozen=True)
class Checked:
    """What `check` found."""

    table: pd.DataFrame
    """For each subject and area: stimuli, units, repeats, and tau-b between halves of the repeats."""
    notes: list[str]
    """Which files and variables were read, what was joined by what, and what was left out."""
    faults: list[str]
    """Stimuli that cannot be read."""


def check(
    dataset: Dataset | Folder,
    *,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    seed: int = 0,
    memory: str | int | None = None,
    cache: bool = True,
    **options: Any,
) -> Checked:
    """Say what was understood of a data set, and read every stimulus, without running a model.

    Parameters
    ----------
    dataset
        A data set's folder, or a loaded data set.
    subjects
        Only these subjects. By default all.
    areas
        Only these areas. By default all.
    seed
        For the halves of the repeats.
    memory
        A budget such as "8GB". By default half of what is free.
    cache
        Keep the reliabilities on disk, so that a later call need not work them out again.
    **options
        For the data set's reader; see `load_dataset`.

    Returns
    -------
    Checked
        A `table` of subjects and areas, `notes`, and the `faults` of stimuli that cannot be read.

    Examples
    --------
    >>> import numpy as np
    >>> import whatwhere as ww
    >>> rng = np.random.default_rng(0)
    >>> images = rng.integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    >>> checked = ww.check(ww.Dataset.from_arrays(images, rng.normal(size=(3, 20, 12))))
    >>> checked.table.loc[0, ["units", "repeats"]].tolist()
    ['12', '3']
    >>> checked.faults
    []
    """
    store = open_cache(cache)
    data = load_dataset(dataset, subjects=subjects, areas=areas, cache=store, **options)
    brain = BrainMatrices(data, measure_dependence(data, cache=store), seed, Budget(memory))
    table = pd.DataFrame([_row(brain, entry, store) for entry in brain.subject_areas])
    return Checked(table, list(_notes(brain)), _unreadable(data.stimuli))


def _row(brain: BrainMatrices, entry: SubjectArea, cache: Cache) -> dict[str, object]:
    row: dict[str, object] = {
        "subject": entry.subject,
        "area": entry.area,
        "stream": brain.dataset.streams.get(entry.area, ""),
        "stimuli": entry.n_stimuli,
    }
    if entry.recording is not None:
        shown = entry.recording.stimulus
        _, n_repeats = np.unique(shown[shown >= 0], return_counts=True)
        fewest = n_repeats.min()
        most = n_repeats.max()
        row["units"] = str(len(entry.units))
        row["repeats"] = str(most) if fewest == most else f"{fewest} to {most}"
        row["reliability"] = agreement_across_repeats(brain, entry, entry, "tau-b", cache)
    return row


def _notes(brain: BrainMatrices) -> Iterator[str]:
    dataset = brain.dataset
    yield from dataset.understood
    yield from describe_stimuli(dataset.stimuli)
    yield from dataset.notes
    yield from brain.dependence.notes
    yield from brain.notes
    if brain.dependence.movie:
        yield "The stimuli are blocks of a movie, and get the statistics for movies."
    for area in dataset.streams:
        if area not in dataset.areas:
            yield f"{area} is given a stream, but no subject has it."
    if not any(stimulus.source for stimulus in dataset.stimuli):
        yield "There is no stimuli/ folder, so areas can be compared but networks cannot."


def _unreadable(stimuli: Sequence[Stimulus]) -> list[str]:
    """Give a sentence for each stimulus file that lacks any of the frames that trials ask of it."""
    # Of a file's blocks, it is enough to read the one that ends last.
    by_end = sorted(stimuli, key=lambda stimulus: stimulus.stop or 0)
    last_blocks = {stimulus.source: stimulus for stimulus in by_end if stimulus.source}
    faults = []
    with progress_bar("Reading stimuli", len(last_blocks)) as progress:
        for stimulus in last_blocks.values():
            try:
                list(read_frames([stimulus], 1, np.shape))
            except InputError as error:
                faults.append(str(error))
            progress.update()
    return faults
