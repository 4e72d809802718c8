"""The contrastive (InfoNCE) loss, without ever holding the matrix of all scores."""

from typing import Any

import torch
from torch import Tensor

from whatwhere._utils.parallel import spans

_CPU_CHUNK_VALUES = 1 << 21
_GPU_CHUNK_VALUES = 1 << 27
# Scores this far below a row's best add nothing in float32, and subnormal numbers are slow.
_LOWEST_EXPONENT = -60.0


class _ChunkedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        losses = queries.new_empty(len(queries))
        ranks = torch.empty_like(targets)
        query_gradients = torch.empty_like(queries)
        key_gradients = torch.zeros_like(keys)
        chunk_values = _CPU_CHUNK_VALUES if queries.is_cpu else _GPU_CHUNK_VALUES
        for rows in spans(len(queries), max(256, chunk_values // len(keys))):
            scores = queries[rows] @ keys.T  # (n_rows, n_keys)
            target_columns = targets[rows, None]
            best = scores.amax(dim=1, keepdim=True)
            positive = scores.gather(1, target_columns)
            ranks[rows] = (scores >= positive).sum(dim=1) - 1
            weights = scores.sub_(best).clamp_(min=_LOWEST_EXPONENT).exp_()
            total = weights.sum(dim=1, keepdim=True)
            losses[rows] = (total.log() + best - positive)[:, 0]
            if any(context.needs_input_grad):
                # The scores' gradient is the softmax, less 1 at the target: weights / total.
                weights.scatter_add_(1, target_columns, -total)
                query_gradients[rows] = weights @ keys / total
                key_gradients += weights.T @ (queries[rows] / total)
        context.save_for_backward(query_gradients, key_gradients)
        context.mark_non_differentiable(ranks)
        return losses.mean(), ranks

    @staticmethod
    def backward(context: Any, loss_gradient: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None]:
        query_gradients, key_gradients = context.saved_tensors
        scale = loss_gradient / len(query_gradients)
        return query_gradients * scale, key_gradients * scale, None


def contrastive_loss(queries: Tensor, keys: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``cross_entropy(queries @ keys.T, targets)`` and its gradient, a few rows at a time.

    Parameters
    ----------
    queries : (n_queries, n_features)
    keys : (n_keys, n_features)
    targets : (n_queries,)
        The index of each query's key.

    Returns
    -------
    loss : ()
    ranks : (n_queries,)
        How many other keys score as high as the target, or higher.
    """
    # In bfloat16, many scores would tie with the target's.
    with torch.autocast(queries.device.type, enabled=False):
        return _ChunkedCrossEntropy.apply(queries.float(), keys.float(), targets)
