"""A full-size two-pathway CPC step, against plain PyTorch."""

import contextlib
import copy

import numpy as np
import torch

from benchmarks.measure import measure, report
from tests.support.plain_cpc import PlainCPC
from whatwhere._storage.memory import reusing_memory
from whatwhere.training.objectives.cpc import CPC
from whatwhere.training.start import make_objective


def twins(batch_size, *, drop=False, size=64, **architecture):
    """Our objective and the plain one with the same weights, and one batch in the form of each."""
    ours = make_objective(
        "cpc", CPC.resolve("full", "paper", {"size": size, **architecture}), "world", 0
    )
    ours.backbone.stem.norm.weight.data[::3] *= -1
    plain = PlainCPC(drop=drop, **architecture)
    plain.load_state_dict(ours.state_dict())
    for module in ours.modules():
        if not drop and hasattr(module, "p"):
            module.p = 0.0
    clips = ours.data.batch(np.random.default_rng(0), batch_size, slice(None), held_out=False)[
        "clips"
    ]
    normalised = (clips / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    return ours, plain, clips, normalised.unflatten(1, (8, 5)).movedim(-1, 2).contiguous()


def gradient_error(ours, plain):
    a, b = (
        torch.cat([p.grad.flatten() for _, p in sorted(m.named_parameters())])
        for m in (ours, plain)
    )
    return float((a - b).norm() / b.norm())


def step(which, batch_size):
    ours, plain, clips, blocks = twins(batch_size, drop=True)
    model = ours if which == "ours" else plain
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-5, fused=True)
    step.held = contextlib.ExitStack()
    if which != "plain":
        step.held.enter_context(reusing_memory())

    def job():
        optimizer.zero_grad()
        (ours({"clips": clips})["loss"] if which == "ours" else plain(blocks)).backward()
        optimizer.step()

    return job


def main():
    ours, plain, clips, blocks = twins(2)
    exact = copy.deepcopy(plain).double()
    losses = ours({"clips": clips})["loss"], plain(blocks), exact(blocks.double()).float()
    sum(losses).backward()
    torch.testing.assert_close(losses[0], losses[2], rtol=1e-5, atol=0)
    errors = [gradient_error(model, exact) for model in (ours, plain)]
    assert errors[0] < max(1e-3, 3 * errors[1])
    for batch_size in (4, 16):
        own, plain = (measure(step, which, batch_size, repeats=3) for which in ("ours", "plain"))
        report(f"CPC step, batch {batch_size}", own, {"plain PyTorch": plain}, 2)
    large = measure(step, "ours", 40, repeats=2)
    report("CPC step, batch 40", large, target=("12 GB", large.peak_bytes <= 12e9))
