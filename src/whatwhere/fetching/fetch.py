"""Downloading public data and weights."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from whatwhere._io.reading import reading
from whatwhere._storage.download import NotOnServerError, download
from whatwhere._storage.memory import format_size, require_disk
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere._utils.progress import logger
from whatwhere.datasets.dataset import as_names
from whatwhere.fetching.allen import plan_allen
from whatwhere.fetching.fixed_files import plan_cifar10, plan_ucf101, plan_weights
from whatwhere.fetching.nsd import plan_nsd
from whatwhere.fetching.plan import FetchRequest, RemoteFile
from whatwhere.models.sources import published
from whatwhere.results.result import Folder

_ALL_WEIGHTS = "weights"
_PLANNERS = {"allen": plan_allen, "nsd": plan_nsd, "ucf101": plan_ucf101, "cifar10": plan_cifar10}
_FILTERS = {
    "allen": ("subjects", "areas", "stimulus", "signal", "depths", "cre", "as_authors"),
    "nsd": ("subjects", "space"),
}
"""The options that choose a part of a data set."""


def fetch(
    name: str,
    out: Folder | None = None,
    *,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    accept_agreement: bool = False,
    confirm: Callable[[], bool] = lambda: True,
    mirror: str | None = None,
    **options: Any,
) -> Path:
    """Download public data or weights.

    The size and the terms are stated first. Running it again goes on where it stopped.

    Parameters
    ----------
    name
        "allen", "nsd", "ucf101", "cifar10", "weights", or one published model such as "cpc-2p".
    out
        The folder to download into. By default one of the data set's name; for weights, the cache.
    subjects
        Fetch only these subjects.
    areas
        For Allen: fetch only these areas.
    accept_agreement
        For NSD: you have accepted its data access agreement.
    confirm
        Called before any large download; nothing is fetched unless it returns True.
    mirror
        The URL of another server with the same layout.
    **options
        For Allen and NSD, which recordings to fetch; see `load_dataset`.

    Returns
    -------
    Path
        The folder.

    Examples
    --------
    See the size and the terms, and decline:

    >>> import whatwhere as ww
    >>> try:
    ...     ww.fetch("ucf101", confirm=lambda: False)
    ... except ww.InputError as error:
    ...     print(error)
    Nothing was downloaded; --yes goes ahead without asking.
    """
    require_known("download", name, [*_PLANNERS, _ALL_WEIGHTS, *published.FILES])
    for option, value in {"subjects": subjects, "areas": areas, **options}.items():
        if value and option not in _FILTERS.get(name, ()):
            raise InputError(f"The download of {name} cannot be narrowed by {option}.")
    if name in _PLANNERS:
        folder = Path(out or name).expanduser()
        request = FetchRequest(folder, mirror, as_names(subjects), as_names(areas), options)
        plan = _PLANNERS[name](request)
    else:
        folder = Path(out or published.folder()).expanduser()
        plan = plan_weights(published.FILES if name == _ALL_WEIGHTS else [name])
    if not plan.files:
        raise InputError(f"Nothing in {name} fits that choice.")

    missing = [file for file in plan.files if not (folder / file.name).exists()]
    n_bytes = sum(file.n_bytes for file in missing)
    # A warning, so that nobody agrees under --quiet to what they were not shown.
    logger.warning(
        f"{len(missing):,} of {len(plan.files):,} files are not yet in {folder}: about "
        f"{format_size(n_bytes)}.\n{plan.terms}"
    )
    if name == "nsd" and not accept_agreement:
        raise InputError("Once you have accepted NSD's agreement, say so with --accept-agreement.")
    if missing and not confirm():
        raise InputError("Nothing was downloaded; --yes goes ahead without asking.")

    folder.mkdir(parents=True, exist_ok=True)
    require_disk(folder, n_bytes, f"Downloading {name}", advice="choose another folder")
    _download_files(plan.files, mirror or plan.address, folder)
    logger.info(plan.next_step or f"Done: {folder}")
    return folder


def _download_files(files: Sequence[RemoteFile], address: str, folder: Path) -> None:
    """Download each file, and unpack those that are zip archives."""
    absent = []
    for file in files:
        try:
            path = download(f"{address}/{file.name}", folder / file.name, file.checksum)
        except NotOnServerError:
            if not file.is_optional:
                raise
            absent.append(file.name)
            continue
        if path.suffix == ".zip":
            # zipfile drops any part of a name that would lead outside the folder.
            with reading(path), zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
    if len(absent) == len(files):
        raise InputError(f"{address} has none of the files, such as {absent[0]}; check --mirror.")
    if absent:
        logger.info(f"Left out, as the server does not have them: {some(absent, 20)}.")
