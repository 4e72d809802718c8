"""MNE's epochs and xarrays, written by their libraries."""

import mne
import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

import whatwhere as ww
from tests.datasets.planted import AREAS, plant, scores
from tests.helpers import images, raw, responses_to
from whatwhere._io import large_arrays
from whatwhere.datasets import trial_store
from whatwhere.datasets.readers.epochs.time_course import Epochs

TIMES = np.arange(-5, 15) / 50
CHANNELS = [f"MEG {number:04}" for number in range(30)]
AREA_OF = dict(zip(CHANNELS, AREAS, strict=True))
FEMTO = 1e-13
TYPES = ["mag"] * 24 + ["eeg"] * 6


@pytest.fixture
def planted(tmp_path):
    mne.set_log_level("error")
    return plant(tmp_path / "data")


@pytest.fixture
def on_disk(monkeypatch):
    monkeypatch.setattr(large_arrays, "_LARGE_BYTES", 0)
    monkeypatch.setattr(trial_store, "BATCH_BYTES", 25_000)


def over_time(values):
    """(..., 20): all of the response comes from 0.1 to 0.2 s, three times as large as its mean."""
    course = values[..., None] * np.where((TIMES > 0.09) & (TIMES < 0.19), 3.0, 0.0)
    course[..., TIMES < 0] = np.random.default_rng(0).normal(size=(*values.shape, 5))
    return course


def epochs_of(values, ids, types="mag", **options):
    """With a bad channel, the eyes and the triggers among the good ones."""
    types = [types] * 30 if isinstance(types, str) else types
    info = mne.create_info(["EOG", "bad", *CHANNELS, "STI"], 50, ["eog", "mag", *types, "stim"])
    info["bads"] = ["bad"]
    data = np.pad(over_time(values), [(0, 0), (2, 1), (0, 0)], constant_values=1)
    metadata = None if ids is None else pd.DataFrame({"Stimulus": ids})
    return mne.EpochsArray(data, info, tmin=-0.1, metadata=metadata, verbose="error", **options)


def write_units(folder):
    rows = [(name.replace(" ", ""), area) for name, area in AREA_OF.items()]
    table = pd.DataFrame([("bad", "V4"), *rows[::-1]], columns=["channel", "area"])
    table.to_csv(folder / "units.csv", index=False)


def test_epochs_in_teslas_score_as_our_folder_does(planted, on_disk):
    epochs = epochs_of(planted.values * FEMTO, planted.ids)
    epochs[:20].save(planted.subject / "run2-epo.fif")
    epochs[20:].save(planted.subject / "run10-epo.fif")
    write_units(planted.subject)
    dataset = ww.load_dataset(planted.root)
    planted.assert_same(dataset, FEMTO)
    planted.assert_same(dataset.window(0.1, 0.2), 3 * FEMTO)
    assert "from 0 to 0.3 s, holds 15 of their 20 samples" in dataset.understood[-1]
    np.testing.assert_allclose(scores(dataset), scores(planted.folder), atol=1e-4)
    with pytest.raises(ww.InputError, match=r"run from -0\.1 to 0\.3 s"):
        dataset.window(0.1, 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "encoding"},
        {"method": "cka"},
        {"distance": "euclidean"},
        {"distance": "crossnobis"},
    ],
    ids=str,
)
def test_tiny_units_change_no_score(options):
    stimuli = images(60, 2)
    values = responses_to(stimuli, n_repeats=3, noise=1).astype(np.float32)
    usual, tiny = (
        ww.compare(
            [raw(size=2)], ww.Dataset.from_arrays(stimuli, values * scale), **options
        ).summary
        for scale in np.float32([1, 1e-15])
    )
    pd.testing.assert_frame_equal(tiny, usual, atol=2e-3)


def test_event_names_durations_and_dropped_epochs(planted):
    codes = {name: 100 - number for number, name in enumerate(dict.fromkeys(planted.ids))}
    shown = [planted.ids[0], *planted.ids]
    events = np.column_stack([np.arange(49) * 70, np.zeros(49, int), [codes[i] for i in shown]])
    values = np.vstack([np.ones(30), planted.values])
    epochs = epochs_of(values, None, events=events, event_id=codes).drop([0])
    shuffled = epochs[np.random.default_rng(0).permutation(48)]
    planted.assert_same(ww.Dataset.from_mne(shuffled, planted.stimuli, areas=AREA_OF))

    epochs.save(planted.subject / "task-epo.fif")
    write_units(planted.subject)
    planted.write_trials(stimulus=shown, duration=0.2)
    dataset = ww.load_dataset(planted.root)
    planted.assert_same(dataset, 1.5)
    assert dataset.subjects["m1"].trials["onset"][0] == 1.4
    planted.write_trials(stimulus=shown[:40])
    with pytest.raises(ww.InputError, match=r"40 rows but .* 48 epochs \(49 before"):
        ww.load_dataset(planted.root)


