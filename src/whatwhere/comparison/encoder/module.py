"""An encoder as a PyTorch module, from pixels to responses."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from whatwhere._utils.errors import InputError
from whatwhere.comparison.encoder.linear_map import LinearMap
from whatwhere.comparison.encoder.network import Network
from whatwhere.comparison.encoder.stored import MAP_ARRAYS
from whatwhere.features.discovery import network_input
from whatwhere.models import hooks
from whatwhere.models.evaluation import evaluating


class _Readout(nn.Module):
    """A `LinearMap`, whose arrays move with the module."""

    mean: Tensor
    projection: Tensor
    weights: Tensor
    intercept: Tensor
    columns: Tensor

    def __init__(self, linear_map: LinearMap) -> None:
        super().__init__()
        self.layer = linear_map.layer
        for name in MAP_ARRAYS:
            self.register_buffer(name, torch.tensor(getattr(linear_map, name)))

    def forward(self, features: Tensor) -> Tensor:
        centred = features.reshape(len(features), -1).to(self.mean.dtype) - self.mean
        return centred @ self.projection @ self.weights + self.intercept


class EncoderModule(nn.Module):
    """See `Encoder.as_module`. It gives the `kept` ones of the `n_columns` units of all subjects."""

    def __init__(
        self, network: Network, maps: Sequence[LinearMap], n_columns: int, kept: slice
    ) -> None:
        super().__init__()
        model = network.model
        if model.depth:
            raise InputError(
                f"{model.name} needs depth beside its pixels, so it cannot be a module of pixels "
                "alone. Use the encoder's predict."
            )
        # A copy, so that the user's network keeps its mode, its device and its gradients.
        with evaluating(model, torch.device("cpu")):
            self.network = copy.deepcopy(model.module).requires_grad_(False)
        self.readouts = nn.ModuleList(_Readout(linear_map) for linear_map in maps)
        self._model = replace(model, module=self.network)
        self._discovery = network.discovery
        self._layer_readouts = network.readouts
        self._n_columns = n_columns
        self._kept = kept
        self.training = False

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, in which the encoder was fitted."""
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        features = self._features(self._as_frames(pixels))
        responses = pixels.new_full((len(pixels), self._n_columns), torch.nan)
        for readout in self.readouts:
            assert isinstance(readout, _Readout)
            responses[:, readout.columns] = readout(features[readout.layer]).to(responses.dtype)
        return responses[:, self._kept]

    def _as_frames(self, pixels: Tensor) -> Tensor:
        """To (n, H, W, 3) or (n, T, H, W, 3) at the model's size, on a scale of 0 to 255."""
        n_frames = self._model.frames
        is_image = pixels.ndim == 4
        is_clip = pixels.ndim == 5 and pixels.shape[1] == n_frames
        if not (is_image or is_clip) or pixels.shape[-3] != 3 or not pixels.is_floating_point():
            clips = f" or (n, {n_frames}, 3, height, width)" if n_frames else ""
            raise InputError(
                f"The module got {pixels.dtype} of shape {tuple(pixels.shape)}. It takes floats from "
                f"0 to 1, of shape (n, 3, height, width){clips}."
            )
        frames = 255 * pixels.movedim(-3, -1)
        resized = torch.stack([self._resize(frame) for frame in frames.flatten(0, -4)])
        resized = resized.unflatten(0, frames.shape[:-3])
        if is_image and n_frames:
            return resized[:, None].expand(-1, n_frames, -1, -1, -1)
        return resized

    def _resize(self, frame: Tensor) -> Tensor:
        resized = self._model.resize(frame)
        if frame.shape == resized.shape:
            return resized
        # Stimuli are resized in 8 bits. Its rounding is added as a constant, which has no gradient.
        with torch.no_grad():
            in_8_bits = frame.round().clamp(0, 255).to("cpu", torch.uint8).contiguous()
            rounding = self._model.resize(in_8_bits) - self._model.resize(in_8_bits.float())
        return resized + rounding.to(resized.device)

    def _features(self, frames: Tensor) -> dict[str, Tensor]:
        n_stimuli = len(frames)
        if n_stimuli == 1:
            # A network that calls squeeze() would lose a batch axis of length 1.
            frames = torch.cat([frames, frames])
        features: dict[str, Tensor] = {}

        def keep(name: str, _module: str, tensor: Tensor) -> None:
            if name in self._layer_readouts:
                values = self._discovery.layers[name].batching.by_stimulus(tensor, len(frames))
                # Copy: a later in-place ReLU would overwrite this output.
                features[name] = self._layer_readouts[name](values[:n_stimuli]).clone()
                if len(features) == len(self._layer_readouts):
                    raise hooks.Done

        modules = {self._discovery.layers[name].module for name in self._layer_readouts}
        inputs = network_input(self._model, frames, self._discovery.contiguous)
        with self._model.imports():
            hooks.run(self._model, inputs, modules, keep)
        return features
