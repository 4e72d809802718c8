import shutil

import numpy as np
import pytest
import torch
from torchvision import models

import whatwhere as ww
from tests.helpers import images, raw
from tests.support import plain_cpc
from whatwhere.models.networks.pathways import Architecture, PathwayNetwork
from whatwhere.models.networks.stem import Stem


@pytest.mark.parametrize("name", ["cpc_p2", "act_recog_p1", "act_recog_p2"])
def test_published_checkpoints_reproduce_every_layer(data, name):
    with np.load(data / "published/expected.npz") as file:
        expected = dict(file)
    features = ww.extract(
        data / f"published/{name}.pth.tar", expected["frames"].reshape(16, 5, 64, 64, 3)
    )
    assert {f"{name}/{layer}" for layer in features} == {
        k for k, v in expected.items() if k.startswith(name) and v.ndim
    }
    for layer, values in features.items():
        np.testing.assert_allclose(
            values.mean(axis=(2, 3, 4)), expected[f"{name}/{layer}"], atol=1e-4
        )


def test_a_published_name_uses_the_downloaded_file(data, cache):
    (cache / "weights").mkdir()
    shutil.copy(data / "published/cpc_p2.pth.tar", cache / "weights")
    assert ww.load_model("cpc-2p").module.pathway_names == ["path1", "path2"]


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": Trap()}, tmp_path / "x.pth")
    with pytest.raises(ww.InputError, match=r"x\.pth is damaged or is not"):
        ww.load_model(tmp_path / "x.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("pathways", "count"), [(1, 303_552), (2, 153_824)])
def test_parameter_counts(pathways, count):
    assert sum(p.numel() for p in PathwayNetwork(Architecture(pathways)).parameters()) == count


def test_four_pathways_and_seeds():
    a, b, c = (
        ww.extract("untrained-4p", images(1), layers=["path4.block10"], seed=s)["path4.block10"]
        for s in (0, 0, 1)
    )
    assert a.shape == (1, 32, 5, 16, 16)
    assert np.array_equal(a, b)
    assert not np.allclose(a, c)


def test_gabor_filters_prefer_their_own_direction():
    t, y, x = np.ogrid[:5, :64, :64]
    angles = np.arange(8) * np.pi / 4
    waves = [np.sin(0.8 * (x * np.cos(a) + y * np.sin(a)) - 2 * np.pi * t / 5) for a in angles]
    clips = np.repeat((127 + 100 * np.array(waves))[..., None], 3, axis=-1).astype(np.uint8)
    energy = ww.extract("gabor", clips)["energy"]
    assert energy.shape == (8, 60, 64, 64)
    assert energy.mean(axis=(2, 3)).argmax(axis=1).tolist() == list(range(8))


@pytest.mark.parametrize(("name", "shape"), [("resnet18", (512, 7, 7)), ("r3d_18", (512, 2, 7, 7))])
def test_torchvision_loader_with_random_weights(name, shape, monkeypatch):
    weights = models.get_model(name).state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    table = ww.layers(f"torchvision:{name}").set_index("layer")
    assert table.loc["layer4.1", "shape"] == shape
    assert table["default"].sum() == 10


def test_a_users_file_declares_its_input(tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch, whatwhere as ww\n"
        "def make():\n"
        "    return ww.Model(torch.nn.Identity(), axes='BTHWC', frames=3, size=(4, 6))\n"
    )
    model = ww.load_model(f"{tmp_path}/net.py:make")
    assert model.name == "net:make"
    assert ww.extract(model, images(2))["output"].shape == (2, 3, 4, 6, 3)


def test_padding_and_cropping():
    wide = np.full((1, 4, 8, 3), 255, np.uint8)
    wide[:, :, :2] = 0
    assert ww.extract(raw(fit="pad"), wide)["output"][0, 0, :, 5].tolist() == [
        0,
        0,
        1,
        1,
        1,
        1,
        0,
        0,
    ]
    assert ww.extract(raw(size=4, fit="crop"), wide)["output"].min() == 1


@pytest.mark.parametrize("name", ["nonsense", "timm:nonsense", "torchvision:nonsense"])
def test_unknown_models(name):
    with pytest.raises(ww.InputError, match=f"Unknown model '{name}'"):
        ww.load_model(name)


@pytest.mark.parametrize(("height", "width"), [(16, 16), (9, 22)])
@pytest.mark.parametrize("blank", [False, True])
def test_the_quick_stem_equals_the_plain_one_also_where_values_tie(height, width, blank):
    torch.manual_seed(0)
    ours, plain = Stem(16), plain_cpc.Stem(16)
    ours.norm.weight.data[::3] *= -1
    plain.load_state_dict(ours.state_dict())
    clips = torch.randn(3, 3, 5, height, width)
    clips[0] *= not blank
    outputs = [stem(clips) for stem in (ours, plain)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    sum(output.square().mean() for output in outputs).backward()
    torch.testing.assert_close(ours.conv.weight.grad, plain.conv.weight.grad, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(ours.eval()(clips), plain.eval()(clips), atol=1e-4, rtol=0)
