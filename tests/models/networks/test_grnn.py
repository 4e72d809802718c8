import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import whatwhere as ww
from tests.helpers import write_folder
from tests.support.plain_grnn import dense_layers, network_and_images
from whatwhere.models.networks import grnn


def test_skipping_empty_space_equals_a_dense_pass():
    network, images = network_and_images(grid=96, width=4, n_images=1)
    with torch.no_grad():
        for ours, plain in zip(
            network.layers_of(network.grids_of(images)), dense_layers(network, images), strict=True
        ):
            whole = ours if isinstance(ours, torch.Tensor) else ours.dense()
            torch.testing.assert_close(whole, plain, rtol=1e-4, atol=1e-5)
            torch.testing.assert_close(
                grnn.downsample(ours), grnn.downsample(plain), rtol=1e-4, atol=1e-5
            )


def test_the_full_size_has_the_papers_parameters_and_layers_are_read_small():
    assert sum(p.numel() for p in grnn.GRNN(grnn.Architecture()).parameters()) == pytest.approx(
        365_000, rel=0.01
    )
    assert [
        grnn.downsample(torch.empty(1, 32, *[side] * 3, device="meta")).shape[-1]
        for side in (144, 36)
    ] == [18, 18]


def tiny():
    torch.manual_seed(0)
    return grnn.GRNN(grnn.Architecture(grid=16, width=4, size=32)).as_model("grnn")


def test_own_depth_is_joined_by_id_in_any_unit_and_is_part_of_the_cache_key(tmp_path):
    images = write_folder(tmp_path, n=4, size=16)
    depth = np.random.default_rng(0).integers(500, 1000, (4, 16, 16)).astype(np.uint16)
    (tmp_path / "depth").mkdir()
    for index in range(3):
        Image.fromarray(depth[index]).save(tmp_path / f"depth/img{index}.png")
    with pytest.raises(ww.InputError, match=r"no file in .*depth: img3"):
        ww.load_dataset(tmp_path)
    np.save(tmp_path / "depth/img3.npy", depth[3] / 1024)
    features = ww.extract(tiny(), ww.load_dataset(tmp_path))
    assert tuple(features) == grnn.LAYERS

    def from_arrays(maps):
        return ww.extract(tiny(), ww.Dataset.from_arrays(images, np.zeros((4, 3)), depth=maps))[
            "features"
        ]

    np.testing.assert_allclose(from_arrays(depth), features["features"], atol=1e-4)
    assert not np.allclose(from_arrays(depth[::-1]), features["features"], atol=1e-4)
    with pytest.raises(ww.InputError, match="no usable depth"):
        from_arrays(0 * depth)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_depth_model_runs_once_for_each_image_and_is_never_made_up(tmp_path, monkeypatch):
    torch.manual_seed(0)
    config = transformers.DPTConfig(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=32,
        patch_size=8,
        backbone_out_indices=[0, 1, 2, 3],
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        initializer_range=0.3,
    )
    transformers.DPTForDepthEstimation(config).save_pretrained(tmp_path / "dpt")
    transformers.DPTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
        tmp_path / "dpt"
    )
    write_folder(tmp_path / "data", n=12, size=16)
    result = ww.compare(tiny(), tmp_path / "data", depth_model=str(tmp_path / "dpt"))
    assert result.scores["score"].notna().all()
    assert result.record["models"]["grnn"]["depth"] == "dpt"
    monkeypatch.setattr(transformers.DPTForDepthEstimation, "forward", None)
    ww.compare(tiny(), tmp_path / "data", depth_model=str(tmp_path / "dpt"), readout="pooled")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ww.InputError, match="could not be loaded"):
        ww.compare(tiny(), tmp_path / "data", depth_model=str(tmp_path / "empty"))
