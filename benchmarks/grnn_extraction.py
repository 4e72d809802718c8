"""The GRNN's twelve layers at 144^3, against a plain dense forward pass."""

import numpy as np
import torch
from torch.nn import functional

from benchmarks.measure import measure, report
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
    yield (x := functional.normalize(x, dim=1))
    yield network.occupancy_head(x).sigmoid()


def job(dense):
    network, images = network_and_images()

    @torch.no_grad()
    def run():
        each = (
            dense_layers(network, one) if dense else network.layers_of(network.grids_of(one))
            for one in images.split(1)
        )
        return np.concatenate([grnn.shrunk(x).numpy().ravel() for layers in each for x in layers])

    return run


def main():
    ours, dense = (measure(job, dense, repeats=2) for dense in (False, True))
    np.testing.assert_allclose(ours.value, dense.value, atol=1e-4)
    report("GRNN features of 3 images at 144^3", ours, {"dense": dense}, 2)
