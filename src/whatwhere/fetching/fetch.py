"""Downloading public data and weights."""

import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from whatwhere._io.reading import reading
from whatwhere._storage.download import NotOnServerError, download
from whatwhere._storage.memory import format_size, require_disk
from whatwhere._utils.errors import InputError, require_known, some
from whatwhere._utils.progress import logger
from whatwhere.datasets.readers.allen import reader as allen
from whatwhere.datasets.readers.allen.sessions import INDEX, read_index
from whatwhere.datasets.readers.nsd import reader as nsd
from whatwhere.datasets.readers.nsd.regions import HEMISPHERES
from whatwhere.models.sources import published
from whatwhere.results.result import Folder

_ALLEN = "https://allen-brain-observatory.s3.us-west-2.amazonaws.com/visual-coding-2p"
_NSD = "https://natural-scenes-dataset.s3.amazonaws.com"
_UCF = "https://www.crcv.ucf.edu/data/UCF101"
_NSD_SESSIONS = {f"subj0{n}": count for n, count in enumerate((40, 40, 32, 30, 40, 32, 40, 30), 1)}
NSD_AGREEMENT = (
    "NSD's makers require you to accept their data access agreement at naturalscenesdataset.org, "
    "which forbids passing any part on. Cite Allen et al. (2022)."
)


@dataclass(frozen=True)
class Item:
    name: str
    """Its path, both under the server's address and in the folder."""
    n_bytes: float
    """Roughly."""
    checksum: str = ""
    optional: bool = False
    """The other files are of use even if the server lacks this one."""


@dataclass(frozen=True)
class DownloadPlan:
    address: str
    terms: str
    items: list[Item]
    afterwards: str = ""


@dataclass(frozen=True)
class FetchRequest:
    folder: Path
    mirror: str | None
    subjects: Sequence[str] | None
    areas: Sequence[str] | None
    options: dict[str, str]


def _allen(request: FetchRequest) -> DownloadPlan:
    choice = allen.Choice(**request.options)  # type: ignore[arg-type]
    index = read_index(download(f"{request.mirror or _ALLEN}/{INDEX}", request.folder / INDEX))
    items = []
    without_container = []
    for experiment in index.values():
        shows = experiment.kind.removeprefix("three_session_") in allen.SESSIONS[choice.stimulus]
        if not shows or (request.subjects and experiment.mouse not in request.subjects):
            continue
        objection = choice.objection(experiment, request.areas)
        if objection == allen.NO_CONTAINER:
            without_container.append(experiment.id)
        if objection:
            continue
        items.append(Item(f"ophys_experiment_data/{experiment.id}.nwb", 5e8, optional=True))
        if choice.signal == "events":
            events = f"ophys_experiment_events/{experiment.id}_events.npz"
            items.append(Item(events, 1e7, optional=True))
    if without_container:
        logger.info(f"Left out, as they are {allen.NO_CONTAINER}: {some(without_container)}.")
    return DownloadPlan(
        _ALLEN,
        "The Allen Institute allows non-commercial use with citation (de Vries et al., 2020).",
        items,
    )


def _nsd(request: FetchRequest) -> DownloadPlan:
    space = request.options.get("space", nsd.VOLUME)
    require_known("space", space, (nsd.VOLUME, nsd.SURFACE))
    items = [Item(nsd.DESIGN, 1e6), Item(nsd.IMAGES, 4e10)]
    atlases = ("streams", "Kastner2015", "HCP_MMP1")
    for subject in request.subjects or _NSD_SESSIONS:
        require_known("subject", subject, _NSD_SESSIONS)
        betas = nsd.BETAS.format(subject=subject, space=space)
        sessions = [f"betas_session{n:02}" for n in range(1, _NSD_SESSIONS[subject] + 1)]
        if space == nsd.VOLUME:
            items += [
                Item(f"nsddata/ppdata/{subject}/{space}/roi/{name}.nii.gz", 1e5)
                for name in (*atlases, "floc-places")
            ]
            items += [
                Item(f"{betas}/ncsnr.nii.gz", 1e6),
                *(Item(f"{betas}/{name}.nii.gz", 5e8) for name in sessions),
            ]
        else:
            items += [
                Item(f"nsddata/freesurfer/fsaverage/label/{h}.{name}.mgz", 1e5)
                for name in atlases
                for h in HEMISPHERES
            ]
            items += [
                Item(f"{betas}/{h}.{name}.mgh", 1e6 if name == "ncsnr" else 5e8)
                for name in ("ncsnr", *sessions)
                for h in HEMISPHERES
            ]
    return DownloadPlan(_NSD, NSD_AGREEMENT, list(dict.fromkeys(items)))


