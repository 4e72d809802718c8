"""Every response ends up with its stimulus and its area, however it was labelled and ordered.

The response of unit u to stimulus s is 100 s + u + 0.5, so that any mix-up shows.
"""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat
from scipy.spatial.distance import pdist, squareform

import whatwhere as ww
from tests.helpers import command
from whatwhere._io import large_arrays
from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import Budget
from whatwhere.datasets.stimuli.ids import StimulusFiles
from whatwhere.features.given import GivenFeatures

N = 12
IDS = [f"img{s}" for s in range(N)]
CELLS = [f"cell{u}" for u in range(6)]
AREAS = ["V1", "V1", "V1", "MT", "MT", "MT"]
CODES = 100 * np.arange(N)[:, None] + np.arange(6) + 0.5
TABLE = pd.DataFrame(CODES, IDS, CELLS)
PIXELS = np.zeros((N, 2, 2, 3), np.uint8)
SHUFFLED = np.random.default_rng(0).permutation(N)
MIXED = [4, 0, 5, 2, 1, 3]


def write_images(folder, names):
    paths = [folder / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[0]).save(path)
    return paths


def write_subject(root, trials=None, units=None):
    write_images(root / "stimuli", [f"{name}.png" for name in IDS])
    subject = root / "m1"
    subject.mkdir()
    pd.DataFrame(trials or {"stimulus": IDS}).to_csv(subject / "trials.csv", index=False)
    pd.DataFrame(units or {"unit": CELLS, "area": AREAS}).to_csv(subject / "units.csv", index=False)
    return subject


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("stimuli"), [f"{name}.png" for name in IDS])


def assert_joined(dataset, n_repeats=1):
    (recording,) = dataset.subjects.values()
    shown = [int(dataset.stimuli[i].name.removeprefix("img")) for i in recording.stimulus]
    assert sorted(shown) == sorted(list(range(N)) * n_repeats)
    assert set(recording.areas) == {"V1", "MT"}
    for area, units in recording.areas.items():
        expected = CODES[shown][:, np.array(AREAS) == area]
        np.testing.assert_array_equal(np.sort(recording.responses[:, units], axis=1), expected)


def as_xarray(table):
    coordinates = {"stimulus": list(table.index), "unit": list(table.columns)}
    return xr.DataArray(table.to_numpy(), coordinates, ("stimulus", "unit"))


FORMS = {
    "table": lambda table: table,
    "transposed": lambda table: table.T,
    "file names": lambda table: table.rename(index=lambda name: f"{name.upper()}.png"),
    "column of ids": lambda table: table.rename_axis("Stimulus").reset_index().assign(repeat=1),
    "nullable": lambda table: table.astype("Float64"),
    "xarray": as_xarray,
    "xarray transposed": lambda table: as_xarray(table).T,
    "xarray of a table": xr.DataArray,
    "xarray with repeats": lambda table: as_xarray(table).expand_dims("repeat", axis=2),
    "two levels": lambda table: pd.concat({0: table}),
    "list of repeats": lambda table: [table],
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=5)
@given(rows=st.permutations(IDS), columns=st.permutations(CELLS), units=st.permutations(CELLS))
def test_labelled_arrays_in_any_order(paths, form, rows, columns, units):
    areas = pd.Series(AREAS, CELLS)[units]
    assert_joined(ww.Dataset.from_arrays(paths, FORMS[form](TABLE.loc[rows, columns]), areas=areas))


def test_other_ways_to_name_stimuli_and_areas(paths):
    table = TABLE.iloc[SHUFFLED]
    by_id = dict(zip(IDS, PIXELS, strict=True))
    assert_joined(ww.Dataset.from_arrays(by_id, table, areas=dict(zip(CELLS, AREAS, strict=True))))
    assert_joined(
        ww.Dataset.from_arrays(paths, as_xarray(table).assign_coords(area=("unit", AREAS)))
    )
    assert_joined(ww.Dataset.from_arrays(PIXELS, pd.DataFrame(CODES).iloc[SHUFFLED], areas=AREAS))
    assert_joined(ww.Dataset.from_arrays(paths, pd.DataFrame(CODES), areas=pd.Series(AREAS)))
    assert_joined(
        ww.Dataset.from_arrays(paths, CODES.T, areas=AREAS, orientation="units-by-trials")
    )
    twice = np.vstack([CODES, CODES])
    assert_joined(ww.Dataset.from_arrays(paths * 2, twice, areas=AREAS), n_repeats=2)


