import shutil

import numpy as np
import pandas as pd
import pytest

import whatwhere as ww
from tests.datasets.lab_files import assert_planted, plant, write_kilosort, write_suite2p
from whatwhere.datasets import stored_rows
from whatwhere.datasets.readers import kilosort, suite2p

PLANTED = plant()
CLUSTERS = 3 * np.arange(8) + 2


def write_units(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "units.csv", index=False)


def responses(folder, **options):
    return ww.load_dataset(folder, **options).subjects["m1"].responses


@pytest.fixture
def sorted_mouse(tmp_path):
    folder = tmp_path / "m1"
    write_kilosort(folder, PLANTED)
    PLANTED.write_trials(folder)
    write_units(folder, cluster_id=CLUSTERS, area=PLANTED.areas)
    return folder


@pytest.fixture
def imaged_mouse(tmp_path):
    write_suite2p(tmp_path / "m1", PLANTED)
    return tmp_path / "m1"


def test_curation_overrules_kilosort(sorted_mouse):
    assert_planted(ww.load_dataset(sorted_mouse.parent), PLANTED)
    np.testing.assert_array_equal(responses(sorted_mouse, quality="good"), PLANTED.rates[:, 1:])
    (sorted_mouse / "cluster_group.tsv").unlink()
    (sorted_mouse / "units.csv").unlink()
    assert responses(sorted_mouse).shape == (24, 9)
    (sorted_mouse / "cluster_info.tsv").write_text("id\tKSLabel\tgroup\n1\tgood\tnoise\n2\tmua\t\n")
    np.testing.assert_array_equal(responses(sorted_mouse), PLANTED.rates)


@pytest.mark.parametrize(
    "columns",
    [
        {"unit": CLUSTERS[::-1], "area": PLANTED.areas[::-1]},
        {"id": [*CLUSTERS, 1, 40], "area": [*PLANTED.areas, "V1", "V1"]},
        {"area": PLANTED.areas},
        {"area": ["CA1", *PLANTED.areas]},
        {"unit": range(8), "area": PLANTED.areas},
    ],
)
def test_units_are_joined_by_id_or_by_exact_count(sorted_mouse, columns):
    write_units(sorted_mouse, **columns)
    assert_planted(ww.load_dataset(sorted_mouse), PLANTED)


def test_clusters_that_are_not_listed_are_left_out(sorted_mouse):
    write_units(sorted_mouse, cluster_id=[8, 2], area=["MT", "V1"])
    areas = ww.load_dataset(sorted_mouse).subjects["m1"].areas
    assert {area: units.tolist() for area, units in areas.items()} == {"V1": [0], "MT": [2]}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: write_units(m, cluster_id=CLUSTERS + 1, area="V1"), "lists 3, 6, .*not exist"),
        (lambda m: write_units(m, area=["V1"] * 5), "5 rows, but there are 9 clusters"),
        (lambda m: write_units(m, cluster_id=[2, 2], area="V1"), "line 3: .* listed twice"),
        (lambda m: (m / "params.py").write_text("sample_rate = 25 * 1000"), "--sample-rate"),
        (lambda m: (m / "params.py").write_text("sample_rate = 1e6"), "outside the recording"),
        (lambda m: np.save(m / "spike_clusters.npy", np.arange(5)), "one number for every spike"),
        (lambda m: np.save(m / "spike_clusters.npy", {}), "not a whole array of numbers"),
        (lambda m: np.save(m / "spike_times", np.load(m / "spike_times.npy") / 25e3), "fractions"),
    ],
)
def test_a_sorting_that_does_not_fit_is_refused(sorted_mouse, spoil, message):
    spoil(sorted_mouse)
    with pytest.raises(ww.InputError, match=message):
        ww.load_dataset(sorted_mouse)


def test_trials_may_give_offsets_but_not_onsets_that_start_again(sorted_mouse):
    trials = pd.DataFrame({"stimulus": PLANTED.ids, "onset": PLANTED.onsets})
    trials["run"] = np.arange(24) // 12
    trials["offset"] = PLANTED.onsets + 0.5
    trials.to_csv(sorted_mouse / "trials.csv", index=False)
    assert_planted(ww.load_dataset(sorted_mouse), PLANTED)
    trials["onset"] -= 11.7 * trials["run"]
    trials.to_csv(sorted_mouse / "trials.csv", index=False)
    with pytest.raises(ww.InputError, match="start again in run 1"):
        ww.load_dataset(sorted_mouse)


@pytest.mark.parametrize(("silent", "value"), [(slice(5, 17), np.nan), (slice(5, 9), 0)])
def test_only_a_long_silence_of_all_clusters_is_a_pause(tmp_path, silent, value):
    planted = plant()
    planted.counts[silent] = 0
    write_kilosort(tmp_path / "m1", planted)
    planted.write_trials(tmp_path / "m1")
    np.testing.assert_array_equal(
        responses(tmp_path), np.where(planted.counts, planted.rates, value)
    )


