"""What an NWB file recorded, before it is cut into trials: sorted spikes, or traces of ROIs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io import tables
from whatwhere._io.labels import label_name
from whatwhere._utils.arrays import FloatArray
from whatwhere.datasets.combined import Gaps
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import RecordedSpan
from whatwhere.datasets.readers.folder.unit_list import FoundUnits
from whatwhere.datasets.readers.nwb.files import column_texts
from whatwhere.datasets.recording import TimeCourse

_AREA_COLUMNS = (
    *("area", "location", "brain_area", "brain_region", "region"),
    *("structure_acronym", "ecephys_structure_acronym"),
)
_UNKNOWN = ("unknown", "unspecified", "not specified", "tbd")


@dataclass(frozen=True)
class Activity:
    """The units of one file, and how to read their activity around any onsets."""

    found: FoundUnits
    units: pd.DataFrame
    """A row for each accepted unit. Its `area` is empty where the file does not tell."""
    columns: list[str]
    """Those that `area_column` could name."""
    around: Callable[[FloatArray], TimeCourse]
    """From (n_trials,) onsets."""
    gaps: list[Gaps]
    span: Callable[[FloatArray], RecordedSpan]
    """The recorded stretch. It is exact where it matters to these (n_trials,) onsets."""


def as_areas(texts: list[str]) -> np.ndarray:
    """NWB requires a location, so files that know none fill in a word."""
    known = ["" if tables.is_missing(text) or text.lower() in _UNKNOWN else text for text in texts]
    return np.array(known, object)


@dataclass(frozen=True)
class AreaColumn:
    """The column of an NWB table that tells each row's area."""

    name: str
    areas: np.ndarray
    """(n_rows,) empty where it is not known."""


def find_area_column(subject: SubjectFolder, table: Any, origin: object) -> AreaColumn | None:
    """The column that the option names, or else the first of the usual names that tells any area."""
    chosen = subject.options.area_column
    spelled = {label_name(name): name for name in table.colnames}
    for wanted in [label_name(chosen)] if chosen else _AREA_COLUMNS:
        if wanted in spelled:
            areas = as_areas(column_texts(table, spelled[wanted], origin))
            if chosen or any(areas):
                return AreaColumn(spelled[wanted], areas)
    return None
