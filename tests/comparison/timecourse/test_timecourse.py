import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray

import whatwhere as ww
from tests.support.simulations import Setting
from tests.support.time_space import (
    RESPONSE,
    as_movie,
    epochs_dataset,
    features,
    ids,
    simulate,
    timecourse_run,
)
from whatwhere.comparison.rsa import brain_matrices
from whatwhere.datasets.recording import Matrices, Matrix, MatrixCourse


def planted(n_stimuli=30, n_subjects=1, n_repeats=1, areas="IT", seed=0):
    """A data set that responds from 0.06 to 0.10 s, and a model whose second layer is the cause."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(n_stimuli, 6))
    epochs = {}
    stimuli = {}
    for subject in map(str, range(n_subjects)):
        shown = rng.permutation(np.tile(np.arange(n_stimuli), n_repeats))
        epochs[subject] = rng.normal(size=(len(shown), 24, 12))
        epochs[subject][:, :, RESPONSE] += (causes[shown] @ rng.normal(size=(6, 24)))[..., None] / 2
        stimuli[subject] = np.array(ids(n_stimuli))[shown]
    data = epochs_dataset(epochs, stimuli=stimuli, areas=areas)
    layers = [rng.normal(size=causes.shape), causes, rng.normal(size=causes.shape)]
    return data, features(data, "model", layers)


def assert_as_compare(models, data, starts, *, width=None, **options):
    table = ww.timecourse(models, data, width=width, **options).timecourse
    for start in starts:
        rows = table[np.isclose(table["start"], start)]
        window = (start, rows["stop"].iloc[0])
        expected = ww.compare(models, data, window=window, **options).summary
        assert rows[["model", "area"]].to_numpy().tolist() == (
            expected[["model", "area"]].to_numpy().tolist()
        )
        assert rows["score"].notna().all()
        np.testing.assert_allclose(rows["score"], expected["score"], atol=1e-5)
    return rows, expected


@pytest.fixture
def few_draws(monkeypatch):
    monkeypatch.setattr("whatwhere.stats.design.N_RESAMPLES", 40)
    monkeypatch.setattr("whatwhere.stats.design.N_PERMUTATIONS", 20)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "tau-a", "distance": "euclidean"},
        {"metric": "spearman", "distance": "crossnobis"},
    ],
)
def test_a_window_has_the_score_of_compare(options, few_draws):
    data, model = planted(n_subjects=2, n_repeats=3, areas=["V4", "IT"])
    assert_as_compare(model, data, [-0.08, 0.04], width=0.04, seed=3, **options)


@pytest.mark.parametrize(("n_stimuli", "n_subjects"), [(8, 1), (16, 1), (6, 4), (16, 4)])
def test_a_small_design_has_the_score_of_compare(n_stimuli, n_subjects, few_draws):
    data, model = planted(n_stimuli, n_subjects)
    lone_layer = features(data, "lone", [np.random.default_rng(1).normal(size=(n_stimuli, 5))])
    rows, expected = assert_as_compare([model, lone_layer], data, [0, 0.06])
    np.testing.assert_allclose(rows["low"], expected["low"], atol=1e-5)
    assert rows["p_corrected"].notna().all() == (n_stimuli >= 10)


def test_subsets_and_subjects_who_saw_different_stimuli(monkeypatch, few_draws):
    monkeypatch.setattr(brain_matrices, "MAX_STIMULI", 50)
    monkeypatch.setattr(brain_matrices, "SUBSET_STIMULI", 40)
    data, model = planted(70, n_subjects=2)
    second = data.subjects["1"]
    fewer = dataclasses.replace(
        second, stimulus=np.where(second.stimulus < 45, second.stimulus, -1)
    )
    data = dataclasses.replace(data, subjects={"0": data.subjects["0"], "1": fewer})
    rows, _ = assert_as_compare(model, data, [0, 0.06])
    assert rows["p_corrected"].item() < 0.01


@pytest.mark.parametrize("metric", ["tau-b", "tau-a", "spearman"])
def test_intervals_are_close_to_those_of_compare(metric):
    data, model = planted(40)
    kind = np.random.default_rng(0).normal(size=(40, 6))[:, 0] > 0
    labels = ww.RDM(1.0 * (kind[:, None] != kind), ids=ids(40), name="kind")
    rows, expected = assert_as_compare([model, labels], data, [0.06], metric=metric)
    widths = [(table["high"] - table["low"]).to_numpy() for table in (rows, expected)]
    np.testing.assert_allclose(*widths, rtol=0.2)


def test_the_response_is_found_and_nothing_before_it(tmp_path):
    data, model = planted(n_subjects=3)
    result = ww.timecourse(model, data, width=0.02, out=tmp_path / "out")
    table = result.timecourse
    assert list(table)[:7] == ["model", "area", "time", "score", "low", "high", "p_corrected"]
    np.testing.assert_allclose(table["time"], np.arange(-0.07, 0.16, 0.02))
    found = table[table["p_corrected"] <= 0.05]
    assert found["time"].tolist() == [0.07, 0.09]
    assert set(found["layer"]) == {"layer1"}
    assert (found["low"] > 0).all()
    assert result.summary["n_above_chance"].item() == 2
    assert "model scores highest in IT" in result.finding

    reopened = ww.load_result(tmp_path / "out")
    pd.testing.assert_frame_equal(reopened.timecourse, table)
    assert reopened.plot(areas=["IT"]).axes[0].get_title() == "IT"
    page = (tmp_path / "out" / "report.html").read_text()
    assert "no estimate of when an effect starts" in page
    assert "before onset in IT" not in page


def test_a_response_before_onset_is_pointed_out():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(30, 10))
    data = epochs_dataset({"s": causes[..., None] + rng.normal(size=(30, 10, 6))})
    result = ww.timecourse(features(data, "model", [causes]), data)
    assert "before onset in IT" in result.report_module().cautions(result)[0]


def test_false_positives_and_power():
    shares = simulate(timecourse_run, Setting(3, n_stimuli=24, n_draws=100), 30)
    # Uncorrected, twelve windows would give over 30%.
    assert shares["any window, no content"] <= 0.15
    assert shares["any window without the response"] <= 0.15
    assert shares["planted"] >= 0.8


def test_a_movie_is_tested_by_shifts(few_draws):
    data, _ = planted(60)
    data = as_movie(data)
    model = features(data, "model", np.random.default_rng(0).normal(size=(2, 60, 6)))
    rows, _ = assert_as_compare(model, data, [0.06])
    assert rows["p_corrected"].item() == 1 / 31


def test_drift_with_kinds_in_blocks_gives_no_p():
    rng = np.random.default_rng(0)
    data = epochs_dataset(
        {"s": rng.normal(size=(48, 30, 1)).cumsum(0) + rng.normal(size=(48, 30, 6))}
    )
    kinds = np.repeat(rng.normal(size=(4, 10)), 12, axis=0) + 0.3 * rng.normal(size=(48, 10))
    result = ww.timecourse(features(data, "kinds", [kinds]), data)
    assert result.timecourse["score"].min() > 0.1
    assert result.timecourse[["low", "p_corrected"]].isna().all(axis=None)
    assert "order of trials" in result.finding


def test_empty_and_sparse_windows(few_draws):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5, size=(30, 12, 8)).astype(float)
    counts[:, :, :2] = 0
    # Three units with one spike each: every other stimulus is their mean, and has no correlation.
    counts[:, :, 2] = 0
    counts[[0, 1, 2], [0, 1, 2], 2] = 1
    counts[:, :, 3] = rng.poisson(0.05, size=(30, 12))
    counts[:5, :, 4] = np.nan
    data = epochs_dataset({"s": counts})
    model = features(data, "model", rng.normal(size=(2, 30, 5)))
    result = ww.timecourse(model, data)
    assert result.timecourse["score"].isna().tolist() == [True] * 3 + [False] * 5
    assert result.timecourse["p_corrected"].isna().tolist() == [True] * 3 + [False] * 5
    assert any("no score in 3 of 8 windows" in note for note in result.notes)
    assert_as_compare(model, data, [-0.02, 0], independent=True)


@pytest.mark.parametrize("metric", ["tau-b", "spearman"])
def test_matrices_over_time_with_missing_pairs(metric, few_draws):
    data, model = planted()
    rng = np.random.default_rng(1)
    values = rng.normal(size=(6, 30, 30))
    values[rng.random(values.shape) < 0.05] = np.nan
    values += values.transpose(0, 2, 1)
    course = MatrixCourse(values, np.arange(-2, 4) * 0.05, np.arange(30))
    matrices = Matrices({"IT": Matrix(np.arange(30), course.mean(0, 0.2), course)})
    data = dataclasses.replace(data, subjects={"s": matrices})
    rows, _ = assert_as_compare(model, data, [-0.1, 0.15], metric=metric)
    assert rows["time"].item() == 0.175
    assert rows["low"].item() < rows["score"].item() < rows["high"].item()


def test_bins_that_miss_the_onset_get_a_window_each():
    rng = np.random.default_rng(0)
    edges = np.arange(-50, 100, 20)
    coords = {
        "stimulus": ids(12),
        "time_bin_start": ("time_bin", edges[:-1]),
        "time_bin_end": ("time_bin", edges[1:]),
    }
    array = xarray.DataArray(rng.normal(size=(12, 5, 7)), coords, ["stimulus", "unit", "time_bin"])
    data = ww.Dataset.from_xarray(array)
    table = ww.timecourse(features(data, "model", [rng.normal(size=(12, 4))]), data).timecourse
    np.testing.assert_allclose(table["start"], edges[:-1] / 1000)
    assert table["score"].notna().all()


def test_continuous_traces_are_covered_from_before_onset_to_after_the_end(tmp_path):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(20, 15))
    shown = np.concatenate([rng.permutation(20), rng.permutation(20)])
    traces = rng.normal(size=(41, 20, 15))  # trials, samples at 10 Hz, units
    traces[1:, 3] += 2 * causes[shown]
    mouse = tmp_path / "traces" / "mouse"
    mouse.mkdir(parents=True)
    np.save(mouse / "responses.npy", traces.reshape(-1, 15))
    np.savetxt(mouse / "times.csv", np.arange(41 * 20) / 10)
    trials = {"stimulus": [f"s{index}" for index in shown], "onset": 2.0 * np.arange(1, 41)}
    pd.DataFrame(trials).assign(duration=0.8).to_csv(mouse / "trials.csv", index=False)
    pd.DataFrame({"area": ["V1"] * 15}).to_csv(mouse / "units.csv", index=False)
    model = ww.Features({"causes": causes}, ids=[f"s{index}" for index in range(20)])
    table = ww.timecourse(model, mouse.parent, permutations=200).timecourse
    np.testing.assert_allclose(table["start"], np.arange(-2, 10) / 10)
    assert table.loc[table["p_corrected"] <= 0.01, "start"].tolist() == [0.3]
    with pytest.raises(ww.InputError, match="not milliseconds"):
        ww.timecourse(model, mouse.parent, span=(-100, 500))


def test_a_group_of_seeds_has_one_curve(few_draws):
    data, _ = planted()
    layers = np.random.default_rng(1).normal(size=(3, 2, 30, 6))
    seeds = [features(data, f"seed{i}", of_seed) for i, of_seed in enumerate(layers)]
    rows, _ = assert_as_compare({"group": seeds}, data, [0.06])
    assert rows["model"].tolist() == ["group"]


def test_windows_may_overlap_and_memory_changes_nothing(monkeypatch):
    data, model = planted()
    options = {"width": 0.04, "step": 0.02, "span": (0, 0.1), "permutations": 100}
    table = ww.timecourse(model, data, **options).timecourse
    assert table["start"].tolist() == [0, 0.02, 0.04, 0.06]
    monkeypatch.setattr("whatwhere._storage.memory.Budget.how_many", lambda *_: 3)
    pd.testing.assert_frame_equal(
        ww.timecourse(model, data, **options).timecourse, table, atol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 20}, "seconds, not milliseconds"),
        ({"width": 0.005}, "one every 0.02 s"),
        ({"width": -1}, "positive number of seconds"),
        ({"step": 1e-7}, "longer step"),
        ({"span": (-100, 500)}, "beyond the epochs"),
        ({"span": (0.1, 0)}, "a start and a later stop"),
        ({"permutations": 5}, "19 or more"),
        ({"metric": "r2"}, "Unknown metric"),
        ({"distance": "crossnobis"}, "is repeated"),
    ],
)
def test_refusals(options, message):
    data, model = planted()
    with pytest.raises(ww.InputError, match=message):
        ww.timecourse(model, data, **options)


def test_responses_without_time_are_refused():
    data = ww.Dataset.from_arrays(np.zeros((12, 2, 2, 3), np.uint8), np.eye(12))
    with pytest.raises(ww.InputError, match="one response a trial"):
        ww.timecourse("pixels", data)
