import shutil

import numpy as np
import pytest
import torch

import whatwhere as ww
from tests.helpers import write_video
from whatwhere.models.sources import runs


def start(objective, out, data="world", **settings):
    small = {"preset": "tiny", "steps": 0, "batch_size": 2, "validation_batches": 1}
    return ww.train(objective, data, out=out, **small | settings)


def weights(run):
    return runs.load_tensors(run / runs.WEIGHTS)[0]


def test_weights_that_do_not_fill_the_backbone_are_refused(tmp_path):
    first = start("cpc", tmp_path / "first")
    with pytest.raises(ww.InputError, match="are of a pathways network, but simclr"):
        start("simclr", tmp_path / "second", init=first)
    with pytest.raises(ww.InputError, match="have width 32"):
        start("cpc", tmp_path / "second", init=first, width=64)
    tensors, description = runs.load_tensors(first / runs.WEIGHTS)
    del tensors["backbone.path2.block1.conv2.weight"]
    runs.save_tensors(tmp_path / "part.safetensors", tensors, description)
    with pytest.raises(ww.InputError, match=r"do not fit the network: backbone\.path2"):
        start("cpc", tmp_path / "second", init=tmp_path / "part.safetensors")
    assert not (tmp_path / "second").exists()


def test_a_momentum_copy_starts_from_the_given_backbone(tmp_path):
    first = start("grnn", tmp_path / "first", momentum=0, seed=1)
    second = weights(start("grnn", tmp_path / "second", momentum=0.9, init=first))
    for name, tensor in runs.backbone_weights(weights(first)).items():
        assert torch.equal(second[f"slow.{name}"], tensor)


def test_a_run_knows_its_input_whatever_it_is_called(tmp_path):
    rng = np.random.default_rng(0)
    for label in "ab":
        (tmp_path / "videos" / label).mkdir(parents=True)
        for index in range(4):
            frames = rng.integers(256, size=(12, 20, 20, 3), dtype=np.uint8)
            write_video(tmp_path / f"videos/{label}/{index}.mkv", frames)
    action = start("action", tmp_path / "x", tmp_path / "videos", frame_interval=0.05)
    alone = shutil.copy(action / runs.WEIGHTS, tmp_path / "y.safetensors")
    tensors, description = runs.load_tensors(action / runs.WEIGHTS)
    del description["frame_rate"]
    runs.save_tensors(action / runs.WEIGHTS, tensors, description)
    for model in map(ww.load_model, (action, alone)):
        assert model.frame_rate == 20
        assert model.paper_input["mean"] == 123 / 255
    other = ww.load_model(start("cpc", tmp_path / "action-2p"))
    assert other.frame_rate is None
    assert not other.paper_input

    (tmp_path / "videos/a").rename(tmp_path / "videos/c")
    relabelled = weights(start("action", tmp_path / "z", tmp_path / "videos", init=action, seed=1))
    assert not torch.equal(relabelled["classifier.weight"], tensors["classifier.weight"])


def test_a_published_checkpoint_is_told_by_what_it_holds(tmp_path, data):
    action = shutil.copy(data / "published/act_recog_p2.pth.tar", tmp_path / "cpc.pth.tar")
    cpc = shutil.copy(data / "published/cpc_p2.pth.tar", tmp_path / "act_recog.pth.tar")
    assert ww.load_model(action).paper_input["std"] == 75 / 255
    assert not ww.load_model(cpc).paper_input
    assert ww.load_model(cpc).frame_rate == 25 / 3
