import json
import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import whatwhere as ww
from tests.helpers import images, raw, responses_to, small_cnn

AREAS = ["<script>document.title='ran'</script>", "=1+1", "007", "NA", "$\\broken{$", "'quoted"]


@pytest.fixture
def saved(tmp_path):
    stimuli = images(24)
    responses = {
        name: responses_to(stimuli, 60, seed=seed) for seed, name in enumerate(["01", "-2", "@3"])
    }
    dataset = ww.Dataset.from_arrays(
        stimuli,
        responses,
        areas=AREAS * 10,
        streams={"007": "dorsal", "NA": "ventral"},
        simulated=True,
    )
    return ww.compare([raw(name="_raw"), raw(small_cnn())], dataset, out=tmp_path), tmp_path


def test_a_result_opens_as_it_was_saved_and_names_stay_text(saved):
    result, folder = saved
    loaded = ww.load_result(folder)
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_exact=True)
    assert loaded.record == result.record
    assert loaded.arrays.keys() == result.arrays.keys()
    assert loaded.save(folder / "again").read_text() == (folder / "report.html").read_text()
    cells = pd.read_csv(folder / "scores.csv", dtype=str, keep_default_na=False)[
        ["subject", "area"]
    ]
    assert not cells.stack().str.match(r"[=+\-@]").any()
    assert (folder / "figures/depth.pdf").read_bytes().startswith(b"%PDF")
    record = json.loads((folder / "result.json").read_text())
    (folder / "result.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(ww.InputError, match="later whatwhere"):
        ww.load_result(folder)


def test_the_page_in_a_browser(saved, tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    result, folder = saved
    alone = tmp_path_factory.mktemp("alone") / "report.html"
    shutil.copy(folder / "report.html", alone)
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 420, "height": 800}
        )
        problems = []
        page.on("console", problems.append)
        page.on(
            "request", lambda r: r.url.startswith(("data:", alone.as_uri())) or problems.append(r)
        )
        page.goto(alone.as_uri())
        assert page.inner_text("body").startswith("On simulated data: ")
        assert page.inner_text("h1") == result.finding
        assert (
            page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
            == [True] * 3
        )
        assert AREAS[0] in page.inner_text("#methods")
        assert "Kriegeskorte" in page.inner_text("#methods")
        assert page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert not problems
