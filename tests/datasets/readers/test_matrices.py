"""Ready matrices as people ship them, against SciPy and rsatoolbox."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat, savemat
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kendalltau

import whatwhere as ww
from tests._io.matlab_files import save_v73
from tests.helpers import raw, write_folder
from whatwhere._io import large_arrays, raw_arrays
from whatwhere.datasets.readers.folder import stack_reader
from whatwhere.datasets.readers.folder.matrix_files import read_matrices

N = 18
ORDER = np.random.default_rng(0).permutation(N)
IDS = [f"img{number}" for number in ORDER]
SUBJECTS = ["ann", "bob", "cem"]
TIMES = np.array([-0.1, 0.0, 0.1, 0.2, 0.3, 0.4])
# (subject, session, time, pair). Both 3 and 6 are also numbers of pairs.
PAIRS = np.apply_along_axis(
    lambda points: pdist(points.reshape(N, 2)),
    -1,
    np.random.default_rng(1).normal(size=(3, 2, 6, 2 * N)),
)
OVER_TIME = np.apply_along_axis(squareform, -1, PAIRS)
SQUARE = OVER_TIME[:, 0, 0]


def write_column(path, name, values):
    pd.DataFrame({name: values}).to_csv(path, index=False)


@pytest.fixture
def root(tmp_path):
    write_column(tmp_path / "stimuli.csv", "stimulus", IDS)
    return tmp_path


def assert_holds(dataset, expected, area="IT", subjects=SUBJECTS):
    """`expected` is (n_subjects, N, N) distances in the order of IDS."""
    assert list(dataset.subjects) == subjects
    for subject, square in zip(dataset.subjects.values(), expected, strict=True):
        matrix = subject.areas[area]
        rows = [IDS.index(dataset.stimuli[index].name) for index in matrix.stimuli]
        wanted = squareform(square[np.ix_(rows, rows)], checks=False)
        np.testing.assert_allclose(-squareform(matrix.similarity, checks=False), wanted)


def struct_array(matrices, names):
    records = np.empty(len(names), [("RDM", object), ("name", object), ("color", object)])
    for number, (matrix, name) in enumerate(zip(matrices, names, strict=True)):
        records[number] = (matrix, name, np.ones(3))
    return records


def save_rdms(path, pairs, **rdm_descriptors):
    from rsatoolbox.rdm import RDMs

    rdms = RDMs(pairs, rdm_descriptors=rdm_descriptors, pattern_descriptors={"conds": IDS})
    rdms.reorder(np.arange(N)[::-1])
    rdms.save(str(path), file_type="hdf5")


STACKS = {
    "first.npy": lambda path: np.save(path, SQUARE),
    "condensed.npy": lambda path: np.save(path, PAIRS[:, 0, 0]),
    "condensed columns.mat": lambda path: savemat(path, {"d": PAIRS[:, 0, 0].T}),
    "last.mat": lambda path: savemat(path, {"d": SQUARE.T}, do_compression=True),
    "lower.mat": lambda path: savemat(path, {"s": {"d": np.tril(SQUARE), "rate": 3}}),
    "upper.npz": lambda path: np.savez(path, d=np.where(np.tri(N), np.nan, SQUARE)),
    "v73.mat": lambda path: save_v73(path, {"d": SQUARE, "ids": IDS}),
    "cells.mat": lambda path: save_v73(path, {"d": list(SQUARE)}),
    "structs.mat": lambda path: savemat(path, {"d": struct_array(PAIRS[:, 0, 0], SUBJECTS)}),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_of_subjects(root, name):
    STACKS[name](root / f"IT.rdm.{name.split('.')[1]}")
    with pytest.raises(ww.InputError, match=r"what the 3 are.*--stack subject"):
        ww.load_dataset(root)
    named = SUBJECTS if name == "structs.mat" else ["sub-01", "sub-02", "sub-03"]
    assert_holds(ww.load_dataset(root, stack="subjects"), SQUARE, subjects=named)
    write_column(root / "subjects.csv", "subject", SUBJECTS)
    assert_holds(ww.load_dataset(root), SQUARE)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    ("ending", "save"),
    [
        ("npy", np.save),
        ("mat", lambda path, x: savemat(path, {"d": x}, do_compression=True)),
        ("mat", lambda path, x: save_v73(path, {"d": x}, compression="gzip")),
    ],
)
def test_time_is_kept_and_sessions_are_averaged(root, monkeypatch, ending, save, large):
    if large:
        monkeypatch.setattr(large_arrays, "_LARGE_BYTES", 100)
        monkeypatch.setattr(raw_arrays, "PIECE_BYTES", 3000)
        monkeypatch.setattr(stack_reader, "PIECE_BYTES", 11000)
    stack = np.tril(OVER_TIME)
    stack[0, 1] = np.nan
    save(root / f"IT.rdm.{ending}", stack)
    write_column(root / "subjects.csv", "subject", SUBJECTS)
    write_column(root / "times.csv", "time", TIMES)
    with pytest.raises(ww.InputError, match="what the 2 are"):
        ww.load_dataset(root)
    expected = OVER_TIME.mean(axis=1)
    expected[0] = OVER_TIME[0, 0]

    dataset = ww.load_dataset(root, stack="subject,session,time")
    assert_holds(dataset, expected[:, 1:].mean(axis=1))
    assert "from 0 to 0.5 s" in dataset.notes[0]
    windowed = ww.load_dataset(root, stack="session", window=(0.1, 0.3))
    assert_holds(windowed, expected[:, 2:4].mean(axis=1))
    assert windowed.notes == ["Responses are averaged from 0.1 to 0.3 s after each onset."]
    with pytest.raises(ww.InputError, match=r"times run from -0\.1 to 0\.4"):
        dataset.window(0.6, 0.7)


def test_axes_of_one_length_are_asked_about(root):
    stack = OVER_TIME[:, 0, :3]
    savemat(root / "IT.rdm.mat", {"d": stack, "subjects": SUBJECTS, "times": [0, 100, 200]})
    with pytest.raises(ww.InputError, match="what the 3 and the 3 are"):
        ww.load_dataset(root)
    with pytest.raises(ww.InputError, match="not milliseconds"):
        ww.load_dataset(root, stack="time,subject")
    write_column(root / "times.csv", "time", [0, 0.1, 0.2])
    assert_holds(ww.load_dataset(root, stack="time,subject", window=(0.1, 0.2)), stack[1])
    write_column(root / "times.csv", "time", [0, 0.2, 0.4])
    with pytest.raises(ww.InputError, match=r"but times\.csv has"):
        ww.load_dataset(root, stack="time,subject")


@pytest.mark.parametrize("version", [5, 7.3])
def test_the_matlab_toolbox_names_area_subject_and_session(root, version):
    places = [
        (subject, session, area) for session in (0, 1) for subject in range(3) for area in (0, 1)
    ]
    names = [f"{['V1', 'IT'][a]} | {SUBJECTS[s]} | Session: {k + 1}" for s, k, a in places]
    matrices = [OVER_TIME[place] for place in places]
    if version == 5:
        savemat(root / "RDMs.mat", {"RDMs": struct_array(matrices, names).reshape(2, 3, 2).T})
    else:
        records = [{"RDM": x, "name": name} for x, name in zip(matrices, names, strict=True)]
        save_v73(root / "RDMs.mat", {"RDMs": records})
    dataset = ww.load_dataset(root / "RDMs.mat")
    assert_holds(dataset, OVER_TIME[:, :, 0].mean(axis=1), "V1")
    assert_holds(dataset, OVER_TIME[:, :, 1].mean(axis=1), "IT")


def test_a_variable_for_each_area(root):
    save_v73(root / "target_fmri.mat", {"EVC_RDMs": OVER_TIME[:, 1, 1], "IT_RDMs": SQUARE})
    write_column(root / "subjects.csv", "subject", SUBJECTS)
    dataset = ww.load_dataset(root / "target_fmri.mat")
    assert_holds(dataset, OVER_TIME[:, 1, 1], "EVC")
    assert_holds(dataset, SQUARE)
    assert ww.load_dataset(root / "target_fmri.mat", variable="IT_RDMs").areas == ["IT"]


def test_rsatoolbox_descriptors(tmp_path):
    shuffled = np.random.default_rng(0).permutation(18)
    save_rdms(
        tmp_path / "IT.rdm.h5",
        PAIRS[:, 0].reshape(18, -1)[shuffled],
        subj=np.repeat(SUBJECTS, 6)[shuffled],
        time=np.tile(TIMES, 3)[shuffled],
    )
    dataset = ww.load_dataset(tmp_path, window=(0.2, 0.3))
    subjects = [SUBJECTS.index(name) for name in dataset.subjects]
    assert_holds(dataset, OVER_TIME[subjects, 0, 3], subjects=list(dataset.subjects))

    # Two matrices of one subject may be two conditions, which must not be averaged unasked.
    save_rdms(tmp_path / "two.h5", PAIRS[:, :, 0].reshape(6, -1), subj=np.repeat(SUBJECTS, 2))
    with pytest.raises(ww.InputError, match="what the 6 are"):
        ww.load_dataset(tmp_path / "two.h5")
    dataset = ww.load_dataset(tmp_path / "two.h5", stack="session")
    assert_holds(dataset, OVER_TIME[:, :, 0].mean(axis=1), "two")


def test_an_rsatoolbox_dataset_holds_responses(tmp_path):
    from rsatoolbox.data import Dataset

    values = np.random.default_rng(0).normal(size=(N, 4))
    Dataset(values, obs_descriptors={"conds": IDS}).save(str(tmp_path / "d.h5"), file_type="hdf5")
    with pytest.raises(ww.InputError, match=r"rsatoolbox Dataset.*responses\.h5"):
        ww.load_dataset(tmp_path / "d.h5")
    (tmp_path / "d.h5").rename(tmp_path / "responses.h5")
    write_column(tmp_path / "trials.csv", "stimulus", IDS[::-1])
    write_column(tmp_path / "units.csv", "area", ["V1"] * 4)
    (recording,) = ww.load_dataset(tmp_path).subjects.values()
    np.testing.assert_array_equal(recording.responses, values[::-1])


def test_a_stack_scores_as_the_responses_do(tmp_path):
    write_folder(tmp_path / "ours", N, SUBJECTS)
    stack = []
    for subject in SUBJECTS:
        means = np.load(tmp_path / "ours" / subject / "responses.npy").reshape(2, N, -1).mean(0)
        stack.append(pdist((means - means.mean(axis=0))[ORDER, :15], "correlation"))
    save_rdms(tmp_path / "V4.rdm.h5", np.array(stack), subject=SUBJECTS)
    stacked = ww.compare(raw(), tmp_path / "V4.rdm.h5", stimuli=tmp_path / "ours/stimuli")
    ours = ww.compare(raw(), tmp_path / "ours", areas="V4")
    assert ours.summary["score"].min() > 0.1
    np.testing.assert_allclose(stacked.summary["score"], ours.summary["score"], atol=1e-6)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (SQUARE, {"stack": "time"}, "does not say which"),
        (SQUARE, {"stack": "subject,time"}, "name each axis"),
        (SQUARE, {"stack": "people"}, "choose from subject, time"),
        (SQUARE[:, 1:, 1:], {"stack": "subject"}, "has 18 rows but"),
        (SQUARE[[0, 1, 0]], {"stack": "subject"}, "exactly the same matrix"),
        (SQUARE + np.tri(N), {"stack": "subject"}, "not symmetric"),
        (SQUARE[0], {"window": (0, 0.1)}, "needs a time course"),
        (np.ones((4, 5, 7)), {}, r"shape \(4, 5, 7\)"),
    ],
)
def test_what_cannot_be_meant_is_refused(root, array, options, message):
    np.save(root / "IT.rdm.npy", array)
    with pytest.raises(ww.InputError, match=message):
        ww.load_dataset(root, **options)


@pytest.mark.parametrize("seed", range(3))
def test_pairs_in_the_order_of_the_other_triangle_are_refused(tmp_path, seed):
    pairs = pdist(np.random.default_rng(seed).normal(size=(40, 4)))
    np.save(tmp_path / "m.npy", pairs)
    np.testing.assert_array_equal(read_matrices(tmp_path / "m.npy")[""].values[0, 1:], pairs[:39])
    np.save(tmp_path / "m.npy", squareform(pairs)[np.tril_indices(40, -1)])
    with pytest.raises(ww.InputError, match="not in the order of pdist"):
        read_matrices(tmp_path / "m.npy")


def test_stacks_side_by_side(root):
    np.save(root / "IT.rdm.npy", SQUARE)
    np.save(root / "animacy.rdm.npy", OVER_TIME[0, 1, 1])
    dataset = ww.load_dataset(root, stack="subject")
    assert dataset.areas == ["IT"]
    assert "animacy.rdm.npy" in dataset.notes[0]
    np.save(root / "V1.rdm.npy", OVER_TIME[:2, 1, 2])
    with pytest.raises(ww.InputError, match="cannot be paired"):
        ww.load_dataset(root, stack="subject")


def test_the_toolbox_files_of_92_objects(data, tmp_path):
    images = data / "human-92/stimuli"
    behaviour = data / "formats/matlab/92_behavRDMs.mat"
    with pytest.raises(ww.InputError, match=r"16 square matrices.*92 stimuli without ids"):
        ww.load_dataset(behaviour, stimuli=images)
    write_column(tmp_path / "stimuli.csv", "stimulus", sorted(p.stem for p in images.iterdir()))
    dataset = ww.load_dataset(shutil.copy(behaviour, tmp_path), stimuli=images)
    records = loadmat(behaviour)["rdms_behav_92"].ravel()
    assert list(dataset.subjects) == [f"subject{number}" for number in range(1, 17)]
    for subject, record in zip(dataset.subjects.values(), records, strict=True):
        np.testing.assert_allclose(-subject.areas["simJudge"].similarity, record["RDM"])

    path = tmp_path / "92_modelRDMs.mat"
    shutil.copy(data / "formats/matlab" / path.name, path)
    models = {record["name"][0]: record["RDM"] for record in loadmat(path)["Models"].ravel()}
    for name, matrix in read_matrices(path).items():
        np.testing.assert_allclose(matrix.values, models[name], atol=1e-6)
    with pytest.raises(ww.InputError, match="named animacy, FaceBodyManmadeNatobj, monkeyIT"):
        ww.load_dataset(path, stimuli=images)
    monkey = ww.load_dataset(path, stimuli=images, variable="monkeyIT")
    as_model = shutil.copy(path, tmp_path / "models.rdm.mat")
    score = ww.compare(f"{as_model}:animacy", monkey).summary["score"].item()
    pairs = [squareform(models[name], checks=False) for name in ("animacy", "monkeyIT")]
    # The score is a mean over halves of the stimuli.
    assert score == pytest.approx(kendalltau(*pairs).statistic, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("Data_RDK.mat", r"SpikeTime_RDK\(:\)\.st\{:\} \(3,\d+ arrays"),
        ("Data_Texture.mat", r"SpikeTime_Texture\(:\)\.st\{:\}"),
        ("model_ipsscaling.mat", r"X \(69, 24\), cmap0 \(2, 3\), data \(69, 2\)"),
    ],
)
def test_other_real_files_are_told_what_they_hold(data, name, held):
    with pytest.raises(ww.InputError, match=held):
        ww.load_dataset(data / "formats/matlab" / name)


def test_a_named_variable_of_a_real_workspace(data, tmp_path):
    import h5py

    path = shutil.copy(data / "formats/matlab/model_ipsscaling.mat", tmp_path / "responses.mat")
    write_column(tmp_path / "trials.csv", "stimulus", [f"s{number}" for number in range(69)])
    write_column(tmp_path / "units.csv", "area", ["FFA", "VWFA"])
    (recording,) = ww.load_dataset(tmp_path, variable="data").subjects.values()
    with h5py.File(path) as file:
        np.testing.assert_array_equal(recording.responses, file["data"][()].T)
