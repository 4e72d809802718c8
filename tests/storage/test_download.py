import hashlib
import http.server
import threading

import pytest

import whatwhere as ww
from whatwhere.storage.download import download

BODY = bytes(range(256)) * 4000


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.server.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(BODY) - start))
            self.end_headers()
            self.wfile.write(BODY[start : start + self.server.cut])

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.starts, running.cut = [], len(BODY)
        running.url = f"http://127.0.0.1:{running.server_port}/file"
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def test_a_cut_download_leaves_no_file_and_a_retry_resumes(server, tmp_path):
    server.cut = 140_000
    with pytest.raises(ww.InputError, match="Could not download"):
        download(server.url, tmp_path / "file")
    assert not (tmp_path / "file").exists()
    server.cut = len(BODY)
    assert (
        download(server.url, tmp_path / "file", hashlib.sha256(BODY).hexdigest()).read_bytes()
        == BODY
    )
    assert server.starts[-1] > 0


def test_a_wrong_checksum_leaves_no_file(server, tmp_path):
    with pytest.raises(ww.InputError, match="checksum"):
        download(server.url, tmp_path / "file", "0" * 64)
    assert not (tmp_path / "file").exists()
