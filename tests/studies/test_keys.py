"""The keys of an analysis are the keywords of its call."""

import inspect
from typing import Literal

import pytest

import whatwhere as ww
from tests.helpers import write_folder
from whatwhere.studies.file import read_study
from whatwhere.studies.tables import analysis_keys

FOR_THE_REPORT = {"kind", "title", "reported", "show"}
FROM_THE_STUDY = {"dataset", "options", "seed", "device", "memory", "cache", "out"}


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("compare", "compare"),
        ("areas", "areas"),
        ("similarity", "similarity"),
        ("units", "dorsal_units"),
        ("probe", "probe"),
    ],
)
def test_a_kind_has_the_keywords_of_its_call(kind, call):
    expected = set(inspect.signature(getattr(ww, call)).parameters)
    if kind != "probe":
        expected |= set(inspect.signature(ww.load_dataset).parameters) - {"path", "areas"}
    expected = expected - FROM_THE_STUDY | {"data"}
    assert set(analysis_keys(kind).model_fields) - FOR_THE_REPORT == expected


@pytest.mark.parametrize("kind", ["seeds", "training"])
def test_analyses_of_runs_have_the_keys_of_compare(kind):
    expected = set(analysis_keys("compare").model_fields) - {
        "areas",
        "controls",
        "given",
        "reference",
    }
    expected |= {"ventral", "dorsal"}
    assert set(analysis_keys(kind).model_fields) == expected


def write_study(folder, keys):
    head = 'title = "t"\n[data.d]\npath = "data"\n[analyses.a]\nkind = "compare"\ndata = "d"\n'
    (folder / "study.toml").write_text(f'{head}models = ["pixels"]\n{keys}')
    return folder / "study.toml"


def test_a_new_keyword_is_a_key(tmp_path, monkeypatch, request):
    def compare(
        models,
        dataset,
        *,
        window: tuple[float, float] | None = None,
        distance: Literal["correlation", "euclidean"] = "correlation",
    ): ...

    monkeypatch.setattr(ww, "compare", compare)
    analysis_keys.cache_clear()
    request.addfinalizer(analysis_keys.cache_clear)
    study, _ = read_study(str(write_study(tmp_path, "window = [0, 0.17]")), quick=False, paths={})
    assert study.analyses["a"].keywords == {"window": (0, 0.17), "distance": "correlation"}
    with pytest.raises(ww.InputError, match=r"analyses\.a\.window is wrong"):
        read_study(str(write_study(tmp_path, "window = [0.1]")), quick=False, paths={})


def test_a_key_reaches_the_call(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("whatwhere.studies.run.write_page", lambda *_: None)
    write_folder(tmp_path / "data", n=12)
    ww.study(write_study(tmp_path, 'metric = "spearman"'), tmp_path / "out", cache=False)
    assert set(ww.load_result(tmp_path / "out/analyses/a").summary["metric"]) == {"spearman"}
    assert not [path for path in cache.rglob("*") if path.is_file()]
