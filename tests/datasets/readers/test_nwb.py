import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO, H5DataIO
from pynwb.base import ImageReferences, Images
from pynwb.image import ImageSeries, IndexSeries, OpticalSeries, RGBImage
from pynwb.ophys import DfOverF, Fluorescence

import whatwhere as ww
from tests.datasets.lab_files import (
    SECONDS,
    add_rois,
    add_trials,
    add_units,
    assert_planted,
    new_nwb,
    plant,
    save_nwb,
    write_kilosort,
    write_plain,
    write_suite2p,
)
from tests.helpers import numbered_frames, raw
from whatwhere.datasets import combined, stored_rows
from whatwhere.datasets.readers.nwb import imaging, units
from whatwhere.datasets.stimuli.collect import read_frames

PLANTED = plant()


def spiking(planted=PLANTED, **options):
    return add_units(new_nwb(), planted, **options)


@pytest.fixture
def load(tmp_path):
    """Saves an NWBFile, and opens it alone."""
    return lambda nwb, **options: ww.load_dataset(save_nwb(nwb, tmp_path / "a.nwb"), **options)


def only(dataset):
    (recording,) = dataset.subjects.values()
    return recording


def shown_pixels(dataset):
    clips = list(read_frames(dataset.stimuli, None, np.asarray))
    return np.array([clips[index][0] for index in only(dataset).stimulus])


def add_images(nwb, pixels=PLANTED.images):
    """They are counted in the reverse order of their names."""
    pictures = [RGBImage(name=f"img{number}", data=image) for number, image in enumerate(pixels)]
    order = ImageReferences(name="order_of_images", data=pictures[::-1])
    container = Images(name="pictures", images=pictures, order_of_images=order)
    nwb.add_stimulus_template(container)
    return container


def add_index_series(nwb, numbers, onsets=PLANTED.onsets, **link):
    numbers = np.asarray(numbers, np.uint32)
    nwb.add_stimulus(IndexSeries(name="shown", data=numbers, unit="N/A", timestamps=onsets, **link))
    return nwb


def test_every_format_scores_as_the_plain_folder(tmp_path):
    PLANTED.write_stimuli(tmp_path / "pictures")
    write_plain(tmp_path / "plain/m1", PLANTED)
    save_nwb(add_trials(spiking(), PLANTED), tmp_path / "spikes/m1/day1.nwb")
    save_nwb(add_trials(add_rois(new_nwb(), PLANTED), PLANTED), tmp_path / "rois.nwb")
    write_suite2p(tmp_path / "imaged/m1", PLANTED)
    clusters = write_kilosort(tmp_path / "sorted", PLANTED)
    PLANTED.write_trials(tmp_path / "sorted")
    table = pd.DataFrame({"cluster_id": clusters, "area": PLANTED.areas})
    table[::-1].to_csv(tmp_path / "sorted/units.csv", index=False)

    def scores(name):
        dataset = ww.load_dataset(tmp_path / name, stimuli=tmp_path / "pictures")
        assert_planted(dataset, PLANTED)
        assert not dataset.notes
        return ww.compare(raw(), dataset).summary["score"]

    expected = scores("plain")
    assert expected.max() > 0.2
    for name in ("spikes", "rois.nwb", "imaged", "sorted"):
        np.testing.assert_allclose(scores(name), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({"located_by": "group"}, {}),
        ({"located_by": "", "location": [area.encode() for area in PLANTED.areas]}, {}),
        ({"structure": PLANTED.areas, "area": ["elsewhere"] * 8}, {"area_column": "Structure"}),
    ],
)
def test_areas_come_from_the_most_particular_source(load, written, options):
    dataset = load(add_trials(spiking(**written), PLANTED), **options)
    assert_planted(dataset, PLANTED)
    assert only(dataset).units["x"].tolist() == list(range(8))


