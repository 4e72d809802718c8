"""`ww.extract`, cache and all, against a plain evaluation-mode forward pass with hooks."""

import tempfile
from pathlib import Path

import numpy as np
import torch

import whatwhere as ww
from benchmarks import hooks
from benchmarks.measure import measure, report
from tests.support.plain_cpc import Backbone
from whatwhere.world import render, sample_scenes

N_CLIPS, N_IMAGES = 400, 200


def sample(features):
    return np.concatenate(
        [own.reshape(len(own), -1)[::7, ::101].ravel() for own in features.values()]
    )


def pathways(batch_size, readout):
    model, extract = ww.load_model("untrained-2p"), ww.extract
    clips = render(sample_scenes(N_CLIPS), 5).colour
    if batch_size is None:
        return lambda: sample(extract(model, clips, readout=readout, device="cpu"))
    plain = Backbone().eval()
    plain.load_state_dict(model.module.state_dict())
    read = (lambda x: x) if readout == "full" else (lambda x: x.mean(dim=(2, 3, 4)))

    def batches():
        for part in torch.from_numpy(clips).split(batch_size):
            yield model.as_input(part).contiguous()

    return lambda: sample(hooks.hooked(plain, model.layers, batches(), N_CLIPS, read))


def outside(batch_size, paths):
    network, extract = hooks.network(), ww.extract
    if batch_size is None:
        return lambda: sample(extract(network, paths, layers=hooks.STAGES, device="cpu"))
    return lambda: sample(
        hooks.hooked(network, hooks.STAGES, hooks.image_batches(paths, batch_size), N_IMAGES)
    )


def side_by_side(title, job, argument, target, operations=None):
    ours = measure(job, None, argument, repeats=2)
    peers = {f"hooks, batches of {n}": measure(job, n, argument, repeats=2) for n in (4, 32)}
    for peer in peers.values():
        np.testing.assert_allclose(ours.value, peer.value, atol=1e-4 * np.abs(peer.value).max())
    report(title, ours, peers, target, operations=operations)


def main():
    for readout in ("full", "pooled"):
        side_by_side(f"21 {readout} layers of two pathways, {N_CLIPS} clips", pathways, readout, 2)
    with tempfile.TemporaryDirectory() as folder:
        paths = hooks.write_images(Path(folder), N_IMAGES)
        title = f"ResNet-18's stages, {N_IMAGES} JPEG files"
        side_by_side(title, outside, paths, 1, N_IMAGES * hooks.RESNET_OPERATIONS)
