"""The places at which a map has values: voxels, vertices, or CIFTI's mixture of both."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._utils.arrays import FloatArray, IntArray

SAME_PLACE_MM = 1e-3
UNKNOWN_CODE = 0
"""NIfTI's code for a file that does not say where its voxels lie."""


@dataclass(frozen=True)
class Surface:
    """The vertices of one mesh that a grid has."""

    n_vertices: int
    """Of the whole mesh."""
    vertices: IntArray
    places: IntArray
    """For each of `vertices`, its index in the flattened grid."""


@dataclass(frozen=True)
class Volume:
    """The voxels that a grid has."""

    shape: tuple[int, ...]
    affine: FloatArray
    code: int
    """NIfTI's code of the coordinate system: 1 the scanner's, 2 aligned, 3 Talairach, 4 MNI."""
    voxels: IntArray | None = None
    """Indices into the flattened `shape`; None if the grid is this whole volume."""
    places: IntArray | None = None
    """For each of `voxels`, its index in the flattened grid."""

    @property
    def cubic_mm(self) -> float:
        """Of one voxel."""
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    def coincides(self, other: Volume) -> bool:
        same_affine = np.abs(self.affine - other.affine).max() <= SAME_PLACE_MM
        return self.shape == other.shape and bool(same_affine)


@dataclass(frozen=True)
class Grid:
    """A place is an index into the flattened `shape`, which is as in `Space`."""

    shape: tuple[int, ...]
    volume: Volume | None = None
    surfaces: Mapping[str, Surface] = field(default_factory=dict)
    """By GIFTI's name of the structure, such as CortexLeft; "" if the file does not tell."""
    brain_models: Any = None
    """CIFTI's axis of grayordinates."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def affine(self) -> FloatArray | None:
        """Of a grid that is a whole volume."""
        return self.volume.affine if self.volume and self.brain_models is None else None

    def coincides(self, other: Grid) -> bool:
        if self.shape != other.shape:
            return False
        if self.brain_models is not None:
            return bool(self.brain_models == other.brain_models)
        return not (self.volume and other.volume) or self.volume.coincides(other.volume)

    def describe(self) -> str:
        if self.brain_models is not None:
            return f"{self.size:,} grayordinates"
        if self.volume:
            edges = np.linalg.norm(self.volume.affine[:3, :3], axis=0)
            sizes = " x ".join(f"{millimetres:.3g}" for millimetres in edges)
            return f"{' x '.join(map(str, self.shape))} voxels of {sizes} mm"
        counts = (f"{each.n_vertices:,} {name}".strip() for name, each in self.surfaces.items())
        return f"{' and '.join(counts)} vertices"

    def header(self, **more: object) -> str:
        """For `Space.header`."""
        import nibabel

        details: dict[str, object] = dict(more)
        if self.brain_models is not None:
            header = nibabel.cifti2.Cifti2Header.from_axes([self.brain_models])
            details["cifti"] = header.to_xml().decode()
        elif self.volume:
            details["code"] = self.volume.code
        else:
            details["surfaces"] = {name: each.n_vertices for name, each in self.surfaces.items()}
        return json.dumps(details)

    def positions(self, places: IntArray) -> pd.DataFrame:
        """For the units table: x, y, z in mm for voxels, and structure and vertex on surfaces."""
        table = pd.DataFrame(index=range(len(places)))
        if self.surfaces:
            structure = np.full(self.size, "", object)
            vertex = np.full(self.size, -1)
            for name, surface in self.surfaces.items():
                structure[surface.places] = name
                vertex[surface.places] = surface.vertices
            table = table.assign(structure=structure[places], vertex=vertex[places])
        if self.volume:
            voxel = places
            if self.volume.places is not None:
                voxel = np.full(self.size, -1)
                voxel[self.volume.places] = self.volume.voxels
                voxel = voxel[places]
            indices = np.column_stack(np.unravel_index(voxel.clip(0), self.volume.shape))
            millimetres = indices @ self.volume.affine[:3, :3].T + self.volume.affine[:3, 3]
            table[["x", "y", "z"]] = np.where(voxel[:, None] >= 0, millimetres, np.nan)
        return table


def volume_grid(image: Any) -> Grid:
    """Of a NIfTI image, or any other of nibabel's volumes."""
    header = image.header
    code = 2
    if "sform_code" in header:
        code = int(header["sform_code"]) or int(header["qform_code"])
    affine = header.get_best_affine() if image.affine is None else image.affine
    shape = (*map(int, image.shape), 1, 1)[:3]
    return Grid(shape, Volume(shape, affine, code))


def surface_grid(structures: Sequence[str], counts: Sequence[int]) -> Grid:
    """Meshes side by side. A subject's own hemispheres differ in size, so the smaller is padded."""
    widest = max(counts)
    surfaces = {
        name: Surface(count, np.arange(count), row * widest + np.arange(count))
        for row, (name, count) in enumerate(zip(structures, counts, strict=True))
    }
    return Grid((len(structures), widest), surfaces=surfaces)


def cifti_grid(axis: Any) -> Grid:
    """Of nibabel's BrainModelAxis."""
    surfaces = {}
    for structure, n_vertices in axis.nvertices.items():
        places = np.flatnonzero(axis.name == structure)
        name = structure.removeprefix("CIFTI_STRUCTURE_").title().replace("_", "")
        surfaces[name] = Surface(int(n_vertices), axis.vertex[places], places)
    volume = None
    places = np.flatnonzero(axis.volume_mask)
    if len(places):
        shape = tuple(map(int, axis.volume_shape))
        voxels = np.ravel_multi_index(tuple(axis.voxel[places].T), shape)
        volume = Volume(shape, axis.affine, 2, voxels, places)
    return Grid((len(axis),), volume, surfaces, axis)
