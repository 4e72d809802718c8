"""Libraries that few users need, which are installed as extras."""

import importlib
from types import ModuleType

from whatwhere._utils.errors import InputError

_EXTRA_OF = {
    "pynwb": "nwb",
    "mne": "mne",
    "xarray": "xarray",
    "netCDF4": "xarray",
    "transformers": "hf",
    "distributed": "cluster",
    "dask_jobqueue": "cluster",
}


def import_extra(library: str) -> ModuleType:
    """Import an optional library, or name the command that installs it."""
    try:
        return importlib.import_module(library)
    except ImportError as error:
        raise InputError(
            f"This needs {library}, which cannot be imported ({error}). In your clone of "
            f'whatwhere, run: pip install ".[{_EXTRA_OF[library]}]"'
        ) from error
