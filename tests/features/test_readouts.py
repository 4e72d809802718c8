"""Pooled and class-token readouts, against the axes that each network is known to have."""

import numpy as np
import pytest
import timm
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import whatwhere as ww
from tests.helpers import images, raw


def readouts(model, layer, stimuli=None):
    stimuli = images(3, 16) if stimuli is None else stimuli
    return [
        ww.extract(model, stimuli, layers=[layer], readout=readout)[layer]
        for readout in ("full", "pooled", "cls")
    ]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@given(
    sizes=st.tuples(*[st.integers(2, 4)] * 3),
    order=st.permutations(range(4)),
    copied=st.booleans(),
)
def test_pooling_keeps_the_channels_in_any_order_of_axes_of_any_size(sizes, order, copied):
    torch.manual_seed(0)
    n_channels, height, width = sizes
    permute = Apply(lambda x: x.permute(order).contiguous() if copied else x.permute(order))
    model = raw(nn.Sequential(nn.Conv2d(3, n_channels, 1), permute), size=(height, width))
    maps = ww.extract(model, images(3), layers=["0"])["0"]
    pooled = ww.extract(model, images(3), layers=["1"], readout="pooled")["1"]
    np.testing.assert_allclose(pooled, maps.mean(axis=(2, 3)), atol=1e-6)


class FrameByFrame(nn.Module):
    """Folds frames into the batch, in either order, and then runs a GRU over them."""

    def __init__(self, time_first):
        super().__init__()
        self.time_first = time_first
        self.conv = nn.Conv2d(3, 4, 2, 2)
        self.gru = nn.GRU(4, 4)
        self.lstm = nn.LSTM(4, 4, num_layers=2)

    def forward(self, clips):
        clips = clips.transpose(0, 1) if self.time_first else clips
        means = self.conv(clips.flatten(0, 1)).mean(dim=(2, 3)).unflatten(0, clips.shape[:2])
        sequence = means if self.time_first else means.transpose(0, 1)
        return self.lstm(self.gru(sequence)[0])[0]


@pytest.mark.parametrize("time_first", [False, True])
def test_frames_folded_into_the_batch(time_first):
    network = FrameByFrame(time_first)
    model = raw(network, axes="TCHW", frames=4)
    clips = images(12).reshape(3, 4, 8, 8, 3)
    expected = network.conv(torch.from_numpy(clips).flatten(0, 1).movedim(-1, 1) / 255)
    full, pooled, _ = readouts(model, "conv", clips)
    np.testing.assert_allclose(full, expected.detach().unflatten(0, (3, 4)), atol=1e-5)
    np.testing.assert_allclose(pooled, full.mean(axis=(1, 3, 4)), atol=1e-6)
    for layer in ("gru:0", "lstm:0", "lstm:1:0"):
        full, pooled, _ = readouts(model, layer, clips)
        np.testing.assert_allclose(pooled, full.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("class_token", [False, True])
@pytest.mark.parametrize("registers", [0, 1, 3])
def test_a_class_token_is_told_from_registers_and_from_patches(class_token, registers):
    network = timm.models.VisionTransformer(
        img_size=(8, 16),
        patch_size=4,
        embed_dim=12,
        depth=1,
        num_heads=2,
        class_token=class_token,
        reg_tokens=registers,
        global_pool="avg",
    )
    model = raw(network, size=(8, 16))
    full, pooled, cls = readouts(model, "blocks.0")
    np.testing.assert_allclose(pooled, full.mean(axis=1), atol=1e-6)
    np.testing.assert_array_equal(cls, full[:, 0] if class_token else pooled)
    _, pooled, cls = readouts(model, "patch_embed")
    np.testing.assert_array_equal(cls, pooled)


@pytest.mark.parametrize("class_token", [False, True])
def test_tokens_that_are_taken_apart_for_a_rotary_embedding(class_token):
    network = timm.models.Eva(
        16, 4, embed_dim=16, depth=1, num_heads=2, use_rot_pos_emb=True, class_token=class_token
    )
    full, pooled, cls = readouts(raw(network, size=16), "blocks.0.attn")
    np.testing.assert_array_equal(cls, full[:, 0] if class_token else pooled)


class Tokens(nn.Module):
    """A stranger's transformer, whose learned tokens come last and have no usual name."""

    def __init__(self, n_learned):
        super().__init__()
        self.embed = nn.Linear(16, 5)
        self.summary = nn.Parameter(torch.randn(n_learned, 5))
        self.block = nn.TransformerEncoderLayer(5, 1, 8)

    def forward(self, grey):
        patches = grey[:, 0].unfold(1, 4, 4).unfold(2, 4, 4).flatten(3).flatten(1, 2)
        tokens = torch.cat([self.embed(patches), self.summary.repeat(len(grey), 1, 1)], dim=1)
        return self.block(tokens.transpose(0, 1))


def test_a_lone_learned_token_is_the_class_token_and_of_several_the_user_names_one():
    full, pooled, cls = readouts(raw(Tokens(1), channels=1), "block")
    np.testing.assert_allclose(pooled, full.mean(axis=1), atol=1e-6)
    np.testing.assert_array_equal(cls, full[:, 4])
    with pytest.raises(ww.InputError, match="class_token=0"):
        readouts(raw(Tokens(2), channels=1), "block")
    full, _, cls = readouts(raw(Tokens(2), channels=1, class_token=5), "block")
    np.testing.assert_array_equal(cls, full[:, 5])


def test_axes_that_cannot_be_followed_are_asked_for():
    network = nn.Sequential(nn.Conv2d(3, 8, 1), Apply(lambda x: torch.from_numpy(x.numpy() ** 2)))
    with pytest.raises(ww.InputError, match=r"channel_axis=\{'1': 0\}"):
        readouts(raw(network), "1")
    full, pooled, _ = readouts(raw(network, channel_axis={"1": 0}), "1")
    np.testing.assert_allclose(pooled, full.mean(axis=(2, 3)), atol=1e-6)


def test_token_mixing_and_shifted_windows():
    mixer = timm.models.MlpMixer(img_size=16, patch_size=4, embed_dim=16, num_blocks=1)
    for layer, tokens in {"blocks.0": 1, "blocks.0.mlp_tokens": 2}.items():
        full, pooled, _ = readouts(raw(mixer, size=16), layer)
        np.testing.assert_allclose(pooled, full.mean(axis=tokens), atol=1e-6)
    swin = timm.models.SwinTransformer(
        img_size=(32, 48), embed_dim=12, depths=(2, 1), num_heads=(2, 2), window_size=4
    )
    for layer in ("layers.0.blocks.1.attn", "layers.0.blocks.1", "layers.1.downsample.norm"):
        full, pooled, cls = readouts(raw(swin, size=(32, 48)), layer)
        np.testing.assert_allclose(pooled, full.mean(axis=(1, 2)), atol=1e-5)
        np.testing.assert_array_equal(cls, pooled)


@pytest.mark.parametrize(
    ("kind", "has_class_token"), [("Dinov2WithRegisters", True), ("SiglipVision", False)]
)
def test_transformers_tokens(kind, has_class_token):
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=16, patch_size=8
    )
    model = raw(getattr(transformers, f"{kind}Model")(config), size=16)
    full, pooled, cls = readouts(model, "output:last_hidden_state")
    np.testing.assert_array_equal(cls, full[:, 0] if has_class_token else pooled)


