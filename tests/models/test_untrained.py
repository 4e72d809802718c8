"""An untrained twin keeps the architecture and the input, and nothing that was learned."""

from dataclasses import replace

import pytest
import timm
import torch
import torchvision
from torch import nn

import whatwhere as ww
from tests.helpers import raw
from whatwhere.models.sources.untrained import untrained_model

NETWORK = """
import torch
from torch import nn
import whatwhere as ww

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.token = nn.Parameter(5 * torch.randn(1, 4, 6, 6))
        self.scale = nn.Parameter(torch.full((4, 1, 1), 1e-3))
        self.register_buffer("ramp", torch.arange(6.0))

    def forward(self, x):
        return self.norm(self.conv(x)) * self.scale + self.token + self.ramp

def saved():
    return torch.load(__file__.replace(".py", ".pt"))

def wrapped(network):
    return ww.Model(network, size=8, mean=0.3, std=0.2)

def loaded():
    network = Net()
    network.load_state_dict(saved())
    return wrapped(network)

def loaded_after_seeding():
    torch.manual_seed(0)
    return loaded()

def copied():
    network = Net()
    for name, value in network.state_dict().items():
        value.copy_(saved()[name])
    return wrapped(network)

def copied_then_loaded():
    network = Net()
    network.token.data.copy_(saved()["token"] + 1)
    network.load_state_dict(saved())
    return wrapped(network)
"""


@torch.no_grad()
def as_if_trained(network, keep=()):
    """Every learned value is near 100, which no initialiser gives."""
    for name, value in network.state_dict().items():
        if value.is_floating_point() and name not in keep:
            value.copy_(100 + torch.rand_like(value))
    return network


def assert_nothing_survives(network):
    for name, value in network.state_dict().items():
        assert value.abs().max() < 50, name


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "net.py"
    path.write_text(NETWORK)
    names = {}
    exec(NETWORK, names)
    trained = as_if_trained(names["Net"](), keep=["ramp"])
    torch.save(trained.state_dict(), tmp_path / "net.pt")
    return path


@pytest.mark.parametrize(
    "function", ["loaded", "loaded_after_seeding", "copied", "copied_then_loaded"]
)
def test_a_users_file_loses_its_weights_however_it_loads_them(function, file):
    first, again, other = (ww.load_model(f"untrained:{file}:{function}", seed=s) for s in (0, 0, 1))
    assert_nothing_survives(first.module)
    assert first.name == f"untrained:net:{function}"
    assert first.preprocessing() == ww.load_model(f"{file}:{function}").preprocessing()
    assert torch.equal(first.module.ramp, torch.arange(6.0))
    for name in ("conv.weight", "token"):
        assert torch.equal(first.module.get_parameter(name), again.module.get_parameter(name))
        assert not torch.equal(first.module.get_parameter(name), other.module.get_parameter(name))


def test_a_users_file_starts_as_its_constructor_says(file):
    twin = ww.load_model(f"untrained:{file}:loaded").module
    assert (twin.scale == 1e-3).all()
    assert 4 < twin.token.std() < 6


def test_a_library_network_in_memory_starts_as_its_library_does():
    network = as_if_trained(timm.create_model("test_convnext", num_classes=3))
    twin = untrained_model(raw(nn.Sequential(network), size=32), seed=0).module
    assert_nothing_survives(twin)
    scales = [value for name, value in twin.named_parameters() if name.endswith("gamma")]
    assert scales
    assert all((value == 1e-6).all() for value in scales)
    assert all((value >= 100).all() for value in network.parameters())


def test_frozen_batch_norms_forget_their_statistics():
    frozen = as_if_trained(nn.Sequential(nn.Conv2d(3, 4, 1), torchvision.ops.FrozenBatchNorm2d(4)))
    assert_nothing_survives(untrained_model(raw(frozen), seed=0).module)


def test_a_bare_tensor_that_the_twin_keeps_is_named(caplog):
    network = nn.Conv2d(3, 4, 1)
    network.grid = torch.randn(4, 4)
    with caplog.at_level("INFO", "whatwhere"):
        untrained_model(raw(network), seed=0)
    assert "keeps grid" in caplog.text


def test_what_might_have_been_learned_stops_the_twin():
    network = nn.Conv2d(3, 4, 1)
    network.register_buffer("codebook", torch.randn(8, 4))
    with pytest.raises(ww.InputError, match="holds codebook, which may have been learned"):
        untrained_model(raw(network), seed=0)
    with pytest.raises(ww.InputError, match="would keep the trained values of weight"):
        untrained_model(replace(raw(network), untrained=lambda _seed: network), seed=0)


@pytest.mark.parametrize("name", ["timm:test_resnet", "torchvision:squeezenet1_1", "cpc-1p"])
def test_a_twin_by_name_downloads_nothing_and_follows_the_seed(name, cache):
    first, other = (ww.load_model(f"untrained:{name}", seed=seed) for seed in (0, 1))
    assert first.name == f"untrained:{name}"
    assert not torch.equal(next(first.module.parameters()), next(other.module.parameters()))
    assert not list(cache.iterdir())
