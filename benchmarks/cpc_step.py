"""A full-size two-pathway CPC step, against plain PyTorch. Neither side changes the allocator."""

import copy

import torch

from benchmarks.measure import measure, report
from tests.support.training import gradient_error, twins


def step(which, batch_size):
    ours, plain, clips, blocks = twins(batch_size, drop=True)
    model = ours if which == "ours" else plain
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-5, fused=True)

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
        ours, plain = (measure(step, which, batch_size, repeats=3) for which in ("ours", "plain"))
        report(f"CPC step, batch {batch_size}", ours, {"plain PyTorch": plain}, 2)
    large = measure(step, "ours", 40, repeats=2)
    report("CPC step, batch 40", large, target=("12 GB", large.peak_bytes <= 12e9))
