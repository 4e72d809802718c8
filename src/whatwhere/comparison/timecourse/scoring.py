"""Scoring every window of every subject and area, a block of windows at a time."""

from collections import defaultdict

import numpy as np
from scipy.spatial.distance import squareform

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.parallel import spans
from whatwhere._utils.progress import progress_bar
from whatwhere.comparison.scan.brain import Trials
from whatwhere.comparison.scan.choice import Scores
from whatwhere.comparison.scan.maximum import MaximumTest, NullRanks, add_subject
from whatwhere.comparison.scan.scan import Scan
from whatwhere.comparison.timecourse.windows import Windows
from whatwhere.datasets.recording import Matrices, Recording
from whatwhere.stats import design
from whatwhere.stats.inference import Sampling

_WINDOWS_AT_ONCE = 256
_RESPONSES_AT_ONCE = 1 << 20


class AreaCourse:
    """What has been found in one area so far."""

    def __init__(self, scan: Scan, area: str, n_windows: int) -> None:
        self.scan = scan
        self.area = area
        self.test = MaximumTest(scan.layers, n_windows, scan.job.budget)
        self.blocks: dict[str, list[Scores]] = defaultdict(list)
        """Each subject's scores, for one block of windows after another."""
        self.n_pieces: dict[str, list[int]] = defaultdict(list)
        """For each subject and window: how many independent pieces the stimuli make."""

    def sampling(self, subjects: list[str], window: int) -> Sampling:
        counts = [self.n_pieces[subject][window] for subject in subjects]
        if self.scan.job.dependence.timeline is None:
            return Sampling(min(counts), pairs=not self.scan.fixed, fixed=self.scan.fixed)
        return Sampling(int(np.median(counts)), movie=True)


def score_windows(scan: Scan, windows: Windows) -> list[AreaCourse]:
    """Score and test every window, and keep no matrix."""
    dataset = scan.dataset
    n_windows = len(windows.starts)
    courses = {area: AreaCourse(scan, area, n_windows) for area in dataset.areas}
    block_size = scan.matrices_at_once(len(courses), _WINDOWS_AT_ONCE)
    with progress_bar("Scoring windows", n_windows * len(dataset.subjects)) as progress:
        for block in spans(n_windows, block_size):
            bounds = list(zip(windows.starts[block], windows.stops[block], strict=True))
            null_ranks: dict[str, NullRanks] = defaultdict(dict)
            for name, subject in dataset.subjects.items():
                for area, pairs in _pairs_by_area(scan, name, bounds).items():
                    seen = _stimuli_seen(subject, area)
                    scores, ranks = scan.score(pairs, seen)
                    courses[area].blocks[name].append(scores)
                    courses[area].n_pieces[name] += _count_pieces(scan, pairs, seen)
                    n_subjects = sum(area in each.areas for each in dataset.subjects.values())
                    add_subject(null_ranks[area], ranks, 1 / n_subjects)
                progress.update(len(bounds))
            for area, ranks in null_ranks.items():
                courses[area].test.add(block, ranks)
    return list(courses.values())


def _stimuli_seen(subject: Recording | Matrices, area: str) -> IntArray:
    return subject.stimuli_seen() if isinstance(subject, Recording) else subject.areas[area].stimuli


def _pairs_by_area(
    scan: Scan, name: str, bounds: list[tuple[float, float]]
) -> dict[str, FloatArray]:
    """(n_windows, n_pairs) for each of a subject's areas."""
    subject = scan.dataset.subjects[name]
    pairs = {area: np.empty((len(bounds), scan.brain.n_pairs)) for area in subject.areas}
    if isinstance(subject, Matrices):
        for area, course in subject.time_courses().items():
            for window, (start, stop) in enumerate(bounds):
                stimuli = subject.areas[area].stimuli
                pairs[area][window] = scan.brain.of_matrix(course.mean(start, stop), stimuli)
        return pairs

    assert subject.time_course is not None
    trials = Trials(subject.stimulus, scan.brain.runs.get(name))
    n_trials, n_units = subject.responses.shape
    for batch in spans(len(bounds), _RESPONSES_AT_ONCE // (n_trials * n_units)):
        by_window = [subject.time_course.mean(start, stop) for start, stop in bounds[batch]]
        for area, units in subject.areas.items():
            # Side by side, the windows are averaged over repeats in one step.
            responses = np.hstack([window[:, units] for window in by_window])
            columns = np.arange(responses.shape[1]).reshape(len(by_window), -1)
            pairs[area][batch] = scan.brain.of_units(responses, list(columns), trials)
    return pairs


def _count_pieces(scan: Scan, pairs: FloatArray, seen: IntArray) -> list[int]:
    """For each window: the stimuli, or the stretches of a movie that are as good as independent."""
    timeline = scan.job.dependence.timeline
    if timeline is None:
        return [len(seen)] * len(pairs)
    counts = np.zeros(len(pairs), int)
    for stimuli, columns in zip(scan.brain.subsets, scan.brain.columns, strict=True):
        present = np.flatnonzero(np.isin(stimuli, seen))
        order = present[np.argsort(timeline.time[stimuli[present]])]
        for window, row in enumerate(pairs[:, columns] if len(present) else []):
            matrix = squareform(row, checks=False)
            counts[window] += design.independent_stretches(matrix[np.ix_(order, order)])
    return counts.tolist()
