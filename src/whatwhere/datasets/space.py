"""Where a subject's units lie, and the way back from a value for each unit to an image."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray

LEFT = "CortexLeft"
RIGHT = "CortexRight"
HEMISPHERE_PREFIXES = {LEFT: "lh.", RIGHT: "rh."}


@dataclass(frozen=True)
class Space:
    """Where each unit lies: in a volume, on a surface, or among CIFTI's grayordinates."""

    index: IntArray
    """(n_units,) into the flattened `shape`."""
    shape: tuple[int, ...]
    """(X, Y, Z); (n_surfaces, n_vertices), the left hemisphere first; or (n_grayordinates,)."""
    outline: IntArray
    """(n_units,) the number of each unit's region, from 1, for drawing borders; 0 for none."""
    affine: FloatArray | None = None
    """(4, 4) from a volume's voxels to millimetres."""
    outline_names: tuple[str, ...] | None = None
    """The regions' names. By default they are NSD's streams."""
    header: str | None = None
    """As JSON, what else an image needs: a volume's `code`, each of the `surfaces` with its number
    of vertices, or the `cifti` XML. A surface without a header is fsaverage."""
    points: FloatArray | None = None
    """(n_places, 3) where each vertex is drawn, if the subject has a mesh; NaN where it has none."""
    brain: np.ndarray | None = None
    """As packed bits, the voxels of a volume that have a value, within the areas or not."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], subject: object) -> Self | None:
        """From a result's arrays, if they tell where this subject's units lie."""
        keys = {field.name: f"space/{subject}/{field.name}" for field in fields(cls)}
        found: dict[str, Any] = {name: arrays[key] for name, key in keys.items() if key in arrays}
        if not found:
            return None
        found["shape"] = tuple(found["shape"].tolist())
        if "outline_names" in found:
            found["outline_names"] = tuple(found["outline_names"].tolist())
        if "header" in found:
            found["header"] = str(found["header"])
        return cls(**found)

    def to_arrays(self, subject: object) -> dict[str, np.ndarray]:
        """For a result to keep."""
        return {
            f"space/{subject}/{name}": np.asarray(value)
            for name, value in vars(self).items()
            if value is not None
        }

    @property
    def is_fsaverage(self) -> bool:
        return self.affine is None and (self.header is None or "fsaverage" in self._details)

    @property
    def _details(self) -> dict[str, Any]:
        return json.loads(self.header or "{}")

    def _brain_models(self) -> Any:
        from nibabel.cifti2.parse_cifti2 import Cifti2Parser

        parser = Cifti2Parser()
        parser.parse(string=self._details["cifti"].encode())
        return parser.header.get_axis(0)

    def surface_places(self) -> list[IntArray]:
        """For each surface, its indices into the flattened `shape`."""
        if "cifti" not in self._details:
            return list(np.arange(np.prod(self.shape)).reshape(self.shape))
        axis = self._brain_models()
        return [np.flatnonzero(axis.name == structure) for structure in axis.nvertices]

    def grid(self, values: np.ndarray, units: IntArray | None = None) -> FloatArray:
        """Lay out a value for each of `units` (by default all) in `shape`, with NaN elsewhere."""
        grid = np.full(self.shape, np.nan, np.float32)
        grid.flat[self.index if units is None else self.index[units]] = values
        return grid

    def outline_grid(self) -> IntArray:
        grid = np.zeros(self.shape, np.int32)
        grid.flat[self.index] = self.outline
        return grid

    def brain_grid(self) -> np.ndarray:
        """What a picture shows as the brain. Where that is not known, it is the whole grid."""
        if self.brain is None:
            return np.ones(self.shape, bool)
        grid = np.unpackbits(self.brain, count=int(np.prod(self.shape))).astype(bool)
        grid[self.index] = True
        return grid.reshape(self.shape)

    def nifti(self, grid: FloatArray) -> Any:
        """A volume's `grid` as a NIfTI image, in the coordinate system of the subject's files."""
        import nibabel

        image = nibabel.Nifti1Image(grid, self.affine)
        image.header.set_xyzt_units("mm")
        if "code" in self._details:
            image.set_sform(self.affine, self._details["code"])
        return image

    def images(self, grid: FloatArray, stem: str) -> dict[str, Any]:
        """A `grid` as nibabel images in the subject's format, by file name."""
        import nibabel

        if self.affine is not None:
            return {f"{stem}.nii.gz": self.nifti(grid)}
        if "cifti" in self._details:
            axes = (nibabel.cifti2.ScalarAxis([stem]), self._brain_models())
            dense = nibabel.Cifti2Image(grid[None], axes)
            dense.nifti_header.set_intent("ConnDenseScalar")
            return {f"{stem}.dscalar.nii": dense}
        surfaces = self._details.get("surfaces", dict.fromkeys((LEFT, RIGHT), self.shape[1]))
        images = {}
        for (structure, n_vertices), values in zip(surfaces.items(), grid, strict=True):
            meta = nibabel.gifti.GiftiMetaData(
                {"AnatomicalStructurePrimary": structure} if structure else {}
            )
            array = nibabel.gifti.GiftiDataArray(values[:n_vertices])
            prefix = HEMISPHERE_PREFIXES.get(structure, structure and f"{structure}.")
            images[f"{prefix}{stem}.func.gii"] = nibabel.GiftiImage(meta=meta, darrays=[array])
        return images
