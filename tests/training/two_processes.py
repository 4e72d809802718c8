"""One step of CPC, in one process or under torchrun. Saves its loss, gradients and statistics."""

import sys

import torch

from tests.support.training import twins
from whatwhere.models.networks.processes import mean_over_processes, n_processes, process_index
from whatwhere.training.gradients import average_gradients
from whatwhere.training.launch import process_group


def one_step():
    objective, _, clips, _ = twins(4, depth=2, width=32, size=16)
    loss = objective({"clips": clips.chunk(n_processes())[process_index()]})["loss"]
    loss.backward()
    average_gradients(objective.parameters())
    gradients = {name: parameter.grad for name, parameter in objective.named_parameters()}
    return {
        "loss": mean_over_processes(loss.detach()),
        **gradients,
        **dict(objective.named_buffers()),
    }


if __name__ == "__main__":
    with process_group("cpu"):
        found = one_step()
        if process_index() == 0:
            torch.save(found, sys.argv[1])
