"""Choosing where to compute."""

from typing import TYPE_CHECKING

from whatwhere._utils.errors import InputError, first_line

if TYPE_CHECKING:
    import torch


def choose_device(device: str | torch.device | None) -> torch.device:
    """By default the best that is present."""
    import torch

    if device in (None, "auto"):
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
        )
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device '{device}' cannot be used ({first_line(error)}).") from error