def test_tables_beside_a_file_stand_in_for_what_it_lacks(load, tmp_path):
    with pytest.raises(ww.InputError, match="has no trials"):
        load(spiking(located_by=""))
    PLANTED.write_trials(tmp_path)
    dataset = ww.load_dataset(tmp_path / "a.nwb")
    assert dataset.areas == ["all"]
    assert "--area-column" in dataset.notes[0]
    table = pd.DataFrame({"unit": 10 * np.arange(8), "area": PLANTED.areas})
    table[::-1].to_csv(tmp_path / "units.csv", index=False)
    assert_planted(ww.load_dataset(tmp_path / "a.nwb"), PLANTED)


def test_what_was_not_observed_is_missing_and_not_silent(load):
    onsets = PLANTED.onsets
    observed = [[[0.0, 100.0]]] * 6 + [
        [[onset, onset + SECONDS] for onset in onsets],
        [[onsets[3] + 0.2, 9.0], [0.0, onsets[0] + 0.2], [8.0, 100.0]],
    ]
    nwb = add_trials(spiking(observed=observed), PLANTED)
    nwb.add_invalid_time_interval(onsets[10] + 0.4, onsets[11])
    dataset = load(nwb)
    expected = PLANTED.rates
    expected[:4, 7] = np.nan
    expected[10] = np.nan
    assert_planted(dataset, PLANTED, expected)
    later = only(dataset.window(0.5, 0.75)).responses
    assert np.isnan(later[:, 6]).all()
    assert np.flatnonzero(later[:, 0] != 4).tolist() == [10]


def test_trials_after_the_last_spike_are_missing_and_other_clocks_are_refused(load):
    def with_onsets(onsets):
        late = plant()
        late.onsets = onsets
        return load(add_trials(spiking(), late))

    responses = only(with_onsets(np.append(PLANTED.onsets[:-2], [60, 61]))).responses
    assert np.isnan(responses).any(axis=1).tolist() == [False] * 22 + [True] * 2
    with pytest.raises(ww.InputError, match="mostly outside its recording"):
        with_onsets(PLANTED.onsets * 1000)


def test_a_file_in_milliseconds_is_refused(tmp_path):
    path = save_nwb(add_trials(spiking(), PLANTED), tmp_path / "a.nwb")
    with h5py.File(path, "r+") as file:
        for name in (
            "units/spike_times",
            "intervals/trials/start_time",
            "intervals/trials/stop_time",
        ):
            file[name][:] = 1000 * file[name][:]
    with pytest.raises(ww.InputError, match="not milliseconds"):
        ww.load_dataset(path)


def test_noise_is_left_out_and_labels_choose_units(load, tmp_path):
    labels = ["noise", "mua"] + ["good"] * 6
    dataset = load(add_trials(spiking(quality=labels), PLANTED))
    np.testing.assert_array_equal(only(dataset).responses, PLANTED.rates[:, 1:])
    good = ww.load_dataset(tmp_path / "a.nwb", quality="good")
    np.testing.assert_array_equal(only(good).responses, PLANTED.rates[:, 2:])


def test_several_tables_or_onsets_are_asked_about(tmp_path):
    early = plant()
    early.onsets = PLANTED.onsets - 0.3
    nwb = add_trials(spiking(), PLANTED, "passive", picture=[text.encode() for text in PLANTED.ids])
    add_trials(nwb, early, "active", picture=PLANTED.ids, stim_on_time=PLANTED.onsets)
    path = save_nwb(nwb, tmp_path / "a.nwb")
    options = {}
    for message, answer in [
        (
            r"active \(start_time, stop_time, picture, stim_on_time\)",
            {"stimulus_column": "picture"},
        ),
        ("each of active, passive.*--trials-table", {"trials_table": "active"}),
        ("--onset-column stim_on_time", {"onset_column": "stim_on_time"}),
    ]:
        with pytest.raises(ww.InputError, match=message):
            ww.load_dataset(path, **options)
        options |= answer
    assert_planted(ww.load_dataset(path, window=(0, SECONDS), **options), PLANTED)
    assert_planted(
        ww.load_dataset(path, stimulus_column="picture", trials_table="passive"), PLANTED
    )


