"""Areas from atlases and masks, carried onto the grid of a subject's maps."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io import tables
from whatwhere._io.labelled_arrays import as_texts
from whatwhere._io.labels import label_name
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.imaging.files import MapFile, Places, stem
from whatwhere.datasets.readers.imaging.grids import UNKNOWN_CODE, Grid, Surface, Volume

_INDEX_COLUMNS = ("index", "id", "label", "value", "key")
_NAME_COLUMNS = ("name", "area", "region", "roi", "label")
_BACKGROUND = re.compile(
    r"\?*|0|background|outside|unknown|unlabell?ed|unassigned|none|n/?a|clear.label|.*medial.?wall",
    re.IGNORECASE,
)
_LISTED_NAME = re.compile(r"(?P<index>\d+)[\s,;]+(?P<name>[^,;]*?[^\W\d][^,;]*?)((\s+\d+){4})?")
"""The four numbers that may end the line are a colour."""
_ROUNDING = 0.01
"""Labels that were stored with a scale come back a little off."""
_SCANNER_CODE = 1
_TEMPLATE_CODES = (3, 4, 5)


@dataclass
class Areas:
    """Gathers each area's places on a grid. Areas may overlap."""

    grid: Grid
    places: dict[str, IntArray] = field(default_factory=dict)
    understood: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unnamed_atlases: list[str] = field(default_factory=list)
    """A sentence on each that gave no area. One hemisphere may well have none."""

    def add_atlas(self, atlas: MapFile, names: Mapping[int, str] | None, named_by: str) -> None:
        """Labels take their `names`; or else those of the file's table; or else their numbers."""
        stored = _only_map(atlas)
        labels = stored.round()
        if np.abs(stored - labels).max() > _ROUNDING:
            raise InputError(
                f"{atlas.name} holds fractions, but an atlas needs a whole number for each area. "
                "Threshold a probabilistic atlas, and resample labels by nearest neighbour."
            )
        present = np.sort(pd.unique(labels)).astype(np.int64).tolist()
        if names is None:
            names, named_by = _names_of_file(atlas, present)
            is_nameless = not (atlas.location or atlas.labels or atlas.structure)
            if is_nameless and self.places.keys() & names.values():
                raise InputError(
                    "Several images give the areas, and nothing tells them apart. Give masks as a "
                    "dict, as in {'V1': first, 'MT': second}, or name the labels with names=."
                )
        elif 0 in names and not _BACKGROUND.fullmatch(names[0]) and 0 not in atlas.labels:
            raise InputError(
                f"{named_by} calls label 0 '{names[0]}', but 0 marks what lies outside every area "
                f"of {atlas.name}. Each index must be the value that the area has in the image."
            )
        named = {
            label: names[label]
            for label in names
            if label in present and not _BACKGROUND.fullmatch(names[label])
        }
        if not named:
            self.unnamed_atlases.append(
                f"{atlas.name} holds the labels {some(present, 10)}, and {named_by} names none of "
                f"them as an area: it has {some(names, 10) or 'none'}."
            )
            return
        # Numbered from 1, so that 0 can stand for "outside" whatever it meant in the file.
        number_of = {label: number for number, label in enumerate(named, 1)}
        numbers = np.array([number_of.get(label, 0) for label in present], np.int32)
        carried, how = self._carry(numbers[np.searchsorted(present, labels)], atlas)
        inside = np.flatnonzero(carried)
        members = pd.Series(inside).groupby(carried[inside]).indices
        for number, name in enumerate(named.values(), 1):
            self._add(name, inside[members.get(number, [])])

        self.understood.append(f"Areas come from {atlas.name}{how}, and names from {named_by}.")
        unnamed = [label for label in present if label > 0 and label not in names]
        if unnamed:
            self.understood.append(f"The labels {some(unnamed)} have no name and are left out.")

    def add_mask(self, name: str, mask: MapFile) -> None:
        values = _only_map(mask)
        levels = np.unique(values[values != 0])
        if len(levels) > 1 and np.abs(levels - levels.round()).max() > _ROUNDING:
            raise InputError(
                f"{mask.name} holds values from {levels[0]:.3g} to {levels[-1]:.3g}, but a mask is "
                "1 inside and 0 outside; threshold it."
            )
        carried, how = self._carry((values > 0).astype(np.int32), mask)
        self._add(name, np.flatnonzero(carried))
        self.understood.append(f"The area {name} comes from {mask.name}{how}.")

    def _add(self, name: str, places: IntArray) -> None:
        self.places[name] = np.union1d(self.places.get(name, places), places)

    def _carry(self, labels: IntArray, file: MapFile) -> tuple[IntArray, str]:
        """A file's flat labels as flat labels of the grid, and how, to follow the file's name."""
        source = file.grid
        carried = np.zeros(self.grid.size, np.int32)
        pairs = _paired_surfaces(file, self.grid)
        for surface, target in pairs:
            whole_mesh = np.zeros(surface.n_vertices, np.int32)
            whole_mesh[surface.vertices] = labels[surface.places]
            carried[target.places] = whole_mesh[target.vertices]
        if not (source.volume and self.grid.volume):
            if not pairs:
                raise InputError(
                    f"{file.name} has {source.describe()}, but the maps have "
                    f"{self.grid.describe()}; give the areas in the maps' format."
                )
            return carried, ""

        volume = labels
        if source.volume.places is not None:
            volume = np.zeros(np.prod(source.volume.shape), np.int32)
            volume[source.volume.voxels] = labels[source.volume.places]
        how = ""
        if not source.volume.coincides(self.grid.volume):
            labelled = np.count_nonzero(volume) * source.volume.cubic_mm
            volume = self._resample(volume, file, source.volume, self.grid.volume)
            share = np.count_nonzero(volume) * self.grid.volume.cubic_mm / (labelled or 1)
            how = (
                f" ({source.describe()}, resampled by the affines to the nearest voxel; about "
                f"{min(share, 1):.0%} of it lies within the maps)"
            )
        if self.grid.volume.places is None:
            return volume, how
        carried[self.grid.volume.places] = volume[self.grid.volume.voxels]
        return carried, how

    def _resample(
        self, labels: IntArray, file: MapFile, source: Volume, target: Volume
    ) -> IntArray:
        import nibabel
        from nilearn.image.resampling import BoundingBoxError, resample_img

        if UNKNOWN_CODE in (source.code, target.code):
            culprit = file.name if source.code == UNKNOWN_CODE else "The maps' header"
            raise InputError(
                f"{culprit} does not say where its voxels lie (sform_code and qform_code are 0), "
                f"so {file.name} cannot be laid over the maps; save both with their affines."
            )
        if target.code == _SCANNER_CODE and source.code in _TEMPLATE_CODES:
            self.notes.append(
                f"{file.name} is in a template's coordinates, and the maps' header says that they "
                "are in the scanner's. Unless the maps were normalised, the areas are misplaced."
            )
        # Without a margin, what falls in the outer half of the outermost voxels would be lost.
        affine = source.affine @ nibabel.affines.from_matvec(np.eye(3), [-1, -1, -1])
        padded = nibabel.Nifti1Image(np.pad(labels.reshape(source.shape), 1), affine)
        try:
            resampled = resample_img(padded, target.affine, target.shape, interpolation="nearest")
        except BoundingBoxError:
            return np.zeros(target.shape, np.int32).ravel()
        return np.asarray(resampled.dataobj).ravel()


