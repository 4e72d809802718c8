"""Each unit's score where it lies in the brain: as figures, and as files for a viewer."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.vocabulary import STREAM_REGIONS
from whatwhere.results import style
from whatwhere.results.result import Result

FOLDER = "maps"
_N_SLICES, _FLAT_PIXELS = 6, 1400
_CORTEX = "#e4e4e4"


@dataclass(frozen=True)
class SubjectMaps:
    """Arrays have the shape of the volume, or (2, n_vertices)."""

    name: str
    outline: IntArray
    affine: FloatArray | None
    values: dict[str, FloatArray]
    """By model; NaN where no unit was scored."""


def subject_maps(result: Result, column: str) -> Iterator[SubjectMaps]:
    """A unit in several areas shows its score under the layer of the first, its stream."""
    units = result.tables["units"].drop_duplicates(["model", "subject", "unit"])
    units = units.assign(normalized=units["r2"] / units["ceiling"])
    for subject, own in units.groupby("subject", sort=False):
        space = {
            part: result.arrays.get(f"space/{subject}/{part}")
            for part in ("index", "shape", "outline", "affine")
        }
        if (index := space["index"]) is None:
            continue
        outline, values = np.zeros(space["shape"], np.int16), {}  # type: ignore[arg-type]
        outline.flat[index] = space["outline"]
        for model, rows in own.groupby("model", sort=False):
            values[str(model)] = grid = np.full(outline.shape, np.nan, np.float32)
            grid.flat[index[rows["unit"]]] = rows[column]
        yield SubjectMaps(str(subject), outline, space["affine"], values)


def write_files(result: Result, folder: Path) -> None:
    """NIfTI for volumes, GIFTI for fsaverage. The model's number keeps names apart."""
    for column in ("r", "r2", "ceiling", "penalty"):
        for maps in subject_maps(result, column):
            (folder / FOLDER).mkdir(exist_ok=True)
            for number, (model, grid) in enumerate(maps.values.items(), 1):
                stem = re.sub(r"[^\w-]+", "-", f"{maps.name}_{number}-{model}_{column}")
                if maps.affine is not None:
                    nibabel.Nifti1Image(grid, maps.affine).to_filename(
                        folder / FOLDER / f"{stem}.nii.gz"
                    )
                    continue
                for hemisphere, structure, half in zip(
                    ("lh", "rh"), ("CortexLeft", "CortexRight"), grid, strict=True
                ):
                    meta = nibabel.gifti.GiftiMetaData(AnatomicalStructurePrimary=structure)
                    image = nibabel.GiftiImage(
                        meta=meta, darrays=[nibabel.gifti.GiftiDataArray(half)]
                    )
                    image.to_filename(folder / FOLDER / f"{hemisphere}.{stem}.func.gii")


