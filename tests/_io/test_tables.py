import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import whatwhere as ww
from whatwhere._io.tables import read_table
from whatwhere.datasets.readers.folder import matrix_files


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("stimulus,onset\n007,1.5\nbébé,1200\n", "utf-8"),
        ("stimulus,onset\r\n007,1.5\r\nbébé,1200\r\n", "utf-8-sig"),
        ("stimulus;onset\n007;1,5\nbébé;1200\n", "cp1252"),
        ("stimulus;onset\n007;1,5\nbébé;1.200,0\n", "utf-8"),
        ("Stimulus\tONSET \n007\t1,5\n bébé \t1200\n", "utf-16"),
        (
            'My trials, day 1\n\nnote, Stimulus, Onset\n"a, b",007,1.5\n,,\n,bébé,"1,200.0"\n\n',
            "utf-8",
        ),
        ("sep=;\nstimulus;onset;\n007;1.5;\nbébé;1.2e3;\n", "utf-8"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    table = read_table(tmp_path / "t.csv", "stimulus")
    assert table.text("stimulus") == ["007", "bébé"]
    assert table.numbers("onset").tolist() == [1.5, 1200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stimulus,onset\na,"1,200"\n', "line 2: '1,200' could hold a decimal comma or thousands"),
        ("stimulus;onset\na;1,5\nb;2.5\n", "line 3: '2.5' does not use the decimal mark"),
        ("stimulus,onset\na,1,5\n", "line 2 has 3 values but the header has 2"),
        ("stimulus,onset\na,soon\n", "line 2: 'soon' is not a number"),
        ("stimulus,onset\na,\n", "line 2: onset is empty"),
        ("image,onset\na,1\n", "no header with a column named 'stimulus'"),
        ("stimulus,onset,Onset\na,1,2\n", "2 columns named 'onset'"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ww.InputError, match=message):
        read_table(tmp_path / "t.csv", "stimulus").numbers("onset")


def test_a_frame_number_with_a_separator_is_not_read_as_a_fraction(tmp_path):
    (tmp_path / "t.csv").write_text("stimulus;start frame\na;1.000\n")
    with pytest.raises(ww.InputError, match="whole number"):
        read_table(tmp_path / "t.csv", "stimulus").integers("start_frame")


def read_responses(path, n_trials=7, n_units=5):
    """As the responses of a subject, whose folder `path` is moved to."""
    subject = path.parent / "subject"
    subject.mkdir()
    path.rename(subject / f"responses{path.suffix}")
    (subject / "trials.csv").write_text("stimulus\n" + "a\n" * n_trials)
    (subject / "units.csv").write_text("area\n" + "V1\n" * n_units)
    return ww.load_dataset(path.parent).subjects["subject"].responses


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["group/x"] = values


def write_sparse_v73(path, values):
    matrix = scipy.sparse.csc_array(values)
    with h5py.File(path, "w") as file:
        group = file.create_group("x")
        group.attrs["MATLAB_sparse"] = len(values)
        group.update(data=matrix.data, ir=matrix.indices, jc=matrix.indptr)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("r.npy", np.save),
        ("r.npz", np.savez),
        ("r.mat", lambda path, x: scipy.io.savemat(path, {"x": x, "rate": 30, "note": "hi"})),
        ("r.mat", lambda path, x: write_hdf5(path, x.T)),
        ("r.mat", lambda path, x: scipy.io.savemat(path, {"s": {"inner": {"x": x}, "rate": 30}})),
        ("r.mat", lambda path, x: scipy.io.savemat(path, {"x": scipy.sparse.csc_array(x)})),
        ("r.mat", write_sparse_v73),
        ("r.npz", lambda path, x: scipy.sparse.save_npz(path, scipy.sparse.csr_array(x))),
        ("r.h5", write_hdf5),
        ("r.csv", lambda path, x: pd.DataFrame(x).to_csv(path, header=False)),
        ("r.csv", lambda path, x: pd.DataFrame(x.T, range(1, 6)).to_csv(path)),
        ("r.csv", lambda path, x: pd.DataFrame(x, list("tuvwxyz")).to_csv(path)),
        (
            "r.csv",
            lambda path, x: pd.DataFrame(x, columns=[9, 31, 4, 77, 12]).to_csv(path, index=False),
        ),
        ("r.csv", lambda path, x: np.savetxt(path, x, delimiter=",", newline=",\n")),
        ("r.csv", lambda path, x: np.savetxt(path, x, delimiter=",")),
        ("r.csv", lambda path, x: pd.DataFrame(x).to_csv(path)),
        ("r.csv", lambda path, x: pd.DataFrame(x).to_csv(path, index=False)),
        (
            "r.csv",
            lambda path, x: (
                pd.DataFrame(x).add_prefix("unit").to_csv(path, sep=";", decimal=",", index=False)
            ),
        ),
    ],
)
def test_every_kind_of_array_file(tmp_path, name, write):
    values = np.random.default_rng(0).normal(size=(7, 5))
    values[2, 3] = np.nan
    write(tmp_path / name, values)
    np.testing.assert_allclose(read_responses(tmp_path / name), values)


