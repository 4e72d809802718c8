"""Joining an optional units.csv to the numbered units that a spike sorter or suite2p found."""

import contextlib
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from whatwhere._io.labels import UNNAMED, counts_up
from whatwhere._io.tables import Table
from whatwhere._utils.arrays import BoolArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.stimuli.ids import loosely

ONE_AREA = "all"
"""The area of units whose areas nothing tells apart."""
_ID_ENDINGS = ("_id", "", "id", "_index", "_number")


@dataclass(frozen=True)
class FoundUnits:
    """Every unit that a program found, in the order of its files."""

    noun: str
    """What the program calls one: "cluster", "roi"."""
    ids: IntArray
    """(n_found,) the program's numbers, which start again in each part."""
    is_accepted: BoolArray
    part_noun: str
    """ "plane" or "probe"."""
    parts: list[str]
    """(n_found,)"""


def accepted_units(subject: SubjectFolder, found: FoundUnits) -> pd.DataFrame:
    """A row for each accepted unit, with its id, its `area`, and what else units.csv says of it."""
    accepted = pd.DataFrame({found.noun: found.ids, found.part_noun: found.parts})[
        found.is_accepted
    ]
    accepted = accepted.reset_index(drop=True)
    if not layout.has_table(subject.path, "units") and not subject.options.area_column:
        subject.understood.append(
            f"There is no units.csv, so all units are in the area '{ONE_AREA}'."
        )
        return accepted.assign(area=ONE_AREA)
    rows, joined = _rows(subject.units, found)
    rows = rows[found.is_accepted]
    name = subject.units.path.name
    subject.understood.append(f"Areas come from {name}, joined {joined}.")
    if (rows < 0).any():
        subject.notes.append(
            f"{subject.name}: {np.sum(rows < 0):,} of {len(rows):,} units are not in {name} and are "
            "left out."
        )
    table = subject.unit_table().reindex(rows).reset_index(drop=True)
    areas = table["area"].fillna("")
    if not any(areas):
        raise InputError(
            f"{subject.units.path} gives none of the {len(areas):,} accepted {found.noun}s an area; "
            f"they are numbered {some(accepted[found.noun])}."
        )
    return table.assign(**accepted, area=areas)


def _rows(table: Table, found: FoundUnits) -> tuple[IntArray, str]:
    """(n_found,) each unit's row in the table or -1, and how they were joined."""
    has_parts = found.part_noun in table
    words = dict.fromkeys([found.noun, "unit", "cell", "neuron"])
    names = [*(word + ending for word in words for ending in _ID_ENDINGS), "id"]
    column = next((name for name in names if name in table), None)
    if column is None and UNNAMED in table.columns():
        column = UNNAMED
    if column is not None:
        return _rows_by_id(table, found, column)
    if has_parts:
        listed = _listed_parts(table, found)
        if len(set(listed)) == len(listed):
            rows = pd.Index(listed).get_indexer(pd.Index(found.parts))
            return rows, f"by its column '{found.part_noun}'"
    elif len(table) == 1:
        return np.zeros(len(found.ids), np.int64), "as one area for all"
    return _rows_in_order(table, found)


def _rows_in_order(table: Table, found: FoundUnits) -> tuple[IntArray, str]:
    n_accepted = int(found.is_accepted.sum())
    if len(table) == len(found.ids):
        rows = np.arange(len(table))
        joined = f"in order, with a row for every {found.noun}"
    elif len(table) == n_accepted:
        rows = np.where(found.is_accepted, np.cumsum(found.is_accepted) - 1, -1)
        joined = f"in order, with a row for each accepted {found.noun}"
    else:
        raise InputError(
            f"{table.path} has {len(table):,} rows, but there are {len(found.ids):,} {found.noun}s, "
            f"of which {n_accepted:,} are accepted. Give each row its number in a column "
            f"'{found.noun}_id'."
        )
    if found.part_noun in table:
        expected = np.array(found.parts)[rows >= 0]
        is_in_order = np.array(_listed_parts(table, found)) == expected
        table.require(
            f"the {found.part_noun}", is_in_order, "is not that of the unit in this place"
        )
    return rows, joined


def _listed_parts(table: Table, found: FoundUnits) -> list[str]:
    """Each row's part, as `found` spells it. The plane "plane1" may be written as 1."""
    spelled = {_plainly(part, found.part_noun): part for part in found.parts}
    texts = [_plainly(text, found.part_noun) for text in table.text(found.part_noun)]
    is_known = [text in spelled for text in texts]
    table.require(f"the {found.part_noun}", is_known, f"is none of {some(spelled.values())}")
    return [spelled[text] for text in texts]


def _plainly(text: str, prefix: str) -> str:
    """plane1, 1.0 and 1.0e+00 are all 1."""
    text = text.lower().removeprefix(prefix)
    with contextlib.suppress(ValueError):
        text = str(float(text.replace(",", ".")))
    return loosely(text)


def _rows_by_id(table: Table, found: FoundUnits, column: str) -> tuple[IntArray, str]:
    # A word may stand before the number, as in roi_12.
    numbers = [re.fullmatch(r"[^\d-]*(\d+)", _plainly(text, "")) for text in table.text(column)]
    table.require(f"'{column}'", numbers, f"must be the number of a {found.noun}")
    ids = [int(number[1]) for number in numbers if number]
    if found.part_noun in table:
        listed = pd.MultiIndex.from_arrays([_listed_parts(table, found), ids])
        known = pd.MultiIndex.from_arrays([found.parts, found.ids])
    else:
        listed = pd.Index(ids)
        known = pd.Index(found.ids)
    rows = None
    if known.is_unique:
        table.require(f"the {found.noun}", ~listed.duplicated(), "is listed twice")
        rows = listed.get_indexer(known)
        if _is_consistent(rows, len(listed), found.is_accepted):
            return rows, f"by its column '{column}'"

    # Numbers that only count the rows are no ids, unless their column says that they are.
    is_count = counts_up([str(number) for number in ids]) and (
        rows is None or not column.startswith(found.noun)
    )
    if is_count and len(table) in (len(found.ids), found.is_accepted.sum()):
        return _rows_in_order(table, found)
    if rows is None:
        raise InputError(
            f"{table.path} needs a column '{found.part_noun}', as the numbers of the {found.noun}s "
            f"start again in each of {some(dict.fromkeys(found.parts))}."
        )
    absent = some(np.array(ids)[~listed.isin(known)])
    unlisted = some(found.ids[(rows < 0) & found.is_accepted])
    faults = []
    if absent:
        faults.append(f"lists {absent}, which do not exist")
    if unlisted:
        faults.append(f"lacks the accepted {unlisted}")
    raise InputError(
        f"The column '{column}' of {table.path} does not fit the {found.noun}s: it "
        f"{', and '.join(faults)}. They keep their numbers from 0, as of the latest curation; "
        "an empty area leaves one out."
    )


def _is_consistent(rows: IntArray, n_listed: int, is_accepted: BoolArray) -> bool:
    """Ids that count from 1, or are of an earlier curation, list some too many and others too few."""
    is_listed = rows >= 0
    lists_absent = is_listed.sum() < n_listed
    lists_rejected = (is_listed & ~is_accepted).any()
    lacks_accepted = (~is_listed & is_accepted).any()
    return not ((lists_absent and not is_listed.all()) or (lists_rejected and lacks_accepted))
