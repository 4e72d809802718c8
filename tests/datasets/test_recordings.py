"""Tables of trials and units, windows, and what lies beside the responses but is none."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.spatial.distance import pdist, squareform

import whatwhere as ww
from tests.datasets.test_identity import (
    AREAS,
    CELLS,
    CODES,
    IDS,
    MIXED,
    PIXELS,
    SHUFFLED,
    TABLE,
    N,
    assert_joined,
    write_subject,
)
from whatwhere._io import large_arrays
from whatwhere.datasets import traces
from whatwhere.datasets.arrange import with_lag

IMAGES = dict(zip(IDS, PIXELS, strict=True))
NUMBERED = pd.DataFrame(CODES)


def recording_of(dataset):
    (recording,) = dataset.subjects.values()
    return recording


@pytest.mark.parametrize(
    "table",
    [
        NUMBERED.reset_index(),
        NUMBERED.iloc[SHUFFLED].reset_index(),
        NUMBERED.assign(trial=np.arange(N) + 1, onset=2.0 * np.arange(N), duration=0.5, run=1),
    ],
)
def test_bookkeeping_columns_are_not_units(table):
    recording = recording_of(ww.Dataset.from_arrays(PIXELS, table))
    np.testing.assert_array_equal(recording.responses, CODES[recording.stimulus])


def test_an_unknown_name_among_numbered_columns_is_refused():
    with pytest.raises(ww.InputError, match="numbered, apart from pupil"):
        ww.Dataset.from_arrays(PIXELS, NUMBERED.assign(pupil=0.3))


def test_trials_and_areas_as_tables():
    onsets = np.argsort(SHUFFLED)
    trials = pd.DataFrame({"Stimulus": IDS, "trial": 100 + np.arange(N), "onset": onsets})
    units = pd.DataFrame({"unit": CELLS, "area": AREAS, "noise_ceiling": np.arange(6) / 10})
    responses = pd.DataFrame(CODES, columns=CELLS).assign(trial=trials["trial"])
    dataset = ww.Dataset.from_arrays(
        IMAGES, responses, trials=trials[::-1], areas=units.iloc[MIXED]
    )
    assert_joined(dataset)
    recording = recording_of(dataset)
    np.testing.assert_array_equal(recording.stimulus, SHUFFLED)
    assert recording.trials["onset"].tolist() == list(range(N))
    assert recording.units["unit"].tolist() == CELLS
    np.testing.assert_array_equal(recording.noise_ceiling, np.arange(6) / 10)


def test_nested_lists_keep_masks_and_labels():
    masked = np.ma.array(CODES, mask=np.eye(N, 6))
    responses = recording_of(ww.Dataset.from_arrays(PIXELS, [list(masked)] * 2)).responses
    np.testing.assert_array_equal(responses, np.tile(masked.filled(np.nan), (2, 1)))
    rows = [TABLE.iloc[row] for row in SHUFFLED]
    assert_joined(ww.Dataset.from_arrays(IMAGES, [rows, rows[::-1]], areas=AREAS), n_repeats=2)


@pytest.mark.parametrize("n_repeats", [1, 2])
def test_ids_under_an_unknown_name_are_asked_about(tmp_path, n_repeats):
    subject = write_subject(tmp_path, {"stimulus": IDS * n_repeats})
    order = np.tile(SHUFFLED, n_repeats)
    order[:N] = order[:N][::-1]
    savemat(subject / "responses.mat", {"responses": CODES[order], "imageIdx": order + 1.0})
    with pytest.raises(ww.InputError, match="--vector imageIdx=stimulus"):
        ww.load_dataset(tmp_path)
    in_order = recording_of(ww.load_dataset(tmp_path, vector="imageIdx=other"))
    np.testing.assert_array_equal(in_order.responses, CODES[order])

    order = np.tile(np.arange(N), n_repeats)
    beside = {"imageIdx": order + 1.0, "correct": order % 2, "n_spikes": [9, 70, 3, 41, 500, 8]}
    savemat(subject / "responses.mat", {"responses": CODES[order], **beside})
    assert_joined(ww.load_dataset(tmp_path), n_repeats)


def test_a_vector_is_joined_once_its_meaning_is_given(tmp_path):
    subject = write_subject(tmp_path, {"stimulus": IDS, "trial": range(N)})
    with h5py.File(subject / "responses.h5", "w") as file:
        file["responses"] = CODES[SHUFFLED][:, MIXED]
        file["responses"].attrs["unit"] = [CELLS[unit] for unit in MIXED]
        file.attrs["k"] = SHUFFLED
    with pytest.raises(ww.InputError, match="holds 'k'"):
        ww.load_dataset(tmp_path)
    assert_joined(ww.load_dataset(tmp_path, vector="k=trial"))


def test_numbers_are_joined_as_stimulus_ids(tmp_path):
    subject = write_subject(tmp_path, {"stimulus": range(1, N + 1)})
    shutil.rmtree(tmp_path / "stimuli")
    savemat(subject / "responses.mat", {"responses": CODES[SHUFFLED], "cond": SHUFFLED + 1.0})
    recording = recording_of(ww.load_dataset(tmp_path, vector="cond=stimulus"))
    np.testing.assert_array_equal(recording.responses, CODES)


def test_a_matrix_saved_by_rsatoolbox(tmp_path):
    from rsatoolbox.rdm import RDMs

    patterns = np.random.default_rng(0).normal(size=(N, 3))
    (tmp_path / "m1").mkdir()
    names = {"stimulus": [IDS[row] for row in SHUFFLED]}
    RDMs(pdist(patterns[SHUFFLED])[None], pattern_descriptors=names).save(
        str(tmp_path / "m1/V1.rdm.h5"), file_type="hdf5"
    )
    similarity = recording_of(ww.load_dataset(tmp_path)).areas["V1"].similarity
    np.testing.assert_allclose(-squareform(similarity, checks=False), pdist(patterns))
    shutil.copytree(tmp_path / "m1", tmp_path / "m2")
    with pytest.raises(ww.InputError, match="exactly the same matrix of V1"):
        ww.load_dataset(tmp_path)


def test_a_copied_subject_is_refused(tmp_path):
    subject = write_subject(tmp_path)
    np.save(subject / "responses.npy", CODES)
    shutil.copytree(subject, tmp_path / "m1 copy")
    with pytest.raises(ww.InputError, match="'m1' and 'm1 copy' have exactly the same responses"):
        ww.load_dataset(tmp_path)
    with pytest.raises(ww.InputError, match="exactly the same responses"):
        ww.Dataset.from_arrays(PIXELS, {"a": CODES, "b": CODES.copy()})


def write_traces(root, onset_unit=1.0):
    """A trial every 2 s. The responses last from 0.5 to 1 s after each onset, and all else is 0."""
    onsets = 2.0 * SHUFFLED * onset_unit
    subject = write_subject(root, {"stimulus": IDS, "onset": onsets, "duration": 0.5})
    values = np.zeros((N, 20, 6))
    values[SHUFFLED, 5:10] = CODES[:, None]
    np.save(subject / "responses.npy", values.reshape(-1, 6))
    np.savetxt(subject / "times.csv", np.arange(20 * N) / 10)


@pytest.mark.parametrize("large", [False, True])
def test_a_window_finds_the_planted_response(tmp_path, monkeypatch, large):
    write_traces(tmp_path)
    if large:
        monkeypatch.setattr(large_arrays, "_LARGE_BYTES", 100)
        monkeypatch.setattr(traces, "_VALUES_AT_ONCE", 1000)
    dataset = ww.load_dataset(tmp_path)
    assert not recording_of(dataset).responses.any()
    assert "lasts 0.5 s" in dataset.understood[-1]
    assert "cover 25.0%" in dataset.understood[-1]
    assert_joined(ww.load_dataset(tmp_path, window=(0.5, 1.0)))
    assert_joined(with_lag(dataset.window(0.2, 0.3), 0.6))

    twice = dataset.window(0, 2).window(0.6, 0.8)
    assert twice.notes == ["Responses are averaged from 0.6 to 0.8 s after each onset."]
    assert len(twice.understood) == len(dataset.understood)
    assert "cover 10.0%" in twice.understood[-1]


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ((70, 170), "milliseconds"),
        ((1, 0), "later stop"),
        ((0.01, 0.02), "no sample"),
        (1, "a stop"),
    ],
)
def test_windows_that_cannot_be_meant(tmp_path, window, message):
    write_traces(tmp_path)
    with pytest.raises(ww.InputError, match=message):
        ww.load_dataset(tmp_path, window=window)


def test_a_window_needs_a_time_course():
    with pytest.raises(ww.InputError, match="one response a trial"):
        ww.Dataset.from_arrays(PIXELS, CODES).window(0, 1)


def test_onsets_in_minutes_are_refused(tmp_path):
    write_traces(tmp_path, onset_unit=1 / 60)
    with pytest.raises(ww.InputError, match="not minutes"):
        ww.load_dataset(tmp_path)
