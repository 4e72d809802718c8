"""One planted signal, as our own folder holds it, for other formats to be written from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import whatwhere as ww
from tests.helpers import raw, write_folder

AREAS = ["V4"] * 15 + ["MT"] * 15


@dataclass(frozen=True)
class Planted:
    root: Path
    """With stimuli/, areas.csv, and an empty folder for the subject."""
    values: np.ndarray
    """(48, 30): two repeats of 24 stimuli, and two areas."""
    ids: list[str]
    folder: ww.Dataset
    """The same, read from responses.npy."""

    @property
    def subject(self):
        return self.root / "m1"

    @property
    def stimuli(self):
        return self.root / "stimuli"

    def write_trials(self, **columns):
        table = pd.DataFrame({"stimulus": self.ids} | columns)
        table.to_csv(self.subject / "trials.csv", index=False)

    def assert_same(self, dataset, scale=1.0):
        """Each area has the folder's responses to each trial."""
        (ours,) = self.folder.subjects.values()
        (theirs,) = dataset.subjects.values()
        assert list(dataset.stimuli) == list(self.folder.stimuli)
        assert set(theirs.areas) == set(ours.areas)
        is_kept = theirs.stimulus >= 0
        np.testing.assert_array_equal(theirs.stimulus[is_kept], ours.stimulus)
        for area, units in ours.areas.items():
            found = theirs.responses[:, theirs.areas[area]][is_kept] / scale
            np.testing.assert_allclose(found, ours.responses[:, units], atol=2e-4)


def plant(root):
    write_folder(root)
    folder = ww.load_dataset(root)
    values = np.load(root / "m1/responses.npy")
    ids = pd.read_csv(root / "m1/trials.csv")["stimulus"].tolist()
    for path in (root / "m1").iterdir():
        path.unlink()
    return Planted(root, values, ids, folder)


def scores(dataset, **options):
    summary = ww.compare([raw()], dataset, **options).summary
    return summary.set_index("area")["score"].sort_index().to_numpy()
