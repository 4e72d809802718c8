"""The flattened fsaverage surface, and values drawn on it."""

import functools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from PIL import Image, ImageDraw

from whatwhere._utils.arrays import FloatArray, IntArray

UNSCORED_COLOUR = "#e4e4e4"
_WIDTH_PIXELS = 1400
_HALF_GAP = 3
"""Between the hemispheres, in the surface's millimetres."""


@functools.cache
def flat_surface() -> tuple[FloatArray, IntArray]:
    """fsaverage5 with the occipital poles facing each other.

    Returns
    -------
    points : (2, n_vertices, 2)
        The left hemisphere first.
    faces : (n_triangles, 3)
        Indices into the vertices of both hemispheres.
    """
    from nilearn.datasets import load_fsaverage

    hemispheres = load_fsaverage("fsaverage5")["flat"].parts
    left = hemispheres["left"]
    right = hemispheres["right"]
    points = np.stack([left.coordinates[:, :2], right.coordinates[:, :2]]).astype(float)
    points[0, :, 0] -= points[0, left.faces, 0].max() + _HALF_GAP
    points[1, :, 0] -= points[1, right.faces, 0].min() - _HALF_GAP
    return points, np.vstack([left.faces, right.faces + points.shape[1]])


def draw_flat(ax: Axes, values: FloatArray, outline: IntArray, colours: ScalarMappable) -> None:
    """Draw (2, n_vertices) `values` on fsaverage, with borders where `outline` changes."""
    points, _ = flat_surface()
    # The vertices of fsaverage5 are the first of fsaverage.
    n_vertices = points.shape[1]
    scaled = colours.norm(np.ma.masked_invalid(values[:, :n_vertices].ravel()))
    vertex_colours = colours.cmap.with_extremes(bad=UNSCORED_COLOUR)(scaled, bytes=True)
    transparent = np.array([[255, 255, 255, 0]], np.uint8)
    vertex_of_pixel, extent = _vertex_image()
    image = np.vstack([vertex_colours, transparent])[vertex_of_pixel]
    ax.imshow(image, origin="lower", extent=extent, interpolation="none")
    x, y = _borders(outline[:, :n_vertices].ravel()).T
    ax.plot(x, y, color="black", linewidth=0.4, scalex=False, scaley=False)


@functools.cache
def _vertex_image() -> tuple[IntArray, tuple[float, float, float, float]]:
    """The vertex that each pixel shows, or -1; and the image's left, right, bottom and top.

    Matplotlib would take seconds over the triangles, for every panel and every file.
    """
    points, faces = flat_surface()
    corners = points.reshape(-1, 2)[faces]
    low = corners.min(axis=(0, 1))
    high = corners.max(axis=(0, 1))
    scale = _WIDTH_PIXELS / (high - low)[0]
    image = Image.new("I", tuple(np.ceil(scale * (high - low)).astype(int)), -1)
    draw = ImageDraw.Draw(image)
    triangles = (scale * (corners - low)).reshape(-1, 6).tolist()
    for triangle, vertex in zip(triangles, faces[:, 0].tolist(), strict=True):
        draw.polygon(triangle, fill=vertex)
    return np.asarray(image), (low[0], high[0], low[1], high[1])


def _borders(labels: IntArray) -> FloatArray:
    """(n_points, 2): line segments between vertices of different labels, kept apart by NaN.

    A segment runs from the middle of a triangle to the middle of a side that joins two labels.
    """
    points, faces = flat_surface()
    points = points.reshape(-1, 2)
    sides = np.stack([faces, np.roll(faces, 1, axis=1)], axis=-1)
    face, side = np.nonzero(labels[sides[..., 0]] != labels[sides[..., 1]])
    starts = points[faces[face]].mean(axis=1)
    ends = points[sides[face, side]].mean(axis=1)
    gaps = np.full_like(starts, np.nan)
    return np.stack([starts, ends, gaps], axis=1).reshape(-1, 2)
