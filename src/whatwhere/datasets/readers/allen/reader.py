"""The Allen Brain Observatory's two-photon data: an AllenSDK cache folder, or loose NWB files."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._utils import references
from whatwhere._utils.arrays import Pixels
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere._utils.progress import progress_bar
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.readers.allen.binning import (
    BLOCK_FRAMES,
    BinnedSession,
    bin_session,
    merge_sessions,
)
from whatwhere.datasets.readers.allen.sessions import (
    INDEX,
    NO_EVENTS,
    SCENES,
    Experiment,
    UnusableSessionError,
    identify_experiment,
    is_observatory_file,
    read_index,
    read_session,
    read_template,
)
from whatwhere.datasets.stimuli.collect import LazyFrame, Stimulus, media_files

STREAMS = {
    "VISp": "ventral",
    "VISl": "ventral",
    "VISpm": "ventral",
    "VISal": "dorsal",
    "VISam": "dorsal",
}
HIERARCHY = {"VISp": -0.357, "VISl": -0.093, "VISal": 0.152, "VISpm": 0.327, "VISam": 0.441}
"""After Harris et al. (2019)."""
SESSIONS = {
    "natural_movie_one": ("A", "B", "C", "C2"),
    "natural_movie_two": ("C", "C2"),
    "natural_movie_three": ("A",),
    SCENES: ("B",),
}
"""The kinds of session that show each stimulus."""
ANY = "any"
NO_CONTAINER = "listed without a container"


@dataclass(frozen=True)
class AllenReader:
    """The Allen Brain Observatory. The defaults are those of Bakhtiari et al. (2021).

    Parameters
    ----------
    stimulus
        The stimulus whose responses are read. A movie is cut into blocks of 15 frames.
    signal
        Detected events, or the relative change in fluorescence.
    depths
        Imaging depths in micrometres: one (175), a range (175-275), or any.
    cre
        The Cre line, or any.
    as_authors
        As Bakhtiari et al. did, count a cell once for each of its experiments, and resample a
        movie's traces by Fourier.
    """

    stimulus: Literal[
        "natural_movie_one", "natural_movie_two", "natural_movie_three", "natural_scenes"
    ] = "natural_movie_one"
    signal: Literal["events", "dff"] = "events"
    depths: str = "175-275"
    cre: str = "Cux2-CreERT2"
    as_authors: bool = False

    def __post_init__(self) -> None:
        require_known("stimulus", self.stimulus, SESSIONS)
        require_known("signal", self.signal, ("events", "dff"))
        if not re.fullmatch(rf"{ANY}|\d+(-\d+)?", str(self.depths)):
            raise InputError(
                f"The depths must be micrometres, as in 175 or 175-275, or {ANY}; not '{self.depths}'."
            )

    @staticmethod
    def matches(path: Path) -> bool:
        """AllenSDK's folder, or one with an NWB file whose content is the Observatory's."""
        if (path / INDEX).exists() or any(path.glob("ophys_experiment_data/*.nwb")):
            return True
        return any(map(is_observatory_file, [*path.glob("*.nwb"), *path.glob("sub-*/*.nwb")]))

    def objection(self, experiment: Experiment, areas: Sequence[str] | None) -> str:
        """Why an experiment is left out, to complete "3 experiments are ..."; or "" if it is not."""
        if experiment.failed:
            return "of a failed container"
        if experiment.area not in (areas or STREAMS):
            return "in other areas"
        if self.cre != ANY:
            if not experiment.cre:
                return f"of unknown Cre line (add {INDEX}, or pass --cre any)"
            if experiment.cre.lower() != self.cre.lower():
                return "of other Cre lines"
        if self.depths != ANY:
            limits = [int(number) for number in str(self.depths).split("-")]
            if experiment.depth is None:
                return f"of unknown depth (add {INDEX}, or pass --depths any)"
            if not limits[0] <= experiment.depth <= limits[-1]:
                return "at other depths"
        return "" if experiment.has_container else NO_CONTAINER

    def read(
        self,
        path: Path,
        *,
        subjects: Sequence[str] | None,
        areas: Sequence[str] | None,
        cache: Cache,
    ) -> Dataset:
        """Each mouse is a subject."""
        index = read_index(path / INDEX) if (path / INDEX).exists() else {}
        # An experiment's other NWB 2 file holds its raw imaging.
        files = [f for f in media_files(path, [".nwb"]) if not f.name.endswith("_ophys.nwb")]
        used: set[str] = set()
        left_out: dict[str, list[str]] = defaultdict(list)
        by_mouse: dict[str, list[BinnedSession]] = defaultdict(list)
        template = None
        with progress_bar("Reading experiments", len(files)) as progress:
            for file in files:
                progress.update()
                experiment = identify_experiment(file, index)
                reason = self.objection(experiment, areas)
                if experiment.id in used:
                    reason = "copies of others"
                elif not reason and subjects and experiment.mouse not in subjects:
                    reason = "of other mice"
                if reason:
                    left_out[reason].append(experiment.id)
                    continue
                try:
                    session = read_session(file, experiment.id, self.stimulus, self.signal, cache)
                except UnusableSessionError as error:
                    left_out[str(error)].append(experiment.id)
                    continue
                if template is None:
                    template = read_template(file, self.stimulus)
                binned = bin_session(
                    session,
                    experiment,
                    len(template),
                    is_movie=self.stimulus != SCENES,
                    as_authors=self.as_authors,
                )
                by_mouse[experiment.mouse].append(binned)
                used.add(experiment.id)

        note = _count_experiments(len(used), len(files), left_out)
        if template is None:
            raise InputError(f"In {path}, {note}")
        stimuli = _stimuli(self.stimulus, template)
        return Dataset(
            name=f"Allen {self.stimulus.replace('_', ' ')}",
            stimuli=stimuli,
            subjects={
                mouse: merge_sessions(sessions, len(stimuli))
                for mouse, sessions in by_mouse.items()
            },
            streams=STREAMS,
            hierarchy=HIERARCHY,
            citations=[references.DE_VRIES],
            notes=[note],
        )


def _count_experiments(n_used: int, n_files: int, left_out: dict[str, list[str]]) -> str:
    clauses = [f"{n_used} of {n_files} experiments are used"]
    for reason, ids in left_out.items():
        which = f": {some(ids)}" if reason in (NO_EVENTS, NO_CONTAINER) else ""
        clauses.append(f"{len(ids)} are {reason}{which}")
    return "; ".join(clauses) + "."


def _stimuli(name: str, template: Pixels) -> list[Stimulus]:
    """The scenes, or the movie's blocks."""
    if name == SCENES:
        return [
            Stimulus(f"scene{number}", Template(scene[None]))
            for number, scene in enumerate(template)
        ]
    movie = Template(template)
    starts = range(0, len(template) - BLOCK_FRAMES + 1, BLOCK_FRAMES)
    return [Stimulus(name, movie, start, start + BLOCK_FRAMES) for start in starts]


@dataclass(frozen=True, eq=False)
class Template:
    """A stimulus's frames, padded with black to a square."""

    grey: Pixels
    """(n_frames, height, width)"""
    frame_rate = 30.0

    def frames(self) -> Iterator[LazyFrame]:
        return (functools.partial(_pad_to_square, frame) for frame in self.grey)

    def fingerprint(self) -> str:
        return digest("squared", self.grey)


def _pad_to_square(frame: Pixels) -> Pixels:
    """From (height, width) to (side, side, 3)."""
    gaps = [max(frame.shape) - length for length in frame.shape]
    square = np.pad(frame, [(gap // 2, gap - gap // 2) for gap in gaps])
    return np.repeat(square[..., None], 3, axis=2)
