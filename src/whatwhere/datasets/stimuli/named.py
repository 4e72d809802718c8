"""Stimuli for `Dataset.from_arrays`: their ids, their depth maps, and blocks of movies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import (
    as_numbers,
    as_texts,
    first_axis_labels,
    is_xarray,
    stimulus_dimension,
)
from whatwhere._io.labels import STIMULUS_NAMES, Labels
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import File, InMemory, Stimulus, as_stimuli
from whatwhere.datasets.stimuli.ids import StimulusIndex, name_files


def named_stimuli(given: Any) -> list[Stimulus]:
    """Stimuli with their ids: a dict's keys, an index, or else their paths or positions."""
    ids: list[str] | None
    if isinstance(given, Mapping):
        ids = as_texts(given)
        given = list(given.values())
    else:
        if is_xarray(given):
            given = given.transpose(stimulus_dimension(given) or given.dims[0], ...)
        ids = _ids(first_axis_labels(given))
        given = given.values if is_xarray(given) else given
    stimuli = as_stimuli(given)
    if ids is None:
        paths = [item.source.path for item in stimuli if isinstance(item.source, File)]
        ready = isinstance(given, Sequence) and isinstance(given[0], Stimulus)
        if ready or len(paths) < len(stimuli):
            return stimuli
        ids = name_files(paths)
    # A file that is listed again is the same stimulus, whatever it is called there.
    first: dict[object, Stimulus] = {}
    named = []
    for stimulus, name in zip(stimuli, ids, strict=True):
        key = replace(stimulus, name="")
        if isinstance(stimulus.source, File):
            key = replace(key, source=File(stimulus.source.path.absolute()))
        named.append(first.setdefault(key, replace(stimulus, name=name)))
    labels = pd.Index([stimulus.label for stimulus in first.values()])
    if labels.has_duplicates:
        twice = some(labels[labels.duplicated()])
        raise InputError(f"Different stimuli share the id {twice}; give each a different one.")
    return named


def _ids(labels: Labels) -> list[str] | None:
    for name, texts in labels.items():
        if name in STIMULUS_NAMES:
            return texts
    return ["/".join(parts) for parts in zip(*labels.values(), strict=True)] or None


def with_depth(stimuli: list[Stimulus], depth: Any) -> list[Stimulus]:
    """Give each stimulus its (H, W) map: by id if the maps have ids, else in order."""
    ids: list[str] | None
    if isinstance(depth, Mapping):
        ids = as_texts(depth)
        maps = list(depth.values())
    else:
        ids = _ids(first_axis_labels(depth))
        maps = list(depth)
    if ids is not None:
        distinct = list(dict.fromkeys(stimuli))
        positions = StimulusIndex(distinct).find(ids, "the depth maps").tolist()
        by_stimulus = {distinct[p]: one for p, one in zip(positions, maps, strict=True) if p >= 0}
        maps = [by_stimulus[stimulus] for stimulus in stimuli if stimulus in by_stimulus]
    if len(maps) != len(stimuli) or np.ndim(maps[0]) != 2:
        raise InputError(f"The depth must be one (H, W) map for each of {len(stimuli):,} stimuli.")
    deep: dict[Stimulus, Stimulus] = {}
    for stimulus, one in zip(stimuli, maps, strict=True):
        values = np.nan_to_num(as_numbers(one, "The depth").astype(np.float32), posinf=0)
        deep.setdefault(stimulus, replace(stimulus, depth=InMemory(values[None])))
    return [deep[stimulus] for stimulus in stimuli]


def cut_into_blocks(movies: list[Stimulus], block_frames: int) -> list[Stimulus]:
    """The consecutive blocks of each movie. Frames left over at the end are dropped."""
    blocks = []
    for movie in movies:
        n_frames = sum(1 for _ in movie.source.frames()) if movie.source else 0
        for start in range(0, n_frames - block_frames + 1, block_frames):
            blocks.append(replace(movie, start=start, stop=start + block_frames))
    return blocks
