"""What timm and transformers share: the client of the Hugging Face Hub."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_A_DAY = 86_400


@contextlib.contextmanager
def reaching_hub() -> Iterator[None]:
    """Cap the client's timeout. Proxy vendors advise a value that the system's poll cannot hold."""
    from huggingface_hub import constants

    timeout = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT = min(timeout, _A_DAY)
    try:
        yield
    finally:
        constants.HF_HUB_ETAG_TIMEOUT = timeout


def revision(repository: str, file: str = "config.json") -> str | None:
    """The commit from which a file was last downloaded; None if it has not been."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, file)
    return Path(path).parent.name if isinstance(path, str) else None
