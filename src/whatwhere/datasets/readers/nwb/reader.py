"""A subject whose folder holds NWB 2 files, one for each session."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from whatwhere._storage.hashing import digest
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.combined import Part, SideBySide
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.readers.nwb.files import LackingError
from whatwhere.datasets.readers.nwb.session import Session, read_session
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.stimuli.collect import media_files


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
            if not path.is_dir():
                found += [path] * self.opens(path)
            elif path.name.startswith("ses-"):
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
            raise InputError(str(lacking[0][1]))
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
    """Trials follow one another, and each session's units are missing in the others' trials."""
    if len(sessions) == 1:
        only = sessions[0]
        shown = only.presentations.shown
        trials = only.presentations.trials
        return subject.from_tables(shown, only.responses, trials, only.units, only.time_course)

    sessions = sorted(sessions, key=lambda session: session.began[0])
    _require_distinct(sessions)
    # Probes or planes of one session may have a file each. They then share their trials.
    rows_by_key: dict[object, tuple[int, slice]] = {}
    shown = []
    trial_tables = []
    unit_tables = []
    parts = []
    for session in sessions:
        presentations = session.presentations
        key = (session.began, presentations.onsets.tobytes(), presentations.durations.tobytes())
        key_with_stimuli = (key, tuple(presentations.shown))
        if key_with_stimuli not in rows_by_key:
            number = len(trial_tables) + 1
            rows = slice(len(shown), len(shown) + len(presentations.shown))
            rows_by_key[key_with_stimuli] = (number, rows)
            shown += presentations.shown
            trials = presentations.trials.drop(columns="day", errors="ignore")
            trial_tables.append(trials.assign(session=number))
        number, rows = rows_by_key[key_with_stimuli]
        unit_tables.append(session.units.assign(session=number, file=session.path.name))
        parts.append(Part(session.time_course, rows))
    subject.understood.append(
        f"{len(sessions)} files hold {len(trial_tables)} sessions. Units of different files are "
        "different units, and are missing in the trials of other sessions."
    )
    time_course = SideBySide(parts, len(shown))
    return subject.from_tables(
        shown,
        time_course.join([session.responses for session in sessions]),
        pd.concat(trial_tables, ignore_index=True),
        pd.concat(unit_tables, ignore_index=True),
        time_course,
    )


def _require_distinct(sessions: list[Session]) -> None:
    first_with: dict[str, Path] = {}
    for session in sessions:
        first = first_with.setdefault(digest(np.asarray(session.responses)), session.path)
        if first != session.path:
            raise InputError(
                f"{first} and {session.path.name} have exactly the same responses. A copy is no "
                "second session: its units would count twice. Remove one."
            )