def test_trials_as_ids_and_by_their_index(paths):
    for trials in (np.array(IDS)[SHUFFLED], [paths[s] for s in SHUFFLED], SHUFFLED):
        assert_joined(ww.Dataset.from_arrays(paths, CODES[SHUFFLED], trials=trials, areas=AREAS))
    numbers = 1000 + np.arange(N)
    trials = pd.Series(IDS, numbers).iloc[SHUFFLED]
    responses = pd.DataFrame(CODES, numbers)
    assert_joined(ww.Dataset.from_arrays(paths, responses, trials=trials, areas=AREAS))
    # The rows' numbers happen to be ids of stimuli too.
    with pytest.raises(ww.InputError, match="numbered out of order"):
        ww.Dataset.from_arrays(PIXELS, pd.DataFrame(CODES)[::-1], trials=SHUFFLED)


@pytest.mark.parametrize(
    ("responses", "options", "message"),
    [
        (TABLE.rename(index={"img3": "other"}), {}, "labelled other"),
        (TABLE.rename(index={"img3": "img3.jpg"}), {}, r"labelled img3\.jpg"),
        (pd.DataFrame(CODES).iloc[SHUFFLED], {}, "no stimulus has such an id"),
        (TABLE, {"areas": pd.Series(AREAS, list("abcdef"))}, "lacks cell0"),
        (TABLE, {"areas": pd.Series(list("bacedf")).sort_values()}, "areas"),
        (CODES, {"areas": pd.Series(AREAS).sort_values()}, "numbered out of order"),
        (CODES, {"trials": pd.Series(IDS).sort_values()}, "numbered out of order"),
        (CODES, {"trials": ["nothing"] * N}, "got nothing"),
        (as_xarray(TABLE).expand_dims(time=2), {}, "dimensions time"),
        (TABLE.assign(note="fine"), {}, "array of numbers"),
    ],
)
def test_labels_that_cannot_be_joined_are_refused(paths, responses, options, message):
    with pytest.raises(ww.InputError, match=message):
        ww.Dataset.from_arrays(paths, responses, **options)


def test_numbers_that_could_be_ids_or_positions(tmp_path):
    files = sorted(write_images(tmp_path, [f"{s}.png" for s in range(N)]))
    with pytest.raises(ww.InputError, match="ids or their positions"):
        ww.Dataset.from_arrays(files, CODES, trials=range(N))
    assert_joined(
        ww.Dataset.from_arrays(files, CODES, trials=np.arange(N).astype(str), areas=AREAS)
    )
    stimuli = ww.Dataset.from_arrays(files, CODES).stimuli
    with pytest.raises(ww.InputError, match="name its rows"):
        GivenFeatures(ww.Features({"a": CODES}), stimuli, Budget(None), cache=Cache())


def test_masks_mean_missing():
    masked = np.ma.masked_greater(CODES.astype(int), 1000)
    for responses in (masked, [masked], pd.DataFrame(masked).astype("Int64")):
        read = ww.Dataset.from_arrays(PIXELS, responses).subjects["subject"].responses
        np.testing.assert_array_equal(read, masked.astype(float).filled(np.nan))


def test_given_features_are_joined_layer_by_layer(paths):
    stimuli = ww.Dataset.from_arrays(paths, CODES).stimuli
    layers = {
        form: FORMS[form](TABLE.iloc[SHUFFLED]) for form in ("file names", "xarray transposed")
    }
    layers["more rows"] = pd.concat([TABLE.add_prefix("other ", axis=0) * np.nan, TABLE])
    loose = ww.Features({"a": CODES[SHUFFLED]}, ids=[f"C:\\lab\\IMG{s}.PNG" for s in SHUFFLED])
    for features in (ww.Features(layers), loose):
        for _, layer in GivenFeatures(features, stimuli, Budget(None), cache=Cache()).stored(
            stimuli, ""
        ):
            np.testing.assert_array_equal(layer.load(), CODES)
    for features, message in [
        (ww.Features({"a": np.ma.masked_equal(CODES, 300.5)}, ids=IDS), "missing .* for img3"),
        (ww.Features({"a": TABLE.iloc[SHUFFLED]}, ids=IDS), "name different stimuli"),
        (ww.Features({"a": pd.concat([TABLE, TABLE[:1]])}), "two rows for one stimulus"),
        (ww.Features({"a": TABLE[1:]}), "no features for img0"),
    ]:
        with pytest.raises(ww.InputError, match=message):
            GivenFeatures(features, stimuli, Budget(None), cache=Cache())


