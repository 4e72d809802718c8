"""Models of transformers by name or folder, against the library's own hidden states."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as tf

import whatwhere as ww
from tests.helpers import images

SMALL = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SMALL | {"intermediate_size": 8, "image_size": 16, "patch_size": 8}
TEXT = SMALL | {"intermediate_size": 8, "vocab_size": 9, "bos_token_id": 0, "eos_token_id": 2}
LEVELS = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
SQUARE = {"height": 16, "width": 16}
CROPPING = LEVELS | {"size": {"shortest_edge": 20}, "crop_size": SQUARE}


def build(kind):
    torch.manual_seed(0)
    towers = {"text_config": TEXT | {"pad_token_id": 1}, "vision_config": VISION}
    if kind == "clip":
        return tf.CLIPModel(tf.CLIPConfig(**towers)), tf.CLIPImageProcessor(**CROPPING)
    if kind == "clip-classifier":
        network = tf.CLIPForImageClassification(tf.CLIPConfig(**towers))
        return network, tf.CLIPImageProcessor(**CROPPING)
    if kind == "blip":
        network = tf.BlipForImageTextRetrieval(tf.BlipConfig(**towers))
        return network, tf.BlipImageProcessor(size=SQUARE, **LEVELS)
    if kind == "depth":
        body = tf.Dinov2Config(**VISION, out_indices=[1, 2], reshape_hidden_states=False)
        neck = {"neck_hidden_sizes": [4, 4], "reassemble_factors": [2, 1], "fusion_hidden_size": 4}
        config = tf.DepthAnythingConfig(
            backbone_config=body, patch_size=8, reassemble_hidden_size=12, **neck
        )
        network = tf.DepthAnythingForDepthEstimation(config)
        return network, tf.DPTImageProcessor(size=SQUARE, **LEVELS)
    if kind == "siglip":
        processor = tf.SiglipImageProcessor(size=SQUARE, **LEVELS)
        return tf.SiglipModel(tf.SiglipConfig(**towers)), processor
    if kind == "videomae":
        network = tf.VideoMAEForVideoClassification(tf.VideoMAEConfig(num_frames=4, **VISION))
        return network, tf.VideoMAEImageProcessor(**CROPPING)
    if kind == "vjepa":
        predictor = {f"pred_{name}": value for name, value in SMALL.items()}
        config = tf.VJEPA2Config(
            crop_size=16, patch_size=8, frames_per_clip=4, **SMALL, **predictor
        )
        return tf.VJEPA2Model(config), tf.VJEPA2VideoProcessor(crop_size=16, **LEVELS)
    processor = tf.ViTImageProcessor(size=SQUARE, **LEVELS)
    if kind == "mae":
        return tf.ViTMAEModel(tf.ViTMAEConfig(**VISION)), processor
    return tf.ViTForImageClassification(tf.ViTConfig(**VISION)), processor


def saved(kind, folder):
    network, processor = build(kind)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network.eval(), processor


def assert_among(hidden_states, features):
    for state in hidden_states:
        alike = [found for found in features.values() if found.shape == state.shape]
        assert min(np.abs(found - state.numpy()).max() for found in alike) < 1e-4


@pytest.mark.parametrize(
    "kind",
    ["vit", "mae", "clip", "clip-classifier", "blip", "siglip", "depth", "videomae", "vjepa"],
)
@torch.no_grad()
def test_a_folder_gives_the_hidden_states_of_the_library(kind, tmp_path):
    network, processor = saved(kind, tmp_path)
    stimuli = images(2, 16)
    shown = [[image] * 4 for image in stimuli] if kind in ("videomae", "vjepa") else list(stimuli)
    (pixels,) = processor(
        shown, do_resize=False, do_center_crop=False, return_tensors="pt"
    ).values()
    extra = {}
    if kind == "mae":
        network.config.mask_ratio = 0.0
        extra["noise"] = torch.arange(4).expand(2, -1)
    tower = getattr(network, "vision_model", network)
    expected = tower(pixels, output_hidden_states=True, **extra).hidden_states

    features = ww.extract(f"hf:{tmp_path}", stimuli)
    assert_among(expected[1:], features)
    assert not any("text" in layer or "predictor" in layer for layer in features)

    trained = ww.load_model(f"hf:{tmp_path}")
    twin = ww.load_model(f"untrained:hf:{tmp_path}")
    assert twin.preprocessing() == trained.preprocessing()
    fresh = twin.module.state_dict()
    assert list(fresh) == list(trained.module.state_dict())
    for name, value in trained.module.state_dict().items():
        assert len(value.unique()) == 1 or not torch.equal(value, fresh[name]), name


@torch.no_grad()
def test_a_model_of_the_hub_matches_the_library_and_states_its_revision():
    name = "facebook/dinov2-small"
    try:
        model = ww.load_model(f"hf:{name}")
    except ww.InputError as error:
        if "could not be read from the Hugging Face Hub" not in str(error):
            raise
        pytest.skip("the Hub cannot be reached")
    stimuli = images(1, 224)
    processor = tf.AutoImageProcessor.from_pretrained(name, local_files_only=True)
    pixels = processor(list(stimuli), do_resize=False, do_center_crop=False, return_tensors="pt")
    network = tf.AutoModel.from_pretrained(name, local_files_only=True)
    expected = network(**pixels, output_hidden_states=True).hidden_states
    found = model.module(model.as_input(torch.from_numpy(stimuli)), output_hidden_states=True)
    torch.testing.assert_close(found.hidden_states[6], expected[6], atol=1e-4, rtol=0)
    assert len(model.provenance.partition("revision ")[2].partition(",")[0]) == 40
    assert f"transformers {tf.__version__}" in model.provenance


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "lacks"),
        ({"num_hidden_layers": 1}, "has no place in the network for"),
        ({"intermediate_size": 4}, "has another shape for"),
    ],
)
def test_weights_that_do_not_all_load_are_refused(changes, message, tmp_path):
    saved("vit", tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(ww.InputError, match=message):
        ww.load_model(f"hf:{tmp_path}")


def test_a_checkpoint_without_one_tensor_is_refused(tmp_path):
    saved("vit", tmp_path)
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    del tensors["vit.embeddings.cls_token"]
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ww.InputError, match=r"lacks embeddings\.cls_token"):
        ww.load_model(f"hf:{tmp_path}")


def test_remote_code_does_not_run(tmp_path):
    saved("vit", tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    edit_config(tmp_path, auto_map=auto_map)
    assert type(ww.load_model(f"hf:{tmp_path}").module) is tf.ViTModel
    edit_config(tmp_path, model_type="custom")
    with pytest.raises(ww.InputError, match="remote code is never run"):
        ww.load_model(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_without_a_processor_the_input_is_not_guessed(tmp_path):
    build("vit")[0].save_pretrained(tmp_path)
    with pytest.raises(ww.InputError, match="save its processor beside it"):
        ww.load_model(f"hf:{tmp_path}")
