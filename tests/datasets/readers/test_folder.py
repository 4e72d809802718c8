import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import whatwhere as ww
from tests.helpers import images, numbered_frames, raw, responses_to, write_folder, write_video
from whatwhere._io import large_arrays
from whatwhere.datasets import arrange


@pytest.fixture
def root(tmp_path):
    write_folder(tmp_path / "mes données")
    return tmp_path / "mes données"


def test_shuffling_rows_with_their_ids_changes_nothing(root):
    before = ww.compare(raw(), root)
    order = np.random.default_rng(0).permutation(48)
    np.save(root / "m1/responses.npy", np.load(root / "m1/responses.npy")[order].T)
    trials = pd.read_csv(root / "m1/trials.csv").iloc[order]
    (trials["stimulus"].str.upper() + ".png").to_csv(root / "m1/trials.csv", sep=";")
    (root / "stimuli/.DS_Store").write_text("")
    (root / "stimuli/._img1.png").write_text("")
    pd.testing.assert_frame_equal(ww.compare(raw(), root).summary, before.summary)
    assert before.summary["ceiling"].notna().all()


def test_ready_matrices_in_any_order_and_sign_equal_responses(root):
    expected = ww.compare(raw(), root, areas=["V4"]).summary["score"].item()
    means = np.load(root / "m1/responses.npy").reshape(2, 24, 30).mean(0)[:, :15]
    ids = [f"img{i}" for i in range(24)]
    matrix = pd.DataFrame(np.corrcoef(means - means.mean(0)), ids, ids)
    (root / "m2").mkdir()
    matrix.sample(frac=1, random_state=0).to_csv(root / "m2/V4.rsm.csv")
    (1 - matrix).to_csv(root / "m2/mt.RDM.csv")
    summary = ww.compare(raw(), root, subjects=["m2"]).summary
    assert summary["area"].tolist() == ["V4", "MT"]
    np.testing.assert_allclose(summary["score"], expected)
    (root / "m2/V4.rsm.csv").rename(root / "m2/V4.rdm.csv")
    with pytest.raises(ww.InputError, match="least like itself"):
        ww.load_dataset(root)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda r: (r / "stimuli/img3.png").unlink(),
            r"trials\.csv names stimuli that have no file in .*: img3\.",
        ),
        (lambda r: (r / "stimuli/img3.jpg").touch(), r"could be any of img3\.jpg, img3\.png"),
        (lambda r: (r / "stimuli/img3.png").write_text("no"), r"img3\.png cannot be read"),
        (lambda r: (r / "m1/units.csv").unlink(), r"units\.csv is missing"),
        (
            lambda r: np.save(r / "m1/responses.npy", np.ones((50, 30))),
            r"trials\.csv has 48 rows but responses\.npy has 50 trials",
        ),
        (
            lambda r: np.save(r / "m1/responses.npy", np.ones((48, 9))),
            r"units\.csv has 30 rows but responses\.npy has 9 units",
        ),
        (lambda r: np.save(r / "m1/responses.npy", np.ones((48, 30))), "nothing to score"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(root, spoil, message):
    spoil(root)
    with pytest.raises(ww.InputError, match=message):
        ww.compare(raw(), root)


def test_an_unknown_area_lists_the_known_ones(root):
    with pytest.raises(ww.InputError, match="Unknown area 'V9'; choose from V4, MT"):
        ww.compare(raw(), root, areas=["V9"])


def test_traces_are_binned_at_their_onsets_and_lag(root):
    trials = np.load(root / "m1/responses.npy")
    traces = np.vstack([np.zeros((12, 30)), np.repeat(trials, 5, axis=0), np.zeros((9, 30))])
    np.save(root / "m1/responses.npy", traces)
    pd.DataFrame({"time": 100 + np.arange(len(traces)) / 10}).to_csv(
        root / "m1/times.csv", index=False
    )
    table = pd.read_csv(root / "m1/trials.csv").assign(onset=101 + np.arange(48) / 2)
    table.to_csv(root / "m1/trials.csv", index=False)
    np.testing.assert_allclose(
        arrange.with_lag(ww.load_dataset(root), 0.2).subjects["m1"].responses, trials
    )
    table.assign(onset=table["onset"] * 1000).to_csv(root / "m1/trials.csv", index=False)
    with pytest.raises(ww.InputError, match="outside the recording"):
        ww.load_dataset(root)


@pytest.mark.parametrize("lag", [0.1, "3frames"])
def test_a_lag_pairs_responses_with_earlier_frames(root, lag):
    write_video(root / "stimuli/film.mkv", numbered_frames(240))
    starts = np.arange(48) * 5
    pd.DataFrame({"stimulus": "film", "start_frame": starts, "stop_frame": starts + 5}).to_csv(
        root / "m1/trials.csv"
    )
    dataset = arrange.with_lag(ww.load_dataset(root), lag)
    stimulus = dataset.subjects["m1"].stimulus
    assert stimulus[0] == -1
    assert [dataset.stimuli[i].start for i in stimulus[1:]] == list(starts[1:] - 3)


def test_pooling_equals_joining_the_units():
    stimuli = images(20)
    responses = responses_to(stimuli)
    apart = ww.Dataset.from_arrays(
        stimuli,
        {"a": responses[..., :10], "b": responses[:, ::-1, 10:].reshape(80, -1)},
        trials={"b": np.tile(np.arange(20)[::-1], 4)},
    )
    together = arrange.pooled(apart).subjects["pooled"]
    by_stimulus = np.argsort(together.stimulus, kind="stable")
    np.testing.assert_array_equal(
        together.responses[by_stimulus], responses.swapaxes(0, 1).reshape(80, 30)
    )


def test_pooling_keeps_an_order_that_subjects_share():
    shown = np.repeat([2, 0, 3, 1], 3)
    responses = dict.fromkeys("ab", np.eye(12))
    apart = ww.Dataset.from_arrays(images(4), responses, trials=shown)
    np.testing.assert_array_equal(arrange.pooled(apart).subjects["pooled"].stimulus, shown)


def test_a_folder_as_a_person_saves_it_scores_as_the_clean_one(tmp_path):
    clean = tmp_path / "clean"
    untidy = tmp_path / "Données de Zoë"
    for root in (clean, untidy):
        stimuli = write_folder(root, subjects=["souris 1"])
    for index, image in enumerate(stimuli):
        (untidy / f"stimuli/img{index}.png").unlink()
        wide = image.repeat(1 + index % 2 * 7, axis=0)
        Image.fromarray(wide).save(untidy / f"stimuli/{index:03}.PNG")
        Image.fromarray(wide).save(clean / f"stimuli/img{index}.png")
    subject = untidy / "souris 1"
    for folder in (untidy, untidy / "stimuli", subject):
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    rows = "".join(f"{trial};{trial % 24:03}.png ;0,5\r\n" for trial in range(48))
    (subject / "trials.csv").write_text(
        f"Séance 3\r\n\r\nTrial; Stimulus ;Pupil\r\n{rows};;\r\n", "utf-8-sig"
    )
    savemat(subject / "Responses.mat", {"dff": np.load(subject / "responses.npy").T, "rate": 30.0})
    (subject / "responses.npy").unlink()
    pd.testing.assert_frame_equal(
        *(ww.compare("pixels", root, out=root / "résultats 1").summary for root in (clean, untidy))
    )


@pytest.mark.parametrize(
    "save",
    [np.asarray, np.transpose, np.asfortranarray, lambda x: x.T.copy(), lambda x: x.astype(">f8")],
)
def test_a_large_array_is_read_in_pieces(tmp_path, monkeypatch, save):
    write_folder(tmp_path)
    values = np.load(tmp_path / "m1/responses.npy")
    np.save(tmp_path / "m1/responses.npy", save(values))
    monkeypatch.setattr(large_arrays, "_LARGE_BYTES", 100)
    responses = ww.load_dataset(tmp_path).subjects["m1"].responses
    units = np.array([29, 3, 4, 11])
    assert not isinstance(responses, np.ndarray)
    for some in (units, np.arange(3, 9), np.array([5, 4, 3])):
        np.testing.assert_array_equal(responses[:, some], values[:, some])