def _only_map(file: MapFile) -> FloatArray:
    if file.n_maps != 1:
        raise InputError(
            f"{file.name} holds {file.n_maps:,} maps, but an atlas or a mask is one. Give each "
            "area its label in one map, or a mask of its own."
        )
    (values,) = file.read(Places.of(np.arange(file.grid.size), file.grid.shape))
    return np.nan_to_num(values.astype(file.dtype), posinf=0, neginf=0)


def _names_of_file(atlas: MapFile, present: list[int]) -> tuple[dict[int, str], str]:
    if atlas.labels:
        return atlas.labels, "its table of labels"
    positive = [label for label in present if label > 0]
    if positive == [1]:
        return {1: stem(atlas.name) if atlas.location else "mask"}, "the file's name"
    return {label: str(label) for label in positive}, "the labels' numbers"


def _paired_surfaces(file: MapFile, grid: Grid) -> list[tuple[Surface, Surface]]:
    """Each surface of the file that the grid has too, with the grid's."""
    sources = file.grid.surfaces
    pairs = [(sources[name], grid.surfaces[name]) for name in sources if name in grid.surfaces]
    if sources and grid.surfaces and not pairs and "" in (*sources, *grid.surfaces):
        if len(sources) > 1 or len(grid.surfaces) > 1:
            culprit = file.name if "" in sources else "The maps' file"
            raise InputError(
                f"{culprit} does not say which hemisphere it is of; begin its name with lh. or rh."
            )
        pairs = list(zip(sources.values(), grid.surfaces.values(), strict=True))
    for source, target in pairs:
        if source.n_vertices != target.n_vertices:
            raise InputError(
                f"{file.name} is on a mesh of {source.n_vertices:,} vertices, but the maps are on "
                f"one of {target.n_vertices:,}; resample it to their mesh."
            )
    return pairs


