"""Predicted responses as tables and files."""

import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._storage import output
from whatwhere._utils.errors import InputError
from whatwhere.comparison.encoder import stored
from whatwhere.comparison.encoder.encoder import Encoder, load_encoder, stimuli_to_show
from whatwhere.models.load import ModelLike
from whatwhere.results.result import Folder, check_output
from whatwhere.results.tables import write_csv

_KIND = "predictions"
_MAX_UNITS_IN_TABLE = 5000


def predict(
    encoder: Encoder | Folder,
    stimuli: Any,
    *,
    model: ModelLike | None = None,
    white: float | None = None,
    device: str | None = None,
    memory: str | int | None = None,
    out: Folder | None = None,
) -> dict[str, pd.DataFrame]:
    """Predict the responses to new stimuli with a kept encoder.

    Parameters
    ----------
    encoder
        The folder that fit-encoder wrote, or an encoder.
    stimuli
        A folder of images or clips, or one file. In Python also arrays, paths or a data set.
    model
        The encoder's network, if it was in memory or has moved.
    white
        The stored value that is white, for deep or float images whose files do not say.
    device
        "cpu", "cuda" or "mps". By default the best that there is.
    memory
        A budget such as "8GB". By default half of what is free.
    out
        A folder for each subject's array, SUBJECT.npy, whose rows stimuli.csv names; and for up to
        5,000 units also its table, SUBJECT.csv.

    Returns
    -------
    dict
        Each subject's table, with a row for each stimulus id and a column for each unit, counted
        from 0 as in the recording. A unit that was left out of the fit is NaN.

    Examples
    --------
    >>> import numpy as np
    >>> import whatwhere as ww
    >>> images = np.random.default_rng(0).integers(256, size=(60, 2, 2, 3), dtype=np.uint8)
    >>> encoder = ww.fit_encoder("pixels", ww.Dataset.from_arrays(images, images.mean(axis=(1, 2))))
    >>> new = {"grey": np.full((2, 2, 3), 100, np.uint8)}
    >>> ww.predict(encoder, new, out="predicted")["subject"].loc["grey"].round().tolist()
    [100.0, 100.0, 100.0]
    """
    check_output(out)
    folder = None if out is None else Path(out).expanduser()
    if folder and stored.kind_in(folder) not in (None, _KIND):
        raise InputError(
            f"{folder} holds an encoder or a result, which the predictions would replace; choose "
            "another output folder."
        )
    shown = stimuli_to_show(stimuli, white)
    if not isinstance(encoder, Encoder):
        encoder = load_encoder(encoder, model=model, device=device)
    elif model is not None or device is not None:
        raise InputError("A loaded encoder has its model and device; give those to load_encoder.")
    ids = pd.Index([stimulus.label for stimulus in shown], name="stimulus")
    predicted = encoder.predict(shown, memory=memory)
    tables = {subject: pd.DataFrame(values, ids) for subject, values in predicted.items()}
    if folder:
        _write(tables, ids, encoder, folder)
    return tables


def _write(tables: dict[str, pd.DataFrame], ids: pd.Index, encoder: Encoder, folder: Path) -> None:
    def write_table(table: pd.DataFrame, path: Path) -> None:
        write_csv(table.assign(data="simulated") if encoder.result.simulated else table, path)

    fitted = {key: encoder.result.record[key] for key in ("encoder", "dataset", "versions")}
    record = {"format": stored.FORMAT, "kind": _KIND, **fitted}
    with output.replace_contents(folder, record) as stage:
        write_table(ids.to_frame(), stage / "stimuli.csv")
        for subject, table in tables.items():
            name = _file_name(subject)
            np.save(stage / f"{name}.npy", table.to_numpy())
            if table.shape[1] <= _MAX_UNITS_IN_TABLE:
                write_table(table.reset_index(), stage / f"{name}.csv")


def _file_name(subject: str) -> str:
    """A name that stays inside the folder, and that no other subject or file has."""
    name = urllib.parse.quote(subject, safe=" ")
    return f"{name}%" if name.lower() == "stimuli" else name
