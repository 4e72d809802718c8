"""Digests of what a step uses besides its settings: files, and whatwhere itself."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

import whatwhere
from whatwhere._io import tables
from whatwhere._storage.hashing import digest, file_digest
from whatwhere.results.record import base_record


def files_under(root: Path, *, without: Path | None = None) -> Iterator[Path]:
    """Yield `root` if it is a file, or the files under it that are not in the folder `without`.

    Links are followed, and hidden names skipped.
    """
    if root.is_file():
        yield root
    seen = set()
    if without and without.resolve() != root.resolve():
        seen.add(without.resolve())
    for parent, folders, names in os.walk(root, followlinks=True):
        target = Path(parent).resolve()
        if target in seen:
            folders.clear()
            # A second name for a folder counts, though its files need no second look.
            if Path(parent).is_symlink():
                yield Path(parent)
            continue
        seen.add(target)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def files_stamp(root: Path, *, without: Path | None = None) -> str:
    """Give a digest that changes when a file is added, removed, renamed, replaced or written to."""
    stamps = []
    for path in files_under(root, without=without):
        # A link may lead nowhere.
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            # Copying can keep a file's size and modification time, but not these other two.
            identity = [status.st_ino, status.st_ctime_ns]
            name = path.relative_to(root).as_posix()
            stamps.append([name, status.st_size, status.st_mtime_ns, identity])
    return digest(stamps)


def tables_stamp(folder: Path) -> str:
    """Give a digest of the tables in a folder, which may describe a file that lies beside them."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in tables.SUFFIXES)
    return digest([[path.name, files_stamp(path)] for path in paths])


@functools.cache
def software_digest() -> str:
    """Give a digest of whatwhere's source and its libraries' versions."""
    package = Path(whatwhere.__file__).parent
    sources = [file_digest(path) for path in sorted(package.rglob("*.py"))]
    return digest(sources, base_record(0, [])["versions"])