def _ucf101(request: FetchRequest) -> DownloadPlan:
    items = [Item("UCF101TrainTestSplits-RecognitionTask.zip", 1e5), Item("UCF101.rar", 7e9)]
    unpack = f"Unpack the videos with: unrar x {request.folder / 'UCF101.rar'} {request.folder}"
    return DownloadPlan(
        _UCF, "UCF101 is for research; cite Soomro, Zamir and Shah (2012).", items, unpack
    )


def _cifar10(request: FetchRequest) -> DownloadPlan:
    from torchvision.datasets import CIFAR10

    address, _, name = CIFAR10.url.rpartition("/")
    use = f"Probe with: --task objects --data {request.folder / name}"
    return DownloadPlan(
        address,
        "If you use CIFAR-10, cite Krizhevsky (2009).",
        [Item(name, 1.7e8, f"md5:{CIFAR10.tgz_md5}")],
        use,
    )


def _weights(names: Sequence[str]) -> DownloadPlan:
    items = [
        Item(f"{published.FILES[name][0]}.pth.tar", 4e6, published.FILES[name][1]) for name in names
    ]
    return DownloadPlan(
        published.ADDRESS, "These are the authors' weights; cite Bakhtiari et al. (2021).", items
    )


_SOURCES: dict[str, tuple[Callable[[FetchRequest], DownloadPlan], Sequence[str]]] = {
    "allen": (_allen, ("subjects", "areas", "stimulus", "signal", "depths", "cre")),
    "nsd": (_nsd, ("subjects", "space")),
    "ucf101": (_ucf101, ()),
    "cifar10": (_cifar10, ()),
}
"""Each data set, and what it can be narrowed by."""


def fetch(
    name: str,
    out: Folder | None = None,
    *,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    accept_agreement: bool = False,
    confirm: Callable[[], bool] = lambda: True,
    mirror: str | None = None,
    **options: str,
) -> Path:
    """Download a data set into `out`, by default a folder of its name; or weights, into the cache.

    The size and the terms are stated first, and then `confirm` is asked. Running it again goes on
    where it stopped.

    Parameters
    ----------
    name
        "allen", "nsd", "ucf101", "cifar10", "weights", or one published model such as "cpc-2p".
    out
        The folder to download into.
    subjects, areas
        Fetch only these.
    accept_agreement
        For NSD: you have accepted its data access agreement.
    confirm
        Called before any large download; nothing is fetched unless it returns True.
    mirror
        Another server with the same layout.
    options
        As for `load_dataset`.

    Returns
    -------
    Path
        The folder.
    """
    require_known("download", name, [*_SOURCES, "weights", *published.FILES])
    make, narrowing = _SOURCES.get(
        name, (lambda _: _weights(list(published.FILES) if name == "weights" else [name]), ())
    )
    for option, value in {"subjects": subjects, "areas": areas, **options}.items():
        if value and option not in narrowing:
            raise InputError(f"The download of {name} cannot be narrowed by {option}.")
    folder = (
        Path(out).expanduser() if out else Path(name) if name in _SOURCES else published.folder()
    )
    plan = make(FetchRequest(folder, mirror, subjects, areas, options))
    if not plan.items:
        raise InputError(f"Nothing in {name} fits that choice.")
    missing = [item for item in plan.items if not (folder / item.name).exists()]
    size = sum(item.n_bytes for item in missing)
    logger.info(
        f"{len(missing):,} of {len(plan.items):,} files are not yet in {folder}: about "
        f"{format_size(size)}.\n{plan.terms}"
    )
    if name == "nsd" and not accept_agreement:
        raise InputError("Once you have accepted NSD's agreement, say so with --accept-agreement.")
    if missing and not confirm():
        raise InputError("Nothing was downloaded; --yes goes ahead without asking.")
    folder.mkdir(parents=True, exist_ok=True)
    require_disk(folder, size, f"Downloading {name}", advice="choose another folder")
    _download_items(plan.items, mirror or plan.address, folder)
    logger.info(plan.afterwards or f"Done: {folder}")
    return folder


def _download_items(items: Sequence[Item], address: str, folder: Path) -> None:
    absent = []
    for item in items:
        try:
            path = download(f"{address}/{item.name}", folder / item.name, item.checksum)
        except NotOnServerError:
            if not item.optional:
                raise
            absent.append(item.name)
            continue
        if path.suffix == ".zip":
            # zipfile drops any part of a name that would lead outside the folder.
            with reading(path), zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
    if len(absent) == len(items):
        raise InputError(f"{address} has none of the files, such as {absent[0]}; check --mirror.")
    if absent:
        logger.info(f"Left out, as the server does not have them: {some(absent, 20)}.")
