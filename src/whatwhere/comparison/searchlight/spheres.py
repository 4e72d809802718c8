"""The voxels within some millimetres of each voxel of a mask."""

import itertools

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray

_ROUNDING = 1e-5
"""An affine is stored in single precision, which must not decide about a voxel on the surface."""


def sphere_offsets(affine: FloatArray, shape: tuple[int, ...], radius: float) -> IntArray:
    """(n_offsets, 3) the steps along a grid's axes to each voxel at most `radius` mm away."""
    to_millimetres = affine[:3, :3]
    limit = radius * (1 + _ROUNDING)
    # The half-widths of the box around the ellipsoid that a sphere is in voxels.
    reach = limit * np.linalg.norm(np.linalg.inv(to_millimetres), axis=1)
    reach = np.minimum(reach, np.array(shape) - 1).astype(int)
    box = np.array(list(itertools.product(*(range(-n, n + 1) for n in reach))))
    return box[np.linalg.norm(box @ to_millimetres.T, axis=1) <= limit]


class Spheres:
    """The sphere about each voxel of a mask, cut to that mask.

    Parameters
    ----------
    index : (n_voxels,)
        The mask's voxels, in the flattened grid of this `shape`.
    offsets : (n_offsets, 3)
        From `sphere_offsets`.
    """

    def __init__(self, index: IntArray, shape: tuple[int, ...], offsets: IntArray) -> None:
        # With a border, no offset can wrap round to the grid's other side.
        border = np.abs(offsets).max(axis=0)
        padded_shape = tuple(np.array(shape) + 2 * border)
        voxels = np.column_stack(np.unravel_index(index, shape)) + border
        self._places = np.ravel_multi_index(tuple(voxels.T), padded_shape)
        self._steps = offsets @ [padded_shape[1] * padded_shape[2], padded_shape[2], 1]
        self._voxel_at = np.full(np.prod(padded_shape), -1, np.int32)
        self._voxel_at[self._places] = np.arange(len(index))

    def members(self, centres: IntArray) -> IntArray:
        """(n_centres, n_offsets) positions in the mask, as `centres` are; -1 outside of it."""
        return self._voxel_at[self._places[centres, None] + self._steps]
