"""The labels along an array's axis, and the names by which their meaning is known."""

import re
from collections.abc import Iterable, Sequence

type Labels = dict[str, list[str]]
"""What is written along one axis, by name: a table's columns, or the levels of an index."""

UNNAMED = ""
NUMBERING = "#"
"""The name of labels that only count the rows, as pandas and R write by default."""


def _names(words: str) -> frozenset[str]:
    endings = ("", "s", "_id", "_ids", "id", "ids", "_name", "_names", "_number", "_index")
    return frozenset(word + ending for word in words.split() for ending in endings)


STIMULUS_NAMES = _names("stimulus stimuli stim image")
TRIAL_NAMES = _names("trial presentation")
REPEAT_NAMES = _names("repeat repetition rep run session")
UNIT_NAMES = _names("unit neuron neuroid cell cluster channel electrode site voxel vertex roi")
AREA_NAMES = _names("area region")
TIMING_NAMES = frozenset(
    {"onset", "onsets", "onset_time", "duration", "start_time", "stop_time", "time", "timestamp"}
    | {"day", "block", "start_frame", "stop_frame"}
)
ID_NAMES = frozenset({"id", "ids", "name", "names", "label", "labels", "index"})


def label_name(text: object) -> str:
    """A column's or dimension's name, whatever its letter case and spaces."""
    name = re.sub(r"[\s_-]+", "_", str(text).strip().lower())
    return UNNAMED if text is None or name.startswith("unnamed:") else name


def counts_up(texts: Sequence[str], starts: Iterable[int] = (0, 1)) -> bool:
    """Whether these are exactly 0, 1, 2 ... or 1, 2, 3 ..."""
    return any(all(text == str(n) for n, text in enumerate(texts, start)) for start in starts)


def line_labels(name: str, texts: list[str]) -> Labels:
    """A table's column as labels, with row numbers marked as such."""
    return {NUMBERING if name in (UNNAMED, "index") and counts_up(texts) else name: texts}


def are_numbers(texts: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(\.\d*)?", text) for text in texts)