def written_in(token, patches):
    tokens = patches.new_zeros(len(patches), 5, 3)
    tokens[:, 2] = token[0]
    tokens[:, :2] = patches[:, :2]
    tokens[:, 3:] = patches[:, 2:]
    return tokens


def in_front(token, patches):
    return torch.cat([token.expand(len(patches), 1, 3), patches], dim=1)


class HomeMade(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.join = join
        self.embed = nn.Conv2d(3, 3, 4, 4)
        self.cls_token = nn.Parameter(torch.randn(1, 1, 3))
        self.block = nn.TransformerEncoderLayer(3, 1, 4, batch_first=True)

    def forward(self, x):
        return self.block(self.join(self.cls_token, self.embed(x).flatten(2).transpose(1, 2)))


@pytest.mark.parametrize(
    ("join", "index"),
    [
        (written_in, 2),
        (lambda token, patches: in_front(token + patches.mean(1, keepdim=True), patches), 0),
        (lambda token, patches: in_front(token, patches).flip(1), 4),
        (lambda token, patches: in_front(token, patches).roll(2, 1), 2),
        (lambda token, patches: in_front(token, patches)[:, :3], 0),
        (lambda token, patches: in_front(token, patches)[:, 1:], None),
    ],
)
def test_the_class_token_is_followed_wherever_it_goes(join, index):
    full, pooled, cls = readouts(raw(HomeMade(join)), "block")
    np.testing.assert_array_equal(cls, pooled if index is None else full[:, index])


@pytest.mark.parametrize(
    "join",
    [
        lambda _, patches: in_front(torch.zeros(1, 1, 3), patches),
        lambda token, patches: in_front(token, patches)[:, [1, 0, 2, 3, 4]],
    ],
)
def test_a_token_that_may_be_the_class_token_is_asked_about(join):
    with pytest.raises(ww.InputError, match="class_token=0"):
        readouts(raw(HomeMade(join)), "block")
    full, _, cls = readouts(raw(HomeMade(join), class_token=1), "block")
    np.testing.assert_array_equal(cls, full[:, 1])


def test_filters_made_by_broadcasting_and_learned_queries():
    weights = torch.randn(5, 3, 1, 1)
    full, pooled, _ = readouts(raw(Apply(lambda x: (x[:, None] * weights).sum(2))), "output")
    np.testing.assert_allclose(pooled, full.mean(axis=(2, 3)), atol=1e-6)

    queries = torch.randn(6, 3)
    attend = Apply(lambda x: (queries @ x.flatten(2)).softmax(-1) @ x.flatten(2).transpose(1, 2))
    full, pooled, _ = readouts(raw(attend), "output")
    np.testing.assert_allclose(pooled, full.mean(axis=1), atol=1e-6)