def figure(result: Result) -> tuple[str, Figure]:
    """A caption and the figure: each model, then the first less each other."""
    normalized = bool(result.tables["units"]["ceiling"].notna().all())
    subjects = list(subject_maps(result, "normalized" if normalized else "r2"))
    shown = [maps for maps in subjects if maps.affine is None] or subjects[:1]
    first, *others = scores = {
        model: _mean([maps.values[model] for maps in shown]) for model in shown[0].values
    }
    differences = {
        f"{first} \N{MINUS SIGN} {other}": scores[first] - scores[other] for other in others
    }
    outline, flat = np.max([maps.outline for maps in shown], axis=0), shown[0].affine is None
    per_row = 2 if flat else 1
    rows = [-(-len(group) // per_row) for group in (scores, differences) if group]
    whole = Figure((style.PAGE_WIDTH, (2.0 if flat else 1.4) * sum(rows)), layout="constrained")
    label = "Noise-corrected R²" if normalized else "R²"
    parts = whole.subfigures(len(rows), squeeze=False, height_ratios=rows)[:, 0]
    for part, n_rows, group in zip(parts, rows, (scores, differences), strict=False):
        top = max(float(np.nanpercentile(np.abs(list(group.values())), 99)), 1e-6)
        colours = (
            ScalarMappable(Normalize(0, top), "viridis")
            if group is scores
            else ScalarMappable(Normalize(-top, top), "RdBu_r")
        )
        axes = part.subplots(n_rows, min(per_row, len(group)), squeeze=False).ravel()
        for ax in axes:
            ax.set_axis_off()
        for ax, (title, values) in zip(axes, group.items(), strict=False):
            (_draw_flat if flat else _draw_slices)(ax, values, outline, colours)
            ax.set_title(title)
        part.colorbar(
            colours,
            ax=axes,
            shrink=0.8 / n_rows**0.5,
            aspect=12,
            label=label if group is scores else "Difference",
        )
    where = (
        "Flattened fsaverage, left and right, averaged over subjects"
        if flat
        else f"Axial slices of {shown[0].name}, from below to above"
    )
    return (
        f"{where}. Lines are the borders of the streams, and {FOLDER}/ has each subject's files.",
        whole,
    )


def regions(result: Result) -> Figure:
    maps = next(subject_maps(result, "r2"))
    names = list(STREAM_REGIONS)
    colours = ScalarMappable(
        Normalize(0.5, len(names) + 0.5), ListedColormap(list(style.colours(names).values()))
    )
    whole = Figure((style.PAGE_WIDTH, 3.0 if maps.affine is None else 1.6), layout="constrained")
    ax = whole.subplots()
    ax.set_axis_off()
    labels = np.where(maps.outline > 0, maps.outline, np.nan)
    (_draw_flat if maps.affine is None else _draw_slices)(ax, labels, maps.outline, colours)
    whole.colorbar(colours, ax=ax, shrink=0.8).set_ticks(
        list(range(1, len(names) + 1)), labels=names
    )
    return whole


def _mean(grids: list[FloatArray]) -> FloatArray:
    with np.errstate(invalid="ignore"):
        return np.nansum(grids, axis=0) / np.isfinite(grids).sum(axis=0)


@functools.cache
def flat_surface() -> tuple[FloatArray, IntArray]:
    """fsaverage5 with the occipital poles facing: (2, n_vertices, 2) points, and triangles."""
    from nilearn.datasets import load_fsaverage

    left, right = (load_fsaverage("fsaverage5")["flat"].parts[side] for side in ("left", "right"))
    points = np.stack([left.coordinates[:, :2], right.coordinates[:, :2]]).astype(float)
    points[0, :, 0] -= points[0, left.faces, 0].max() + 3
    points[1, :, 0] -= points[1, right.faces, 0].min() - 3
    return points, np.vstack([left.faces, right.faces + points.shape[1]])


@functools.cache
def _flat_picture() -> tuple[IntArray, tuple[float, float, float, float]]:
    """The vertex that each pixel shows, or -1; and the picture's left, right, bottom and top.

    Matplotlib would take seconds over the triangles, for every panel and every file.
    """
    points, faces = flat_surface()
    corners = points.reshape(-1, 2)[faces]
    low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    scale = _FLAT_PIXELS / (high - low)[0]
    picture = Image.new("I", tuple(np.ceil(scale * (high - low)).astype(int)), -1)
    draw = ImageDraw.Draw(picture)
    places = (scale * (corners - low)).reshape(-1, 6).tolist()
    for triangle, vertex in zip(places, faces[:, 0].tolist(), strict=True):
        draw.polygon(triangle, fill=vertex)
    return np.asarray(picture), (low[0], high[0], low[1], high[1])


def _draw_flat(ax: Axes, values: FloatArray, outline: IntArray, colours: ScalarMappable) -> None:
    (points, faces), (vertex, extent) = flat_surface(), _flat_picture()
    # The vertices of fsaverage5 are the first of fsaverage.
    values, outline = (grid[:, : points.shape[1]].ravel() for grid in (values, outline))
    points = points.reshape(-1, 2)
    shades = colours.cmap.with_extremes(bad=_CORTEX)(
        colours.norm(np.ma.masked_invalid(values)), bytes=True
    )
    clear = np.array([[255, 255, 255, 0]], np.uint8)
    ax.imshow(
        np.vstack([shades, clear])[vertex], origin="lower", extent=extent, interpolation="none"
    )
    # A border runs from the middle of a triangle to the middle of each side that joins two labels.
    ends = np.stack([faces, np.roll(faces, 1, axis=1)], axis=-1)
    face, side = np.nonzero(outline[ends[..., 0]] != outline[ends[..., 1]])
    lines = np.stack(
        [points[faces[face]].mean(axis=1), points[ends[face, side]].mean(axis=1)], axis=1
    )
    broken = np.pad(lines, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan).reshape(-1, 2)
    ax.plot(*broken.T, color="black", linewidth=0.4, scalex=False, scaley=False)


def _draw_slices(ax: Axes, values: FloatArray, outline: IntArray, colours: ScalarMappable) -> None:
    filled = np.flatnonzero(np.isfinite(values).any(axis=(0, 1)))
    levels = np.unique(
        filled[np.linspace(0, len(filled) - 1, _N_SLICES + 2)[1:-1].round().astype(int)]
    )
    strip, labels = (
        np.hstack([np.pad(grid[:, :, z].T, 1, constant_values=edge) for z in levels])
        for grid, edge in ((values, np.nan), (outline, 0))
    )
    ax.imshow(
        strip,
        cmap=colours.cmap.with_extremes(bad=_CORTEX),
        vmin=colours.get_clim()[0],
        vmax=colours.get_clim()[1],
        origin="lower",
        interpolation="none",
    )
    y, x = np.nonzero(np.diff(labels, axis=1))
    ax.vlines(x + 0.5, y - 0.5, y + 0.5, color="black", linewidth=0.4)
    y, x = np.nonzero(np.diff(labels, axis=0))
    ax.hlines(y + 0.5, x - 0.5, x + 0.5, color="black", linewidth=0.4)
