"""What `probe` hands to each of its tasks."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import Budget
from whatwhere.features.depth import Depth
from whatwhere.features.extractor import Extractor
from whatwhere.models.load import ModelLike, is_run
from whatwhere.models.model import Model
from whatwhere.models.sources.untrained import untrained_twin
from whatwhere.results.record import base_record
from whatwhere.training.run_folder import CONFIG

ACCURACY_COLUMNS = "accuracy low high chance"


@dataclass(frozen=True, kw_only=True)
class ProbeRequest:
    """A loaded model, and the options of `probe`, which documents them."""

    model: Model
    run: Path | None
    """The run, or the weights file in a run, that the model was loaded from."""
    data: str | None = None
    layers: Sequence[str] | None = None
    samples: int | None
    shuffle: bool = False
    depth_model: str | None = None
    seed: int
    device: str | None
    budget: Budget
    cache: Cache

    @property
    def run_folder(self) -> Path | None:
        """The folder that holds the run's settings. A snapshot lies two levels below it."""
        if self.run is None:
            return None
        candidates = (self.run, *self.run.parents[:2])
        return next((folder for folder in candidates if (folder / CONFIG).exists()), None)

    def model_and_control(self) -> tuple[Model, Model]:
        """The control is the same architecture with the weights that its training starts from."""
        return self.model, untrained_twin(self.model, self.seed)

    def extractors(self, depth: Depth | None = None) -> list[Extractor]:
        """For the model and its control: each layer, averaged over space and time."""
        return [
            Extractor(
                model,
                layers=self.layers,
                readout="pooled",
                device=self.device,
                budget=self.budget,
                depth=depth,
                cache=self.cache,
            )
            for model in self.model_and_control()
        ]


def run_path(model: ModelLike) -> Path | None:
    """The path that `model` is, if it is that of a run or of a run's weights."""
    if not isinstance(model, str | os.PathLike):
        return None
    path = Path(model).expanduser()
    return path if is_run(path) else None


def probe_record(
    seed: int,
    settings: dict[str, Any],
    dataset: dict[str, Any],
    models: dict[str, Any],
    notes: Iterable[str] = (),
) -> dict[str, Any]:
    """The record of a probe's result. `dataset` describes the stimuli, and has their name."""
    notes = list(notes)
    if settings.get("shuffle"):
        notes.append("The answers are shuffled, so every accuracy should be at chance.")
    dataset = {"simulated": False, "citations": []} | dataset
    return base_record(seed, notes) | {"settings": settings, "dataset": dataset, "models": models}
