"""From an experiment's traces to trials, and from a mouse's experiments to one recording."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.datasets.readers.allen.sessions import Experiment, Session
from whatwhere.datasets.recording import Recording, units_by_area
from whatwhere.datasets.traces import Traces, until_next_onset
from whatwhere.stats.repeats import mean_by_stimulus, repeat_numbers

BLOCK_FRAMES = 15
SCENE_SECONDS = 0.5


class Cell(NamedTuple):
    """What identifies a cell across the sessions of a mouse."""

    area: str
    id: int
    experiment: str
    """Empty, unless a cell counts once for each of its experiments."""


@dataclass(frozen=True)
class BinnedSession:
    """One experiment's responses, averaged over each scene or block of the movie."""

    cells: list[Cell]
    stimulus: IntArray
    """(n_trials,) the scene, or the block of the movie."""
    responses: FloatArray
    """(n_trials, n_cells)"""


def bin_scenes(session: Session) -> tuple[IntArray, FloatArray]:
    """(n_trials,) scenes and (n_trials, n_cells) responses."""
    traces = Traces(session.traces, session.times, session.onsets)
    return session.shown, traces.mean(0.0, SCENE_SECONDS)


def bin_movie(session: Session) -> tuple[IntArray, FloatArray]:
    """(n_trials,) blocks and (n_trials, n_cells) responses.

    By time, never by counting samples: the screen's and the microscope's clocks drift apart.
    """
    blocks = session.shown // BLOCK_FRAMES
    starts_block = np.diff(blocks, prepend=-1) != 0
    starts_repeat = np.diff(session.shown, prepend=0) < 0
    first = np.flatnonzero(starts_block | starts_repeat)
    last = np.append(first[1:], len(blocks)) - 1
    frame_ends = session.onsets + until_next_onset(session.onsets)
    durations = frame_ends[last] - session.onsets[first]
    traces = Traces(session.traces, session.times, session.onsets[first])
    return blocks[first], traces.mean(0.0, durations)


def resample_movie(session: Session, n_frames: int) -> tuple[IntArray, FloatArray]:
    """As `bin_movie`, but by Fourier resampling of each whole repeat, as Bakhtiari et al. did."""
    from scipy.signal import resample

    n_blocks = n_frames // BLOCK_FRAMES
    n_cells = len(session.cells)
    samples = np.searchsorted(session.times, session.onsets).clip(max=len(session.times) - 1)
    repeats = session.traces[samples].reshape(-1, n_frames, n_cells)
    responses = resample(repeats, n_blocks, axis=1).reshape(-1, n_cells)
    return np.arange(len(responses)) % n_blocks, responses


def bin_session(
    session: Session, experiment: Experiment, n_frames: int, *, is_movie: bool, as_authors: bool
) -> BinnedSession:
    """`n_frames` counts the movie's frames, or the scenes."""
    if not is_movie:
        stimulus, responses = bin_scenes(session)
    elif as_authors and len(session.shown) % n_frames == 0:
        stimulus, responses = resample_movie(session, n_frames)
    else:
        stimulus, responses = bin_movie(session)
    # This leaves out blank screens, and a movie's last frames if they do not fill a block.
    n_stimuli = n_frames // BLOCK_FRAMES if is_movie else n_frames
    is_stimulus = (stimulus >= 0) & (stimulus < n_stimuli)
    # A cell without an id could be counted again in another experiment.
    has_id = session.cells > 0
    counted_in = experiment.id if as_authors else ""
    cells = [Cell(experiment.area, cell, counted_in) for cell in session.cells[has_id].tolist()]
    return BinnedSession(cells, stimulus[is_stimulus], responses[is_stimulus][:, has_id])


def merge_sessions(sessions: list[BinnedSession], n_stimuli: int) -> Recording:
    """One mouse. A cell's k-th repeats of a stimulus are averaged over its experiments."""
    cells = sorted({cell for session in sessions for cell in session.cells})
    column_of = {cell: column for column, cell in enumerate(cells)}
    # A trial's key stands for its repeat and its stimulus.
    keys = np.concatenate(
        [repeat_numbers(session.stimulus) * n_stimuli + session.stimulus for session in sessions]
    )
    stacked = np.full((len(keys), len(cells)), np.nan, np.float32)
    start = 0
    for session in sessions:
        stop = start + len(session.stimulus)
        stacked[start:stop, [column_of[cell] for cell in session.cells]] = session.responses
        start = stop
    distinct_keys, trial_of_row = np.unique(keys, return_inverse=True)
    return Recording(
        stimulus=distinct_keys % n_stimuli,
        responses=mean_by_stimulus(stacked, trial_of_row, len(distinct_keys)),
        areas=units_by_area([cell.area for cell in cells]),
    )
