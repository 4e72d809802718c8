"""What a stack's axes are: told by the file, by subjects.csv and times.csv, or by the option `stack`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from whatwhere._io.labels import AREA_NAMES, Labels
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere.datasets.readers.folder.matrix_stacks import MatrixStack
from whatwhere.datasets.traces import SLOWEST_RESPONSE_SECONDS

MEANINGS = ("subject", "time", "area", "session")
MEANING_OF_NAME = {
    name + ending: meaning
    for meaning, names in {
        "subject": "subject subj sub participant animal mouse monkey",
        "time": "time timepoint time_point",
        "area": "roi " + " ".join(AREA_NAMES),
        "session": "session sess run",
    }.items()
    for name in names.split()
    for ending in ("", "s", "_id", "_ids", "id", "ids", "_name", "_names")
}
"""From the name of a vector or a column to what it lists."""
_TABLE_OF = {"subject": "subjects.csv", "time": "times.csv"}


def parse_stack(words: Sequence[str] | None) -> list[str]:
    """The option `stack`, such as ["subjects,time"], as one of `MEANINGS` for each axis."""
    names = [name.strip().lower() for word in words or () for name in str(word).split(",")]
    meanings = [MEANING_OF_NAME.get(name, name) for name in names]
    for meaning in meanings:
        require_known("axis of a stack", meaning, MEANINGS)
    return meanings


def label_matrices(stack: MatrixStack, tables: Labels, stated: Sequence[str]) -> pd.DataFrame:
    """A row for each matrix, with a column for each of `MEANINGS` that the stack has.

    `tables` is what the tables beside the file list, and `stated` the parsed option.
    """
    lengths = stack.lengths
    listed = _merged(stack, tables)
    axes = _place_vectors(listed, lengths, {})
    open_axes = [axis for axis, labels in enumerate(axes) if not _is_settled(labels)]
    # One option serves all the files, of which some may not need it.
    if len(stated) == len(lengths):
        open_axes = list(range(len(lengths)))
    if open_axes and len(stated) != len(open_axes):
        raise _unknown_axis_error(stack, tables, axes)
    meaning_of = dict(zip(open_axes, stated, strict=False))

    axes = _place_vectors(listed, lengths, meaning_of)
    for axis, meaning in meaning_of.items():
        axes[axis] = _as_stated(stack, tables, axes[axis], lengths[axis], meaning)
    used = [meaning for labels in axes for meaning in labels if meaning != "session"]
    if len(set(used)) < len(used) or not all(map(_is_settled, axes)):
        raise _unknown_axis_error(stack, tables, axes)

    frame = pd.DataFrame(index=range(len(stack)))
    for labels, positions in zip(axes, np.indices(lengths), strict=True):
        for meaning, texts in labels.items():
            frame[meaning] = np.array(texts, object)[positions.ravel()]
    if "time" in frame:
        frame["time"] = _seconds(stack, frame["time"].tolist())
    return frame


def _merged(stack: MatrixStack, tables: Labels) -> Labels:
    """The file's labels stay with their matrices. Only its times may be given again, in seconds."""
    inside = {name: texts for name, texts in stack.vectors.items() if name in MEANINGS}
    if "time" not in inside or len(inside["time"]) != len(tables.get("time", ())):
        return tables | inside
    times = _numbers(stack, inside["time"])
    seconds = _numbers(stack, tables["time"])
    if not any(np.allclose(times / unit, seconds, atol=5e-4) for unit in (1, 1000)):
        raise InputError(
            f"{stack.path} has the times {some(inside['time'], 3)}, but times.csv has "
            f"{some(tables['time'], 3)}; remove the ones that are wrong."
        )
    return tables | inside | {"time": tables["time"]}


def _place_vectors(listed: Labels, lengths: list[int], stated: dict[int, str]) -> list[Labels]:
    """A vector goes with the axis that is stated for it, or else with the only one of its length."""
    axes: list[Labels] = [{} for _ in lengths]
    for meaning, texts in listed.items():
        allowed = [axis for axis in stated if stated[axis] == meaning] or range(len(lengths))
        fitting = [axis for axis in allowed if lengths[axis] == len(texts)]
        if len(fitting) == 1:
            axes[fitting[0]][meaning] = texts
    return axes


