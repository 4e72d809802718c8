"""A subject whose folder holds NWB 2 files, one for each session."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.combined import Part, SideBySide
from whatwhere.datasets.presentation import shared_trials
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.catalogue import Catalogue
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.nwb.files import LackingError
from whatwhere.datasets.readers.nwb.session import Session, read_session
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.stimuli.collect import Stimulus, media_files


class NwbReader:
    """Sorted spikes or traces of ROIs, with their trials and perhaps their stimuli."""

    expected = "NWB files"
    tables = ("trials", "units")
    is_raw = True

    def opens(self, path: Path) -> bool:
        return path.suffix.lower() == ".nwb"

    def files(self, folder: Path) -> list[Path]:
        """Directly in it, as on DANDI; or in folders ses-*, as in BIDS."""
        found = []
        for path in layout.children(folder):
            if not path.is_dir() and self.opens(path):
                found.append(path)
            elif path.is_dir() and path.name.startswith("ses-"):
                found += media_files(path, [".nwb"])
        return found

    def read(self, subject: SubjectFolder, files: list[Path]) -> dict[str, Recording]:
        """Files that name different subjects are of different subjects."""
        has_tables = len(self.files(subject.path)) == 1
        if not has_tables and not subject.is_alone and layout.has_table(subject.path, "trials"):
            subject.notes.append(
                f"{subject.name} has several NWB files, so trials.csv is not read."
            )
        sessions_by_id = defaultdict(list)
        lacking = []
        for path in files:
            n_understood = len(subject.understood)
            try:
                session = read_session(subject, path, has_tables=has_tables)
            except LackingError as error:
                lacking.append((path, error))
                del subject.understood[n_understood:]
            else:
                sessions_by_id[session.subject_id].append(session)
        if not sessions_by_id:
            # A session's trials and its spikes may be in two files, which each lack the other.
            raise InputError(" ".join(str(error) for _, error in lacking[:2]))
        if lacking:
            first, reason = lacking[0]
            subject.notes.append(
                f"{subject.name}: {some(path.name for path, _ in lacking)} cannot be used. "
                + str(reason).replace(str(first), first.name)
            )
        if len(sessions_by_id.keys() - {""}) <= 1:
            sessions = [session for group in sessions_by_id.values() for session in group]
            return {subject.name: _join_sessions(subject, sessions)}
        return {
            name or subject.name: _join_sessions(subject, sessions)
            for name, sessions in sessions_by_id.items()
        }


def _join_sessions(subject: SubjectFolder, sessions: list[Session]) -> Recording:
    """The units of all files side by side."""
    first = sessions[0]
    shown = first.presentations.shown
    trials = first.presentations.trials
    if len(sessions) == 1:
        return subject.from_tables(shown, first.responses, trials, first.units, first.time_course)

    _require_distinct(sessions)
    # Probes or planes of one session may have a file each.
    if all(_have_same_trials(first, session) for session in sessions):
        rows = [np.arange(len(shown))] * len(sessions)
        pairing = "They have the same trials."
    else:
        shown, trials, rows = _pool_trials(sessions)
        pairing = "Their k-th repeats of a stimulus share a trial."
    subject.understood.append(f"The units of {len(sessions)} files are different units. {pairing}")
    parts = [
        Part(each.time_course, its_rows) for each, its_rows in zip(sessions, rows, strict=True)
    ]
    time_course = SideBySide(parts, len(shown))
    responses = time_course.join([session.responses for session in sessions])
    units = pd.concat([session.units.assign(file=session.path.name) for session in sessions])
    return subject.from_tables(shown, responses, trials, units, time_course)


def _have_same_trials(a: Session, b: Session) -> bool:
    timing = ["onset", "window_stop"]
    same_times = a.presentations.trials[timing].equals(b.presentations.trials[timing])
    return same_times and a.presentations.shown == b.presentations.shown


def _pool_trials(
    sessions: list[Session],
) -> tuple[list[Stimulus | None], pd.DataFrame, list[IntArray]]:
    """The shared trials' stimuli and table, and where each session's trials go among them.

    Were the sessions laid end to end instead, a random half of a stimulus's repeats would not hold
    half of each unit's, and every ceiling would come out too low.
    """
    catalogue = Catalogue(None)
    numbers = [catalogue.number(session.presentations.shown) for session in sessions]
    stimuli = list(catalogue.stimuli)
    stimulus, used_rows = shared_trials(numbers, len(stimuli))
    durations = np.full(len(stimulus), np.inf)
    all_rows = []
    for session, its_numbers, used in zip(sessions, numbers, used_rows, strict=True):
        is_used = its_numbers >= 0
        durations[used] = np.minimum(durations[used], session.presentations.durations[is_used])
        rows = np.full(len(its_numbers), -1)
        rows[is_used] = used
        all_rows.append(rows)
    trials = pd.DataFrame({"window_start": 0.0, "window_stop": durations})
    return [stimuli[number] for number in stimulus], trials, all_rows


def _require_distinct(sessions: list[Session]) -> None:
    first_with: dict[str, Path] = {}
    for session in sessions:
        first = first_with.setdefault(digest(np.asarray(session.responses)), session.path)
        if first != session.path:
            raise InputError(
                f"{first} and {session.path.name} have exactly the same responses. A copy is no "
                "second session: its units would count twice. Remove one."
            )
