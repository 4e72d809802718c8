"""Phrases that say where a network came from, for the record and the methods text."""

import functools
from importlib.metadata import version
from pathlib import Path

from torch import nn

from whatwhere._storage.hashing import file_digest


@functools.cache
def library(name: str) -> str:
    """As in "timm 1.0.24"."""
    return f"{name} {version(name)}"


def of_file(path: Path) -> str:
    """A file by its name and its content. Its folder may be private, and is left out."""
    return f"{path.name} (file digest {file_digest(path)[:12]})"


def held_in_memory(module: nn.Module, package: str = "torch") -> str:
    """For a network that was handed to us, whose weights may have changed since it was loaded."""
    return f"a {type(module).__name__} held in memory, {library(package)}"
