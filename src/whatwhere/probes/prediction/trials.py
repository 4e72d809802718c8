"""Trying a finished run's predictions on held-out clips, beside what cannot be predicted."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from whatwhere._utils.arrays import FloatArray, IntArray, generator
from whatwhere._utils.errors import InputError
from whatwhere._utils.progress import progress_bar
from whatwhere._utils.vocabulary import UNTRAINED
from whatwhere.training.objectives.future_prediction import FuturePrediction, step_accuracy
from whatwhere.training.start import reopen

TRAINED = ""
_BATCH = 16


@torch.no_grad()
def step_trials(
    weights: Path, run: Path, data: str, n_clips: int, seed: int, device: torch.device
) -> tuple[dict[str, FloatArray], IntArray]:
    """Each clip's step accuracy, for `TRAINED` and for each control; and each clip's source."""
    if n_clips < 2:
        raise InputError("The prediction probe needs at least 2 samples.")
    start, trained = reopen(weights, run, data)
    if not (isinstance(start, FuturePrediction) and isinstance(trained, FuturePrediction)):
        raise InputError(
            f"{run} does not predict: the prediction probe is for cpc and frames runs."
        )
    start, trained = start.to(device).eval(), trained.to(device).eval()
    found, sources = defaultdict(list), []
    with progress_bar("Predicting", n_clips) as progress:
        # Shares of one batch, in which every held-out video comes equally often.
        for part in np.array_split(np.arange(n_clips), -(-n_clips // _BATCH)):
            rng, share = generator(seed, "prediction"), slice(part[0], part[-1] + 1)
            batch = trained.data.batch(rng, n_clips, share, held_out=True)
            clips = batch["clips"].to(device)
            predicted, true = trained.foresee(clips)
            pairs = {
                TRAINED: (predicted, true),
                UNTRAINED: start.foresee(clips),
                "another clip's past": (predicted.roll(1, 0), true),
            }
            for name, pair in pairs.items():
                found[name].append(step_accuracy(trained.step_scores(*pair)).cpu().numpy())
            sources.append(batch["sources"].numpy())
            progress.update(len(part))
    return {name: np.concatenate(parts) for name, parts in found.items()}, np.concatenate(sources)
