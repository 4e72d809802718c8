"""Files that stay on disk give what they give when they are read whole."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import whatwhere as ww
from tests._io.matlab_files import save_v73
from whatwhere._io import large_arrays, large_tables, matlab_v5, raw_arrays, variables

N_TRIALS = 150
UNITS = [f"cell{number}" for number in range(7)]
VALUES = np.random.default_rng(0).normal(size=(N_TRIALS, 7)).round(3)
VALUES[[0, 70, 71, 149]] = np.nan
ROWS = np.random.default_rng(1).permutation(N_TRIALS)
TRIALS = pd.DataFrame({"stimulus": [f"s{row}" for row in range(N_TRIALS)]})
TABLE = pd.DataFrame(VALUES, TRIALS["stimulus"], UNITS)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A subject's folder, in which every file is large and has many pieces."""
    monkeypatch.setattr(large_arrays, "_LARGE_BYTES", 100)
    monkeypatch.setattr(large_tables, "_CHARACTERS_AT_ONCE", 200)
    for module in (raw_arrays, variables, matlab_v5):
        monkeypatch.setattr(module, "PIECE_BYTES", 1000)
    TRIALS.to_csv(tmp_path / "trials.csv", index=False)
    pd.DataFrame({"unit": UNITS, "area": "V1"}).to_csv(tmp_path / "units.csv", index=False)
    return tmp_path


def read(folder, **options):
    (recording,) = ww.load_dataset(folder, **options).subjects.values()
    assert not isinstance(recording.responses, np.ndarray)
    return recording.responses


def save_hdf5(path, values, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("day1/rates", data=values, **options)


LABELLED = {"x": VALUES[ROWS, ::-1], "stimulus": list(TABLE.index[ROWS]), "unit": UNITS[::-1]}
FILES = {
    "plain.mat": lambda path: savemat(path, {"rate": 30, "x": VALUES, "note": "hi"}),
    "packed.mat": lambda path: savemat(path, {"x": VALUES.T, "rate": 30}, do_compression=True),
    "struct.mat": lambda path: savemat(path, {"s": {"in": LABELLED}}, do_compression=True),
    "plain struct.mat": lambda path: savemat(path, {"s": LABELLED}),
    "sparse.mat": lambda path: savemat(path, {"x": scipy.sparse.csc_array(VALUES)}),
    "v73.mat": lambda path: save_v73(path, {"s": LABELLED}, compression="gzip"),
    "plain v73.mat": lambda path: save_v73(path, {"x": VALUES}),
    "plain.h5": lambda path: save_hdf5(path, VALUES.astype(">f8")),
    "by rows.h5": lambda path: save_hdf5(path, VALUES, chunks=(4, 7), compression="gzip"),
    "by columns.h5": lambda path: save_hdf5(path, VALUES, chunks=(N_TRIALS, 2)),
    "packed.npz": lambda path: np.savez_compressed(path, **LABELLED),
    "fortran.npz": lambda path: np.savez(path, np.asfortranarray(VALUES)),
    "bare.csv": lambda path: np.savetxt(path, VALUES, delimiter=","),
    "blank rows.csv": lambda path: TABLE.to_csv(path, index=False, encoding="utf-8-sig"),
    "ids.csv": lambda path: TABLE.iloc[ROWS, ::-1].to_csv(path, sep=";", decimal=","),
    "last column.tsv": lambda path: (
        TABLE.assign(stimulus=TABLE.index)
        .iloc[ROWS]
        .to_csv(path, sep="\t", index=False, encoding="utf-16")
    ),
    "by units.csv": lambda path: TABLE.iloc[ROWS].T.to_csv(path),
}


@pytest.mark.parametrize("name", FILES)
def test_a_large_file_stays_on_disk(folder, name):
    FILES[name](folder / f"responses.{name.split('.')[1]}")
    # The second time it comes from the cache.
    for units in (np.arange(7), np.array([5, 1, 2])):
        np.testing.assert_array_equal(read(folder)[:, units], VALUES[:, units])


def test_variables_and_versions_of_a_file_are_kept_apart(folder):
    digests = set()
    for factor in (1, 3):
        arrays = {"a": factor * VALUES, "b": 2 * factor * VALUES}
        savemat(folder / "responses.mat", {"s": arrays}, do_compression=True)
        for name, expected in arrays.items():
            responses = read(folder, variable=f"s.{name}")
            np.testing.assert_array_equal(responses[:, np.arange(7)], expected)
            digests.add(responses.digest)
    assert len(digests) == 4


@pytest.mark.parametrize("name", ["plain.mat", "packed.mat", "v73.mat", "plain.h5", "packed.npz"])
def test_a_file_that_was_cut_off_is_refused(folder, name):
    path = folder / f"responses.{name.split('.')[1]}"
    FILES[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ww.InputError, match="cannot be read"):
        read(folder)


@pytest.mark.parametrize("name", ["plain.h5", "by rows.h5", "plain.mat", "packed.mat", "bare.csv"])
def test_large_traces(folder, name):
    FILES[name](folder / f"responses.{name.split('.')[1]}")
    np.savetxt(folder / "times.csv", np.arange(N_TRIALS) / 10)
    TRIALS[:15].assign(onset=np.arange(15)).to_csv(folder / "trials.csv", index=False)
    (recording,) = ww.load_dataset(folder, window=(0.2, 0.5)).subjects.values()
    np.testing.assert_allclose(
        recording.responses, VALUES.reshape(15, 10, 7)[:, 2:5].mean(axis=1), atol=1e-12
    )


def test_a_file_that_changes_once_it_is_open_is_refused(folder):
    savemat(folder / "responses.mat", {"x": VALUES})
    responses = read(folder)
    savemat(folder / "responses.mat", {"rate": 30, "x": VALUES})
    with pytest.raises(ww.InputError, match="has changed since it was opened"):
        responses[:, np.arange(7)]


def test_a_bad_cell_is_named_by_its_line_in_the_file(folder):
    table = TABLE.astype(object)
    table.iloc[120, 3] = "oops"
    table.to_csv(folder / "responses.csv")
    with pytest.raises(ww.InputError, match="line 122: 'oops' is not a number"):
        read(folder)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=5), st.sampled_from("CF"), st.randoms())
def test_take_equals_indexing(tmp_path_factory, shape, order, random):
    path = tmp_path_factory.getbasetemp() / "take.npy"
    array = np.arange(np.prod(shape)).reshape(shape, order=order)
    np.save(path, array)
    indices = [np.array(random.choices(range(n), k=random.randint(1, n))) for n in shape]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(raw_arrays, "PIECE_BYTES", random.choice([8, 100, 10**6]))
        taken = raw_arrays.RawArray.from_npy(path).take(indices)
    np.testing.assert_array_equal(taken, array[np.ix_(*indices)])
