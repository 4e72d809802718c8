"""What can be scored: a network together with the input it takes, or ready features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from whatwhere.arrays import Pixels
from whatwhere.errors import InputError, require_known
from whatwhere.vocabulary import NO_PATHWAYS, SHARED

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True, eq=False)
class Model:
    """Declares how stimuli become the input of `module`.

    Parameters
    ----------
    kind
        "image" or "video". By default a video model if `frames` is given or `axes` has a T.
    axes
        The order of the input's axes after the batch: "CHW", "CTHW", "TCHW", "THWC" and so on.
    frames
        A video model sees a clip sampled evenly to this many frames, and an image repeated.
    size
        Pixels: one number, or (height, width).
    fit
        "stretch" the whole stimulus to `size`, "pad" it with black, or "crop" its centre.
    mean, std
        Of each channel, on a scale of 0 to 1. With one channel, stimuli are turned grey.
    layers
        Names of submodules to read by default; `whatwhere layers` lists them.
    first_frame
        An image model sees only the first frame of a clip.
    z_score
        Each input is standardised by its own mean and deviation.
    depth
        If set, depth is a fourth channel. It names how a depth model's output is turned into depth.
    untrained
        Makes the network as its training starts, from a seed, for the control of a probe.
    """

    module: nn.Module = field(repr=False)
    _: KW_ONLY
    name: str = ""
    kind: str = ""
    axes: str = ""
    frames: int | None = None
    size: int | tuple[int, int] = 224
    fit: str = "stretch"
    mean: Sequence[float] | float = IMAGENET_MEAN
    std: Sequence[float] | float = IMAGENET_STD
    channels: int = 3
    layers: Sequence[str] | None = None
    first_frame: bool = False
    z_score: bool = False
    depth: str = field(default="", repr=False)
    citation: str = field(default="", repr=False)
    untrained: Callable[[int], nn.Module] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(f"A model needs an nn.Module, not a {type(self.module).__name__}.")
        axes = self.axes.upper().lstrip("BN")
        kind = self.kind or ("video" if self.frames or "T" in axes else "image")
        require_known("kind of model", kind, ("image", "video"))
        require_known("fit", self.fit, ("stretch", "pad", "crop"))
        require_known("number of channels", self.channels, (1, 3))
        usual = "CTHW" if kind == "video" else "CHW"
        if sorted(axes or usual) != sorted(usual):
            raise InputError(f"The axes of a {kind} model are {usual} in some order, not '{axes}'.")
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "axes", axes or usual)
        object.__setattr__(self, "frames", (self.frames or 16) if kind == "video" else None)
        object.__setattr__(self, "name", self.name or type(self.module).__name__)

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
            "size": self.shape,
            "fit": self.fit,
            "first_frame": self.first_frame,
            "z_score": self.z_score,
            "mean": mean,
            "std": std,
        }

    def resize(self, frame: Pixels) -> Tensor:
        """(H, W, 3) uint8 of any size, to the model's size: bilinear, with antialiasing."""
        image = torch.from_numpy(frame)
        (height, width), shape = frame.shape[:2], self.shape
        if self.fit != "stretch":
            scale = (max if self.fit == "pad" else min)(height / shape[0], width / shape[1])
            down, across = round(shape[0] * scale) - height, round(shape[1] * scale) - width
            margins = (0, 0, across // 2, across - across // 2, down // 2, down - down // 2)
            image = functional.pad(image, margins)
        if image.shape[:2] == shape:
            return image
        planes = image.permute(2, 0, 1)[None]
        return functional.interpolate(planes, shape, mode="bilinear", antialias=True)[0].permute(
            1, 2, 0
        )

    def as_input(self, pixels: Tensor) -> Tensor:
        """From resized uint8 (n, H, W, 3), or (n, T, H, W, 3) for a video model."""
        values = pixels[..., :3].to(torch.float32, copy=True)
        if self.channels == 1:
            values = values @ values.new_tensor([[0.299], [0.587], [0.114]])
        # A whole row of each: broadcasting over so few channels is several times slower.
        mean, std = (
            self._per_channel(own).repeat(values.shape[-2], 1).to(values.device)
            for own in (self.mean, self.std)
        )
        values = values.div_(255)
        if self.z_score:
            std, mean = torch.std_mean(values, list(range(1, values.ndim)), keepdim=True)
        values = values.sub_(mean).div_(std.clamp(min=1e-6))
        if self.depth:
            values = torch.cat([values, pixels[..., 3:]], dim=-1)
        stored = "THWC" if self.kind == "video" else "HWC"
        return values.permute(0, *(1 + stored.index(axis) for axis in self.axes))

    def _per_channel(self, values: Sequence[float] | float) -> Tensor:
        tensor = torch.as_tensor(values, dtype=torch.float32).flatten()
        return tensor.mean()[None] if self.channels == 1 else tensor.expand(3)

    def pathway(self, layer: str) -> str:
        """For a module that names its `pathway_names`: the one that holds `layer`."""
        names = getattr(self.module, "pathway_names", ())
        inside = [name for name in names if f"{layer}.".startswith(f"{name}.")]
        return inside[0] if inside else SHARED if names else NO_PATHWAYS


@dataclass(frozen=True, eq=False)
class Features:
    """Features made elsewhere, to be scored like a model's.

    Parameters
    ----------
    layers
        Each layer's (n_stimuli, ...) array.
    ids
        Each row's stimulus: "dog", or "film[30:45]" for a range of frames. By default "0", "1" and
        so on, as in a data set made from arrays.
    """

    layers: Mapping[str, ArrayLike] = field(repr=False)
    _: KW_ONLY
    name: str = "features"
    ids: Sequence[str] | None = field(default=None, repr=False)
