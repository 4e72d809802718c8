"""MNE's epochs, in memory or in -epo.fif files."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io.labelled_arrays import as_responses, as_texts
from whatwhere._io.labels import STIMULUS_NAMES, label_name
from whatwhere._io.large_arrays import sharing_memory
from whatwhere._io.reading import reading
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest, file_stamp
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.extras import import_extra
from whatwhere._utils.parallel import spans
from whatwhere.datasets.readers.contents import Contents, in_folder, stimulus_key
from whatwhere.datasets.readers.epochs import channels
from whatwhere.datasets.readers.epochs.runs import by_subject, has_onsets, require_distinct_runs
from whatwhere.datasets.readers.epochs.time_course import Epochs
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.trial_store import Shelf, TrialStore, trials_at_once

_EPOCHS_FILE = re.compile(r"(.*[-_.])?epo\.fif(\.gz)?", re.IGNORECASE)
_LATER_PART = re.compile(r".*([-_]epo-\d+|_split-0*([2-9]|[1-9]\d+)_epo)\.fif", re.IGNORECASE)
"""MNE splits a large file, and finds the other parts from the first."""
_DTYPE = np.dtype(np.float32)


class MneReader:
    """Several files are the runs of one subject, unless their names state several subjects."""

    expected = "MNE epochs named like task-epo.fif"
    tables = ("trials", "units")

    def files(self, folder: Path) -> list[Path]:
        children = layout.children(folder)
        found = [path for path in children if _EPOCHS_FILE.fullmatch(path.name)]
        parts = [path for path in children if _LATER_PART.fullmatch(path.name)]
        return list(dict.fromkeys(found + parts)) if found else []

    def opens(self, path: Path) -> bool:
        return path.name.lower().endswith((".fif", ".fif.gz"))

    def read(self, subject: SubjectFolder, files: list[Path]) -> dict[str, Recording]:
        firsts = [path for path in files if not _LATER_PART.fullmatch(path.name)] or files
        runs_of = by_subject(firsts, subject.name, is_whole_dataset=subject.path == subject.root)
        listed = None
        if layout.has_table(subject.path, "trials"):
            shown = subject.trials.text("stimulus", optional=True)
            listed = subject.trials.to_frame().assign(stimulus=shown)
        has_units = layout.has_table(subject.path, "units")
        recordings = {}
        for name, runs in runs_of.items():
            with sharing_memory(len(runs_of)):
                contents = read_epochs(
                    name,
                    runs,
                    subject.cache,
                    areas=subject.unit_table() if has_units else None,
                    areas_origin=subject.units.path.name if has_units else "",
                    stimulus_column=subject.options.stimulus_column,
                    listed=listed,
                )
            recordings[name] = in_folder(subject, contents, name if len(runs_of) > 1 else None)
        return recordings


def read_epochs(
    subject: str,
    sources: Sequence[Any],
    cache: Cache,
    *,
    areas: Any,
    areas_origin: str,
    stimulus_column: str | None,
    listed: pd.DataFrame | None = None,
) -> Contents:
    """`sources` are paths or Epochs, one for each run. `listed` is the subject's table of trials."""
    runs = [_open(source) for source in sources]
    paths = [Path(each).expanduser() for each in sources if isinstance(each, str | os.PathLike)]
    are_files = len(paths) == len(sources)
    origin = some(path.name for path in paths) if paths else f"the epochs of {subject}"
    numbered = [f"run {number}" for number in range(1, len(runs) + 1)]
    require_distinct_runs(runs, [path.name for path in paths] if are_files else numbered)
    times = _shared_times(runs, origin)
    good = channels.good_channels(runs, origin)
    all_channels = runs[0].ch_names
    units, areas_account, notes = channels.with_areas(good, len(all_channels), areas, areas_origin)
    shown, trials, named_by = _trials(runs, stimulus_column, listed, origin)

    names = good["channel"].tolist()
    shelf = None
    if are_files:
        key = digest("epochs", [file_stamp(path) for path in paths], names)
        shelf = Shelf(cache, key, f"Preparing {subject}")
    shape = (len(times), len(trials), len(names))
    store = TrialStore(_batches(runs, names, origin), shape, _DTYPE, shelf)
    epochs = Epochs(store, times)

    counts = ", ".join(f"{n:,} {kind}" for kind, n in units["type"].value_counts().items())
    understood = [
        f"{origin}: {len(trials):,} epochs of {counts} channels; stimuli come from {named_by}.",
        areas_account,
    ]
    unused = [name for name in all_channels if name not in names]
    if unused:
        understood.append(f"These channels are bad or hold no brain data: {some(unused, 10)}.")
    n_dropped = sum(len(_presented(run)) - len(run) for run in runs)
    if n_dropped:
        understood.append(f"{n_dropped:,} more epochs had been dropped.")
    gains = channels.equalising_gains(epochs, units)
    if gains is not None:
        epochs = replace(epochs, gains=gains)
        units["rescaled_by"] = gains
        notes.append("each type of channel is divided by its median deviation over trials.")
    responses, trials = epochs.with_default_window(trials, origin)
    return Contents(
        f"{origin} (by {named_by})",
        shown,
        responses,
        trials,
        units,
        time_course=epochs,
        understood=understood,
        notes=notes,
    )


