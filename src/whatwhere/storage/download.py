"""Downloads that survive a cut connection, and never leave a partial file under the final name."""

import hashlib
from pathlib import Path

import requests
from filelock import FileLock

from whatwhere.errors import InputError
from whatwhere.progress import Progress

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 60


def download(url: str, path: Path, checksum: str = "") -> Path:
    """Fetch `url` to `path`, unless it is there. A later call resumes a failed one.

    `checksum` is as in "sha256:9f86...".
    """
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.download")
    with FileLock(part.with_suffix(".lock")):
        if path.exists():
            return path
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                _continue(url, part, path.name)
                break
            except requests.RequestException as error:
                if attempt == _ATTEMPTS or isinstance(error, requests.HTTPError):
                    cause = getattr(error.response, "status_code", type(error).__name__)
                    raise InputError(
                        f"Could not download {url} ({cause}); try again, or save it as {path}."
                    ) from error
        kind, _, expected = checksum.partition(":")
        with part.open("rb") as file:
            intact = not checksum or hashlib.file_digest(file, kind).hexdigest() == expected
        if not intact:
            part.unlink()
            raise InputError(f"The download of {url} has the wrong checksum; try again.")
        part.replace(path)
    return path


def _continue(url: str, part: Path, label: str) -> None:
    have = part.stat().st_size if part.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable and have:
            part.unlink()
            _continue(url, part, label)
            return
        response.raise_for_status()
        resumed = response.status_code == requests.codes.partial_content
        size = int(response.headers.get("Content-Length", 0))
        with (
            part.open("ab" if resumed else "wb") as file,
            Progress(label, size, show=size > 0) as progress,
        ):
            for chunk in response.iter_content(1 << 16):
                file.write(chunk)
                progress.advance(len(chunk))
