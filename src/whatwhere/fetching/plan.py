"""What a user asked to fetch, and the files that this comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FetchRequest:
    """Where a download goes, and which part of the data set is wanted."""

    folder: Path
    mirror: str | None
    subjects: Sequence[str] | None
    areas: Sequence[str] | None
    options: Mapping[str, Any]
    """Those of the data set's reader."""


@dataclass(frozen=True)
class RemoteFile:
    """One file on a server."""

    name: str
    """Its path, both under the server's address and in the folder."""
    n_bytes: float
    """Roughly."""
    checksum: str = ""
    is_optional: bool = False
    """The other files are of use even if the server lacks this one."""


@dataclass(frozen=True)
class DownloadPlan:
    """The files to download, and what the user must be told."""

    address: str
    terms: str
    files: list[RemoteFile]
    next_step: str = ""
    """Advice for when the download has ended."""
