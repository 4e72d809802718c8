"""Whatever changes what a network computes must miss the cache."""

import gc
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import whatwhere as ww
from tests.helpers import images, raw
from whatwhere.models.fingerprint import model_digest

GAINS = [1.0] * 40


class Adjustable(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv2d(3, 40, 1)
        self.options = {"silenced": []}

    def forward(self, x):
        x = self.conv(x) * torch.tensor(GAINS)[:, None, None]
        for channel in self.options["silenced"]:
            x[:, channel, -1, -1] = 0
        return x


def by_hook(network, channel, _patch):
    network.conv.register_forward_hook(lambda *a: a[2].index_fill(1, torch.tensor([channel]), 0))


def by_attribute(network, channel, _patch):
    network.options["silenced"].append(channel)


def by_global(_network, channel, patch):
    patch.setitem(globals(), "GAINS", [float(c != channel) for c in range(40)])


def by_weight(network, channel, _patch):
    network.conv.weight.data[channel] = 0


def by_clipping_what_noise_never_reaches(network, channel, _patch):
    network.register_forward_pre_hook(lambda _, x: x[0].clamp(max=0.9 + channel / 1000))


@given(
    st.sampled_from(
        [by_hook, by_attribute, by_global, by_weight, by_clipping_what_noise_never_reaches]
    ),
    st.integers(0, 39),
)
def test_a_lesion_of_any_kind_gives_the_lesioned_features(lesion, channel):
    model = raw(Adjustable(), size=32, layers=["output"])
    stimuli = images(2, 32)
    healthy = ww.extract(model, stimuli)["output"]
    before = model_digest(model)
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        lesion(model.module, channel, patch)
        expected = model.module(model.as_input(torch.from_numpy(stimuli)))
        np.testing.assert_allclose(ww.extract(model, stimuli)["output"], expected, atol=1e-6)
        assert model_digest(model) not in (None, before)
    assert not np.allclose(healthy, expected)


class Branching(nn.Module):
    """What it does with white stimuli, no run on noise can show."""

    def __init__(self, is_white):
        super().__init__()
        self.is_white = is_white
        self.gain = 1.0

    def forward(self, x):
        return self.gain * x if self.is_white(x) else x + 0


@pytest.mark.parametrize(
    "is_white",
    [
        lambda x: x.min() == 1,
        lambda x: x.numpy().min() == 1,
        lambda x: min(x.flatten().tolist()) == 1,
        lambda x: not len(x[x < 1]),
    ],
)
def test_a_network_that_looks_at_its_input_is_not_cached(is_white, cache):
    model = raw(Branching(is_white))
    white = np.full((2, 8, 8, 3), 255, np.uint8)
    for model.module.gain in (2.0, 3.0):
        assert ww.extract(model, white)["output"].max() == model.module.gain
    assert model_digest(model) is None
    gc.collect()
    assert not any(cache.glob("*/*"))


MODEL_FILE = """
import whatwhere as ww
from torch import nn
import parts

class Scale(nn.Module):
    def forward(self, x):
        from late import OFFSET
        return parts.GAIN * x + OFFSET

def make():
    return ww.Model(Scale(), size=2, mean=0.0, std=1.0)
"""


def test_each_model_file_has_its_own_neighbours_as_they_are_now(tmp_path):
    def write(folder, gain):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "net.py").write_text(MODEL_FILE)
        (tmp_path / folder / "parts.py").write_text(f"GAIN = {gain}")
        (tmp_path / folder / "late.py").write_text(f"OFFSET = {10 * gain}")
        return ww.load_model(f"{tmp_path / folder}/net.py:make")

    path = list(sys.path)
    models = [write("a", 1), write("b", 2)]
    white = np.full((1, 2, 2, 3), 255, np.uint8)
    assert [ww.extract(model, white)["output"].max() for model in models] == [11, 22]
    assert ww.extract(write("a", 3), white)["output"].max() == 33
    assert sys.path == path
    assert "parts" not in sys.modules
