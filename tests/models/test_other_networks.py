"""Networks that other people and other libraries made."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

import whatwhere as ww
from tests.helpers import images, raw, responses_to, small_cnn

SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 16, "patch_size": 8}


def output_of(model, stimuli):
    with torch.no_grad():
        return copy.deepcopy(model.module).eval()(model.as_input(torch.from_numpy(stimuli)))


def small_resnet_for_cifar():
    network = torchvision.models.resnet18()
    network.conv1 = nn.Conv2d(3, 64, 3, 1, 1, bias=False)
    return network


@pytest.mark.parametrize(
    "make",
    [small_cnn, small_resnet_for_cifar, lambda: nn.Sequential(timm.create_model("test_vit"))],
)
def test_a_bare_module_of_unknown_input_is_asked_about(make):
    with pytest.raises(ww.InputError, match=r"not known\. Declare it, as in ww\.Model"):
        ww.load_model(make())


def test_a_librarys_network_gets_its_librarys_input():
    vit = ww.load_model(timm.create_model("vit_tiny_patch16_224", depth=1, img_size=(32, 48)))
    assert (vit.shape, vit.mean) == ((32, 48), (0.5, 0.5, 0.5))
    headless = torchvision.models.efficientnet_b1()
    headless.classifier = nn.Identity()
    assert ww.load_model(headless).shape == (240, 240)
    video = ww.load_model(torchvision.models.video.mc3_18())
    assert (video.shape, video.frames, video.frame_rate) == ((112, 112), 16, 15)


@pytest.mark.parametrize("kind", ["ViT", "MobileViT"])
def test_a_saved_transformers_network_gets_what_its_processor_makes(kind, tmp_path):
    if kind == "ViT":
        network = transformers.ViTModel(transformers.ViTConfig(**VISION))
        processor = transformers.ViTImageProcessor(size=16, image_mean=[0.1, 0.2, 0.3])
    else:
        network = transformers.MobileViTModel(transformers.MobileViTConfig())
        processor = transformers.MobileViTImageProcessor(size=16, crop_size=16)
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    model = ww.load_model(transformers.AutoModel.from_pretrained(tmp_path))
    stimuli = images(2, 16)
    expected = processor(list(stimuli), return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(model.as_input(torch.from_numpy(stimuli)), expected)


def test_of_two_towers_the_vision_tower_is_read():
    text = SMALL | {"vocab_size": 9, "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=VISION))
    model = ww.load_model(clip)
    found = ww.extract(model, images(2, 16), layers=["visual_projection"])["visual_projection"]
    tower = clip.vision_model(model.as_input(torch.from_numpy(images(2, 16)))).pooler_output
    np.testing.assert_allclose(found, clip.visual_projection(tower).detach(), atol=1e-5)


def test_a_network_that_needs_more_than_pixels_is_told_how():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.visual = nn.Conv2d(3, 2, 1)

        def forward(self, image, text):
            return self.visual(image), text

    with pytest.raises(ww.InputError, match=r"vision tower \(its parts are visual\)"):
        ww.layers(raw(Pair()))


def test_compiled_and_exported_networks_give_the_same_layers():
    network = small_cnn().eval()
    expected = ww.extract(raw(network), images(3))
    example = (torch.zeros(2, 3, 8, 8),)
    compiled = torch.compile(network, backend="eager")
    compiled(*example)
    exported = torch.export.export(network, example, dynamic_shapes=({0: torch.export.Dim("n")},))
    for module in (compiled, exported):
        found = ww.extract(raw(module), images(3), layers=list(expected))
        for layer, values in expected.items():
            np.testing.assert_allclose(found[layer], values, atol=1e-6)
    assert list(ww.extract(raw(compiled), images(3))) == list(expected)
    with pytest.raises(ww.InputError, match="free batch size"):
        ww.layers(raw(torch.export.export(network, example).module()))


class Restless(nn.Module):
    """Changes all that it can of itself, in `forward` and in `eval`."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1)
        self.register_buffer("centre", torch.zeros(4, 1, 1))
        self.n_calls = 0
        self.seen = {"inputs": []}
        self.adaptation = SimpleNamespace(gain=np.ones(1))

    def train(self, mode=True):
        self.conv.bias.data += 0 if mode else 1
        return super().train(mode)

    def forward(self, x):
        self.conv.weight.mul_(0.5)
        self.conv.bias.data = self.conv.bias.data + 1
        maps = self.conv(x) - self.centre + self.n_calls
        self.centre.add_(maps.mean())
        self.n_calls += 1
        self.seen["inputs"].append(x)
        self.adaptation.gain *= 0.5
        maps = maps * self.adaptation.gain.item()
        self.latest = maps
        return maps.squeeze()


def test_a_network_is_left_as_found_and_no_batch_changes_the_next():
    model = raw(Restless(), layers=["output"])
    before = copy.deepcopy(model.module)
    stimuli = images(257)
    found = ww.extract(model, stimuli)["output"]
    np.testing.assert_allclose(found, output_of(model, stimuli), atol=1e-6)
    torch.testing.assert_close(model.module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert vars(model.module).keys() == vars(before).keys()
    assert (model.module.training, model.module.n_calls, model.module.seen) == (
        True,
        0,
        {"inputs": []},
    )
    assert model.module.adaptation.gain == 1
    assert not model.module.conv._forward_hooks


@pytest.mark.parametrize(
    "mix", [lambda x: x / x.max(), lambda x: x - x.min(), lambda x: x - x[0], lambda x: x.flip(0)]
)
def test_a_layer_that_depends_on_its_batch_is_refused(mix):
    network = nn.Sequential(nn.Conv2d(3, 2, 1))
    network.register_forward_pre_hook(lambda _, inputs: mix(inputs[0]))
    with pytest.raises(ww.InputError, match="rest of the batch"):
        ww.extract(raw(network), images(2))


def test_threads_may_share_a_network():
    model = raw(small_cnn().train(), layers=["4"])
    sets = [images(3, seed=seed) for seed in range(6)]
    expected = [output_of(model, stimuli) for stimuli in sets]
    model.module[0].register_forward_hook(lambda *_: time.sleep(0.005))
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda stimuli: ww.extract(model, stimuli)["4"], sets))
    np.testing.assert_allclose(np.maximum(found, 0), np.stack(expected), atol=1e-6)
    assert model.module[1].training


@pytest.mark.parametrize("frames", [None, 2])
def test_a_name_changes_no_score_under_the_papers_protocol(frames):
    data = ww.Dataset.from_arrays(images(12), responses_to(images(12)))
    models = [
        raw(nn.Tanh(), frames=frames, name=name) for name in ("x", "pixels", "gabor", "action-x")
    ]
    assert ww.compare(models, data, protocol="paper").summary.score.nunique() == 1


def test_a_name_of_both_a_run_and_a_built_in_model_is_asked_about(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gabor").mkdir()
    assert ww.load_model("gabor").layers == ["energy"]
    ww.train("simclr", out="gabor", preset="tiny", steps=1, batch_size=2, validation_batches=1)
    with pytest.raises(ww.InputError, match=r"\./gabor for the folder, or builtin:gabor"):
        ww.load_model("gabor")
    assert ww.load_model("builtin:gabor").layers == ["energy"]
    assert ww.load_model("./gabor").kind == "image"
