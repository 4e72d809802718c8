"""The stimuli and areas that the subjects of a data set share."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from whatwhere._io.tables import Table
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.ids import StimulusFiles, loosely


class Catalogue:
    """What the subjects share: stimuli are numbered, and areas spelled, as they first come."""

    def __init__(self, stimulus_folder: Path | None, blank: Sequence[str] = ()) -> None:
        self.stimulus_folder = stimulus_folder
        self.files = StimulusFiles(stimulus_folder)
        self.stimuli: dict[Stimulus, int] = {}
        self.embedded: dict[object, Stimulus] = {}
        """The stimuli found inside recordings so far, by a key that stands for their pixels."""
        self._blank = {"", *map(loosely, blank)}
        self._spellings: dict[str, str] = {}

    def area(self, name: str) -> str:
        """The data set's spelling of an area."""
        key = unicodedata.normalize("NFKC", name).casefold()
        return self._spellings.setdefault(key, unicodedata.normalize("NFC", name))

    def number(self, stimuli: Sequence[Stimulus | None]) -> IntArray:
        """The stimuli's indices in the data set; -1 for None."""
        indices = [
            -1 if stimulus is None else self.stimuli.setdefault(stimulus, len(self.stimuli))
            for stimulus in stimuli
        ]
        return np.array(indices, np.int64)

    def is_blank(self, text: str) -> bool:
        """Whether an id stands for no stimulus."""
        return loosely(text) in self._blank

    def match(self, ids: Sequence[str], origin: object) -> list[Stimulus]:
        """Each id's file. A blank id needs none."""
        by_id = {text: Stimulus(text, None) for text in dict.fromkeys(ids)}
        named = [text for text in by_id if not self.is_blank(text)]
        try:
            by_id |= zip(named, self.files.match(named, origin), strict=True)
        except InputError as error:
            n_missing = np.sum(self.files.index.find(named, origin) < 0)
            if not 0 < n_missing < len(named):
                raise
            raise InputError(
                f"{error} If an id stands for no stimulus, name it with --blank (in Python, blank=)."
            ) from None
        return [by_id[text] for text in ids]

    def listed_stimuli(self, table: Table) -> list[Stimulus]:
        """The stimulus of each row: a file, or a range of its frames."""
        stimuli = self.match(table.text("stimulus"), table.path)
        if "start_frame" not in table and "stop_frame" not in table:
            return stimuli
        starts = table.integers("start_frame")
        stops = table.integers("stop_frame")
        is_range = (starts >= 0) & (starts < stops)
        table.require("start_frame", is_range, "must be 0 or more, and below stop_frame")
        return [
            replace(stimulus, start=int(start), stop=int(stop))
            for stimulus, start, stop in zip(stimuli, starts, stops, strict=True)
        ]

    def describe_unused(self) -> list[str]:
        used = {stimulus.name for stimulus in self.stimuli}
        unused = [file.name for file in self.files.index.stimuli if file.name not in used]
        return [f"No subject saw these files of stimuli/: {some(unused)}."] if unused else []
