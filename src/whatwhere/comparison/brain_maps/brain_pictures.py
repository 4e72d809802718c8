"""Values drawn where they lie in a subject's brain: on slices, on a mesh, or on flat fsaverage."""

import math
from collections.abc import Iterable, Mapping

import nibabel
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure
from scipy import ndimage

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.comparison.brain_maps.flat_map import UNSCORED_COLOUR, draw_flat
from whatwhere.datasets.space import Space
from whatwhere.results import style

_N_SLICES = 6
_PIXELS_PER_VERTEX_SPACING = 0.6
"""Coarse enough that the near side of a mesh leaves no hole through which the far side shows."""

type Panels = Mapping[str, FloatArray]
"""Grids, as `Space.grid` makes them, by title."""


def view_of(space: Space) -> str | None:
    """For a caption, what a picture of this space shows; None if none can be drawn."""
    if space.affine is not None:
        return "Axial slices from below to above, the subject's left on the left"
    if space.is_fsaverage:
        return "Flattened fsaverage, left and right"
    if space.points is not None:
        return (
            "The left hemisphere and then the right, each seen from the left, the right and below"
        )
    return None


def brain_figure(
    space: Space,
    scores: Panels,
    label: str,
    differences: Panels | None = None,
    outline: IntArray | Mapping[str, IntArray] | None = None,
) -> Figure:
    """A panel for each of `scores`, from 0 up; and beneath them the `differences`, around 0.

    Lines follow the `outline`, by default that of the space's regions. If each panel has its own,
    by title, its slices are its own too, and one of them goes through its peak.
    """
    borders = space.outline_grid() if outline is None else outline
    per_row = 2 if space.is_fsaverage else 1
    row_height = 2.0 if space.is_fsaverage else 1.5

    def draw_group(part: SubFigure, panels: Panels, colours: ScalarMappable, label: str) -> None:
        n_rows = math.ceil(len(panels) / per_row)
        axes = part.subplots(n_rows, min(per_row, len(panels)), squeeze=False).ravel()
        for ax in axes:
            ax.set_axis_off()
        for ax, (title, values) in zip(axes, panels.items(), strict=False):
            if isinstance(borders, Mapping):
                lines = borders.get(title, np.zeros(space.shape, int))
                draw(ax, space, values, lines, colours, through_peak=True)
            else:
                draw(ax, space, values, borders, colours)
            ax.set_title(title)
        part.colorbar(colours, ax=axes, shrink=0.8 / n_rows**0.5, aspect=12, label=label)
        for ax in axes:
            ax.set_anchor("C")

    heights = [math.ceil(len(group) / per_row) for group in (scores, differences) if group]
    figure = Figure((style.PAGE_WIDTH, row_height * sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    colours = ScalarMappable(Normalize(0, _colour_limit(scores.values())), "viridis")
    draw_group(parts[0], scores, colours, label)
    if differences:
        limit = _colour_limit(map(np.abs, differences.values()))
        colours = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
        draw_group(parts[1], differences, colours, "Difference")
    return figure


def _colour_limit(grids: Iterable[FloatArray]) -> float:
    """A score beyond 1 comes from a ceiling that is too low, and must not darken all the others."""
    values = np.concatenate([grid[np.isfinite(grid)] for grid in grids])
    return float(np.clip(np.percentile(values, 99), 1e-6, 1)) if len(values) else 1.0


def draw(
    ax: Axes,
    space: Space,
    values: FloatArray,
    outline: IntArray,
    colours: ScalarMappable,
    *,
    through_peak: bool = False,
) -> None:
    """Draw one grid of a space that has a `view_of`, with borders where `outline` changes."""
    if space.affine is not None:
        _draw_slices(ax, space, values, outline, colours, through_peak)
    elif space.is_fsaverage:
        draw_flat(ax, values, outline, colours)
    else:
        assert space.points is not None
        places = np.hstack(_padded(_mesh_views(space)))
        # The place -1 is the background, which takes the value that is appended.
        shown = np.append(values, np.nan)[places]
        _show(ax, shown, np.append(outline, 0)[places], colours, is_drawn=places >= 0)


def _draw_slices(
    ax: Axes,
    space: Space,
    values: FloatArray,
    outline: IntArray,
    colours: ScalarMappable,
    through_peak: bool,
) -> None:
    """Evenly spaced axial slices side by side, whatever the order and direction of the axes."""
    turn = nibabel.io_orientation(space.affine)
    affine = space.affine @ nibabel.orientations.inv_ornt_aff(turn, values.shape)
    values = nibabel.apply_orientation(values, turn)
    outline = nibabel.apply_orientation(outline, turn)
    millimetres = nibabel.affines.voxel_sizes(affine)
    levels = np.flatnonzero((np.isfinite(values) | (outline > 0)).any(axis=(0, 1)))
    if len(levels) > _N_SLICES:
        spaced = np.linspace(0, len(levels) - 1, _N_SLICES + 2)[1:-1]
        levels = np.unique(levels[spaced.round().astype(int)])
    if through_peak and np.isfinite(values).any():
        peak_level = np.unravel_index(np.nanargmax(values), values.shape)[2]
        levels[np.abs(levels - peak_level).argmin()] = peak_level

    def side_by_side(volume: np.ndarray, margin: float) -> np.ndarray:
        return np.hstack([np.pad(volume[:, :, z].T, 1, constant_values=margin) for z in levels])

    is_drawn = side_by_side(nibabel.apply_orientation(space.brain_grid(), turn), False)
    _show(ax, side_by_side(values, np.nan), side_by_side(outline, 0), colours, is_drawn)
    ax.set_aspect(millimetres[1] / millimetres[0])
    width, depth, _ = values.shape
    for number, level in enumerate(levels):
        height = affine[2] @ [(width - 1) / 2, (depth - 1) / 2, level, 1]
        middle = (number + 0.5) / len(levels)
        label = f"z = {round(height)} mm".replace("-", "\N{MINUS SIGN}")
        ax.text(middle, 0, label, transform=ax.transAxes, ha="center", va="top", size="x-small")


def _show(
    ax: Axes, values: FloatArray, labels: IntArray, colours: ScalarMappable, is_drawn: np.ndarray
) -> None:
    """An image (height, width) from the bottom up, with a line between different labels."""
    scaled = colours.norm(np.ma.masked_invalid(values))
    image = np.asarray(colours.cmap.with_extremes(bad=UNSCORED_COLOUR)(scaled, bytes=True))
    image[~is_drawn] = (255, 255, 255, 0)
    ax.imshow(image, origin="lower", interpolation="none")
    y, x = np.nonzero(np.diff(labels, axis=1))
    ax.vlines(x + 0.5, y - 0.5, y + 0.5, color="black", linewidth=0.4)
    y, x = np.nonzero(np.diff(labels, axis=0))
    ax.hlines(y + 0.5, x - 0.5, x + 0.5, color="black", linewidth=0.4)


def _mesh_views(space: Space) -> list[IntArray]:
    """For each surface and view, an image of the place that each pixel shows, or -1."""
    assert space.points is not None
    views = []
    for surface in space.surface_places():
        places = surface[np.isfinite(space.points[surface, 0])]
        if len(places) > 2:
            x, y, z = space.points[places].T
            for across, up, nearness in ((-y, z, -x), (y, z, x), (-y, -x, -z)):
                views.append(np.append(places, -1)[_nearest_vertices(across, up, nearness)])
    return views


def _nearest_vertices(across: FloatArray, up: FloatArray, nearness: FloatArray) -> IntArray:
    """(height, width) the vertex nearest to the viewer in each pixel, or -1."""
    spacing = np.sqrt(2 * np.ptp(across) * np.ptp(up) / len(up)) or 1.0
    columns = ((across - across.min()) / spacing * _PIXELS_PER_VERTEX_SPACING).astype(int)
    rows = ((up - up.min()) / spacing * _PIXELS_PER_VERTEX_SPACING).astype(int)
    image = np.full((rows.max() + 1, columns.max() + 1), -1)
    far_first = np.argsort(nearness)
    image[rows[far_first], columns[far_first]] = far_first
    nearest = ndimage.distance_transform_edt(image < 0, return_distances=False, return_indices=True)
    return np.where(ndimage.binary_fill_holes(image >= 0), image[tuple(nearest)], -1)


def _padded(images: list[IntArray]) -> list[IntArray]:
    """To one height, with a gap between neighbours."""
    height = max(map(len, images))
    gap = max(1, height // 20)
    above = [(height - len(image)) // 2 for image in images]
    return [
        np.pad(image, [(top, height - len(image) - top), (gap, gap)], constant_values=-1)
        for image, top in zip(images, above, strict=True)
    ]