@pytest.mark.parametrize("row", [0, 3, 6])
def test_a_row_of_empty_cells_is_a_trial_that_was_not_recorded(tmp_path, row):
    values = np.random.default_rng(0).normal(size=(7, 5))
    values[row] = np.nan
    pd.DataFrame(values).add_prefix("u").to_csv(tmp_path / "r.csv", index=False)
    np.testing.assert_allclose(read_responses(tmp_path / "r.csv"), values)


def test_spike_counts_that_happen_to_count_up_are_kept(tmp_path):
    counts = np.random.default_rng(0).poisson(3, (7, 5))
    counts[0] = range(5)
    counts[:, 0] = range(7)
    np.savetxt(tmp_path / "r.csv", counts, "%d", ",")
    np.testing.assert_array_equal(read_responses(tmp_path / "r.csv"), counts)


def test_a_numbered_header_does_not_fill_in_for_a_lost_trial(tmp_path):
    values = np.random.default_rng(0).normal(size=(6, 5))
    pd.DataFrame(values).to_csv(tmp_path / "r.csv", index=False)
    with pytest.raises(ww.InputError, match=r"7 rows but responses\.csv has 6 trials"):
        read_responses(tmp_path / "r.csv")


def test_a_typographic_minus(tmp_path):
    (tmp_path / "r.csv").write_text("u1,u2\n0.5,\N{MINUS SIGN}3.5\n", "utf-8")
    assert read_responses(tmp_path / "r.csv", 1, 2).tolist() == [[0.5, -3.5]]


def test_a_bad_first_row_is_refused_and_not_skipped(tmp_path):
    (tmp_path / "r.csv").write_text("a,b,c\n#DIV/0!,2,5\n4,5,6\n")
    with pytest.raises(ww.InputError, match="line 2: '#DIV/0!' is not a number"):
        read_responses(tmp_path / "r.csv")


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "r.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ww.InputError, match=r"responses\.npy cannot be read"):
        read_responses(tmp_path / "r.npy")


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b,c\na,0,1.5,2\nb,1.5,0,3\nc,2,3,0\n",
        "Area V1, day 2\n;c;a;b\na;2;0;1,5\nb;3;1,5;0\nc;0;2;3\n",
        "ID,A,B,C\na,0,1.5,2\nb,1.5,0,3\nc,2,3,0\n",
        "a,b,c\na,0,,\nb,1.5,0,\nc,2,3,0\n",
        "a,b,c\n0,1.5,2\n1.5,0,3\n2,3,0\n",
        "c,b,a,stimulus\n2,1.5,0,a\n3,0,1.5,b\n0,3,2,c\n",
        "id,a,b,c,note\na,0,1.5,2,\nb,1.5,0,3,blurred\nc,2,3,0,\n",
        "a,0,1.5,2\nb,1.5,0,3\nc,2,3,0\n",
        ",a,b,c\na,0,1.5,2\nb,0,0,3\nc,0,0,0\n",
    ],
)
def test_square_tables(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    (matrix,) = matrix_files.read_matrices(tmp_path / "m.csv").values()
    assert matrix.ids == ["a", "b", "c"]
    assert matrix.values.tolist() == [[0, 1.5, 2], [1.5, 0, 3], [2, 3, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b,c\na,0,1,2\nb,1,0,3\n", "2 rows and 3 columns"),
        ("id,a,b\na,0,1\nc,1,0\n", "same ids"),
        ("id,a,b\na,0,1\nb,2,0\n", "not symmetric"),
    ],
)
def test_bad_square_tables(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(ww.InputError, match=message):
        matrix_files.read_matrices(tmp_path / "m.csv")