def _distinct(labels: Labels) -> list[str]:
    """The meanings whose labels never recur."""
    return [meaning for meaning, texts in labels.items() if len(set(texts)) == len(texts)]


def _is_settled(labels: Labels) -> bool:
    """Whether the labels tell all the matrices along an axis apart, and in one way only."""
    rows = list(zip(*labels.values(), strict=True))
    distinct = _distinct(labels)
    is_twofold = "time" in distinct and len(distinct) > 1
    return bool(rows) and len(set(rows)) == len(rows) and not is_twofold


def _as_stated(
    stack: MatrixStack, tables: Labels, labels: Labels, length: int, meaning: str
) -> Labels:
    """The labels of an axis that the option says is of `meaning`."""
    if meaning not in labels and _is_settled(labels) and "session" not in labels:
        raise InputError(
            f"--stack says {meaning} for the axis of {length:,} in {stack.path}, but the file or a "
            f"table beside it lists {' and '.join(labels)} along it. Correct one of them."
        )
    labels = {
        name: labels[name] for name in labels if name == meaning or name not in _distinct(labels)
    }
    if meaning in labels:
        return labels
    if meaning in _TABLE_OF and meaning in tables:
        raise InputError(
            f"{_TABLE_OF[meaning]} has {len(tables[meaning]):,} rows, but {stack.path} has "
            f"{length:,} {meaning}s. Each needs one row, in the stack's order."
        )
    if meaning == "time":
        raise InputError(
            f"{stack.path} has {length:,} times but does not say which. List them, in seconds after "
            "onset, in a column 'time' of times.csv; or call the axis session, to average over it."
        )
    names = stack.vectors.get("name", [])
    if len(set(names)) == len(names) == length and stack.lengths.count(length) == 1:
        return labels | {meaning: names}
    prefix = "sub" if meaning == "subject" else meaning
    return labels | {meaning: [f"{prefix}-{number + 1:02}" for number in range(length)]}


def _unknown_axis_error(stack: MatrixStack, tables: Labels, axes: list[Labels]) -> InputError:
    names = stack.vectors.get("name")
    held = f"{stack.form}, named {some(names, 8)}" if names else stack.form
    unknown = [n for n, labels in zip(stack.lengths, axes, strict=True) if not _is_settled(labels)]
    counts = " and ".join(f"the {length:,}" for length in unknown or stack.lengths)
    example = ",".join([*("subject", "time")[: len(axes)], *["session"] * (len(axes) - 2)])
    rows = [
        f" {name} has {len(tables[key]):,} rows."
        for key, name in _TABLE_OF.items()
        if key in tables
    ]
    hints = [f" --variable '{names[0]}' takes that one alone."] if names else []
    return InputError(
        f"{stack.path} holds {held}, and does not say what {counts} are. List them in a column "
        "'subject' of subjects.csv or 'time' of times.csv; or name each axis in order, as in "
        f"--stack {example} (in Python, stack='{example}'), from subject, time, area and session, "
        f"which is averaged.{''.join(hints + rows)}"
    )


def _numbers(stack: MatrixStack, texts: list[str]) -> np.ndarray:
    try:
        return np.array(texts, float)
    except ValueError:
        raise InputError(
            f"The times of {stack.path} must be numbers of seconds, not {some(texts, 3)}."
        ) from None


def _seconds(stack: MatrixStack, texts: list[str]) -> np.ndarray:
    times = _numbers(stack, texts)
    if not (np.abs(times) <= SLOWEST_RESPONSE_SECONDS).all():
        raise InputError(
            f"The times of {stack.path} run from {times.min():g} to {times.max():g}. Give them in "
            "seconds after onset, not milliseconds, in a column 'time' of times.csv."
        )
    return times
