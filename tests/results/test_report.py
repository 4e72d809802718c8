import html
import io
import json
import os
import re
import shutil
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import whatwhere as ww
from tests.helpers import images, raw, responses_to, small_cnn
from whatwhere.comparison import figures
from whatwhere.studies.result import StudyResult

AREAS = ["<script>document.title='ran'</script>", "=1+1", "007", "NA", "$\\broken{$", "'quoted"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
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
    return ww.compare([raw(name="_raw"), raw(small_cnn())], dataset, out=folder), folder


def test_a_result_opens_as_it_was_saved_and_names_stay_text(saved, tmp_path):
    result, original = saved
    folder = shutil.copytree(original, tmp_path / "copy")
    loaded = ww.load_result(folder)
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_exact=True)
    assert type(loaded) is type(result)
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
    chromium = shutil.which("chromium")
    if not chromium:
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


def test_plot_draws_the_named_figure_and_no_other(saved, monkeypatch):
    result, _ = saved
    monkeypatch.setattr(figures, "by_depth", pytest.fail)
    monkeypatch.setattr(figures, "matrices", pytest.fail)
    font_size = matplotlib.rcParams["font.size"]
    figure = result.plot("models")
    heights = [bar.get_height() for bar in figure.axes[0].patches]
    np.testing.assert_allclose(sorted(heights), sorted(result.summary["score"]))
    assert "simulated data" in [text.get_text() for text in figure.texts]
    assert matplotlib.rcParams["font.size"] == font_size
    # Outside our settings, an area's dollar signs must still not be read as a formula.
    assert Image.open(io.BytesIO(figure._repr_png_())).format == "PNG"


def test_plot_gives_the_first_figure_by_default_and_names_the_others(saved):
    result, _ = saved
    assert result.plot().get_supxlabel().startswith("Depth")
    with pytest.raises(ww.InputError, match="choose from depth, models, matrices"):
        result.plot("bars")
    with pytest.raises(ww.InputError, match="made from its analyses"):
        StudyResult(result.tables, result.record).plot()


def test_a_notebook_shows_finding_main_table_and_notes_with_names_as_text(saved):
    result, _ = saved
    result = replace(result, record={**result.record, "notes": ["<img src=x> was left out."]})
    shown = result._repr_html_()
    assert "<script" not in shown
    assert "<img" not in shown
    assert result.finding in html.unescape(shown)
    assert result.notes[0] in html.unescape(shown)
    cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", shown)]
    assert set(AREAS) <= set(cells)
    assert {f"{score:z.3f}" for score in result.summary["score"]} <= set(cells)
    assert shown.count("<tr>") == 1 + len(result.summary)
