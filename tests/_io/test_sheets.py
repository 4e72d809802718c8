"""Workbooks wherever a table is read, and tables of responses with bookkeeping columns."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import whatwhere as ww
from tests.helpers import write_folder
from whatwhere._io import sheets
from whatwhere._io.tables import read_table
from whatwhere.datasets.readers.folder.matrix_files import read_matrices


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


def as_a_person_lays_it_out(table):
    """A title in A1, the table from B3, and an empty row inside."""
    rows = [[None, *row] for row in [table.columns, *table.to_numpy(object).tolist()]]
    return [["Day 1"], [], *rows[:2], [], *rows[2:]]


def test_a_folder_of_workbooks_is_read_as_the_folder_of_text(tmp_path):
    write_folder(tmp_path)
    before = ww.load_dataset(tmp_path)
    values = pd.DataFrame(np.load(tmp_path / "m1/responses.npy")).add_prefix("u")
    (tmp_path / "m1/responses.npy").unlink()
    tables = {tmp_path / "m1/responses.csv": values}
    for path in list(tmp_path.rglob("*.csv")):
        tables[path] = pd.read_csv(path)
        path.unlink()
    for path, table in tables.items():
        notes = [["rate", 30], ["gain", 2]]
        write_workbook(path.with_suffix(".xlsx"), notes=notes, data=as_a_person_lays_it_out(table))
    after = ww.load_dataset(tmp_path)
    assert after.streams == before.streams
    np.testing.assert_array_equal(after.subjects["m1"].stimulus, before.subjects["m1"].stimulus)
    np.testing.assert_allclose(after.subjects["m1"].responses, before.subjects["m1"].responses)
    assert after.subjects["m1"].units["area"].equals(before.subjects["m1"].units["area"])


def test_ids_and_numbers_keep_their_spelling(tmp_path):
    rows = [["stimulus", "onset"], [1, 1.234], [20260101123456, "#N/A"], ["007", 1e-7]]
    write_workbook(tmp_path / "t.xlsx", a=rows)
    table = read_table(tmp_path / "t.xlsx", "stimulus")
    assert table.text("stimulus") == ["1", "20260101123456", "007"]
    np.testing.assert_array_equal(table.numbers("onset", optional=True), [1.234, np.nan, 1e-7])


@pytest.mark.parametrize("cell", ["#DIV/0!", "1,5"])
def test_a_bad_cell_is_named_by_its_row(tmp_path, cell):
    write_workbook(tmp_path / "t.xlsx", a=[[], [], ["onset"], [1.234], [cell]])
    with pytest.raises(ww.InputError, match=f"line 5: '{cell}'"):
        read_table(tmp_path / "t.xlsx", "onset").numbers("onset")


def test_a_cell_merged_over_rows_is_in_each(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["B2"] = "area"
    for first, last, area in [(3, 4, "V1"), (5, 7, "MT")]:
        workbook.active[f"B{first}"] = area
        workbook.active.merge_cells(f"B{first}:B{last}")
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", "area").text("area") == ["V1"] * 2 + ["MT"] * 3


def test_an_opendocument_sheet(tmp_path):
    space = "urn:oasis:names:tc:opendocument:xmlns"
    cells = ['"string" office:string-value="stimulus"', '"float" office:value="7"']
    rows = "".join(
        f"<table:table-row><table:table-cell office:value-type={cell}/></table:table-row>"
        for cell in cells
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", f'<manifest xmlns="{space}:manifest:1.0"/>')
        file.writestr(
            "content.xml",
            f'<office:document-content xmlns:office="{space}:office:1.0" '
            f'xmlns:table="{space}:table:1.0"><office:body><office:spreadsheet>'
            f'<table:table table:name="a">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read_table(tmp_path / "t.ods", "stimulus").text("stimulus") == ["7"]


def test_several_sheets_are_asked_about(tmp_path):
    def square(distance):
        return [[None, 1, 2, 3], [1, 0, distance, 2.5], [2, distance, 0, 4.5], [3, 2.5, 4.5, 0]]

    write_workbook(tmp_path / "m.xlsx", old=square(1.5), new=square(7.5))
    with pytest.raises(ww.InputError, match=r"old, new\. Say which, as in --variable 'old'"):
        read_matrices(tmp_path / "m.xlsx")
    (matrix,) = read_matrices(tmp_path / "m.xlsx", ["new"]).values()
    assert matrix.ids == ["1", "2", "3"]
    assert matrix.values[0].tolist() == [0, 7.5, 2.5]


@pytest.mark.parametrize(
    ("size", "message"), [(9, "as a workbook"), (sheets.MAX_BYTES + 1, "30 MB")]
)
def test_a_damaged_or_huge_workbook_is_refused(tmp_path, size, message):
    with (tmp_path / "t.xlsx").open("wb") as file:
        file.truncate(size)
    with pytest.raises(ww.InputError, match=message):
        read_table(tmp_path / "t.xlsx", "stimulus")


@pytest.mark.parametrize("prefix", ["", "unit"])
@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("key", ["index", "trial", "onset"])
def test_bookkeeping_columns_of_a_file_join_and_are_not_scored(tmp_path, prefix, index, key):
    values = np.random.default_rng(0).normal(size=(12, 5)).round(3)
    trials = pd.DataFrame({"stimulus": list("abcdefghijkl"), "trial": range(1, 13)})
    trials["onset"] = 1.5 * trials["trial"]
    trials.to_csv(tmp_path / "trials.csv", index=False)
    (tmp_path / "units.csv").write_text("area\n" + "V1\n" * 5)
    table = pd.DataFrame(values).add_prefix(prefix)
    if key == "index":
        table = table.reset_index()
    else:
        table = table.assign(**{key: trials[key]}, duration=0.5, note="ok")[::-1].reset_index(
            drop=True
        )
    table.to_csv(tmp_path / "responses.csv", index=index, float_format="%.3f")
    (recording,) = ww.load_dataset(tmp_path).subjects.values()
    np.testing.assert_array_equal(recording.responses, values)
