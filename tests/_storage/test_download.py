import hashlib
import http.server
import itertools
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import whatwhere as ww
from whatwhere._storage import download as module
from whatwhere._storage.download import download

SIZE = 20_000
OLD = np.random.default_rng(0).bytes(SIZE)
# Of the same size, and different only at its two ends.
NEW = b"new" + OLD[3:-3] + b"new"
KINDS = ("etag", "weak etag", "date", "nothing", "ignores If-Range", "ignores Range")


class Handler(http.server.BaseHTTPRequestHandler):
    """Each request takes the next of the server's `script`: a status, or a body and where to cut."""

    def do_GET(self):
        kind = self.server.kind
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        action = next(self.server.script)
        if isinstance(action, int):
            self.send_response(action)
            self.send_header("Retry-After", "7" if action == 429 else "0")
            self.end_headers()
            return
        body, cut = action
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        date = f"Mon, 01 Jan 2024 00:00:0{int(body == NEW)} GMT"
        is_stale = self.headers.get("If-Range", tag) not in (tag, date)
        if kind == "ignores Range" or (is_stale and kind != "ignores If-Range"):
            start = 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        if kind == "date":
            self.send_header("Last-Modified", date)
        elif kind != "nothing":
            self.send_header("ETag", 'W/"any"' if kind == "weak etag" else tag)
        self.end_headers()
        self.wfile.write(body[start : start + cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(module, "time", type("Clock", (), {"sleep": asked.append}))
    return asked


@pytest.fixture
def serve(waits):
    """Sets the script, whose last action repeats, and returns the address."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:

        def start(*script, kind="etag"):
            server.script = itertools.chain(script, itertools.repeat(script[-1]))
            server.kind = kind
            server.starts = start.starts = []
            return f"http://127.0.0.1:{server.server_port}/file"

        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield start
        server.shutdown()


@pytest.mark.parametrize("kind", ["etag", "date", "nothing"])
def test_cuts_and_busy_answers_are_outlasted_while_bytes_arrive(serve, tmp_path, kind):
    url = serve(*[(OLD, 1000), 503, 500] * 20, (OLD, 1000), kind=kind)
    assert download(url, tmp_path / "file").read_bytes() == OLD
    assert serve.starts.count(0) == (3 + 1 if kind == "nothing" else 1)
    assert not list(tmp_path.glob("*.download"))


def test_waits_grow_and_end_and_the_next_command_resumes(serve, waits, tmp_path):
    with pytest.raises(ww.InputError, match=r"Could not download .*\(503\)"):
        download(serve((OLD, 5000), 429, 503), tmp_path / "file")
    assert waits[0] == 7
    assert set(np.diff(np.log2(waits[1:]))) == {1}
    assert not (tmp_path / "file").exists()
    assert download(serve((OLD, SIZE)), tmp_path / "file").read_bytes() == OLD
    assert serve.starts == [5000]


@pytest.mark.parametrize(("action", "kind"), [(404, "etag"), ((OLD, 100), "ignores Range")])
def test_a_hopeless_download_ends(serve, tmp_path, action, kind):
    with pytest.raises(ww.InputError, match="Could not download"):
        download(serve(action, kind=kind), tmp_path / "file")
    assert (len(serve.starts) == 1) == (action == 404)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(3, 4000), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_two_versions_are_never_joined(serve, kind, cuts, across_commands, with_checksum):
    checksum = f"sha256:{hashlib.sha256(NEW).hexdigest()}" * with_checksum
    before = [(OLD, cut) for cut in cuts]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "file"
        if across_commands:
            with pytest.raises(ww.InputError):
                download(serve(*before, 404, kind=kind), path, checksum)
            before = []
        assert download(serve(*before, (NEW, SIZE), kind=kind), path, checksum).read_bytes() == NEW


def test_a_wrong_checksum_leaves_no_file(serve, tmp_path):
    with pytest.raises(ww.InputError, match="checksum"):
        download(serve((OLD, SIZE)), tmp_path / "file", "md5:0")
    assert not (tmp_path / "file").exists()
