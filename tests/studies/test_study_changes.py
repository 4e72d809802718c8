"""A study's results are those of its files as they are now, and of all its models and seeds."""

import os

import numpy as np
import pytest
import torch

import whatwhere as ww
from tests.helpers import write_folder
from whatwhere.studies import steps

NETWORK = """
import pathlib, torch, whatwhere as ww
from study_helper import Power

def make():
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 4, 4, bias=False), Power())
    net[0].weight.data = torch.load(pathlib.Path(__file__).with_name("weight.pt"))
    return ww.Model(net, size=8, layers=["1"])
"""
HELPER = """
import torch

class Power(torch.nn.Module):
    def forward(self, x):
        return x ** {}
"""


def write_network(folder, seed):
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(NETWORK)
    (folder / "study_helper.py").write_text(HELPER.format(1))
    weight = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    torch.save(weight, folder / "weight.pt")


def write_study(folder, analyses, runs=""):
    if not (folder / "data").exists():
        write_folder(folder / "data", n=12)
    (folder / "study.toml").write_text(f'title = "t"\n[data.d]\npath = "data"\n{runs}\n{analyses}')
    return folder / "study.toml"


def comparison(*models):
    return f'[analyses.a]\nkind = "compare"\ndata = "d"\nmodels = {list(models)}\n'


def run_of(objective, seeds, settings):
    small = f"batch_size = 2, validation_batches = 1, {settings}"
    head = f'[runs.r]\nobjective = "{objective}"\ndata = "world"\npreset = "tiny"\n'
    return f"{head}seeds = {seeds}\nsettings = {{ {small} }}\n"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("whatwhere.results.page._sections", lambda *_: ())


def test_an_analysis_is_redone_after_any_change_to_what_it_used(tmp_path, monkeypatch):
    write_network(tmp_path, 0)
    study = write_study(tmp_path, comparison("net.py:make"))
    out = tmp_path / "out"
    (tmp_path / "data/m1").rename(tmp_path / "linked")
    (tmp_path / "data/m1").symlink_to(tmp_path / "linked")

    def replace_responses_keeping_their_date():
        path = tmp_path / "linked/responses.npy"
        status = path.stat()
        np.save(path, np.roll(np.load(path), 1, axis=0))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def state():
        return ww.study(study, out, dry_run=True)["state"].item()

    for change in (
        lambda: None,
        lambda: write_network(tmp_path, 1),
        lambda: (tmp_path / "study_helper.py").write_text(HELPER.format("2.0")),
        replace_responses_keeping_their_date,
        lambda: (out / "analyses/a/summary.csv").unlink(),
        lambda: monkeypatch.setattr("whatwhere.studies.plan.software_digest", lambda: "later"),
    ):
        change()
        assert state() == "to do"
        ww.study(study, out)
        assert state() == "done"
    fresh = ww.compare(f"{tmp_path}/net.py:make", tmp_path / "data").summary["score"]
    np.testing.assert_allclose(ww.load_result(out / "analyses/a").summary["score"], fresh)
    monkeypatch.setattr(steps, "model_digest", lambda _model: None)
    ww.study(study, out)
    assert state() == "to do"


def test_models_of_one_base_name_are_each_scored(tmp_path):
    for seed, name in enumerate(("before", "after")):
        write_network(tmp_path / name, seed)
    names = ["before/net.py:make", "after/net.py:make"]
    ww.study(write_study(tmp_path, comparison(*names)), tmp_path / "out")
    scores = ww.load_result(tmp_path / "out/analyses/a").summary.groupby("model")["score"].mean()
    assert set(scores.index) == set(names)
    assert scores.nunique() == 2
    twins = comparison("pixels") + comparison("gabor").replace("analyses.a", "analyses.A")
    with pytest.raises(ww.InputError, match="a and A would share a folder"):
        ww.study(write_study(tmp_path, twins), tmp_path / "out")


def test_every_seed_counts_in_every_kind_of_analysis(tmp_path):
    on_brain = 'data = "d"\nmodels = ["r"]\n'
    areas = 'ventral = "V4"\ndorsal = "MT"\n'
    kinds = {
        "compare": (on_brain, "seeds", "member"),
        "similarity": (on_brain, "summary", "model_a"),
        "units": (on_brain + areas, "summary", "model"),
        "training": (on_brain + areas, "summary", "run"),
        "probe": ('model = "r"\ntask = "prediction"\nsamples = 8\n', "probe", "run"),
    }
    analyses = "".join(f'[analyses.{k}]\nkind = "{k}"\n{keys}' for k, (keys, *_) in kinds.items())
    write_folder(tmp_path / "data")
    study = write_study(tmp_path, analyses, run_of("cpc", [3, 5], "steps = 0"))
    chapters = ww.study(study, tmp_path / "out")["analysis"].tolist()
    assert chapters[-2:] == ["probe-r-seed3", "probe-r-seed5"]
    for kind, (_, table, column) in kinds.items():
        result = ww.load_result(tmp_path / "out/analyses" / kind)
        assert set(result.tables[table][column]) == {"r-seed3", "r-seed5"}


