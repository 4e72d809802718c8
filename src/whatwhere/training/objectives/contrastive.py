"""The contrastive loss, without ever holding the matrix of all scores."""

from typing import Any

import torch
from torch import Tensor

from whatwhere._utils.parallel import spans

_CPU_CHUNK_VALUES, _GPU_CHUNK_VALUES = 1 << 21, 1 << 27
# Scores this far below a row's best add nothing in float32, and subnormal numbers are slow.
_FLOOR = -60.0


class _ChunkedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys: Tensor, right: Tensor
    ) -> tuple[Tensor, Tensor]:
        wanted = any(context.needs_input_grad)
        losses, places = queries.new_empty(len(queries)), torch.empty_like(right)
        of_queries, of_keys = torch.empty_like(queries), torch.zeros_like(keys)
        size = _CPU_CHUNK_VALUES if queries.is_cpu else _GPU_CHUNK_VALUES
        for rows in spans(len(queries), max(256, size // len(keys))):
            scores, own = queries[rows] @ keys.T, right[rows, None]
            best, positive = scores.amax(dim=1, keepdim=True), scores.gather(1, own)
            places[rows] = (scores >= positive).sum(dim=1) - 1
            weights = scores.sub_(best).clamp_(min=_FLOOR).exp_()
            total = weights.sum(dim=1, keepdim=True)
            losses[rows] = (total.log() + best - positive)[:, 0]
            if wanted:
                weights.scatter_add_(1, own, -total)
                of_queries[rows] = weights @ keys / total
                of_keys += weights.T @ (queries[rows] / total)
        context.save_for_backward(of_queries, of_keys)
        context.mark_non_differentiable(places)
        return losses.mean(), places

    @staticmethod
    def backward(context: Any, of_loss: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None]:
        of_queries, of_keys = context.saved_tensors
        share = of_loss / len(of_queries)
        return of_queries * share, of_keys * share, None


def contrastive_loss(queries: Tensor, keys: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """``cross_entropy(queries @ keys.T, right)``, and how many keys match or beat each right one.

    The gradient is found in the same pass, a few rows at a time.
    """
    # In bfloat16, many scores would tie with the right one.
    with torch.autocast(queries.device.type, enabled=False):
        return _ChunkedCrossEntropy.apply(queries.float(), keys.float(), right)
