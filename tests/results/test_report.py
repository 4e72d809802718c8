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
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import whatwhere as ww
from tests.helpers import images, raw, responses_to, small_cnn
from tests.support.comparisons import comparison
from whatwhere.comparison.reporting import depth, figures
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
        assert page.locator("script").count() == 1
        assert page.title() != "ran"
        assert page.evaluate("document.documentElement.scrollWidth") <= 420

        scores = page.locator("section", has=page.get_by_role("heading", name="Scores", exact=True))
        scores.get_by_role("button", name="score").focus()
        for rising in (True, False):
            page.keyboard.press("Enter")
            shown = [float(text) for text in scores.locator("td:nth-child(4)").all_inner_texts()]
            assert shown == pytest.approx(
                sorted(result.summary["score"], reverse=not rising), abs=6e-4
            )
        assert not problems


def marks_of(ax):
    """The scores that a panel of the main figure marks, by their label in its legend."""
    labelled = [line for line in ax.lines if not line.get_label().startswith("_")]
    return {line.get_label(): line.get_xdata().tolist() for line in labelled}


def test_plot_draws_the_named_figure_and_no_other(saved, monkeypatch):
    result, _ = saved
    monkeypatch.setattr(depth, "by_depth", pytest.fail)
    monkeypatch.setattr(figures, "matrices", pytest.fail)
    font_size = matplotlib.rcParams["font.size"]
    figure = result.plot("models")
    drawn = [
        x
        for ax in figure.axes
        for label, xs in marks_of(ax).items()
        if label != "a subject"
        for x in xs
    ]
    np.testing.assert_allclose(sorted(drawn), sorted(result.summary["score"]))
    assert "simulated data" in [text.get_text() for text in figure.texts]
    assert matplotlib.rcParams["font.size"] == font_size
    # Outside our settings, an area's dollar signs must still not be read as a formula.
    assert Image.open(io.BytesIO(figure._repr_png_())).format == "PNG"


def test_plot_gives_the_first_figure_by_default_and_names_the_others(saved):
    result, _ = saved
    assert result.plot().get_supxlabel().startswith("Held-out")
    with pytest.raises(ww.InputError, match="choose from models, depth, matrices"):
        result.plot("bars")
    with pytest.raises(ww.InputError, match="made from its analyses"):
        StudyResult(result.tables, result.record).plot()


def test_a_notebook_shows_finding_main_table_and_notes_with_names_as_text(saved):
    result, _ = saved
    result = replace(result, record={**result.record, "notes": ["<img src=x> was left out."]})
    shown = result._repr_html_()
    assert "<script" not in shown
    assert "<img src=x" not in shown
    assert shown.count("data:image/png") == 1
    assert result.finding in html.unescape(shown)
    assert result.notes[0] in html.unescape(shown)
    cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", shown)]
    assert set(AREAS) <= set(cells)
    assert {f"{score:z.3f}" for score in result.summary["score"]} <= set(cells)
    assert shown.count("<tr") == 1 + len(result.summary)


def test_the_main_figure_marks_winners_twins_seeds_and_both_bounds_of_the_ceiling():
    scores = {"a": [0.2, 0.1], "b": [0.1, 0.11], "untrained:a": [0.05, 0.09]}
    v1, it = comparison(scores, ["V1", "IT"], seeds={"b": [-0.05, 0.05]}).plot().axes
    assert [label.get_text() for label in v1.get_yticklabels()] == ["a", "b"]
    assert marks_of(v1) == {
        "reliably ahead of all others": [0.2],
        "reliably below the highest": [0.1],
        "untrained twin": [0.05],
        "a seed": pytest.approx([0.05, 0.15]),
        "training helped": [0.2],
    }
    assert marks_of(it)["highest, or not reliably below it"] == [0.1, 0.11]
    assert "training helped" not in marks_of(it)
    band = v1.collections[0].get_paths()[0].get_extents()
    assert (band.x0, band.x1) == (0.3, 0.4)


def test_choosing_models_makes_no_winner_of_the_second_best():
    result = comparison({"a": [0.3, 0.3], "b": [0.2, 0.2], "c": [0.1, 0.1]}, ["V1", "IT"])
    figure = Figure()
    ax = figure.subplots()
    assert result.plot(areas=["IT"], models=["c", "b"], axes=ax) is figure
    assert marks_of(ax) == {"reliably below the highest": [0.1, 0.2]}
    with pytest.raises(ww.InputError, match="each of its 2 areas"):
        result.plot(axes=ax)
    with pytest.raises(ww.InputError, match="Unknown area 'V9'"):
        result.plot(areas=["V9"])
    with pytest.raises(ww.InputError, match="no choice of axes"):
        result.plot("depth", axes=ax)


def test_depth_has_bands_and_the_layers_names():
    (ax,) = comparison({"a": [0.2]}, ["V1"]).plot("depth").axes
    assert {label.get_text() for label in ax.get_xticklabels()} == {f"block{i}" for i in range(8)}
    assert ax.collections[0].get_paths()[0].get_extents().y1 == pytest.approx(0.22)


def test_snapshots_are_drawn_against_their_steps():
    steps = {"late": 900, "first": 0, "early": 30}
    models = {name: {"run": "run", "step": step} for name, step in steps.items()}
    result = comparison({"late": [0.2], "first": [0.05], "early": [0.19]}, ["V1"], models=models)
    curve = result.plot().axes[0].lines[0]
    assert curve.get_xydata().tolist() == [[0, 0.05], [30, 0.19], [900, 0.2]]
    assert result.finding == "No clear winner in V1; training helped."


@pytest.mark.parametrize(("n_models", "n_areas"), [(60, 2), (2, 40), (25, 12)])
def test_many_models_or_areas_fit_a_sheet_of_paper(n_models, n_areas):
    values = np.random.default_rng(0).uniform(0, 0.3, (n_models, n_areas))
    scores = {
        f"a/long/way/down/{index}/to/the/checkpoint.pt": row for index, row in enumerate(values)
    }
    result = comparison(scores, [f"area {index}" for index in range(n_areas)])
    figure = result.plot()
    assert figure.get_figheight() < 9.5
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert len(set(labels)) == len(labels)
    assert len(result.finding) <= 100
