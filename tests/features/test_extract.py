import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn

import whatwhere as ww
from tests.helpers import images, numbered_frames, raw, small_cnn
from whatwhere.features import extractor
from whatwhere.features.forward import ForwardPasses


def test_equals_a_plain_forward_pass_and_keeps_negative_values():
    network, stimuli = small_cnn(), images(5)
    features = ww.extract(ww.Model(network, size=8), stimuli, layers=["convs"])
    x = (torch.tensor(stimuli) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    assert list(features) == ["0", "4"]
    np.testing.assert_allclose(features["0"], network[0](x.permute(0, 3, 1, 2)).detach(), atol=1e-5)
    assert features["4"].min() < 0


def test_the_batch_and_training_mode_change_nothing():
    model, stimuli = raw(small_cnn().train()), images(9)
    together = ww.extract(model, stimuli[::-1])["5"][::-1]
    np.testing.assert_allclose(together[:2], ww.extract(model, stimuli[:2])["5"], atol=1e-6)
    assert model.module.training
    assert model.module[1].num_batches_tracked == 0


def test_a_layer_that_mixes_the_batch_is_refused():
    with pytest.raises(ww.InputError, match="rest of the batch"):
        ww.extract(raw(nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False))), images(4))


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice, self.tokens_first, self.parts = nn.Identity(), nn.Identity(), nn.Identity()

    def forward(self, x):
        x = self.twice(2 * self.twice(x)).view(len(x), 3, -1)
        self.tokens_first(x.transpose(0, 1))
        return self.parts({"a": x, "b": (x + 1, None)})["a"]


def test_each_output_appears_once_under_its_own_name():
    features = ww.extract(raw(Awkward()), images(3), layers=["all"])
    assert list(features) == ["twice", "twice#2", "tokens_first", "parts:a", "parts:b:0", "output"]
    np.testing.assert_array_equal(features["twice#2"], 2 * features["twice"])
    np.testing.assert_array_equal(features["tokens_first"], features["parts:a"])


def test_images_and_clips_go_through_either_kind_of_model():
    clip = numbered_frames(15, 8)[None]
    for sampling, frames in {"windows": [5, 6, 7, 8, 9], "even": [0, 3, 6, 9, 12]}.items():
        seen = ww.extract(raw(frames=5, sampling=sampling), clip)["output"][0, 0, :, 0, 0]
        np.testing.assert_allclose(255 * seen, frames, atol=1e-4)
    np.testing.assert_allclose(ww.extract(raw(frames=5), clip[:, 4])["output"] * 255, 4)
    np.testing.assert_allclose(
        ww.extract(raw(), [clip[0], clip[0, 2], clip[0, :3]])["output"][:, 0, 0, 0] * 255,
        [7, 2, 1],
        rtol=1e-6,
    )


def test_default_layers_and_readouts_of_a_transformer():
    model = ww.Model(timm.create_model("vit_tiny_patch16_224", img_size=32, depth=3), size=32)
    full, pooled, cls = (ww.extract(model, images(2), readout=r) for r in ("full", "pooled", "cls"))
    assert [name for name in full if name.startswith("blocks")] == [
        "blocks.0",
        "blocks.1",
        "blocks.2",
    ]
    assert "head" not in full
    np.testing.assert_allclose(pooled["blocks.1"], full["blocks.1"].mean(axis=1), atol=1e-6)
    np.testing.assert_array_equal(cls["blocks.1"], full["blocks.1"][:, 0])


def test_an_unknown_layer_lists_the_known_ones():
    with pytest.raises(ww.InputError, match="no layer 'conv9'; it has 3, 5"):
        ww.extract(raw(small_cnn()), images(2), layers=["conv9"])


def test_any_change_misses_the_cache(monkeypatch):
    passes = []
    batches = ForwardPasses.batches
    monkeypatch.setattr(ForwardPasses, "batches", lambda *a: passes.append(1) or batches(*a))

    def ran(model, stimuli, **options):
        passes.clear()
        ww.extract(model, stimuli, **options)
        return bool(passes)

    model, stimuli = raw(small_cnn()), images(4)
    assert ran(model, stimuli)
    assert not ran(replace(model, module=small_cnn(), name="other"), stimuli.copy())
    for change in ({"size": 9}, {"mean": 0.1}, {"fit": "pad"}):
        assert ran(replace(model, **change), stimuli)
    assert ran(model, stimuli, layers=["0"])
    assert ran(model, stimuli, readout="pooled")
    stimuli[3, 0, 0, 0] ^= 1
    assert ran(model, stimuli)
    model.module[4].weight.data[0, 0, 0, 0] += 1e-4
    assert ran(model, stimuli)
    model.module[0].register_forward_pre_hook(lambda _, x: x[0] * 2)
    assert ran(model, stimuli)


def test_layers_larger_than_the_cache_limit_still_come_whole(monkeypatch, cache):
    expected = ww.extract(raw(small_cnn()), images(50))
    monkeypatch.setenv("WHATWHERE_CACHE_LIMIT", "20kB")
    features = ww.extract(raw(small_cnn()), images(50)[::-1])
    for name in expected:
        np.testing.assert_allclose(features[name][::-1], expected[name], atol=1e-6)
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) <= 20_000


MEMORY_JOB = """
import numpy as np, psutil, torch, whatwhere as ww
rng = np.random.default_rng(0)
images = rng.integers(256, size=(100, 8, 8, 3), dtype=np.uint8)
data = ww.Dataset.from_arrays(images, rng.random((100, 9)))
ww.compare("pixels", data)
budget = psutil.Process().memory_info().rss + 400_000_000
wide = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 1), torch.nn.ReLU(), torch.nn.Conv2d(64, 64, 1))
ww.compare(ww.Model(wide, size=160), data, memory=budget)
peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(1024 * int(peak) / budget)
"""


def test_1300_megabytes_of_features_stay_within_the_budget():
    done = subprocess.run(
        [sys.executable, "-c", MEMORY_JOB], capture_output=True, text=True, check=True
    )
    assert float(done.stdout) <= 1


@pytest.mark.parametrize(("bytes_a_second", "stored"), [(1, False), (1e15, True)])
def test_many_features_are_stored_only_if_slow_to_make(bytes_a_second, stored, monkeypatch, cache):
    model, stimuli = raw(small_cnn()), [*images(300), numbered_frames(4, 8)]
    expected = ww.extract(model, stimuli)
    monkeypatch.setenv("WHATWHERE_CACHE", str(cache / "other"))
    monkeypatch.setattr(extractor, "_ALWAYS_STORED_BYTES", 0)
    monkeypatch.setattr(extractor, "_WORTH_STORING", bytes_a_second)
    for _ in range(2):
        found = ww.extract(model, stimuli)
        np.testing.assert_equal(found, expected)
        for values in found.values():
            values[:] = 0
    assert any((cache / "other").glob("*/*")) == stored


class Moody(nn.Module):
    def __init__(self):
        super().__init__()
        self.sometimes = nn.Identity()

    def forward(self, x):
        return self.sometimes(x) if x.any() else x


def test_a_layer_that_some_stimuli_skip_is_refused():
    with pytest.raises(ww.InputError, match="does not compute sometimes for every stimulus"):
        ww.extract(raw(Moody()), 0 * images(2), layers=["sometimes"])
