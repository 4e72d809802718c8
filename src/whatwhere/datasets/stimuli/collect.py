"""Making a set of stimuli from a folder, paths or arrays. Other packages import stimuli from here."""

import math
import numbers
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from whatwhere._io import images, levels, videos
from whatwhere._io.levels import Encoding
from whatwhere._storage.hashing import digest
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.stimuli.frame_reader import MAX_FRAMES, Clip, read_clips, read_frames
from whatwhere.datasets.stimuli.in_memory import in_memory, require_several
from whatwhere.datasets.stimuli.sources import (
    DepthFile,
    File,
    InMemory,
    LazyFrame,
    Source,
    Stimulus,
    natural_key,
)
from whatwhere.datasets.stimuli.summary import describe_stimuli

__all__ = [
    "MAX_FRAMES",
    "SUFFIXES",
    "Clip",
    "DepthFile",
    "File",
    "InMemory",
    "LazyFrame",
    "Source",
    "Stimulus",
    "as_stimuli",
    "describe_stimuli",
    "fingerprint",
    "is_hidden",
    "media_files",
    "natural_key",
    "read_clips",
    "read_frames",
    "stimulus_files",
    "unsupported_media",
    "with_white",
]

SUFFIXES = images.SUFFIXES + videos.SUFFIXES
_UNSUPPORTED_SUFFIXES = (
    *(".heic", ".heif", ".jxl", ".j2k", ".svg", ".eps", ".psd", ".xcf", ".exr", ".hdr", ".pfm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raw", ".iml", ".imc", ".dcm", ".pict", ".pct"),
    *(".qoi", ".mxf", ".y4m", ".m2v", ".h264", ".hevc", ".mjpeg", ".dv", ".swf", ".rm", ".qt"),
)
_COMMON_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP")


def _visible_files(folder: Path) -> list[Path]:
    """At any depth, in natural order."""

    def refuse(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        found += [Path(parent, name) for name in names if not is_hidden(name)]
    return sorted(found, key=lambda path: (natural_key(str(path)), path))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "~$"))


def media_files(folder: Path, suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """The files at any depth that have one of `suffixes`, hidden ones aside, in natural order."""
    return [path for path in _visible_files(folder) if path.suffix.lower() in suffixes]


def unsupported_media(folder: Path) -> list[Path]:
    """Images and videos that `media_files` leaves out, unless a readable copy lies beside them."""
    files = _visible_files(folder)
    readable = {path.with_suffix("") for path in files if path.suffix.lower() in SUFFIXES}
    others = [path for path in files if path.with_suffix("") not in readable]
    return [
        path for path in others if path.suffix.lower() in _UNSUPPORTED_SUFFIXES or _is_image(path)
    ]


def _is_image(path: Path) -> bool:
    try:
        with Image.open(path, formats=_COMMON_FORMATS):
            return True
    except OSError, ValueError, Image.DecompressionBombError:
        return False


def stimulus_files(folder: Path) -> list[Path]:
    """`media_files`, for a folder in which every image and video is a stimulus."""
    unsupported = [path.relative_to(folder) for path in unsupported_media(folder)]
    if unsupported:
        raise InputError(
            f"{folder} holds images or videos whose ending is not one that is read: "
            f"{some(unsupported)}. Save them as PNG or MP4, or move them out of the folder."
        )
    return media_files(folder)


def as_stimuli(given: Any) -> list[Stimulus]:
    """From a folder, or from paths, images (n, H, W, 3) or clips (n, T, H, W, 3), or a dict of them."""
    if isinstance(given, str | os.PathLike):
        given = stimulus_files(Path(given)) if Path(given).is_dir() else [given]
    elif isinstance(given, Image.Image):
        given = [given]
    if not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        raise InputError(f"Stimuli must be images, clips or paths, not {type(given).__name__}.")
    require_several(given)
    if isinstance(given, Mapping):
        items = list(given.values())
        names = [str(name) for name in given]
    else:
        items = list(given)
        names = _names(items)
    if not items:
        raise InputError("There are no stimuli; give images, clips, or their paths.")
    return [_as_stimulus(item, name) for item, name in zip(items, names, strict=True)]


def _names(items: list[Any]) -> list[str]:
    """An array's place, or a file's stem. Namesakes keep their folders, and if need be endings."""
    names = [str(index) for index in range(len(items))]
    paths = {
        index: Path(item) for index, item in enumerate(items) if isinstance(item, str | os.PathLike)
    }
    by_stem = defaultdict(list)
    for index, path in paths.items():
        by_stem[path.stem].append(index)
    for stem, indices in by_stem.items():
        namesakes = {index: Path(os.path.normpath(paths[index].absolute())) for index in indices}
        n_files = len(set(namesakes.values()))
        if n_files == 1:
            for index in indices:
                names[index] = stem
            continue
        shared = os.path.commonpath(list(namesakes.values()))
        needs_ending = len({path.parent for path in namesakes.values()}) < n_files
        for index, path in namesakes.items():
            relative = path.relative_to(shared)
            names[index] = (relative if needs_ending else relative.with_suffix("")).as_posix()
    return names


def _as_stimulus(item: Any, name: str) -> Stimulus:
    if isinstance(item, Stimulus):
        return item
    if isinstance(item, str | os.PathLike):
        if not Path(item).is_file():
            raise InputError(f"The stimulus {item} does not exist.")
        return Stimulus(name, File(Path(item)))
    return Stimulus(name, in_memory(item, name))


def with_white(stimuli: Sequence[Stimulus], white: float | None) -> list[Stimulus]:
    """Settle which stored value is white in the deep and float images of a set.

    With None it is read from the files, or measured over all those that are stored alike. Images
    whose white is settled already then keep it.
    """
    if white is not None and not (isinstance(white, numbers.Real) and 0 < white < math.inf):
        raise InputError(f"white must be a number above 0, such as 4095, not {white!r}.")
    settled: dict[Source | None, Source] = {}
    for encoding, sources in _deep_sources(stimuli, unsettled_only=white is None).items():
        pictures = (picture for source in sources for picture in source.pictures())
        value = white or levels.measure_white(encoding, pictures, _in_words(sources))
        settled |= {source: replace(source, white=float(value)) for source in sources}
    if not settled:
        return list(stimuli)
    return [replace(each, source=settled.get(each.source, each.source)) for each in stimuli]


def _deep_sources(
    stimuli: Sequence[Stimulus], *, unsettled_only: bool
) -> dict[Encoding, list[File | InMemory]]:
    encodings: dict[File | InMemory, Encoding] = {}
    for source in dict.fromkeys(stimulus.source for stimulus in stimuli):
        if not isinstance(source, File | InMemory) or (unsettled_only and source.white):
            continue
        try:
            encoding = source.encoding()
        except InputError:
            # It is reported when its pixels are read, together with any others.
            continue
        if encoding:
            encodings[source] = encoding
    groups = defaultdict(list)
    for source, encoding in zip(encodings, images.believed(list(encodings.values())), strict=True):
        groups[encoding].append(source)
    return groups


def _in_words(sources: list[File | InMemory]) -> str:
    return some(sources, 1) if isinstance(sources[0], File) else "the stimuli"


def fingerprint(stimuli: Sequence[Stimulus]) -> str:
    sources = dict.fromkeys(source for s in stimuli for source in (s.source, s.depth))
    known = {source: source and source.fingerprint() for source in sources}
    return digest([(known[s.source], known[s.depth], s.start, s.stop) for s in stimuli])
