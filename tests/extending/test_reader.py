"""A format is added from outside the package."""

from dataclasses import dataclass

import numpy as np
import pytest

import whatwhere as ww
from tests.helpers import write_folder


@dataclass(frozen=True)
class LabReader:
    """Our lab's folders.

    Parameters
    ----------
    gain
        What the rates are multiplied by.
    """

    gain: float = 1.0

    @staticmethod
    def matches(path):
        return (path / "lab.npz").exists()

    def read(self, path, *, subjects, areas, cache):
        with np.load(path / "lab.npz") as file:
            rates = self.gain * file["rates"]
            return ww.Dataset.from_arrays(file["images"], rates, areas=["V1", "V1", "MT"])


def test_a_reader_from_outside(tmp_path):
    ww.register_reader("lab", LabReader)
    rates = np.arange(12.0).reshape(4, 3)
    np.savez(tmp_path / "lab.npz", images=np.zeros((4, 8, 8, 3), np.uint8), rates=rates)

    dataset = ww.load_dataset(tmp_path, gain=2, areas=["MT"])
    assert dataset.areas == ["MT"]
    np.testing.assert_array_equal(dataset.subjects["subject"].responses, 2 * rates)
    with pytest.raises(ww.InputError, match=r"no choice of space\. Its options are: gain"):
        ww.load_dataset(tmp_path, space="fsaverage")

    write_folder(tmp_path)
    with pytest.raises(ww.InputError, match="several formats: folder, lab"):
        ww.load_dataset(tmp_path)
    assert list(ww.load_dataset(tmp_path, format="folder").subjects) == ["m1"]
    assert list(ww.load_dataset(tmp_path, format="lab").subjects) == ["subject"]
