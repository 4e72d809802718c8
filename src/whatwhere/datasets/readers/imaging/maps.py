"""A subject from its maps, its trials and its areas: NIfTI, GIFTI and CIFTI alike."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from whatwhere._io.large_arrays import with_row_order
from whatwhere._storage.cache import Cache
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.contents import Contents
from whatwhere.datasets.readers.imaging.atlas import Areas, label_names
from whatwhere.datasets.readers.imaging.files import load_image, open_maps, structure_of
from whatwhere.datasets.readers.imaging.grids import Grid
from whatwhere.datasets.readers.imaging.pairing import map_of_each_row, named_files
from whatwhere.datasets.readers.imaging.series import MapSeries
from whatwhere.datasets.readers.imaging.trials import TrialTable
from whatwhere.datasets.space import LEFT, RIGHT, Space

_FSAVERAGE5_VERTICES = 10_242


@dataclass(frozen=True)
class AreaSources:
    """Paths or images that say where the areas lie. With none, all that was recorded is one."""

    atlases: Sequence[Any] = ()
    names: Any = None
    """Of the atlases' labels, as `label_names` takes them."""
    name_column: str | None = None
    masks: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    meshes: Sequence[Path] = ()
    """To draw a surface on."""
    sheets: Sequence[str] = ()
    """Which to read, if `names` is a workbook."""


def read_maps(
    subject: str,
    sources: Iterable[Any],
    table: TrialTable,
    regions: AreaSources,
    cache: Cache,
    *,
    is_listed: bool = False,
) -> Contents:
    """`sources` are paths or images, in an order that `is_listed` by the user or else was found."""
    files = [open_maps(source) for source in sources]
    if not files:
        raise InputError(f"{subject} has no maps; give a NIfTI, GIFTI or CIFTI file, or a list.")
    series = MapSeries(named_files(table, files))
    grid = series.grid
    maps, joined_by = map_of_each_row(table, series, is_listed)
    shown = table.shown
    areas = _find_areas(grid, regions)

    is_wanted = np.zeros(grid.size, bool)
    for members in areas.places.values():
        is_wanted[members] = True
    wanted = np.flatnonzero(is_wanted)
    has_regions = bool(regions.atlases or regions.masks)
    responses, places = series.responses(wanted, cache, subject, zero_is_empty=not has_regions)
    if not len(places):
        raise InputError(
            f"{series.name} has no value in any of the areas ({some(areas.places)}). The maps and "
            "the areas must be in one space."
        )
    unit_of_place = np.full(grid.size, -1)
    unit_of_place[places] = np.arange(len(places))
    found = {name: unit_of_place[members] for name, members in areas.places.items()}
    units = {name: each[each >= 0] for name, each in found.items() if (each >= 0).any()}

    understood = [
        f"{series.name}: {series.n_maps:,} maps of {grid.describe()}, joined to the rows of "
        f"{Path(table.origin).name} {joined_by}.",
        *areas.understood,
    ]
    if len(places) < len(wanted):
        understood.append(f"{len(wanted) - len(places):,} places are empty in every map.")
    empty = [name for name in areas.places if name not in units]
    notes = [f"the maps have no value in {some(empty)}, which is left out."] if empty else []
    space = _space(series, places, units, regions.meshes)
    first_area = np.array(list(units), object)[space.outline - 1]
    return Contents(
        origin=table.origin,
        shown=shown,
        responses=with_row_order(cast(FloatArray, responses), maps),
        trials=table.details,
        units=pd.concat([pd.DataFrame({"area": first_area}), grid.positions(places)], axis=1),
        areas=units,
        space=space,
        understood=understood,
        notes=[*areas.notes, *notes],
    )


def _find_areas(grid: Grid, regions: AreaSources) -> Areas:
    areas = Areas(grid)
    names = None
    named_by = ""
    if regions.names is not None:
        names, named_by = label_names(regions.names, regions.name_column, regions.sheets)
    atlases = [open_maps(source) for source in regions.atlases]
    masks = [(name, open_maps(one)) for name, group in regions.masks.items() for one in group]
    # Areas may be shared by subjects of whom some have maps of one hemisphere only.
    absent = {LEFT, RIGHT} - set(grid.surfaces) if set(grid.surfaces) & {LEFT, RIGHT} else set()
    for atlas in atlases:
        if atlas.structure not in absent:
            areas.add_atlas(atlas, names, named_by)
    for name, mask in masks:
        if mask.structure not in absent:
            areas.add_mask(name, mask)

    given = [*atlases, *(mask for _, mask in masks)]
    if not given:
        areas.places["all"] = np.arange(grid.size) if grid.volume else _vertex_places(grid)
    elif areas.unnamed_atlases and not areas.places:
        raise InputError(areas.unnamed_atlases[0])
    elif not any(map(len, areas.places.values())):
        raise InputError(
            f"No area of {some(file.name for file in given)} overlaps the maps "
            f"({grid.describe()}). Both must be in one space; register the areas to the maps."
        )
    return areas


def _vertex_places(grid: Grid) -> IntArray:
    return np.concatenate([surface.places for surface in grid.surfaces.values()])


def _space(
    series: MapSeries, places: IntArray, areas: Mapping[str, IntArray], meshes: Sequence[Path]
) -> Space:
    grid = series.grid
    outline = np.zeros(len(places), np.int32)
    for number, units in reversed(list(enumerate(areas.values(), 1))):
        outline[units] = number
    # Other meshes have as many vertices as fsaverage, so only a file's name can tell.
    is_fsaverage = (
        "fsaverage" in series.name.lower()
        and list(grid.surfaces) == [LEFT, RIGHT]
        and grid.shape[1:] >= (_FSAVERAGE5_VERTICES,)
    )
    header = grid.header(fsaverage=True) if is_fsaverage else grid.header()
    points = _mesh_points(grid, meshes)
    brain = None if grid.affine is None else np.packbits(series.brain())
    return Space(places, grid.shape, outline, grid.affine, tuple(areas), header, points, brain)


def _mesh_points(grid: Grid, meshes: Sequence[Path]) -> FloatArray | None:
    """(n_places, 3) from the meshes that fit a surface of the grid; the last one wins."""
    points = None
    for path in meshes if grid.surfaces else ():
        mesh = load_image(path)
        surface = grid.surfaces.get(structure_of(mesh, path.name))
        coordinates = mesh.agg_data("pointset")
        if surface and np.shape(coordinates) == (surface.n_vertices, 3):
            if points is None:
                points = np.full((grid.size, 3), np.nan, np.float32)
            points[surface.places] = coordinates[surface.vertices]
    return points


def as_list(given: Any) -> list[Any]:
    """One path or image stands for a list of one."""
    is_one = isinstance(given, str | os.PathLike | np.ndarray) or not isinstance(given, Iterable)
    return [given] if is_one or hasattr(given, "header") else list(given)