def test_several_sortings_must_be_named(tmp_path):
    write_kilosort(tmp_path / "imec0/ks4", PLANTED, slice(4))
    write_kilosort(tmp_path / "imec1/ks4", PLANTED, slice(4, 8))
    PLANTED.write_trials(tmp_path)
    probes = ["imec0/ks4", "imec1/ks4"]
    write_units(tmp_path, probe=probes[::-1], area=["MT", "V1"])
    with pytest.raises(ww.InputError, match="several sortings: imec0/ks4, imec1/ks4"):
        ww.load_dataset(tmp_path)
    assert_planted(ww.load_dataset(tmp_path, series=probes), PLANTED)


@pytest.mark.parametrize("mouse", ["sorted_mouse", "imaged_mouse"])
def test_large_recordings_are_unpacked_in_pieces(mouse, request, monkeypatch):
    monkeypatch.setattr(stored_rows, "SMALL_BYTES", 0)
    for module in (kilosort, suite2p):
        monkeypatch.setattr(module, "BLOCK_VALUES", 150 if module is suite2p else 1000)
    folder = request.getfixturevalue(mouse)
    for _ in ("unpacked", "cached"):
        assert_planted(ww.load_dataset(folder), PLANTED)


@pytest.mark.parametrize(
    "columns",
    [
        {"area": PLANTED.areas},
        {"area": ["V1"] * 5 + ["MT"] * 5},
        {"roi": range(10), "area": ["V1"] * 5 + ["MT"] * 5},
        {"plane": [1] * 4 + [0] * 4, "roi": [0, 2, 3, 4] * 2, "area": PLANTED.areas[::-1]},
    ],
)
def test_rows_may_list_all_rois_or_only_cells(imaged_mouse, columns):
    write_units(imaged_mouse, **columns)
    assert_planted(ww.load_dataset(imaged_mouse.parent), PLANTED)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: write_units(m, roi=[0, 2, 3, 4], area="V1"), "needs a column 'plane'"),
        (lambda m: write_units(m, plane=0, roi=[1, 3, 4, 5], area="V1"), "does not fit the rois"),
        (lambda m: write_units(m, plane=[1, 0] * 4, area="V1"), "line 2: the plane is not that"),
        (lambda m: np.savetxt(m / "times.csv", np.arange(99)), "99 rows but plane0 has 520 frames"),
        (lambda m: (m / "times.csv").unlink(), r"times\.csv is missing"),
        (lambda m: (m / "suite2p/plane1/Fneu.npy").unlink(), "--neuropil 0"),
        (lambda m: np.save(m / "suite2p/plane1/iscell.npy", np.ones((9, 2))), "one run of suite2p"),
    ],
)
def test_planes_that_do_not_fit_are_refused(imaged_mouse, spoil, message):
    spoil(imaged_mouse)
    with pytest.raises(ww.InputError, match=message):
        ww.load_dataset(imaged_mouse)


def test_times_may_go_to_the_planes_in_turn(imaged_mouse):
    times, _ = PLANTED.traces()
    np.savetxt(imaged_mouse / "times.csv", np.column_stack([times, times + 0.045]).ravel())
    # Only the second plane's first frame after each response has then come within the window.
    early = responses(imaged_mouse, window=(0.5, 0.55))
    assert (early[:, :4].round(3) == -3).all()
    np.testing.assert_allclose(early[:, 4:], PLANTED.rates[:, 4:], rtol=1e-6)


def test_the_deconvolved_signal_and_a_rate(imaged_mouse):
    (imaged_mouse / "times.csv").unlink()
    trials = pd.read_csv(imaged_mouse / "trials.csv")
    trials.assign(start=trials["onset"] - 1.01).to_csv(imaged_mouse / "trials.csv", index=False)
    found = responses(imaged_mouse, series="spks", sample_rate=20, onset_column="start")
    np.testing.assert_allclose(found, 2 * PLANTED.rates)


def test_real_suite2p_output(data, tmp_path):
    (tmp_path / "m1").mkdir()
    (tmp_path / "m1/suite2p").symlink_to(data / "formats/suite2p")
    np.savetxt(tmp_path / "m1/times.csv", np.arange(2000) / 10)
    trials = pd.DataFrame({"stimulus": np.arange(100) % 10, "onset": 2 * np.arange(100)})
    trials.to_csv(tmp_path / "m1/trials.csv", index=False)
    plane = data / "formats/suite2p/plane0"
    cells = np.load(plane / "iscell.npy")[:, 0] == 1
    for options, weight in (({}, 0.7), ({"neuropil": 0}, 0)):
        signal = np.load(plane / "F.npy") - weight * np.load(plane / "Fneu.npy")
        expected = signal[cells].reshape(20, 100, 20).mean(axis=2).T
        np.testing.assert_allclose(responses(tmp_path, **options), expected, atol=1e-4)


def test_real_phy_output(data, tmp_path):
    folder = tmp_path / "m1"
    folder.mkdir()
    for path in (data / "formats/phy").iterdir():
        shutil.copy(path, folder)
    pd.DataFrame({"stimulus": list("abc") * 4, "onset": range(12)}).to_csv(folder / "trials.csv")
    with pytest.raises(ww.InputError, match=r"no params\.py.*--sample-rate"):
        ww.load_dataset(tmp_path)
    second = np.load(folder / "spike_times.npy")[:, 0] // 25_000
    expected = pd.crosstab(second, np.load(folder / "spike_clusters.npy")[:, 0])
    np.testing.assert_array_equal(responses(tmp_path, sample_rate=25_000), expected)
