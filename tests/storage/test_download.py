import hashlib

import pytest

import whatwhere as ww
from whatwhere.storage.download import download

BODY = bytes(range(256)) * 4000


def test_a_cut_download_leaves_no_file_and_a_retry_resumes(server, tmp_path):
    server.files["/file"], server.cut = BODY, 140_000
    with pytest.raises(ww.InputError, match="Could not download"):
        download(f"{server.url}/file", tmp_path / "file")
    assert not (tmp_path / "file").exists()
    server.cut = len(BODY)
    assert (
        download(
            f"{server.url}/file", tmp_path / "file", f"sha256:{hashlib.sha256(BODY).hexdigest()}"
        ).read_bytes()
        == BODY
    )
    assert server.asked[-1][1] > 0


def test_a_wrong_checksum_leaves_no_file(server, tmp_path):
    server.files["/file"] = BODY
    with pytest.raises(ww.InputError, match="checksum"):
        download(f"{server.url}/file", tmp_path / "file", "md5:0")
    assert not (tmp_path / "file").exists()
