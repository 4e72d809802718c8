"""The GRNN's twelve layers at 144^3, against a plain dense forward pass."""

import numpy as np
import torch

from benchmarks.measure import measure, report
from tests.support.plain_grnn import dense_layers, network_and_images
from whatwhere.models.networks import grnn


def job(dense):
    network, images = network_and_images()

    @torch.no_grad()
    def run():
        each = (
            dense_layers(network, one) if dense else network.layers_of(network.grids_of(one))
            for one in images.split(1)
        )
        return np.concatenate(
            [grnn.downsample(x).numpy().ravel() for layers in each for x in layers]
        )

    return run


def main():
    ours, dense = (measure(job, dense, repeats=2) for dense in (False, True))
    np.testing.assert_allclose(ours.value, dense.value, atol=1e-4)
    report("GRNN features of 3 images at 144^3", ours, {"dense": dense}, 2)
