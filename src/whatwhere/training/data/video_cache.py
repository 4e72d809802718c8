"""Videos decoded once, at working size and rate, into one memory-mapped file."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from whatwhere._io import videos
from whatwhere._storage.atomic import atomic_path, flush_to_disk
from whatwhere._storage.cache import cache_folder
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import Pixels
from whatwhere._utils.errors import InputError
from whatwhere._utils.parallel import thread_imap
from whatwhere._utils.progress import progress_bar

_FOLDER = "videos-2"
_LONGEST_HOLD = 1.0
"""Seconds. A frame that is held longer would give samples in which nothing happens."""


@dataclass(frozen=True)
class Decoding:
    short_side: int
    square: bool
    """Stretch the whole frame to a square."""
    nearest: bool
    """Shrink by nearest neighbour, not by averaging."""
    interval: float
    """Seconds between the frames that are kept."""
    n_frames: int
    """That a sample needs."""


@dataclass(frozen=True)
class PackedVideo:
    offset: int
    shape: Sequence[int]
    slowed: bool
    """Too short for a sample at the usual interval, so its frames were taken closer together."""
    damage: str


class PackedVideos:
    """Open the cache of `files`, whose digests are `contents`, making it first if need be."""

    def __init__(self, files: Sequence[Path], contents: Sequence[str], decoding: Decoding) -> None:
        folder = cache_folder() / _FOLDER / digest(list(contents), asdict(decoding))
        folder.mkdir(parents=True, exist_ok=True)
        frames, index = folder / "frames.u8", folder / "index.json"
        with FileLock(folder / "lock"):
            if not _is_whole(frames, index):
                _pack(files, decoding, frames, index)
        self.videos = [PackedVideo(**video) for video in json.loads(index.read_text())["videos"]]
        self._bytes = (
            np.memmap(frames, np.uint8, "r") if frames.stat().st_size else np.empty(0, np.uint8)
        )

    def frames(self, index: int) -> Pixels:
        """(n_frames, height, width, 3), read from disk as it is used."""
        video = self.videos[index]
        return np.ndarray(video.shape, np.uint8, self._bytes, video.offset)


def _is_whole(frames: Path, index: Path) -> bool:
    try:
        stored = json.loads(index.read_text())
        return bool(stored["checksum"] == digest(stored["videos"], file_digest(frames)))
    except OSError, ValueError, KeyError, TypeError:
        return False


def _pack(files: Sequence[Path], decoding: Decoding, frames: Path, index: Path) -> None:
    # Not overwritten: another run may have the old frames mapped.
    for old in (index, frames):
        old.unlink(missing_ok=True)
    scratch = frames.with_name("scratch")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    packed = []
    try:
        with frames.open("wb") as whole, progress_bar("Decoding videos", len(files)) as progress:
            parts = thread_imap(
                lambda n: _decode(files[n], decoding, scratch / str(n)), range(len(files))
            )
            for number, video in enumerate(parts):
                packed.append(asdict(video) | {"offset": whole.tell()})
                if not video.damage:
                    with (scratch / str(number)).open("rb") as part:
                        shutil.copyfileobj(part, whole)
                (scratch / str(number)).unlink()
                progress.update()
        flush_to_disk(frames)
    except BaseException:
        frames.unlink(missing_ok=True)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    with atomic_path(index) as part_of_index:
        checksum = digest(packed, file_digest(frames))
        part_of_index.write_text(json.dumps({"checksum": checksum, "videos": packed}))


def _decode(path: Path, decoding: Decoding, target: Path) -> PackedVideo:
    with target.open("wb") as file:
        try:
            count, shape = 0, (0, 0, 3)
            for frame in _by_time(path, decoding, decoding.interval):
                count, shape = count + 1, frame.shape
                file.write(frame.data)
            if count >= decoding.n_frames:
                return PackedVideo(0, (count, *shape), False, "")
            # Repeating or looping frames would give the future away, so only distinct ones serve.
            every = list(_by_time(path, decoding, 0))
        except InputError as error:
            return PackedVideo(0, (0, 0, 0, 3), False, str(error).removeprefix(f"{path} "))
        kept = min(len(every), decoding.n_frames)
        file.seek(0)
        file.write(np.stack([every[i * len(every) // kept] for i in range(kept)]).data)
        file.truncate()
        return PackedVideo(0, (kept, *shape), True, "")


def _by_time(path: Path, decoding: Decoding, interval: float) -> Iterator[Pixels]:
    """The frame on show every `interval` seconds; with 0, every frame."""
    size = None
    due = 0.0
    clock = 0.0
    for frame in videos.decode(path):
        size = size or _working_size(frame.size, decoding)
        clock += min(frame.seconds, _LONGEST_HOLD)
        if not interval:
            yield frame(size, nearest=decoding.nearest)
        while interval and due < clock - 1e-3:
            yield frame(size, nearest=decoding.nearest)
            due += interval


def _working_size(shown: tuple[int, int], decoding: Decoding) -> tuple[int, int]:
    """(width, height), from those at which a player shows the video."""
    if decoding.square:
        return decoding.short_side, decoding.short_side
    scale = decoding.short_side / min(shown)
    return round(shown[0] * scale), round(shown[1] * scale)
