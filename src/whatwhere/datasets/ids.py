"""Matching the ids in tables to stimulus files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from whatwhere.datasets.stimuli import SUFFIXES, File, Stimulus, media_files
from whatwhere.errors import InputError, some


def _without_ending(name: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return stem if dot and f".{ending.lower()}" in SUFFIXES else name


def _loosely(name: str) -> str:
    """What is left of an id after a spreadsheet or another system: 007 may come back as 7.0."""
    name = unicodedata.normalize("NFC", _without_ending(re.split(r"[/\\]", name)[-1])).casefold()
    return match[1] if (match := re.fullmatch(r"0*(\d+)(?:\.0+)?", name)) else name


class StimulusFiles:
    """The files of a stimuli/ folder by id. Without a folder, ids stand for themselves."""

    def __init__(self, folder: Path | None, suffixes: Sequence[str] = SUFFIXES) -> None:
        self._folder = folder
        self._files = media_files(folder, suffixes) if folder else []
        # From strict to loose: an id takes the first way of matching that finds anything.
        ways: list[tuple[Callable[[Path], str], Callable[[str], str]]] = [
            (lambda path: path.stem, str),
            (lambda path: path.name, str),
            (lambda path: self._name(path), lambda name: _without_ending(name.replace("\\", "/"))),
            (lambda path: _loosely(path.stem), _loosely),
        ]
        self._indexes = []
        for of_file, of_id in ways:
            index = defaultdict(list)
            for path in self._files:
                index[of_file(path)].append(path)
            self._indexes.append((index, of_id))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder or "").with_suffix("").as_posix()

    def match(self, ids: Iterable[str], table: Path) -> dict[str, Stimulus]:
        if self._folder is None:
            return {name: Stimulus(_without_ending(name), None) for name in ids}
        matched, missing = {}, []
        for name in dict.fromkeys(ids):
            paths = next(
                (found for index, key in self._indexes if (found := index.get(key(name)))), []
            )
            if len(paths) > 1:
                files = some(path.relative_to(self._folder) for path in paths)
                raise InputError(f"'{name}' in {table} could be any of {files}; keep one of them.")
            if paths:
                matched[name] = Stimulus(self._name(paths[0]), File(paths[0]))
            else:
                missing.append(name)
        if missing:
            raise InputError(
                f"{table} names stimuli that have no file in {self._folder}: {some(missing)}."
            )
        return matched
