"""The Allen Brain Observatory's two-photon data: an AllenSDK cache folder, or loose NWB files."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from whatwhere._storage.hashing import digest
from whatwhere._utils import references
from whatwhere._utils.arrays import FloatArray, IntArray, Pixels
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere._utils.progress import progress_bar
from whatwhere.datasets.dataset import Dataset, Recording, units_by_area
from whatwhere.datasets.readers.allen.sessions import (
    INDEX,
    SCENES,
    Experiment,
    Session,
    describe,
    read_index,
    read_session,
    read_template,
)
from whatwhere.datasets.stimuli.collect import LazyFrame, Stimulus, media_files
from whatwhere.datasets.traces import Traces, until_next_onset
from whatwhere.stats.repeats import mean_by_stimulus, repeat_numbers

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
BLOCK_FRAMES, SCENE_SECONDS = 15, 0.5
ANY = "any"
NO_CONTAINER = "listed without a container"
NO_EVENTS = "without events (--signal dff reads them)"


@dataclass(frozen=True)
class Choice:
    """Which recordings to use; the defaults are those of Bakhtiari et al. (2021)."""

    stimulus: str = "natural_movie_one"
    signal: str = "events"
    depths: str = "175-275"
    cre: str = "Cux2-CreERT2"
    as_authors: bool = False
    """Count a cell once for each experiment, and resample a movie's traces by Fourier."""

    def __post_init__(self) -> None:
        require_known("stimulus", self.stimulus, SESSIONS)
        require_known("signal", self.signal, ("events", "dff"))
        if not re.fullmatch(rf"{ANY}|\d+(-\d+)?", str(self.depths)):
            raise InputError(
                f"The depths must be micrometres, as in 175 or 175-275, or {ANY}; not '{self.depths}'."
            )

    def objection(self, experiment: Experiment, areas: Sequence[str] | None) -> str:
        """Why an experiment is left out, or nothing."""
        limits = [int(number) for number in re.findall(r"\d+", str(self.depths))]
        if experiment.failed:
            return "of a failed container"
        if experiment.area not in (areas or STREAMS):
            return "in other areas"
        if self.cre != ANY and experiment.cre.lower() != self.cre.lower():
            return (
                "of other Cre lines"
                if experiment.cre
                else f"of unknown Cre line (add {INDEX}, or pass --cre any)"
            )
        if limits and experiment.depth is None:
            return f"of unknown depth (add {INDEX}, or pass --depths any)"
        if limits and not limits[0] <= (experiment.depth or 0) <= limits[-1]:
            return "at other depths"
        return "" if experiment.has_container else NO_CONTAINER


@dataclass(frozen=True, eq=False)
class Template:
    """Grey frames, padded with black to a square."""

    grey: Pixels
    frame_rate = 30.0

    def frames(self) -> Iterator[LazyFrame]:
        return (functools.partial(_squared, frame) for frame in self.grey)

    def fingerprint(self) -> str:
        return digest("squared", self.grey)