def test_a_stimulus_within_a_longer_trial(load, tmp_path):
    nwb = spiking()
    for onset in PLANTED.onsets:
        nwb.add_trial(start_time=onset - 0.2, stop_time=onset + 0.7)
    columns = {
        "stimulus": PLANTED.ids,
        "stim_on": PLANTED.onsets,
        "stim_off": PLANTED.onsets + SECONDS,
        "offset": np.full(24, 3.0),
        "delay": 0.2 + np.arange(24) / 1000,
    }
    for name, values in columns.items():
        nwb.trials.add_column(name, name, data=list(values))
    assert_planted(load(nwb, onset_column="stim_on"), PLANTED)
    with pytest.raises(ww.InputError, match="'delay', which lie outside their trials"):
        ww.load_dataset(tmp_path / "a.nwb", onset_column="delay")


def test_a_pause_in_the_acquisition_is_missing_and_not_silent(load):
    paused = plant()
    paused.counts[5:17] = 0
    dataset = load(add_trials(spiking(paused), paused))
    assert_planted(dataset, paused, np.where(paused.counts, paused.rates, np.nan))
    assert "no unit fires in any trial from 7.1 to 18.6 s" in dataset.notes[0]


def test_check_names_the_one_session_that_is_misaligned(tmp_path):
    for day in (1, 2, 3):
        planted = plant(day, n_stimuli=40, n_units=16)
        ids = np.roll(planted.ids, 1 if day == 2 else 0).tolist()
        save_nwb(add_trials(spiking(planted), planted, stimulus=ids), tmp_path / f"day{day}.nwb")
    doubts = ww.check(tmp_path).doubts
    assert all("day2.nwb: " in doubt for doubt in doubts)
    assert any("1 row later" in doubt for doubt in doubts)


def test_blank_trials_are_left_out(load, tmp_path):
    PLANTED.write_stimuli(tmp_path / "stimuli")
    with pytest.raises(ww.InputError, match=r"have no file in .*: omitted"):
        load(add_trials(spiking(), PLANTED, stimulus=["", "omitted", *PLANTED.ids[2:]]))
    dataset = ww.load_dataset(tmp_path / "a.nwb", blank="omitted")
    assert (only(dataset).stimulus < 0).tolist() == [True] * 2 + [False] * 22


@pytest.mark.parametrize("way", ["names", "index", "index and table", "frames", "shown frames"])
def test_stimuli_inside_the_file(load, way):
    nwb = spiking()
    if way == "names":
        add_images(add_trials(nwb, PLANTED))
    elif way == "frames":
        frames = ImageSeries(name="scenes", data=PLANTED.images / 255, unit="n/a", rate=1.0)
        nwb.add_stimulus_template(frames)
        add_trials(nwb, PLANTED, stimulus=PLANTED.shown)
    elif way == "shown frames":
        screen = {"distance": 0.5, "field_of_view": [1.0, 1.0], "orientation": "up", "unit": "n/a"}
        pixels = PLANTED.images[PLANTED.shown]
        nwb.add_stimulus(OpticalSeries(name="s", data=pixels, timestamps=PLANTED.onsets, **screen))
    else:
        add_index_series(nwb, 11 - PLANTED.shown, indexed_images=add_images(nwb))
        if way == "index and table":
            add_trials(nwb, PLANTED, correct=np.ones(24))
    dataset = load(nwb)
    assert len(dataset.stimuli) == 12
    np.testing.assert_array_equal(shown_pixels(dataset), PLANTED.images[PLANTED.shown])
    lasts_until_next = way in ("index", "shown frames")
    expected = PLANTED.counts + 1 if lasts_until_next else PLANTED.rates
    np.testing.assert_allclose(only(dataset).responses, expected, rtol=1e-6)


