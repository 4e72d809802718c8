import json
from pathlib import Path

import pytest

import whatwhere as ww
from whatwhere._storage.output import read_contents, replace_contents


def save(folder, text, names=("a.csv", "figures/b.svg"), fail=False):
    with replace_contents(folder, {"format": 1, "text": text}) as stage:
        for name in names:
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)
        if fail:
            raise OSError("full")


def contents(folder):
    with read_contents(folder) as record:
        return {record["text"], *((folder / name).read_text() for name in record["files"])}


def test_a_failed_save_keeps_the_earlier_result(tmp_path):
    save(tmp_path, "old")
    with pytest.raises(OSError, match="full"):
        save(tmp_path, "new", fail=True)
    assert contents(tmp_path) == {"old"}


@pytest.mark.parametrize("n_moves", range(3))
def test_a_move_cut_short_never_mixes_results_and_is_finished_later(tmp_path, monkeypatch, n_moves):
    save(tmp_path, "old")
    moves, replace = iter(range(n_moves)), Path.replace

    def dying(self, target):
        if next(moves, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(KeyboardInterrupt):
            save(tmp_path, "new")
    assert "old" not in {path.read_text() for path in tmp_path.rglob("*.*") if path.is_file()}
    assert contents(tmp_path) == {"new"}


def test_the_users_files_are_kept_and_our_stale_ones_are_not(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    save(tmp_path, "old")
    save(tmp_path, "new", names=["c.csv"])
    assert not (tmp_path / "a.csv").exists()
    with pytest.raises(ww.InputError, match=r"notes\.txt"):
        save(tmp_path, "newer", names=["notes.txt"])
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_record_cannot_delete_files_outside_its_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "keep").write_text("mine")
    (tmp_path / "out/result.json").write_text(json.dumps({"format": 1, "files": ["../keep"]}))
    save(tmp_path / "out", "new")
    assert (tmp_path / "keep").exists()
