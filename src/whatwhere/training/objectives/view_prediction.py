"""View prediction: a GRNN's memory of some views must match its features of another, point by point."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from whatwhere._utils.errors import InputError
from whatwhere.geometry import cameras, grids
from whatwhere.models.networks.processes import gather
from whatwhere.training.data.views import Views, open_views
from whatwhere.training.objective import (
    Batch,
    Objective,
    Settings,
    frozen_copy,
    set_warm_cosine_rate,
    update_moving_average,
)
from whatwhere.training.objectives import view_matching as matching


class ViewSettings(Settings, frozen=True):
    grid: PositiveInt = 144
    width: PositiveInt = 32
    size: PositiveInt = 256
    tight: bool = True
    merge: Literal["mean", "gru"] = "mean"
    inverse_depth: Literal["reciprocal", "subtract"] = "reciprocal"
    views: PositiveInt = 1
    """That are remembered, to predict one more."""
    voxels: NonNegativeInt = 0
    """Contrast this many voxels from anywhere in the grid; with 0, a thousand surface points."""
    shift: bool = True
    """Move and turn the two grids against each other."""
    augment: bool = True
    """Recolour and mirror the scenes."""
    queue: NonNegativeInt = 0
    """Earlier keys to use as negatives; with 0, the sample's other points."""
    momentum: NonNegativeFloat = 0.0
    """Of the copy that makes the keys; with 0, the network itself makes them and learns from both."""
    temperature: PositiveFloat = 0.07
    occupancy_weight: NonNegativeFloat = 1.0
    smoothness_weight: NonNegativeFloat = 0.1
    decay: bool = True
    """Warm the learning rate up, and lower it to zero by the last step."""
    weight_decay: NonNegativeFloat = 0.0


def _augmented(views: Views, rng: np.random.Generator) -> Views:
    """Another scene from the same views: recoloured, and mirrored half of the time."""
    gain = rng.uniform(0.7, 1.3, (3, 1, 1)) * rng.uniform(0.85, 1.15, (len(views.depth), 1, 1, 1))
    colour = (views.colour[:, rng.permutation(3)] * torch.from_numpy(gain).float()).clamp(max=1)
    if rng.random() < 0.5:
        return views._replace(colour=colour)
    intrinsics, mirror = views.intrinsics.clone(), torch.diag(torch.tensor([-1.0, 1, 1, 1]))
    intrinsics[:, 0, 2] = views.depth.shape[-1] - 1 - intrinsics[:, 0, 2]
    return Views(colour.flip(-1), views.depth.flip(-1), intrinsics, mirror @ views.poses @ mirror)


class ViewBatches:
    def __init__(self, data: str, settings: ViewSettings) -> None:
        self._source, self._settings = open_views(data), settings
        self.digest, self.notes = self._source.digest, self._source.notes

    def batch(self, rng: np.random.Generator, size: int, share: slice, *, held_out: bool) -> Batch:
        own, samples = self._settings, []
        for each in rng.spawn(size)[share]:
            views = self._source.draw(each, own.views + 1, own.size, held_out=held_out)
            if own.augment and not held_out:
                views = _augmented(views, each)
            # Held-out grids are always shifted, or the measure would reward position.
            samples.append(
                matching.make_sample(views, each, tight=own.tight, shift=own.shift or held_out)
            )
        return matching.stacked(samples)._asdict()