def label_names(
    given: Any, column: str | None, sheets: Sequence[str]
) -> tuple[dict[int, str], str]:
    """The name of each label, from a table or its path, a dict or a list; and what to call that."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        table = _label_table(path, sheets)
        if table is None:
            return _listed_names(path), path.name
        index_column, name_column = _label_columns(table.names, column, path)
        indices = table.integers(index_column).tolist()
        names = [" ".join(name.split()) for name in table.text(name_column, optional=True)]
        table.require("the index", ~pd.Index(indices).duplicated(), "is listed twice")
        return dict(zip(indices, names, strict=True)), path.name
    if isinstance(given, pd.DataFrame):
        frame = given.rename(columns=label_name)
        index_column, name_column = _label_columns(list(frame), column, "`names`")
        given = frame.set_index(index_column)[name_column]
    series = pd.Series(given)
    numbers = pd.to_numeric(series.index, errors="coerce")
    if not (numbers % 1 == 0).all() or numbers.has_duplicates:
        raise InputError(
            f"`names` must give each label's number once, as in {{1: 'V1'}}, not {some(series.index)}."
        )
    return dict(zip(map(int, numbers), as_texts(series), strict=True)), "`names`"


def _label_table(path: Path, sheets: Sequence[str]) -> tables.Table | None:
    """None if it has no header."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    for key in _INDEX_COLUMNS:
        try:
            return tables.read_table(path, key, sheets)
        except tables.NoHeaderError:
            continue
    return None


def _listed_names(path: Path) -> dict[int, str]:
    """From lines such as "1 V1", as AAL, Schaefer's atlas and FreeSurfer's colour tables have."""
    lines = [line.strip() for line in path.read_text("utf-8-sig", "replace").splitlines()]
    rows = [_LISTED_NAME.fullmatch(line) for line in lines if line and not line.startswith("#")]
    names = {int(row["index"]): " ".join(row["name"].split()) for row in rows if row}
    if not names or len(names) < len(rows):
        raise InputError(f"{path} needs a header with the columns 'index' and 'name'.")
    return names


def _label_columns(columns: list[str], chosen: str | None, origin: object) -> tuple[str, str]:
    wanted = [label_name(chosen)] if chosen else _NAME_COLUMNS
    indices = [name for name in _INDEX_COLUMNS if name in columns]
    names = [name for name in wanted if name in columns and name not in indices[:1]]
    if not (indices and names):
        raise InputError(
            f"{origin} has the columns {some(columns, 10)}, but needs 'index' and '{wanted[0]}'."
        )
    return indices[0], names[0]