def test_epochs_that_are_not_loaded_yet_stay_as_they_are(planted):
    signal = np.hstack(list(over_time(np.vstack([planted.values, np.full(30, 1e3)]))))
    recording = mne.io.RawArray(signal, mne.create_info(CHANNELS, 50, "eeg"))
    events = np.column_stack([np.arange(49) * 20 + 5, np.zeros(49, int), np.ones(49, int)])
    metadata = pd.DataFrame({"picture": [*planted.ids, "img0"]})
    epochs = mne.Epochs(
        recording, events, None, -0.1, 0.28, baseline=None, metadata=metadata, reject={"eeg": 500}
    )
    with pytest.raises(ww.InputError, match="no 'stimulus', but picture"):
        ww.Dataset.from_mne(epochs)
    options = {"areas": AREA_OF, "stimulus_column": "picture"}
    planted.assert_same(ww.Dataset.from_mne(epochs, planted.stimuli, **options))
    assert len(epochs.events) == 49
    recording.save(planted.subject / "task_raw.fif")
    with pytest.raises(ww.InputError, match="holds raw data"):
        ww.load_dataset(planted.subject / "task_raw.fif")


def test_volts_do_not_swamp_teslas():
    sizes = np.repeat([FEMTO, 1e-5], [24, 6])
    epochs = epochs_of(np.random.default_rng(1).normal(size=(200, 30)), range(200), TYPES)
    epochs.apply_function(lambda data: data * sizes[:, None], CHANNELS, channel_wise=False)
    apart = ww.Dataset.from_mne(epochs).subjects["subject"]
    assert {area: len(units) for area, units in apart.areas.items()} == {"mag": 24, "eeg": 6}
    np.testing.assert_allclose(apart.responses.std(axis=0), sizes, rtol=0.25)
    mixed = ww.Dataset.from_mne(epochs, areas="head").window(0.1, 0.2).subjects["subject"]
    deviations = mixed.responses.std(axis=0)
    assert deviations.max() < 1.5 * deviations.min()


@given(st.integers(0, 10**6), st.booleans())
def test_windows_agree_with_nanmean(seed, each_trial_its_own):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(20, 6, 3))
    values[rng.random(values.shape) < rng.choice([0, 0.3])] = np.nan
    first, stop = np.sort(rng.integers(21, size=(2, 6 if each_trial_its_own else 1)), axis=0)
    store = trial_store.TrialStore([values], values.shape, values.dtype, None)
    means = Epochs(store, TIMES).mean((first - 5) * 0.02, (stop - 5) * 0.02)
    for trial, (a, b) in enumerate(zip(np.resize(first, 6), np.resize(stop, 6), strict=True)):
        expected = np.ma.masked_invalid(values[a:b, trial]).mean(axis=0)
        np.testing.assert_allclose(
            means[trial], np.ma.filled(expected, np.nan) if b > a else np.nan
        )


def with_repeats(planted):
    labels = {"stimulus": planted.ids[:24], "area": ("unit", AREAS)}
    return xarray.DataArray(
        planted.values.reshape(2, 24, 30), labels, ["repeat", "stimulus", "unit"]
    )


def with_time(planted):
    labels = {"stimulus": ("trial", planted.ids), "area": ("unit", AREAS), "time": TIMES}
    return xarray.DataArray(over_time(planted.values), labels, ["trial", "unit", "time"])


def with_timedeltas(planted):
    return (
        with_time(planted)
        .assign_coords(time=pd.to_timedelta(TIMES, "s"))
        .isel(time=slice(None, None, -1))
    )


def brain_score(planted):
    """Two bins of different lengths, after one before the onset."""
    labels = {
        "stimulus_id": ("presentation", np.array(planted.ids, "S")),
        "repetition": ("presentation", np.repeat([0, 1], 24)),
        "region": ("neuroid", AREAS),
        "neuroid_id": ("neuroid", np.arange(30)),
        "time_bin_start": ("time_bin", [-50, 70, 90]),
        "time_bin_end": ("time_bin", [0, 90, 170]),
    }
    values = planted.values[..., None] * [9, 3, 0.5]
    return xarray.DataArray(values, labels, ["presentation", "neuroid", "time_bin"], "lab.Data2020")


@pytest.mark.parametrize("make", [with_repeats, with_time, with_timedeltas, brain_score])
def test_dimensions_go_by_name(planted, make, on_disk):
    array = make(planted).T
    planted.assert_same(ww.Dataset.from_xarray(array, planted.stimuli))
    array.to_netcdf(planted.subject / "responses.nc")
    planted.assert_same(ww.load_dataset(planted.root))