def test_a_movie_is_cut_into_blocks_by_time(load, tmp_path):
    nwb = spiking()
    movie = add_images(nwb, numbered_frames(62)[::-1])
    frames = np.tile(np.arange(62), 2)
    onsets = PLANTED.onsets[0] + frames / 30 + np.repeat([0, 4], 62)
    with pytest.raises(ww.InputError, match="--block-frames"):
        load(add_index_series(nwb, frames, onsets, indexed_images=movie))
    dataset = ww.load_dataset(tmp_path / "a.nwb", block_frames=30)
    assert shown_pixels(dataset)[:, 0, 0, 0].tolist() == [0, 30, 0, 30]
    np.testing.assert_allclose(only(dataset).responses, PLANTED.counts[[0, 1, 4, 5]] + 1, rtol=1e-6)


def test_of_several_signals_df_over_f_is_read_and_neuropil_is_subtracted(load, tmp_path):
    containers = [
        (DfOverF, "DfOverF", 1.0),
        (Fluorescence, "Fluorescence", 8.0),
        (Fluorescence, "Neuropil", 10.0),
    ]
    dataset = load(add_trials(add_rois(new_nwb(), PLANTED, containers), PLANTED), neuropil=0)
    assert_planted(dataset, PLANTED)
    assert "DfOverF/plane1 is read" in dataset.notes[0]
    path = tmp_path / "a.nwb"
    assert_planted(ww.load_dataset(path, series="Fluorescence"), PLANTED)
    with pytest.raises(ww.InputError, match=r"DfOverF/plane0, .*Neuropil/plane1.*--series"):
        ww.load_dataset(path, series=["Fluorescence", "DfOverF", "Neuropil"])

    with h5py.File(path, "a") as file:
        ophys = file["processing/ophys"]
        del ophys["DfOverF"]
        for plane in ("plane0", "plane1"):
            ophys.move(f"Fluorescence/{plane}", f"Fluorescence/RoiResponseSeries_{plane}")
            ophys.move(f"Neuropil/{plane}", f"Fluorescence/Neuropil_{plane}")
        del ophys["Neuropil"]
    assert_planted(ww.load_dataset(path), PLANTED)


@pytest.mark.parametrize("kind", ["spikes", "chunked spikes", "compressed spikes", "rois"])
def test_large_recordings_stay_on_disk(tmp_path, monkeypatch, kind):
    for module in (stored_rows, units):
        monkeypatch.setattr(module, "SMALL_BYTES", 0)
    for module in (units, imaging):
        monkeypatch.setattr(module, "BLOCK_VALUES", 500)
    nwb = add_rois(new_nwb(), PLANTED) if kind == "rois" else spiking()
    storage = {"chunked spikes": {"chunks": (300,)}, "compressed spikes": {"compression": "gzip"}}
    if kind in storage:
        nwb.units.spike_times.set_data_io(H5DataIO, storage[kind])
    path = save_nwb(add_trials(nwb, PLANTED), tmp_path / "a.nwb")
    for _ in ("unpacked", "cached"):
        dataset = ww.load_dataset(path)
        assert_planted(dataset, PLANTED)
    assert (only(dataset.window(0.5, 1)).responses == (-3 if kind == "rois" else 2)).all()
    if kind == "spikes":
        save_nwb(new_nwb(), path)
        with pytest.raises(ww.InputError, match="has changed since it was opened"):
            dataset.window(0, 1)


def test_a_dandi_folder_keeps_each_sessions_units_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(combined, "_LARGE_VALUES", 0)
    sessions = {("a", 2): plant(1), ("a", 1): plant(2), ("b", 1): plant(3)}
    for (mouse, day), planted in sessions.items():
        nwb = add_trials(add_units(new_nwb(mouse, day), planted), planted)
        add_images(nwb)
        save_nwb(nwb, tmp_path / f"sub-{mouse}/sub-{mouse}_ses-{9 - day}_ecephys.nwb")
    save_nwb(new_nwb("a"), tmp_path / "sub-a/sub-a_ses-8_behavior.nwb")
    dataset = ww.load_dataset(tmp_path)
    assert len(dataset.stimuli) == 12
    assert "behavior.nwb" in dataset.notes[0]
    assert_planted(dataset, sessions["b", 1], subject="sub-b")
    for each in (dataset, dataset.window(0, SECONDS)):
        recording = each.subjects["sub-a"]
        by_stimulus = recording.responses[:, np.arange(16)][recording.stimulus.argsort(stable=True)]
        for columns, planted in ((slice(8), sessions["a", 2]), (slice(8, 16), sessions["a", 1])):
            expected = planted.rates[planted.shown.argsort(stable=True)]
            np.testing.assert_array_equal(by_stimulus[:, columns], expected)

    shutil.move(tmp_path / "sub-b/sub-b_ses-8_ecephys.nwb", tmp_path / "sub-a")
    assert sorted(ww.load_dataset(tmp_path / "sub-a").subjects) == ["a", "b"]
    shutil.copy(tmp_path / "sub-a/sub-a_ses-8_ecephys.nwb", tmp_path / "sub-a/copy.nwb")
    with pytest.raises(ww.InputError, match="exactly the same responses"):
        ww.load_dataset(tmp_path)


