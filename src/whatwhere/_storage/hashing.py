"""Digests of content, for cache keys and records."""

import hashlib
import json
from pathlib import Path

import numpy as np
import xxhash


def digest(*parts: object) -> str:
    """Of arrays, bytes, and whatever JSON can hold."""
    state = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            # Large arrays go by rows, so that a strided or memory-mapped one is never copied whole.
            for piece in part if part.ndim > 1 and part.nbytes > 1 << 26 else [part]:
                state.update(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
        else:
            data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
            state.update(b"%d:" % len(data) + data)
    return state.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def file_stamp(path: Path) -> str:
    """For files too large to read on every run: changes whenever the file is written to."""
    status = path.stat()
    return digest(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
