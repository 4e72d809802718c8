"""The CPU kernels, against PyTorch's own operations."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import whatwhere as ww
from benchmarks import plain_cpc
from tests.helpers import images
from whatwhere.models import fused_block, team, winograd
from whatwhere.models.pathways import Architecture, untrained
from whatwhere.models.vectors import FEATURES, LANES


def error(found, true):
    return ((found - true).norm() / true.norm()).item()


@given(*(st.integers(1, n) for n in (5, 3, 3, 23, 23)), st.booleans())
def test_winograd_equals_a_convolution_in_double_precision(n, n_in, n_out, height, width, biased):
    torch.manual_seed(0)
    x = torch.randn(n, height, width, n_in * LANES).movedim(-1, 1)
    conv = nn.Conv2d(n_in * LANES, n_out * LANES, 3, padding=1, bias=biased)
    found = winograd.convolve(x, conv.weight, conv.bias)
    assert error(found, conv.double()(x.double())) < 3e-6
    last = winograd.convolve(x[-1:], conv.float().weight, conv.bias)
    assert torch.equal(last, found[-1:])


class Halved(nn.Conv2d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, weight / 2, bias)


def test_only_plain_convolutions_take_the_short_cut_and_the_network_is_left_as_it_was(monkeypatch):
    torch.manual_seed(0)
    forms = [
        {"padding": 1},
        {"padding": "same"},
        {"padding": 0},
        {"padding": 1, "padding_mode": "reflect"},
        {"padding": 1, "groups": 2},
        {"padding": 1, "dilation": 2},
        {"padding": 1, "stride": 2},
    ]
    network = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        *(nn.Conv2d(32, 32, 3, **form) for form in forms),
        nn.Conv2d(32, 32, 5, padding="same"),
        Halved(32, 32, 3, padding=1),
    )
    calls, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *a: calls.append(a[1]) or convolve(*a))
    model, stimuli = ww.Model(network, size=18), images(3, 18)
    found = torch.from_numpy(ww.extract(model, stimuli, layers=["9"], device="cpu")["9"])
    expected = [network[1].weight, network[2].weight] if "+avx2" in FEATURES else []
    assert list(map(id, calls)) == list(map(id, expected))
    assert not any("_conv_forward" in vars(part) for part in network)
    assert error(found, network(model.as_input(torch.from_numpy(stimuli)))) < 1e-5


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
    conv, network = nn.Conv2d(32, 32, 3), untrained(Architecture(depth=2, width=64), 0).eval()
    x, clips = torch.randn(2, 8, 8, 32).movedim(-1, 1), torch.randn(2, 3, 5, 32, 32)
    found = []
    try:
        for default in (torch.float64, torch.float32):
            torch.set_default_dtype(default)
            with torch.no_grad():
                found.append([winograd.convolve(x, conv.weight, None), network(clips)])
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(*found)


def test_the_team_keeps_order_and_passes_errors_on():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert team.team_map(lambda n: 2 * n, range(50)) == list(range(0, 100, 2))
        with pytest.raises(ZeroDivisionError):
            team.team_map(lambda n: 1 / n, range(-20, 20))
    finally:
        torch.set_num_threads(before)
