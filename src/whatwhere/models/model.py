"""What can be scored: a network together with the input it takes, or ready features."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from whatwhere._utils.arrays import Pixels
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.vocabulary import NO_PATHWAYS, SHARED

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class UnknownNameError(InputError):
    """A misspelt model or layer. It stops a sweep, which a model that fails does not."""


@dataclass(frozen=True, eq=False)
class Model:
    """A network, and how stimuli become its input.

    Parameters
    ----------
    module
        The network. It takes one tensor, whose first axis is the batch. A program of
        `torch.export` will do, if it was exported with a free batch size.
    name
        For tables and figures; by default the module's class. It changes no number.
    kind
        "image" or "video". By default a video model if `frames` is given or `axes` has a T.
    axes
        The order of the input's axes after the batch: "CHW", "CTHW", "TCHW", "THWC" and so on.
    frames
        How many frames a video model takes at once; 16 by default. It sees an image repeated.
    frame_rate
        The frames a second that a video model was trained on. Without it, a window takes
        consecutive frames.
    sampling
        "windows" covers a clip with windows of `frames`, and averages their features. "even" takes
        `frames` evenly from the whole clip.
    size
        Pixels: one number, or (height, width).
    fit
        "stretch" the whole stimulus to `size`, "pad" it with black, or "crop" its centre.
    mean, std
        Of each channel, on a scale of 0 to 1.
    channels
        3, or 1 to turn stimuli grey.
    channel_order
        "RGB" or "BGR". `mean` and `std` are in the same order.
    layers
        Names of submodules to read by default; `whatwhere layers` lists them.
    channel_axis
        For the pooled readout of layers whose axes cannot be measured: for a layer's name or
        pattern, which axis of its shape holds the channels, counted from 0 after the batch.
    class_token
        For the cls readout of a network whose class token cannot be told from its other tokens: its
        place in the sequence, counted from 0.
    first_frame
        An image model sees only the first frame of a clip.
    z_score
        Each input is standardised by its own mean and deviation.
    depth
        If set, depth is a fourth channel. It names how a depth model's output is turned into depth.
    citation
        For the report's references.
    provenance
        Where the weights came from, for the record and the methods text.
    paper_input
        The settings above that ``protocol="paper"`` replaces, as Bakhtiari et al. did.
    untrained
        Makes the network as its training starts, from a seed, for its untrained twin.
    training_seed
        For one of our runs, its seed. A probe's control is then the run's real start.
    imports
        Makes a context in which the network runs: a model file's imports are in reach there.

    Examples
    --------
    >>> import whatwhere as ww
    >>> from torch import nn
    >>> model = ww.Model(nn.Conv2d(3, 8, 5), size=32, mean=0.5, std=0.5)
    >>> ww.layers(model)["shape"].tolist()
    [(8, 28, 28)]
    """

    module: nn.Module = field(repr=False)
    _: KW_ONLY
    name: str = ""
    kind: str = ""
    axes: str = ""
    frames: int | None = None
    frame_rate: float | None = None
    sampling: str = "windows"
    size: int | tuple[int, int] = 224
    fit: str = "stretch"
    mean: Sequence[float] | float = IMAGENET_MEAN
    std: Sequence[float] | float = IMAGENET_STD
    channels: int = 3
    channel_order: str = "RGB"
    layers: Sequence[str] | None = None
    channel_axis: Mapping[str, int] = field(default_factory=dict, repr=False)
    class_token: int | None = field(default=None, repr=False)
    first_frame: bool = False
    z_score: bool = False
    depth: str = field(default="", repr=False)
    citation: str = field(default="", repr=False)
    provenance: str = field(default="", repr=False)
    paper_input: Mapping[str, Any] = field(default_factory=dict, repr=False)
    untrained: Callable[[int], nn.Module] | None = field(default=None, repr=False)
    training_seed: int | None = field(default=None, repr=False)
    imports: Callable[[], AbstractContextManager[object]] = field(default=nullcontext, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.module, torch.export.ExportedProgram):
            object.__setattr__(self, "module", torch.export.unflatten(self.module))
        if not isinstance(self.module, nn.Module):
            raise InputError(f"A model needs an nn.Module, not a {type(self.module).__name__}.")
        axes = self.axes.upper().lstrip("BN")
        kind = self.kind or ("video" if self.frames or "T" in axes else "image")
        require_known("kind of model", kind, ("image", "video"))
        require_known("sampling", self.sampling, ("windows", "even"))
        require_known("fit", self.fit, ("stretch", "pad", "crop"))
        require_known("number of channels", self.channels, (1, 3))
        require_known("channel order", self.channel_order, ("RGB", "BGR"))
        usual = "CTHW" if kind == "video" else "CHW"
        if sorted(axes or usual) != sorted(usual):
            raise InputError(f"The axes of a {kind} model are {usual} in some order, not '{axes}'.")
        self._check_numbers()
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "axes", axes or usual)
        object.__setattr__(self, "frames", (self.frames or 16) if kind == "video" else None)
        object.__setattr__(self, "name", self.name or type(self.module).__name__)

    def _check_numbers(self) -> None:
        if not isinstance(self.class_token, int | None):
            raise InputError(
                f"class_token is a place in the sequence, such as 0, not {self.class_token!r}."
            )
        if self.frame_rate is not None and not self.frame_rate > 0:
            raise InputError(f"The frame rate must be above 0, not {self.frame_rate}.")
        for setting, given in {"mean": self.mean, "std": self.std}.items():
            values = torch.as_tensor(given).flatten()
            if len(values) not in (1, 3):
                raise InputError(f"The {setting} must be one number or three, not {given}.")
            if setting == "std" and not (values > 0).all():
                raise InputError(f"The std must be above 0, not {given}.")
            if setting == "mean" and values.max() > 1 + 1e-3:
                raise InputError(
                    f"The mean {given} is brighter than white. Give mean and std on a scale of 0 "
                    "to 1: divide both by 255."
                )

    @property
    def shape(self) -> tuple[int, int]:
        return (
            (self.size, self.size) if isinstance(self.size, int) else (self.size[0], self.size[1])
        )

    def preprocessing(self) -> dict[str, object]:
        """Every setting that changes the input, in a form that JSON holds."""
        mean, std = (self._per_channel(values).tolist() for values in (self.mean, self.std))
        return {
            "axes": self.axes,
            "frames": self.frames,
            "frame_rate": self.frame_rate,
            "sampling": self.sampling,
            "size": self.shape,
            "fit": self.fit,
            "channel_order": self.channel_order,
            "first_frame": self.first_frame,
            "z_score": self.z_score,
            "mean": mean,
            "std": std,
        }

    def resize(self, frame: Pixels | Tensor) -> Tensor:
        """(H, W, 3) uint8 of any size, to the model's size: bilinear, with antialiasing."""
        image = torch.as_tensor(frame)
        (height, width) = frame.shape[:2]
        shape = self.shape
        if self.fit != "stretch":
            scale = (max if self.fit == "pad" else min)(height / shape[0], width / shape[1])
            down = round(shape[0] * scale) - height
            across = round(shape[1] * scale) - width
            margins = (0, 0, across // 2, across - across // 2, down // 2, down - down // 2)
            image = functional.pad(image, margins)
        if image.shape[:2] == shape:
            return image
        planes = image.permute(2, 0, 1)[None]
        resized = functional.interpolate(planes, shape, mode="bilinear", antialias=True)
        return resized[0].permute(1, 2, 0)

    def as_input(self, pixels: Tensor) -> Tensor:
        """From resized uint8 (n, H, W, 3), or (n, T, H, W, 3) for a video model."""
        values = pixels[..., :3].to(torch.float32, copy=True)
        if self.channels == 1:
            values = values @ values.new_tensor([[0.299], [0.587], [0.114]])
        elif self.channel_order == "BGR":
            values = values.flip(-1)
        # A whole row of each: broadcasting over so few channels is several times slower.
        mean = _row(self._per_channel(self.mean), values)
        std = _row(self._per_channel(self.std), values)
        values = values.div_(255)
        if self.z_score:
            std, mean = torch.std_mean(values, list(range(1, values.ndim)), keepdim=True)
            # Not in place: the gradient of the deviation needs these values.
            values = (values - mean) / std.clamp(min=1e-6)
        else:
            values = values.sub_(mean).div_(std.clamp(min=1e-6))
        if self.depth:
            values = torch.cat([values, pixels[..., 3:]], dim=-1)
        stored = "THWC" if self.kind == "video" else "HWC"
        values = values.permute(0, *(1 + stored.index(axis) for axis in self.axes))
        precisions = (p.dtype for p in self.module.parameters() if p.is_floating_point())
        return values.to(next(precisions, torch.float32))

    def noise(self, n: int) -> Tensor:
        """`n` stimuli of full contrast, as `as_input` takes them. They are the same at every call."""
        frames = [self.frames] if self.frames else []
        shape = (n, *frames, *self.shape, 3)
        generator = torch.Generator().manual_seed(0)
        pixels = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
        if not self.depth:
            return pixels
        slope = torch.linspace(1, 2, self.shape[1]).expand(shape[:-1])
        return torch.cat([pixels, slope[..., None]], dim=-1)

    def _per_channel(self, values: Sequence[float] | float) -> Tensor:
        tensor = torch.as_tensor(values, dtype=torch.float32).flatten()
        return tensor.mean()[None] if self.channels == 1 else tensor.expand(3)

    def pathway(self, layer: str) -> str:
        """For a module that names its `pathway_names`: the one that holds `layer`."""
        names = getattr(self.module, "pathway_names", ())
        inside = [name for name in names if f"{layer}.".startswith(f"{name}.")]
        return inside[0] if inside else SHARED if names else NO_PATHWAYS


def _row(levels: Tensor, values: Tensor) -> Tensor:
    """(W, n_channels), filled on the device of `values`: a CUDA graph cannot record a copy to it."""
    width = values.shape[-2]
    return torch.stack([values.new_full((width,), level) for level in levels.tolist()], dim=1)


@dataclass(frozen=True, eq=False)
class Features:
    """Features made elsewhere, to be scored like a model's.

    Parameters
    ----------
    layers
        Each layer's (n_stimuli, ...) array, or a DataFrame whose index holds the ids.
    name
        For tables and figures.
    ids
        Each row's stimulus: "dog", or "film[30:45]" for a range of frames. By default "0", "1" and
        so on, as in a data set made from arrays.

    Examples
    --------
    >>> import numpy as np
    >>> import whatwhere as ww
    >>> ww.Features({"animacy": np.eye(2)}, name="category", ids=["dog", "car"])
    Features(name='category')
    """

    layers: Mapping[str, ArrayLike] = field(repr=False)
    _: KW_ONLY
    name: str = "features"
    ids: Sequence[str] | None = field(default=None, repr=False)
