import io
import pickle
import tarfile
import typing

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import whatwhere as ww
from tests.helpers import images, raw, small_cnn
from whatwhere.models.networks.pathways import Architecture, untrained
from whatwhere.models.sources.untrained import untrained_twin
from whatwhere.probes.probe import TASKS
from whatwhere.training.data.labelled_images import read_labelled


def tiny_network():
    return untrained(Architecture(depth=1, width=64, size=32), seed=5).as_model("tiny")


def test_motion_energy_reads_the_dots_and_more_so_with_coherence(tmp_path):
    result = ww.probe("gabor", "motion", samples=120, out=tmp_path)
    assert list(pd.read_csv(tmp_path / "probe.csv")["model"]) == ["gabor", "untrained"]
    curves = result.curves.query("model == 'gabor'").set_index(["curve", "x"])["accuracy"]
    assert curves["coherence", 100] > curves["coherence", 20] > 0.4
    assert curves["duration", 5] == curves["coherence", 50]
    assert result.probe["chance"].tolist() == [0.25, 0.25]


@pytest.mark.parametrize(("task", "samples"), [("motion", 200), ("objects", 1500), ("shape", 800)])
def test_each_probe_beats_chance_but_not_with_shuffled_labels(task, samples, data):
    options = {
        "data": data / "cifar10-subset.npz" if task == "objects" else None,
        "samples": samples,
    }
    result = ww.probe(tiny_network(), task, **options)
    real = result.probe
    # The main table needs only the last layers, and each classifier takes time.
    options["layers"] = list(real["layer"].unique())
    shuffled = ww.probe(tiny_network(), task, shuffle=True, **options).probe
    assert real[["model", "pathway"]].to_numpy().tolist() == [
        [m, p] for m in ("tiny", "untrained") for p in ("path1", "path2")
    ]
    assert (real["accuracy"] - real["chance"]).mean() > 0.04
    assert abs((shuffled["accuracy"] - shuffled["chance"]).mean()) < 0.05
    assert (shuffled["low"] < shuffled["chance"]).all()
    if task == "motion":
        by_duration = result.curves.query("curve == 'duration'").groupby("x")["accuracy"].mean()
        assert by_duration[40] > by_duration[5] + 0.1


def test_the_control_shares_no_weight_with_the_model_and_leaves_it_alone():
    network = small_cnn()
    network.extra = torch.nn.Parameter(torch.ones(2, 2))
    network[1].running_mean += 1
    twin = untrained_twin(raw(network), seed=1).module
    assert not torch.equal(twin[0].weight, network[0].weight)
    assert twin.extra.abs().max() < 0.2
    assert (twin[1].running_mean == 0).all()
    assert (network[1].running_mean == 1).all()


@pytest.mark.parametrize("form", ["binary", "python", "archive"])
def test_cifar_as_distributed(tmp_path, form):
    pixels = images(6, 32)
    labels = np.arange(6, dtype=np.uint8)
    planes = pixels.transpose(0, 3, 1, 2).reshape(6, -1)
    folder = tmp_path / "cifar-10-batches"
    folder.mkdir()
    for name, rows in (
        ("data_batch_1", slice(2)),
        ("data_batch_2", slice(2, 4)),
        ("test_batch", slice(4, 6)),
    ):
        if form == "python":
            (folder / name).write_bytes(
                pickle.dumps({b"data": planes[rows], b"labels": labels[rows].tolist()}, 4)
            )
        else:
            (folder / f"{name}.bin").write_bytes(np.column_stack([labels, planes])[rows].tobytes())
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    train, test = read_labelled(tmp_path / "cifar.tar.gz" if form == "archive" else tmp_path, 0)
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, 1, 2, 3], [4, 5])
    np.testing.assert_array_equal(test.stimuli[1].source.clip[0], pixels[5])


def test_a_cifar_batch_cannot_run_code(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(io.open))
    with pytest.raises(ww.InputError, match="cannot be read"):
        read_labelled(tmp_path, 0)


def test_an_image_folder(tmp_path):
    for index, image in enumerate(images(80)):
        folder = tmp_path / ["dark", "light"][index % 2]
        folder.mkdir(exist_ok=True)
        Image.fromarray(image // 2 + np.uint8(index % 2 * 100)).save(folder / f"{index}.png")
    assert ww.probe(raw(), "objects", data=tmp_path).probe["accuracy"].tolist() == [1, 1]


def test_the_declared_tasks_are_those_of_the_table():
    assert typing.get_args(typing.get_type_hints(ww.probe)["task"]) == tuple(TASKS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "colour"}, "Unknown task 'colour'; choose from motion"),
        ({"task": "shape", "data": "pictures"}, "takes no data"),
        ({"task": "objects"}, "needs --data"),
        ({"task": "prediction"}, "needs the path of a run"),
        ({"task": "correspondence"}, "needs the path of a run, or --data"),
        ({"task": "correspondence", "data": "world"}, "pixels is not one"),
        ({"samples": -4}, "at least 1"),
        ({"samples": 8}, "random dots has 4 and 4"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ww.InputError, match=message):
        ww.probe("pixels", **options)


def test_without_the_cache_nothing_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path))

    def kept_files():
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    uncached = ww.probe(raw(), "shape", samples=40, cache=False)
    assert not kept_files()
    cached = ww.probe(raw(), "shape", samples=40)
    assert kept_files()
    pd.testing.assert_frame_equal(uncached.curves, cached.curves)
