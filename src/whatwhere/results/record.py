"""The record that makes a result traceable."""

import datetime
import importlib.metadata
import platform
from collections.abc import Iterable
from typing import Any

_LIBRARIES = (
    "whatwhere",
    "numpy",
    "scipy",
    "numba",
    "torch",
    "torchvision",
    "timm",
    "av",
    "pillow",
)


def base_record(seed: int, notes: Iterable[str]) -> dict[str, Any]:
    """What every result records: the date, the libraries' versions, the seed, and each note once."""
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "date": datetime.date.today().isoformat(),
        "versions": versions | {"python": platform.python_version()},
        "seed": seed,
        "notes": list(dict.fromkeys(notes)),
    }
