"""Joining the rows or columns of an array to stimuli, trials or units, by their labels."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from whatwhere._io.labels import (
    AREA_NAMES,
    ID_NAMES,
    NUMBERING,
    REPEAT_NAMES,
    STIMULUS_NAMES,
    TRIAL_NAMES,
    UNNAMED,
    Labels,
    are_numbers,
    counts_up,
)
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.ids import StimulusIndex, loosely

__all__ = ["Join", "counts_up", "join", "join_trials", "require_no_unknown_ids", "stimulus_labels"]


def stimulus_labels(
    labels: Labels, index: StimulusIndex, origin: object, *, numbers: bool
) -> tuple[str, IntArray] | None:
    """The name of the labels that are stimulus ids, and each one's stimulus or -1.

    Labels that are numbers count only if `numbers` is set, or if their name says so.
    """
    named = [name for name in labels if name in STIMULUS_NAMES]
    others = [
        name
        for name, texts in labels.items()
        if name not in {NUMBERING, *REPEAT_NAMES}
        and not (are_numbers(texts) and (name in TRIAL_NAMES or not numbers))
    ]
    found = {name: index.find(labels[name], origin) for name in named or others}
    n_found = {name: len(np.unique(rows[rows >= 0])) for name, rows in found.items()}
    if not named and not any(n_found.values()):
        return None
    best, *rivals = (name for name in found if n_found[name] == max(n_found.values()))
    if any(not np.array_equal(found[best], found[name]) for name in rivals):
        raise InputError(
            f"Several labels of {origin} could be the stimuli; keep one, named 'stimulus'."
        )
    return best, found[best]


@dataclass(frozen=True)
class Join:
    rows: IntArray
    """For each entry along the array's axis, its row in the table."""
    key: str
    """The table's column that was joined on."""


def join(
    labels: Labels, table: Labels, id_names: Collection[str], origins: tuple[object, object]
) -> Join | None:
    """Join an axis of an array to the table that describes it.

    Parameters
    ----------
    labels
        Of the array's axis.
    table
        The table's columns. It may have rows that the array lacks.
    id_names
        The names of columns that hold ids for this kind of axis.
    origins
        The array and the table, for messages.

    Returns
    -------
    Join or None
        None if the two have no kind of label in common, so that only their order can pair them.
    """
    shared = [name for name in labels if name in table and name not in (UNNAMED, NUMBERING)]
    if len(shared) > 1:
        # Neither stimulus nor repeat names a trial, but together they do.
        labels = _combined(labels, shared) | labels
        table = _combined(table, shared) | table
    comparisons = [
        _compare(name, texts, key, column, {*ID_NAMES, *id_names})
        for name, texts in labels.items()
        for key, column in table.items()
    ]
    fitting = [each for each in comparisons if each.outcome == "fits"]
    best = max(fitting, key=lambda each: (each.is_unique, each.name == each.key), default=None)

    for each in comparisons:
        # A clash between two names is no fault where ids join, or its labels fit another column.
        excused = best and (best.is_unique or any(other.name == each.name for other in fitting))
        if each.outcome == "clashes" and (each.name == each.key != UNNAMED or not excused):
            raise _unjoined_error(labels[each.name], each.key, table[each.key], origins)
        if each.outcome == "unsure" and not best:
            numbers = table[each.key] if each.name == NUMBERING else labels[each.name]
            raise InputError(
                f"Of {origins[0]} and {origins[1]}, one is numbered out of order ({some(numbers)}) "
                "and the other has no ids of that name, so either the numbers or the order could "
                "pair them. Give both the same ids under one name; or put both in one order and "
                "remove the numbers (in pandas, with .to_numpy() or index=False)."
            )
    if best is None:
        return None
    for each in fitting:
        ids = np.array([loosely(text) for text in table[each.key]])
        is_rival = each.name == each.key or best.name != best.key
        if is_rival and (ids[each.rows] != ids[best.rows]).any():
            raise InputError(
                f"The labels of {origins[0]} fit both '{best.key}' and '{each.key}' of "
                f"{origins[1]}, in different orders; remove the one that is not meant."
            )
    assert best.rows is not None
    return Join(best.rows, best.key)


def _combined(labels: Labels, names: list[str]) -> Labels:
    rows = zip(*(labels[name] for name in names), strict=True)
    return {" and ".join(names): [" ".join(map(loosely, row)) for row in rows]}


@dataclass(frozen=True)
class _Comparison:
    """Of the array's labels `name` with the table's column `key`."""

    name: str
    key: str
    outcome: Literal["fits", "clashes", "unsure", "unrelated"]
    rows: IntArray | None = None
    is_unique: bool = False


def _compare(
    name: str, texts: list[str], key: str, column: list[str], id_names: set[str]
) -> _Comparison:
    wanted = [loosely(text) for text in texts]
    listed = [loosely(text) for text in column]
    numeric = are_numbers(texts)
    is_unique = len(set(listed)) == len(listed)
    same_name = name == key != UNNAMED
    both_ids = {name, key} <= {UNNAMED, NUMBERING, *id_names}
    rows = _pair(wanted, listed)
    if rows is None and not numeric and key in id_names - STIMULUS_NAMES:
        rows = _pair(_without_prefix(wanted), listed)

    if NUMBERING in (name, key):
        shuffled = rows is not None and len(rows) == len(listed) and wanted != listed
        unsure = shuffled and both_ids and STIMULUS_NAMES.isdisjoint((name, key))
        return _Comparison(name, key, "unsure" if unsure else "unrelated")
    if rows is None:
        mostly_listed = is_unique and 2 * len(set(wanted) & set(listed)) > len(wanted)
        comparable = both_ids or mostly_listed or not numeric
        clashes = same_name or (comparable and _meant_to_join(name, wanted, key, listed, id_names))
        return _Comparison(name, key, "clashes" if clashes else "unrelated")
    if numeric and not same_name and wanted != listed:
        # Numbers such as 3, 1, 2 fit a column of ranks, or of stimuli, by chance; 507, 12, 88 do not.
        if not is_unique and key not in STIMULUS_NAMES:
            return _Comparison(name, key, "unrelated")
        is_count = counts_up(sorted(wanted, key=float))
        if key in STIMULUS_NAMES or (is_count and not both_ids):
            return _Comparison(name, key, "unsure")
    return _Comparison(name, key, "fits", rows, is_unique)


