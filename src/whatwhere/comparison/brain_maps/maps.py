"""Each unit's score where it lies in the brain: as figures, and as files for a viewer."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.vocabulary import STREAM_REGIONS
from whatwhere.comparison.brain_maps.brain_pictures import brain_figure, draw, view_of
from whatwhere.datasets.space import Space
from whatwhere.results import style
from whatwhere.results.parts import Section
from whatwhere.results.result import Result

FOLDER = "maps"
_MOST_NAMED_REGIONS = 12


@dataclass(frozen=True)
class SubjectMaps:
    """One subject's maps."""

    name: str
    space: Space
    values: dict[str, FloatArray]
    """By model, in the shape of the space; NaN where no unit was scored."""


def sections(result: Result) -> Iterator[Section]:
    """The report's sections of maps, if the units' places are known."""
    spaces = _spaces(result)
    if not spaces:
        return
    write = functools.partial(write_files, result)
    files = f"{FOLDER}/ has each subject's files"
    shown = _shown_subjects(spaces)
    if not shown:
        advice = "For a picture here, put each hemisphere's .surf.gii in the subject's folder."
        listed = result.tables["units"].groupby("subject", sort=False)["unit"].nunique()
        table = listed[list(spaces)].rename("units").reset_index()
        yield Section("Maps", f"{files}. {advice}", table=table, write=write)
        return
    space = spaces[shown[0]]
    regions = "areas" if space.outline_names else "streams"
    whose = shown[0] if len(shown) == 1 else "averaged over subjects"
    yield Section(
        "Regions",
        f"The {regions} of {shown[0]}, as the data set draws them.",
        figure=("regions", lambda: _regions_figure(space)),
    )
    yield Section(
        "Maps",
        f"{view_of(space)} ({whose}). Lines are the borders of the {regions}, and {files}.",
        figure=("maps", lambda: _scores_figure(result, shown)),
        write=write,
    )


def subject_maps(result: Result, column: str) -> Iterator[SubjectMaps]:
    """Lay out one column of the `units` table, for each subject whose units' places are known.

    A unit in several areas shows its score under the layer of the first.
    """
    units = result.tables["units"].drop_duplicates(["model", "subject", "unit"])
    units = units.assign(normalized=units["r2"] / units["ceiling"])
    spaces = _spaces(result)
    for subject, subject_units in units.groupby("subject", sort=False):
        if subject in spaces:
            space = spaces[str(subject)]
            values = {
                str(model): space.grid(rows[column].to_numpy(), rows["unit"].to_numpy())
                for model, rows in subject_units.groupby("model", sort=False)
            }
            yield SubjectMaps(str(subject), space, values)


def write_files(result: Result, folder: Path) -> None:
    """Write each subject's maps in its own format. The model's number keeps names apart."""
    for column in ("r", "r2", "ceiling", "penalty"):
        for maps in subject_maps(result, column):
            for number, (model, grid) in enumerate(maps.values.items(), 1):
                write_images(maps.space, grid, folder, f"{maps.name}_{number}-{model}_{column}")


def write_images(space: Space, grid: FloatArray, folder: Path, name: str) -> None:
    """Write one grid into maps/ in a result's `folder`, as NIfTI, GIFTI or CIFTI."""
    (folder / FOLDER).mkdir(exist_ok=True)
    for file_name, image in space.images(grid, re.sub(r"[^\w-]+", "-", name)).items():
        image.to_filename(folder / FOLDER / file_name)


def _spaces(result: Result) -> dict[str, Space]:
    if not any(name.startswith("space/") for name in result.arrays):
        return {}
    subjects = result.tables["units"]["subject"].unique()
    spaces = {name: Space.from_arrays(result.arrays, name) for name in subjects}
    return {name: space for name, space in spaces.items() if space}


def _shown_subjects(spaces: dict[str, Space]) -> list[str]:
    """Those on fsaverage, who can be averaged; or else the first who can be drawn."""
    on_fsaverage = [name for name, space in spaces.items() if space.is_fsaverage]
    alike = [name for name in on_fsaverage if spaces[name].shape == spaces[on_fsaverage[0]].shape]
    return alike or [name for name, space in spaces.items() if view_of(space)][:1]


def _scores_figure(result: Result, subjects: list[str]) -> Figure:
    """Each model's scores, and beneath them the first model's less each other's."""
    has_ceiling = result.tables["units"]["ceiling"].notna().all()
    every_subject = subject_maps(result, "normalized" if has_ceiling else "r2")
    shown = [maps for maps in every_subject if maps.name in subjects]
    scores = {model: _mean([maps.values[model] for maps in shown]) for model in shown[0].values}
    first, *others = scores
    differences = {
        f"{first} \N{MINUS SIGN} {other}": scores[first] - scores[other] for other in others
    }
    outline = np.max([maps.space.outline_grid() for maps in shown], axis=0)
    label = "Noise-corrected R²" if has_ceiling else "R²"
    return brain_figure(shown[0].space, scores, label, differences, outline)


def _regions_figure(space: Space) -> Figure:
    """One subject's regions, each in a colour."""
    names = list(space.outline_names or STREAM_REGIONS)
    palette = ListedColormap(list(style.colours(names).values()))
    colours = ScalarMappable(Normalize(0.5, len(names) + 0.5), palette)
    figure = Figure((style.PAGE_WIDTH, 3.0 if space.is_fsaverage else 1.8), layout="constrained")
    ax = figure.subplots()
    ax.set_axis_off()
    outline = space.outline_grid()
    draw(ax, space, np.where(outline > 0, outline, np.nan), outline, colours)
    if len(names) <= _MOST_NAMED_REGIONS:
        colour_bar = figure.colorbar(colours, ax=ax, shrink=0.8)
        labels = list(style.short_labels(names).values())
        colour_bar.set_ticks(list(range(1, len(names) + 1)), labels=labels)
    return figure


def _mean(grids: list[FloatArray]) -> FloatArray:
    """As `np.nanmean` over the grids, without its warning where all are NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(grids, axis=0) / np.isfinite(grids).sum(axis=0)
