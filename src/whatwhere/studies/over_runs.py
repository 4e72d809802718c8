"""Analyses of a study's runs that build on `compare`: over seeds, and over training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import whatwhere as ww
from whatwhere.comparison.streams.runs import over_training, seeds_that_split
from whatwhere.datasets.dataset import Dataset
from whatwhere.results.result import Result
from whatwhere.training.run_folder import METRICS, snapshot_files


def compare_seeds(
    models: Mapping[str, str],
    runs: Mapping[str, Path],
    dataset: Dataset,
    *,
    ventral: str = "VISl",
    dorsal: str = "VISam",
    **keywords: Any,
) -> Result:
    """Find the seeds whose pathways split between two areas. `keywords` go to `compare`."""
    compared = ww.compare(models, dataset, areas=[ventral, dorsal], **keywords)
    top3 = {}
    for name, run in runs.items():
        metrics = pd.read_csv(run / METRICS)
        if "val_top3" in metrics:
            top3[name] = metrics["val_top3"].iloc[-1]
    return seeds_that_split(compared, ventral, dorsal, top3)


def compare_snapshots(
    runs: Mapping[str, Path],
    dataset: Dataset,
    *,
    ventral: str = "VISl",
    dorsal: str = "VISam",
    **keywords: Any,
) -> Result:
    """Score every snapshot of each run in two areas. `keywords` go to `compare`."""
    models = {}
    run_and_step = {}
    for name, run in runs.items():
        for step, path in snapshot_files(run).items():
            label = f"{name} at {step}"
            models[label] = path
            run_and_step[label] = (name, step)
    compared = ww.compare(models, dataset, areas=[ventral, dorsal], **keywords)
    return over_training(compared, ventral, dorsal, run_and_step)
