import subprocess
import sys

import pandas as pd

import whatwhere as ww
from tests.helpers import command, write_folder
from whatwhere.cli import app
from whatwhere.cli.commands import COMMANDS

COLUMNS = {
    "scores": "model subject area pathway layer metric score",
    "summary": "model area pathway layer metric score low high ceiling normalized p",
    "interactions": "a b lead_dorsal lead_ventral difference low high p",
    "contrasts": "area model_a model_b difference low high p p_adjusted",
}


def test_compare_writes_its_tables_and_a_mistake_keeps_them(tmp_path):
    write_folder(tmp_path / "data")
    start = [
        "compare",
        tmp_path / "data",
        "--out",
        tmp_path / "out",
        "--model",
        "pixels",
        "--model",
        "untrained-2p",
    ]
    done = command(*start, "--layers", "stem,path*.block1", "--memory", "2GB")
    assert done.returncode == 0, done.stderr
    assert "report.html" in done.stdout
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(pd.read_csv(tmp_path / f"out/{name}.csv"))
    before = (tmp_path / "out/scores.csv").read_text()
    assert set(pd.read_csv(tmp_path / "out/scores.csv")["layer"]) == {
        "pixels",
        "stem",
        "path1.block1",
        "path2.block1",
    }
    failed = command(*start, "--layers", "stern")
    assert failed.returncode == 1
    assert failed.stderr.startswith("Error: untrained-2p has no layer 'stern'")
    assert failed.stderr.count("\n") == 1
    assert (tmp_path / "out/scores.csv").read_text() == before


def test_layers():
    assert "path2.block10" in command("layers", "untrained-2p").stdout


def run_and_list_imports(*words):
    code = (
        "import atexit, sys, whatwhere.cli\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        "whatwhere.cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, check=True
    )
    return " ".join(done.stdout.split()), set(done.stderr.split())


def test_help_and_version_load_no_heavy_library():
    printed, imported = run_and_list_imports("--help")
    for name in COMMANDS:
        first_line = getattr(ww, name.replace("-", "_")).__doc__.splitlines()[0]
        assert f"{name} {first_line.replace('`', '')}" in printed
    assert not imported & {"numpy", "torch", "pandas"}
    printed, imported = run_and_list_imports("--version")
    assert printed == f"whatwhere {ww.__version__}"
    assert not imported & {"numpy", "torch", "pandas"}


def test_a_command_imports_only_its_call():
    _, imported = run_and_list_imports("check", "--help")
    assert ww.check.__module__ in imported
    assert not imported & {ww.train.__module__, ww.study.__module__, ww.probe.__module__}


def test_the_demo_leaves_a_report_a_run_and_a_template(tmp_path, monkeypatch, capsys):
    # At its full size it is run by .ci/check-install.
    train = ww.train
    smaller = {"steps": 2, "depth": 1, "width": 32}
    monkeypatch.setattr(ww, "train", lambda *given, **options: train(*given, **options | smaller))
    monkeypatch.chdir(tmp_path)
    app(["demo"], standalone_mode=False)
    assert "whatwhere compare my-recordings" in capsys.readouterr().out
    out = tmp_path / "whatwhere-demo"
    assert "On simulated data" in (out / "report.html").read_text()
    summary = pd.read_csv(out / "summary.csv").set_index(["model", "area"])
    assert set(summary["data"]) == {"simulated"}
    assert summary.loc[("gabor", "VISam"), "score"] > summary.loc[("pixels", "VISam"), "low"]
    assert (out / "small-cpc/model.safetensors").exists()
    assert (out / "dataset/simulated-mouse1/trials.csv").exists()


def test_check_says_what_was_understood_and_names_every_bad_stimulus(tmp_path):
    write_folder(tmp_path)
    done = command("check", tmp_path)
    assert done.returncode == 0
    assert done.stdout.splitlines()[1].split()[:6] == ["m1", "V4", "ventral", "24", "15", "2"]
    for name in ("img1", "img7"):
        (tmp_path / f"stimuli/{name}.png").write_text("damaged")
    done = command("check", tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("cannot be read as an image") == 2
