"""The CPU kernels, against PyTorch's own operations."""

import threading

import numpy as np
import pytest
import torch

import whatwhere as ww
from tests.helpers import images
from tests.support import plain_cpc
from whatwhere._kernels import fused_block, stem_pool, team
from whatwhere.models.networks.pathways import Architecture, untrained


def error(found, true):
    return ((found - true).norm() / true.norm()).item()


@pytest.mark.parametrize(
    ("pathways", "shape", "n_fused"),
    [(2, (5, 32, 32), 6), (1, (5, 16, 96), 3), (2, (1, 64, 8), 6), (2, (5, 20, 20), 0)],
)
def test_the_pathways_without_gradients_equal_plain_pytorch(pathways, shape, n_fused, monkeypatch):
    ours = untrained(Architecture(pathways, depth=3, width=64), 0).eval()
    torch.manual_seed(0)
    for name, values in ours.state_dict().items():
        if "norm" in name and values.ndim:
            values.uniform_(0.5, 2) if "var" in name else values.normal_()
    plain = plain_cpc.Backbone(pathways, depth=3, width=64).eval()
    plain.load_state_dict(ours.state_dict())
    calls, run = [], fused_block.run
    monkeypatch.setattr(fused_block, "run", lambda *a: calls.append(1) or run(*a))
    clips = torch.randn(3, 3, *shape)
    with torch.no_grad():
        assert error(ours(clips), plain(clips)) < 1e-5
        assert len(calls) == n_fused
        with pytest.raises(RuntimeError, match="channels"):
            ours.path1.block2(torch.ones(1, 5, 5, 8, 8))
        for network in (ours, plain):
            altered = network.path1.block2.conv2
            altered.dilation, altered.padding = (1, 2, 2), (0, 2, 2)
        assert error(ours(clips), plain(clips)) < 1e-5


def test_a_default_of_double_precision_changes_no_feature():
    torch.manual_seed(0)
    network = untrained(Architecture(depth=2, width=64), 0).eval()
    clips = torch.randn(2, 3, 5, 32, 32)
    found = []
    try:
        for default in (torch.float64, torch.float32):
            torch.set_default_dtype(default)
            with torch.no_grad():
                found.append(network(clips))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(*found)


def test_with_the_kernels_off_the_features_are_the_same(monkeypatch):
    calls = []
    for module, name in ((fused_block, "run"), (stem_pool, "pool_and_moments")):
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=kernel, **k: calls.append(f) or f(*a, **k))
    model = untrained(Architecture(depth=2, width=64, size=32), 0).as_model("small")
    quick = ww.extract(model, images(2), device="cpu", cache=False)
    assert len(set(calls)) == 2
    calls.clear()
    monkeypatch.setenv("WHATWHERE_KERNELS", "0")
    plain = ww.extract(model, images(2), device="cpu", cache=False)
    assert not calls
    for layer, values in plain.items():
        np.testing.assert_allclose(quick[layer], values, rtol=1e-4, atol=1e-4)


def test_the_team_runs_side_by_side_keeps_order_and_passes_errors_on():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        # Each waits until all three have come, so one thread alone would time out.
        meeting = threading.Barrier(3, timeout=20)
        assert sorted(team.team_map(lambda _: meeting.wait(), range(3))) == [0, 1, 2]
        assert team.team_map(lambda n: 2 * n, range(50)) == list(range(0, 100, 2))
        with pytest.raises(ZeroDivisionError):
            team.team_map(lambda n: 1 / n, range(-20, 20))
    finally:
        torch.set_num_threads(before)
