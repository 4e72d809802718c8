import errno
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import whatwhere as ww
from tests.helpers import numbered_frames, write_folder, write_video
from whatwhere import cli
from whatwhere.models.sources import runs


@pytest.mark.parametrize(("fault", "at_least"), [("kill", 15), ("disk", 4), ("shared", 3)])
def test_the_result_is_the_old_or_the_new_and_running_again_completes_it(tmp_path, fault, at_least):
    words = [sys.executable, "-m", "tests.faults", fault, tmp_path]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= at_least


def damage(files):
    for path in files:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)


@pytest.mark.parametrize("method", ["rsa", "encoding"])
def test_a_flipped_bit_in_every_cache_entry_changes_no_score(tmp_path, cache, method):
    write_folder(tmp_path, n=40)
    before = ww.compare("pixels", tmp_path, method=method).summary
    entries = list(cache.glob("entries-*/*"))
    damage(entries)
    assert len(entries) > 2
    pd.testing.assert_frame_equal(ww.compare("pixels", tmp_path, method=method).summary, before)


@pytest.mark.parametrize("name", ["frames.u8", "index.json"])
def test_damaged_training_frames_are_decoded_again(tmp_path, cache, name):
    for number in range(2):
        write_video(tmp_path / f"{number}.mkv", numbered_frames(45) + np.uint8(number))
    ww.train("cpc", tmp_path, out=tmp_path / "run", preset="tiny", prepare_only=True)
    (path,) = cache.rglob(name)
    whole = path.read_bytes()
    damage([path])
    ww.train("cpc", tmp_path, out=tmp_path / "run", preset="tiny", prepare_only=True)
    assert path.read_bytes() == whole


def test_a_full_disk_ends_training_in_one_line_and_the_run_goes_on(tmp_path, monkeypatch):
    def half_written(path, content):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    ww.train("cpc", out=tmp_path, preset="tiny", steps=2)
    write = type(tmp_path).write_bytes
    words = "whatwhere train cpc --preset tiny --steps 4 --out"
    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "write_bytes", half_written)
        patch.setattr(cli, "_set_up_process", lambda: None)
        patch.setattr(sys, "argv", [*words.split(), str(tmp_path)])
        with pytest.raises(SystemExit, match=r"^Error: No space left on device"):
            cli.main()
    assert runs.load_tensors(tmp_path / runs.WEIGHTS)[1]["step"] == 2
    ww.train("cpc", out=tmp_path, preset="tiny", steps=4)
    assert runs.load_tensors(tmp_path / runs.WEIGHTS)[1]["step"] == 4