@pytest.mark.parametrize(
    ("files", "ids", "names"),
    [
        ("a/1.png b/1.png", "stimuli/b/1.png a/1", "b/1 a/1"),
        ("a/1.png b/1.png", r"D:\exp\B\01.PNG D:\exp\a\1.png", "b/1 a/1"),
        ("1.png a/1.png", "1 a/1", "1 a/1"),
        ("x.png a/y.png", "x y", "x a/y"),
        ("x.png y.png", "faces/x.png houses/y.png", "x y"),
        ("x.png x.jpg", "x.jpg x.png", "x.jpg x.png"),
        ("x.jpg.png v1.2.png", "x.jpg v1.2", "x.jpg v1.2"),
        ("007.png 08.png", "7.0 8", "007 08"),
    ],
)
def test_ids_find_their_files(tmp_path, files, ids, names):
    write_images(tmp_path / "stimuli", files.split())
    found = StimulusFiles(tmp_path / "stimuli").match(ids.split(), "trials.csv")
    assert [stimulus.name for stimulus in found] == names.split()


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        ("a/1.png a/2.png b/1.png", "a/1.png b/1.png b/2.png"),
        ("2.png b/1.png", "b/1.png b/2.png"),
        ("1.png", "a/1.png b/1.png"),
        ("1.png 2.jpg", "1.png 2.png"),
        ("1.png small/1.png small/2.png", "1 2"),
        ("1.png 01.png 2.png", "1 01 02"),
        ("a/1.png b/1.png", "1"),
    ],
)
def test_the_last_id_takes_no_namesake(tmp_path, files, ids):
    write_images(tmp_path / "stimuli", files.split())
    with pytest.raises(ww.InputError, match=rf"[ ']{ids.split()[-1]}[.']"):
        StimulusFiles(tmp_path / "stimuli").match(ids.split(), "trials.csv")


def test_paths_with_one_stem_stay_distinct(tmp_path):
    files = write_images(tmp_path, ["a/1.png", "b/1.png"])
    dataset = ww.Dataset.from_arrays(files, pd.DataFrame([[2.0], [1.0]], ["b/1.png", "a/1.png"]))
    assert [dataset.stimuli[i].name for i in dataset.subjects["subject"].stimulus] == ["b/1", "a/1"]


def cells(texts):
    return np.array(list(texts), object)


@pytest.mark.parametrize(
    "save",
    [
        lambda f, t: t.to_csv(f / "responses.csv"),
        lambda f, t: t.T.to_csv(f / "responses.csv"),
        lambda f, t: t.reset_index(names="stimulus").assign(repeat=1).to_csv(f / "responses.csv"),
        lambda f, t: pd.concat({"Hz": t}, axis=1).swaplevel(axis=1).to_csv(f / "responses.csv"),
        lambda f, t: t.to_csv(f / "responses.csv", index_label=False),
        lambda f, t: t.add_suffix(".png", axis=0).to_csv(f / "responses.tsv", sep="\t"),
        lambda f, t: np.savez(f / "responses", r=t, stimulus=list(t.index), unit=list(t)),
        lambda f, t: savemat(
            f / "responses.mat", {"d": {"r": t.T.to_numpy(), "x": cells(t.index), "y": cells(t)}}
        ),
    ],
)
@pytest.mark.parametrize("square", [False, True])
def test_labelled_files_in_any_order(tmp_path, save, square):
    n_more = 6 * square
    names = CELLS + [f"more{u}" for u in range(n_more)]
    subject = write_subject(tmp_path, units={"unit": names, "area": AREAS + [None] * n_more})
    table = TABLE.iloc[SHUFFLED, MIXED].assign(**dict.fromkeys(names[6:], 0.5))
    save(subject, table)
    # A table's labels lie along its sides; the vectors beside a square array could go with either.
    orientations = {"responses.npz": "trials-by-units", "responses.mat": "units-by-trials"}
    orientation = orientations.get(next(subject.glob("responses.*")).name) if square else None
    assert_joined(ww.load_dataset(tmp_path, orientation=orientation))


def test_a_header_of_areas_is_joined_too(tmp_path):
    table = TABLE.set_axis(AREAS, axis=1).iloc[:, MIXED]
    table.to_csv(write_subject(tmp_path) / "responses.csv", index=False)
    assert_joined(ww.load_dataset(tmp_path))


