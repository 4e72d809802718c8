"""Batches of clips, from a folder of videos or from the generated world."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from whatwhere._utils.vocabulary import WORLD
from whatwhere.models.networks import pathways
from whatwhere.training.data.video_cache import Decoding
from whatwhere.training.data.video_folder import VideoFolder
from whatwhere.training.objective import Batch, Objective, Settings
from whatwhere.world.render import render
from whatwhere.world.scenes import sample_scenes

_CROP_SHARE = 224 / 240
_LATEST_START = 1000
"""In frames."""


class ClipSettings(Settings, frozen=True):
    pathways: PositiveInt = 2
    depth: PositiveInt = 10
    width: PositiveInt = 256
    size: PositiveInt = 64
    frame_interval: PositiveFloat = 0.12
    """Seconds: every third frame at 25 a second."""
    crop: bool = True
    flip: bool = True
    short_clips: bool = True
    """Use videos that are too short for a sample, by taking their frames closer together."""
    nearest: bool = False
    """Shrink frames by nearest neighbour, not by averaging."""
    vary: bool = False
    """Play half of the videos backwards, and change their colour, so that a few are not memorised."""


PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "depth": 1,
        "width": 32,
        "size": 16,
        "batch_size": 4,
        "steps": 20,
        "learning_rate": 1e-3,
        "validate_every": 10,
        "validation_batches": 2,
        "snapshot_every": 10,
    },
    "laptop": {
        "depth": 5,
        "size": 32,
        "batch_size": 8,
        "steps": 2000,
        "learning_rate": 1e-3,
        "validate_every": 100,
        "snapshot_every": 500,
    },
    "full": {
        "batch_size": 40,
        "steps": 22_600,
        "learning_rate": 1e-3,
        "validate_every": 226,
        "snapshot_every": 1130,
    },
}
PAPER_CLIPS: dict[str, Any] = {"short_clips": False, "nearest": True}


def _varied(clips: Tensor, draws: Tensor) -> Tensor:
    """Each channel gets a gain and an offset for the whole clip, as a table of its 256 values."""
    gain, offset = 0.6 + 0.8 * draws[:, :3, None], 60 * (draws[:, 3:6, None] - 0.5)
    tables = ((torch.arange(256) - 128) * gain + 128 + offset).clamp(0, 255).round().byte().numpy()
    for clip, table, backwards in zip(clips.numpy(), tables, draws[:, 6] < 0.5, strict=True):
        frames = clip[::-1].copy() if backwards else clip
        for channel in range(3):
            clip[..., channel] = table[channel].take(frames[..., channel])
    return clips


class FolderClips:
    def __init__(self, root: Path, settings: ClipSettings, n_frames: int, labelled: bool) -> None:
        side = round(settings.size / _CROP_SHARE) if settings.crop else settings.size
        decoding = Decoding(
            side, not settings.crop, settings.nearest, settings.frame_interval, n_frames
        )
        self.folder = VideoFolder(
            root, decoding, short_clips=settings.short_clips, labelled=labelled
        )
        self.digest, self.notes, self.classes = (
            self.folder.digest,
            self.folder.notes,
            self.folder.classes,
        )
        self._settings, self._n_frames = settings, n_frames

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        stretches, side = (
            self.folder.validation if held_out else self.folder.training,
            self._settings.size,
        )
        # Without replacement while there are enough: a clip's twin would be a false negative.
        chosen = np.resize(
            rng.choice(len(stretches), min(size, len(stretches)), replace=False), size
        )[share]
        draws = rng.random((size, 4))[share]
        if held_out:
            draws[:, 1:] = 0.5
        clips = torch.empty(len(chosen), self._n_frames, side, side, 3, dtype=torch.uint8)
        for clip, index, (when, down, across, mirror) in zip(
            clips.numpy(), chosen, draws, strict=True
        ):
            stretch = stretches[index]
            frames = self.folder.packed.frames(stretch.video)
            start = stretch.start + int(when * (stretch.stop - stretch.start - self._n_frames + 1))
            top, left = (
                int(down * (frames.shape[1] - side + 1)),
                int(across * (frames.shape[2] - side + 1)),
            )
            clip[:] = frames[start : start + self._n_frames, top : top + side, left : left + side]
            if self._settings.flip and mirror < 0.5:
                # As whole pixels, which is several times quicker than byte by byte.
                pixels = clip.view("V3")
                pixels[:] = pixels[:, :, ::-1]
        if self._settings.vary and not held_out:
            clips = _varied(clips, torch.from_numpy(rng.random((size, 7), np.float32)[share]))
        return {
            "clips": clips,
            "labels": torch.tensor([stretches[index].label for index in chosen]),
            "sources": torch.tensor([stretches[index].source for index in chosen]),
        }


class WorldClips:
    """New scenes for every batch. A clip's class is the direction in which its object sets off."""

    digest, notes = WORLD, ()
    classes = ("right", "down right", "down", "down left", "left", "up left", "up", "up right")

    def __init__(self, settings: ClipSettings, n_frames: int, labelled: bool) -> None:
        self._size, self._n_frames = settings.size, n_frames
        # A scene begins with its object upright and its camera square to the room. From there, a
        # block would show its own place in the sample.
        self._latest_start = 0 if labelled else _LATEST_START

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        seed = int(rng.integers(2**62))
        scenes, start = sample_scenes(size, seed)[share], self._latest_start * rng.random(size)
        clips = render(scenes, self._n_frames, self._size, start=start[share]).colour
        return {
            "clips": torch.from_numpy(clips),
            "labels": torch.from_numpy(scenes.direction),
            "sources": seed + torch.arange(size)[share],
        }


class ClipObjective(Objective):
    """Any method that trains the pathway network on blocks of five frames."""

    network = "pathways"
    n_blocks, labelled = 1, False
    data: FolderClips | WorldClips

    def __init__(self, settings: ClipSettings, data: str, seed: int) -> None:
        super().__init__(settings, data, seed)
        self.n_channels = settings.width // 2
        self._as_input = self.backbone.as_model("").as_input
        n_frames = self.n_blocks * pathways.BLOCK_FRAMES
        self.data = (
            WorldClips(settings, n_frames, self.labelled)
            if data == WORLD
            else FolderClips(Path(data).expanduser(), settings, n_frames, self.labelled)
        )

    def encode(self, clips: Tensor) -> Tensor:
        """uint8 (n, n_frames, size, size, 3) to (n, n_blocks, n_channels, size / 4, size / 4)."""
        blocks = clips.unflatten(1, (-1, pathways.BLOCK_FRAMES))
        return self.backbone.averaged(self._as_input(blocks.flatten(0, 1))).unflatten(
            0, blocks.shape[:2]
        )

    @classmethod
    def bytes_per_sample(cls, own: Any) -> int:
        values = own.width * (16 / own.pathways + own.depth + 1) * (own.size // 4) ** 2
        return int(4 * pathways.BLOCK_FRAMES * cls.n_blocks * values)
