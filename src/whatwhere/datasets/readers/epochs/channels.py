"""The channels of MNE's epochs as units: which are used, their areas, and their scales."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import AREA_NAMES, ID_NAMES, UNIT_NAMES
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.from_memory import as_table
from whatwhere.datasets.readers.epochs.time_course import Epochs
from whatwhere.datasets.stimuli.ids import loosely

_NAME_COLUMNS = UNIT_NAMES | ID_NAMES | {"ch_name", "ch_names", "sensor"}
_SAMPLES_FOR_SCALE = 32


def good_channels(runs: Sequence[Any], origin: object) -> pd.DataFrame:
    """The `channel` and `type` of each that records the brain, and is good in every run."""
    first = runs[0]
    types = first.get_channel_types()
    data_types = set()
    for kind in set(types) - {"ref_meg"}:
        try:
            data_types |= set(first.get_channel_types([types.index(kind)], only_data_chs=True))
        except ValueError:
            continue
    table = pd.DataFrame({"channel": first.ch_names, "type": types})
    is_good = table["type"].isin(data_types)
    for run in runs:
        is_good &= table["channel"].isin(run.ch_names) & ~table["channel"].isin(run.info["bads"])
    if not is_good.any():
        raise InputError(
            f"{origin} has no good channel of EEG, MEG or another kind of brain data; its types are "
            f"{some(dict.fromkeys(types), 10)}, and {len(first.info['bads'])} channels are bad."
        )
    return table[is_good]


def with_areas(
    channels: pd.DataFrame, n_all: int, areas: Any, origin: str
) -> tuple[pd.DataFrame, str, list[str]]:
    """The table of units, a sentence on its areas, and notes.

    By default each type of channel is an area. The index of `channels` is their position among `n_all`.
    """
    if areas is None:
        units = channels.assign(area=channels["type"])
        return units.reset_index(drop=True), "Each type of channel is an area.", []
    if isinstance(areas, str):
        return channels.assign(area=areas).reset_index(drop=True), "All channels are one area.", []
    if isinstance(areas, Mapping):
        areas = _area_of_channel(areas)
    if isinstance(areas, pd.Series):
        areas = areas.to_frame("area")
    if isinstance(areas, pd.DataFrame) and not pd.api.types.is_integer_dtype(areas.index):
        areas = areas.reset_index(drop="channel" in areas, names="channel")
    table = as_table(areas, "area", AREA_NAMES, "areas")

    rows, joined_by = _rows(channels, n_all, table, origin)
    details = table.drop(columns=list(channels), errors="ignore").reindex(rows)
    units = pd.concat([channels.reset_index(drop=True), details.reset_index(drop=True)], axis=1)
    units["area"] = as_texts(units["area"])
    unlisted = units["channel"][rows < 0]
    notes = [f"channels that {origin} does not list are left out: {some(unlisted)}."]
    return units, f"Channels are joined to {origin} {joined_by}.", notes if len(unlisted) else []


def _area_of_channel(areas: Mapping[Any, Any]) -> pd.Series:
    """From {channel: area}, or from {area: channels}."""
    given = pd.Series(areas)
    if not given.map(pd.api.types.is_list_like).any():
        return given
    channels = given.explode().dropna()
    return pd.Series(channels.index, index=as_texts(channels))


def _spelled(names: Any) -> list[str]:
    """MEG 0111 is MEG0111 in newer files."""
    return [loosely(text.replace(" ", "")) for text in as_texts(names)]


def _rows(
    channels: pd.DataFrame, n_all: int, table: pd.DataFrame, origin: str
) -> tuple[np.ndarray, str]:
    """Each channel's row of the table, or -1; and what told."""
    wanted = _spelled(channels["channel"])
    listed = {name: pd.Index(_spelled(table[name])) for name in table if name != "area"}
    n_found = {name: int(column.isin(wanted).sum()) for name, column in listed.items()}
    named = [name for name in listed if name in _NAME_COLUMNS]
    # Channels may be called 1, 2, 3, which any column of numbers would seem to list.
    candidates = named or [
        name for name in listed if not pd.api.types.is_numeric_dtype(table[name])
    ]
    key = max(candidates, key=n_found.__getitem__, default=None)
    if key is not None and n_found[key]:
        if listed[key].has_duplicates:
            twice = table[key][listed[key].duplicated()]
            raise InputError(f"{origin} lists the channel {some(twice)} twice; keep one row.")
        return listed[key].get_indexer(pd.Index(wanted)), f"by '{key}'"
    if not named and len(table) in (n_all, len(channels)):
        return np.asarray(channels.index if len(table) == n_all else range(len(table))), "in order"
    raise InputError(
        f"{origin} has the columns {some(table, 10)}, and none holds the channels' names "
        f"({some(channels['channel'], 3)}); give them in a column 'channel'."
    )


def equalising_gains(epochs: Epochs, units: pd.DataFrame) -> FloatArray | None:
    """(n_units,) if an area mixes types of channel: factors that make the types vary alike.

    Volts are a hundred million times larger than teslas, so that one type would otherwise be all
    that counts. Only the spread over trials is used, and no trial's stimulus.
    """
    scored = units[units["area"] != ""]
    if scored.groupby("area")["type"].nunique().max() <= 1:
        return None
    times = np.unique(np.linspace(0, len(epochs.times) - 1, _SAMPLES_FOR_SCALE).astype(int))
    variance = np.zeros(len(units))
    for time in times.tolist():
        plane = np.concatenate(
            [values[0].copy() for _, values in epochs.store.read(time, time + 1)]
        )
        variance += np.ma.masked_invalid(plane.astype(float)).var(axis=0).filled(0)
    deviation = pd.Series(np.sqrt(variance / len(times))).where(variance > 0)
    return 1 / deviation.groupby(units["type"]).transform("median").fillna(1.0).to_numpy()