@pytest.mark.parametrize(
    ("objective", "after", "resumes"),
    [
        ("cpc", "steps = 3", True),
        ("cpc", "steps = 1", False),
        ("cpc", "steps = 2, learning_rate = 0.1", False),
        ("simclr", "steps = 3", False),
    ],
)
def test_a_changed_run_equals_a_fresh_one(tmp_path, monkeypatch, objective, after, resumes):
    monkeypatch.setattr("whatwhere.training.train.write_curves", lambda *_: None)
    analysis = '[analyses.a]\nkind = "areas"\ndata = "d"\n'
    for settings, out in (("steps = 2", "out"), (after, "out"), (after, "fresh")):
        ww.study(write_study(tmp_path, analysis, run_of(objective, [0], settings)), tmp_path / out)
    changed, fresh = (ww.load_model(tmp_path / out / "runs/r-seed0") for out in ("out", "fresh"))
    torch.testing.assert_close(changed.module.state_dict(), fresh.module.state_dict())
    assert (tmp_path / "out/replaced/r-seed0-1/model.safetensors").exists() != resumes


def test_names_patterns_twins_and_labels_are_found_beside_the_study(tmp_path):
    write_folder(tmp_path / "data")
    ids = [stimulus.name for stimulus in ww.load_dataset(tmp_path / "data").stimuli]
    labels = tmp_path / "labels.csv"
    labels.write_text("stimulus,kind\n" + "".join(f"{id},{n % 3}\n" for n, id in enumerate(ids)))
    for width in (1, 2):
        (tmp_path / f"net{width}.py").write_text(
            "import torch, whatwhere as ww\n"
            f"def make(): return ww.Model(torch.nn.Conv2d(3, 4, {width}), size=8)\n"
        )
    keys = 'models = { nets = "net*.py:make", twin = "untrained:net1.py:make", kind = "labels.csv:kind" }'
    study = write_study(
        tmp_path, f'[analyses.a]\nkind = "compare"\ndata = "d"\nreference = "kind"\n{keys}\n'
    )
    ww.study(study, tmp_path / "out")
    result = ww.load_result(tmp_path / "out/analyses/a")
    assert dict(result.summary[["model", "n_seeds"]].values) == {"nets": 2, "twin": 1, "kind": 1}
    assert set(result.contrasts["model_b"]) == {"kind"}

    assert ww.study(study, tmp_path / "out", dry_run=True)["state"].item() == "done"
    labels.write_text(labels.read_text().replace(",2", ",1"))
    assert ww.study(study, tmp_path / "out", dry_run=True)["state"].item() == "to do"


def test_a_study_keeps_its_sweep_when_one_model_is_damaged(tmp_path):
    write_folder(tmp_path / "data")
    (tmp_path / "broken.safetensors").write_text("no weights")
    (tmp_path / "net.py").write_text(
        "import torch, whatwhere as ww\n"
        "def make(): return ww.Model(torch.nn.Conv2d(3, 4, 1), size=8)\n"
    )
    (tmp_path / "untitled.toml").write_text(
        '[data.d]\npath = "data"\n[analyses.a]\nkind = "compare"\ndata = "d"\nreference = "pixels"\n'
        'models = { broken = "broken.safetensors", nets = ["net.py:make", "net.py:make"] }\n'
    )
    with pytest.raises(ww.InputError, match="the others are saved: broken"):
        ww.study(tmp_path / "untitled.toml", tmp_path / "out")
    result = ww.load_result(tmp_path / "out/analyses/a")
    assert dict(result.summary[["model", "n_seeds"]].values) == {"nets": 2, "pixels": 1}
    assert set(result.contrasts["model_b"]) == {"pixels"}


def test_a_partition_and_an_encoder_have_their_chapters(tmp_path):
    write_folder(tmp_path / "data", n=40)
    (tmp_path / "net.py").write_text(
        "import torch, whatwhere as ww\ndef make(): return ww.Model(torch.nn.AvgPool2d(4), size=8)\n"
    )
    analyses = (
        '[analyses.parts]\nkind = "partition"\ndata = "d"\nmodels = ["pixels", "blur=net.py:make"]\n'
        '[analyses.kept]\nkind = "fit-encoder"\ndata = "d"\nmodel = "net.py:make"\n'
    )
    findings = ww.study(write_study(tmp_path, analyses), tmp_path / "out")
    assert findings["analysis"].tolist() == ["parts", "kept"]
    parts = ww.load_result(tmp_path / "out/analyses/parts").partition
    assert set(parts["part"]) == {"unique to pixels", "unique to blur", "shared"}
    predicted = ww.load_encoder(tmp_path / "out/analyses/kept").predict(tmp_path / "data/stimuli")
    assert len(predicted["m1"]) == 40
