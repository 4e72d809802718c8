"""The files of the Allen Brain Observatory that a request needs."""

from whatwhere._storage.download import download
from whatwhere._utils.errors import some
from whatwhere._utils.progress import logger
from whatwhere.datasets.readers.allen.reader import NO_CONTAINER, SESSIONS, AllenReader
from whatwhere.datasets.readers.allen.sessions import INDEX, read_index
from whatwhere.fetching.plan import DownloadPlan, FetchRequest, RemoteFile

_ADDRESS = "https://allen-brain-observatory.s3.us-west-2.amazonaws.com/visual-coding-2p"
_TERMS = "The Allen Institute allows non-commercial use with citation (de Vries et al., 2020)."


def plan_allen(request: FetchRequest) -> DownloadPlan:
    """Download the index of experiments, and list the files of those that the reader would use."""
    reader = AllenReader(**request.options)
    index_file = download(f"{request.mirror or _ADDRESS}/{INDEX}", request.folder / INDEX)
    files = []
    without_container = []
    for experiment in read_index(index_file).values():
        if experiment.kind.removeprefix("three_session_") not in SESSIONS[reader.stimulus]:
            continue
        if request.subjects and experiment.mouse not in request.subjects:
            continue
        objection = reader.objection(experiment, request.areas)
        if objection == NO_CONTAINER:
            without_container.append(experiment.id)
        if objection:
            continue
        recording = f"ophys_experiment_data/{experiment.id}.nwb"
        files.append(RemoteFile(recording, 5e8, is_optional=True))
        if reader.signal == "events":
            events = f"ophys_experiment_events/{experiment.id}_events.npz"
            files.append(RemoteFile(events, 1e7, is_optional=True))
    if without_container:
        logger.info(f"Left out, as they are {NO_CONTAINER}: {some(without_container)}.")
    return DownloadPlan(_ADDRESS, _TERMS, files)
