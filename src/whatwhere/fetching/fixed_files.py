"""Downloads that are always the same files: UCF101, CIFAR-10 and the published weights."""

from collections.abc import Iterable

from whatwhere.fetching.plan import DownloadPlan, FetchRequest, RemoteFile
from whatwhere.models.sources import published


def plan_ucf101(request: FetchRequest) -> DownloadPlan:
    """List the videos and their split into training and test sets."""
    videos = RemoteFile("UCF101.rar", 7e9)
    splits = RemoteFile("UCF101TrainTestSplits-RecognitionTask.zip", 1e5)
    return DownloadPlan(
        address="https://www.crcv.ucf.edu/data/UCF101",
        terms="UCF101 is for research; cite Soomro, Zamir and Shah (2012).",
        files=[splits, videos],
        next_step=f"Unpack the videos with: unrar x {request.folder / videos.name} {request.folder}",
    )


def plan_cifar10(request: FetchRequest) -> DownloadPlan:
    """List the archive, at the address and with the checksum that torchvision has."""
    from torchvision.datasets import CIFAR10

    address, _, name = CIFAR10.url.rpartition("/")
    return DownloadPlan(
        address=address,
        terms="If you use CIFAR-10, cite Krizhevsky (2009).",
        files=[RemoteFile(name, 1.7e8, f"md5:{CIFAR10.tgz_md5}")],
        next_step=f"Probe with: --task objects --data {request.folder / name}",
    )


def plan_weights(model_names: Iterable[str]) -> DownloadPlan:
    """List the checkpoints of some of the published models."""
    files = []
    for name in model_names:
        stem, checksum = published.FILES[name]
        files.append(RemoteFile(f"{stem}.pth.tar", 4e6, checksum))
    terms = "These are the authors' weights; cite Bakhtiari et al. (2021)."
    return DownloadPlan(published.ADDRESS, terms, files)