def _pair(wanted: list[str], listed: list[str]) -> IntArray | None:
    """The row of `listed` for each of `wanted`. A label that recurs takes its rows in turn."""
    rows: dict[str, deque[int]] = defaultdict(deque)
    for row, text in enumerate(listed):
        rows[text].append(row)
    try:
        return np.array([rows[text].popleft() for text in wanted], np.int64)
    except IndexError:
        return None


def _without_prefix(texts: list[str]) -> list[str]:
    """unit_3 as 3, if all the labels are one word and a number."""
    prefixes = {text.rstrip("0123456789") for text in texts}
    if len(prefixes) != 1:
        return texts
    prefix = prefixes.pop()
    return [loosely(text.removeprefix(prefix)) for text in texts]


def _meant_to_join(
    name: str, wanted: list[str], key: str, listed: list[str], id_names: Collection[str]
) -> bool:
    """Whether two sets of labels that do not fit are of one kind, so that it is a fault."""
    if key in AREA_NAMES:
        return set(wanted) <= set(listed)
    if key in STIMULUS_NAMES:
        return False
    if name not in AREA_NAMES and set(wanted) & set(listed):
        return True
    if key == UNNAMED and are_numbers(listed) and listed == sorted(listed, key=float):
        return False  # What is left of a default index after some rows were dropped.
    is_id = {UNNAMED, *ID_NAMES, *id_names} - STIMULUS_NAMES
    return name in is_id and key in is_id and len(set(listed)) == len(listed)


def _unjoined_error(
    texts: list[str], key: str, column: list[str], origins: tuple[object, object]
) -> InputError:
    listed = {loosely(text) for text in column}
    odd = [text for text in dict.fromkeys(texts) if loosely(text) not in listed]
    where = f"'{key}' of {origins[1]}" if key else f"the index of {origins[1]}"
    cause = f"lacks {some(odd)}" if odd else "does not list each label as often"
    return InputError(
        f"The labels of {origins[0]} cannot be joined to {where}, which {cause} and holds "
        f"{some(column, 3)}. Give both the same ids, or remove one's ids to pair them in order."
    )


def join_trials(
    labels: Labels,
    table: Labels,
    shown: IntArray,
    index: StimulusIndex,
    origins: tuple[object, object],
) -> Join | None:
    """`join` for trials, where `shown` is each row's stimulus: ids match as they do for files."""
    found = stimulus_labels(labels, index, origins[0], numbers=False)
    if found:
        name, positions = found
        spelled = [
            index.stimuli[position].label if position >= 0 else text
            for text, position in zip(labels[name], positions.tolist(), strict=True)
        ]
        labels = {key: texts for key, texts in labels.items() if key != name}
        labels["stimulus"] = spelled
    table = {**table, "stimulus": [index.stimuli[position].label for position in shown.tolist()]}
    return join(labels, table, TRIAL_NAMES | STIMULUS_NAMES, origins)


def require_no_unknown_ids(vectors: Labels, table: Labels, noun: str, origin: object) -> None:
    """Refuse a vector of unknown meaning that could be ids in another order than the table's.

    Parameters
    ----------
    vectors
        Whole numbers stored beside an array, one for each entry of an axis that no labels join.
    table
        The columns of the table that the axis would be paired with, in order.
    noun
        What an entry is: "trial", "unit" ...
    origin
        The array's file.
    """
    for name, texts in vectors.items():
        if _could_reorder(texts, table):
            meaning = "unit" if noun == "unit" else "stimulus"
            raise InputError(
                f"{origin} holds '{name}' ({some(texts)}), a number for each {noun}. If these are "
                f"ids, they give another order than is otherwise taken. Say which: --vector "
                f"{name}={meaning} or --vector {name}=other (in Python, vector='{name}={meaning}')."
            )


def _could_reorder(texts: list[str], table: Labels) -> bool:
    columns = {name: list(map(loosely, column)) for name, column in table.items()}
    stimuli = columns.get("stimulus")
    ids = list(map(loosely, texts))
    if ids == stimuli:
        return False
    if stimuli and sorted(ids) == sorted(stimuli):
        return True
    if ids in columns.values():
        return False
    if len(set(ids)) == len(ids):
        numbers = [int(text) for text in texts]
        is_shuffled_count = max(numbers) - min(numbers) < len(ids) and numbers != sorted(numbers)
        return is_shuffled_count or any(set(ids) == set(column) for column in columns.values())
    if not stimuli:
        return False
    # The stimuli under other numbers recur as often as they do, and agree only if they pair one to one.
    recurs_alike = sorted(Counter(ids).values()) == sorted(Counter(stimuli).values())
    return recurs_alike and len(set(zip(ids, stimuli, strict=True))) > len(set(ids))
