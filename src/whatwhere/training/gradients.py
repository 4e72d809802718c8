"""From a batch to the measures and gradients of a step."""

from collections.abc import Iterable

import torch
from torch import Tensor

from whatwhere.models.networks.processes import mean_over_processes, n_processes
from whatwhere.training.objective import Batch, Objective


def average_gradients(parameters: Iterable[Tensor]) -> None:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if n_processes() > 1:
        mean = mean_over_processes(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(
            gradients, mean.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(part.view(gradient.shape))


def measure(objective: Objective, batch: Batch, device: torch.device) -> dict[str, Tensor]:
    # bfloat16 has float32's range, so it needs no loss scaling and does not overflow.
    mixed = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
        return objective({name: own.to(device, non_blocking=True) for name, own in batch.items()})


def differentiate(objective: Objective, batch: Batch, device: torch.device) -> dict[str, Tensor]:
    """The measures. Each weight's gradient is left in its `grad`."""
    objective.zero_grad()
    measures = measure(objective, batch, device)
    measures["loss"].backward()
    average_gradients(objective.parameters())
    gradients = [p.grad for p in objective.parameters() if p.grad is not None]
    measures["gradient_norm"] = torch.nn.utils.get_total_norm(gradients)
    return {name: value.detach() for name, value in measures.items()}
