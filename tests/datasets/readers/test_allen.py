import json

import h5py
import numpy as np
import pytest

import whatwhere as ww
from tests.datasets.nwb_files import N_REPEATS, index, write_nwb
from tests.helpers import command, raw
from whatwhere.datasets import arrange

CELLS = list(range(12, 24))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("signal", "gain"), [("events", 1), ("dff", 2)])
def test_both_layouts_find_the_signal_at_the_right_frames(tmp_path, version, signal, gain):
    write_nwb(tmp_path, version, 501, CELLS)
    movie, scenes = (
        ww.load_dataset(tmp_path, stimulus=s, signal=signal, depths="any")
        for s in ("natural_movie_one", "natural_scenes")
    )
    for dataset, n_repeats in ((movie, N_REPEATS), (scenes, 2)):
        recording = dataset.subjects["m1"]
        np.testing.assert_array_equal(recording.stimulus, np.tile(np.arange(12), n_repeats))
        np.testing.assert_allclose(recording.responses, gain * np.eye(12)[recording.stimulus])
    seen = (ww.extract(raw(frames=5, frame_rate=10), movie)["output"][:, 0] * 255).round()
    assert seen[3, :, 4, 4].tolist() == [45, 48, 51, 54, 57]
    assert not seen[:, :, :2].any()
    assert (ww.extract(raw(), scenes)["output"][:, 0, 4, 4] * 255).round().tolist() == list(
        range(0, 120, 10)
    )
    assert arrange.with_lag(movie, 0.1).stimuli[0].start == 12


def test_a_second_reading_is_the_same_until_the_events_change(tmp_path):
    write_nwb(tmp_path, 1, 1, CELLS)

    def responses():
        return ww.load_dataset(tmp_path).subjects["m1"].responses

    first = responses()
    archive = tmp_path / "ophys_experiment_events/1_events.npz"
    np.testing.assert_array_equal(responses(), first)
    with np.load(archive) as stored:
        doubled = 2 * stored["ev"]
    np.savez(archive, ev=doubled)
    np.testing.assert_array_equal(responses(), 2 * first)


def test_no_cell_counts_twice_unless_asked(tmp_path):
    write_nwb(tmp_path, 1, 1, CELLS)
    write_nwb(tmp_path, 2, 1, CELLS)
    write_nwb(tmp_path, 1, 2, [30, *CELLS[:0:-1]], gain=3)
    write_nwb(tmp_path, 1, 3, [40, 41, 42], mouse="m2", area="VISam")
    (tmp_path / "ophys_experiments.json").write_text(index({"number": 1}, {"number": 2}))
    dataset = ww.load_dataset(tmp_path)
    assert "1 are copies" in dataset.notes[0]
    assert dataset.subjects["m1"].responses.max(axis=0).tolist() == [1, *[2] * 11, 3]
    assert {
        area: len(units) for area, units in arrange.pooled(dataset).subjects["pooled"].areas.items()
    } == {"VISp": 13, "VISam": 3}
    authors = ww.load_dataset(tmp_path, as_authors=True).subjects["m1"].responses
    assert authors.shape == (36, 24)
    assert authors[:12, 10].argmax() in (5, 6)


def test_the_choice_of_recordings(tmp_path):
    changes = [{}, {"depth": 375}, {"cre": "Rorb-IRES2-Cre"}, {"area": "VISrl"}, {"failed": True}]
    records = [{"number": n, "mouse": f"m{n}", **change} for n, change in enumerate(changes)]
    for n in range(len(records)):
        write_nwb(tmp_path, 2, n, [*CELLS, 24, 25, 36, 26])
    with pytest.raises(ww.InputError, match="5 are of unknown depth"):
        ww.load_dataset(tmp_path)
    (tmp_path / "ophys_experiments.json").write_text(index(*records))
    choices = [{}, {"depths": "375"}, {"cre": "rorb-ires2-cre"}, {"areas": ["VISrl"]}]
    assert [list(ww.load_dataset(tmp_path, **choice).subjects) for choice in choices] == [
        ["m0"],
        ["m1"],
        ["m2"],
        ["m3"],
    ]
    done = command("areas", tmp_path, "--depths", "any", "--cre", "any", "--out", tmp_path / "out")
    assert "3 of 5 experiments are used" in done.stderr
    assert done.returncode == 0


def test_missing_events_and_a_cut_file_are_named(tmp_path):
    path = write_nwb(tmp_path, 1, 7, CELLS, events=False)
    with pytest.raises(ww.InputError, match="without events"):
        ww.load_dataset(tmp_path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(ww.InputError, match=r"7\.nwb is damaged or cut off"):
        ww.load_dataset(tmp_path, signal="dff")


def test_gaps_in_the_index_cost_only_their_experiments(tmp_path):
    for number in range(1, 6):
        write_nwb(tmp_path, 1, number, CELLS, mouse=f"m{number}", events=number != 5)
    records = json.loads(index(*({"number": n, "mouse": f"m{n}"} for n in range(1, 6))))
    del records[1]["experiment_container"]
    records[2]["experiment_container"] = None
    records[3]["specimen"] = None
    (tmp_path / "ophys_experiments.json").write_text(json.dumps([{"id": 9}, {}, *records]))
    dataset = ww.load_dataset(tmp_path)
    assert list(dataset.subjects) == ["m1", "m4"]
    assert "without a container: 2, 3" in dataset.notes[0]
    assert "reads them): 5" in dataset.notes[0]


def test_experiments_of_unknown_mice_are_not_independent_subjects(tmp_path):
    for number in (1, 2):
        write_nwb(tmp_path, 1, number, CELLS, mouse="")
    (recording,) = ww.load_dataset(tmp_path).subjects.values()
    assert recording.responses.shape[1] == len(CELLS)


def test_another_labs_nwb_file_is_not_claimed(tmp_path):
    with h5py.File(tmp_path / "session.nwb", "w") as file:
        file["units/spike_times"] = np.arange(5.0)
    (tmp_path / "cut.nwb").touch()
    with pytest.raises(ww.InputError, match=r"cut\.nwb cannot be read as NWB 2"):
        ww.load_dataset(tmp_path)
