"""An encoder of format 1 must open, accept its network, and predict what it did when it was kept.

The archive was made from simulated data. To keep it small it has no figures and no report.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import whatwhere as ww

ARCHIVE = Path(__file__).with_name("encoder-format-1.tar.xz")


def network():
    """Its weights are exact in binary, and so the same on every machine."""
    module = nn.Sequential(nn.Conv2d(3, 2, 2), nn.ReLU(), nn.Conv2d(2, 1, 2))
    for weights in module.parameters():
        steps = torch.arange(weights.numel()).view_as(weights)
        weights.data = (steps * 5 % 7 - 3) / 8
    return ww.Model(module, size=4, mean=0.5, std=0.25, layers=["0", "2"])


def pattern():
    return (np.arange(3 * 4 * 4 * 3) * 37 % 256).astype(np.uint8).reshape(3, 4, 4, 3)


def test_it_opens_and_predicts_as_before(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    encoder = ww.load_encoder(tmp_path / "encoder", model=network())
    assert encoder.scores["layer"].tolist() == expected["layers"]
    assert encoder.scores["score"].tolist() == expected["scores"]
    predicted = encoder.predict(pattern())["subject"]
    np.testing.assert_allclose(predicted, expected["predicted"], atol=1e-3)
    assert "fitted again" in (encoder.save(tmp_path / "again") / "report.html").read_text()
