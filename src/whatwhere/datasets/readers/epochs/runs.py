"""Which files of epochs are the runs of one subject. Pooling others would raise the ceiling."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whatwhere._utils.errors import InputError, some

_SUBJECT = re.compile(
    r"(?<![a-z0-9])(sub-[a-z0-9]+|(sub|subj|subject|participant)[-_]?\d+)", re.IGNORECASE
)
_RUN = re.compile(r"(?<![a-z])(run|ses|session|block|part|day)(?![a-z])", re.IGNORECASE)


def by_subject(
    files: Sequence[Path], name: str, *, is_whole_dataset: bool
) -> dict[str, list[Path]]:
    """The files by the subject that their names state; or else all are the runs of `name`."""
    stated: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        match = _SUBJECT.search(path.name)
        stated[match[0] if match else ""].append(path)
    if len(stated) > 1 and "" not in stated:
        return stated
    # In a subject's folder, the folder says whose they are. In the data set's, only names can.
    beginnings = {_RUN.split(path.name)[0] for path in files}
    are_runs = "" not in stated or len(beginnings) == 1 or _SUBJECT.search(name)
    if (is_whole_dataset and not are_runs) or len(stated.keys() - {""}) > 1:
        raise InputError(
            f"{some(path.name for path in files)} in {files[0].parent} could be the runs of one "
            "subject, or several subjects. Give each subject a folder inside the data set's, or "
            "name the files like sub-01_run-1_epo.fif."
        )
    return {name: list(files)}


def require_distinct_runs(runs: Sequence[Any], names: Sequence[str]) -> None:
    """Refuse two versions of one recording's epochs, such as those before and after cleaning."""
    for (first, first_name), (second, second_name) in itertools.combinations(
        zip(runs, names, strict=True), 2
    ):
        began = first.info["meas_date"]
        if began is None or began != second.info["meas_date"]:
            continue
        _, in_first, in_second = np.intersect1d(
            first.events[:, 0], second.events[:, 0], return_indices=True
        )
        n_shared = np.count_nonzero(first.events[in_first, 2] == second.events[in_second, 2])
        if has_onsets(first) and 2 * n_shared > min(len(first), len(second)):
            raise InputError(
                f"{first_name} and {second_name} hold {n_shared:,} of the same events of one "
                "recording. As two runs, each trial would count as its own repeat and raise the "
                "ceiling. Keep one of them."
            )


def has_onsets(run: Any) -> bool:
    """Whether the events give samples of a recording. Those of an EpochsArray only count."""
    return bool(np.ptp(run.events[:, 0]) >= len(run.drop_log))
