"""Each unit's score where it lies in the brain: as figures, and as files for a viewer."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure, SubFigure

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.vocabulary import STREAM_REGIONS
from whatwhere.comparison.flat_map import UNSCORED_COLOUR, draw_flat
from whatwhere.results import style
from whatwhere.results.parts import Section
from whatwhere.results.result import Result

FOLDER = "maps"
_N_SLICES = 6
_HEMISPHERES = {"lh": "CortexLeft", "rh": "CortexRight"}


@dataclass(frozen=True)
class SubjectMaps:
    """One subject's maps. Arrays have the shape of the volume, or (2, n_vertices)."""

    name: str
    outline: IntArray
    """The number of each place's stream; 0 for none."""
    affine: FloatArray | None
    """(4, 4) for a volume; None on fsaverage."""
    values: dict[str, FloatArray]
    """By model; NaN where no unit was scored."""

    @property
    def on_surface(self) -> bool:
        return self.affine is None


def sections(result: Result) -> Iterator[Section]:
    """The report's sections of maps, if the units' places are known."""
    subjects = _shown_subjects(result)
    if not subjects:
        return
    yield Section(
        "Regions",
        "The streams, as the data set draws them.",
        figure=("regions", lambda: _regions_figure(result)),
    )
    if f"space/{subjects[0]}/affine" in result.arrays:
        view = f"Axial slices of {subjects[0]}, from below to above"
    else:
        view = "Flattened fsaverage, left and right, averaged over subjects"
    yield Section(
        "Maps",
        f"{view}. Lines are the borders of the streams, and {FOLDER}/ has each subject's files.",
        figure=("maps", lambda: _scores_figure(result)),
        write=functools.partial(write_files, result),
    )


def subject_maps(result: Result, column: str) -> Iterator[SubjectMaps]:
    """Lay out one column of the `units` table, for each subject whose units' places are known.

    A unit in several areas shows its score under the layer of the first, its stream.
    """
    units = result.tables["units"].drop_duplicates(["model", "subject", "unit"])
    units = units.assign(normalized=units["r2"] / units["ceiling"])
    for subject, subject_units in units.groupby("subject", sort=False):
        space = f"space/{subject}"
        if f"{space}/index" not in result.arrays:
            continue
        index = result.arrays[f"{space}/index"]
        outline = np.zeros(result.arrays[f"{space}/shape"], np.int16)
        outline.flat[index] = result.arrays[f"{space}/outline"]
        values = {}
        for model, rows in subject_units.groupby("model", sort=False):
            grid = np.full(outline.shape, np.nan, np.float32)
            grid.flat[index[rows["unit"]]] = rows[column]
            values[str(model)] = grid
        yield SubjectMaps(str(subject), outline, result.arrays.get(f"{space}/affine"), values)


def write_files(result: Result, folder: Path) -> None:
    """Write NIfTI for volumes and GIFTI for fsaverage. The model's number keeps names apart."""
    folder = folder / FOLDER
    folder.mkdir(exist_ok=True)
    for column in ("r", "r2", "ceiling", "penalty"):
        for maps in subject_maps(result, column):
            for number, (model, grid) in enumerate(maps.values.items(), 1):
                stem = re.sub(r"[^\w-]+", "-", f"{maps.name}_{number}-{model}_{column}")
                if maps.on_surface:
                    _write_gifti(grid, folder, stem)
                else:
                    nibabel.Nifti1Image(grid, maps.affine).to_filename(folder / f"{stem}.nii.gz")


def _write_gifti(grid: FloatArray, folder: Path, stem: str) -> None:
    for (prefix, structure), values in zip(_HEMISPHERES.items(), grid, strict=True):
        meta = nibabel.gifti.GiftiMetaData(AnatomicalStructurePrimary=structure)
        image = nibabel.GiftiImage(meta=meta, darrays=[nibabel.gifti.GiftiDataArray(values)])
        image.to_filename(folder / f"{prefix}.{stem}.func.gii")


def _shown_subjects(result: Result) -> list[str]:
    """Those on fsaverage, who can be averaged; or else the first with a volume."""
    if not any(name.startswith("space/") for name in result.arrays):
        return []
    subjects = result.tables["units"]["subject"].unique()
    located = [name for name in subjects if f"space/{name}/index" in result.arrays]
    on_surface = [name for name in located if f"space/{name}/affine" not in result.arrays]
    return on_surface or located[:1]


