import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.support.training import gradient_error, twins, world_objective
from whatwhere.training.objectives import contrastive
from whatwhere.training.objectives.future_prediction import step_accuracy
from whatwhere.training.starting_weights import read_starting_weights


def test_published_weights_give_the_published_loss_and_top_k(data):
    checkpoint = read_starting_weights(str(data / "published/cpc_p2.pth.tar"))
    objective = world_objective("cpc", "full", "paper", **checkpoint.settings)
    checkpoint.load_into(objective)
    with np.load(data / "published/expected.npz") as expected, torch.no_grad():
        measures = objective.eval()({"clips": torch.from_numpy(expected["frames"]).flatten(1, 2)})
        for name in ("loss", "top1", "top3"):
            assert measures[name].item() == pytest.approx(expected[f"cpc_p2/{name}"], abs=1e-4)
    assert sum(parameter.numel() for parameter in objective.parameters()) == 285_536


@pytest.mark.parametrize("pathways", [1, 2, 4])
def test_loss_gradients_and_running_statistics_equal_plain_pytorch(pathways):
    ours, plain, clips, blocks = twins(3, pathways=pathways, depth=3, width=64, size=16)
    losses = ours({"clips": clips})["loss"], plain(blocks)
    sum(losses).backward()
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
    assert gradient_error(ours, plain) < 1e-3
    torch.testing.assert_close(
        dict(ours.named_buffers()), dict(plain.named_buffers()), rtol=1e-4, atol=1e-5
    )


def test_the_chunked_loss_equals_cross_entropy(monkeypatch):
    monkeypatch.setattr(contrastive, "_CPU_CHUNK_VALUES", 1)
    torch.manual_seed(0)
    queries, keys = (torch.randn(n, 8).mul(3).requires_grad_() for n in (700, 900))
    right = torch.randint(900, (700,))
    loss, places = contrastive.contrastive_loss(queries, keys, right)
    scores = queries @ keys.T
    expected = functional.cross_entropy(scores, right)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, [queries, keys]) for x in (loss, expected)))
    assert torch.equal(scores.argsort(descending=True)[range(700), places], right)


def test_a_collapsed_network_is_not_counted_as_right():
    same = torch.ones(96, 8)
    assert contrastive.contrastive_loss(same, same, torch.arange(96))[1].min() == 95
    assert step_accuracy(torch.ones(1, 3, 3, 4, 4)).item() == pytest.approx(1 / 3)
    right = torch.eye(3).view(1, 3, 3, 1, 1)
    assert (step_accuracy(right), step_accuracy(right.roll(1, 1))) == (1, 0)
