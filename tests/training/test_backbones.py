"""Any objective on any backbone that takes its kind of input."""

import pytest
import torch

import whatwhere as ww
from tests.support.training import first_batch, world_objective
from whatwhere.models.networks.backbones import BACKBONES
from whatwhere.training.start import OBJECTIVES

QUICK = {"preset": "tiny", "steps": 0, "batch_size": 2, "validation_batches": 1}


@pytest.mark.parametrize(
    ("backbone", "shape"),
    [
        ("pathways", (2, 3, 5, 16, 16)),
        ("grnn", (2, 4, 16, 16)),
        ("resnet", (2, 3, 64, 64)),
        ("vit", (2, 3, 16, 16)),
    ],
)
def test_a_backbone_gives_as_many_features_as_it_says(backbone, shape):
    kind = BACKBONES[backbone]
    network = kind(kind.architecture_class(**kind.presets["tiny"])).eval()
    inputs = torch.rand(shape) + 0.5
    assert network.embed(inputs).shape == (2, network.n_features)
    assert network.feature_map(inputs).shape[:2] == (2, network.n_features)


@pytest.mark.parametrize(
    ("objective", "settings", "message"),
    [
        ("simclr", {"backbone": "pathways"}, "takes clips, but .* images. Choose resnet or vit"),
        ("cpc", {"backbone": "vgg"}, "Unknown backbone 'vgg'"),
        ("dino", {"backbone": "resnet", "patch": 4}, "Unknown setting 'patch'"),
        ("simclr", {"width": 0}, "width cannot be 0"),
        ("grnn", {"grid": "20"}, "^The grid must be a multiple of 16, not 20"),
    ],
)
def test_what_does_not_fit_is_refused(objective, settings, message):
    with pytest.raises(ww.InputError, match=message):
        OBJECTIVES[objective].resolve("tiny", "default", settings)


def test_a_run_keeps_its_backbone_and_hands_it_on(tmp_path):
    first = ww.train("simclr", out=tmp_path / "first", backbone="vit", **QUICK)
    for other in (None, "resnet"):
        with pytest.raises(ww.InputError, match="backbone vit, not resnet"):
            ww.train("simclr", out=first, backbone=other, **QUICK)
    second = ww.train("simclr", out=tmp_path / "second", init=first, seed=1, **QUICK)
    torch.testing.assert_close(*(ww.load_model(run).module.state_dict() for run in (first, second)))


def test_a_teachers_batch_norm_follows_the_training_data_only():
    dino = world_objective("dino", backbone="resnet")
    batch = first_batch(dino, 4)
    running_mean = dino.backbone.network.bn1.running_mean
    dino.eval()(batch)
    assert not running_mean.any()
    dino.train()(batch)
    assert running_mean.all()