def _scores_figure(result: Result) -> Figure:
    """Each model's scores, and beneath them the first model's less each other's."""
    has_ceiling = result.tables["units"]["ceiling"].notna().all()
    subjects = _shown_subjects(result)
    every_subject = subject_maps(result, "normalized" if has_ceiling else "r2")
    shown = [maps for maps in every_subject if maps.name in subjects]
    scores = {model: _mean([maps.values[model] for maps in shown]) for model in shown[0].values}
    first, *others = scores
    differences = {
        f"{first} \N{MINUS SIGN} {other}": scores[first] - scores[other] for other in others
    }
    outline = np.max([maps.outline for maps in shown], axis=0)
    on_surface = shown[0].on_surface
    per_row = 2 if on_surface else 1
    row_height = 2.0 if on_surface else 1.4
    draw = draw_flat if on_surface else _draw_slices

    def draw_group(
        part: SubFigure, grids: dict[str, FloatArray], colours: ScalarMappable, label: str
    ) -> None:
        n_rows = math.ceil(len(grids) / per_row)
        axes = part.subplots(n_rows, min(per_row, len(grids)), squeeze=False).ravel()
        for ax in axes:
            ax.set_axis_off()
        for ax, (title, values) in zip(axes, grids.items(), strict=False):
            draw(ax, values, outline, colours)
            ax.set_title(title)
        part.colorbar(colours, ax=axes, shrink=0.8 / n_rows**0.5, aspect=12, label=label)

    heights = [math.ceil(len(group) / per_row) for group in (scores, differences) if group]
    figure = Figure((style.PAGE_WIDTH, row_height * sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    colours = ScalarMappable(Normalize(0, _colour_limit(scores)), "viridis")
    draw_group(parts[0], scores, colours, "Noise-corrected R²" if has_ceiling else "R²")
    if differences:
        limit = _colour_limit(differences)
        colours = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
        draw_group(parts[1], differences, colours, "Difference")
    return figure


def _regions_figure(result: Result) -> Figure:
    """The first subject's streams, each in a colour."""
    maps = next(subject_maps(result, "r2"))
    names = list(STREAM_REGIONS)
    palette = ListedColormap(list(style.colours(names).values()))
    colours = ScalarMappable(Normalize(0.5, len(names) + 0.5), palette)
    figure = Figure((style.PAGE_WIDTH, 3.0 if maps.on_surface else 1.6), layout="constrained")
    ax = figure.subplots()
    ax.set_axis_off()
    draw = draw_flat if maps.on_surface else _draw_slices
    draw(ax, np.where(maps.outline > 0, maps.outline, np.nan), maps.outline, colours)
    colour_bar = figure.colorbar(colours, ax=ax, shrink=0.8)
    colour_bar.set_ticks(list(range(1, len(names) + 1)), labels=names)
    return figure


def _colour_limit(grids: dict[str, FloatArray]) -> float:
    magnitudes = np.abs(list(grids.values()))
    return max(float(np.nanpercentile(magnitudes, 99)), 1e-6)


def _mean(grids: list[FloatArray]) -> FloatArray:
    """As `np.nanmean` over the grids, without its warning where all are NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(grids, axis=0) / np.isfinite(grids).sum(axis=0)


def _draw_slices(ax: Axes, values: FloatArray, outline: IntArray, colours: ScalarMappable) -> None:
    """Draw evenly spaced axial slices of an (x, y, z) volume side by side, with borders."""
    scored_levels = np.flatnonzero(np.isfinite(values).any(axis=(0, 1)))
    spaced = np.linspace(0, len(scored_levels) - 1, _N_SLICES + 2)[1:-1]
    levels = np.unique(scored_levels[spaced.round().astype(int)])

    def side_by_side(volume: np.ndarray, margin: float) -> np.ndarray:
        return np.hstack([np.pad(volume[:, :, z].T, 1, constant_values=margin) for z in levels])

    lowest, highest = colours.get_clim()
    ax.imshow(
        side_by_side(values, np.nan),
        cmap=colours.cmap.with_extremes(bad=UNSCORED_COLOUR),
        vmin=lowest,
        vmax=highest,
        origin="lower",
        interpolation="none",
    )
    labels = side_by_side(outline, 0)
    y, x = np.nonzero(np.diff(labels, axis=1))
    ax.vlines(x + 0.5, y - 0.5, y + 0.5, color="black", linewidth=0.4)
    y, x = np.nonzero(np.diff(labels, axis=0))
    ax.hlines(y + 0.5, x - 0.5, x + 0.5, color="black", linewidth=0.4)
