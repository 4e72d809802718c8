"""Matching ids, as tables spell them, to stimuli. An id never takes a namesake of its file."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.collect import (
    SUFFIXES,
    File,
    Stimulus,
    media_files,
    unsupported_media,
)

_FRAME_RANGE = re.compile(r"(.*?)(\[\d+:\d+\])?", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")


def loosely(text: str) -> str:
    """What is left of an id after a spreadsheet or another system: 007 may come back as 7.0."""
    text = unicodedata.normalize("NFC", text).strip().casefold()
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


@dataclass(frozen=True)
class _Id:
    """The parts of an id such as faces/007.mp4[0:30]. All but the stem may be empty."""

    folders: tuple[str, ...]
    stem: str
    ending: str = ""
    frames: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _FRAME_RANGE.fullmatch(unicodedata.normalize("NFC", text).strip())
        assert parts
        *folders, name = re.split(r"[/\\]", parts[1])
        stem, dot, ending = name.rpartition(".")
        ending = dot + ending.lower()
        if ending not in SUFFIXES:
            stem = name
            ending = ""
        named = tuple(loosely(folder) for folder in folders if folder not in ("", ".", ".."))
        return cls(named, stem, ending, parts[2] or "")


@dataclass(frozen=True)
class _Entry:
    """One way to name the stimulus at `position`."""

    position: int
    id: _Id
    path: tuple[str, ...] = ()
    """All the folders above its file, of which `id.folders` are the last."""


@dataclass(frozen=True)
class _Match:
    entry: _Entry
    elsewhere: tuple[str, ...]
    """The id's leading folders, if they are not the file's: it was written in another place."""


def _ends_with(folders: tuple[str, ...], last: tuple[str, ...]) -> bool:
    return not last or folders[-len(last) :] == last


def _entries(position: int, stimulus: Stimulus) -> list[_Entry]:
    named = _Id.parse(stimulus.label)
    if not isinstance(stimulus.source, File):
        return [_Entry(position, named)]
    file = stimulus.source.path.absolute()
    stem = unicodedata.normalize("NFC", file.stem)
    of_file = _Id((), stem, file.suffix.lower(), named.frames)
    path = _Id.parse(file.as_posix()).folders
    if stem in (named.stem, named.stem + named.ending) and _ends_with(path, named.folders):
        return [_Entry(position, replace(of_file, folders=named.folders), path)]
    return [_Entry(position, named), _Entry(position, of_file, path)]


class StimulusIndex:
    """Finds stimuli by id. An id may leave out folders and the ending, but not give other ones."""

    def __init__(self, stimuli: Sequence[Stimulus]) -> None:
        self.stimuli = stimuli
        self._by_stem: dict[tuple[str, str], list[_Entry]] = defaultdict(list)
        for position, stimulus in enumerate(stimuli):
            for entry in _entries(position, stimulus):
                self._by_stem[loosely(entry.id.stem), entry.id.frames].append(entry)
        groups = self._by_stem.values()
        self._has_folders = any(entry.id.folders for group in groups for entry in group)
        # Where A.png lies beside a.png, spelling matters: b.png is then no stand-in for B.png.
        self._spelling_matters = any(
            len({(entry.id.folders, entry.id.stem) for entry in group})
            > len({entry.id.folders for entry in group})
            for group in groups
        )
        self._elsewhere: dict[int, tuple[str, tuple[str, ...]]] = {}

    def find(self, ids: Sequence[str], origin: object) -> IntArray:
        """The position of each id's stimulus, or -1. The ids are one table's, named by `origin`."""
        matches = {}
        passed_over: set[tuple[str, ...]] = set()
        for text in dict.fromkeys(ids):
            candidates = self._candidates(_Id.parse(text))
            if candidates:
                matches[text] = self._closest(text, candidates, origin)
                folders = {candidate.entry.id.folders for candidate in candidates}
                passed_over |= folders - {matches[text].entry.id.folders}
        matches = self._without_namesakes(matches, passed_over)
        self._require_one_place(matches, origin)
        positions = {text: match.entry.position for text, match in matches.items()}
        return np.array([positions.get(text, -1) for text in ids], np.int64)

    def namesakes(self, text: str) -> list[str]:
        """The files that share only their stem with an id, for a message."""
        wanted = _Id.parse(text)
        entries = self._by_stem.get((loosely(wanted.stem), wanted.frames), [])
        return [self._shown(entry) for entry in entries]

    def _shown(self, entry: _Entry) -> str:
        name = self.stimuli[entry.position].name
        return name if name.lower().endswith(entry.id.ending) else name + entry.id.ending

    def _candidates(self, wanted: _Id) -> list[_Match]:
        matches = []
        for entry in self._by_stem.get((loosely(wanted.stem), wanted.frames), []):
            found = entry.id
            if wanted.ending and found.ending and wanted.ending != found.ending:
                continue
            if self._spelling_matters and wanted.stem != found.stem:
                continue
            if _ends_with(entry.path or found.folders, wanted.folders):
                matches.append(_Match(entry, ()))
            elif _ends_with(wanted.folders, found.folders):
                n_leading = len(wanted.folders) - len(found.folders)
                matches.append(_Match(entry, wanted.folders[:n_leading]))
        if wanted.ending and not matches:
            # A converted file may keep its first ending: dog.jpg.png.
            return self._candidates(replace(wanted, stem=wanted.stem + wanted.ending, ending=""))
        return matches

    def _closest(self, text: str, candidates: list[_Match], origin: object) -> _Match:
        if len(candidates) == 1:
            return candidates[0]
        wanted = _Id.parse(text)

        def distance(match: _Match) -> tuple[int, bool]:
            return len(match.elsewhere), len(match.entry.id.folders) > len(wanted.folders)

        least = min(map(distance, candidates))
        closest = {match.entry.position: match for match in candidates if distance(match) == least}
        if len(closest) > 1:
            files = some(self._shown(match.entry) for match in closest.values())
            raise InputError(
                f"'{text}' in {origin} could be any of {files}; write its folder and ending too."
            )
        return next(iter(closest.values()))

    def _without_namesakes(
        self, matches: dict[str, _Match], passed_over: set[tuple[str, ...]]
    ) -> dict[str, _Match]:
        """Drop matches that need a liberty which the table's other ids show to be wrong."""
        if not matches:
            return matches
        # A table was written in one place, so its ids share their leading folders, unless the
        # files were since gathered from several folders into one.
        usual = min((match.elsewhere for match in matches.values()), key=len)
        gathered = bool(usual) and not self._has_folders
        kept = {}
        for text, match in matches.items():
            folders = match.entry.id.folders
            # If img1 means img1.png and not small/img1.png, img2 does not mean small/img2.png.
            is_copy = folders in passed_over and len(folders) > len(_Id.parse(text).folders)
            if not is_copy and (gathered or match.elsewhere == usual):
                kept[text] = match
        return kept

    def _require_one_place(self, matches: dict[str, _Match], origin: object) -> None:
        """Refuse face/1.png and house/1.png for one file, in this table or across tables."""
        here: dict[int, tuple[str, tuple[str, ...]]] = {}
        for text, match in matches.items():
            if not match.elsewhere:
                continue
            # Tables from two computers may differ in all but the innermost folder.
            for seen, folders in ((here, match.elsewhere), (self._elsewhere, match.elsewhere[-1:])):
                first, first_folders = seen.setdefault(match.entry.position, (text, folders))
                if first_folders != folders:
                    raise InputError(
                        f"'{first}' and '{text}' in {origin} lie in different folders, but only "
                        f"{self._shown(match.entry)} fits them. Keep the stimuli in those "
                        "folders, or write the two ids alike."
                    )


