"""A subject whose folder holds a file named responses: a row a trial, or a row a sample of traces."""

import functools
from pathlib import Path

import numpy as np

from whatwhere._io import array_files
from whatwhere._io.labelled_arrays import as_responses, with_numbering
from whatwhere._io.labels import NUMBERING, TIMING_NAMES, UNIT_NAMES, Labels, are_numbers
from whatwhere._io.large_arrays import AnyArray, LargeNpy
from whatwhere._io.tables import Table
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.labels import Join, join, join_trials
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.response_files import Axis, read_responses
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.folder.trial_times import RecordedSpan, read_times
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.ids import StimulusIndex
from whatwhere.datasets.stored_rows import StoredRows
from whatwhere.datasets.traces import Traces


class ResponsesReader:
    """responses.npy and its kin. With times.csv beside it, it holds continuous traces."""

    expected = f"one file named responses, ending in {some(array_files.SUFFIXES, 9)}"
    tables = ("trials", "units", "times")

    def files(self, folder: Path) -> list[Path]:
        return layout.find_all(folder, "responses", array_files.SUFFIXES)

    def read(self, subject: SubjectFolder, files: list[Path]) -> Recording:
        path = layout.only_file(files)
        trials = subject.trials
        units = _unit_axis(path, subject.units)
        times_path = layout.find(subject.path, "times")
        if times_path is None:
            rows = _trial_axis(path, trials, subject.shown)
            responses, account = read_responses(path, rows, units, subject.options, subject.cache)
            subject.understood.append(account)
            return subject.from_responses(responses, subject.unit_table())

        times = read_times(times_path, subject.options.variable or ())
        rows = _sample_axis(path, times_path, len(times))
        values, account = read_responses(path, rows, units, subject.options, subject.cache)
        subject.understood.append(account)
        around = functools.partial(Traces, _by_samples(values), times)
        recorded = RecordedSpan.of_samples(times)
        recording = subject.from_time_course(around, recorded, subject.unit_table())
        as_responses(recording.responses, path)  # Refuses infinite values.
        return recording


def _by_samples(values: AnyArray) -> AnyArray | StoredRows:
    """Where a large file keeps each sample's units together, only the windows need be read."""
    raw = values.raw if isinstance(values, LargeNpy) else None
    if not isinstance(values, LargeNpy) or raw is None or raw.is_fortran != values.transposed:
        return values
    if isinstance(raw.source, Path):
        return StoredRows.in_file(raw.source, raw.offset, values.shape, raw.dtype)
    return StoredRows(raw.source, raw.offset, values.shape, raw.dtype)


def _same_spelling(labels: Labels) -> Labels:
    """The onset 1.50 is the onset 1.5."""
    return {
        name: [f"{float(text):.9g}" for text in texts]
        if name in TIMING_NAMES and are_numbers(texts)
        else texts
        for name, texts in labels.items()
    }


def _columns(table: Table) -> Labels:
    """With row numbers, so that responses that are numbered out of order are noticed."""
    columns = table.columns()
    return columns if NUMBERING in columns else with_numbering({}, len(table)) | columns


def _trial_axis(responses: Path, trials: Table, shown: list[Stimulus]) -> Axis:
    columns = _same_spelling(_columns(trials))

    def join_rows(labels: Labels) -> Join | None:
        position_of = {stimulus: row for row, stimulus in enumerate(dict.fromkeys(shown))}
        positions = np.array([position_of[stimulus] for stimulus in shown])
        index = StimulusIndex(list(position_of))
        return join_trials(
            _same_spelling(labels), columns, positions, index, (responses, trials.path)
        )

    return Axis(trials.path, "trial", len(trials), columns, join_rows)


def _sample_axis(responses: Path, times: Path, n_samples: int) -> Axis:
    def require_rising(labels: Labels) -> None:
        for texts in filter(are_numbers, labels.values()):
            if (np.diff(np.array(texts, float)) < 0).any():
                raise InputError(
                    f"The samples of {responses} are labelled out of order ({some(texts)}); sort "
                    f"them as in {times.name}."
                )

    return Axis(times, "sample", n_samples, {}, require_rising)


def _unit_axis(responses: Path, units: Table) -> Axis:
    columns = _columns(units)

    def join_columns(labels: Labels) -> Join | None:
        return join(labels, columns, UNIT_NAMES, (responses, units.path))

    return Axis(units.path, "unit", len(units), columns, join_columns)