def test_sessions_score_as_pooled_subjects_do(tmp_path):
    PLANTED.write_stimuli(tmp_path / "pictures")
    for day in (1, 2):
        planted = plant(day)
        write_plain(tmp_path / f"plain/day{day}", planted)
        planted_ids = [text.replace(f"img{day + 5}", "grey") for text in planted.ids]
        table = pd.read_csv(tmp_path / f"plain/day{day}/trials.csv").assign(stimulus=planted_ids)
        table.to_csv(tmp_path / f"plain/day{day}/trials.csv", index=False)
        nwb = add_trials(spiking(planted), planted, stimulus=planted_ids)
        save_nwb(nwb, tmp_path / f"sessions/day{day}.nwb")
    options = {"stimuli": tmp_path / "pictures", "blank": "grey"}
    pooled = ww.compare(raw(), tmp_path / "plain", pool=True, **options).summary
    joined = ww.compare(raw(), tmp_path / "sessions", **options).summary
    np.testing.assert_allclose(joined["score"], pooled["score"], atol=1e-6)
    # The halves are drawn by the subject's name.
    np.testing.assert_allclose(joined["ceiling"], pooled["ceiling"], atol=0.03, equal_nan=False)


def test_responses_beside_their_source_are_read_as_before(tmp_path):
    write_plain(tmp_path / "m1", PLANTED)
    (tmp_path / "m1/source.nwb").write_text("not HDF5")
    assert "source.nwb" in ww.load_dataset(tmp_path).notes[0]
    with pytest.raises(ww.InputError, match="cannot be read as NWB 2"):
        ww.load_dataset(tmp_path / "m1/source.nwb")
    h5py.File(tmp_path / "empty.nwb", "w").close()
    with pytest.raises(ww.InputError, match="cannot be read as NWB 2"):
        ww.load_dataset(tmp_path / "empty.nwb")


@pytest.mark.filterwarnings("ignore:OpticalSeries")
def test_real_files_agree_with_pynwb(data):
    path = data / "formats/nwb/sub-4_ses-4_ecephys+image.nwb"
    dataset = ww.load_dataset(path, stimulus_column="frameName", trials_table="recognition_table")
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        trials = nwb.intervals["recognition_table"].to_dataframe()
        found = nwb.units.to_dataframe()
    starts, stops = trials[["start_time", "stop_time"]].to_numpy().T[:, :, None]
    counts = [((times >= starts) & (times < stops)).sum(axis=1) for times in found["spike_times"]]
    recording = only(dataset)
    np.testing.assert_allclose(recording.responses, np.transpose(counts) / (stops - starts), 1e-6)
    names = [f"{dataset.stimuli[index].name}.png".encode() for index in recording.stimulus]
    assert names == trials["frameName"].tolist()
    locations = [electrode["location"].item().decode() for electrode in found["electrodes"]]
    assert recording.units["area"].tolist() == locations

    with pytest.raises(ww.InputError, match=r"encoding_table \(.*Clip_name\).*--stimulus-column"):
        ww.load_dataset(path)
    with pytest.raises(ww.InputError, match=r"has no trials.*epochs"):
        ww.load_dataset(data / "formats/nwb/A8604-211122.nwb")
