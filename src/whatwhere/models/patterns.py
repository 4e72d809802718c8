"""What one word of `--model` stands for: perhaps a name, then a model or a pattern of paths."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from whatwhere.models import load
from whatwhere.models.model import UnknownNameError

_PARTS = re.compile(
    rf"(?P<prefix>(?:{load.UNTRAINED}|{load.HUGGING_FACE})*)(?P<path>.*?)(?P<part>:[^:/\\]+)?"
)
"""As in untrained:, nets/*.py and :build."""
_SNAPSHOT = re.compile(r"step-(\d+)\.safetensors")


def split_name(text: str) -> tuple[str, str]:
    """From "cpc=runs/cpc-*" to "cpc" and the rest. A path such as runs/lr=0.1 has no name."""
    name, equals, rest = text.partition("=")
    if not (equals and name.strip() and rest.strip()) or _matches(text):
        return "", text
    is_misspelt_path = ("/" in name or os.sep in name) and not _matches(rest)
    if is_misspelt_path and not load.is_built_in(rest):
        return "", text
    return name.strip(), rest.strip()


def expand(text: str) -> list[str]:
    """The models that a pattern matches, with numbers in rising order. Any other text as it is."""
    found = _matches(text)
    is_pattern = bool(re.search(r"[*?[]", text))
    if is_pattern and not found:
        raise UnknownNameError(f"No file or folder matches the pattern of models '{text}'.")
    return found if is_pattern else [text]


def _matches(text: str) -> list[str]:
    parts = _PARTS.fullmatch(text)
    if parts is None:
        return []
    for path, part in ((parts["path"] + (parts["part"] or ""), ""), (parts["path"], parts["part"])):
        pattern = Path(path).expanduser()
        if pattern.exists():
            return [text]
        # Path.glob takes no absolute pattern, and would match hidden files.
        paths = in_order(glob.glob(str(pattern), recursive=True))  # noqa: PTH207
        if paths:
            return [f"{parts['prefix']}{_as_path(found)}{part or ''}" for found in paths]
    return []


def _as_path(found: str) -> str:
    """So that a folder called pixels is not taken for the built-in model."""
    return f"./{found}" if load.is_built_in(found) else found


def in_order(paths: Iterable[Any]) -> list[Any]:
    """Sort names or paths as the matches of a pattern are."""
    return sorted(paths, key=lambda path: _with_numbers(os.fspath(path)))


def _with_numbers(text: str) -> list[int | str]:
    """Sorts run-2 before run-10."""
    pieces = re.split(r"(\d+)", text)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def snapshot_of(source: object) -> tuple[Path, int] | None:
    """The run and the training step of a file that `train` kept in a run's snapshots/."""
    if not isinstance(source, str | os.PathLike) or load.is_built_in(str(source)):
        return None
    path = Path(source).expanduser().absolute()
    step = _SNAPSHOT.fullmatch(path.name)
    if step is None or path.parent.name != "snapshots":
        return None
    return path.parent.parent.resolve(), int(step[1])