class ViewPrediction(Objective):
    settings_class, network = ViewSettings, "grnn"
    schedule_spans_run = True
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "tiny": {
            "grid": 32,
            "width": 8,
            "size": 48,
            "batch_size": 1,
            "steps": 20,
            "learning_rate": 3e-3,
            "validate_every": 10,
            "validation_batches": 2,
            "snapshot_every": 10,
        },
        "laptop": {
            "grid": 96,
            "width": 16,
            "size": 160,
            "batch_size": 1,
            "steps": 400,
            "learning_rate": 3e-3,
            "validate_every": 100,
            "validation_batches": 16,
            "snapshot_every": 100,
        },
        "full": {
            "batch_size": 1,
            "steps": 500_000,
            "learning_rate": 1e-3,
            "validate_every": 2000,
            "validation_batches": 32,
            "snapshot_every": 25_000,
        },
    }
    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "paper": {
            "tight": False,
            "augment": False,
            "voxels": 2,
            "shift": False,
            "queue": 20_000,
            "momentum": 0.999,
            "learning_rate": 1e-4,
            "decay": False,
            "inverse_depth": "subtract",
        },
    }
    queue: Tensor

    def __init__(self, settings: ViewSettings, data: str, seed: int) -> None:
        super().__init__(settings, data, seed)
        if settings.merge == "gru" and settings.views < 2:
            raise InputError(
                "The GRU merges several views, and would learn nothing from one; set views to 2 or more."
            )
        self.data = ViewBatches(data, settings)
        self.slow: Any = frozen_copy(self.backbone) if settings.momentum else None
        self.register_buffer(
            "queue", functional.normalize(torch.randn(settings.queue, settings.width), dim=1)
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        sample = matching.Sample(**batch)
        if self.slow is None:
            features = matching.encode_views(self.backbone.encode, sample, slice(None))
            remembered, target = features[:, :-1], features[:, -1]
        else:
            remembered = matching.encode_views(self.backbone.encode, sample, slice(-1))
            target = matching.encode_views(self.slow.encode, sample, slice(-1, None))[:, 0]
        # Geometry needs full precision, and all that follows is cheap.
        with torch.autocast(target.device.type, enabled=False):
            memory = matching.memory_of(self.backbone.remember, remembered, sample)
            points = matching.surface_points(sample)
            near = matching.within_a_voxel(points.in_memory, memory.shape[-1])
            queries, keys = (
                matching.unit_features(memory, points.in_memory),
                matching.unit_features(target, points.in_target),
            )
            seen = points.seen.any(dim=-1)
            if self.settings.voxels:
                contrast = self._contrast(*self._anywhere(memory, target, sample))
            else:
                contrast = self._contrast(queries, keys, near, seen)
            occupancy, smoothness = self._occupancy(memory, sample)
            own = self.settings
            if self.slow is not None and not self.training:
                keys = matching.unit_features(
                    matching.encode_views(self.backbone.encode, sample, slice(-1, None))[:, 0],
                    points.in_target,
                )
            return {
                "loss": contrast
                + own.occupancy_weight * occupancy
                + own.smoothness_weight * smoothness,
                "occupancy_loss": occupancy,
                "correspondence": matching.mean_where(
                    matching.hits(queries.detach(), keys.detach(), near), seen
                ),
            }

    def _anywhere(
        self, memory: Tensor, target: Tensor, sample: matching.Sample
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        size = memory.shape[-1]
        at = grids.centres(size, memory)[
            torch.randint(size**3, (len(memory), self.settings.voxels), device=memory.device)
        ]
        there = cameras.transform(sample.cubes[:, -1] @ sample.to_memory[:, -1].inverse(), at)
        return (
            matching.unit_features(memory, at),
            matching.unit_features(target, there),
            matching.within_a_voxel(at, size),
            grids.is_inside(there),
        )

    def _contrast(self, queries: Tensor, keys: Tensor, near: Tensor, usable: Tensor) -> Tensor:
        """InfoNCE. A point within a voxel of the right one is no negative."""
        positive = (queries * keys).sum(dim=-1, keepdim=True)
        if self.settings.queue:
            negatives = queries @ self.queue.T
            if self.training:
                self.queue = torch.cat([gather(keys.detach().flatten(0, 1)), self.queue])[
                    : len(self.queue)
                ]
        else:
            negatives = (queries @ keys.mT).masked_fill(near, -torch.inf)
        scores = torch.cat([positive, negatives], dim=-1) / self.settings.temperature
        return matching.mean_where(-scores.log_softmax(dim=-1)[..., 0], usable)

    def _occupancy(self, memory: Tensor, sample: matching.Sample) -> tuple[Tensor, Tensor]:
        """Against what all the views show, the predicted one among them."""
        logits = self.backbone.occupancy_head(functional.normalize(memory, dim=1))
        depth, intrinsics, cubes = (
            field.flatten(0, 1) for field in (sample.depth, sample.intrinsics, sample.to_memory)
        )
        occupied, crossed = (
            m.view(len(memory), -1, m.shape[-1]).any(dim=1)
            for m in grids.occupied_and_free(depth, intrinsics, cubes, memory.shape[-1])
        )
        flat = logits.flatten(1)
        balanced = matching.mean_where(functional.softplus(-flat), occupied) + matching.mean_where(
            functional.softplus(flat), crossed & ~occupied
        )
        return balanced / 2, torch.stack(
            [logits.diff(dim=axis).abs().mean() for axis in (2, 3, 4)]
        ).sum()

    def backbone_copies(self) -> list[nn.Module]:
        return [] if self.slow is None else [self.slow]

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        if self.settings.decay:
            set_warm_cosine_rate(optimizer, self.settings, step)
        optimizer.step()
        if self.slow is not None:
            update_moving_average(self.slow, self.backbone, self.settings.momentum)

    @classmethod
    def bytes_per_sample(cls, own: Any) -> int:
        return int(4 * 11 * own.width * own.grid**3 * (own.views + (0.3 if own.momentum else 1)))