def test_stimulus_and_repeat_together_name_a_trial(tmp_path):
    subject = write_subject(tmp_path, {"stimulus": IDS * 2, "repeat": [1] * N + [2] * N})
    table = pd.concat({1: TABLE, 2: -TABLE}, names=["repeat", "stimulus"])
    table[::-1].to_csv(subject / "responses.csv")
    np.testing.assert_array_equal(ww.load_dataset(tmp_path).subjects["m1"].responses, table)


@pytest.mark.parametrize("key", ["cluster_id", "any name"])
def test_numbers_as_the_ids_of_units_and_trials(tmp_path, key):
    trials = {"trial": range(1, N + 1), "stimulus": IDS}
    subject = write_subject(tmp_path, trials, {key: range(50, 56), "area": AREAS})
    table = pd.DataFrame(CODES, pd.Index(trials["trial"], name="trial"), range(50, 56))
    table.iloc[SHUFFLED, MIXED].to_csv(subject / "responses.csv")
    assert_joined(ww.load_dataset(tmp_path))
    table.iloc[:, MIXED].rename(columns={53: 99}).to_csv(subject / "responses.csv")
    with pytest.raises(ww.InputError, match="lacks 99"):
        ww.load_dataset(tmp_path)


def test_a_square_array_and_its_variable_are_asked_about(tmp_path):
    subject = write_subject(tmp_path, units={"area": AREAS + ["NA"] * 6})
    square = np.hstack([CODES, CODES])
    savemat(subject / "responses.mat", {"data": {"responses": square.T}, "baseline": -square})
    with pytest.raises(ww.InputError, match=r"data\.responses \(12, 12\), baseline .*--variable"):
        ww.load_dataset(tmp_path)
    with pytest.raises(ww.InputError, match="no one array named spikes"):
        ww.load_dataset(tmp_path, variable="spikes")
    with pytest.raises(ww.InputError, match="--orientation units-by-trials"):
        ww.load_dataset(tmp_path, variable="data.responses")
    assert_joined(ww.load_dataset(tmp_path, variable="responses", orientation="units-by-trials"))
    options = ["--variable", "data.responses", "--orientation", "units-by-trials"]
    savemat(subject / "responses.mat", {"data": {"responses": np.sin(square)}, "baseline": square})
    said = command("check", tmp_path, *options).stderr
    assert "'data.responses' in responses.mat" in said
    assert "stored as units by trials" in said


def write_v73(path, matrix, ids):
    with h5py.File(path, "w") as file:
        file["rdm"] = matrix
        references = []
        for name in ids:
            text = file.create_dataset(
                f"#refs#/{name}", data=np.array([[ord(c)] for c in name], "u2")
            )
            text.attrs["MATLAB_class"] = np.bytes_("char")
            references.append(text.ref)
        file.create_dataset("files", data=[references], dtype=h5py.ref_dtype)


@pytest.mark.parametrize(
    ("name", "has_ids", "save"),
    [
        ("V1.rdm.npy", False, lambda path, m, ids: np.save(path, m)),
        ("V1.rdm.npy", False, lambda path, m, ids: np.save(path, squareform(m, checks=False))),
        ("V1.rdm.csv", False, lambda path, m, ids: np.savetxt(path, squareform(m, checks=False))),
        ("V1.rdm.csv", False, lambda path, m, ids: np.savetxt(path, m, delimiter=",")),
        (
            "V1.rdm.mat",
            False,
            lambda path, m, ids: savemat(path, {"d": squareform(m, checks=False)}),
        ),
        (
            "V1.rdm.mat",
            True,
            lambda path, m, ids: savemat(path, {"s": {"RDM": m, "x": cells(ids)}}),
        ),
        ("V1.rdm.mat", True, lambda path, m, ids: savemat(path, {"RDM": m, "ids": ids})),
        ("V1.rdm.mat", True, write_v73),
        ("V1.rdm.csv", False, lambda path, m, ids: pd.DataFrame(m).to_csv(path)),
        ("V1.rdm.csv", False, lambda path, m, ids: pd.DataFrame(m).to_csv(path, index=False)),
        ("V1.rdm.npz", True, lambda path, m, ids: np.savez(path, rdm=m, ids=ids)),
        ("V1.rdm.csv", True, lambda path, m, ids: pd.DataFrame(m, ids, ids).to_csv(path)),
        (
            "V1.rdm.csv",
            True,
            lambda path, m, ids: pd.DataFrame(m, ids, ids).mask(np.tri(N) > 0).to_csv(path),
        ),
        (
            "V1.rdm.csv",
            True,
            lambda path, m, ids: pd.DataFrame(m, ids, ids).mask(np.tri(N).T > 0).to_csv(path),
        ),
    ],
)
def test_matrices_of_every_kind_keep_their_order_and_their_gaps(tmp_path, name, has_ids, save):
    distances = pdist(np.random.default_rng(0).normal(size=(N, 4)))
    distances[7] = np.nan
    ids = [IDS[s] for s in SHUFFLED]
    (tmp_path / "m1").mkdir()
    save(tmp_path / "m1" / name, squareform(distances)[np.ix_(SHUFFLED, SHUFFLED)], ids)
    write_images(tmp_path / "stimuli", [f"{name}.png" for name in IDS])
    if not has_ids:
        with pytest.raises(ww.InputError, match=r"without ids.*stimuli\.csv|no file .*: 0, 1"):
            ww.load_dataset(tmp_path)
    pd.DataFrame({"stimulus": IDS if has_ids else ids}).to_csv(tmp_path / "stimuli.csv")
    similarity = ww.load_dataset(tmp_path).subjects["m1"].areas["V1"].similarity
    np.testing.assert_allclose(-squareform(similarity, checks=False), distances)