def test_an_assembly_with_multi_indices_scores_as_our_folder_does(planted):
    array = brain_score(planted).set_index(
        presentation=["stimulus_id", "repetition"],
        neuroid=["neuroid_id", "region"],
        time_bin=["time_bin_start", "time_bin_end"],
    )
    dataset = ww.Dataset.from_xarray(array, planted.stimuli)
    np.testing.assert_allclose(scores(dataset), scores(planted.folder), atol=1e-4)
    planted.assert_same(dataset.window(0.07, 0.09), 3)
    with pytest.raises(ww.InputError, match="hold no sample"):
        dataset.window(0.1, 0.16)


def test_subjects_along_any_dimension(planted):
    array = with_repeats(planted).stack(trial=["repeat", "stimulus"]).reset_index("trial")
    members = [array.assign_coords(subject="a"), (2 * array).assign_coords(subject="b")]
    for dimension in ("subject", "unit", "trial"):
        path = planted.root / f"{dimension}.nc"
        xarray.concat(members, dimension, coords="different", compat="equals").to_netcdf(path)
        assert list(ww.load_dataset(path).subjects) == ["a", "b"]
        planted.assert_same(ww.load_dataset(path, subjects=["b"]), 2)


def test_an_array_without_ids_follows_a_list_of_stimuli(planted):
    paths = [planted.stimuli / f"{name}.png" for name in planted.ids[:24]]
    array = with_repeats(planted).drop_vars("stimulus")
    planted.assert_same(ww.Dataset.from_xarray(array, paths))
    with pytest.raises(ww.InputError, match="no coordinate with their ids"):
        ww.Dataset.from_xarray(array, planted.stimuli)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda array: array.assign_coords(time=TIMES * 1000), "long for seconds"),
        (lambda array: array.assign_coords(time=TIMES - 1), "Time 0 must be"),
        (lambda array: array.drop_vars("time"), "none gives the times"),
        (lambda array: array.rename(time="band"), "dimensions trial, unit, band"),
        (lambda array: array.rename(stimulus="scene"), "coordinates scene, area, time"),
        (lambda array: xarray.Dataset({"on": array, "off": array}), "variables on, off"),
        (lambda array: array.values, "not ndarray"),
    ],
)
def test_what_an_array_lacks_is_named(planted, change, message):
    with pytest.raises(ww.InputError, match=message):
        ww.Dataset.from_xarray(change(with_time(planted)))


@pytest.mark.parametrize("version", ["NETCDF3_64BIT", "NETCDF4"])
def test_a_file_that_was_cut_off_is_refused(planted, version):
    path = planted.subject / "responses.nc"
    with_time(planted).to_netcdf(path, format=version, engine="netcdf4")
    planted.assert_same(ww.load_dataset(planted.root))
    path.write_bytes(path.read_bytes()[:-20_000])
    with pytest.raises(ww.InputError, match="damaged or cut off"):
        ww.load_dataset(planted.root)


def test_an_assembly_of_tuning_properties_is_refused(data):
    with pytest.raises(ww.InputError, match=r"neuronal_property.* which stimulus was shown"):
        ww.load_dataset(data / "formats/netcdf/assy_shapley_Ringach2002.nc")


def test_files_of_several_subjects_are_not_pooled_as_runs(planted):
    planted.subject.rmdir()
    for name, sign in (("sub-01", 1), ("sub-02", -1)):
        epochs = epochs_of(sign * planted.values, planted.ids)
        epochs[:20].save(planted.root / f"{name}_run-1_epo.fif")
        epochs[20:].save(planted.root / f"{name}_run-2_epo.fif")
    write_units(planted.root)
    dataset = ww.load_dataset(planted.root)
    assert list(dataset.subjects) == ["sub-01", "sub-02"]
    planted.assert_same(dataset.select(["sub-02"]), scale=-1)

    for path in list(planted.root.glob("*.fif")):
        path.rename(path.with_name(path.name.replace("sub-", "P")))
    with pytest.raises(ww.InputError, match="runs of one subject, or several subjects"):
        ww.load_dataset(planted.root)


def test_two_versions_of_one_recording_are_no_runs(planted):
    events = np.column_stack([np.arange(48) * 70, np.zeros(48, int), np.ones(48, int)])
    epochs = epochs_of(planted.values, planted.ids, events=events)
    epochs.info.set_meas_date(10**9)
    with pytest.raises(ww.InputError, match="40 of the same events"):
        ww.Dataset.from_mne([epochs, epochs[:40]])
    channels_of = {"V4": CHANNELS[:15], "MT": CHANNELS[15:]}
    halves = ww.Dataset.from_mne([epochs[:40], epochs[40:]], planted.stimuli, areas=channels_of)
    planted.assert_same(halves)