def name_files(paths: Sequence[Path], folder: Path | None = None) -> list[str]:
    """Each file's id: its path from `folder`, without the ending unless another file needs it.

    By default the folder is the innermost one that holds all the files.
    """
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    if folder:
        n_shared = len(Path(os.path.normpath(folder.absolute())).parts)
    else:
        n_shared = len(os.path.commonprefix([path.parent.parts for path in whole]))  # noqa: RUF071
    return _without_endings(["/".join(path.parts[n_shared:]) for path in whole], _drop_suffix)


def _drop_suffix(name: str) -> str:
    return name.removesuffix(Path(name).suffix)


def _drop_media_suffix(name: str) -> str:
    return _drop_suffix(name) if Path(name).suffix.lower() in SUFFIXES else name


def _without_endings(names: Sequence[str], drop: Callable[[str], str]) -> list[str]:
    stems = {name: drop(name) for name in names}
    spellings = {(stem, name[len(stem) :].lower()) for name, stem in stems.items()}
    n_endings = Counter(stem for stem, ending in spellings if ending)
    return [name if n_endings[stems[name]] > 1 else stems[name] for name in names]


class StimulusFiles:
    """The files of a stimuli/ folder by id. Without a folder, ids stand for themselves."""

    def __init__(self, folder: Path | None, suffixes: Sequence[str] = SUFFIXES) -> None:
        self._folder = folder
        paths = media_files(folder, suffixes) if folder else []
        names = name_files(paths, folder)
        self.index = StimulusIndex(
            [Stimulus(name, File(path)) for name, path in zip(names, paths, strict=True)]
        )

    def match(self, ids: Sequence[str], origin: object) -> list[Stimulus]:
        """The stimulus of each id. One without a file is refused."""
        if self._folder is None:
            ids = [unicodedata.normalize("NFC", text) for text in ids]
            return [Stimulus(name, None) for name in _without_endings(ids, _drop_media_suffix)]
        positions = self.index.find(ids, origin)
        missing = unmatched(ids, positions)
        if missing:
            namesakes = self.index.namesakes(missing[0])
            hint = f" The namesake {some(namesakes)} is another file." if namesakes else ""
            unreadable = [path.name for path in unsupported_media(self._folder)]
            if unreadable:
                hint += f" Convert {some(unreadable)} to PNG or MP4, to be read."
            raise InputError(
                f"{origin} names stimuli that have no file in {self._folder}: "
                f"{some(missing)}.{hint}"
            )
        return [self.index.stimuli[position] for position in positions.tolist()]


def unmatched(ids: Iterable[str], positions: IntArray) -> list[str]:
    """The ids whose position is -1, once each."""
    pairs = zip(ids, positions.tolist(), strict=True)
    return list(dict.fromkeys(text for text, position in pairs if position < 0))
