"""Measures that fall to zero when a network gives every image the same output."""

import torch
from torch import Tensor
from torch.nn import functional


def spread(features: Tensor) -> Tensor:
    """Compute the total standard deviation of (n, n_features) at unit length: at most 1."""
    directions = functional.normalize(features.detach().float(), dim=1)
    return directions.var(dim=0, correction=0).sum().sqrt()


def mutual_information(probabilities: Tensor) -> Tensor:
    """Between the image and its prototype, in nats, from (n_views, n_images, n_prototypes)."""
    entropy_of_mean = torch.special.entr(probabilities.mean(dim=(0, 1))).sum()
    mean_entropy = torch.special.entr(probabilities).sum(dim=-1).mean()
    return entropy_of_mean - mean_entropy