def _squared(frame: Pixels) -> Pixels:
    gaps = [max(frame.shape) - length for length in frame.shape]
    return np.repeat(
        np.pad(frame, [(gap // 2, gap - gap // 2) for gap in gaps])[..., None], 3, axis=2
    )


def is_allen(root: Path) -> bool:
    return (root / INDEX).exists() or any(
        any(root.glob(f"{level}*.nwb")) for level in ("", "sub-*/", "ophys_experiment_data/")
    )


def read_allen(
    root: Path, subjects: Sequence[str] | None, areas: Sequence[str] | None, choice: Choice
) -> Dataset:
    index = read_index(root / INDEX) if (root / INDEX).exists() else {}
    # The other NWB 2 file of an experiment holds its raw imaging.
    files = [path for path in media_files(root, [".nwb"]) if not path.name.endswith("_ophys.nwb")]
    left_out: dict[str, list[str]] = defaultdict(list)
    used: set[str] = set()
    template = None
    by_mouse: dict[str, list[_Binned]] = defaultdict(list)
    with progress_bar("Reading experiments", len(files)) as progress:
        for path in files:
            progress.update()
            experiment = describe(path, index)
            reason = choice.objection(experiment, areas)
            if experiment.id in used:
                reason = "copies of others"
            elif not reason and subjects and experiment.mouse not in subjects:
                reason = "of other mice"
            if reason:
                left_out[reason].append(experiment.id)
                continue
            session = read_session(path, experiment.id, choice.stimulus, choice.signal)
            if isinstance(session, str):
                left_out[NO_EVENTS if session else f"without {choice.stimulus}"].append(
                    experiment.id
                )
                continue
            template = read_template(path, choice.stimulus) if template is None else template
            by_mouse[experiment.mouse].append(_bin(session, experiment, len(template), choice))
            used.add(experiment.id)
    clauses = [f"{len(used)} of {len(files)} experiments are used"]
    for reason, ids in left_out.items():
        named = f": {some(ids)}" if reason in (NO_EVENTS, NO_CONTAINER) else ""
        clauses.append(f"{len(ids)} are {reason}{named}")
    note = "; ".join(clauses) + "."
    if template is None:
        raise InputError(f"In {root}, {note}")
    if choice.stimulus == SCENES:
        stimuli = [
            Stimulus(f"scene{k}", Template(template[k : k + 1])) for k in range(len(template))
        ]
    else:
        starts, movie = range(0, len(template) - BLOCK_FRAMES + 1, BLOCK_FRAMES), Template(template)
        stimuli = [
            Stimulus(choice.stimulus, movie, start, start + BLOCK_FRAMES) for start in starts
        ]
    return Dataset(
        f"Allen {choice.stimulus.replace('_', ' ')}",
        stimuli,
        {mouse: _merged(own, len(stimuli)) for mouse, own in by_mouse.items()},
        STREAMS,
        HIERARCHY,
        citations=[references.DE_VRIES],
        notes=[note],
    )


@dataclass(frozen=True)
class _Binned:
    cells: list[tuple[str, int, str]]
    """Each unit's area and cell id; and its experiment, if that makes it another unit."""
    stimulus: IntArray
    responses: FloatArray


def _bin(session: Session, experiment: Experiment, n_frames: int, choice: Choice) -> _Binned:
    """By time, never by counting samples: the screen's and the microscope's clocks drift apart."""
    shown, onsets = session.shown, session.onsets
    if choice.stimulus == SCENES:
        real = (shown >= 0) & (shown < n_frames)
        stimulus, starts, durations = shown[real], onsets[real], np.full(real.sum(), SCENE_SECONDS)
    else:
        first = np.flatnonzero(
            np.diff(shown // BLOCK_FRAMES, prepend=-1) | (np.diff(shown, prepend=0) < 0)
        )
        last = np.append(first[1:], len(shown)) - 1
        stimulus, starts = shown[first] // BLOCK_FRAMES, onsets[first]
        durations = onsets[last] + until_next_onset(onsets)[last] - starts
    responses = Traces(session.traces, session.times, starts, durations).bin()
    n_blocks = n_frames // BLOCK_FRAMES
    if choice.as_authors and choice.stimulus != SCENES and len(shown) % n_frames == 0:
        from scipy.signal import resample

        at_frames = session.traces[
            np.searchsorted(session.times, onsets).clip(max=len(session.times) - 1)
        ]
        responses = resample(
            at_frames.reshape(-1, n_frames, len(session.cells)), n_blocks, axis=1
        ).reshape(-1, len(session.cells))
        stimulus = np.arange(len(responses)) % n_blocks
    # A cell without an id could be counted again in another experiment.
    known, whole = (
        session.cells > 0,
        stimulus < (n_frames if choice.stimulus == SCENES else n_blocks),
    )
    cells = [
        (experiment.area, cell, experiment.id * choice.as_authors)
        for cell in session.cells[known].tolist()
    ]
    return _Binned(cells, stimulus[whole], responses[whole][:, known])


def _merged(sessions: list[_Binned], n_stimuli: int) -> Recording:
    """A cell's k-th repeats of a stimulus are averaged over its experiments."""
    column = {
        cell: index for index, cell in enumerate(sorted({c for own in sessions for c in own.cells}))
    }
    slots = np.concatenate(
        [repeat_numbers(own.stimulus) * n_stimuli + own.stimulus for own in sessions]
    )
    stacked, row = np.full((len(slots), len(column)), np.nan, np.float32), 0
    for own in sessions:
        stacked[row : (row := row + len(own.stimulus)), [column[cell] for cell in own.cells]] = (
            own.responses
        )
    trials, trial = np.unique(slots, return_inverse=True)
    return Recording(
        trials % n_stimuli,
        mean_by_stimulus(stacked, trial, len(trials)),
        units_by_area([area for area, *_ in column]),
    )
