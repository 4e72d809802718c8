"""Writes that a reader sees whole or not at all."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

PART = ".part"
_WAIT_SECONDS = (0.01, 0.05, 0.2, 0.5)


def part_beside(path: Path) -> Path:
    """A hidden, unique name for `path` while it is being written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}{PART}")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def replace_file(source: Path, target: Path) -> None:
    """Rename, waiting out a brief lock: on Windows, any reader or virus scanner holds one."""
    for seconds in _WAIT_SECONDS:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(seconds)
    source.replace(target)


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block ends well."""
    part = part_beside(path)
    try:
        yield part
        flush_to_disk(part)
        replace_file(part, path)
    finally:
        part.unlink(missing_ok=True)