def _open(source: Any) -> Any:
    """Epochs whose number is settled. The user's own object is not changed."""
    mne = import_extra("mne")
    if isinstance(source, mne.BaseEpochs):
        run = source if source.preload else source.copy().drop_bad(verbose="error")
        origin = "The epochs"
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with reading(path, AttributeError, RuntimeError), warnings.catch_warnings(action="ignore"):
            try:
                run = mne.read_epochs(path, preload=False, verbose="error")
            except ValueError:
                kind = mne.what(path)
                if kind in ("unknown", "epochs"):
                    raise
                raise InputError(
                    f"{path} holds {kind} data, but epochs are needed; cut them with mne.Epochs."
                ) from None
        origin = f"The epochs of {path}"
    else:
        raise InputError(
            f"MNE's Epochs are needed, or the path of an -epo.fif, not {type(source).__name__}; "
            "cut them with mne.Epochs."
        )
    if not len(run):
        raise InputError(f"{origin} have all been dropped.")
    return run


def _shared_times(runs: Sequence[Any], origin: str) -> FloatArray:
    times = np.array(runs[0].times)
    if len(times) < 2:
        raise InputError(f"{origin}: an epoch has one sample, and needs at least two.")
    for run in runs:
        if len(run.times) != len(times) or not np.allclose(run.times, times):
            raise InputError(
                f"{origin}: the runs differ in their epochs' times or rate; crop and resample them "
                "alike."
            )
    return times


def _batches(runs: Sequence[Any], names: list[str], origin: str) -> Iterator[FloatArray]:
    """Each (n_times, some trials, n_units)."""
    for run in runs:
        picks = [run.ch_names.index(name) for name in names]
        size = trials_at_once(len(run.ch_names) * len(run.times), np.dtype(float))
        for trials in spans(len(run), size):
            try:
                values = run.get_data(picks=picks, item=trials, verbose="error")
            except (ValueError, OSError) as error:
                raise InputError(f"{origin} is damaged or cut off ({error}).") from error
            yield as_responses(values, origin).astype(_DTYPE).transpose(2, 0, 1)


def _presented(run: Any) -> list[int]:
    """Among the events that the epochs were made from, those of an epoch, kept or dropped."""
    return [event for event, reasons in enumerate(run.drop_log) if "IGNORED" not in reasons]


def _trials(
    runs: Sequence[Any], stimulus_column: str | None, listed: pd.DataFrame | None, origin: str
) -> tuple[pd.Series, pd.DataFrame, str]:
    """Each epoch's stimulus, the rest of what is known of it, and what named the stimuli."""
    tables = [_metadata(run) for run in runs]
    table = pd.concat(tables, ignore_index=True)
    if len(runs) > 1:
        # Each file has its own clock, whatever its metadata call its runs.
        clock = "session" if "run" in table else "run"
        numbers = np.repeat(np.arange(1, len(runs) + 1), [len(run) for run in runs])
        table = table if clock in table else table.assign(**{clock: numbers})
    if listed is not None:
        rows = listed.iloc[_kept_rows(runs, len(listed), origin)].reset_index(drop=True)
        stated = table.get(label_name(stimulus_column or "stimulus"))
        if stated is not None and as_texts(stated) != rows["stimulus"].tolist():
            raise InputError(
                f"The metadata of {origin} and the table of trials beside it name different "
                "stimuli; remove the one that is wrong."
            )
        table = table.assign(**rows)
        return table["stimulus"], table.drop(columns="stimulus"), "the table of trials"

    columns = [name for run in runs if run.metadata is not None for name in run.metadata]
    columns = list(dict.fromkeys(map(label_name, columns)))
    events = pd.Series([name for run in runs for name in _event_names(run)])
    if not stimulus_column and STIMULUS_NAMES.isdisjoint(columns) and events.nunique() > 1:
        unused = f"; --stimulus-column can choose {some(columns, 10)}" if columns else ""
        return events, table, f"the event names{unused}"
    key = stimulus_key(columns, stimulus_column, f"The metadata of {origin}")
    return table[key], table.drop(columns=key), f"the metadata's '{key}'"


def _metadata(run: Any) -> pd.DataFrame:
    """With each epoch's `onset`, unless the events only count the epochs."""
    table = pd.DataFrame(index=range(len(run)))
    if run.metadata is not None:
        table = run.metadata.rename(columns=label_name).reset_index(drop=True)
        table = table.loc[:, ~table.columns.duplicated()]
    if "onset" not in table and has_onsets(run):
        # Events keep the raw recording's rate when epochs are decimated.
        rate = getattr(run, "_raw_sfreq", run.info["sfreq"])
        table["onset"] = run.events[:, 0] / float(np.ravel(rate)[0])
    return table


def _event_names(run: Any) -> list[str]:
    name_of = {code: name for name, code in run.event_id.items()}
    return [name_of.get(code, str(code)) for code in run.events[:, 2].tolist()]


def _kept_rows(runs: Sequence[Any], n_rows: int, origin: str) -> np.ndarray:
    """The table has a row for each epoch that is left, or for each that there was at first."""
    n_kept = sum(map(len, runs))
    if n_rows == n_kept:
        return np.arange(n_rows)
    rows = []
    n_presented = 0
    for run in runs:
        presented = _presented(run)
        rows.append(n_presented + np.searchsorted(presented, run.selection))
        n_presented += len(presented)
    if n_rows != n_presented:
        before = f" ({n_presented:,} before some were dropped)" if n_presented > n_kept else ""
        raise InputError(
            f"The table of trials has {n_rows:,} rows but {origin} has {n_kept:,} epochs{before}. "
            "Each epoch needs one row."
        )
    return np.concatenate(rows)
