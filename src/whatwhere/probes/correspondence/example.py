"""The arrays behind the report's picture of one sample."""

import numpy as np
import torch
from torch.nn import functional

from whatwhere.geometry import cameras, grids
from whatwhere.models.networks.grnn import GRNN
from whatwhere.training.objectives.view_matching import Sample, encode_views

_FIRST_AND_LAST = [0, -1]


def example_arrays(network: GRNN, batch: Sample) -> dict[str, np.ndarray]:
    """Describe the first and the last view of a batch of one sample.

    Returns
    -------
    colour : (2, height, width, 3)
    features : (2, height, width, n_features)
        On each pixel's surface; NaN outside the grid.
    predicted : (z, y, x)
        Occupancy from the first view alone.
    observed : (z, y, x)
        1 where either view has a surface, 0 where rays crossed, and otherwise NaN.
    level : ()
        The y with the most surface.
    """
    colour = batch.colour[0, _FIRST_AND_LAST]
    depth = batch.depth[0, _FIRST_AND_LAST]
    intrinsics = batch.intrinsics[0, _FIRST_AND_LAST]
    cubes = batch.cubes[0, _FIRST_AND_LAST]
    to_memory = batch.to_memory[0, _FIRST_AND_LAST]
    features = encode_views(network.encode, batch, slice(None))[0, _FIRST_AND_LAST]
    features = functional.normalize(features, dim=1)
    grid_shape = features.shape[2:]

    points = cameras.transform(cubes, cameras.unproject(depth, intrinsics))
    usable = grids.is_inside(points) & (depth.flatten(1) > 0)
    on_surfaces = torch.where(usable[..., None], grids.sample(features, points), torch.nan)

    occupied, crossed = grids.occupied_and_free(depth, intrinsics, to_memory, grid_shape[-1])
    observed = torch.where(crossed.any(dim=0), 0, torch.nan)
    observed = torch.where(occupied.any(dim=0), 1, observed)
    arrays = {
        "level": occupied[0].view(grid_shape).sum(dim=(0, 2)).argmax(),
        "colour": colour.movedim(1, -1),
        "features": on_surfaces.unflatten(1, depth.shape[1:]),
        "predicted": network.occupancy_head(features[:1]).sigmoid()[0, 0],
        "observed": observed.view(grid_shape),
    }
    return {name: values.cpu().numpy().astype(np.float16) for name, values in arrays.items()}
