from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import whatwhere as ww
from whatwhere.models.networks.slowfast import SlowFast


def test_slowfast_has_the_published_size_and_takes_a_checkpoint(cache):
    torch.manual_seed(0)
    network = SlowFast().network
    # The figure of the PyTorchVideo model zoo.
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 2) == 34.57
    for module in network.modules():
        if isinstance(module, nn.BatchNorm3d):
            nn.init.uniform_(module.weight, 0.5, 1)
    weights = network.state_dict()
    (cache / "weights").mkdir()
    torch.save({"model_state": weights}, cache / "weights/slowfast-8x8-r50.pyth")
    model = replace(ww.load_model("slowfast"), size=32, frame_rate=None)
    clip = np.random.default_rng(0).integers(256, size=(1, 32, 32, 32, 3), dtype=np.uint8)
    features = ww.extract(model, clip)

    assert {name: values.shape[1:] for name, values in features.items()} == {
        f"{pathway}.stage{stage + 1}": (widths[stage], n_frames, side, side)
        for stage, side in enumerate((8, 8, 4, 2, 1))
        for pathway, n_frames, widths in (
            ("slow", 8, (80, 320, 640, 1280, 2048)),
            ("fast", 32, (8, 32, 64, 128, 256)),
        )
    }
    assert [model.pathway(name) for name in features] == ["slow", "fast"] * 5
    frames = (torch.from_numpy(clip).movedim(-1, 1) / 255 - 0.45) / 0.225
    stem = "blocks.0.multipathway_blocks.0"
    maps = functional.conv3d(
        frames[:, :, [0, 4, 8, 13, 17, 22, 26, 31]],
        weights[f"{stem}.conv.weight"],
        stride=(1, 2, 2),
        padding=(0, 3, 3),
    )
    maps = (maps * weights[f"{stem}.norm.weight"].view(-1, 1, 1, 1)).relu()
    expected = functional.max_pool3d(maps, (1, 3, 3), (1, 2, 2), (0, 1, 1))
    np.testing.assert_allclose(features["slow.stage1"][:, :64], expected, atol=1e-4)
