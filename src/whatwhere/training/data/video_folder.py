"""A folder of videos for training: their classes, and which stretches are held out."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from whatwhere._io import videos
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.arrays import generator
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.parallel import thread_map
from whatwhere.datasets.stimuli.collect import media_files, unsupported_media
from whatwhere.training.data.video_cache import Decoding, PackedVideos

HELD_OUT_SHARE = 0.15
_UCF_GROUP = re.compile(r"(v_.+_g\d+)_c\d+", re.IGNORECASE)
_MIN_GROUPS = 4
_MAX_STRETCH = 500


@dataclass(frozen=True)
class Stretch:
    video: int
    start: int
    stop: int
    label: int
    source: int = 0
    """The same for stretches that are not independent: copies, and clips of one UCF101 group."""


def held_out_groups(sizes: list[int], purpose: int = 0) -> list[int]:
    """Groups that come to at most `HELD_OUT_SHARE` of the whole; or else the smallest of several.

    The choice has no seed, so that runs with different seeds are validated alike.
    """
    held: list[int] = []
    room = HELD_OUT_SHARE * sum(sizes)
    for index in generator(0, "videos", purpose).permutation(len(sizes)).tolist():
        if sizes[index] <= room:
            held.append(index)
            room -= sizes[index]
    return held or ([sizes.index(min(sizes))] if len(sizes) > 1 else [])


class VideoFolder:
    """`training` and `validation` never share a frame, a file's copy, or a UCF101 group."""

    def __init__(
        self, root: Path, decoding: Decoding, *, short_clips: bool, labelled: bool
    ) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder; give a folder of videos, or world.")
        self.notes: list[str] = []
        self._root = root
        self._n_frames = decoding.n_frames
        unsupported = unsupported_media(root)
        if unsupported:
            self.notes.append(f"Skipped {some(unsupported)}, of a kind that is not read.")
        self._files, held = self._list(media_files(root, videos.SUFFIXES))
        if not self._files:
            raise InputError(f"{root} holds no videos ({', '.join(videos.SUFFIXES)}).")
        self._contents = thread_map(file_digest, self._files)
        self.packed = PackedVideos(self._files, self._contents, decoding)
        usable = self._usable(decoding, short_clips)
        self.classes, labels = self._classes(usable) if labelled else ([], dict.fromkeys(usable, 0))
        whole = [Stretch(n, 0, self.packed.videos[n].shape[0], labels[n]) for n in usable]
        sides = self._by_lists(whole, held) if held else self._split(whole)
        self.training, self.validation = (self._in_pieces(side) for side in sides)
        if not self.training or not self.validation:
            raise InputError(
                f"{root} has too little video to hold some out: it needs two unrelated "
                "videos, or one of "
                f"{3 * decoding.n_frames * decoding.interval:.0f} s."
            )
        self.digest = digest(
            [[(self._contents[s.video], s.start, s.stop, s.label) for s in side] for side in sides]
        )

    def _list(self, files: list[Path]) -> tuple[list[Path], set[str]]:
        """With UCF101's first split, only the listed files, and the names of the test ones."""
        lists = [next(self._root.glob(f"**/{side}list01.txt"), None) for side in ("train", "test")]
        if not all(lists):
            return files, set()
        train, test = (
            {Path(word).stem.lower() for word in re.findall(r"\S+\.avi", p.read_text("utf-8-sig"))}
            for p in lists
            if p
        )
        listed = [path for path in files if path.stem.lower() in train or path.stem.lower() in test]
        self.notes.append(
            f"Using UCF101's first split: {len(listed):,} of its {len(train | test):,} "
            "videos are here"
            + f", and {len(files) - len(listed):,} others are left out" * (len(listed) < len(files))
            + "."
        )
        return listed, test

    def _usable(self, decoding: Decoding, short_clips: bool) -> list[int]:
        usable, n_slowed, n_short, n_damaged = [], 0, 0, 0
        for number, (path, video) in enumerate(zip(self._files, self.packed.videos, strict=True)):
            if video.damage:
                self.notes.append(f"Skipped {path}, which {video.damage}")
                n_damaged += 1
            elif video.shape[0] < decoding.n_frames or (video.slowed and not short_clips):
                n_short += 1
            else:
                usable.append(number)
                n_slowed += video.slowed
        seconds = decoding.n_frames * decoding.interval
        needed = f"{decoding.n_frames} frames" if short_clips else f"{seconds:.1f} s"
        counts = (
            f"{n_short:,} are shorter than the {needed} that a sample needs, and "
            f"{n_damaged:,} are damaged"
        )
        if not usable:
            raise InputError(
                f"None of the {len(self._files):,} videos in {self._root} can be used: {counts}."
            )
        slowed = f" ({n_slowed:,} of under {seconds:.1f} s with their frames closer together)" * (
            n_slowed > 0
        )
        self.notes.append(
            f"{len(usable):,} of {len(self._files):,} videos are used{slowed}; {counts}."
        )
        return usable

    def _classes(self, usable: list[int]) -> tuple[list[str], dict[int, int]]:
        """The first level of folders at which the videos differ, train/ and test/ aside."""
        folders = {
            n: [
                part
                for part in self._files[n].relative_to(self._root).parts[:-1]
                if part.lower() not in ("train", "val", "test")
            ]
            for n in usable
        }
        for level in range(min(map(len, folders.values()))):
            if len(found := {parts[level] for parts in folders.values()}) > 1:
                listed = [
                    word
                    for path in self._root.glob("**/classInd.txt")
                    for word in path.read_text("utf-8-sig").split()
                ]
                classes = [
                    name for name in dict.fromkeys([*listed, *sorted(found)]) if name in found
                ]
                return classes, {n: classes.index(parts[level]) for n, parts in folders.items()}
        raise InputError(
            f"Classes are needed: put every video of {self._root} in a subfolder for its class."
        )

    def _groups(self, stretches: list[Stretch]) -> list[list[Stretch]]:
        names: dict[str, str] = {}
        groups = defaultdict(list)
        for stretch in stretches:
            path = self._files[stretch.video]
            name = match[1].lower() if (match := _UCF_GROUP.match(path.stem)) else str(path)
            groups[names.setdefault(self._contents[stretch.video], name)].append(stretch)
        return list(groups.values())

    def _by_lists(
        self, stretches: list[Stretch], held: set[str]
    ) -> tuple[list[Stretch], list[Stretch]]:
        sides: tuple[list[Stretch], list[Stretch]] = ([], [])
        for group in self._groups(stretches):
            sides[any(self._files[s.video].stem.lower() in held for s in group)].extend(group)
        return sides if all(sides) else self._split(stretches)

    def _split(self, stretches: list[Stretch]) -> tuple[list[Stretch], list[Stretch]]:
        """Within each class, by file; or each recording's end, where files are few and long."""
        training, validation, by_class = [], [], defaultdict(list)
        for group in self._groups(stretches):
            by_class[group[0].label].append(group)
        for label, groups in by_class.items():
            long = [g for g in groups if len(g) == 1 and g[0].stop >= 3 * self._n_frames]
            if len(groups) < _MIN_GROUPS and long:
                for (whole,) in long:
                    cut = whole.stop - max(self._n_frames, round(HELD_OUT_SHARE * whole.stop))
                    # The gap keeps the last training frames from resembling the first held-out
                    # ones.
                    training.append(
                        replace(whole, stop=cut - max(self._n_frames, whole.stop // 50))
                    )
                    validation.append(replace(whole, start=cut))
                training += [s for group in groups if group not in long for s in group]
                continue
            held = held_out_groups([sum(s.stop for s in group) for group in groups], label)
            for index, group in enumerate(groups):
                (validation if index in held else training).extend(group)
        return training, validation

    def _in_pieces(self, stretches: list[Stretch]) -> list[Stretch]:
        first = {s.video: group[0].video for group in self._groups(stretches) for s in group}
        sources: dict[tuple[int, int], int] = {}
        return [
            replace(piece, source=sources.setdefault((first[s.video], piece.start), len(sources)))
            for s in stretches
            for piece in self._pieces(s)
        ]

    def _pieces(self, stretch: Stretch) -> list[Stretch]:
        """Cut up a long recording, so that it is drawn from in proportion to its length."""
        length = stretch.stop - stretch.start
        n = max(1, length // max(_MAX_STRETCH, self._n_frames))
        return [
            replace(
                stretch,
                start=stretch.start + i * length // n,
                stop=stretch.start + (i + 1) * length // n,
            )
            for i in range(n)
        ]
