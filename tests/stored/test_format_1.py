"""Results and runs that release 0.2.0 stored must open whole.

The archive was written by that release, from simulated data. To keep it small it has no figures,
and its weights are rounded. `expected.json` holds what that release then made of them.
"""

import html
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import whatwhere as ww

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
with tarfile.open(ARCHIVE) as _archive:
    EXPECTED = json.load(_archive.extractfile("expected.json"))
VERDICTS = {
    "rsa": "On simulated data: No clear winner in any of 5 areas.",
    "encoding": "On simulated data: The data are too few to test one model against another.",
    "paper": "On simulated data: By the paper's protocol, the top score is 0.11 (r in VISpm); "
    "nothing is tested.",
}
"""A comparison's finding has since become one line."""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize("name", EXPECTED["findings"])
def test_a_result_opens_whole_and_gives_a_report(name, stored, tmp_path):
    folder = stored / "results" / name
    result = ww.load_result(folder)
    record = json.loads((folder / "result.json").read_text("utf-8"))
    assert list(result.tables) == list(record["tables"])
    assert result.notes == record["notes"]
    for table, values in result.tables.items():
        written = pd.read_csv(folder / f"{table}.csv")
        numbers = values.select_dtypes("number")
        assert len(values) == len(written)
        np.testing.assert_allclose(numbers, written[numbers.columns].astype(float))
    assert result.finding == (EXPECTED["findings"] | VERDICTS)[name]
    assert result.finding in html.unescape(result._repr_html_())
    if name != "study":
        assert "Methods" in result.save(tmp_path).read_text("utf-8")


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_gives_the_same_features_and_goes_on_as_it_would_have(name, stored, tmp_path):
    expected = EXPECTED["runs"][name]
    run = shutil.copytree(stored / "runs" / name, tmp_path / "run")
    images = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    depth = np.broadcast_to(np.linspace(1, 2, 16), (2, 16, 16))
    features = ww.extract(run, ww.Dataset.from_arrays(images, np.eye(2), depth=depth))
    sizes = {layer: np.abs(values).mean() for layer, values in features.items()}
    assert sizes == pytest.approx(expected["features"], rel=1e-3)

    ww.train(expected["objective"], out=run, steps=4, device="cpu", **expected["settings"])
    loss = pd.read_csv(run / "metrics.csv")["val_loss"].iloc[-1]
    assert loss == pytest.approx(expected["val_loss_at_step_4"], rel=1e-3)
