import subprocess
import sys

import pandas as pd

from tests.helpers import command, write_folder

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


def test_help_loads_no_heavy_library():
    code = "import sys, whatwhere.cli; print({'numpy', 'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_demo_leaves_a_report_a_run_and_a_template(tmp_path):
    done = command("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "whatwhere compare my-recordings" in done.stdout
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
