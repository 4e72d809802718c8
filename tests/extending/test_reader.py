"""A format is added from outside the package."""

from dataclasses import dataclass

import numpy as np
import pytest

import whatwhere as ww
from tests.helpers import write_folder
from whatwhere.cli import app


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


@dataclass(frozen=True)
class RigReader:
    """Its annotations are text, one option has no default, and Allen has a `signal` too."""

    gain: "float"  # noqa: UP037
    signal: "str" = "rates"  # noqa: UP037

    @staticmethod
    def matches(path):
        return path.suffix == ".npz"

    def read(self, path, *, subjects, areas, cache):
        with np.load(path) as file:
            areas = f"gain-{2 * self.gain}"
            return ww.Dataset.from_arrays(file["images"], file[self.signal], areas=areas)


def test_its_options_are_flags_that_other_formats_do_not_need(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ww.register_reader("rig", RigReader)
    counts = np.random.default_rng(0).normal(size=(12, 6))
    np.savez("day.npz", images=np.zeros((12, 8, 8, 3), np.uint8), counts=counts)

    app(["check", "day.npz", "--gain", "1.5", "--signal", "counts"], standalone_mode=False)
    assert "gain-3.0" in capsys.readouterr().out
    with pytest.raises(ww.InputError, match=r"'rig' needs --gain \(in Python, gain=\)"):
        app(["check", "day.npz"], standalone_mode=False)


def test_mistakes_are_named(tmp_path, monkeypatch):
    ww.register_reader("lab", LabReader)
    monkeypatch.setattr(LabReader, "read", lambda *_, **__: {})
    with pytest.raises(ww.InputError, match=r"LabReader\.read returned a dict"):
        ww.load_dataset(tmp_path, format="lab")
    loaded = ww.Dataset.from_arrays(np.zeros((4, 8, 8, 3), np.uint8), np.eye(4))
    for dataset in (tmp_path, loaded):
        with pytest.raises(ww.InputError, match="no option 'metrik', of this call or of any"):
            ww.compare("pixels", dataset, metrik="spearman")
