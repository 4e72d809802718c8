import contextlib
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest

import whatwhere as ww
from tests.helpers import command, write_folder
from whatwhere.studies import cluster, run, steps

STUDY = """
title = "A <small> study"

[data.mine]
path = "mine"

[runs.net]
objective = "cpc"
data = "world"
preset = "tiny"
seeds = [0, 1]
settings = { steps = 60, snapshot_every = 20 }

[analyses.scores]
kind = "compare"
reported = "Something else."
data = "mine"
models = ["net", "pixels"]

[analyses.seeds]
kind = "seeds"
data = "mine"
models = ["net"]
ventral = "V4"
dorsal = "MT"

[analyses.training]
kind = "training"
data = "mine"
models = ["net"]
ventral = "V4"
dorsal = "MT"

[analyses.areas]
kind = "areas"
data = "mine"
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    # Figures take most of the time, and the shipped studies' tests draw them.
    monkeypatch.setattr("whatwhere.results.page._sections", lambda *_: ())
    write_folder(tmp_path / "mine")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("preset =", "presset =", "runs.net.presset is not a known key"),
        ("seeds = [0, 1]", 'seeds = "two"', "runs.net.seeds is wrong"),
        ("steps = 60", "stepz = 60", "runs.net: Unknown setting 'stepz'"),
        ('"pixels"', '"pixles"', "analyses.scores: The model 'pixles'"),
        ('ventral = "V4"', 'ventral = "V5"', "analyses.seeds: Unknown area 'V5'"),
        ('path = "mine"', 'path = "yours"', "data.mine.path 'yours' does not exist"),
        ("reported =", 'readout = "some"\nreported =', "analyses.scores.readout is wrong"),
        ("reported =", 'method = "rsb"\nreported =', "analyses.scores.*method"),
        ('kind = "areas"', 'kind = "area"', "analyses.areas.kind is wrong"),
        ("[runs.net]", "[runs.net", "not valid TOML"),
    ],
)
def test_a_mistake_is_reported_with_its_key_before_any_work(file, right, wrong, message):
    file.write_text(STUDY.replace(right, wrong))
    with pytest.raises(ww.InputError, match=message):
        ww.study(file, file.parent / "out")
    assert not (file.parent / "out").exists()


def test_a_failed_step_keeps_the_rest_and_nothing_finished_is_redone(file, monkeypatch):
    out = file.parent / "out"
    image = file.parent / "mine/stimuli/img3.png"
    whole = image.read_bytes()
    image.write_text("damaged")
    done = command("study", file, "--out", out)
    assert done.returncode == 1
    assert "The step 'scores' failed" in done.stderr
    assert "3 of 6 steps are done and kept" in done.stderr
    image.write_bytes(whole)
    performed = []

    def perform_and_record(step, resources):
        performed.append(step.name)
        steps.perform(step, resources)

    monkeypatch.setattr(run, "perform", perform_and_record)
    assert ww.study(file, out, dry_run=True)["state"].tolist() == ["done"] * 2 + ["to do"] * 4
    ww.study(file, out)
    file.write_text(STUDY.replace('"pixels"', '"gabor"').replace("Something", "Anything"))
    ww.study(file, out)
    assert performed == ["scores", "seeds", "training", "areas", "scores"]
    page = (out / "report.html").read_text()
    assert "A &lt;small&gt; study" in page
    assert "Anything else." in page
    assert ww.load_result(out).findings["analysis"].tolist() == [
        "scores",
        "seeds",
        "training",
        "areas",
    ]


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_that_loses_a_worker_gives_the_same_tables(file, monkeypatch, tmp_path_factory):
    from distributed import LocalCluster

    ww.study(file, file.parent / "alone")
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path_factory.mktemp("cache")))
    out = file.parent / "cluster"
    with (
        LocalCluster(
            n_workers=0, host="127.0.0.1", protocol="tcp://", dashboard_address=None
        ) as local,
        contextlib.ExitStack() as held,
    ):
        words = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            local.scheduler_address,
            "--host=127.0.0.1",
            "--nthreads=1",
            "--no-nanny",
            "--no-dashboard",
        ]
        workers = [
            held.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL)) for _ in range(2)
        ]
        for worker in workers:
            held.callback(worker.kill)
        local.wait_for_workers(2)

        def kill_midway():
            deadline = time.monotonic() + 120
            while (
                not list(out.glob("runs/*/snapshots/step-000020*")) and time.monotonic() < deadline
            ):
                time.sleep(0.02)
            workers[0].kill()

        threading.Thread(target=kill_midway).start()
        ww.study(file, out, scheduler=local.scheduler_address)
        assert workers[0].poll() is not None
    for name in ("scores", "seeds", "training", "areas"):
        alone, together = (
            ww.load_result(folder / "analyses" / name).tables
            for folder in (file.parent / "alone", out)
        )
        for table in alone:
            pd.testing.assert_frame_equal(alone[table], together[table])


@pytest.mark.filterwarnings("ignore")
def test_slurm_jobs_use_tls_and_no_dashboard(tmp_path):
    from dask_jobqueue import SLURMCluster

    n_jobs, options = cluster.slurm_options(
        {"jobs": 3, "cores": 8, "memory": "32GB", "queue": "gpu", "gpus": 1}
    )
    options["scheduler_options"]["host"] = "127.0.0.1"
    with SLURMCluster(**options, shared_temp_directory=tmp_path) as idle:
        script = idle.job_script()
        assert idle.scheduler.http_server.address == "127.0.0.1"
        assert not [
            a for a in idle.scheduler.http_application.applications if "Bokeh" in type(a).__name__
        ]
    assert n_jobs == 3
    assert "#SBATCH -t" not in script
    assert all(
        part in script
        for part in ("tls://127.0.0.1", "--gpus=1", "--cpus-per-task=8", "--nthreads 1", "-p gpu")
    )
    _, options = cluster.slurm_options({"cores": 1, "memory": "1GB", "walltime": "24:00:00"})
    options["scheduler_options"]["host"] = "127.0.0.1"
    with SLURMCluster(**options, shared_temp_directory=tmp_path) as idle:
        assert "#SBATCH -t 24:00:00" in idle.job_script()
    with pytest.raises(ww.InputError, match=r"slurm\.queue"):
        cluster.slurm_options({"cores": 1, "memory": "1GB", "queue": "a\nrm x"})


@pytest.mark.parametrize(
    ("name", "kept"), [("bakhtiari2021", ("areas", "one-against-two")), ("sarch2023", ("maps",))]
)
def test_a_cut_of_each_quick_study(tmp_path, name, kept):
    from importlib.resources import files

    assert len(ww.study(name, tmp_path, quick=True, dry_run=True)) > 6
    tables = (files("whatwhere.studies") / f"{name}.toml").read_text().split("\n\n")
    unused = ("[runs.action", "[runs.cpc-4p", "[runs.simclr")
    wanted = [
        t
        for t in tables
        if not t.startswith(("[analyses", *unused))
        or t.startswith(tuple(f"[analyses.{k}]" for k in kept))
    ]
    (tmp_path / "cut.toml").write_text("\n\n".join(wanted))
    found = ww.study(tmp_path / "cut.toml", tmp_path / "out", quick=True)
    assert found["finding"].str.startswith("On simulated data").tolist() == [True] * len(kept)
    assert "In the paper." in (tmp_path / "out/report.html").read_text()


def test_published_weights_stand_in_for_runs(file):
    file.write_text(STUDY.replace("preset =", 'published = "untrained-1p"\npreset ='))
    assert ww.study(file, file.parent / "out", published=True, dry_run=True)["step"].tolist() == [
        "scores",
        "areas",
    ]


def test_the_quick_specialisation_study_has_a_row_for_every_seed(tmp_path):
    ww.study("specialisation", tmp_path, quick=True)
    seeds = ww.load_result(tmp_path / "analyses/seeds").seeds
    assert seeds.groupby("run", sort=False).size().to_dict() == {
        "paper": 1,
        "ours": 2,
        "frames": 1,
        "untrained": 2,
    }
    assert seeds.notna().all(axis=None)
    assert seeds["ventral"].nunique() == len(seeds)
