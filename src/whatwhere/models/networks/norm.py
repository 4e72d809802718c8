"""Batch normalisation over all processes, merged into the convolution before it where that pays."""

from typing import Any

import torch
from torch import Tensor, nn

from whatwhere.models.networks.processes import mean_over_processes, n_processes


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """For any number of axes. Unlike PyTorch's SyncBatchNorm, it spans processes on CPUs too."""

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or n_processes() == 1:
            return super().forward(input)
        variance, mean = torch.var_mean(input.float(), [0, *range(2, input.ndim)], correction=0)
        shape = (-1, *[1] * (input.ndim - 2))
        scale, shift = self.affine_for(mean, variance, input.numel() // len(mean))
        return torch.addcmul(shift.view(shape), input, scale.view(shape)).to(input.dtype)

    def affine_for(self, mean: Tensor, variance: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The scale and shift for a training batch, from this process's share of it."""
        overall = mean_over_processes(mean)
        variance, count = (
            mean_over_processes(variance + (mean - overall) ** 2),
            count * n_processes(),
        )
        with torch.no_grad():
            self.get_buffer("running_mean").lerp_(overall, self.momentum or 0.0)
            self.get_buffer("running_var").lerp_(
                variance * count / (count - 1), self.momentum or 0.0
            )
            self.get_buffer("num_batches_tracked").add_(1)
        return self._affine(overall, variance)

    def running_affine(self) -> tuple[Tensor, Tensor]:
        return self._affine(self.get_buffer("running_mean"), self.get_buffer("running_var"))

    def _affine(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        scale = torch.rsqrt(variance + self.eps)
        if not self.affine:
            return scale, -mean * scale
        return self.weight * scale, self.bias - mean * self.weight * scale


class _Moments(torch.autograd.Function):
    """The mean and the covariance of the rows of a matrix."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean = rows.mean(dim=0)
        centred = rows - mean
        context.save_for_backward(rows, mean)
        return mean, centred.T @ centred / len(rows)

    @staticmethod
    def backward(context: Any, of_mean: Tensor, of_covariance: Tensor) -> Tensor:
        rows, mean = context.saved_tensors
        spread = (of_covariance + of_covariance.T) / len(rows)
        return torch.addmm(of_mean / len(rows) - mean @ spread, rows, spread)


def is_watched(*modules: nn.Module) -> bool:
    """Whether a hook, or a replaced `forward`, needs one of these to run on its own."""
    everywhere = (
        nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    )
    return any(
        everywhere
        or module._forward_hooks
        or module._forward_pre_hooks
        or "forward" in vars(module)
        for module in modules
    )


def conv_norm(conv: nn.Conv3d, norm: BatchNorm, x: Tensor) -> Tensor:
    """``norm(conv(x))``, as one convolution where the norm's statistics can be had beforehand."""
    widens = conv.kernel_size == (1, 1, 1) and conv.out_channels > conv.in_channels
    if is_watched(conv, norm) or (norm.training and (not widens or x.dtype != conv.weight.dtype)):
        return norm(conv(x))
    if norm.training:
        # The output is linear in the input, so its statistics follow from the narrower input's.
        rows, weight = x.movedim(1, -1).flatten(0, -2), conv.weight.flatten(1)
        mean, covariance = _Moments.apply(rows)
        scale, shift = norm.affine_for(
            weight @ mean + (0 if conv.bias is None else conv.bias),
            (weight @ covariance * weight).sum(dim=1),
            len(rows),
        )
    else:
        scale, shift = norm.running_affine()
    return conv._conv_forward(x, *folded(conv, scale, shift))


def folded(conv: nn.Conv3d, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias that give `conv`'s output scaled and shifted."""
    return conv.weight * scale.view(
        -1, 1, 1, 1, 1
    ), shift if conv.bias is None else shift + scale * conv.bias