@pytest.mark.parametrize(
    "stray",
    [
        "m1/responses_day2.npy",
        "m1/V1.rdm.npy",
        "m1/day2/responses.npy",
        "m2/day1/responses.npy",
        "m2/spikes.mat",
        "m2/session.nwb",
        "m2/V1_rdm.csv",
        "m2/V1.rdm.xlsx",
        "responses.npy",
    ],
)
def test_no_data_is_passed_over(tmp_path, stray):
    np.save(write_subject(tmp_path) / "responses.npy", CODES)
    (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / stray).touch()
    with pytest.raises(ww.InputError, match=stray.split("/")[-1]):
        ww.load_dataset(tmp_path)
    if stray.startswith("m2"):
        assert_joined(ww.load_dataset(tmp_path, subjects="m1"))


def test_other_files_are_named(tmp_path):
    np.save(write_subject(tmp_path) / "responses.npy", CODES)
    (tmp_path / "m1/pupil.npy").touch()
    assert ww.load_dataset(tmp_path).notes == ["These files are not read: m1/pupil.npy."]


@pytest.mark.parametrize("large", [False, True])
def test_trials_are_put_in_the_order_of_their_runs_and_onsets(tmp_path, monkeypatch, large):
    place = np.argsort(SHUFFLED)
    subject = write_subject(tmp_path, {"stimulus": IDS, "run": place // 4 + 9, "onset": place % 4})
    np.save(subject / "responses.npy", CODES)
    if large:
        monkeypatch.setattr(large_arrays, "_LARGE_BYTES", 100)
    dataset = ww.load_dataset(tmp_path)
    assert_joined(dataset)
    np.testing.assert_array_equal(dataset.subjects["m1"].stimulus, SHUFFLED)


def test_a_copy_of_a_trial_is_refused_but_a_repeat_in_another_run_is_not(tmp_path):
    subject = write_subject(tmp_path, {"stimulus": IDS * 2, "onset": [*range(N)] * 2})
    np.save(subject / "responses.npy", np.vstack([CODES, CODES + 1]))
    assert ww.load_dataset(tmp_path).subjects["m1"].stimulus.tolist() == [*range(N)] * 2
    np.save(subject / "responses.npy", np.vstack([CODES, CODES]))
    with pytest.raises(ww.InputError, match="line 14: the trial is listed twice"):
        ww.load_dataset(tmp_path)


def test_windows_in_traces(tmp_path):
    subject = write_subject(tmp_path)
    np.save(subject / "responses.npy", np.resize(np.repeat(CODES, 2, axis=0), (4000, 6)))
    pd.DataFrame(np.arange(4000) / 2).to_csv(subject / "times.csv")
    trials = pd.DataFrame({"stimulus": IDS, "onset": range(N), "duration": 1}).iloc[SHUFFLED]

    def load(**changes):
        trials.assign(**changes).to_csv(subject / "trials.csv")
        return ww.load_dataset(tmp_path)

    assert_joined(load())
    overlapping = load(duration=3).subjects["m1"]
    np.testing.assert_allclose(overlapping.responses[:-2], CODES[1:-1])
    for changes, message in [
        ({"duration": 250}, "not milliseconds"),
        ({"onset": trials.onset // 2}, "listed twice"),
        ({"onset": trials.onset - 1, "duration": 3}, "outside the recording"),
    ]:
        with pytest.raises(ww.InputError, match=message):
            load(**changes)
