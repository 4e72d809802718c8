"""What was understood of a data set, and what is wrong with it, without running a model."""

import numpy as np
import pandas as pd

from whatwhere._storage.memory import Budget
from whatwhere._utils.errors import InputError
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.rsa.brain_matrices import BrainMatrices
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.stimuli.collect import Stimulus, describe_stimuli, read_frames


def describe(dataset: Dataset, seed: int, budget: Budget) -> tuple[pd.DataFrame, list[str]]:
    """A row for each subject and area, and notes."""
    brain = BrainMatrices(dataset, "tau-b", seed, budget)
    rows = []
    for site in brain.sites:
        row = {
            "subject": site.subject,
            "area": site.area,
            "stream": dataset.streams.get(site.area, ""),
            "stimuli": site.n_stimuli,
        }
        recording = brain.recording(site)
        if recording and site.units is not None:
            repeats = np.unique(recording.stimulus[recording.stimulus >= 0], return_counts=True)[1]
            span = " to ".join(map(str, sorted({repeats.min(), repeats.max()})))
            row |= {
                "units": str(len(site.units)),
                "repeats": span,
                "reliability": brain.across_repeats(site, site),
            }
        rows.append(row)
    notes = [*dataset.understood, *describe_stimuli(dataset.stimuli), *dataset.notes, *brain.notes]
    if brain.movie:
        notes.append("The stimuli are blocks of a movie, and get the statistics for movies.")
    notes += [
        f"{area} is given a stream, but no subject has it."
        for area in dataset.streams
        if area not in dataset.areas
    ]
    if not any(stimulus.source for stimulus in dataset.stimuli):
        notes.append("There is no stimuli/ folder, so areas can be compared but networks cannot.")
    return pd.DataFrame(rows), notes


def unreadable(dataset: Dataset) -> list[str]:
    """One sentence for each stimulus file that does not give all the frames that trials ask of it."""
    furthest: dict[object, Stimulus] = {
        s.source: s for s in sorted(dataset.stimuli, key=lambda s: s.stop or 0) if s.source
    }
    faults = []
    with progress_bar("Reading stimuli", len(furthest)) as progress:
        for stimulus in furthest.values():
            try:
                list(read_frames([stimulus], 1, np.shape))
            except InputError as error:
                faults.append(str(error))
            progress.update()
    return faults
