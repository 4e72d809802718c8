"""The correspondence probe: is the nearest feature in another view the same point in the world?"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from whatwhere._utils import references
from whatwhere._utils.arrays import FloatArray, generator
from whatwhere._utils.devices import choose_device
from whatwhere._utils.errors import InputError
from whatwhere._utils.progress import progress_bar
from whatwhere._utils.vocabulary import NO_PATHWAYS, WORLD
from whatwhere.geometry import cameras, grids
from whatwhere.models.evaluation import evaluating
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.model import Model
from whatwhere.models.networks.grnn import GRNN
from whatwhere.probes.correspondence.result import Correspondence
from whatwhere.results.record import probe_record
from whatwhere.results.tables import table_of
from whatwhere.stats.classification import clustered_accuracy
from whatwhere.training.data.views import open_views
from whatwhere.training.objectives import view_matching as matching

CORRESPONDENCE = "correspondence"
N_SAMPLES, N_REMEMBERED = 60, 3
_PAIR = 0
"""In place of a number of views: one view, on the points that both views see."""


def correspondence(
    models: Sequence[Model],
    data: str,
    n_samples: int | None,
    seed: int,
    device: str | None,
    *,
    shuffle: bool,
) -> Correspondence:
    network = models[0].module
    if not isinstance(network, GRNN):
        raise InputError(
            f"The correspondence probe is for a GRNN, and {models[0].name} is not one."
        )
    source, chosen, n_samples = (
        open_views(data),
        choose_device(device),
        max(n_samples or N_SAMPLES, 2),
    )
    counts: dict[tuple[str, int], list[list[float]]] = {}
    with (
        evaluating(models[0], chosen),
        evaluating(models[1], chosen),
        progress_bar("Matching views", n_samples) as progress,
    ):
        for number in range(n_samples):
            rng = generator(seed, "correspondence", number)
            views = source.draw(rng, N_REMEMBERED + 1, network.architecture.size, held_out=True)
            sample = matching.make_sample(views, rng, shift=True, tight=network.architecture.tight)
            batch = matching.Sample(*(field[None].to(chosen) for field in sample))
            points = matching.surface_points(batch)
            near = matching.within_a_voxel(points.in_memory, network.architecture.grid // 4)
            order = (
                rng.permutation(matching.N_CANDIDATES)
                if shuffle
                else np.arange(matching.N_CANDIDATES)
            )
            for name, n_views, queries, candidates in _features(models, batch, points):
                asked = points.seen[..., 0] if n_views == _PAIR else points.covered
                parts = (
                    matching.hits(queries, candidates[:, order], near),
                    near.float().mean(dim=-1),
                    asked,
                )
                counts.setdefault((name, n_views), []).append(
                    [float((part * asked).sum()) for part in parts]
                )
            if number == 0:
                example = _example(network, batch)
            progress.update()
    rows = [
        {
            "model": name,
            "pathway": NO_PATHWAYS,
            "task": CORRESPONDENCE,
            "layer": "features" if name in [m.name for m in models] else "",
            "curve": "views",
            "x": n_views,
            **_accuracy(np.array(own)),
        }
        for (name, n_views), own in counts.items()
    ]
    tables = {
        "probe": table_of(
            [r for r in rows if r["x"] == _PAIR],
            "model pathway task layer",
            "accuracy low high chance",
        ),
        "curves": table_of(
            [r for r in rows if r["x"] != _PAIR],
            "model pathway task layer curve",
            "x accuracy low high chance",
        ),
    }
    settings = {
        "task": CORRESPONDENCE,
        "n_samples": n_samples,
        "n_candidates": matching.N_CANDIDATES,
        "shift": list(matching.SHIFT),
        "grid": network.architecture.grid,
        "shuffle": shuffle,
    }
    about = {
        "name": "generated rooms" if data == WORLD else Path(data).name,
        "citations": [references.SARCH],
        "stimuli_digest": source.digest,
    }
    digests = {model.name: {"weights_digest": weights_digest(model.module)} for model in models}
    record = probe_record(seed, settings, about, digests, source.notes)
    return Correspondence(tables, record, example)


def _features(
    models: Sequence[Model], batch: matching.Sample, points: matching.Points
) -> Iterator[tuple[str, int, Tensor, Tensor]]:
    """Each contender's name, its number of views, and its queries and candidates."""
    for model in models:
        network: Any = model.module
        features = matching.encode_views(network.encode, batch, slice(None))
        candidates = matching.unit_features(features[:, -1], points.in_target)
        for n_views in (_PAIR, *range(1, N_REMEMBERED + 1)):
            memory = matching.memory_of(network.remember, features[:, : max(n_views, 1)], batch)
            yield model.name, n_views, matching.unit_features(memory, points.in_memory), candidates

    def colour(view: int, at: Tensor) -> Tensor:
        """The mean colour of the surfaces in a feature voxel."""
        image, depth, intrinsics, cube = (field[:, view] for field in batch[:4])
        grid = grids.voxelize(image, depth, intrinsics, cube, network.architecture.grid)
        values = grids.sample(functional.avg_pool3d(grid, 4), at)
        return values[..., 1:] / values[..., :1].clamp(min=1e-6)

    yield "colour", _PAIR, colour(0, points.in_memory), colour(-1, points.in_target)
    yield "position", _PAIR, points.in_memory, points.in_target


def _accuracy(counts: FloatArray) -> dict[str, float]:
    """From each sample's hits, hits expected by chance, and queries. The interval is over samples."""
    hits, chance, asked = counts.T
    return vars(clustered_accuracy(hits, asked, chance.sum() / max(asked.sum(), 1)))


def _example(network: GRNN, batch: matching.Sample) -> dict[str, np.ndarray]:
    """For the report: two views, the features on their surfaces, and occupancy seen from above."""
    features = functional.normalize(
        matching.encode_views(network.encode, batch, slice(None))[0, [0, -1]], dim=1
    )
    colour, depth, intrinsics, cubes = (field[0, [0, -1]] for field in batch[:4])
    points = cameras.transform(cubes, cameras.unproject(depth, intrinsics))
    usable = grids.is_inside(points) & (depth.flatten(1) > 0)
    on_surfaces = torch.where(usable[..., None], grids.sample(features, points), torch.nan)
    occupied, crossed = grids.occupied_and_free(
        depth, intrinsics, batch.to_memory[0, [0, -1]], features.shape[-1]
    )
    arrays = {
        "level": occupied[0].view(features.shape[2:]).sum(dim=(0, 2)).argmax(),
        "colour": colour.movedim(1, -1),
        "features": on_surfaces.unflatten(1, depth.shape[1:]),
        "predicted": network.occupancy_head(features[:1]).sigmoid()[0, 0],
        "observed": torch.where(
            occupied.any(dim=0), 1, torch.where(crossed.any(dim=0), 0, torch.nan)
        ).view(features.shape[2:]),
    }
    return {name: values.cpu().numpy().astype(np.float16) for name, values in arrays.items()}
