"""The files of the Natural Scenes Dataset that a request needs."""

from collections.abc import Iterator, Sequence

from whatwhere._utils.errors import require_known
from whatwhere.datasets.readers.nsd.reader import BETAS, DESIGN, IMAGES, SURFACE, VOLUME
from whatwhere.datasets.readers.nsd.regions import HEMISPHERES
from whatwhere.fetching.plan import DownloadPlan, FetchRequest, RemoteFile

_ADDRESS = "https://natural-scenes-dataset.s3.amazonaws.com"
_TERMS = (
    "NSD's makers require you to accept their data access agreement at naturalscenesdataset.org, "
    "which forbids passing any part on. Cite Allen et al. (2022)."
)
_N_SESSIONS = {
    "subj01": 40,
    "subj02": 40,
    "subj03": 32,
    "subj04": 30,
    "subj05": 40,
    "subj06": 32,
    "subj07": 40,
    "subj08": 30,
}
_ATLASES = ("streams", "Kastner2015", "HCP_MMP1")


def plan_nsd(request: FetchRequest) -> DownloadPlan:
    """List the design, the images, and each subject's atlases, noise ceilings and betas."""
    space = request.options.get("space") or VOLUME
    require_known("space", space, (VOLUME, SURFACE))
    files = [RemoteFile(DESIGN, 1e6), RemoteFile(IMAGES, 4e10)]
    for subject in request.subjects or _N_SESSIONS:
        require_known("subject", subject, _N_SESSIONS)
        sessions = [f"betas_session{index + 1:02}" for index in range(_N_SESSIONS[subject])]
        list_files = _volume_files if space == VOLUME else _surface_files
        files += list_files(subject, sessions)
    # On the surface, all subjects share their atlases.
    return DownloadPlan(_ADDRESS, _TERMS, list(dict.fromkeys(files)))


def _volume_files(subject: str, sessions: Sequence[str]) -> Iterator[RemoteFile]:
    for atlas in (*_ATLASES, "floc-places"):
        yield RemoteFile(f"nsddata/ppdata/{subject}/{VOLUME}/roi/{atlas}.nii.gz", 1e5)
    betas = BETAS.format(subject=subject, space=VOLUME)
    yield RemoteFile(f"{betas}/ncsnr.nii.gz", 1e6)
    for session in sessions:
        yield RemoteFile(f"{betas}/{session}.nii.gz", 5e8)


def _surface_files(subject: str, sessions: Sequence[str]) -> Iterator[RemoteFile]:
    betas = BETAS.format(subject=subject, space=SURFACE)
    for hemisphere in HEMISPHERES:
        for atlas in _ATLASES:
            yield RemoteFile(f"nsddata/freesurfer/fsaverage/label/{hemisphere}.{atlas}.mgz", 1e5)
        yield RemoteFile(f"{betas}/{hemisphere}.ncsnr.mgh", 1e6)
    for session in sessions:
        for hemisphere in HEMISPHERES:
            yield RemoteFile(f"{betas}/{hemisphere}.{session}.mgh", 5e8)
