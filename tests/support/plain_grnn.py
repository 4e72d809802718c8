"""The GRNN's layers by a plain dense forward pass."""

import numpy as np
import torch
from torch.nn import functional

from whatwhere.models.networks import grnn
from whatwhere.world import render, sample_scenes


def network_and_images(grid=144, width=32, n_images=3):
    torch.manual_seed(0)
    network = grnn.GRNN(grnn.Architecture(grid, width, tight=False)).eval()
    for name, values in network.state_dict().items():
        if "norm" in name and values.ndim:
            values += 0.2 * torch.rand(values.shape)
    seen = render(sample_scenes(n_images, 5), size=256)
    rgbd = np.concatenate([seen.colour[:, 0] / 255, seen.depth[:, 0, ..., None]], axis=-1)
    return network, torch.from_numpy(rgbd).float().movedim(-1, 1)


def dense_layers(network, image):
    """Channels last, as that is the quicker for the peer too."""
    x = network.grids_of(image)
    for stage in network.encoder:
        if isinstance(stage, grnn.Block):
            branch = stage.norm2(stage.conv2(stage.norm1(stage.conv1(x)).relu_()))
            x = branch.add_(stage.skip_norm(stage.skip(x)) if stage.skip else x).relu_()
        else:
            x = stage(x)
        yield x
    x = functional.normalize(x, dim=1)
    yield x
    yield network.occupancy_head(x).sigmoid()
