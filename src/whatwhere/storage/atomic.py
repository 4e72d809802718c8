"""Writes that a reader sees whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

PART = ".part"


def part_beside(path: Path) -> Path:
    """A hidden, unique name for `path` while it is being written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}{PART}")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block ends well."""
    part = part_beside(path)
    try:
        yield part
        flush_to_disk(part)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
