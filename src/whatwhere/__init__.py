"""Train models of the ventral and dorsal visual streams, and score any network against brains."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Loaded on first use, so that the command starts without PyTorch.
_HOMES = {
    "Dataset": "datasets.dataset",
    "Features": "models.model",
    "InputError": "_utils.errors",
    "Model": "models.model",
    "Result": "results.result",
    "areas": "comparison.compare",
    "compare": "comparison.compare",
    "extract": "features.extract",
    "layers": "features.extract",
    "load_dataset": "datasets.load",
    "load_model": "models.load",
    "load_result": "results.result",
    "check": "comparison.checking.check",
    "demo": "studies.demo",
    "dorsal_units": "comparison.networks",
    "fetch": "fetching.fetch",
    "similarity": "comparison.networks",
    "study": "studies.run",
    "probe": "probes.probe",
    "simulate": "comparison.simulation",
    "train": "training.train",
}
__all__ = [
    "Dataset",
    "Features",
    "InputError",
    "Model",
    "Result",
    "areas",
    "check",
    "compare",
    "demo",
    "dorsal_units",
    "extract",
    "fetch",
    "layers",
    "load_dataset",
    "load_model",
    "load_result",
    "probe",
    "similarity",
    "simulate",
    "stats",
    "study",
    "train",
    "world",
]

if TYPE_CHECKING:
    from whatwhere import stats, world
    from whatwhere._utils.errors import InputError
    from whatwhere.comparison.checking.check import check
    from whatwhere.comparison.compare import areas, compare
    from whatwhere.comparison.networks import dorsal_units, similarity
    from whatwhere.comparison.simulation import simulate
    from whatwhere.datasets.dataset import Dataset
    from whatwhere.datasets.load import load_dataset
    from whatwhere.features.extract import extract, layers
    from whatwhere.fetching.fetch import fetch
    from whatwhere.models.load import load_model
    from whatwhere.models.model import Features, Model
    from whatwhere.probes.probe import probe
    from whatwhere.results.result import Result, load_result
    from whatwhere.studies.demo import demo
    from whatwhere.studies.run import study
    from whatwhere.training.train import train


def __getattr__(name: str) -> Any:
    if name in ("stats", "world"):
        return importlib.import_module(f"whatwhere.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'whatwhere' has no attribute '{name}'")
    return getattr(importlib.import_module(f"whatwhere.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
